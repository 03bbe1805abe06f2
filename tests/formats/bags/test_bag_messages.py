import json
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support.bags import MS, START, array, at, joints, jpeg, mapping_file, one_field, opened, stamp, write_bag
from support.frames import frame_numbers, numbered_frame

import episodio

RANDOM = np.random.default_rng(0)
RGBA = RANDOM.integers(256, size=(6, 8, 4), dtype=np.uint8)
DEPTH = RANDOM.integers(65536, size=(6, 8), dtype=np.uint16) * (RANDOM.random((6, 8)) < 0.7)


def raw_image(tmp_path, encoding, stored, height=6, **fields):
    rows = [row.tobytes() + b"\xff" * 6 for row in stored]
    fields |= {"height": height, "width": 8, "step": len(rows[0]), "data": b"".join(rows)}
    bag = write_bag(tmp_path / "take", [at(0, "/image", "sensor_msgs/Image", encoding=encoding, **fields)])
    return one_field(bag, topic="/image")[0]


@pytest.mark.parametrize(
    ("encoding", "stored", "expected"),
    [
        ("rgb8", RGBA[..., :3], RGBA[..., :3]),
        ("bgr8", RGBA[..., 2::-1], RGBA[..., :3]),
        ("rgba8", RGBA, RGBA),
        ("bgra8", RGBA[..., [2, 1, 0, 3]], RGBA),
        ("mono8", RGBA[..., 0], RGBA[..., 0]),
        ("mono16", DEPTH, DEPTH),
        ("16UC1", DEPTH.astype(">u2"), DEPTH),
        ("32FC1", np.float32(DEPTH / 7), np.float32(DEPTH / 7)),
    ],
)
def test_raw_images_obey_their_step_and_byte_order(encoding, stored, expected, tmp_path):
    pixels = raw_image(tmp_path, encoding, stored, is_bigendian=stored.dtype.byteorder == ">")
    np.testing.assert_array_equal(pixels, expected, strict=True)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer(pattern, tmp_path):
    tile = np.uint8([{"r": 200, "g": 100, "b": 30}[colour] for colour in pattern]).reshape(2, 2)
    assert (raw_image(tmp_path, f"bayer_{pattern}8", np.tile(tile, (3, 4))) == (200, 100, 30)).all()


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("yuv422", [[90, 81, 240, 81] * 4] * 6),
        ("yuv422_yuy2", [[81, 90, 81, 240] * 4] * 6),
        ("nv21", [[81] * 8] * 6 + [[240, 90] * 4] * 3),
    ],
)
def test_red_in_yuv(encoding, rows, tmp_path):
    assert np.abs(raw_image(tmp_path, encoding, np.uint8(rows)) - np.array([255, 0, 0])).max() < 3


def test_an_image_that_is_too_short_is_refused(tmp_path):
    with pytest.raises(episodio.DataError, match=r"message 0 on /image.*not 7 rows"):
        raw_image(tmp_path, "mono8", RGBA[..., 0], height=7)


def png(pixels):
    """Unlike any that Episodio would encode."""
    return cv2.imencode(".png", pixels, [cv2.IMWRITE_PNG_COMPRESSION, 0])[1].tobytes()


def rvl(depth):
    numbers, pixels, previous = [], depth.ravel().tolist(), 0
    while pixels:
        zeros = next((at for at, pixel in enumerate(pixels) if pixel), len(pixels))
        others = next((at for at, pixel in enumerate(pixels[zeros:]) if not pixel), len(pixels) - zeros)
        numbers += [zeros, others]
        for pixel in np.uint16(pixels[zeros : zeros + others]).view(np.int16).tolist():  # As C's short.
            numbers.append(2 * (pixel - previous) if pixel >= previous else 2 * (previous - pixel) - 1)
            previous = pixel
        pixels = pixels[zeros + others :]
    text = ""
    for number in numbers:
        *more, last = reversed(f"{number:o}")
        text += "".join(f"{int(digit) + 8:x}" for digit in more) + last
    words = [int(text[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(text), 8)]
    return struct.pack(f"<{2 + len(words)}I", *depth.shape[::-1], *words)


@pytest.mark.parametrize("codec", ["png", "rvl", ""])
@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_compressed_depth_is_exact(encoding, codec, tmp_path):
    data = struct.pack("<iff", 0, 10100, -1009) + (rvl(DEPTH) if codec == "rvl" else png(DEPTH))
    format = f"{encoding}; compressedDepth {codec}".strip()
    bag = write_bag(tmp_path / "take", [at(0, "/d", "sensor_msgs/CompressedImage", format=format, data=data)])
    inverse = np.where(DEPTH, np.float32(10100) / (np.float32(DEPTH) + np.float32(1009)), np.float32("nan"))
    dataset = opened(bag, 'fps = 10\n[fields]\n"observation/range" = { topic = "/d" }')
    is_copied = encoding == "16UC1" and codec != "rvl"
    for format in ("rlds", "lerobot"):
        episodio.convert(dataset, tmp_path / format, to=format, verify=True)
        episode = episodio.open(tmp_path / format)[0]
        pixels = episode[next(key for key in episode if "range" in key)].squeeze()
        np.testing.assert_array_equal(pixels, DEPTH if encoding == "16UC1" else inverse, strict=True)
    assert (data[12:] in next((tmp_path / "rlds").rglob("*.tfrecord*")).read_bytes()) == is_copied


def test_jpeg_is_copied_from_within_a_custom_type(tmp_path):
    eyes = [at(n * 100, "/eyes", "lab/Eyes", left={"format": "png", "data": jpeg(n)}) for n in range(3)]
    dataset = opened(
        write_bag(tmp_path / "take", eyes), 'fps = 10\n[fields]\nimage = { topic = "/eyes", path = "left" }'
    )
    episodio.convert(dataset, tmp_path / "out", to="rlds")
    stored = next((tmp_path / "out").rglob("*.tfrecord*")).read_bytes()
    assert all(jpeg(n) in stored for n in range(3))


def packets(encoder, count=14, **options):
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height, context.pix_fmt, context.time_base = 128, 96, "yuv420p", Fraction(1, 10)
    own = {
        "libx264": {"x264-params": "scenecut=0"},
        "libx265": {"x265-params": "log-level=none:scenecut=0:bframes=0:open-gop=0:pools=none"},
        "libsvtav1": {"svtav1-params": "pred-struct=1:lp=1", "preset": "12"},
    }
    context.options = {"g": "5", "bf": "0", "threads": "1", "crf": "20", **own.get(encoder, {}), **options}
    found = []
    for number in range(count):
        frame = av.VideoFrame.from_ndarray(numbered_frame(number, 96, 128), "rgb24").reformat(format="yuv420p")
        frame.pts = number
        found += context.encode(frame)
    return [*found, *context.encode(None)]


def foxglove_video(payloads, format):
    kind = "foxglove_msgs/CompressedVideo"
    return [at(n * 100, "/video", kind, format=format, data=bytes(data)) for n, data in enumerate(payloads)]


@pytest.mark.parametrize(
    ("encoder", "format"), [("libx264", "h264"), ("libx265", "h265"), ("libvpx-vp9", "vp9"), ("libsvtav1", "av1")]
)
def test_video_starts_at_its_first_keyframe_and_is_read_in_any_order(encoder, format, tmp_path):
    bag = write_bag(tmp_path / "take", foxglove_video(packets(encoder), format)[2:], "db3-humble")
    episode = opened(bag, 'clock = "image"\n[fields]\nimage = { topic = "/video" }')[0]
    assert frame_numbers(episode["image", [7, 1, 8, 8, 0]]) == [12, 6, 13, 13, 5]
    assert frame_numbers(episode["image"]) == list(range(5, 14))
    assert frame_numbers(one_field(bag, "fps = 2.5", topic="/video")) == [5, 9, 13]


def test_ffmpeg_packets(tmp_path, cli):
    kind, encoding = "ffmpeg_image_transport_msgs/FFMPEGPacket", "h264;yuv420p;bgr8;rgb8"
    messages = [
        at(p.pts * 100, "/video", kind, encoding=encoding, pts=p.pts, data=bytes(p)) for p in packets("libx264")
    ]
    mapping = mapping_file(tmp_path, 'fps = 10\n[fields]\n"observation/image" = { topic = "/video" }')
    bag = write_bag(tmp_path / "take", messages[1:], "bag")
    said = cli("convert", bag, "--map", mapping, "-o", tmp_path / "out", "--to", "lerobot", "--verify").err
    assert "before the first keyframe" in said
    assert frame_numbers(episodio.open(tmp_path / "out")[0]["observation.images.image"]) == list(range(5, 14))


def test_video_whose_parameters_come_once_in_a_message_of_their_own(tmp_path):
    first, *later = map(bytes, packets("libx264"))
    parameters = first[: first.index(b"\0\0\1\x65")]
    later = [data[max(0, data.find(b"\0\0\1\x65")) :] for data in later]
    bag = write_bag(tmp_path / "take", foxglove_video([parameters, first[len(parameters) :], *later], "h264"))
    episode = opened(bag, 'clock = "image"\n[fields]\nimage = { topic = "/video" }')[0]
    assert (episode.length, frame_numbers(episode["image", [12]])) == (14, [12])


def test_video_with_b_frames_is_refused(tmp_path):
    found = packets("libx264", bf="2", **{"x264-params": "b-adapt=0:scenecut=0"})
    with pytest.raises(episodio.DataError, match="B-frames"):
        one_field(write_bag(tmp_path / "take", foxglove_video(found, "h264")), "fps = 3", topic="/video")


def test_a_lost_packet_is_reported(tmp_path, cli):
    messages = foxglove_video(packets("libx264", g="20"), "h264")
    mapping = mapping_file(tmp_path, 'fps = 10\n[fields]\nimage = { topic = "/video" }')
    for name, kept in (("whole", messages), ("holed", messages[:6] + messages[7:])):
        said = cli("convert", write_bag(tmp_path / name, kept), "--map", mapping, "-o", tmp_path / name, "--to", "npz")
        assert ("if packets were lost" in said.err) == (name == "holed")


def test_publishers_that_share_a_topic(tmp_path):
    arm = [joints(ms, b=ms + 0.5, a=ms) for ms in range(0, 1000, 10)]
    gripper = [joints(ms, finger=ms) for ms in range(25, 1000, 50)]
    bag = write_bag(tmp_path / "take", arm + gripper)
    expected = [[tick - 5, tick, tick - 4.5] for tick in range(25, 976, 100)]
    assert one_field(bag, topic="/joint_states", names=["a", "finger", "b"]).tolist() == expected
    assert one_field(bag, topic="/joint_states").shape == (10, 3)


def test_a_stray_message_that_the_first_look_misses(tmp_path, cli):
    messages = [joints(ms, a=ms) for ms in range(2600)] + [joints(2300, other=-1)]
    bag = write_bag(tmp_path / "take", messages)
    assert one_field(bag, topic="/joint_states", names=["a"])[:, 0].tolist() == list(range(0, 2600, 100))
    mapping = mapping_file(tmp_path, 'fps = 10\n[fields]\nstate = { topic = "/joint_states" }')
    assert "also has other" in cli("convert", bag, "--map", mapping, "-o", tmp_path / "out", "--to", "npz").err


def test_a_joint_that_stops_is_not_filled_in(tmp_path):
    messages = [joints(ms, a=ms, **({} if 300 < ms < 700 else {"b": ms})) for ms in range(0, 1000, 10)]
    with pytest.raises(episodio.DataError, match=r"value \(b\) has a gap"):
        one_field(write_bag(tmp_path / "take", messages), topic="/joint_states", names=["a", "b"])


def test_empty_arrays_and_nan(tmp_path):
    kind = "sensor_msgs/JointState"
    messages = [
        at(ms, "/j", kind, name=["a"], position=[ms], effort=[np.nan] * (ms != 100)) for ms in range(0, 300, 50)
    ]
    bag = write_bag(tmp_path / "take", [*messages, at(0, "/nameless", kind, position=[1, 2])])
    assert np.isnan(one_field(bag, topic="/j", path="effort")).tolist() == [[True]] * 3
    assert one_field(bag, topic="/nameless", names=["a", "b"]).tolist() == [[1, 2]]
    with pytest.raises(episodio.UsageError, match="velocity on /j holds no numbers"):
        one_field(bag, topic="/j", path="velocity")


def test_a_trajectory_gives_its_first_point_by_name(tmp_path):
    def command(ms, names, *points):
        points = [{"positions": point} for point in points]
        return at(ms, "/c", "trajectory_msgs/JointTrajectory", joint_names=list(names), points=points)

    bag = write_bag(
        tmp_path / "take", [command(0, "ab", [1, 2], [9, 9]), command(90, "ab"), command(200, "ba", [4, 3])]
    )
    assert one_field(bag, topic="/c").tolist() == [[1, 2], [1, 2], [3, 4]]


def test_poses_are_flattened_and_turn_by_the_shorter_arc(tmp_path):
    def odometry(ms, **orientation):
        return at(ms, "/odom", "nav_msgs/Odometry", pose={"pose": {"position": {"x": ms}, "orientation": orientation}})

    bag = write_bag(tmp_path / "take", [odometry(0, w=1), odometry(200, z=-(0.5**0.5), w=-(0.5**0.5))])
    halfway = one_field(bag, topic="/odom", path="pose.pose", sync="linear")[1]
    np.testing.assert_allclose(halfway, [100, 0, 0, 0, 0, np.sin(np.pi / 8), np.cos(np.pi / 8)])
    episodio.convert(opened(bag, 'fps = 10\n[fields]\naction = { topic = "/odom" }'), tmp_path / "out", to="lerobot")
    names = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]["action"]["names"]
    assert (len(names), names[2:4]) == (13, ["pose.pose.position.z", "pose.pose.orientation.x"])


def test_a_list_that_changes_its_length_is_an_error(tmp_path):
    bag = write_bag(tmp_path / "take", [array(0, "/a", 1, 2), array(100, "/a", 3)])
    with pytest.raises(episodio.DataError, match=r"message 1 on /a.*has 1 values, but 2"):
        one_field(bag, topic="/a")
    assert one_field(bag, topic="/a", path="data[0]").tolist() == [1, 3]


def test_a_type_that_changes_between_bags_is_not_cast(tmp_path):
    for name in ("Float32", "Float64"):
        write_bag(tmp_path / "raw" / name, [at(0, "/x", f"std_msgs/{name}", data=0.1)])
    with pytest.raises(episodio.DataError, match="another type"):
        opened(tmp_path / "raw", 'fps = 10\n[fields]\nx = { topic = "/x" }')[1]


def matrix(pose):
    x, y, z, w = pose[3:]
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.block([[np.eye(3) + 2 * w * skew + 2 * skew @ skew, np.reshape(pose[:3], (3, 1))], [np.eye(4)[3:]]])


@pytest.mark.parametrize("time", ["log", "header"])
def test_a_pose_goes_through_the_tree(time, tmp_path):
    random, poses = np.random.default_rng(1), {}

    def transform(ms, topic, parent, child):
        turn = random.normal(size=4)
        pose = poses[child, ms] = np.r_[random.normal(size=3), turn / np.linalg.norm(turn)]
        parts = {
            "translation": dict(zip("xyz", pose, strict=False)),
            "rotation": dict(zip("xyzw", pose[3:], strict=True)),
        }
        header = {"frame_id": parent, "stamp": stamp(0 if "static" in topic else START + ms * MS)}
        one = {"header": header, "child_frame_id": child, "transform": parts}
        return at(ms, topic, "tf2_msgs/TFMessage", transforms=[one])

    messages = [transform(150, "/tf_static", "wrist", "tool"), transform(151, "/tf_static", "/base", "camera")]
    messages += [transform(ms, "/tf", "base", "arm") for ms in range(0, 400, 20)]
    messages += [transform(ms, "/tf", "arm", "wrist") for ms in range(5, 400, 50)]
    bag = write_bag(tmp_path / "take", messages)
    found = one_field(bag, topic="/tf", frame="tool", parent="camera", time=time)
    for pose, tick in zip(found, range(5, 356, 100), strict=True):
        links = [matrix(poses[link]) for link in (("arm", tick - 5), ("wrist", tick), ("tool", 150))]
        expected = np.linalg.multi_dot([np.linalg.inv(matrix(poses["camera", 151])), *links])
        np.testing.assert_allclose(matrix(pose), expected, atol=1e-12)
    with pytest.raises(episodio.UsageError, match="Did you mean 'tool'"):
        one_field(bag, topic="/tf", frame="tool0", parent="base")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"topic": "/joint_state"}, "Did you mean '/joint_states'"),
        ({"path": "positions"}, "Choose from: header, name, position"),
        ({"path": "position.x"}, "has no field 'x'"),
        ({"path": "position[", "topic": "/a"}, "is no path"),
        ({"names": ["elbo"]}, "Did you mean 'elbow'"),
        ({"frame": "a"}, "are for transforms"),
        ({"topic": "/a", "time": "header"}, "have no stamp"),
        ({"topic": "/a", "names": ["x", "y"]}, "names has 2 names"),
    ],
)
def test_a_mistake_names_the_entry_and_what_there_is(keys, said, tmp_path):
    bag = write_bag(tmp_path / "take", [joints(0, elbow=1), array(0, "/a")])
    with pytest.raises(episodio.UsageError, match=f"entry 'value'.*{said}"):
        one_field(bag, **{"topic": "/joint_states", **keys})
