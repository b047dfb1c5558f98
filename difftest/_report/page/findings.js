
const findings = embedded("finding-data").map((finding, index) => ({ ...finding, index }));
let details; // most of the file, so it is parsed when the first finding is opened

function findingState(finding) {
  return finding.known ? "known" : finding.verdict in states ? finding.verdict : "error";
}

function drawFinding(finding) {
  const scope = [finding.device, finding.modes.join(", "), finding.check, finding.dtypes.join(", ")];
  const tags = [finding.known && "known", finding.edge && `input: ${finding.edge}`, finding.label];
  const heading = element(
    "summary",
    {},
    chip(findingState(finding), finding.kind || finding.verdict),
    element("code", {}, finding.op),
    element("b", {}, finding.backend),
    element("span", { class: "quiet" }, scope.filter(Boolean).join(" · ")),
    tags.filter(Boolean).map((tag) => element("span", { class: "tag" }, tag)),
    element("span", { class: "quiet end" }, counted(finding.count, "result")),
  );
  const node = element("details", { class: "finding" }, heading);
  node.addEventListener("toggle", () => node.append(findingBody(finding)), { once: true });
  return node;
}

function findingBody(finding) {
  details ??= embedded("detail-data");
  const { call, expected, actual, facts, command, path, source, plot } = details[finding.index];
  const reference = byId("reference")?.textContent ?? "the reference";
  const block = (title, text) =>
    text && element("div", {}, element("h3", {}, title), element("pre", { class: "wrap" }, text));
  const rows = [...facts, ["Finding", finding.id]];
  return element(
    "div",
    {},
    block("Call", call),
    element("div", { class: "sides" }, block(`Expected, from ${reference}`, expected), block(`Actual, from ${finding.backend}`, actual)),
    element("dl", { class: "facts" }, rows.flatMap(([label, text]) => [element("dt", {}, label), element("dd", {}, text)])),
    plot.length > 0 && [element("h3", {}, "Error against input"), drawPlot(plot)],
    source && copyable(`Reproducer: ${path}`, source),
    path && !source && element("p", { class: "quiet" }, `The reproducer ${path} is not in the run's folder.`),
    command && copyable("Run it again", command),
  );
}

function copyable(title, text) {
  const code = element("pre", { tabindex: 0 }, text);
  const copy = button("Copy", async (node) => {
    try {
      await navigator.clipboard.writeText(text);
      node.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // a page served over plain HTTP has no clipboard
      node.textContent = "Selected";
    }
  });
  return [element("h3", {}, title, copy), code];
}

function tickLabel(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(3));
  return size && (size >= 1e5 || size < 1e-3) ? rounded.toExponential().replace("+", "") : String(rounded);
}

// Linear, unless the inputs span so many decades that most would fall on one pixel.
function inputAxis(inputs) {
  const sizes = inputs.map(Math.abs).filter(Boolean).sort((a, b) => a - b);
  const [low, high] = [inputs[0], inputs.at(-1)];
  if (Number.isFinite(high - low) && !(sizes.at(-1) > 100 * sizes[sizes.length >> 2])) {
    const rough = (high - low) / 6 || Math.abs(high) || 1;
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough);
    const ticks = Array.from({ length: 8 }, (_, index) => (Math.ceil(low / step) + index) * step);
    return { scale: (x) => x, ticks: low < high ? ticks.filter((x) => x <= high) : [low], title: "input" };
  }
  const [first, last] = [sizes[0], sizes.at(-1)].map((size) => Math.floor(Math.log10(size)));
  const step = Math.ceil((last - first + 1) / (low < 0 && high > 0 ? 4 : 8));
  const ticks = [0];
  for (let power = last; power >= first + step / 2 - 1; power -= step) ticks.push(10 ** power, -(10 ** power));
  return {
    scale: (x) => x && Math.sign(x) * (Math.log10(Math.abs(x)) - first + 1),
    ticks: ticks.filter((x) => low <= x && x <= high),
    title: "input (logarithmic)",
  };
}

function drawPlot(points) {
  const [left, right, top, bottom] = [58, 696, 14, 200];
  const axis = inputAxis(points.map(([input]) => input));
  const [low, high] = [points[0][0], points.at(-1)[0]].map(axis.scale);
  const x = (input) => left + (right - left) * (high > low ? (axis.scale(input) - low) / (high - low) : 0.5);
  const worst = Math.max(...points.map(([, error]) => error ?? 0));
  const decades = Math.max(1, Math.ceil(Math.log10(worst)));
  const y = (error) => bottom - ((bottom - top) * Math.log10(1 + error)) / Math.log10(1 + 10 ** decades);
  const errorTicks = [0];
  for (let power = decades; power > 0; power -= Math.ceil(decades / 6)) errorTicks.push(10 ** power);
  const label = (atX, atY, anchor, text, more) => shape("text", { x: atX, y: atY, "text-anchor": anchor, ...more }, text);
  const infinite = points.some(([, error]) => error === null) ? "; × marks an error that is not finite" : "";
  return shape(
    "svg",
    { class: "plot", viewBox: "0 0 720 240", role: "img", "aria-label": `Error against input; the largest finite one is ${worst} ULPs` },
    errorTicks.flatMap((error) => [
      shape("line", { x1: left, x2: right, y1: y(error), y2: y(error) }),
      label(left - 8, y(error) + 4, "end", tickLabel(error)),
    ]),
    axis.ticks.flatMap((input) => [
      shape("line", { x1: x(input), x2: x(input), y1: top, y2: bottom + 4 }),
      label(x(input), bottom + 17, "middle", tickLabel(input)),
    ]),
    label((left + right) / 2, 235, "middle", axis.title + infinite),
    label(-(top + bottom) / 2, 11, "middle", "error in ULPs", { transform: "rotate(-90)" }),
    points.map(([input, error]) =>
      error === null
        ? label(x(input), top + 4, "middle", "×", { class: "off" })
        : shape("circle", { cx: x(input), cy: y(error), r: 2.2 }, shape("title", {}, `${input}: ${error} ULPs`)),
    ),
  );
}
