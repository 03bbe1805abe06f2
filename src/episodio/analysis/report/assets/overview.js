// The parts that describe the whole dataset.

const ALIGNMENTS = {
  transitions: "Each row holds an observation, the action taken on it, and that action's reward.",
  "final-row":
    "Each row holds an observation and the action taken on it. The last row's action and reward are fillers.",
  arrival:
    "Each row holds an observation and the action that led to it. The first row's action and reward are fillers.",
};

function showHeader({ name, path, format, fps, episodes, checked, findings }) {
  document.title = `${name} · dataset report`;
  byId("name").textContent = name;
  byId("path").textContent = path;
  byId("format").textContent = format;
  const steps = episodes.length.reduce((sum, length) => sum + length, 0);
  const tasks = new Set(episodes.task.filter(Boolean)).size;
  const [errors, warnings] = ["error", "warning"].map((kind) => findings.filter((f) => f.severity === kind).length);
  const verdict = [errors && plural(errors, "error"), warnings && plural(warnings, "warning")].filter(Boolean);
  if (!checked) verdict.unshift("Not run");
  const verdictClass = errors ? "error" : verdict.length ? "warning" : "good";
  const totals = {
    Episodes: formatCount(episodes.episode.length),
    [episodes.length.includes(null) ? "Readable steps" : "Steps"]: formatCount(steps),
    Rate: fps && `${formatNumber(fps)} fps`,
    Duration: fps && formatDuration(steps / fps),
    Tasks: tasks && formatCount(tasks),
    Check: element("a", { href: "#findings", className: verdictClass }, verdict.join(", ") || "Passed"),
  };
  for (const [label, value] of Object.entries(totals)) {
    if (value) byId("totals").append(element("div", {}, element("dt", {}, label), element("dd", {}, value)));
  }
}

function formatDuration(seconds) {
  const [size, unit] = seconds >= 5400 ? [3600, "h"] : seconds >= 90 ? [60, "min"] : [1, "s"];
  return `${formatNumber(seconds / size, 3)} ${unit}`;
}

function showShares(title, texts) {
  const counts = new Map();
  for (const text of texts) if (text) counts.set(text, (counts.get(text) ?? 0) + 1);
  const rows = [...counts].map(([text, count]) => {
    const bar = element("i");
    bar.style.width = `${(100 * count) / texts.length}%`;
    const cells = [clippedText("span", text), element("span", {}, bar), element("span", {}, formatCount(count))];
    return element("div", { className: "share" }, ...cells);
  });
  if (rows.length) byId("shares").append(element("div", {}, element("h2", {}, title), ...rows));
}

/** A field's dimensions share one scale, so that they can be compared. */
function showRanges({ key, names, dimensions, ...statistics }) {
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
  byId("ranges").append(element("div", {}, element("h3", {}, title), list));
}

function showFindings({ checked, findings }, table) {
  const item = (className, label, ...content) =>
    element("li", {}, element("span", { className: `badge ${className}` }, label), element("div", {}, ...content));
  for (const { severity, text, episodes } of findings) {
    const onclick = () => table.showOnly(episodes);
    const link = element("button", { className: "plain link", onclick }, `Show ${plural(episodes.length, "episode")}`);
    const parts = text
      .split(/`((?:convert|episodio) [^`]*)`/)
      .map((part, at) => (at % 2 ? element("code", {}, part) : part));
    byId("finding-list").append(item(severity, severity, ...parts, " ", episodes.length ? link : ""));
  }
  if (!checked) byId("finding-list").append(item("warning", "not run", "This page was made with --no-check."));
  else if (!findings.length) byId("finding-list").append(item("good", "passed", "The check found nothing wrong."));
}

function showSchema({ fields, alignment }) {
  for (const cells of fields) byId("fields").append(element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  byId("alignment").textContent = ALIGNMENTS[alignment];
}
