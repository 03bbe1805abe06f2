// One episode: its cameras and plots under one scrubber. It sends "episode" when it turns to another.

class Player extends EventTarget {
  static DEFAULT_FPS = 10;

  episode = null;
  clip = null; // Null while it loads, and where there are no steps to show.
  step = 0;
  ready = Promise.resolve();
  #loads = 0; // Counted, so that a slow one never overwrites a later one.
  #painting = null;
  #animation = null;
  #resumes = false; // Whether the next to load plays at once: playing has not been stopped by hand.
  #cut = [];

  constructor(page) {
    super();
    this.page = page;
    this.plots = new Plots(page.dataset.groups, page.memory, (step) => this.seek(step));
    byId("player").tabIndex = -1;
    byId("play").onclick = () => this.toggle();
    byId("scrubber").oninput = ({ target }) => this.seek(this.clip?.stops?.[target.value] ?? target.valueAsNumber);
    byId("clip-tick").onchange = ({ target }) => page.ticks.set([this.episode], target.checked);
    page.ticks.addEventListener("change", () => (byId("clip-tick").checked = page.ticks.has(this.episode)));
    new ResizeObserver(() => this.#arrangeCameras()).observe(byId("cameras"));
  }

  /** Playing goes on into the new episode, unless a step is asked for. */
  load(episode, step = null) {
    const [load, plays] = [++this.#loads, step === null && (this.#animation !== null || this.#resumes)];
    this.pause();
    Object.assign(this, { episode, clip: null, step: 0 });
    this.#resumes = plays;
    byId("player").ariaBusy = "true";
    this.describe();
    this.dispatchEvent(new Event("episode"));
    const loading = this.page.source.clip(episode).catch((error) => ({ problems: [error.message] }));
    return (this.ready = loading.then(async (clip) => {
      if (load !== this.#loads) return;
      this.#build(clip);
      if (this.clip) await this.#show(this.#snapped(step ?? 0));
      if (load !== this.#loads) return;
      Object.assign(byId("player"), { ariaBusy: "false" }).dataset.episode = episode;
      if (this.#resumes) this.play();
      this.dispatchEvent(new Event("loaded"));
    }));
  }

  /** Keys that are pressed while an episode loads take effect on it, in order. */
  whenReady(act) {
    const load = this.#loads;
    return this.ready.then(() => load === this.#loads && this.clip && act());
  }

  toggle() {
    this.whenReady(() => (this.#animation === null ? this.play() : this.pause()));
  }

  play() {
    if (!this.clip) return;
    this.pause();
    const last = this.clip.length - 1;
    let position = this.step < last ? this.step : 0;
    let before = null;
    const advance = async (now) => {
      const animation = this.#animation;
      const rate = (this.page.dataset.fps || Player.DEFAULT_FPS) * byId("speed").value;
      position = Math.min(last, position + (Math.min(now - (before ?? now), 250) / 1000) * rate);
      before = now;
      const { stops } = this.clip;
      const step = stops ? stops[bisect(stops, Math.floor(position) + 1) - 1] : Math.floor(position);
      if (step !== this.step) await this.#show(step);
      if (animation !== this.#animation) return;
      if (position < last) this.#animation = requestAnimationFrame(advance);
      else {
        this.pause();
        this.#resumes = true;
      }
    };
    this.#animation = requestAnimationFrame(advance);
    byId("play").textContent = "Pause";
  }

  pause() {
    cancelAnimationFrame(this.#animation);
    this.#animation = null;
    this.#resumes = false;
    byId("play").textContent = "Play";
  }

  seek(step) {
    this.pause();
    if (this.clip) this.#show(this.#snapped(step));
  }

  /** By the steps at which the scrubber can stop. */
  move(count) {
    this.whenReady(() => {
      const { stops } = this.clip;
      this.seek(stops ? (stops[Math.max(0, bisect(stops, this.step) + count)] ?? Infinity) : this.step + count);
    });
  }

  #snapped(step) {
    const within = Math.max(0, Math.min(Math.round(step), this.clip.length - 1));
    return this.clip.stops?.[nearest(this.clip.stops, within)] ?? within;
  }

  /** Shades the steps that are cut off, as pairs of the first and the last. */
  showCut(spans) {
    this.#cut = spans.map(([first, last]) => ({ className: "cut", first, last }));
    this.#showMarks();
  }

  /** What the dataset's overview says of the episode. */
  describe() {
    const { episode, page } = this;
    if (episode === null) return;
    const { length, return: returns, ending, task } = page.dataset.episodes;
    const steps = this.clip?.length ?? length[episode];
    const facts = [
      steps != null && plural(steps, "step"),
      returns[episode] != null && `return ${formatNumber(returns[episode])}`,
      ending[episode] !== "unknown" && ending[episode],
    ];
    byId("episode").value = episode;
    byId("clip-tick").checked = page.ticks.has(episode);
    byId("clip-facts").textContent = facts.filter(Boolean).join(" · ");
    byId("clip-task").textContent = byId("clip-task").title = task[episode] || this.clip?.task || "";
    const findings = page.dataset.findingsOf(episode).toSorted((a, b) => b.flags - a.flags);
    const chips = findings.map(({ severity, kind, field, text, steps }) => {
      const first = steps[episode];
      const label = [kind, field, first != null && `step ${first}`].filter(Boolean).join(" · ");
      const onclick = () => (first == null ? byId("findings").scrollIntoView() : page.open(episode, first, field));
      return element("button", { className: `badge ${severity}`, title: text, onclick }, label);
    });
    byId("clip-findings").replaceChildren(...chips);
    this.#showMarks();
  }

  #showMarks() {
    if (!this.clip) return;
    const marks = [...this.#cut];
    for (const { severity, field, steps } of this.page.dataset.findingsOf(this.episode)) {
      const step = steps[this.episode];
      if (step != null) marks.push({ className: severity, field, first: step, last: step });
    }
    for (const [field, gaps] of Object.entries(this.clip.gaps)) {
      marks.push(...gaps.map(([first, last]) => ({ className: "gap", field, first, last })));
    }
    this.plots.mark(marks);
    byId("marks").replaceChildren(...marks.map((mark) => markElement(mark, this.clip.length)));
  }

  #build(clip) {
    const { dataset } = this.page;
    const damage = clip ? [] : dataset.findingsOf(this.episode).filter(({ kind }) => kind === "damage");
    this.clip = clip?.length ? clip : null;
    this.problems = clip?.problems ?? damage.map(({ text }) => text);
    this.#cut = [];
    byId("clip-problems").textContent = this.problems.join("\n");
    byId("absent").hidden = Boolean(clip);
    byId("absent-command").textContent = dataset.playCommand?.join(this.episode) ?? "";
    byId("stage").hidden = byId("transport").hidden = !this.clip;
    byId("clip-notes").textContent = this.clip ? this.#notes() : "";
    if (!this.clip) return;
    const { cameras, lines, length, stops } = clip;
    byId("scrubber").max = (stops?.length ?? length) - 1;
    byId("step").style.minWidth = `${7 + 2 * String(length).length}ch`;
    this.canvases = cameras.map(({ size: [width, height] }) =>
      element("canvas", { width, height, className: Math.max(width, height) <= 128 ? "coarse" : "" }),
    );
    const figures = cameras.map(({ key, legend, stored }, at) => {
      const caption = [key, stored.join("×"), legend].filter(Boolean).join(" · ");
      const shown = caption.replace(/^obs(ervations?)?[./](images[./])?/, ""); // Or narrow captions would all be alike.
      return element(
        "figure",
        {},
        this.canvases[at],
        element("figcaption", { className: "clipped", title: caption }, shown),
      );
    });
    byId("cameras").replaceChildren(...figures);
    byId("cameras").hidden = !cameras.length;
    byId("plots").hidden = !lines.size;
    byId("stage").classList.toggle("single", !cameras.length || !lines.size);
    this.#arrangeCameras();
    this.plots.load(clip);
    this.describe();
  }

  /** In the number of columns that makes them largest, with all in view. */
  #arrangeCameras() {
    const [box, cameras] = [byId("cameras"), this.clip?.cameras];
    if (!cameras?.length) return;
    const shape = Math.max(...cameras.map(({ size: [width, height] }) => height / width));
    const layouts = cameras.map((_, at) => {
      const [columns, rows] = [at + 1, Math.ceil(cameras.length / (at + 1))];
      const tallest = Math.max(8, box.clientHeight / rows - 24);
      return { columns, width: Math.min((box.clientWidth + 8) / columns - 8, tallest / shape) };
    });
    const { columns, width } = layouts.sort((a, b) => b.width - a.width)[0];
    box.style.setProperty("--columns", columns);
    box.style.setProperty("--width", `${width}px`);
    box.style.setProperty("--height", `${width * shape}px`);
  }

  #notes() {
    const { length, rows, stops, cameras } = this.clip;
    const { unplotted, fps, alignment } = this.page.dataset;
    const some = (count) => `${formatCount(count)} of the ${plural(length, "step")}`;
    return [
      cameras.length && stops?.length < length && `To fit its size, this page holds frames of ${some(stops.length)}.`,
      rows.length < length && `The plots show ${some(rows.length)}, spikes included.`,
      unplotted && `Not plotted: ${unplotted}.`,
      !fps && `The dataset states no rate; 1× is ${Player.DEFAULT_FPS} steps a second.`,
      alignment === "arrival" && "A step shows the action that led to its observation.",
    ]
      .filter(Boolean)
      .join(" ");
  }

  /** One step is fetched at a time, and then the latest that is wanted, so that dragging builds no queue. */
  #show(step) {
    const { clip } = this;
    this.step = step;
    byId("scrubber").value = clip.stops ? bisect(clip.stops, step) : step;
    if (this.#painting?.clip === clip) return this.#painting.done;
    const painting = (this.#painting = { clip });
    const catchUp = async () => {
      try {
        for (let shown = null; this.clip === clip && shown !== this.step;) await this.#paint(clip, (shown = this.step));
      } catch (error) {
        if (this.clip !== clip) return;
        this.pause();
        byId("clip-problems").textContent = error.message;
      } finally {
        if (this.#painting === painting) this.#painting = null;
      }
    };
    return (painting.done = catchUp());
  }

  /** Frames are decoded first and then everything changes at once, so pictures and numbers never disagree. */
  async #paint(clip, step) {
    const moment = await clip.at(step, this.#animation !== null);
    const decoded = (frame) => frame && createImageBitmap(new Blob([fromBase64(frame)]));
    const pictures = await Promise.all(moment.frames.map(decoded));
    if (this.clip === clip) {
      this.canvases.forEach((canvas, at) => {
        if (pictures[at]) canvas.getContext("2d").drawImage(pictures[at], 0, 0);
        else canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
      });
      this.plots.show(moment);
      byId("clip-problems").textContent = [...this.problems, ...moment.problems].join("\n");
      byId("step").value = byId("scrubber").ariaValueText = `step ${step} / ${clip.length - 1}`;
    }
    for (const picture of pictures) picture?.close();
  }
}
