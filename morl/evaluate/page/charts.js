// The style-against-meaning plot and the training curves, as SVG.

// Maps values onto pixels, with ticks at round numbers.
function scale(values, from, to, tickCount, padding) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  const margin = high - low > 1e-9 * Math.abs(high) ? (high - low) * padding : Math.abs(high) * 0.05 || 1;
  [low, high] = [low - margin, high + margin];
  const rough = (high - low) / tickCount;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power * 1.4 >= rough);
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  place.ticks = [];
  for (let tick = Math.ceil(low / step); tick * step <= high; tick++) place.ticks.push(+(tick * step).toPrecision(9));
  return place;
}

function chart(width, height, x, y, label, marks) {
  const tick = (value) => (Math.abs(value) < 1e5 ? String(value) : value.toExponential());
  return shape(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    y.ticks.flatMap((value) => [
      shape("line", { class: "rule", x1: 42, x2: width, y1: y(value), y2: y(value) }),
      shape("text", { x: 37, y: y(value) + 4, "text-anchor": "end" }, tick(value)),
    ]),
    x.ticks.map((value) => shape("text", { x: x(value), y: height - 3, "text-anchor": "middle" }, tick(value))),
    marks,
  );
}

function drawPlot() {
  const [across, up] = [byId("plot-x").value, byId("plot-y").value];
  const ends = (cell) => cell.map((end) => end ?? cell[0]);
  const points = data.systems
    .map((system) => ({ system, xs: ends(system.cells[across]), ys: ends(system.cells[up]) }))
    .filter(({ xs, ys }) => xs[0] !== null && ys[0] !== null);
  const [width, height] = [460, 300];
  const x = scale(points.flatMap(({ xs }) => xs), 46, width - 12, 5, 0.08);
  const y = scale(points.flatMap(({ ys }) => ys), height - 20, 14, 5, 0.08);
  const labels = [];
  const marks = points.map(({ system, xs, ys }) => {
    const [cx, cy] = [x(xs[0]), y(ys[0])];
    const side = cx > width * 0.75 ? -1 : 1;
    let labelY = cy - 8;
    while (labels.some(([atX, atY]) => Math.abs(atX - cx) < 60 && Math.abs(atY - labelY) < 13)) labelY += 13;
    labels.push([cx, labelY]);
    const bars = `M${x(xs[1])},${cy}H${x(xs[2])}M${cx},${y(ys[1])}V${y(ys[2])}`;
    return shape(
      "g",
      {},
      shape("title", {}, `${system.name}: ${format(ys[0], data.metrics[up])}, ${format(xs[0], data.metrics[across])}`),
      shape("path", { d: bars, stroke: system.colour, "stroke-width": 1.5, opacity: 0.55 }),
      shape("circle", { cx, cy, r: 5, fill: system.colour }),
      shape("text", { class: "name", x: cx + 8 * side, y: labelY, "text-anchor": side > 0 ? "start" : "end" }, system.name),
    );
  });
  const label = `${data.metrics[up].name} against ${data.metrics[across].name}`;
  byId("plot").replaceChildren(chart(width, height, x, y, label, marks));
}

function curve({ title, lines }) {
  const [width, height] = [220, 128];
  const all = lines.flatMap((line) => line.points);
  const x = scale(all.map(([step]) => step), 46, width - 12, 4, 0);
  const y = scale(all.map(([, value]) => value), height - 18, 6, 3, 0.06);
  x.ticks = x.ticks.filter(Number.isInteger);
  const marks = lines.flatMap(({ system, dev, points }) => {
    const pen = { stroke: data.systems[system].colour, "stroke-width": 1.4, "stroke-linejoin": "round" };
    const pixels = points.map(([step, value]) => [x(step), y(value)]);
    if (dev) return pixels.map(([cx, cy]) => shape("circle", { ...pen, cx, cy, r: 2.8, fill: "var(--card)" }));
    // The first point is doubled so that a run of one step still leaves a mark.
    return shape("polyline", { ...pen, points: [pixels[0], ...pixels].join(" "), fill: "none", "stroke-linecap": "round" });
  });
  return element("figure", {}, element("figcaption", {}, title), chart(width, height, x, y, title, marks));
}

offer("plot-y", data.metrics, data.plot[0]);
offer("plot-x", data.metrics, data.plot[1]);
byId("tradeoff").addEventListener("change", drawPlot);
drawPlot();
byId("curves")?.append(...data.curves.map(curve));
