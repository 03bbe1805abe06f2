// Histograms, and what they share with the line plots. uPlot draws both.
// Colours are functions, so that a redraw follows the theme.

const charts = new Map(); // By the element that holds each.

const chartResizer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const chart = charts.get(target);
    if (chart && contentRect.width) chart.setSize({ width: contentRect.width, height: contentRect.height });
  }
});

function addChart(holder, options, data) {
  const size = { width: holder.clientWidth, height: holder.clientHeight };
  const chart = new uPlot({ ...size, legend: { show: false }, ...options }, data, holder);
  charts.set(holder, chart);
  chartResizer.observe(holder);
  return chart;
}

function removeCharts(parent) {
  for (const holder of parent.querySelectorAll(".chart")) {
    charts.get(holder)?.destroy();
    charts.delete(holder);
    chartResizer.unobserve(holder);
  }
}

function seriesColour(number) {
  const colours = themeValue("series").split(" ");
  return colours[number % colours.length];
}

const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

/** With the digits that tell them apart. */
function tickLabels(ticks) {
  for (let digits = 4; ; digits++) {
    const labels = ticks.map((tick) => formatNumber(tick, digits));
    if (digits > 9 || new Set(labels).size === labels.length) return labels;
  }
}

const axis = (options) => ({
  stroke: () => themeValue("muted"),
  font: "11px system-ui, sans-serif",
  grid: { stroke: () => themeValue("line"), width: 1 },
  ticks: { show: false },
  values: (_, ticks) => tickLabels(ticks),
  gap: 4,
  ...options,
});

/** Bins of a round width. Whole numbers get whole widths, so that no bin holds more of them than another. */
function binned(values, low, high) {
  const isWhole = values.every(Number.isInteger);
  const wanted = (high - low) / Math.min(40, 4 + 2 * Math.sqrt(values.length)) || (isWhole ? 1 : Math.abs(low) / 10);
  const power = 10 ** Math.floor(Math.log10(wanted));
  const width = Math.max(power * [1, 2, 5, 10].find((digit) => digit * power >= wanted * 0.99), isWhole ? 1 : 0);
  const first = Math.floor(low / width);
  const counts = new Array(Math.floor(high / width) - first + 1).fill(0);
  for (const value of values) counts[Math.floor(value / width) - first]++;
  return { counts, width, isWhole, starts: counts.map((_, bin) => (first + bin) * width) };
}

function showHistogram(card, title, all) {
  removeCharts(card);
  const values = Float64Array.from(all.filter(Number.isFinite)).sort();
  card.hidden = !values.length;
  if (card.hidden) return;
  const [low, high] = [values[0], values.at(-1)];
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  const summary = `min ${formatNumber(low)} · median ${formatNumber(median)} · max ${formatNumber(high)}`;
  const caption = element("p", { className: "muted small" }, summary);
  const { counts, width, isWhole, starts } = binned(values, low, high);
  const centres = starts.map((start) => start + (width - isWhole) / 2);
  const margin = width * (counts.length < 4 ? 2.5 : 0.6);
  const describe = (bin) => {
    const ends = new Set([starts[bin], starts[bin] + width - isWhole].map((end) => formatNumber(end, 6)));
    return `${[...ends].join(" to ")}: ${plural(counts[bin], "episode")}`;
  };
  const options = {
    height: 160,
    padding: [8, 14, 0, 0],
    cursor: { x: false, y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { time: false, range: () => [centres[0] - margin, centres.at(-1) + margin] },
      y: { range: (_, least, most) => [0, most] },
    },
    axes: [
      axis({ size: 22, grid: { show: false }, ...(isWhole && { incrs: WHOLE_STEPS }) }),
      axis({ size: 16 + 7 * String(Math.max(...counts)).length, space: 28, incrs: WHOLE_STEPS }),
    ],
    series: [{}, { fill: () => themeValue("accent"), width: 0, points: { show: false }, paths: bars(width) }],
    hooks: { setCursor: [({ cursor }) => (caption.textContent = cursor.idx == null ? summary : describe(cursor.idx))] },
  };
  const holder = element("div", { className: "chart" });
  card.replaceChildren(element("h2", {}, title), holder, caption);
  addChart(holder, options, [centres, counts]);
}

/** Bars as wide as their bins, even where there is only one. */
function bars(width) {
  const x0 = { unit: 1, values: (chart) => chart.data[0].map((centre) => centre - 0.45 * width) };
  return uPlot.paths.bars({ disp: { x0, size: { unit: 1, values: () => [0.9 * width] } } });
}
