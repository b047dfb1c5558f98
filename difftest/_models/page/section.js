// A whole model's plots: each module's own error, and the loss at each step.

const model = embedded("model-data");
const LEAST_ERROR = 1e-9;
const MOST_STEPS_LISTED = 8;

const across = (area, index, count) => spread(index, 0, count - 1, area.left + 10, area.right - 10);
const curve = (points, name) => shape("polyline", { class: name, points: points.join(" ") });
const errorText = (size) => (size === null ? "another shape, or not finite" : tickLabel(size));

// An error is null where a shape differs or a value is not finite, and is drawn at the top.
// A guilty module has a number in the plot, and its name below it, where no line runs through that.
function drawErrors(rows) {
  const guilty = rows.filter(([, size, allowed]) => size === null || size > allowed);
  const power = (size) => Math.log10(Math.min(Math.max(size ?? 1, LEAST_ERROR), 1));
  const caption = "Modules as they ran. A dot is one's own error, as a share of its largest element. Dashed: what is allowed.";
  const plot = figure("errors", caption, (area) => {
    const x = (index) => across(area, index, rows.length);
    const y = (size) => spread(power(size), power(0), 0, area.bottom, area.top);
    const dots = rows.map((row, index) => {
      const [path, size] = row, number = guilty.indexOf(row) + 1;
      const title = shape("title", {}, `${path || "(model)"}: ${errorText(size)}`);
      const dot = shape("circle", { cx: x(index), cy: y(size), r: number ? 8 : 2.5, class: number ? "guilty" : "" }, title);
      return number ? [dot, plotText(x(index), y(size) + 4, "middle", String(number), { class: "number" })] : [dot];
    });
    const limit = curve(rows.map(([, , allowed], index) => [x(index), y(allowed)]), "limit");
    return [gridLines(area, [1e-9, 1e-6, 1e-3, 1], y), limit, dots];
  });
  const names = guilty.map(([path, size]) =>
    element("li", {}, element("code", { class: "name" }, path || "(model)"), ` ${errorText(size)}`),
  );
  return [plot, names.length > 0 && element("ol", { class: "guilty" }, names)];
}

// PyTorch's curve is wide and pale, so that it still shows where the other lies on it.
function drawLosses(backend, { losses, loss_verdict }) {
  const finite = [...losses, ...model.losses].filter((loss) => loss !== null);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const last = model.losses.length - 1;
  const plot = figure("losses", `Loss by step. Thin line: ${backend}. Wide line: PyTorch in float64.`, (area) => {
    const x = (step) => across(area, step, last + 1);
    const y = (loss) => spread(loss, low, high, area.bottom, area.top);
    const points = (own) => own.flatMap((loss, step) => (loss === null ? [] : [[x(step), y(loss)]]));
    return [
      gridLines(area, [...new Set([low, (low + high) / 2, high])], y),
      [0, last].map((step) => plotText(x(step), area.bottom + 18, "middle", String(step))),
      curve(points(model.losses), "right"),
      curve(points(losses), "own"),
      points(losses).map(([cx, cy]) => shape("circle", { cx, cy, r: 2.5 })),
    ];
  });
  const stride = Math.ceil(last / MOST_STEPS_LISTED);
  const steps = [...model.losses.keys()].filter((step) => step % stride === 0 || step === last);
  const shown = (loss) => (loss === undefined ? "did not run" : loss === null ? "not finite" : String(loss));
  const rows = steps.map((step) => [String(step), shown(losses[step]), shown(model.losses[step])]);
  return [element("p", { class: "loss-verdict" }, loss_verdict), plot, table(["Step", backend, "PyTorch"], rows)];
}

function drawTarget(backend, target) {
  const states = { agrees: "agree", differs: "differ", inherits: "differ", "not compared": "skipped" };
  const standings = Object.entries(target.standings).map(([phase, standing]) =>
    chip(states[standing], target.words[phase], target.gaps[phase]),
  );
  const gaps = Object.entries(target.gaps).map(([phase, gap]) => [`Not compared: ${phase}`, gap]);
  const plots = Object.entries(target.errors)
    .filter(([, rows]) => rows.length)
    .map(([phase, rows]) => [`Error by module, ${phase}`, drawErrors(rows)]);
  if (target.loss_verdict) plots.push(["Loss by step", drawLosses(backend, target)]);
  const place = `${backend} (${target.device}, ${target.mode})`;
  return element(
    "section",
    {},
    element("h3", {}, place, standings, element("span", { class: "quiet" }, target.captured)),
    factList([...target.entries, ...gaps]),
    target.command && copyable("Run it again, in the project's folder", target.command),
    element("div", { class: "plots" }, plots.map(([title, plot]) => element("div", {}, element("h4", {}, title), plot))),
  );
}

for (const [backend, { targets, notes }] of Object.entries(model.backends)) {
  byId("model").append(...targets.map((target) => drawTarget(backend, target)), ...notes.map(note));
}
byId("model").append(...model.notes.map(note));
