// The parts that describe the whole dataset.

const ALIGNMENTS = {
  transitions: "Each row holds an observation, the action taken on it, and that action's reward.",
  "final-row":
    "Each row holds an observation and the action taken on it. The last row's action and reward are fillers.",
  arrival:
    "Each row holds an observation and the action that led to it. The first row's action and reward are fillers.",
};

const SEVERITIES = ["error", "warning", "hint"];
const MOST_LISTED_TASKS = 500;
const MOST_LINKED_EPISODES = 6;
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** What overview.py wrote. A column is an array by episode number, with holes where the viewer has a selection. */
class Dataset {
  #findingsOf = new Map();
  #stored = new Map(); // The columns that labels have changed, as they were.

  constructor({ episodes, values, ...rest }) {
    Object.assign(this, rest, { numbers: episodes.episode });
    const column = (packed) => {
      const decoded = [];
      this.numbers.forEach((episode, at) => {
        decoded[episode] = packed.texts
          ? packed.texts[packed.codes[at]]
          : packed[at] === null
            ? null
            : Number(packed[at]);
      });
      return decoded;
    };
    this.columns = new Map(values.map(([name, type, packed]) => [name, { type, values: column(packed) }]));
    this.episodes = {};
    for (const [name, packed] of Object.entries(episodes)) {
      this.columns.set(name, {
        type: packed.texts ? "text" : "number",
        values: (this.episodes[name] = column(packed)),
      });
    }
    for (const finding of this.findings) {
      for (const episode of finding.episodes) {
        if (!this.#findingsOf.has(episode)) this.#findingsOf.set(episode, []);
        this.#findingsOf.get(episode).push(finding);
      }
    }
  }

  findingsOf(episode) {
    return this.#findingsOf.get(episode) ?? [];
  }

  /** The findings that set it apart from other episodes, the gravest first. */
  flagsOf(episode) {
    return this.findingsOf(episode).filter(({ flags }) => flags);
  }

  isFlagged(episode) {
    return this.#findingsOf.has(episode) && this.flagsOf(episode).length > 0;
  }

  storedValue(name, episode) {
    return (this.#stored.get(name) ?? this.columns.get(name).values)[episode];
  }

  /** Puts a label's value in a column, or with undefined, the dataset's own again. */
  override(name, episode, value) {
    if (!(episode in this.episodes.episode) || (value === undefined && !this.#stored.has(name))) return;
    if (!this.columns.has(name)) this.columns.set(name, { type: "condition", values: [] });
    const { values } = this.columns.get(name);
    if (!this.#stored.has(name)) this.#stored.set(name, values.slice());
    values[episode] = value ?? this.#stored.get(name)[episode] ?? null;
  }
}

/** Each text with its count, the commonest first. */
function countTexts(texts) {
  const counts = new Map();
  texts.forEach((text) => text && counts.set(text, (counts.get(text) ?? 0) + 1));
  return [...counts].sort((a, b) => b[1] - a[1] || naturally(a[0], b[0]));
}

function showOverview(page) {
  const { dataset } = page;
  showHeader(dataset);
  showHistogram(byId("lengths"), "Episode length", dataset.episodes.length);
  showHistogram(byId("returns"), "Return", dataset.episodes.return);
  showShares(page);
  byId("ranges").hidden = !dataset.ranges.length;
  byId("range-lists").replaceChildren(...dataset.ranges.map(rangeList));
  showFindings(page);
  showSchema(dataset);
}

function showHeader({ name, path, format, fps, numbers, episodes, indexed, checked, findings }) {
  document.title = `${name} · Episodio`;
  byId("name").textContent = name;
  byId("name").title = byId("path").textContent = path;
  byId("format").textContent = format;
  const counts = SEVERITIES.map((severity) => findings.filter((finding) => finding.severity === severity).length);
  const verdict = counts.map((count, at) => count && plural(count, SEVERITIES[at])).filter(Boolean);
  if (!checked) verdict.unshift("Not checked");
  byId("verdict").className = `clipped ${SEVERITIES[counts.findIndex(Boolean)] ?? (checked ? "good" : "muted")}`;
  byId("verdict").textContent = verdict.join(", ") || "Check passed";
  const isPartial = episodes.length.includes(null);
  const steps = (indexed || !isPartial) && episodes.length.reduce((sum, length) => sum + length, 0);
  const tasks = new Set(episodes.task.filter(Boolean)).size;
  const totals = {
    Episodes: formatCount(numbers.length),
    [isPartial ? "Readable steps" : "Steps"]: steps && formatCount(steps),
    Rate: fps && `${formatNumber(fps)} fps`,
    Duration: fps && steps && formatDuration(steps / fps),
    Tasks: tasks && formatCount(tasks),
  };
  const total = ([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value));
  byId("totals").replaceChildren(
    ...Object.entries(totals)
      .filter(([, value]) => value)
      .map(total),
  );
}

function formatDuration(seconds) {
  const [size, unit] = seconds >= 5400 ? [3600, "h"] : seconds >= 90 ? [60, "min"] : [1, "s"];
  return `${Number((seconds / size).toFixed(1))} ${unit}`;
}

function showShares({ dataset: { episodes, numbers }, table }) {
  const rows = (name) =>
    countTexts(episodes[name])
      .slice(0, MOST_LISTED_TASKS)
      .map(([text, count]) => {
        const bar = element("i");
        bar.style.width = `${(100 * count) / numbers.length}%`;
        const onclick = () => table.showWhere(name, text);
        const label = element("button", { className: "plain link clipped", title: text, onclick }, text);
        return element(
          "div",
          { className: "share" },
          label,
          element("span", {}, bar),
          element("span", {}, formatCount(count)),
        );
      });
  const [splits, endings, tasks] = ["split", "ending", "task"].map(rows);
  const titled = (title, some) => (some.length ? element("div", {}, element("h2", {}, title), ...some) : "");
  byId("shares").replaceChildren(titled("Splits", splits), titled("Endings", endings));
  const more = tasks.length === MOST_LISTED_TASKS ? `These are the ${MOST_LISTED_TASKS} commonest.` : "";
  byId("task-list").replaceChildren(...tasks, element("p", { className: "muted small" }, more));
  byId("tasks").hidden = !tasks.length;
}

/** A field's dimensions share one scale, so that they can be compared. */
function rangeList({ key, names, dimensions, ...statistics }) {
  const ends = [...statistics.min, ...statistics.max].filter(Number.isFinite);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (high > low ? (100 * (value - low)) / (high - low) : 50);
  const mark = (className, from, to = from) => {
    const made = element("i", { className, hidden: !Number.isFinite(from) || !Number.isFinite(to) });
    Object.assign(made.style, { left: `${place(from)}%`, width: `${place(to) - place(from)}%` });
    return made;
  };
  const rows = names.map((name, at) => {
    const found = Object.fromEntries(Object.entries(statistics).map(([statistic, values]) => [statistic, values[at]]));
    const title = Object.entries(found)
      .map(([statistic, value]) => `${statistic} ${formatNumber(value)}`)
      .join(" · ");
    const marks = [mark("whole", found.min, found.max), mark("most", found.q01, found.q99), mark("mean", found.mean)];
    const track = element("div", { className: "track" }, ...(low < 0 && high > 0 ? [mark("zero", 0)] : []), ...marks);
    const [least, most] = [found.min, found.max].map((end) =>
      element("span", { className: "muted" }, formatNumber(end, 3)),
    );
    return element("div", { className: "range", title }, clippedText("span", name), least, track, most);
  });
  const list = element("div", { className: "range-list" }, ...rows);
  list.style.setProperty("--name-width", `min(30%, ${1 + Math.max(...names.map((name) => name.length))}ch)`);
  const title = names.length < dimensions ? `${key} (first ${names.length} of ${dimensions} dimensions)` : key;
  return element("div", {}, element("h3", {}, title), list);
}

function showFindings(page) {
  const { checked, findings } = page.dataset;
  const item = (className, label, ...content) =>
    element("li", {}, badge(className, label), element("div", {}, ...content));
  const link = (text, onclick) => element("button", { className: "plain link", onclick }, text);
  const items = findings.map(({ severity, field, text, episodes, steps }) => {
    const parts = text
      .split(/`((?:convert|episodio) [^`]*)`/)
      .map((part, at) => (at % 2 ? element("code", {}, part) : part));
    const links = episodes.slice(0, MOST_LINKED_EPISODES).map((episode) => {
      const first = steps[episode];
      return link(`Episode ${episode}${first == null ? "" : `, step ${first}`}`, () =>
        page.open(episode, first, field),
      );
    });
    if (episodes.length > 1)
      links.push(link(`List all ${formatCount(episodes.length)}`, () => page.table.showOnly(episodes)));
    return item(severity, severity, ...parts, element("div", {}, ...links));
  });
  if (!checked) items.push(item("muted", "not run", "The episodes have not been checked."));
  else if (!findings.length) items.push(item("good", "passed", "The check found nothing wrong."));
  byId("finding-list").replaceChildren(...items);
}

function showSchema({ fields, alignment }) {
  const row = (cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  byId("fields").replaceChildren(...fields.map(row));
  byId("alignment").textContent = ALIGNMENTS[alignment];
}
