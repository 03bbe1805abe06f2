import av
import numpy as np
import pytest
from PIL import Image, ImageSequence
from support.episodes import make_episode, save_episodes
from support.frames import frame_number, numbered_frame, numbered_frames

import episodio
from episodio.model.episode import EpisodeData
from episodio.model.schema import Field
from episodio.viewer.episode import Camera

LEFT, TOP, GAP = 8, 30, 8


@pytest.fixture
def source(tmp_path):
    return save_episodes(tmp_path / "episodes")


def frames_of(path):
    if path.suffix == ".mp4":
        with av.open(str(path)) as video:
            return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    with Image.open(path) as image:
        return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


def panel(image, column, width, height, top=TOP):
    return image[top : top + height, LEFT + column * (width + GAP) :][:, :width]


@pytest.mark.parametrize(("name", "size"), [("x.gif", (256, 192)), ("x.mp4", (384, 288))])
def test_a_film_has_the_chosen_episodes_with_cameras_side_by_side(cli, source, tmp_path, name, size):
    cli("preview", source, "-o", tmp_path / name, "--episodes", "3,0")
    frames = frames_of(tmp_path / name)
    expected = [3 * 64 + step for step in range(3)] + list(range(5))
    assert [frame_number(panel(frame, 0, *size)) for frame in frames] == expected
    assert [frame_number(panel(frame, 1, *size)) - 2048 for frame in frames] == expected
    depth = panel(frames[0], 2, *size).astype(int)
    near, far = depth[size[1] // 8, 50], depth[-size[1] // 8, 50]
    assert near[2] > near[0] + 50 and far[0] > far[2] + 50


def test_the_rate(source, tmp_path):
    with av.open(str(episodio.preview(source, tmp_path / "x.mp4", episodes=0, fps=12.5))) as video:
        assert video.streams.video[0].average_rate == 12.5
        assert video.streams.video[0].format.name == "yuv420p"
    with Image.open(episodio.preview(source, tmp_path / "x.gif", episodes=0, fps=4)) as gif:
        assert gif.info["duration"] == 250


def test_a_contact_sheet_runs_from_the_first_frame_to_the_last(source, tmp_path):
    (sheet,) = frames_of(episodio.preview(source, tmp_path / "x.PNG", top=1))
    first, second = ([frame_number(panel(sheet, at, 171, 128, top)) for at in range(8)] for top in (TOP, TOP + 184))
    assert first == [4 * 64 + step for step in (0, 2, 3, 5, 6, 8, 9, 11)]
    assert second == [2048 + number for number in first]


def test_a_long_gif_is_thinned_and_says_so(cli, tmp_path):
    source = save_episodes(tmp_path / "long", [{"image": numbered_frames(range(400), 16, 16)}])
    assert "one step in 2" in cli("preview", source, "-o", tmp_path / "x.gif").err
    assert [frame_number(panel(f, 0, 192, 192)) for f in frames_of(tmp_path / "x.gif")] == [*range(0, 400, 2), 399]


@pytest.mark.parametrize("name", ["x.png", "x.gif", "x.mp4"])
def test_without_a_camera_there_are_plots(tmp_path, name):
    source = save_episodes(tmp_path / "states", [{"action": np.arange(6.0)[:, None], "reward": np.full(6, np.nan)}])
    frames = frames_of(episodio.preview(source, tmp_path / name))
    assert len(frames) == (1 if name == "x.png" else 6)
    plot = panel(frames[0], 0, 400, 200).astype(int)
    y, x = np.nonzero(plot[..., 2] - plot[..., 0] > 45)
    assert np.ptp(x) > 300 and np.corrcoef(x, y)[0, 1] < -0.99  # A rising line.


FRAME = numbered_frame(1234)


@pytest.mark.parametrize(
    ("frame", "layout"),
    [
        (FRAME / np.float32(255), "hwc"),
        (FRAME / 127.5 - 1, "hwc"),
        (FRAME.astype(np.float32), "hwc"),
        (np.dstack([FRAME, np.zeros_like(FRAME[..., 0])]), "hwc"),
        (FRAME.transpose(2, 0, 1), "chw"),
        (np.dstack([numbered_frame(7), numbered_frame(8), FRAME]).transpose(2, 0, 1), "chw"),
    ],
)
def test_every_kind_of_image_gives_the_same_colours(frame, layout):
    camera = Camera("image", Field(frame.dtype.name, frame.shape, image=layout), EpisodeData({"image": frame[None]}))
    assert np.array_equal(next(camera.frames(np.arange(1), (64, 48))), FRAME)


def test_grey_stays_grey_and_missing_depth_is_black():
    grey = FRAME[None, ..., 0]
    camera = Camera("camera", Field("uint8", (48, 64), image="hw"), EpisodeData({"camera": grey}))
    assert np.array_equal(next(camera.frames(np.arange(1), (64, 48))), np.dstack([grey[0]] * 3))
    metres = np.array([[[0, np.nan, np.inf, 1, 2]]], np.float32)
    camera = Camera("range", Field("float32", (1, 5), image="hw"), EpisodeData({"range": metres}))
    assert next(camera.frames(np.arange(1), (5, 1))).any(axis=2).tolist() == [[False, False, False, True, True]]


def test_any_text_can_be_a_caption(tmp_path):
    episode = {**make_episode(0, 1), "language_instruction": np.full(1, "拿起\n\x1b[2J" + "long " * 5000)}
    assert len(frames_of(episodio.preview(save_episodes(tmp_path / "text", [episode]), tmp_path / "x.gif"))) == 1


def test_a_camera_without_its_file_does_not_hide_the_others(cli, tmp_path):
    keys = ("observation/image", "observation/wrist", "action/arm")
    given = save_episodes(tmp_path / "given", [{key: make_episode(1, 3)[key] for key in keys}])
    episodio.convert(given, source := tmp_path / "videos", to="lerobot-v2", fps=10)
    next(source.glob("videos/*/*wrist/*.mp4")).unlink()
    assert "wrist" in cli("preview", source, "-o", tmp_path / "x.gif").err
    assert [frame_number(panel(frame, 0, 256, 192)) for frame in frames_of(tmp_path / "x.gif")] == [64, 65, 66]
    assert 'id="data-clip-0"' in episodio.report(source, tmp_path / "x.html").read_text(encoding="utf-8")
    next(source.glob("videos/*/*/*.mp4")).unlink()
    cli("preview", source, "-o", tmp_path / "y.gif", status=1)


def test_refusals_leave_no_file(cli, source, tmp_path):
    assert ".gif, .mp4 or .png" in cli("preview", source, "-o", tmp_path / "x.avi", status=2).err
    for fps in ("0", "nan"):
        assert "--fps" in cli("preview", source, "-o", tmp_path / "x.gif", "--fps", fps, status=2).err
    (source / "val" / "episode_4.npz").write_bytes(b"PK\3\4")
    for name in ("x.gif", "x.mp4", "x.png"):
        assert "episode_4.npz" in cli("preview", source, "-o", tmp_path / name, "--episodes", "3:5", status=1).err
    assert list(tmp_path.iterdir()) == [source]
