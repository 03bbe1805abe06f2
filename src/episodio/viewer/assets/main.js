// Connects the parts. `Source` is held.js's in a report, and served.js's in the viewer.

class Page {
  static NEARBY = 40; // On each side of the episode that is open.

  curation = null;

  constructor(source, overview) {
    this.source = source;
    this.dataset = new Dataset(overview);
    this.memory = new Memory("localStorage", `episodio ${overview.identity}`);
    this.ticks = new Ticks(this.memory.get("ticks")?.filter((episode) => this.has(episode)));
    this.player = new Player(this);
    this.table = new EpisodeTable(this);
    this.table.addEventListener("change", () => this.#showNearby());
    this.player.addEventListener("episode", () => {
      history.replaceState(null, "", `#episode=${this.player.episode}`);
      this.#showNearby();
    });
    this.player.addEventListener("loaded", () => {
      const next = this.table.beside(this.player.episode, 1, () => true);
      if (next !== null) source.expect(next);
    });
    this.#connectMoves();
    this.table.update();
    this.#connectSelection();
  }

  update(overview) {
    this.dataset = new Dataset(overview);
    this.curation?.relabel();
    this.table.update();
    showOverview(this);
    this.player.describe();
  }

  has(episode) {
    return Number.isInteger(episode) && episode in this.dataset.episodes.episode;
  }

  canPlay(episode) {
    return this.source.held?.has(episode) ?? true;
  }

  badgesOf(episode) {
    const findings = this.dataset.flagsOf(episode);
    const severity = findings[0]?.severity;
    const flag = severity ? [badge(severity, severity, findings.map(({ text }) => text).join("\n"))] : [];
    return [...flag, ...(this.curation?.badgesOf(episode) ?? [])];
  }

  /** Brings the player into view, at a step and on a field's plot if those are given. */
  async open(episode, step = null, field = "") {
    scrollTo(0, 0);
    byId("player").focus({ preventScroll: true });
    await this.player.load(episode, step);
    this.player.plots.reveal(field);
  }

  #turn(direction) {
    const episode = this.table.beside(this.player.episode, direction, (other) => this.canPlay(other));
    if (episode !== null) this.open(episode);
  }

  #turnToFlagged(direction) {
    const episode = this.table.beside(this.player.episode, direction, (other) => this.dataset.isFlagged(other), true);
    if (episode === null) return;
    const finding = this.dataset.flagsOf(episode).find(({ steps }) => episode in steps);
    this.open(episode, finding?.steps[episode] ?? 0, finding?.field);
  }

  #connectMoves() {
    const { player } = this;
    byId("earlier").onclick = () => this.#turn(-1);
    byId("later").onclick = () => this.#turn(1);
    byId("flagged").onclick = () => this.#turnToFlagged(1);
    byId("episode").onfocus = ({ target }) => target.select();
    byId("episode").onchange = ({ target }) => {
      if (target.value.trim() && this.has(Number(target.value))) this.open(Number(target.value));
      else target.value = player.episode;
    };
    onhashchange = () => this.has(linkedEpisode()) && this.open(linkedEpisode());
    const stride = ({ shiftKey }) => (shiftKey ? 10 : 1);
    shortcuts.push(
      [[" "], "Space", "Play or pause", () => player.toggle()],
      [["arrowleft"], "←", "A step back; with Shift, 10", (event) => player.move(-stride(event))],
      [["arrowright"], "→", "A step on; with Shift, 10", (event) => player.move(stride(event))],
      [["n"], "N", "Next episode in the list", () => this.#turn(1)],
      [["p"], "P", "Previous episode", () => this.#turn(-1)],
      [["f"], "F", "Next flagged episode; with Shift, previous", (e) => this.#turnToFlagged(e.shiftKey ? -1 : 1)],
      [["x"], "X", "Tick or untick", () => byId("clip-tick").click()],
    );
  }

  #showNearby() {
    const { table, dataset, player } = this;
    const listed = this.source.held ? table.matching.filter((episode) => this.canPlay(episode)) : table.matching;
    const centre = listed.includes(player.episode) ? player.episode : table.beside(player.episode, 1, () => true);
    const start = Math.max(0, listed.indexOf(centre) - Page.NEARBY);
    const entries = listed.slice(start, start + 2 * Page.NEARBY).map((episode) => {
      const length = dataset.episodes.length[episode];
      const about = dataset.episodes.task[episode] || (length === null ? "" : plural(length, "step"));
      const properties = {
        className: "plain",
        ariaCurrent: episode === player.episode,
        onclick: () => this.open(episode),
      };
      const detail = element("span", { className: "muted small clipped", title: about }, about);
      const title = element("strong", {}, String(episode));
      return element("button", properties, title, element("span", {}, ...this.badgesOf(episode)), detail);
    });
    const total = plural(dataset.numbers.length, "episode");
    byId("nearby-count").textContent =
      (listed.length < dataset.numbers.length ? `${formatCount(listed.length)} of ${total}` : total) + " · filter";
    const list = byId("nearby-list");
    list.replaceChildren(...entries);
    const current = list.querySelector("[aria-current=true]");
    if (current) list.scrollTop = current.offsetTop - list.clientHeight / 3;
    byId("flagged").disabled = !table.matching.some((episode) => dataset.isFlagged(episode));
  }

  #connectSelection() {
    const { ticks, memory } = this;
    const show = () => {
      const count = ticks.list().length;
      byId("selection").hidden = !count;
      byId("ticked-count").textContent = `${formatCount(count)} ticked`;
      byId("argument").value = ticks.asArguments();
      document.body.style.setProperty("--selection-height", `${byId("selection").offsetHeight}px`);
    };
    ticks.addEventListener("change", show);
    ticks.addEventListener("change", () => memory.set("ticks", ticks.list()));
    byId("invert").onclick = () => ticks.invert(this.dataset.numbers);
    byId("clear").onclick = () => ticks.set(ticks.list(), false);
    show();
  }
}

const linkedEpisode = () => Number(/^#episode=(\d+)$/.exec(location.hash)?.[1]);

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

function connectKeys() {
  const help = () => {
    const entry = ([, label, meaning]) => [element("dt", {}, element("kbd", {}, label)), element("dd", {}, meaning)];
    byId("key-list").replaceChildren(...shortcuts.flatMap(entry));
    byId("keys").showModal();
  };
  shortcuts.push([["?"], "?", "This list", (byId("help").onclick = help)]);
  byId("keys").onclick = () => byId("keys").close();
  // After a click, Space plays, and does not press that button again or reopen that list.
  onclick = ({ target, detail }) => detail && target.closest("button, a, [type=checkbox]")?.blur();
  let isPointing = false;
  onpointerdown = () => (isPointing = true);
  onchange = ({ target }) => isPointing && target.matches("select") && target.blur();
  onkeydown = (event) => {
    isPointing = false;
    const { target } = event;
    const isCommand = (event.ctrlKey || event.metaKey) !== event.altKey && !event.getModifierState("AltGraph");
    const key = (isCommand && !/^[[\]]$/.test(event.key) ? "ctrl+" : "") + event.key.toLowerCase();
    const isTyping = target.matches("input:not([type=checkbox], [type=range]), select");
    if (isTyping || byId("keys").open || (key === " " && target.matches("button, [type=checkbox]"))) return;
    const [, , , act] = shortcuts.find(([keys]) => keys.includes(key)) ?? [];
    if (!act) return;
    event.preventDefault();
    act(event);
  };
}

function connectLinks() {
  // The address names the episode, so a link to a section leaves it alone.
  for (const link of document.querySelectorAll("a[href^='#']")) {
    link.onclick = (event) => {
      event.preventDefault();
      byId(link.hash.slice(1)).scrollIntoView();
    };
  }
  for (const button of document.querySelectorAll("[data-copy]")) {
    button.onblur = () => setTimeout(() => (button.textContent = "Copy"), 2000);
    button.onclick = async () => {
      const holder = byId(button.dataset.copy);
      try {
        await navigator.clipboard.writeText(holder.value ?? holder.textContent);
      } catch {
        if (holder.select) holder.select();
        else getSelection().selectAllChildren(holder);
        if (!document.execCommand("copy")) return; // The text stays selected, to be copied by hand.
      }
      button.textContent = "Copied";
    };
  }
}

async function start() {
  connectTheme();
  const source = new Source();
  const overview = await source.overview();
  document.querySelector("main").hidden = false;
  const numbers = overview.episodes.episode;
  const first = [linkedEpisode(), ...(source.held ?? []), numbers[0]].find((number) => numbers.includes(number));
  if (first !== undefined) source.expect(first); // It is read while the table is built.
  const page = new Page(source, overview);
  const loading = first === undefined ? null : page.player.load(first);
  showHeader(page.dataset);
  await Promise.all([loading, source.connect(page)]);
  connectKeys();
  byId("player").hidden = byId("nearby").hidden = first === undefined || !(overview.playable || page.curation);
  byId("screen").classList.toggle("idle", byId("player").hidden);
  connectLinks();
  showOverview(page);
  document.body.dataset.ready = "true";
}

start().catch((error) => {
  showFailure(`This page could not be shown (${error.message}). It needs a browser from 2024 or later.`);
  throw error;
});
