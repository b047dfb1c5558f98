// The plot of a unary op's error against its input.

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
