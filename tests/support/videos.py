"""MP4 files made and read by PyAV alone."""

from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np


def write_video(*arguments, **options):
    """In a thread of its own, whose floating-point state x265 may spoil."""
    with ThreadPoolExecutor(1) as aside:
        return aside.submit(_write_video, *arguments, **options).result()


def _write_video(path, frames, fps=10, codec="libx264", pixel_format="yuv420p", container_options=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4", container_options=container_options) as container:
        stream = container.add_stream(codec, fps, {name.replace("_", "-"): str(v) for name, v in options.items()})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames[0].shape[:2], pixel_format
        for frame in frames:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24" if frame.ndim == 3 else pixel_format))
            )
        container.mux(stream.encode(None))
    return path


def read_video(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def packets(*paths):
    found = []
    for path in paths:
        with av.open(str(path)) as container:
            found += [bytes(packet) for packet in container.demux(video=0) if packet.size]
    return found


def add_streams(path, sound=False, rotation=0, second_video=False):
    """Rewrites a video with more in it. The sound is a rising tone as long as the video."""
    made = path.with_name("more.mp4")
    with av.open(str(path)) as old, av.open(str(made), "w") as new:
        shown = old.streams.video[0]
        copies = [new.add_stream_from_template(shown, opaque=True) for _ in range(1 + second_video)]
        heard = new.add_stream("aac", rate=48000, layout="mono") if sound else None
        if rotation:
            copies[0].set_display_rotation(rotation)
        for copy in copies:
            with av.open(str(path)) as again:
                for packet in filter(lambda packet: packet.size, again.demux(video=0)):
                    packet.stream = copy
                    new.mux(packet)
        if heard:
            times = np.arange(int(shown.frames / shown.average_rate * 48000)) / 48000
            tone = av.AudioFrame.from_ndarray(np.sin(4000 * times * (1 + times)).astype("f4")[None] / 2, "fltp", "mono")
            tone.sample_rate, tone.pts = 48000, 0
            new.mux([*heard.encode(tone), *heard.encode(None)])
    made.replace(path)


def read_sound(path):
    with av.open(str(path)) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])


def rotation_of(path):
    with av.open(str(path)) as container:
        return next(container.decode(video=0)).rotation
