// Histograms and line plots, drawn by uPlot. Colours are functions, so that a redraw follows the theme.

const charts = new Map(); // By the element that holds each.

const chartResizer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const chart = charts.get(target);
    if (chart && contentRect.width) chart.setSize({ width: contentRect.width, height: chart.height });
  }
});

function addChart(parent, options, data) {
  const holder = parent.appendChild(element("div", { className: "chart" }));
  const chart = new uPlot({ width: holder.clientWidth, legend: { show: false }, ...options }, data, holder);
  charts.set(holder, chart);
  chartResizer.observe(holder);
  return chart;
}

function removeCharts(parent) {
  for (const holder of parent.querySelectorAll(".chart")) {
    charts.get(holder).destroy();
    charts.delete(holder);
    chartResizer.unobserve(holder);
  }
}

function seriesColour(number) {
  const colours = themeValue("series").split(" ");
  return colours[number % colours.length];
}

const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

const axis = (options) => ({
  stroke: () => themeValue("muted"),
  font: "11px system-ui, sans-serif",
  grid: { stroke: () => themeValue("line"), width: 1 },
  ticks: { show: false },
  values: (_, ticks) => ticks.map((tick) => formatNumber(tick)),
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

function addHistogram(card, all) {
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
  addChart(card, options, [centres, counts]);
  card.append(caption);
}

/** Bars as wide as their bins, even where there is only one. */
function bars(width) {
  const x0 = { unit: 1, values: (chart) => chart.data[0].map((centre) => centre - 0.45 * width) };
  return uPlot.paths.bars({ disp: { x0, size: { unit: 1, values: () => [0.9 * width] } } });
}

/** One field over an episode, with a playhead and the values under it. */
class SignalPlot {
  static LONGEST_OPEN_LEGEND = 8;

  constructor(parent, signal, rows, height, onSeek) {
    const values = new Float32Array(fromBase64(signal.values).buffer);
    this.rows = rows;
    this.lines = signal.names.map((_, line) => values.subarray(line * rows.length, (line + 1) * rows.length));
    this.readouts = this.lines.map(() => element("output"));
    this.swatches = this.lines.map(() => element("i"));
    this.playhead = element("div", { className: "playhead" });
    const box = parent.appendChild(element("div", { className: "signal" }, this.#legend(signal)));
    const lineStyle = { width: this.lines.length > 8 ? 1 : 1.5, points: { show: rows.length < 4 } };
    const options = {
      height,
      padding: [8, 14, 0, 0],
      cursor: { show: false },
      scales: {
        x: { time: false, range: () => [0, Math.max(1, rows.at(-1))] },
        y: { range: (_, low, high) => (low || high ? uPlot.rangeNum(low, high, 0.1, true) : [-1, 1]) },
      },
      axes: [axis({ size: 22, incrs: WHOLE_STEPS, grid: { show: false } }), axis({ size: 54, space: 24 })],
      series: [{}, ...this.lines.map((_, line) => ({ stroke: () => seriesColour(line), ...lineStyle }))],
      hooks: { draw: [() => this.swatches.forEach((swatch, line) => (swatch.style.background = seriesColour(line)))] },
    };
    const gapped = this.lines.map((line) => Array.from(line, (value) => (Number.isFinite(value) ? value : null)));
    this.chart = addChart(box, options, [rows, ...gapped]);
    const { over } = this.chart;
    const seek = (event) => onSeek(this.chart.posToVal(event.clientX - over.getBoundingClientRect().left, "x"));
    over.append(this.playhead);
    over.onpointerdown = (event) => {
      over.setPointerCapture(event.pointerId);
      seek(event);
    };
    over.onpointermove = (event) => over.hasPointerCapture(event.pointerId) && seek(event);
  }

  show(index) {
    this.playhead.style.left = `${(100 * this.rows[index]) / Math.max(1, this.rows.at(-1))}%`;
    this.lines.forEach((line, at) => {
      this.readouts[at].value = Number.isNaN(line[index]) ? "–" : formatNumber(line[index], 3);
    });
  }

  #legend({ key, names, dimensions }) {
    this.buttons = names.map((name, line) => {
      const properties = { className: "plain", ariaPressed: "true", onclick: () => this.#isolate(line) };
      const label = dimensions > 1 ? [clippedText("span", `${name}:`)] : [];
      return element("button", properties, this.swatches[line], ...label, this.readouts[line]);
    });
    const legend = element("div", { className: "legend" }, element("h3", {}, key));
    if (names.length <= SignalPlot.LONGEST_OPEN_LEGEND) {
      legend.append(...this.buttons);
    } else {
      const count = (names.length < dimensions ? `first ${names.length} of ` : "") + plural(dimensions, "dimension");
      const entries = element("div", { className: "legend" }, ...this.buttons);
      legend.append(element("details", {}, element("summary", {}, count), entries));
    }
    return legend;
  }

  /** Shows one line alone, or all of them again. */
  #isolate(chosen) {
    this.isolated = this.isolated === chosen ? null : chosen;
    this.buttons.forEach((button, line) => {
      const show = this.isolated === null || line === chosen;
      button.ariaPressed = String(show);
      this.chart.setSeries(line + 1, { show });
    });
  }
}
