// A whole model's plots: each module's own error, and the loss at each step.

const model = embedded("model-data");
const AREA = { left: 58, right: 696, top: 14, bottom: 200 };
const LEAST_ERROR = 1e-9;

const spread = (value, low, high, from, to) => from + (to - from) * (high > low ? (value - low) / (high - low) : 0.5);
const across = (index, count) => spread(index, 0, count - 1, AREA.left + 10, AREA.right - 10);
const text = (x, y, anchor, words, more) => shape("text", { x, y, "text-anchor": anchor, ...more }, words);
const line = (points, name) => shape("polyline", { class: name, points: points.map((point) => point.join(",")).join(" ") });

function chart(name, ticks, y, caption, marks) {
  const grid = ticks.flatMap((tick) => [
    shape("line", { x1: AREA.left, x2: AREA.right, y1: y(tick), y2: y(tick) }),
    text(AREA.left - 8, y(tick) + 4, "end", tickLabel(tick)),
  ]);
  const attributes = { class: `plot ${name}`, viewBox: "0 0 720 230", role: "img", "aria-label": caption };
  return shape("svg", attributes, grid, marks, text((AREA.left + AREA.right) / 2, 222, "middle", caption));
}

// An error is null where a shape differs or a value is not finite, and is drawn at the top.
function drawErrors(rows) {
  const power = (size) => Math.log10(Math.min(Math.max(size ?? 1, LEAST_ERROR), 1));
  const y = (size) => spread(power(size), power(0), 0, AREA.bottom, AREA.top);
  const dots = rows.map(([path, size, allowed], index) => {
    const name = path || "(model)", isGuilty = size === null || size > allowed, x = across(index, rows.length);
    const title = shape("title", {}, `${name}: ${size === null ? "another shape, or not finite" : tickLabel(size)}`);
    const dot = shape("circle", { cx: x, cy: y(size), r: isGuilty ? 4 : 2.5, class: isGuilty ? "guilty" : "" }, title);
    const isLate = x > (AREA.left + AREA.right) / 2;
    return isGuilty ? [dot, text(x + (isLate ? -8 : 8), y(size) + 4 + 11 * (index % 2), isLate ? "end" : "start", name, { class: "name" })] : [dot];
  });
  const limit = line(rows.map(([, , allowed], index) => [across(index, rows.length), y(allowed)]), "right");
  const caption = "modules as they ran; each one's own error, as a share of its largest element; dashed: what is allowed";
  return chart("errors", [1e-9, 1e-6, 1e-3, 1], y, caption, [limit, ...dots.flat()]);
}

function drawLosses(own) {
  const finite = [...own, ...model.losses].filter((loss) => loss !== null);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const y = (loss) => spread(loss, low, high, AREA.bottom, AREA.top);
  const points = (losses) => losses.flatMap((loss, step) => (loss === null ? [] : [[across(step, model.losses.length), y(loss)]]));
  const dots = points(own).map(([cx, cy]) => shape("circle", { cx, cy, r: 2.5 }));
  const caption = `loss after 0 to ${counted(model.steps, "step")}; dashed: PyTorch in float64`;
  return chart("losses", [low, (low + high) / 2, high], y, caption, [line(points(own), "own"), line(points(model.losses), "right"), ...dots]);
}

function drawTarget(name, target) {
  const states = { agrees: "agree", differs: "differ", inherits: "differ", "not compared": "skipped" };
  const standings = Object.entries(target.standings).map(([phase, standing]) => chip(states[standing], target.words[phase], target.gaps[phase]));
  const plots = Object.entries(target.errors)
    .filter(([, rows]) => rows.length)
    .map(([phase, rows]) => [`Error by module, ${phase}`, drawErrors(rows)]);
  if (target.losses.length > 1 && model.losses.some((loss) => loss !== null)) plots.push(["Loss by step", drawLosses(target.losses)]);
  return element(
    "section",
    {},
    element("h3", {}, `${name} (${target.device}, ${target.mode})`, standings, element("span", { class: "quiet" }, target.captured)),
    factList([...target.entries, ...Object.entries(target.gaps).map(([phase, gap]) => [`Not compared: ${phase}`, gap])]),
    element("div", { class: "plots" }, plots.map(([title, plot]) => element("div", {}, element("h4", {}, title), plot))),
  );
}

byId("model").append(
  ...Object.entries(model.backends).flatMap(([name, { targets, notes }]) => [...targets.map((target) => drawTarget(name, target)), ...notes.map(note)]),
  ...model.notes.map(note),
);
