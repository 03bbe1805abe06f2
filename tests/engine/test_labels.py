import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.demonstrations import TASK, demonstration, rows_of, save
from support.editing import ALIGNMENTS, actions, save_aligned

import episodio
from episodio.containers.spreadsheet import guarded, unguarded
from episodio.engine.labels import Label, read_labels, write_labels


def episodes(count=4):
    return [demonstration(n, 12, has_camera=False) for n in range(count)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save(tmp_path_factory.mktemp("labels") / "day", episodes())


@pytest.fixture
def label(tmp_path, source):
    def run(text, source=source, encoding="utf-8", **options):
        if text is not None:
            (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        options = {"labels": tmp_path / "labels.csv", "overwrite": True, "verify": True, "progress": False} | options
        episodio.convert(source, tmp_path / "out", **options)
        return list(episodio.open(tmp_path / "out"))

    return run


def test_each_column_does_its_own_and_an_empty_cell_nothing(label):
    found = label(
        "episode,task,keep,start,stop,split,ending\n0,stack,,,,,\n1,,no,,,,\n2,,yes,2,-3,,\n3,,,,,val,terminated\n"
    )
    assert [(e.task, e["row"][0], e["row"][-1], e.split, e.ending) for e in found] == [
        ("stack", 0, 11, "train", "unknown"),
        (TASK, 2, 8, "train", "truncated"),
        (TASK, 0, 11, "val", "terminated"),
    ]


def test_several_ranges_split_an_episode_and_a_row_with_none_holds_for_all(label):
    found = label("episode,start,stop,task,keep,by\n1,8,,place\n1,,3,reach\n1,3,8,,no\n1,,,,,Ana\n", episodes="1,0")
    assert [(e["row"].tolist(), e.task, e.attributes["by"]) for e in found] == [
        ([0, 1, 2], "reach", "Ana"),
        ([8, 9, 10, 11], "place", "Ana"),
        (list(range(12)), TASK, ""),
    ]


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_ranges_count_steps_and_an_ending_sets_the_flags(label, tmp_path, alignment):
    aligned = save_aligned(tmp_path / "a", alignment)
    first, second = label("episode,start,stop,ending\n0,0,2,terminated\n0,2,,truncated\n", aligned, episodes=0)
    real = {"transitions": slice(None), "final-row": slice(-1), "arrival": slice(1, None)}[alignment]
    assert np.array_equal(np.r_[first["action"][real], second["action"][real]], actions(0, range(5)))
    assert (first["is_terminal"][-1], first["discount"][real][-1], second["is_terminal"].any()) == (True, 0, False)
    assert (first.ending, second.ending) == ("terminated", "truncated")


def test_only_the_last_segment_has_the_ending(label):
    found = label("episode,start,ending,task\n0,2,terminated,x\n", episodes=0, max_steps=6)
    assert [(e["row"][0], e.ending, e.task) for e in found] == [(2, "truncated", "x"), (8, "terminated", "x")]


@pytest.mark.parametrize("format", ["npz", "lerobot", "lerobot-v2", "rlds", "robomimic"])
def test_other_columns_become_values_to_choose_by(label, tmp_path, format):
    text = 'episode,Success,Grasp quality,tries,rig,note\n0,yes,0.5,1,007,"a, b"\n1,no,2,2,7\n2,Y,,3,8\n3,,1,-4,9\n'
    label(text, to=format)
    rows = episodio.index(tmp_path / "out", measures=True, progress=False)
    assert [[row[name] for name in ("success", "tries", "rig", "note")] for row in rows] == [
        [True, 1, "007", "a, b"],
        [False, 2, "7", ""],
        [True, 3, "8", ""],
        [False, -4, "9", ""],
    ]
    assert [row["grasp_quality"] for row in rows] == pytest.approx([0.5, 2, np.nan, 1], nan_ok=True)
    dataset = episodio.open(tmp_path / "out")
    assert [e.number for e in dataset.select(where="success and not flagged and rig != '007'")] == [2]
    assert [e.number for e in dataset.select(top=2, by="grasp_quality")] == [1, 3]
    assert [e.number for e in dataset.select(top=1, by="tries", lowest=True)] == [3]


@pytest.mark.parametrize("leaving", [{"drop": "success"}, {"keep": "row"}])
def test_a_value_can_choose_and_be_left_out(label, leaving):
    (only,) = label("episode,success\n2,yes\n", where="success", **leaving)
    assert not only.attributes


def test_a_capital_makes_no_new_split_and_a_stray_word_among_numbers_is_told(cli, source, tmp_path):
    (path := tmp_path / "labels.csv").write_text("episode,split,score\n0,Train,1\n1,VAL,n/a\n2,val,3\n")
    assert "line 3 has 'n/a'" in cli("convert", source, "-o", tmp_path / "b", "--labels", path).err
    assert episodio.open(tmp_path / "b").splits == {"train": 2, "val": 2}


def test_what_top_cannot_rank_by(cli, source):
    assert "Did you mean 'motion'" in cli("index", source, "--top", 1, "--by", "motoin", status=2).err
    assert "need --top" in cli("index", source, "--by", "motion", status=2).err


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Episode #;Keep?;Score;Task\r\n0;WAHR;0,5;öffnen\r\n1;FALSCH;1;\r\n;;;\r\n", "utf-8-sig"),
        ("Monday's session\n\n EPISODE \t KEEP \tscore\tInstruction\n0.0\tx\t0.50\töffnen \n1\t0\t1\t\n", "utf-16"),
        (",episode_index,keep,score,task\n0,0,True,.5,öffnen\n1,1,False,1,\n", "utf-8"),
    ],
)
def test_it_reads_what_a_spreadsheet_saves(label, text, encoding):
    first, *others = label(text, encoding=encoding)
    assert (first.task, dict(first.attributes), len(others)) == ("öffnen", {"score": 0.5}, 2)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("episode,keep\n4,no\n", "line 2: there is no episode 4"),
        ("episode,keep\n0,yes\n1,maybe\n", "line 3: 'maybe' in the column 'keep' is neither"),
        ("episode,keep\n0,yes\n,no\n", "line 3: .* is no episode"),
        ("episode,start\n0,1.5\n", "not a whole number"),
        ("episode,start,stop\n0,8,3\n", "leave none of the 12 steps"),
        ("episode,task\n0,a\n0,b\n", "line 2 gives episode 0 another task"),
        ("episode,start\n0,2\n0,2\n", "the same steps"),
        ("episode,ending\n0,fine\n", "not an ending"),
        ("episode,split\n0,../x\n", "cannot name a split"),
        ("number,keep\n0,no\n", "no column 'episode'"),
        ("episode,task,Task\n0,a,b\n", "both task"),
        ("episode,action\n0,1\n", "name of another field"),
        ("episode,episodio_weight\n0,1\n", "newer Episodio"),
        ("episode,keep\n0,n\n1,n\n2,n\n3,n\n", "leave out every episode"),
    ],
)
def test_a_slip_is_refused_with_its_line(label, tmp_path, text, problem):
    with pytest.raises(episodio.EpisodioError, match=problem):
        label(text)
    assert not (tmp_path / "out").exists()


def test_labels_are_for_one_source_that_exists(label, source, tmp_path):
    with pytest.raises(episodio.UsageError, match="one dataset"):
        label("episode,keep\n0,no\n", [source, save(tmp_path / "other", episodes(1))])
    with pytest.raises(episodio.EpisodioError, match=r"absent\.csv"):
        label(None, labels=tmp_path / "absent.csv")


def test_a_damaged_episode_can_be_labelled_out(label, tmp_path):
    damaged = save(tmp_path / "a", episodes())
    episodio.index(damaged, tmp_path / "labels.csv", progress=False)
    sorted(damaged.rglob("*.npz"))[1].write_bytes(b"cut")
    edit(tmp_path / "labels.csv", keep={1: "no"})
    assert len(label(None, damaged)) == 3


TEXTS = ["=1+1", "'=x", '-5 cm, then "stop"', "007", "two\nlines", " padded ", "öffnen 打开", "'tis", "TRUE"]


def edit(path, **changes):
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    rows = [
        row | {name: cells.get(n, row.get(name, "")) for name, cells in changes.items()} for n, row in enumerate(rows)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writerows([dict(zip(rows[0], rows[0], strict=True)), *rows[::-1]])
    return rows


@pytest.fixture(scope="module")
def worded(tmp_path_factory):
    made = [
        e | {"task": text, "seed": np.uint64(2**63 + n), "gain": np.float32(n / 7), "rig": text}
        for n, (e, text) in enumerate(zip(episodes(9), TEXTS, strict=True))
    ]
    made[0]["task"] = np.array([TEXTS[0]] * 6 + ["then this"] * 6)
    return save(tmp_path_factory.mktemp("worded") / "a", [e | {"ending": "terminated"} for e in made])


@pytest.mark.parametrize("name", ["index.csv", "index.parquet"])
def test_an_index_that_is_left_as_it_was_changes_nothing(cli, worded, tmp_path, name):
    cli("index", worded, "--measures", "-o", tmp_path / name)
    assert "changes nothing" in cli("convert", worded, "-o", tmp_path / "b", "--labels", tmp_path / name).err
    assert episodio.diff(worded, tmp_path / "b", progress=False)["equal"]


@pytest.mark.parametrize(
    ("stored", "cell", "expected"),
    [
        (0.0012, "1e-3", 0.001),
        (0.0012, "1E-03", 0.001),
        (0.0012, "1.00E-03", 0.001),
        (0.001234, "1.23e-3", 0.00123),
        (1.2e-12, "1e-12", 1e-12),
        (1200, "1e3", 1000),
        (1_000_003, "1e6", 1_000_000),
        (0.001204, "1.20E-03", 0.001204),
        (1.0000001e-7, "1E-07", 1.0000001e-7),
        (np.float32(1e-7), "1e-07", np.float32(1e-7)),
        (10**12 + 3, "1E+12", 10**12 + 3),
        (2**62 + 1, "4.61168601842739e+18", 2**62 + 1),
    ],
)
def test_an_exponent_is_rounding_only_as_a_spreadsheet_writes_it(label, tmp_path, stored, cell, expected):
    source = save(tmp_path / "a", [e | {"gain": stored} for e in episodes(1)])
    episodio.index(source, path := tmp_path / "labels.csv", measures=True, progress=False)
    edit(path, gain={0: cell})
    assert label(None, source)[0].attributes["gain"] == expected


def test_an_edited_index_changes_the_edited_cells_alone(label, worded, tmp_path):
    episodio.index(worded, path := tmp_path / "labels.csv", measures=True, progress=False)
    rounded = {"seed": {1: "9.22337E+18", 2: "5"}, "gain": {1: "0.142857149", 2: "0.3"}}
    rows = edit(path, task={3: "new", 7: "'=2"}, length={0: "1"}, stop={4: "5"}, **rounded)
    assert not [cell for row in rows for cell in row.values() if cell.startswith(("=", "-5", "007", "TRUE"))]
    found = label(None, worded)
    assert [e.task for e in found] == [*TEXTS[:3], "new", *TEXTS[4:7], "=2", TEXTS[8]]
    assert [e.attributes["rig"] for e in found] == TEXTS
    assert (found[0]["task"][-1], found[0].length, found[4].ending) == ("then this", 12, "truncated")
    assert [(e.attributes["seed"], e.attributes["gain"]) for e in found[1:3]] == [
        (2**63 + 1, np.float32(1 / 7)),
        (5, np.float32(0.3)),
    ]


@given(st.text("'=+-@ 0a.\t", max_size=5))
def test_guarded_text_comes_back(text):
    assert unguarded(guarded(text)) == text
    assert not guarded(text).lstrip(" ").startswith(("=", "+", "-", "@"))


def test_labels_that_are_written_come_back(tmp_path):
    rows = [
        Label(n, text.strip(), n % 2 == 0, -n, values={"=x": text.strip(), "score": "-0.5"})
        for n, text in enumerate(TEXTS)
    ]
    write_labels(tmp_path / "labels.csv", rows)
    assert read_labels(tmp_path / "labels.csv").rows == rows


def test_a_dataset_without_tasks_gains_them(label, tmp_path):
    found = label("episode,task\n2,hop\n", save_aligned(tmp_path / "a", "arrival"), task="walk")
    assert [e.task for e in found[:4]] == ["walk", "walk", "hop", "walk"]


def test_other_labels_under_the_same_name_are_another_job(label, source, tmp_path):
    label("episode,task\n0,one\n")
    (tmp_path / "labels.csv").write_text("episode,task\n0,two\n")
    with pytest.raises(episodio.UsageError, match="--overwrite"):
        episodio.convert(source, tmp_path / "out", labels=tmp_path / "labels.csv", progress=False)


def test_a_recipe_finds_its_labels_beside_it_and_workers_get_them(source, tmp_path):
    (tmp_path / "labels.csv").write_text("episode,stop\n0,3\n")
    (tmp_path / "job.toml").write_text(f'labels = "labels.csv"\ntrim = "1:"\nreplace_task = {{"{TASK}" = "a. b"}}\n')
    episodio.convert(
        source, tmp_path / "b", recipe=tmp_path / "job.toml", engine="processes", workers=2, progress=False
    )
    assert (rows_of(tmp_path / "b")[0], episodio.open(tmp_path / "b")[0].task) == ([1, 2], "a. b")


def test_replace_task_corrects_one_wording_everywhere(cli, tmp_path):
    old, new = "pick, then plase", "pick, then place (x=1)"
    made = [
        e | {"task": text, "note": np.full(12, text)}
        for e, text in zip(episodes(3), (old, TASK, f"{old}!"), strict=True)
    ]
    made[1]["task"] = np.array([TASK] * 6 + [old] * 6)
    source, pair = save(tmp_path / "a", made, "lerobot-v2", video_codec=None), f"{old}=pick, then place (x\\=1)"
    cli("convert", source, "-o", tmp_path / "b", "--replace-task", pair, "--verify")
    found = [(e["task"][0], e["task"][-1], e["note"][0]) for e in episodio.open(tmp_path / "b")]
    assert found == [(new, new, new), (TASK, new, TASK), (f"{old}!",) * 3]
    assert f'"{old}"' not in (tmp_path / "b/meta/tasks.jsonl").read_text()
    assert "already" in cli("convert", tmp_path / "b", "-o", tmp_path / "c", "--replace-task", pair).err
    assert TASK in cli("convert", source, "-o", tmp_path / "d", "--replace-task", "pick up teh cube=x", status=2).err


@pytest.mark.parametrize(("old", "changed"), [("reach", {"phase", "later"}), (TASK, {"task", "echo"})])
def test_replace_task_names_the_fields_that_it_changes(tmp_path, old, changed):
    texts = {"phase": ("reach", "lift"), "later": ("lift", "reach"), "echo": ("", TASK), "other": ("a", "b")}
    made = [e | {key: np.full(12, own[n]) for key, own in texts.items()} for n, e in enumerate(episodes(2))]
    episodio.convert(save(tmp_path / "a", made), tmp_path / "b", replace_task=f"{old}=grab", progress=False)
    notes = json.loads((tmp_path / "b/episodio.json").read_text())["notes"]
    assert sorted(note.split(": ")[1] for note in notes if "is now 'grab'" in note) == sorted(changed)


def test_a_field_that_follows_a_labelled_task_is_named(label, tmp_path):
    source = save(tmp_path / "a", [e | {"echo": np.full(12, TASK), "phase": np.full(12, "a")} for e in episodes(2)])
    assert [e["echo"][0] for e in label("episode,task\n0,new\n", source)] == ["new", TASK]
    notes = json.loads((tmp_path / "out/episodio.json").read_text())["notes"]
    assert {note.split(": ")[1] for note in notes if "set by --labels" in note} == {"task", "echo"}


def test_a_label_reaches_the_annotation_that_gr00t_trains_on(label, samples):
    (found,) = label("episode,task\n0,new\n", samples / "lerobot/gr00t_picknplace_v2.0", episodes=0, drop="*images*")
    assert (found.task, found["annotation.human.action.task_description"][0]) == ("new", "new")
    assert found["annotation.human.validity"][0] == "valid"


def test_the_index_that_pandas_saves_is_no_label(label):
    found = label(",episode,task\n0,1,place\n1,0,reach\n", episodes="0,1")
    assert [(episode.task, dict(episode.attributes)) for episode in found] == [("reach", {}), ("place", {})]
