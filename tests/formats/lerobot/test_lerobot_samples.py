"""Public datasets."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.videos import packets, read_video

import episodio
from episodio import DataError, UsageError

MISSING_CAMERA = "observation.images.egoview"


def videos(root):
    return sorted(root.glob("videos/**/*.mp4"))


@pytest.mark.parametrize("name", ["unitree_g1_v2.1", "unitree_g1_v3.0", "gr00t_picknplace_v2.0"])
def test_lerobot_samples_convert(samples, convert, read, name):
    source, options = samples / "lerobot" / name, {}
    if name.startswith("gr00t"):
        for to in ("lerobot", "rlds"):
            with pytest.raises(DataError, match=f"{MISSING_CAMERA}: the video file is missing"):
                convert(source, to)
        options = {"drop": [MISSING_CAMERA]}
    for to in ("lerobot", "lerobot-v2"):
        output, losses = convert(source, to, **options)
        assert packets(*videos(output)) == packets(*videos(source)) and not losses
    episode = read(convert(source, "rlds", episodes="1", stride=50, **options)[0]).read(0)
    assert np.array_equal(episode.columns["action"], np.asarray(read(source).read(1).columns["action"], "f4")[::50])
    assert episode.columns["language_instruction"][0].lower().startswith("pick")


def stored_columns(root):
    return pq.read_table(sorted(root.glob("data/*/*.parquet"))).to_pydict()


@pytest.mark.parametrize("name", ["so101_v3.0", "unitree_g1_v2.1", "unitree_g1_v3.0", "gr00t_picknplace_v2.0"])
def test_a_copy_has_the_rows_and_declarations_of_its_sample(samples, convert, read, name):
    source, is_gr00t = samples / "lerobot" / name, name.startswith("gr00t")
    dropped = [MISSING_CAMERA] * is_gr00t
    output, _ = convert(source, read(source).schema.format, drop=dropped)
    theirs, ours = stored_columns(source), stored_columns(output)
    if is_gr00t:  # Its times are off the grid.
        ours["timestamp"] = ours["source.timestamp"]
        assert "warning: timestamp: is written as" in episodio.convert(source, "-", drop=dropped, dry_run=True).plan
    assert {key: ours[key] for key in theirs} == theirs
    before, after = (json.loads((root / "meta/info.json").read_text())["features"] for root in (source, output))
    for key in before.keys() - {*dropped, *["timestamp"] * is_gr00t}:
        assert after[key] == {"names": None} | before[key]
    assert not [finding for finding in episodio.check(source)["findings"] if finding["kind"] == "bookkeeping"]


def test_our_frames_are_those_of_a_plain_decode(samples, read):
    root = samples / "lerobot/gr00t_picknplace_v2.0"
    column = read(root).read(4).columns["observation.images.ego_view"]
    assert np.array_equal(column[::37], read_video(videos(root)[4])[::37])


def test_statistics_agree_with_lerobots(samples, convert):
    theirs = json.loads((samples / "lerobot/unitree_g1_v3.0/meta/stats.json").read_text())
    ours = json.loads((convert(samples / "lerobot/unitree_g1_v2.1")[0] / "meta/stats.json").read_text())
    for key, tolerance in (("action", 1e-4), ("observation.images.cam_high", 0.02)):
        for name in ("mean", "std"):
            assert np.array(ours[key][name]) == pytest.approx(np.array(theirs[key][name]), abs=tolerance)


OTHERS = [
    "bair",
    "d4rl/door-human-v0.hdf5",
    "diffusion-policy/pusht_first5.zarr",
    "dreamer/walker_walk",
    "drqv2/coffee-push",
    "frames",
    "rlds/octo_bridge_debug",
    "robomimic/isaaclab_snake.hdf5",
]


@pytest.mark.parametrize("name", OTHERS)
def test_other_samples_convert_once_they_have_a_frame_rate(samples, convert, read, name):
    try:
        output, _ = convert(samples / name, episodes="0", verify=True)
    except UsageError as error:
        assert "--fps" in str(error)
        output, _ = convert(samples / name, episodes="0", verify=True, fps=10)
    keys = read(output).schema.fields
    assert any(key == "observation.state" or key.startswith("observation.image") for key in keys)
    assert "action" in keys or name == "frames"


def test_schemas_without_shards_name_what_they_lack(samples, convert):
    sources = sorted(samples.glob("rlds/meta_*"))
    assert sources
    for source in sources:
        with pytest.raises(DataError, match=r"missing|no episodes"):
            convert(source, fps=10)
