"""Damaged files of every format give a correct read or our own error: never a traceback, a crash or a hang."""

import os
import random
import shutil

import pytest
from support.episodes import save_episodes
from support.foreign_sources import save_bair, save_robomanip
from support.outputs import TARGETS, snapshot

TRIALS = int(os.environ.get("EPISODIO_MUTATIONS", "25"))
MEMORY_CAP = 3 << 30
# Every byte of their data is under a checksum. docs/guarantees.md says what the other formats cannot detect.
CHECKSUMMED = (".npz", ".tfrecord")


def flip_a_bit(content, chance):
    # Headers and footers hold most of the structure.
    at = chance.choice(
        [
            chance.randrange(len(content)),
            chance.randrange(min(2048, len(content))),
            -1 - chance.randrange(min(1024, len(content))),
        ]
    )
    changed = bytearray(content)
    changed[at] ^= 1 << chance.randrange(8)
    return bytes(changed)


def truncate(content, chance):
    return content[: chance.choice([0, chance.randrange(len(content)), len(content) - 1])]


def overwrite_a_run(content, chance):
    at = chance.randrange(len(content))
    run = chance.choice([bytes(64), b"\xff" * 8, chance.randbytes(16)])[: len(content) - at]
    return content[:at] + run + content[at + len(run) :]


def change_a_digit(content, chance):
    digits = [at for at, byte in enumerate(content[:20_000]) if chr(byte) in "0123456789"]
    if not digits:
        return flip_a_bit(content, chance)
    at = chance.choice(digits)
    return content[:at] + chance.choice([b"0", b"7", b"-1", b"999999999", b'"', b"null"]) + content[at + 1 :]


MUTATIONS = (flip_a_bit, flip_a_bit, truncate, overwrite_a_run, change_a_digit)


@pytest.fixture(params=[*TARGETS, "bair", "robomanip"])
def dataset(request, cli, tmp_path):
    folder = tmp_path / "valid"
    if request.param not in TARGETS:
        {"bair": save_bair, "robomanip": save_robomanip}[request.param](folder)
        return folder
    name, flags = TARGETS[request.param]
    cli("convert", save_episodes(tmp_path / "source"), "-o", folder / name, *flags)
    return folder / name


def values(folder):
    return {name: content for name, content in snapshot(folder).items() if name != "episodio.json"}


def test_a_mutated_file_is_read_correctly_or_refused(forks, dataset, tmp_path):
    output = tmp_path / "read"

    def read():
        shutil.rmtree(output, ignore_errors=True)
        return forks.run("convert", dataset, "-o", output, "--to", "npz", "--workers", 1, "-q", memory=MEMORY_CAP)

    assert (first := read()).status == 0, first.output
    expected, refused, faults = values(output), 0, []
    files = sorted(tmp_path / "valid" / name for name, content in snapshot(tmp_path / "valid").items() if content)
    for seed in range(TRIALS):
        chance = random.Random(seed)
        file, mutate = chance.choice(files), chance.choice(MUTATIONS)
        content = file.read_bytes()
        file.write_bytes(mutate(content, chance))
        result = read()
        file.write_bytes(content)
        case = f"seed {seed}, {mutate.__name__} of {file.name}: exit {result.status}\n{result.output[-1500:]}"
        refused += result.status != 0
        if result.status not in (0, 1, 2) or "Traceback" in result.output or "out of memory" in result.output:
            faults.append(case)
        elif result.status == 0 and any(suffix in file.name for suffix in CHECKSUMMED) and values(output) != expected:
            faults.append(f"wrong data: {case}")
    assert not faults, "\n".join(faults)
    assert refused
