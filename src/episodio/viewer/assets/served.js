// The viewer's data, which its server reads as the page asks for it.

const TOKEN = new URLSearchParams(location.search).get("token");
const SERVER_GONE = "The viewer has stopped. Run `episodio view` again, and open the address that it prints.";

/** With a body, it is a POST. */
async function ask(path, body) {
  const address = `${path}?${new URLSearchParams({ token: TOKEN })}`;
  const headers = { "Content-Type": "application/json" };
  const settings = body && { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(address, settings).catch(() => null);
  if (!response || response.status === 403) throw new Error(SERVER_GONE);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** The latest few answers. One that failed is asked for again. */
class Recent extends Map {
  constructor(most, load) {
    super();
    Object.assign(this, { most, load });
  }

  fetch(key) {
    const answer = this.get(key) ?? this.load(key);
    answer.catch(() => this.delete(key));
    this.delete(key);
    this.set(key, answer);
    if (this.size > this.most) this.delete(this.keys().next().value);
    return answer;
  }
}

class Source {
  static POLL_MILLISECONDS = 1000;

  held = null; // It can play every episode.
  #clips = new Recent(3, (episode) => this.#load(episode));

  overview() {
    return ask("overview");
  }

  clip(episode) {
    return this.#clips.fetch(episode);
  }

  /** Loads the episode that is likely to be next. */
  expect(episode) {
    this.#clips.fetch(episode);
  }

  async #load(episode) {
    const clip = await ask(`episodes/${episode}`);
    if (!clip.length) return clip;
    const unpacked = (run) => ({ ...run, lines: unpackLines(run.signals, run.count) });
    const runs = new Recent(100, async (start) => unpacked(await ask(`episodes/${episode}/steps/${start}`)));
    const at = async (step, isPlaying) => {
      const start = step - (step % clip.run);
      const wanted = step || isPlaying ? runs.fetch(start) : unpacked(clip.first);
      const { frames, lines, problems } = await wanted;
      if (isPlaying && start + clip.run < clip.length) runs.fetch(start + clip.run);
      const valueOf = (key, dimension) => lines.get(key)[dimension][step - start];
      return { step, frames: frames.map((camera) => camera[step - start]), problems, valueOf };
    };
    return { ...clip, lines: unpackLines(clip.signals, clip.rows.length), at };
  }

  /** Follows the reading of the whole dataset, and choices that are made elsewhere. */
  async connect(page) {
    const curation = (page.curation = page.dataset.curation && new Curation(page));
    let revision = page.dataset.revision;
    let trouble = "";
    const poll = async () => {
      try {
        const state = await ask("state");
        byId("survey").hidden = !state.waits;
        if (state.revision !== revision) {
          const overview = await this.overview();
          revision = overview.revision;
          page.update(overview);
        }
        byId("progress").textContent = byId("progress").title = state.progress;
        await curation?.refresh(state.labels);
        if (trouble === byId("failure").textContent) showFailure((trouble = ""));
      } catch (error) {
        if (trouble !== error.message) showFailure((trouble = error.message));
      }
      setTimeout(poll, Source.POLL_MILLISECONDS);
    };
    byId("survey").onclick = () => ask("survey", {});
    await page.player.ready; // The first request for the state starts the reading, which would hold this up.
    await poll();
  }
}
