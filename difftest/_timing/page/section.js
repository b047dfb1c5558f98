// The ratio of a backend's time to the reference's, by the size of the input.

const timings = embedded("time-data");

function drawRatios(points) {
  const bounds = [1, timings.limit ?? 1, ...points.flatMap(({ interval }) => interval)].map(Math.log2);
  const [low, high] = [Math.floor(Math.min(...bounds) - 0.1), Math.ceil(Math.max(...bounds) + 0.1)];
  const ticks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 6)) ticks.push(2 ** power);
  const sizes = [...new Set(points.map(({ elements }) => elements))].sort((a, b) => a - b);
  const limit = timings.limit ? " Dashed: the limit." : "";
  const caption = `Time over the reference's, by the largest input's elements. Left dot: forward. Right dot: with backward.${limit}`;
  return figure("ratios", caption, (area) => {
    const x = (size) => spread(sizes.indexOf(size), 0, sizes.length - 1, area.left + 30, area.right - 30);
    const y = (ratio) => spread(Math.log2(ratio), low, high, area.bottom, area.top);
    const segment = (name, ...ends) => shape("polyline", { class: name, points: ends.join(" ") });
    const labelled = sizes.filter((_, index) => index % Math.ceil(sizes.length / 4) === 0);
    return [
      gridLines(area, ticks, y),
      labelled.map((size) => plotText(x(size), area.bottom + 18, "middle", thousands(size))),
      timings.limit ? segment("limit", [area.left, y(timings.limit)], [area.right, y(timings.limit)]) : [],
      points.map(({ elements, ratio, interval, standing, pass }) => {
        const at = x(elements) + (pass === timings.passes[0] ? -8 : 8);
        const dot = { cx: at, cy: y(ratio), r: 4, class: standing === "over" ? "guilty" : "" };
        return [
          segment("", ...interval.map((end) => [at, y(end)])),
          shape("circle", dot, shape("title", {}, `${pass}: ${tickLabel(ratio)}`)),
        ];
      }),
    ];
  });
}

byId("time-plots").append(
  ...timings.groups.map(({ heading, rows, points }) =>
    element("div", {}, element("h3", {}, heading), drawRatios(points), element("div", { class: "scroll" }, table(timings.columns, rows))),
  ),
);
