"""The jobs. Each runs its contenders on one input, checks what they made, and gives a Row."""

import os
import pickle
import shutil
from functools import cache
from pathlib import Path

import episodio
from benchmark import appending, bags, feeding, inputs, outputs, viewer
from benchmark.inputs import cached
from benchmark.results import Row
from benchmark.running import OUTPUT, measure, python_of
from benchmark.timing import Skipped
from episodio.containers.example import Example
from episodio.engine.pools import default_workers

EPISODES, STEPS = 20, 2000
SHORT_EPISODES = 10_000
_DECODE_TIMES = 2


def unpacked(folder, source):
    """An RLDS dataset as a pickle an episode, for contenders that cannot read RLDS."""
    folder.mkdir()
    names = {"observation.state": "observation/state", "action": "action", "next.reward": "reward"}
    for number, (episode, record) in enumerate(zip(episodio.open(source), outputs.records(source), strict=True)):
        jpegs = list(Example(record).values("steps/observation/image", "bytes_list"))
        values = {name: episode[key].tolist() for name, key in names.items()}
        (folder / f"{number:04d}.pickle").write_bytes(pickle.dumps({"jpegs": jpegs, "task": episode.task, **values}))


def _ours(*arguments, workers=None):
    name, flags = (f"{workers} worker", ["--workers", workers]) if workers else ("Episodio", [])
    return measure(name, "ours", "run", *arguments, "-o", OUTPUT, *flags)


def _checked(check, measured):
    check()
    return measured


def _copy_limit(*sources):
    return measure("cp and sync", "limits", "copy", OUTPUT, *sources)


def _check_encoded():
    outputs.expect_lerobot(OUTPUT, EPISODES, STEPS)
    episode = pickle.loads(min(cached(unpacked, cached(inputs.rlds, EPISODES)).iterdir()).read_bytes())
    outputs.expect_alike(outputs.first_video_frame(OUTPUT), outputs.decoded(episode["jpegs"][0]))


@cache
def _encode(workers=None):
    return _checked(_check_encoded, _ours("convert", cached(inputs.rlds, EPISODES), "--to", "lerobot", workers=workers))


def rlds_to_lerobot():
    episodes = cached(unpacked, cached(inputs.rlds, EPISODES))
    peer = _checked(_check_encoded, measure("lerobot, streaming", "with_lerobot", "write", episodes, OUTPUT))
    limit = measure("JPEG and SVT-AV1", "limits", "jpeg_to_av1", episodes)
    outputs.expect("frames encoded", limit.result, STEPS)
    return Row(f"RLDS to LeRobot v3, {STEPS:,} frames", _encode(), [peer], 2, limit, 1.25)


def _videos(times, format="lerobot"):
    return cached(inputs.repeated, cached(inputs.lerobot, EPISODES), times, format)


def _check_decoded():
    first = outputs.first_video_frame(_videos(_DECODE_TIMES))
    outputs.expect_rlds(OUTPUT, EPISODES * _DECODE_TIMES, STEPS * _DECODE_TIMES, first)


@cache
def _decode(workers=None):
    return _checked(_check_decoded, _ours("convert", _videos(_DECODE_TIMES), "--to", "rlds", workers=workers))


def lerobot_to_rlds():
    source, steps = _videos(_DECODE_TIMES), STEPS * _DECODE_TIMES
    rivals = [
        ("lerobot into TFDS", "with_tfds", "write", OUTPUT, python_of("lerobot"), source),
        ("Forge", "with_forge", "convert", source, OUTPUT, 1),
        ("Forge, a worker a core", "with_forge", "convert", source, OUTPUT, default_workers()),
    ]
    peers = [_checked(_check_decoded, measure(*rival)) for rival in rivals]
    limit = measure("dav1d and JPEG", "limits", "av1_to_jpeg", _videos(_DECODE_TIMES, "lerobot-v2"))
    outputs.expect("frames decoded", limit.result, steps)
    return Row(f"LeRobot v3 to RLDS, {steps:,} frames", _decode(), peers, None, limit, 1.25)


def _merge(job, sources):
    def check():
        outputs.expect_merged(OUTPUT, *sources)

    ours, limit = _checked(check, _ours("merge", *sources)), _copy_limit(*sources)
    peer = _checked(check, measure("lerobot", "with_lerobot", "merge", OUTPUT, *sources))
    return Row(job, ours, [peer], 4, limit)


def merge():
    times = (2, 5, 6, 7)
    return _merge(f"Merging 4 LeRobot sets, {STEPS * sum(times):,} frames", [_videos(count) for count in times])


def merge_so101(copies=20):
    samples = os.environ.get("EPISODIO_SAMPLES")
    if not samples or not (sample := Path(samples, "lerobot/so101_v3.0")).is_dir():
        raise Skipped("set EPISODIO_SAMPLES to the folder that has lerobot/so101_v3.0")
    return _merge(
        f"Merging {copies} copies of the so101 sample", sorted(cached(inputs.copies, sample, copies).iterdir())
    )


def merge_short(episodes=8000, sets=4):
    sources = [cached(inputs.short_episodes, episodes // sets, seed) for seed in range(sets)]
    return _merge(f"Merging {episodes:,} episodes of ten steps", sources)


def upgrade(times=20):
    source = _videos(times, "lerobot-v2")

    def check():
        outputs.expect_merged(OUTPUT, source)

    ours, limit = _checked(check, _ours("convert", source, "--to", "lerobot")), _copy_limit(source)
    # lerobot's script works in place.
    peer = measure("lerobot", "with_lerobot", "upgrade", OUTPUT, prepare=lambda: shutil.copytree(source, OUTPUT))
    return Row(f"LeRobot v2.1 to v3.0, {STEPS * times:,} frames", ours, [_checked(check, peer)], 3, limit)


def d4rl_to_minari():
    source = cached(inputs.d4rl, SHORT_EPISODES) / "hopper.hdf5"

    def check():
        outputs.expect_minari(OUTPUT, source, SHORT_EPISODES)

    ours = _checked(check, _ours("convert", source, "--to", "minari"))
    peer = _checked(check, measure("minari", "with_minari", "write", source, OUTPUT))
    limit = measure("HDF5's calls", "limits", "hdf5_groups", OUTPUT, SHORT_EPISODES)
    outputs.expect("groups made", limit.result, SHORT_EPISODES)
    return Row(f"D4RL to Minari, {SHORT_EPISODES:,} episodes", ours, [peer], 3, limit)


def _read(key, times, step_bytes):
    source = cached(inputs.repeated, cached(inputs.rlds, EPISODES), times, "rlds")
    ours, peer = measure("Episodio", "ours", "read", source, key), measure("TFDS", "with_tfds", "read", source, key)
    outputs.expect("bytes read", (ours.result, peer.result), (STEPS * times * step_bytes,) * 2)
    return source, ours, peer


def read_images(times=5):
    _, ours, peer = _read("observation/image", times, 256 * 320 * 3)
    limit = measure("JPEG", "limits", "decode_jpegs", cached(unpacked, cached(inputs.rlds, EPISODES)), times)
    outputs.expect("bytes decoded", limit.result, ours.result)
    return Row(f"Reading RLDS images, {STEPS * times:,} frames", ours, [peer], 1, limit)


def read_actions(times=20):
    source, ours, peer = _read("action", times, 7 * 4)
    limit = measure("read and CRC", "limits", "checksum", source)
    return Row(f"Reading RLDS actions, {STEPS * times:,} steps", ours, [peer], 5, limit)


def workers_encoding():
    return Row("Two workers, RLDS to LeRobot v3", _encode(2), [_encode(1)], 1.7)


def workers_decoding():
    return Row("Two workers, LeRobot v3 to RLDS", _decode(2), [_decode(1)], 1.7)


JOBS = (
    {
        job.__name__.replace("_", "-"): job
        for job in (
            rlds_to_lerobot,
            lerobot_to_rlds,
            merge,
            merge_so101,
            merge_short,
            upgrade,
            d4rl_to_minari,
            read_images,
            read_actions,
            feeding.random_samples,
            feeding.streamed_samples,
            workers_encoding,
            workers_decoding,
        )
    }
    | appending.ROWS
    | bags.ROWS
    | viewer.ROWS
)
