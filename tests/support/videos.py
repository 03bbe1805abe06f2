"""MP4 files made and read by PyAV alone."""

from concurrent.futures import ThreadPoolExecutor

import av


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
