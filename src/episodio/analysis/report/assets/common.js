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

/** The value in a block that packing.py wrote. */
function unpack(name) {
  const packed = new Blob([fromBase64(byId(`data-${name}`).textContent)]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const formatCount = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatNumber(value, digits = 4) {
  if (value === null) return "–";
  const size = Math.abs(value);
  if (!Number.isFinite(value) || value === 0) return String(value);
  if (size >= 1e7 || size < 1e-3) return value.toExponential(digits - 2);
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

const themeValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** The episodes that are ticked, in the table or in the player. */
class Ticks extends EventTarget {
  #ticked;

  constructor(count) {
    super();
    this.#ticked = new Uint8Array(count);
  }

  has(episode) {
    return this.#ticked[episode] === 1;
  }

  set(episodes, isTicked) {
    for (const episode of episodes) this.#ticked[episode] = isTicked ? 1 : 0;
    this.dispatchEvent(new Event("change"));
  }

  invert() {
    this.#ticked = this.#ticked.map((isTicked) => 1 - isTicked);
    this.dispatchEvent(new Event("change"));
  }

  list() {
    return [...this.#ticked.keys()].filter((episode) => this.has(episode));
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
