// The episode table. It sorts and filters episode numbers, and only one page of them is ever in the document.

class EpisodeTable {
  static PAGE = 25;
  static NUMERIC = ["episode", "length", "return"];
  static TEXTUAL = ["ending", "split", "task", "name", "source"];
  static COMPARISON = /\b(episode|length|return)\s*(<=|>=|!=|==?|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)/g;
  static HOLDS = {
    "<": (a, b) => a < b,
    "<=": (a, b) => a <= b,
    ">": (a, b) => a > b,
    ">=": (a, b) => a >= b,
    "=": (a, b) => a === b,
    "==": (a, b) => a === b,
    "!=": (a, b) => a !== b,
  };

  constructor({ episodes, findings }, playable, ticks, onPlay) {
    Object.assign(this, { episodes, ticks, onPlay, playable: new Set(playable), order: episodes.episode });
    this.findingsOf = new Map();
    // A warning about every episode sets none apart.
    for (const finding of findings.filter((f) => f.severity === "error" || f.episodes.length < this.order.length)) {
      for (const at of finding.episodes) this.findingsOf.set(at, [...(this.findingsOf.get(at) ?? []), finding]);
    }
    const hasValues = (name) => episodes[name].some((value) => value !== null && value !== "");
    this.columns = [...EpisodeTable.NUMERIC, ...EpisodeTable.TEXTUAL].filter(hasValues);
    this.#buildHead();
    this.#connectControls();
    this.#filter();
  }

  /** Narrows the table to the episodes of one finding. */
  showOnly(episodes) {
    this.ofFinding = new Set(episodes);
    if (!byId("one-finding"))
      byId("filter-kind").append(element("option", { id: "one-finding", value: "finding" }, "Of one finding"));
    for (const id of ["filter", "filter-split", "filter-ending"]) byId(id).value = "";
    byId("filter-kind").value = "finding";
    this.#filter();
    byId("episodes").scrollIntoView();
  }

  #buildHead() {
    const onchange = () => this.ticks.set(this.matching, this.tickAll.checked);
    this.tickAll = element("input", {
      id: "tick-all",
      type: "checkbox",
      title: "Tick every match, on all pages",
      onchange,
    });
    this.headers = new Map(
      this.columns.map((name) => {
        const button = element(
          "button",
          { className: "plain", onclick: () => this.#sort(name) },
          name[0].toUpperCase() + name.slice(1),
        );
        return [name, element("th", { className: EpisodeTable.NUMERIC.includes(name) ? "numeric" : "" }, button)];
      }),
    );
    const cells = [element("th", {}, this.tickAll), ...this.headers.values(), element("th"), element("th")];
    byId("episode-table").tHead.rows[0].append(...cells);
  }

  #connectControls() {
    for (const name of ["split", "ending"]) {
      const choices = [...new Set(this.episodes[name])].filter(Boolean);
      byId(`filter-${name}`).append(...choices.map((choice) => new Option(choice, choice)));
      byId(`filter-${name}`).hidden = choices.length < 2;
    }
    for (const id of ["filter", "filter-split", "filter-ending", "filter-kind"])
      byId(id).oninput = () => this.#filter();
    byId("previous").onclick = () => this.#showPage(this.page - 1);
    byId("next").onclick = () => this.#showPage(this.page + 1);
    this.ticks.addEventListener("change", () => this.#showTicks());
  }

  /** Missing values come last in both directions. */
  #sort(name) {
    const direction = this.headers.get(name).ariaSort === "ascending" ? -1 : 1;
    for (const header of this.headers.values()) header.ariaSort = null;
    this.headers.get(name).ariaSort = direction > 0 ? "ascending" : "descending";
    let keys = this.episodes[name];
    if (EpisodeTable.TEXTUAL.includes(name)) {
      const texts = [...new Set(keys)].filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
      const ranks = new Map(texts.map((text, rank) => [text, rank]));
      keys = keys.map((text) => ranks.get(text));
    }
    const isMissing = keys.map((key) => key == null || Number.isNaN(key));
    this.order = [...this.episodes.episode].sort(
      (a, b) => isMissing[a] - isMissing[b] || direction * (keys[a] - keys[b]) || a - b,
    );
    this.#filter();
  }

  #filter() {
    const { episodes } = this;
    const tests = [];
    const words = byId("filter")
      .value.toLowerCase()
      .replace(EpisodeTable.COMPARISON, (_, name, relation, bound) => {
        tests.push(
          (at) => episodes[name][at] !== null && EpisodeTable.HOLDS[relation](episodes[name][at], Number(bound)),
        );
        return " ";
      });
    for (const word of words.split(/\s+/).filter(Boolean)) {
      this.searchable ??= episodes.episode.map((at) =>
        EpisodeTable.TEXTUAL.map((name) => episodes[name][at])
          .join(" ")
          .toLowerCase(),
      );
      tests.push((at) => this.searchable[at].includes(word));
    }
    for (const name of ["split", "ending"]) {
      const { value } = byId(`filter-${name}`);
      if (value) tests.push((at) => episodes[name][at] === value);
    }
    const kinds = { playable: this.playable, flagged: this.findingsOf, ticked: this.ticks, finding: this.ofFinding };
    const kind = kinds[byId("filter-kind").value];
    if (kind) tests.push((at) => kind.has(at));
    this.matching = this.order.filter((at) => tests.every((test) => test(at)));
    this.#showPage(0);
  }

  #showPage(page) {
    const [start, count, total] = [page * EpisodeTable.PAGE, this.matching.length, this.order.length];
    this.page = page;
    this.shown = this.matching.slice(start, start + EpisodeTable.PAGE);
    byId("episode-table").tBodies[0].replaceChildren(...this.shown.map((episode) => this.#row(episode)));
    const range = `${formatCount(start + 1)}–${formatCount(start + this.shown.length)} of ${formatCount(count)}`;
    byId("shown").textContent = !count
      ? "No episode matches."
      : count < total
        ? `${range} that match, of ${formatCount(total)}`
        : range;
    byId("previous").disabled = page === 0;
    byId("next").disabled = start + EpisodeTable.PAGE >= count;
    byId("previous").hidden = byId("next").hidden = count <= EpisodeTable.PAGE;
    this.#showTicks();
  }

  #row(episode) {
    const onchange = (event) => this.ticks.set([episode], event.target.checked);
    const tick = element("input", { type: "checkbox", ariaLabel: `Tick episode ${episode}`, onchange });
    const cells = this.columns.map((name) => {
      const value = this.episodes[name][episode];
      if (EpisodeTable.TEXTUAL.includes(name)) return clippedText("td", value);
      return element("td", { className: "numeric" }, name === "return" ? formatNumber(value, 5) : String(value ?? "–"));
    });
    const [flag, play] = [element("td"), element("td")];
    const findings = this.findingsOf.get(episode);
    if (findings) {
      const { severity } = findings.find((finding) => finding.severity === "error") ?? findings[0];
      const title = findings.map((finding) => finding.text).join("\n");
      flag.append(element("span", { className: `badge ${severity}`, title }, severity));
    }
    if (this.playable.has(episode)) {
      const properties = {
        className: "plain link",
        ariaLabel: `Play episode ${episode}`,
        onclick: () => this.onPlay(episode),
      };
      play.append(element("button", properties, "Play"));
    }
    return element("tr", {}, element("td", {}, tick), ...cells, flag, play);
  }

  #showTicks() {
    const boxes = byId("episode-table").querySelectorAll("tbody input");
    boxes.forEach((box, at) => (box.checked = this.ticks.has(this.shown[at])));
    const ticked = this.matching.filter((episode) => this.ticks.has(episode)).length;
    this.tickAll.checked = ticked > 0 && ticked === this.matching.length;
    this.tickAll.indeterminate = ticked > 0 && ticked < this.matching.length;
  }
}
