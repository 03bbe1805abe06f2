// Reads the data, and connects the parts.

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
  for (const chart of charts.values()) chart.redraw(false);
}

function connectTheme() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.onchange = () => setTheme(preference.matches);
  byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
  setTheme(preference.matches);
}

function connectSelection(ticks) {
  ticks.addEventListener("change", () => {
    const count = ticks.list().length;
    byId("selection").hidden = !count;
    byId("ticked-count").textContent = `${formatCount(count)} ticked`;
    byId("argument").value = ticks.asArguments();
    byId("copy").textContent = "Copy";
  });
  byId("invert").onclick = () => ticks.invert();
  byId("clear").onclick = () => ticks.set(ticks.list(), false);
  byId("copy").onclick = async () => {
    byId("argument").select();
    try {
      await navigator.clipboard.writeText(byId("argument").value);
    } catch {
      if (!document.execCommand("copy")) return; // The text stays selected, to be copied by hand.
    }
    byId("copy").textContent = "Copied";
  };
}

/** The table's columns as plain arrays. */
function decodeEpisodes({ length, return: returns, ...coded }) {
  const texts = Object.entries(coded).map(([name, { texts, codes }]) => [name, codes.map((code) => texts[code])]);
  const numbers = {
    episode: [...length.keys()],
    length,
    return: returns.map((value) => (value === null ? null : Number(value))),
  };
  return { ...numbers, ...Object.fromEntries(texts) };
}

async function start() {
  connectTheme();
  const dataset = await unpack("overview");
  const episodes = (dataset.episodes = decodeEpisodes(dataset.episodes));
  const playable = [...document.querySelectorAll("[id^=data-clip-]")].map(({ id }) => Number(id.split("-").at(-1)));
  const ticks = new Ticks(episodes.episode.length);
  const player = new Player(dataset, playable, ticks);
  const table = new EpisodeTable(dataset, playable, ticks, async (episode) => {
    await player.load(episode);
    byId("player").scrollIntoView();
    player.play();
  });
  document.querySelector("main").hidden = false;
  connectSelection(ticks);
  showHeader(dataset);
  addHistogram(byId("lengths"), episodes.length);
  addHistogram(byId("returns"), episodes.return);
  showShares("Splits", episodes.split);
  showShares("Endings", episodes.ending);
  byId("ranges").hidden = !dataset.ranges.length;
  dataset.ranges.forEach(showRanges);
  showFindings(dataset, table);
  showSchema(dataset);
  if (playable.length) await player.load(playable[0]);
  document.body.dataset.ready = "true";
}

start().catch((error) => {
  byId("failure").hidden = false;
  byId("failure").textContent = `This page could not be shown (${error}). It needs a browser from 2024 or later.`;
  throw error;
});
