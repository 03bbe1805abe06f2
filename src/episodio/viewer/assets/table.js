// The episode table. It sorts and filters episode numbers, and only one page of them is ever in the document.
// It sends "change" when `matching` changes, which is also the list that the player goes through.

class EpisodeTable extends EventTarget {
  static PAGE = 25;
  static NUMERIC = ["episode", "length", "return"];
  static TEXTUAL = ["ending", "split", "task", "name", "source"];
  static CHOICES = ["task", "split", "ending"];
  static MOST_CHOICES = 2000;
  static COMPARISON = /\b(?:episode|length|return)\s*(?:[<>!=]=|[<>=])\s*[-+]?[\d.]+(?:e[-+]?\d+)?/gi;

  #kinds = new Map();
  #sorting = null;
  #number = 0; // Of the page.

  constructor(page) {
    super();
    this.page = page;
    for (const name of [...EpisodeTable.CHOICES, "kind"]) byId(`filter-${name}`).oninput = () => this.filter();
    byId("filter").oninput = () => this.filter();
    byId("previous").onclick = () => this.#showPage(this.#number - 1);
    byId("next").onclick = () => this.#showPage(this.#number + 1);
    page.ticks.addEventListener("change", () => {
      if (byId("filter-kind").value === "ticked") this.refresh();
      else this.#showTicks();
    });
    this.addKind("flagged", "Flagged", (episode) => page.dataset.isFlagged(episode));
    this.addKind("ticked", "Ticked", (episode) => page.ticks.has(episode));
  }

  addKind(name, title, test) {
    if (!this.#kinds.has(name)) byId("filter-kind").append(new Option(title, name));
    this.#kinds.set(name, test);
  }

  /** For a dataset of which more is now known. */
  update() {
    const { episodes } = this.page.dataset;
    // Where an episode is named after its file, one column says both.
    const isTelling = {
      name: (name, at) => name && !episodes.source[at].includes(name),
      source: (file) => this.#inDataset(file),
    };
    const hasValues = (name) => episodes[name].some(isTelling[name] ?? ((value) => value !== null && value !== ""));
    this.columns = [...EpisodeTable.NUMERIC, ...EpisodeTable.TEXTUAL].filter(hasValues);
    this.searchable = null;
    for (const name of EpisodeTable.CHOICES) {
      const [select, counts] = [byId(`filter-${name}`), countTexts(episodes[name])];
      const options = counts
        .slice(0, EpisodeTable.MOST_CHOICES)
        .map(([text, count]) => new Option(`${text} (${formatCount(count)})`, text, false, text === select.value));
      select.replaceChildren(new Option(`All ${name}s`, ""), ...options);
      select.hidden = counts.length < 2;
    }
    this.#buildHead();
    this.#sort();
    this.refresh();
  }

  /** Narrows the table to the episodes of one finding. */
  showOnly(episodes) {
    const chosen = new Set(episodes);
    this.addKind("finding", "Of one finding", (episode) => chosen.has(episode));
    this.showWhere("kind", "finding");
  }

  showWhere(name, value) {
    for (const control of byId("episodes").querySelectorAll("select, #filter")) control.value = "";
    byId(`filter-${name}`).value = value;
    this.filter();
    byId("episodes").scrollIntoView();
  }

  /** The first match after an episode, or before it, that passes a test. That episode need not match. */
  beside(episode, direction, test, wraps = false) {
    const [{ order }, matching] = [this, new Set(this.matching)];
    const from = order.indexOf(episode);
    for (let distance = 1; distance <= order.length; distance++) {
      const at = from + direction * distance;
      const other = order[wraps ? (at + order.length) % order.length : at];
      if (matching.has(other) && test(other)) return other;
    }
    return null;
  }

  #inDataset(file) {
    const { path } = this.page.dataset;
    return file.startsWith(path) && /^([/\\]|$)/.test(file.slice(path.length)) ? file.slice(path.length + 1) : file;
  }

  #buildHead() {
    const onchange = () => this.page.ticks.set(this.matching, this.tickAll.checked);
    const title = "Tick every match, on all pages";
    this.tickAll = element("input", { id: "tick-all", type: "checkbox", title, onchange });
    const header = (name) => {
      const onclick = () => {
        this.#sorting = { name, direction: this.#sorting?.name === name ? -this.#sorting.direction : 1 };
        this.#sort();
        this.filter();
      };
      const button = element("button", { className: "plain", onclick }, name[0].toUpperCase() + name.slice(1));
      return [name, element("th", { className: EpisodeTable.NUMERIC.includes(name) ? "numeric" : "" }, button)];
    };
    this.headers = new Map(this.columns.map(header));
    const [first, ...rest] = this.headers.values();
    byId("episode-table").tHead.rows[0].replaceChildren(
      element("th", {}, this.tickAll),
      first ?? "",
      element("th"),
      ...rest,
    );
  }

  /** Missing values come last in both directions. */
  #sort() {
    const { episodes } = this.page.dataset;
    this.order = [...this.page.dataset.numbers];
    if (!this.#sorting) return;
    const { name, direction } = this.#sorting;
    for (const [its, header] of this.headers)
      header.ariaSort = its !== name ? null : direction > 0 ? "ascending" : "descending";
    let keys = episodes[name];
    if (EpisodeTable.TEXTUAL.includes(name)) {
      const texts = [...new Set(keys)].filter(Boolean).sort(naturally);
      const ranks = new Map(texts.map((text, rank) => [text, rank]));
      keys = keys.map((text) => ranks.get(text));
    }
    const isMissing = keys.map((key) => key == null || Number.isNaN(key));
    this.order.sort((a, b) => isMissing[a] - isMissing[b] || direction * (keys[a] - keys[b]) || a - b);
  }

  /** A whole task, a condition, or else words to look for. Gives the test, and why the text is no condition. */
  #understand(text) {
    const { episodes, columns } = this.page.dataset;
    const lowered = text.toLowerCase();
    const phrase = /^(["'])([^"']*)\1$/.exec(lowered)?.[2];
    const isTask = (task) => task?.toLowerCase() === (phrase ?? lowered);
    if (episodes.task.some(isTask))
      return { test: (at) => isTask(episodes.task[at]), said: "Episodes with this task." };
    let problem;
    try {
      return { test: new Condition(text, columns).holds, said: "" };
    } catch (error) {
      if (!(error instanceof BadCondition || error instanceof RangeError)) throw error;
      problem = error.message;
    }
    const tests = [];
    const rest = lowered.replace(EpisodeTable.COMPARISON, (comparison) => {
      if (!Number.isNaN(Number(comparison.split(/[<>=]/).at(-1)))) tests.push(new Condition(comparison, columns).holds);
      else return comparison;
      return " ";
    });
    const words = phrase ? [phrase] : rest.split(/\s+/).filter(Boolean);
    if (!phrase && (/[<>="]|(^|\s)'/.test(rest) || (tests.length && /\b(and|or|not)\b/.test(rest)))) return { problem };
    this.searchable ??= episodes.episode.map((at) =>
      EpisodeTable.TEXTUAL.map((name) =>
        name === "source" ? this.#inDataset(episodes.source[at]) : episodes[name][at],
      )
        .join("\n")
        .toLowerCase(),
    );
    tests.push(...words.map((word) => (at) => this.searchable[at].includes(word)));
    const test = (at) => tests.every((part) => part(at));
    const sought = `${words.map((word) => `“${word}”`).join(", ")} in its task, split, ending, name or file`;
    if (!words.length || this.order.some(test)) return { test, said: words.length ? `Each has ${sought}.` : "" };
    return { test, said: `No episode has ${sought}. Nor is it a condition: ${problem}.` };
  }

  filter() {
    this.#number = 0;
    this.refresh();
  }

  /** Filters again, and stays on its page. */
  refresh() {
    const { episodes, indexed, checked } = this.page.dataset;
    const text = byId("filter").value.trim();
    const { test, said, problem } = text ? this.#understand(text) : { test: () => true, said: "" };
    const unknown = !indexed
      ? "Returns, endings and tasks are"
      : !checked && (problem || said)
        ? "Measures and flagged are"
        : "";
    const pending =
      text && unknown ? ` ${unknown} not known until all episodes are ${indexed ? "checked" : "read"}.` : "";
    byId("filter").ariaInvalid = String(!test);
    byId("filter-said").className = `small ${test ? "muted" : "error"}`;
    byId("filter-said").textContent = (test ? said : `This filter is not understood: ${problem}.`) + pending;
    const tests = [test ?? (() => false), this.#kinds.get(byId("filter-kind").value) ?? (() => true)];
    for (const name of EpisodeTable.CHOICES) {
      const { value } = byId(`filter-${name}`);
      if (value) tests.push((at) => episodes[name][at] === value);
    }
    this.matching = this.order.filter((at) => tests.every((part) => part(at)));
    this.#showPage(Math.max(0, Math.min(this.#number, Math.ceil(this.matching.length / EpisodeTable.PAGE) - 1)));
    this.dispatchEvent(new Event("change"));
  }

  #showPage(number) {
    const [start, count, total] = [number * EpisodeTable.PAGE, this.matching.length, this.order.length];
    this.#number = number;
    this.shown = this.matching.slice(start, start + EpisodeTable.PAGE);
    byId("episode-table").tBodies[0].replaceChildren(...this.shown.map((episode) => this.#row(episode)));
    const range = `${formatCount(start + 1)}–${formatCount(start + this.shown.length)} of ${formatCount(count)}`;
    const among = count < total ? ` that match, of ${formatCount(total)}` : "";
    byId("shown").textContent = count ? range + among : "No episode matches.";
    byId("previous").disabled = number === 0;
    byId("next").disabled = start + EpisodeTable.PAGE >= count;
    byId("previous").hidden = byId("next").hidden = count <= EpisodeTable.PAGE;
    this.#showTicks();
  }

  #row(episode) {
    const { page } = this;
    const onchange = (event) => page.ticks.set([episode], event.target.checked);
    const tick = element("input", { type: "checkbox", ariaLabel: `Tick episode ${episode}`, onchange });
    const [first, ...rest] = this.columns.map((name) => {
      const value = page.dataset.episodes[name][episode];
      if (EpisodeTable.TEXTUAL.includes(name))
        return clippedText("td", (name === "source" ? this.#inDataset(value) : value) ?? "");
      return element("td", { className: "numeric" }, formatNumber(value));
    });
    const verb = page.canPlay(episode) ? "Play" : "Open";
    const onclick = () => page.open(episode).then(() => page.player.play());
    const className = `plain ${page.canPlay(episode) ? "link" : "muted"}`;
    const play = element("button", { className, ariaLabel: `${verb} episode ${episode}`, onclick }, verb);
    return element(
      "tr",
      {},
      element("td", {}, tick),
      first,
      element("td", {}, play, " ", ...page.badgesOf(episode)),
      ...rest,
    );
  }

  #showTicks() {
    const { ticks } = this.page;
    const boxes = byId("episode-table").querySelectorAll("tbody input");
    boxes.forEach((box, at) => (box.checked = ticks.has(this.shown[at])));
    const ticked = this.matching.filter((episode) => ticks.has(episode)).length;
    this.tickAll.checked = ticked > 0 && ticked === this.matching.length;
    this.tickAll.indeterminate = ticked > 0 && ticked < this.matching.length;
  }
}
