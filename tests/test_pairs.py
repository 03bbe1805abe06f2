"""Every reader against every writer: each value arrives intact, or the loss report names its field.

The judge here shares nothing with `episodio diff`. It ignores names, and looks for each series of values in the whole
of the output's episode, which works because no two generated values are alike.
"""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from support.episodes import make_episodes, save_dreamer_episodes, save_episodes
from support.foreign_sources import BUILDERS
from support.frames import frame_numbers

import episodio
from episodio.engine.discovery import open_sources
from episodio.engine.manifests import manifest_path
from episodio.formats.registry import all_formats, writer_for
from episodio.model.schema import ACTION_SIDE, FLAGS, Role
from episodio.options.base import declared
from episodio.options.io import WriteOptions

WRITERS = [name for name, format in all_formats().items() if format.writer]
SEEDS = {"N rows": save_episodes, "N+1 rows": save_dreamer_episodes}
SOURCES = [(name, seed) for name in WRITERS for seed in SEEDS]
SOURCES += [(name, "its own recorder") for name in all_formats() if name not in (*WRITERS, "mapped")]
REAL_ROWS = {"transitions": slice(None), "final-row": slice(None, -1), "arrival": slice(1, None)}


def load(path):
    """Plain arrays in which row t belongs to step t, whatever the format's alignment."""
    (view,) = open_sources([path], {})
    real, episodes = REAL_ROWS[view.schema.alignment], []
    for episode in view:
        steps, series = len(range(len(episode))[real]), {}
        for key, spec in view.schema.fields.items():
            values = np.asarray(episode.columns[key])
            values = np.moveaxis(values, 1, -1) if spec.image == "chw" else values
            series[key] = values[real] if spec.role in ACTION_SIDE else values
        for key, value in episode.attributes.items():
            series[key] = np.array([value] * steps)
        episodes.append(SimpleNamespace(series=series, steps=steps, split=episode.split, ending=episode.ending))
    return SimpleNamespace(episodes=episodes, schema=view.schema)


def convert(source, folder, format, **options):
    is_one_file = writer_for(format)(folder / "out", WriteOptions()).is_one_file
    output = folder / ("out.hdf5" if is_one_file else "out")
    fps = open_sources([source], {})[0].schema.fps or 10
    options |= {"to": format, "fps": fps, "progress": False, "workers": 1}
    if "video_codec" in declared(all_formats()[format].write_options) and not options.get("lossless"):
        options["video_codec"] = "h264"  # For speed.
    try:
        return output, episodio.convert(source, output, **options).losses
    except episodio.EpisodioError as error:
        if "--task" not in str(error):
            raise
        return output, episodio.convert(source, output, task="given by hand", **options).losses


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    @cache
    def seeded(seed):
        return SEEDS[seed](tmp_path_factory.mktemp("seed") / "episodes")

    @cache
    def build(format, seed):
        if seed in SEEDS:
            path = convert(seeded(seed), tmp_path_factory.mktemp("source"), format)[0] if format else seeded(seed)
        else:
            assert format in BUILDERS, f"{format} has no writer, so support/foreign_sources.py must build a sample"
            path = BUILDERS[format](tmp_path_factory.mktemp("source") / "recorded")
        return path, load(path)

    return build


def closeness(values, candidate):
    """How the start of `candidate` holds these rows: "intact", "rounded", "lossy", or None."""
    rows, others = values.reshape(len(values), -1), candidate[: len(values)]
    if len(others) < len(values) or (values.dtype.kind in "OU") != (candidate.dtype.kind in "OU"):
        return None
    width, others = rows.shape[1], others.reshape(len(values), -1)
    is_image = max(values.ndim, candidate.ndim) > 2
    for start in range(others.shape[1] - width + 1) if not is_image else [0] * (others.shape[1] == width):
        part = others[:, start : start + width]
        if np.array_equal(rows, part):
            return "intact"
        if part.dtype == np.float32 and rows.dtype.kind in "fi" and np.array_equal(rows.astype(np.float32), part):
            return "rounded"
    if values.shape[3:] == (3,) and values.shape[1:] == candidate.shape[1:]:
        return "lossy" if frame_numbers(values) == frame_numbers(candidate[: len(values)]) else None
    return None


def best(values, candidates):
    found = {closeness(values, candidate) for candidate in candidates}
    return next((grade for grade in ("intact", "rounded", "lossy") if grade in found), None)


def unreported(before, after, losses):
    """Whatever changed between two loaded datasets without a word in the report."""

    def said(kind, key, *words):
        heads = [line for line in losses if line.startswith(f"{kind}: {key}: ")]
        return any(word in line for line in heads for word in words)

    if [e.steps for e in before.episodes] != [e.steps for e in after.episodes]:
        return ["the episodes' lengths changed"]
    faults = set()
    specs = {**before.schema.fields, **before.schema.attributes}
    later = after.schema.with_role(Role.NEXT_OBSERVATION)
    for old, new in zip(before.episodes, after.episodes, strict=True):
        for key, values in old.series.items():
            role, candidates = specs[key].role, list(new.series.values())
            if role in FLAGS:
                continue
            if role is Role.NEXT_OBSERVATION:
                candidates += [series[1:] for series in candidates]
            grade = best(values[: old.steps], candidates)
            words = {None: ["dropped"], "rounded": ["float32"], "lossy": ["JPEG", "video", "lossy"]}.get(grade)
            if words and not said("loss", key, *words):
                faults.add(f"{key} is {grade or 'missing or wrong'}")
            if grade and len(values) > old.steps and len(set(map(str, values[-2:]))) > 1:
                has_final = best(values, candidates) or best(values[1:], [new.series[key] for key in later])
                if not (has_final or said("loss", key, "last action")):
                    faults.add(f"{key} lost its final value")
    return sorted(faults) + unannounced(before, after, losses)


def unannounced(before, after, losses):
    invented = "\n".join(line for line in losses if line.startswith("invented: "))
    faults = []
    for role in (Role.REWARD, Role.ACTION, Role.DISCOUNT):
        if after.schema.key_of(role) and not before.schema.key_of(role) and role not in invented:
            faults.append(f"a {role} was invented")
    has_final = before.schema.alignment != "transitions" or before.schema.key_of(Role.NEXT_OBSERVATION)
    if after.schema.alignment != "transitions" and not has_final and "repeated" not in invented:
        faults.append("a final observation was invented")
    return faults


def converted_or_refused(path, before, folder, target, **options):
    """A target may refuse only for want of something that the source really lacks."""
    try:
        return convert(path, folder, target, **options)
    except episodio.DataError as error:
        observed = before.schema.with_role(Role.OBSERVATION).values()
        lacks = {
            "needs a camera": not any(spec.image for spec in observed),
            "needs an action": not before.schema.key_of(Role.ACTION),
        }
        assert any(is_lacking and need in str(error) for need, is_lacking in lacks.items()), error
        assert not list(folder.glob("out*"))
        return None, []


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize(("format", "seed"), SOURCES)
def test_each_value_is_intact_or_reported(source, tmp_path, format, seed, target):
    path, before = source(format, seed)
    output, losses = converted_or_refused(path, before, tmp_path, target, verify=True)
    if output:
        after = load(output)
        assert unreported(before, after, losses) == []
        assert [(e.split, e.ending) for e in after.episodes] == [(e.split, e.ending) for e in before.episodes]
        assert episodio.diff(path, output, progress=False, workers=1)["differences"] == []


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_values_need_no_manifest(source, tmp_path, seed, target):
    """Other loaders never see it."""
    path, before = source(None, seed)
    output, losses = convert(path, tmp_path, target)
    after = load(output)
    assert unreported(before, after, losses) == []
    assert [(e.split, e.ending) for e in after.episodes] == [(e.split, e.ending) for e in before.episodes]
    assert episodio.diff(output, path, progress=False)["differences"] == []
    assert episodio.check(output, progress=False)["errors"] == 0
    manifest_path(output).unlink()
    assert unreported(before, load(output), losses) == []


@pytest.mark.parametrize("target", WRITERS)
@pytest.mark.parametrize("seed", SEEDS)
def test_lossless_loses_nothing_or_refuses(source, tmp_path, seed, target):
    path, before = source(None, seed)
    try:
        output, losses = convert(path, tmp_path, target, lossless=True, verify=True)
    except episodio.DataError as error:
        assert "--lossless cannot be met" in str(error)
        named = {key for keys in re.findall(r"loss: (.*?): ", str(error)) for key in keys.split(", ")}
        assert named & before.schema.fields.keys()
    else:
        assert unreported(before, load(output), [line for line in losses if line.startswith("invented")]) == []


def test_the_seed_is_read_as_generated(source):
    for read, made in zip(source(None, "N rows")[1].episodes, make_episodes(), strict=True):
        assert {key: values.tolist() for key, values in read.series.items()} == {k: v.tolist() for k, v in made.items()}


@pytest.mark.parametrize(
    ("key", "spoil"),
    [
        ("reward", np.zeros_like),
        ("action/arm", lambda values: np.roll(values, 1, axis=0)),
        ("observation/wrist", lambda values: np.roll(values, 1, axis=0)),
        ("observation/image", lambda values: values // 2 * 2),
        ("observation/depth", lambda values: values >> 8 << 8),
        ("observation/joints/velocity", np.float32),
        ("language_instruction", lambda values: np.full(len(values), "")),
    ],
)
def test_the_judge_notices(source, tmp_path, key, spoil):
    spoiled = save_episodes(tmp_path, [episode | {key: spoil(episode[key])} for episode in make_episodes()])
    (fault,) = unreported(source(None, "N rows")[1], load(spoiled), [])
    assert fault.startswith(key)
