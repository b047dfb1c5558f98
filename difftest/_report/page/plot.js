// What all plots share, and the plot of a unary op's error against its input.

const PLOT_HEIGHT = 220;

function tickLabel(value) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(3));
  return size && (size >= 1e5 || size < 1e-3) ? rounded.toExponential().replace("+", "") : String(rounded);
}

const spread = (value, low, high, from, to) => from + (to - from) * (high > low ? (value - low) / (high - low) : 0.5);
const plotText = (x, y, anchor, text, more) => shape("text", { x, y, "text-anchor": anchor, ...more }, text);

// It is drawn anew for each width, so that its text keeps its size. `drawMarks` gets the area inside the axes.
function figure(name, caption, drawMarks) {
  const svg = shape("svg", { class: `plot ${name}`, height: PLOT_HEIGHT, role: "img", "aria-label": caption });
  const draw = (width) =>
    svg.replaceChildren(...drawMarks({ left: 58, right: width - 20, top: 16, bottom: PLOT_HEIGHT - 24 }).flat(2));
  draw(720);
  new ResizeObserver(([{ contentRect }]) => contentRect.width && draw(contentRect.width)).observe(svg);
  return element("figure", {}, svg, element("figcaption", { class: "quiet" }, caption));
}

function gridLines(area, ticks, y, label = tickLabel) {
  return ticks.flatMap((tick) => [
    shape("line", { x1: area.left, x2: area.right, y1: y(tick), y2: y(tick) }),
    plotText(area.left - 8, y(tick) + 4, "end", label(tick)),
  ]);
}

// Linear, unless the inputs span so many decades that most would fall on one pixel.
function inputAxis(inputs, mostTicks) {
  const sizes = inputs.map(Math.abs).filter(Boolean).sort((a, b) => a - b);
  const [low, high] = [inputs[0], inputs.at(-1)];
  if (Number.isFinite(high - low) && !(sizes.at(-1) > 100 * sizes[sizes.length >> 2])) {
    const rough = (high - low) / (mostTicks - 1) || Math.abs(high) || 1;
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough);
    const ticks = Array.from({ length: mostTicks }, (_, index) => (Math.ceil(low / step) + index) * step);
    return { scale: (x) => x, ticks: low < high ? ticks.filter((x) => x <= high) : [low], title: "input" };
  }
  const [first, last] = [sizes[0], sizes.at(-1)].map((size) => Math.floor(Math.log10(size)));
  const step = Math.ceil(((last - first + 1) * (low < 0 && high > 0 ? 2 : 1)) / mostTicks);
  const ticks = [0];
  for (let power = last; power >= first + step / 2 - 1; power -= step) ticks.push(10 ** power, -(10 ** power));
  return {
    scale: (x) => x && Math.sign(x) * (Math.log10(Math.abs(x)) - first + 1),
    ticks: ticks.filter((x) => low <= x && x <= high),
    title: "input, on a logarithmic axis",
  };
}

function drawPlot(points) {
  const inputs = points.map(([input]) => input);
  const decades = Math.max(1, Math.ceil(Math.log10(Math.max(...points.map(([, error]) => error ?? 0)))));
  const errorTicks = [0];
  for (let power = decades; power > 0; power -= Math.ceil(decades / 6)) errorTicks.push(10 ** power);
  const infinite = points.some(([, error]) => error === null) ? " × marks an error that is not finite." : "";
  return figure("ulps", `Error in ULPs against the ${inputAxis(inputs, 8).title}.${infinite}`, (area) => {
    const axis = inputAxis(inputs, area.right < 500 ? 4 : 8);
    const [low, high] = [inputs[0], inputs.at(-1)].map(axis.scale);
    const x = (input) => spread(axis.scale(input), low, high, area.left, area.right);
    const y = (error) => spread(Math.log10(1 + error), 0, Math.log10(1 + 10 ** decades), area.bottom, area.top);
    return [
      gridLines(area, errorTicks, y),
      axis.ticks.map((input) => [
        shape("line", { x1: x(input), x2: x(input), y1: area.top, y2: area.bottom + 4 }),
        plotText(x(input), area.bottom + 18, "middle", tickLabel(input)),
      ]),
      points.map(([input, error]) =>
        error === null
          ? plotText(x(input), area.top + 4, "middle", "×", { class: "off" })
          : shape("circle", { cx: x(input), cy: y(error), r: 2.2 }, shape("title", {}, `${input}: ${error} ULPs`)),
      ),
    ];
  });
}
