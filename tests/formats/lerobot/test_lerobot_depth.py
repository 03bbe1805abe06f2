"""Depth video that cannot be copied: cut, appended from images, or left as pictures by a killed recorder."""

import shutil

import numpy as np
import pytest
from PIL import Image
from support import lerobot_files as files
from support.lerobot_files import CAMERA, save_v2, v2_video
from support.videos import write_video

import episodio
from episodio import DataError

LINEAR = {"video.depth_min": 1.0, "video.depth_max": 9.19, "video.use_log": False}  # Code n is 1000 + 2n mm.


def recording(root, first=0, scale=LINEAR):
    """Two episodes of six steps. Every pixel has another code, and the first is the step's number."""
    save_v2(root, (6, 6), first=first)
    for episode in range(2):
        codes = np.arange(48 * 64).reshape(48, 64) + np.arange(6)[:, None, None] + first + 6 * episode
        film(v2_video(root, episode), codes)
    info = scale | {"is_depth_map": True, "video.codec": "hevc", "video.pix_fmt": "gray12le"}
    files.edit_info(root, lambda own: own["features"][CAMERA].update(shape=[48, 64, 1], info=info))
    return root


def film(path, codes):
    write_video(path, codes.astype(np.uint16), 30, "libx265", "gray12le", x265_params="lossless=1:log-level=none")


def depths(root):
    return [episode[CAMERA] for episode in episodio.open(root)]


def is_video(root):
    return files.read_info(root)["features"][CAMERA]["dtype"] == "video"


@pytest.mark.parametrize("scale", [LINEAR, {}, {"depth_unit": "m"}, {"video.depth_max": 0.5}])
def test_a_trim_keeps_it_a_video_and_exact(tmp_path, convert, scale):
    source = recording(tmp_path / "a", scale=scale)
    output, losses = convert(source, trim="1:-2", lossless=True)
    assert is_video(output) and not losses
    np.testing.assert_equal(depths(output), [own[1:-2] for own in depths(source)])


def test_trimmed_episodes_are_appended_exactly(tmp_path, convert):
    output, _ = convert(recording(tmp_path / "a"))
    result = episodio.convert(recording(tmp_path / "b", 100), output, append=True, trim="3:", verify=True)
    assert is_video(output) and not result.losses
    firsts = [own[:, 0, 0, 0].tolist() for own in depths(output)]
    assert firsts[1:] == [[1012, 1014, 1016, 1018, 1020, 1022], [1206, 1208, 1210], [1218, 1220, 1222]]


@pytest.mark.parametrize("images", ["frames", None])
def test_depth_on_another_scale_is_rounded_and_clipped_to_the_destinations(tmp_path, convert, images):
    output, _ = convert(recording(tmp_path / "a"))
    source, _ = convert(recording(tmp_path / "b", 100, {"video.depth_max": 30.0}), images=images)
    with pytest.raises(DataError, match="--lossless cannot be met"):
        episodio.convert(source, output, append=True, lossless=True)
    (loss,) = episodio.convert(source, output, append=True).losses
    assert "clips to 1.0 to 9.19 m" in loss
    given = np.array(depths(source), int)
    assert given.min() < 1000 and given.max() > 9190
    assert np.abs(depths(output)[2:] - given.clip(1000, 9190)).max() == 1


def test_repair_joins_depth_pictures_to_the_video(tmp_path, convert):
    root, _ = convert(recording(tmp_path / "a"))
    shutil.rmtree(root / "meta/episodes")
    shutil.copy(v2_video(tmp_path / "a", 0), files.v3_video(root))
    files.edit_info(root, lambda info: info.update(total_episodes=1, total_frames=6))
    (folder := root / "images" / CAMERA / "episode-000001").mkdir(parents=True)
    for step in range(6):
        Image.fromarray(np.full((48, 64), 2000 + 10 * step, np.uint16)).save(folder / f"frame-{step:06d}.tiff")
    result = episodio.repair(root, tmp_path / "b", progress=False)
    assert result.saved == [0, 1] and is_video(tmp_path / "b") and "4096 levels" in result.losses[0]
    assert depths(result.output)[1][:, 5, 5, 0].tolist() == [2000, 2010, 2020, 2030, 2040, 2050]


@pytest.mark.conformance
def test_lerobot_loads_trimmed_depth_as_it_loads_its_own(tmp_path, oracle):
    call, random = oracle("lerobot"), np.random.default_rng(0)
    axes = ["height", "width", "channels"]
    features = {CAMERA: {"dtype": "video", "shape": (48, 64, 1), "names": axes, "info": {"is_depth_map": True}}}
    loaded = []
    for name in "ab":
        episode = {CAMERA: random.integers(0, 12000, (6, 48, 64, 1), np.uint16), "task": [name] * 6}
        call("with_lerobot.write", tmp_path / name, 10, features, [episode])
        loaded.append([row[CAMERA] for row in call("with_lerobot.read", tmp_path / name)[0]])
    episodio.convert(tmp_path / "b", tmp_path / "a", append=True, trim="1:-2")
    shutil.rmtree(tmp_path / "a-cache", ignore_errors=True)
    found = [row[CAMERA] for row in call("with_lerobot.read", tmp_path / "a")[0]]
    np.testing.assert_equal(found, loaded[0] + loaded[1][1:-2])
