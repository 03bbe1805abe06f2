// A report's data, which the page itself holds.

/** The value in a block that packing.py wrote. */
function unpack(name) {
  const packed = new Blob([fromBase64(byId(`data-${name}`).textContent)]);
  return new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

class Source {
  /** In the order of their claim on the page's size. */
  held = new Set([...document.querySelectorAll("[id^=data-clip-]")].map(({ id }) => Number(id.split("-").at(-1))));

  overview() {
    return unpack("overview");
  }

  async clip(episode) {
    if (!this.held.has(episode)) return null;
    const clip = await unpack(`clip-${episode}`);
    const lines = unpackLines(clip.signals, clip.rows.length);
    const at = async (step) => {
      const [stop, row] = [bisect(clip.stops, step), bisect(clip.rows, step)];
      const frames = clip.cameras.map((camera) => camera.frames[stop]);
      return { step, frames, problems: [], valueOf: (key, dimension) => lines.get(key)[dimension][row] };
    };
    return { ...clip, lines, at };
  }

  expect() {}

  connect({ table }) {
    table.addKind("playable", "Playable", (episode) => this.held.has(episode));
  }
}
