// What every part of the page uses. Text from the dataset enters the page only as text nodes and properties.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Text that may be cut short on screen, and is whole in its tooltip. */
const clippedText = (tag, text) => element(tag, { className: "clipped", title: text }, text);

function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}

/** The lines that plots.py packed, by field. */
function unpackLines(signals, count) {
  const split = (text) => {
    const values = new Float32Array(fromBase64(text).buffer);
    return Array.from({ length: values.length / count }, (_, line) =>
      values.subarray(line * count, (line + 1) * count),
    );
  };
  return new Map(Object.entries(signals).map(([key, text]) => [key, split(text)]));
}

/** The place of the first item that is not below `value`. */
function bisect(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

function nearest(sorted, value) {
  const at = Math.min(bisect(sorted, value), sorted.length - 1);
  return at && value - sorted[at - 1] < sorted[at] - value ? at - 1 : at;
}

/** What outlives a reload. A browser may refuse to store it, and the page then works without. */
class Memory {
  constructor(storage, prefix) {
    Object.assign(this, { storage, prefix });
  }

  get(name) {
    try {
      return JSON.parse(window[this.storage].getItem(`${this.prefix} ${name}`));
    } catch {
      return null;
    }
  }

  set(name, value) {
    try {
      window[this.storage].setItem(`${this.prefix} ${name}`, JSON.stringify(value));
    } catch {}
  }
}

function showFailure(text) {
  byId("failure").textContent = text;
  byId("failure").hidden = !text;
}

const badge = (className, text, title = "") => element("span", { className: `badge ${className}`, title }, text);

/** Each is its keys, their label, what they do, and the function that does it. */
const shortcuts = [];

const formatCount = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** At least `digits` digits, and a large number keeps its fraction. */
function formatNumber(value, digits = 4) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (!Number.isFinite(value) || value === 0) return String(value);
  if (size >= 1e12 || size < 1e-4) return value.toExponential(digits - 2).replace(/\.?0+e/, "e");
  const whole = Math.floor(Math.log10(size)) + 1;
  return String(Number(value.toFixed(Math.min(20, Math.max(digits - whole, whole > 4 ? 2 : digits - 1)))));
}

const themeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** The episodes that are ticked, in the table or in the player. */
class Ticks extends EventTarget {
  #ticked;

  constructor(ticked = []) {
    super();
    this.#ticked = new Set(ticked);
  }

  has(episode) {
    return this.#ticked.has(episode);
  }

  set(episodes, isTicked) {
    for (const episode of episodes) this.#ticked[isTicked ? "add" : "delete"](episode);
    this.dispatchEvent(new Event("change"));
  }

  invert(all) {
    this.#ticked = new Set(all.filter((episode) => !this.has(episode)));
    this.dispatchEvent(new Event("change"));
  }

  list() {
    return [...this.#ticked].sort((a, b) => a - b);
  }

  /** With runs shortened. The flag is repeated for very many, since Linux limits one argument to 128 kB. */
  asArguments() {
    const runs = [];
    for (const episode of this.list()) {
      if (runs.at(-1)?.last === episode - 1) runs.at(-1).last = episode;
      else runs.push({ first: episode, last: episode });
    }
    const items = runs.map(({ first, last }) => (first === last ? first : `${first}:${last + 1}`));
    const flags = [];
    while (items.length) flags.push(`--episodes ${items.splice(0, 5000).join(",")}`);
    return flags.join(" ");
  }
}
