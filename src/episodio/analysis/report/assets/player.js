// Cameras and plots under one scrubber.

class Player {
  static DEFAULT_FPS = 10;

  #loading = 0; // Counts requests, so that a slow one never overwrites a later one.
  #drawing = 0;
  #animation = null;

  constructor(dataset, playable, ticks) {
    Object.assign(this, { dataset, ticks });
    byId("player").hidden = !playable.length;
    for (const episode of playable) byId("clip").append(new Option(this.#title(episode), episode));
    byId("clip").onchange = () => this.load(Number(byId("clip").value));
    byId("play").onclick = () => (this.#animation === null ? this.play() : this.pause());
    byId("scrubber").oninput = () => this.#seek(byId("scrubber").valueAsNumber);
    byId("clip-tick").onchange = (event) => ticks.set([this.episode], event.target.checked);
    ticks.addEventListener("change", () => (byId("clip-tick").checked = ticks.has(this.episode)));
  }

  async load(episode) {
    const request = ++this.#loading;
    const clip = await unpack(`clip-${episode}`);
    if (request !== this.#loading) return;
    this.pause();
    Object.assign(this, { episode, clip, stopRows: clip.stops.map((index) => clip.rows[index]) });
    byId("clip").value = episode;
    byId("clip-tick").checked = this.ticks.has(episode);
    byId("clip-task").textContent = byId("clip-task").title = this.dataset.episodes.task[episode];
    byId("clip-remarks").textContent = this.#remarks();
    byId("scrubber").max = clip.stops.length - 1;
    byId("step").style.minWidth = `${8 + 2 * String(clip.rows.at(-1)).length}ch`;
    this.#buildStage();
    await this.#show(0);
  }

  play() {
    const last = this.stopRows.at(-1);
    let row = this.stopRows[this.stop] % last || 0; // From the start, if it is at the end.
    let before = null;
    const advance = async (now) => {
      const animation = this.#animation;
      const rate = (this.dataset.fps || Player.DEFAULT_FPS) * byId("speed").value;
      row += (Math.min(now - (before ?? now), 250) / 1000) * rate;
      before = now;
      const stop = this.stopRows.findLastIndex((stopRow) => stopRow <= row);
      if (stop !== this.stop) await this.#show(stop);
      if (animation !== this.#animation) return;
      if (row >= last) this.pause();
      else this.#animation = requestAnimationFrame(advance);
    };
    this.#animation = requestAnimationFrame(advance);
    byId("play").textContent = "Pause";
  }

  pause() {
    cancelAnimationFrame(this.#animation);
    this.#animation = null;
    byId("play").textContent = "Play";
  }

  #title(episode) {
    const { length, return: returns, ending } = this.dataset.episodes;
    const earned = returns[episode] === null ? "" : `return ${formatNumber(returns[episode])}`;
    const ended = ending[episode] === "unknown" ? "" : ending[episode];
    return [`Episode ${episode}`, plural(length[episode], "step"), earned, ended].filter(Boolean).join(" · ");
  }

  #remarks() {
    const { rows, stops, cameras } = this.clip;
    const length = rows.at(-1) + 1;
    const held = (count, what) =>
      `To fit its size, this page holds ${what} of ${formatCount(count)} of the ${plural(length, "step")}.`;
    return [
      cameras.length && stops.length < length && held(stops.length, "the frames"),
      rows.length < length && held(rows.length, "the numbers"),
      this.dataset.unplotted.length && `Not plotted: ${this.dataset.unplotted}.`,
      !this.dataset.fps && `The dataset states no rate; 1× is ${Player.DEFAULT_FPS} steps a second.`,
      this.dataset.alignment === "arrival" && "A step shows the action that led to its observation.",
    ]
      .filter(Boolean)
      .join(" ");
  }

  #buildStage() {
    const { cameras, signals, rows } = this.clip;
    this.canvases = cameras.map(({ size: [width, height] }) =>
      element("canvas", { width, height, className: Math.max(width, height) <= 128 ? "coarse" : "" }),
    );
    const figures = cameras.map(({ key, legend }, at) =>
      element("figure", {}, this.canvases[at], element("figcaption", {}, legend ? `${key} · ${legend}` : key)),
    );
    byId("cameras").replaceChildren(...figures);
    byId("cameras").classList.toggle("many", cameras.length > 2);
    byId("cameras").hidden = !cameras.length;
    byId("signals").hidden = !signals.length;
    byId("stage").classList.toggle("single", !cameras.length || !signals.length);
    removeCharts(byId("signals"));
    byId("signals").replaceChildren();
    const height = signals.length > 2 ? 124 : 190;
    const seekRow = (row) => {
      const distances = this.stopRows.map((stopRow) => Math.abs(stopRow - row));
      this.#seek(distances.indexOf(Math.min(...distances)));
    };
    this.plots = signals.map((signal) => new SignalPlot(byId("signals"), signal, rows, height, seekRow));
  }

  #seek(stop) {
    this.pause();
    this.#show(stop);
  }

  /** Frames are decoded first and then everything changes at once, so pictures and numbers never disagree. */
  async #show(stop) {
    const request = ++this.#drawing;
    byId("scrubber").value = this.stop = stop;
    const files = this.clip.cameras.map(({ frames }) => new Blob([fromBase64(frames[stop])], { type: "image/webp" }));
    const pictures = await Promise.all(files.map((file) => createImageBitmap(file)));
    if (request === this.#drawing) {
      pictures.forEach((picture, at) => this.canvases[at].getContext("2d").drawImage(picture, 0, 0));
      for (const plot of this.plots) plot.show(this.clip.stops[stop]);
      byId("step").value = byId("scrubber").ariaValueText = `step ${this.stopRows[stop]} / ${this.stopRows.at(-1)}`;
    }
    for (const picture of pictures) picture.close();
  }
}
