"""The least that converting bags needs, on all cores. Nothing of Episodio's."""

import os
import sys
from pathlib import Path

from mcap.reader import make_reader

from benchmark.contenders import serve
from benchmark.contenders.limits import encode_av1, on_all_cores


def _messages(bag):
    with bag.open("rb") as file:
        yield from make_reader(file).iter_messages(log_time_order=False)


def copy_messages(bags, output):
    def copy(bag):
        with open(Path(output) / bag.name, "wb") as file:
            count = len([file.write(message.data) for _, _, message in _messages(bag)])
            file.flush()
            os.fsync(file.fileno())
        return count

    os.mkdir(output)
    return on_all_cores(copy, Path(bags).iterdir())


def _cameras(bags):
    """Each camera's JPEG files, which are the last field of their messages."""
    for bag in Path(bags).iterdir():
        cameras = {}
        for _, channel, message in _messages(bag):
            if "image" in channel.topic:
                cameras.setdefault(channel.topic, []).append(message.data[message.data.index(b"\xff\xd8\xff", 20) :])
        yield from cameras.values()


def jpeg_to_av1(_):
    return on_all_cores(encode_av1, _loaded)


if __name__ == "__main__":
    # Reading is no part of the codecs' time.
    _loaded = list(_cameras(sys.argv[2])) if sys.argv[1] == "jpeg_to_av1" else None
    serve(globals())
