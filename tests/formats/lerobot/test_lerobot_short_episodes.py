"""Short episodes share blocks on their way out, and row groups on their way in. Each must stay itself."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import lerobot_files as files

import episodio
from episodio import DataError

COUNT, DATA = 128, "data/chunk-000/file-000.parquet"
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def episode(number):
    random, length = np.random.default_rng(number), 40 if number % 50 == 9 else 1 + number % 4
    action = random.standard_normal((length, 2), np.float32)
    action[-1, 0] = np.nan if number == 21 else action[-1, 0]
    return {
        "action": action,
        "observation/pose": random.integers(0, 99, (length, 2, 3)),
        "note": np.array([f"{number}.{step}" for step in range(length)]),
        "language_instruction": f"task {number % 7}",
    }


def written(folder, format="lerobot", **options):
    episodio.write(map(episode, range(COUNT)), folder, format=format, fps=10, progress=False, **options)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return written(tmp_path_factory.mktemp("short") / "source")


def episode_list(root):
    if not (lines := root / "meta/episodes_stats.jsonl").exists():
        return files.episode_list(root)
    found = [json.loads(line)["stats"] for line in lines.read_text().splitlines()]
    flat = ({f"stats/{key}/{name}": own[key][name] for key in own for name in own[key]} for own in found)
    return [row | {"length": row["stats/action/count"][0]} for row in flat]


@pytest.mark.parametrize(
    ("to", "options", "window"),
    [("lerobot", {}, 1 << 20), ("lerobot", {"shard_size": 7}, 1 << 20), ("lerobot", {}, 600), ("lerobot-v2", {}, 600)],
    ids=["shared blocks", "files cut within blocks", "long episodes between", "v2"],
)
def test_rows_and_statistics_are_each_episodes_own(source, convert, monkeypatch, to, options, window):
    monkeypatch.setattr("episodio.formats.lerobot.blocks.WINDOW_BYTES", window)
    output, first = convert(source, to, **options)[0], 0
    stored = pa.concat_tables(map(pq.read_table, sorted(output.glob("data/*/*"))))
    for number, listed in enumerate(episode_list(output)):
        own, columns = episode(number), stored.slice(first, listed["length"]).to_pydict()
        steps = np.arange(len(own["action"]))
        expected = {
            "action": own["action"],
            "observation.pose": own["observation/pose"],
            "frame_index": steps,
            "index": first + steps,
            "episode_index": 0 * steps + number,
            "task_index": 0 * steps + number % 7,
            "timestamp": np.float32(steps / 10),
        }
        assert columns["note"] == own["note"].tolist()
        for key, values in expected.items():
            np.testing.assert_array_equal(columns[key], values)
            values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).astype(float)
            true = {name: getattr(np, f"nan{name}")(values, axis=0) for name in ("min", "max", "mean", "std")}
            true |= zip(QUANTILES, np.nanquantile(values, list(QUANTILES.values()), axis=0), strict=True)
            for name, value in (true | {"count": [len(steps)]}).items():
                assert np.allclose(listed[f"stats/{key}/{name}"], value, rtol=1e-12, atol=1e-12), (number, key, name)
        first += len(steps)
    assert number == COUNT - 1


def as_recorded(source, folder, change=lambda number, rows: rows):
    """With a row group for each episode."""
    shutil.copytree(source, folder)
    (folder / "episodio.json").unlink()
    table = pq.read_table(folder / DATA)
    with pq.ParquetWriter(folder / DATA, table.schema, compression="none", write_page_checksum=True) as writer:
        for number in range(COUNT):
            rows = table.filter(table["episode_index"].to_numpy() == number).to_pydict()
            writer.write_table(pa.table(change(number, rows), table.schema))
    return folder


def unreadable(folder):
    """The other episodes must be right."""
    dataset, found = episodio.open(folder), []
    for number in range(COUNT):
        try:
            np.testing.assert_array_equal(dataset[number]["action"], episode(number)["action"])
        except DataError as error:
            found.append(error.episode)
    return found


def test_a_null_is_its_own_episodes_fault(source, tmp_path):
    def change(number, rows):
        return rows | {"action": [[None, 0.0], *rows["action"][1:]]} if number == 30 else rows

    assert unreadable(as_recorded(source, tmp_path / "a", change)) == [30]


def test_a_damaged_page_is_its_own_episodes_fault(source, tmp_path):
    path = as_recorded(source, tmp_path / "a") / DATA
    value = episode(31)["action"][1].tobytes()
    path.write_bytes(path.read_bytes().replace(value, value[::-1], 1))
    assert unreadable(tmp_path / "a") == [31]


@pytest.mark.parametrize("column", ["index", "frame_index", "task_index", "timestamp"])
def test_a_late_episodes_bookkeeping_is_still_checked(source, tmp_path, column):
    def change(number, rows):
        return rows | {column: [*rows[column][:-1], rows[column][-1] + 1]} if number == 115 else rows

    folder = as_recorded(source, tmp_path / "a", change)
    findings = episodio.check(folder, progress=False)["findings"]
    assert any(
        column.removesuffix("stamp") in f["message"] + str(f["field"]) and f["episodes"] == [115] for f in findings
    )
