// Choices about episodes. The server saves each at once, and the page shows only what has been saved.

class Curation {
  static MOST_UNDONE = 200;

  #labels = new Map();
  #stamp = "";
  #queue = Promise.resolve();
  #waiting = 0;
  #editing = null; // The episode whose task is being typed.
  #typedFrom = "";

  constructor(page) {
    const { player, table, ticks } = page;
    const { file, command } = (this.settings = page.dataset.curation);
    this.page = page;
    this.memory = new Memory("sessionStorage", `episodio ${page.dataset.identity} ${file}`);
    this.history = this.memory.get("undo") ?? [];
    const set = (cells) => () => this.#set(player.episode, () => cells);
    const flipped = ({ succeeded }) => ({ success: succeeded ? "no" : "yes" });
    const cleared = { keep: null, start: null, stop: null, task: null, success: null };
    const actions = [
      ["keep", ["k"], "Keep the episode", set({ keep: true })],
      ["drop", ["d"], "Drop it", set({ keep: false })],
      ["start", ["[", "i"], "Make this step its first", () => this.#cut("start")],
      ["stop", ["]", "o"], "Make this step its last", () => this.#cut("stop")],
      ["task", ["t"], "Correct its task; Enter saves, Escape does not", () => this.#editTask()],
      ["success", ["s"], "Mark it a success; again, a failure", () => this.#set(player.episode, flipped)],
      ["reset", ["c"], "Clear its choices", set(cleared)],
      ["undo", ["u", "ctrl+z"], "Undo", () => this.#undo()],
    ];
    for (const [id, keys, meaning, act] of actions) {
      Object.assign(byId(id), { onclick: act, title: meaning });
      shortcuts.push([keys, keys.join(" or ").toUpperCase(), meaning, (event) => event.repeat || act()]);
    }
    const keepTicked = (keep) => () => this.#choose(() => ticks.list().map((episode) => [episode, { keep }]));
    Object.assign(byId("keep-ticked"), { hidden: false, onclick: keepTicked(true) });
    Object.assign(byId("drop-ticked"), { hidden: false, onclick: keepTicked(false) });
    table.addKind("undecided", "Undecided", (episode) => this.of(episode).keep === undefined);
    table.addKind("kept", "Kept", (episode) => this.of(episode).keep === true);
    table.addKind("dropped", "Dropped", (episode) => this.of(episode).keep === false);
    for (const event of ["episode", "loaded"]) player.addEventListener(event, () => this.#show());
    this.#connectTaskText();
    onbeforeunload = (event) => (this.#waiting ? event.preventDefault() : undefined);
    byId("command").textContent = command;
    byId("curation").hidden = byId("choices").hidden = false;
    this.#show();
  }

  of(episode) {
    return this.#labels.get(episode) ?? {};
  }

  badgesOf(episode) {
    const { keep, start, stop, ranges, succeeded } = this.of(episode);
    return [
      keep === true && badge("good", "keep"),
      keep === false && badge("error", "drop"),
      keep !== false && (start ?? stop ?? ranges) !== undefined && badge("muted", "cut"),
      typeof succeeded === "boolean" && badge(succeeded ? "good" : "error", succeeded ? "✓" : "✗", "success"),
    ].filter(Boolean);
  }

  /** Takes up what another tab, or an editor, has saved. */
  refresh(stamp) {
    if (stamp === this.#stamp) return;
    const reading = this.#queue.then(() => this.#reload());
    this.#queue = reading.catch(() => {});
    return reading;
  }

  async #reload() {
    const { stamp, labels } = await ask("labels");
    this.#take(stamp, [...[...this.#labels.keys()].map((episode) => [episode, {}]), ...labels]);
  }

  #take(stamp, labels) {
    this.#stamp = stamp;
    for (const [episode, label] of labels) {
      if (Object.keys(label).length) this.#labels.set(episode, label);
      else this.#labels.delete(episode);
    }
    this.relabel(labels.map(([episode]) => episode));
    this.page.table.update();
    this.page.player.describe();
    showShares(this.page);
    this.#show();
  }

  /** So that the filter sees what --where will. */
  relabel(episodes = this.#labels.keys()) {
    for (const episode of episodes) {
      const { task, succeeded } = this.of(episode);
      this.page.dataset.override("task", episode, task);
      this.page.dataset.override(
        this.settings.success,
        episode,
        typeof succeeded === "boolean" ? +succeeded : undefined,
      );
    }
  }

  /** One at a time, in the order of the keys. */
  #inTurn(save) {
    this.#waiting++;
    this.#show();
    this.#queue = this.#queue
      .then(save)
      .then(() => showFailure(""))
      .catch((error) => showFailure(`Not saved. ${error.message}`))
      .finally(() => {
        this.#waiting--;
        this.#show();
      });
  }

  async #save(changes) {
    const { before, stamp, labels, undo } = await ask("labels", changes);
    if (before === this.#stamp) this.#take(stamp, labels);
    else await this.#reload();
    return undo;
  }

  #choose(changesNow) {
    this.#inTurn(async () => {
      const changes = await changesNow();
      const undo = await this.#save(changes);
      if (JSON.stringify(undo.toReversed()) === JSON.stringify(changes)) return;
      this.history = [...this.history.slice(1 - Curation.MOST_UNDONE), undo];
      this.memory.set("undo", this.history);
    });
  }

  #set(episode, cellsFrom) {
    this.#choose(async () => [[episode, await cellsFrom(this.of(episode))]]);
  }

  /** It turns to the episode, to show what was undone. */
  #undo() {
    this.#inTurn(async () => {
      const changes = this.history.at(-1);
      if (!changes) return;
      await this.#save(changes);
      this.history.pop();
      this.memory.set("undo", this.history);
      const [[episode]] = changes;
      if (changes.length === 1 && episode !== this.page.player.episode && this.page.has(episode))
        this.page.open(episode);
    });
  }

  /** The file counts the source's steps, of which --stride and --resample show only some. */
  #inSource(step) {
    const [steps, shown] = this.settings.ratio;
    return Math.floor((2 * step * steps + shown) / (2 * shown));
  }

  /** 1 where an episode has a row for its final observation, which is no step of its own. */
  get #extraRows() {
    return Number(this.page.dataset.alignment !== "transitions");
  }

  #cut(end) {
    const { player } = this.page;
    const moment = player.whenReady(() => ({ step: player.step, steps: player.clip.length - this.#extraRows }));
    this.#set(player.episode, async () => {
      if (this.settings.uncut) throw new Error(this.settings.uncut);
      const { step, steps } = (await moment) || {};
      if (step === undefined) throw new Error("The episode's steps are not shown.");
      const bound = end === "start" ? step : step + 1 - this.#extraRows;
      if (bound === (end === "start" ? steps : 0))
        throw new Error("That would leave no step. To drop it all, press D.");
      return { [end]: bound === 0 || bound === steps ? null : this.#inSource(bound) };
    });
  }

  /** The first and the last row of each range that stays, as they are shown. */
  #keptRows({ start, stop, ranges }, length) {
    const [steps, [stored, shown]] = [length - this.#extraRows, this.settings.ratio];
    const place = (bound) =>
      Math.max(0, Math.min(steps, Math.round((bound * shown) / stored) + (bound < 0 ? steps : 0)));
    return (ranges?.length ? ranges : [[start, stop]])
      .map(([from, to]) => [place(from ?? 0), place(to ?? Infinity) + this.#extraRows - 1])
      .sort((a, b) => a[0] - b[0]);
  }

  #editTask() {
    const { player, dataset } = this.page;
    const options = countTexts(dataset.episodes.task).slice(0, 200);
    byId("task-texts").replaceChildren(...options.map(([text]) => new Option(text)));
    player.pause();
    this.#editing = player.episode;
    byId("clip-task").hidden = true;
    const input = Object.assign(byId("task-text"), { hidden: false });
    input.value = this.of(player.episode).task ?? player.clip?.task ?? dataset.episodes.task[player.episode] ?? "";
    this.#typedFrom = input.value;
    input.focus();
    input.select();
  }

  #connectTaskText() {
    const input = byId("task-text");
    const finish = (saves) => {
      const [episode, task] = [this.#editing, input.value];
      if (episode === null) return;
      this.#editing = null;
      if (saves && task !== this.#typedFrom) this.#set(episode, () => ({ task: task.trim() || null }));
      byId("clip-task").hidden = false;
      if (document.activeElement === input) byId("player").focus({ preventScroll: true });
      input.hidden = true;
    };
    input.onblur = () => document.hasFocus() && finish(true);
    input.onkeydown = ({ key, isComposing }) => {
      if (!isComposing && ["Enter", "Escape"].includes(key)) finish(key === "Enter");
    };
  }

  /** A file that began as an index names every task. */
  #isReworded(episode) {
    const { task } = this.of(episode);
    return task !== undefined && task !== this.page.dataset.storedValue("task", episode);
  }

  #show() {
    const { player } = this.page;
    const label = this.of(player.episode);
    const { keep, start, stop, succeeded } = label;
    const task = this.#isReworded(player.episode) || undefined;
    const pressed = { keep: keep === true, drop: keep === false, start, stop, task, success: succeeded };
    for (const [id, state] of Object.entries(pressed)) {
      byId(id).ariaPressed = String(["keep", "drop"].includes(id) ? state : state != null);
    }
    const kept = player.clip && !this.settings.uncut ? this.#keptRows(label, player.clip.length) : null;
    byId("start").firstChild.textContent = kept && start != null ? `From ${kept[0][0]}` : "Start";
    byId("stop").firstChild.textContent = kept && stop != null ? `To ${kept[0][1]}` : "Stop";
    byId("success").firstChild.textContent = succeeded === false ? "Failure" : "Success";
    byId("success").classList.toggle("failed", succeeded === false);
    byId("undo").disabled = !this.history.length;
    if (kept) {
      const ends = [0, ...kept.flat(), player.clip.length - 1];
      const gaps = Array.from({ length: kept.length + 1 }, (_, at) => ends.slice(2 * at, 2 * at + 2));
      player.showCut(gaps.filter(([from, to]) => from < to));
    }
    const labels = [...this.#labels]
      .map(([episode, { task, ...rest }]) => (this.#isReworded(episode) ? { task, ...rest } : rest))
      .filter((cells) => Object.keys(cells).length);
    const count = (test) => formatCount(labels.filter(test).length);
    const { file } = this.settings;
    byId("saved").textContent = this.#waiting
      ? "Saving…"
      : labels.length
        ? `${plural(labels.length, "episode")} labelled · how to apply`
        : `Choices go to ${file}`;
    byId("choice-counts").textContent =
      `${count((l) => l.keep === true)} kept, ${count((l) => l.keep === false)} dropped, ` +
      `${count((l) => (l.start ?? l.stop ?? l.ranges) !== undefined)} cut, ${count((l) => "task" in l)} reworded, ` +
      `${count((l) => "success" in l)} marked · ${file}`;
  }
}
