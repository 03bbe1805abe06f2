// An episode's line plots. What the user chooses to see holds for every episode, and across a reload.

/** A band over a plot or the scrubber, from the first step to the last. */
function markElement({ className, first, last }, length) {
  const [from, to] = [first, last].map((step) => (100 * Math.min(step, length - 1)) / Math.max(1, length - 1));
  const band = element("i", { className: `mark ${className}` });
  Object.assign(band.style, { left: `${from}%`, width: `${to - from}%` });
  return band;
}

class Plots {
  #plots = [];
  #marks = [];
  // A dataset may have dozens of plots, so each is drawn when it first comes into view.
  #watcher = new IntersectionObserver(
    (entries) => entries.forEach((e) => e.isIntersecting && this.#plots.find((p) => p.box === e.target)?.draw()),
    { root: byId("signals"), rootMargin: "200px" },
  );

  constructor(groups, memory, onSeek) {
    Object.assign(this, { groups, memory, onSeek });
    this.choice = { group: "", overlay: true, alone: {}, ...memory.get("plots") };
    byId("overlay").checked = this.choice.overlay;
    byId("overlay").parentElement.hidden = !groups.some(({ fields }) => fields.length > 1);
    byId("overlay").onchange = ({ target }) => this.#choose({ overlay: target.checked });
    byId("group").onchange = ({ target }) => this.#choose({ group: target.value });
  }

  #choose(change) {
    this.memory.set("plots", Object.assign(this.choice, change));
    this.load(this.clip);
    this.mark(this.#marks);
    if (this.moment) this.show(this.moment);
  }

  load(clip) {
    const scrolled = byId("signals").scrollTop;
    this.#watcher.disconnect();
    removeCharts(byId("signals"));
    this.clip = clip;
    const apart = (group) => group.fields.map((field) => ({ ...group, fields: [field] }));
    const groups = (this.choice.overlay ? this.groups : this.groups.flatMap(apart))
      .map((group) => ({ ...group, fields: group.fields.filter(({ key }) => clip.lines.has(key)) }))
      .filter(({ fields }) => fields.length)
      .map((group) => {
        const keys = group.fields.map(({ key }) => key).join(" over ");
        const title = /^\d/.test(group.part) ? [keys, group.part] : [group.part, keys];
        return { ...group, title: title.filter(Boolean).join(" · ") };
      });
    const chosen = groups.filter(({ title }) => title === this.choice.group);
    const options = groups.map(({ title }) => new Option(title, title, false, title === this.choice.group));
    byId("group").replaceChildren(new Option(`All ${groups.length} plots`, ""), ...options);
    byId("group").hidden = groups.length < 2;
    this.#plots = (chosen.length ? chosen : groups).map((group) => {
      const onIsolate = (line) => {
        this.choice.alone[group.title] = line;
        this.memory.set("plots", this.choice);
      };
      return new SignalPlot(group, clip, this.choice.alone[group.title] ?? null, onIsolate, this.onSeek);
    });
    byId("signals").replaceChildren(...this.#plots.map(({ box }) => box));
    byId("signals").scrollTop = scrolled;
    if (!scrolled) this.#plots[0]?.draw();
    for (const { box } of this.#plots) this.#watcher.observe(box);
  }

  /** A mark about a field goes on that field's plots, or on all if it has none. */
  mark(marks) {
    this.#marks = marks;
    for (const plot of this.#plots) {
      plot.mark(marks.filter(({ field }) => !this.clip.lines.has(field) || plot.keys.includes(field)));
    }
  }

  show(moment) {
    this.moment = moment;
    for (const plot of this.#plots) plot.show(moment);
  }

  reveal(field) {
    const box = this.#plots.find(({ keys }) => keys.includes(field))?.box;
    if (box) byId("signals").scrollTop += box.getBoundingClientRect().top - byId("signals").getBoundingClientRect().top;
  }
}

/** One group of lines, with a playhead and the values under it. An action has the colour of its state. */
class SignalPlot {
  constructor({ title, names, fields }, clip, alone, onIsolate, onSeek) {
    Object.assign(this, { clip, alone, onIsolate, onSeek, keys: fields.map(({ key }) => key) });
    this.lines = fields.flatMap(({ key, dimensions }, place) =>
      dimensions.map((dimension, colour) => {
        const isDashed = place < fields.length - 1;
        const label = `${key} ${names[colour]}`.trim();
        const readout = element("output", { className: isDashed ? "dashed" : "", title: label });
        return { key, dimension, colour, isDashed, label, readout, values: clip.lines.get(key)[dimension] };
      }),
    );
    this.swatches = names.map(() => element("i"));
    this.buttons = names.map((name, colour) => {
      const readouts = this.lines.filter((line) => line.colour === colour).map(({ readout }) => readout);
      const properties = { className: "plain", onclick: () => this.#isolate(this.alone === colour ? null : colour) };
      return element("button", properties, this.swatches[colour], element("span", {}, name), ...readouts);
    });
    this.holder = element("div", { className: "chart" });
    this.marks = element("div");
    this.playhead = element("div", { className: "playhead" });
    const legend = element("div", { className: "legend" }, ...this.buttons);
    const letters = Math.max(...names.map((name) => name.length));
    legend.style.setProperty("--name", `${letters}ch`);
    legend.style.setProperty("--entry", `${2 + letters + 8.5 * fields.length}ch`);
    this.box = element("div", { className: "signal" }, element("h3", {}, title), this.holder, legend);
    this.#showChoice();
  }

  draw() {
    if (this.chart) return;
    const { rows, length } = this.clip;
    const labelWidth = (_, labels) => 14 + 7 * Math.max(5, ...(labels ?? []).map((label) => label.length));
    const options = {
      padding: [8, 14, 0, 0],
      cursor: { show: false },
      scales: {
        x: { time: false, range: () => [0, Math.max(1, length - 1)] },
        y: { range: (_, low, high) => (low || high ? uPlot.rangeNum(low, high, 0.1, true) : [-1, 1]) },
      },
      axes: [axis({ size: 22, incrs: WHOLE_STEPS, grid: { show: false } }), axis({ size: labelWidth, space: 24 })],
      series: [
        {},
        ...this.lines.map(({ colour, isDashed }) => ({
          stroke: () => seriesColour(colour),
          show: this.#isShown(colour),
          width: 1.5,
          dash: isDashed ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
          points: { show: rows.length < 4 },
        })),
      ],
      hooks: { draw: [() => this.swatches.forEach((swatch, line) => (swatch.style.background = seriesColour(line)))] },
    };
    const gapped = this.lines.map(({ values }) => Array.from(values, (v) => (Number.isFinite(v) ? v : null)));
    this.chart = addChart(this.holder, options, [rows, ...gapped]);
    const { over } = this.chart;
    this.pointed = element("div", { className: "pointed", hidden: true });
    over.append(this.marks, this.playhead, this.pointed);
    over.onpointerdown = (event) => {
      over.setPointerCapture(event.pointerId);
      byId("player").focus({ preventScroll: true }); // So that the keys go on from here.
      over.onpointermove(event);
    };
    over.onpointermove = (event) => {
      const { left, top } = over.getBoundingClientRect();
      const [x, y] = [event.clientX - left, event.clientY - top];
      if (over.hasPointerCapture(event.pointerId)) this.onSeek(this.chart.posToVal(x, "x"));
      this.#point(x, y);
    };
    over.onpointerleave = (event) => (this.pointed.hidden = event.pointerType !== "touch");
  }

  mark(marks) {
    this.marks.replaceChildren(...marks.map((mark) => markElement(mark, this.clip.length)));
  }

  show({ step, valueOf }) {
    this.playhead.style.left = `${(100 * step) / Math.max(1, this.clip.length - 1)}%`;
    for (const { key, dimension, readout } of this.lines) {
      const value = valueOf(key, dimension);
      const isFiller = Number.isNaN(value) && !this.clip.gaps[key].some(([from, to]) => from <= step && step <= to);
      readout.value = formatNumber(isFiller ? null : value);
    }
  }

  /** Names the line that is nearest. */
  #point(x, y) {
    const at = nearest(this.clip.rows, this.chart.posToVal(x, "x"));
    const distance = ({ values }) => Math.abs(this.chart.valToPos(values[at], "y") - y);
    const [line] = this.lines
      .filter(({ colour, values }) => this.#isShown(colour) && Number.isFinite(values[at]))
      .sort((a, b) => distance(a) - distance(b));
    this.pointed.hidden = !line;
    if (!line) return;
    this.pointed.textContent = `${line.label}: ${formatNumber(line.values[at])} at step ${this.clip.rows[at]}`;
    const isLeft = x > this.chart.over.clientWidth / 2;
    const side = { left: isLeft ? "0" : "", right: isLeft ? "" : "0" };
    Object.assign(this.pointed.style, side, { borderColor: seriesColour(line.colour) });
  }

  #isShown(colour) {
    return this.alone === null || this.alone === colour || this.alone >= this.buttons.length;
  }

  #showChoice() {
    this.buttons.forEach((button, colour) => (button.ariaPressed = String(this.#isShown(colour))));
    this.lines.forEach(({ colour }, at) => this.chart?.setSeries(at + 1, { show: this.#isShown(colour) }));
  }

  /** Shows one line alone, or with null, all of them again. */
  #isolate(colour) {
    this.onIsolate((this.alone = colour));
    this.#showChoice();
  }
}
