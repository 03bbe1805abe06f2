import shutil

import numpy as np
import pytest
from support.episodes import coded, save_episodes
from support.outputs import TARGETS, snapshot
from support.stores import CUT

import episodio
from episodio.cli.main import main
from episodio.engine.discovery import open_sources
from episodio.engine.plan import file_states
from episodio.storage import remote_file
from episodio.storage.files import locate
from episodio.storage.remote import forget_listings


def data_of(folder):
    """A manifest names its sources."""
    return {name: content for name, content in snapshot(folder).items() if not name.endswith("episodio.json")}


def small_episodes(first, count):
    steps = np.arange(3)
    return [
        {"observation": coded(1, n, steps, 2), "action": coded(2, n, steps, 2)} for n in range(first, first + count)
    ]


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Three datasets of two episodes, in sets/."""
    root = tmp_path_factory.mktemp("served")
    for number, name in enumerate("abc"):
        source = save_episodes(tmp_path_factory.mktemp("source"), small_episodes(2 * number, 2))
        episodio.convert(source, root / "sets" / name, to="rlds")
    return root


@pytest.fixture(scope="module")
def bulky(tmp_path_factory):
    random = np.random.default_rng(0)
    episodes = [
        {"image": random.integers(0, 256, (12, 64, 64, 3), np.uint8), "action": random.random((12, 4), np.float32)}
        for _ in range(12)
    ]
    return save_episodes(tmp_path_factory.mktemp("bulky"), episodes)


@pytest.mark.parametrize(
    ("target", "output"),
    [
        ("lerobot", "lerobot-v2"),
        ("lerobot-v2", "lerobot"),
        *((target, "npz") for target in ("lerobot", "rlds", "robomimic", "diffusion-policy", "npz")),
        ("rlds", "rlds"),
    ],
)
def test_a_conversion_downloads_each_byte_once(cli, store, bulky, tmp_path, monkeypatch, target, output):
    monkeypatch.setattr(remote_file, "_KEPT_BYTES", 200_000)  # Real datasets are larger than what a process keeps.
    monkeypatch.setattr(remote_file, "_MOST", 10_000)
    name, flags = TARGETS[target]
    quality = ["--video-codec", "h264", "--crf", 5] if "lerobot" in target else []
    cli("convert", bulky, "-o", tmp_path / "served" / "set" / name, *flags[:4], *quality)
    url = store.serve(tmp_path / "served")
    cli("convert", f"{url}/set", "-o", tmp_path / "far" / "data", "--to", output)
    total = sum(map(len, store.files().values()))
    assert 0.5 * total < store.sent <= 1.2 * total
    assert store.listings <= 2
    cli("convert", tmp_path / "served" / "set", "-o", tmp_path / "near" / "data", "--to", output)
    assert data_of(tmp_path / "far") == data_of(tmp_path / "near")


def test_other_processes_go_by_the_same_listing(cli, stores, bulky, tmp_path):
    cli("convert", bulky, "-o", tmp_path / "served" / "set", "--to", "rlds", "--shard-size", 3)
    hub, flags = stores["hf"], ["--to", "npz", "--engine", "processes", "--workers", 2]
    cli("convert", f"{hub.serve(tmp_path / 'served')}/set", "-o", tmp_path / "out", *flags)
    assert episodio.info(tmp_path / "out")["episodes"] == 12
    assert hub.listings <= 2
    assert hub.sent <= 1.2 * sum(map(len, hub.files().values()))


def test_a_single_file_is_read(cli, store, bulky, tmp_path):
    cli("convert", bulky, "-o", tmp_path / "served" / "data.hdf5", "--to", "robomimic")
    assert episodio.info(f"{store.serve(tmp_path / 'served')}/data.hdf5")["episodes"] == 12


def outcome(*arguments):
    return main([*map(str, arguments), "--to", "npz", "--workers", "1", "--quiet"])


@pytest.mark.parametrize(
    ("command", "fault", "lasts"),
    [
        (("merge", "sets", "--skip-bad"), 429, True),
        (("convert", "sets/a"), 500, True),
        (("convert", "sets/a", "--skip-bad"), 503, True),
        (("convert", "sets/a", "--skip-bad"), 403, True),
        (("convert", "sets/a", "--skip-bad"), 401, True),
        (("convert", "sets/a", "--skip-bad"), 404, True),
        (("convert", "sets/a", "--skip-bad"), CUT, True),
        (("convert", "sets/a", "--skip-bad"), 429, False),
        (("convert", "sets/a", "--skip-bad"), CUT, False),
    ],
)
def test_a_fault_at_any_request_gives_the_whole_dataset_or_none(store, sets, tmp_path, command, fault, lasts):
    """A fault that lasts meets every repeat of that one request, while the others succeed."""
    verb, name, *flags = command
    url = store.serve(sets, page=4)
    assert outcome(verb, sets / name, "-o", tmp_path / "near", *flags) == 0
    expected = data_of(tmp_path / "near")
    assert len(expected) == (6 if verb == "merge" else 2)
    assert outcome(verb, f"{url}/{name}", "-o", tmp_path / "calm", *flags) == 0
    statuses = []
    for failing in range(len(store.requests)):

        def strike(number, request, failing=failing):
            def identity(request):
                return request.path, request.query, request.headers.get("Range")

            repeats = lasts and number > failing and identity(request) == identity(store.requests[failing])
            return fault if number == failing or repeats else None

        store.reset(strike)
        statuses.append(outcome(verb, f"{url}/{name}", "-o", output := tmp_path / str(failing), *flags))
        assert data_of(output) == expected if statuses[-1] == 0 else not output.exists()
    assert statuses.count(1) > 3 if lasts else set(statuses) == {0}


@pytest.mark.parametrize(
    ("status", "words"), [(401, "valid credentials"), (403, "denies access"), (429, "Wait"), (500, "connection")]
)
def test_each_refusal_has_its_own_message(store, sets, status, words):
    url = store.serve(sets)
    store.reset(lambda number, request: status, {"X-Error-Message": "Invalid credentials in Authorization header"})
    with pytest.raises(episodio.DataError, match=words) as caught:
        episodio.info(f"{url}/sets/a")
    assert caught.value.is_transient


def test_private_and_gated_repositories_are_named(cli, stores, sets):
    hub = stores["hf"]
    url = hub.serve(sets)
    assert "private, or does not exist" in cli("info", "hf://datasets/lab/secret", status=1).err
    assert "names no repository" in cli("info", "hf://datasets/lab", status=2).err
    hub.reset(lambda number, request: 403 if "/resolve/" in request.path else None, {"X-Error-Code": "GatedRepo"})
    assert "Accept its terms" in cli("info", f"{url}/sets/a", status=1).err


def test_only_not_found_means_absent(cli, store, sets):
    url = store.serve(sets)
    assert "no such file or folder" in cli("info", f"{url}/sets/none", status=1).err
    for path in (locate(f"{url}/sets") / "a", locate(f"{url}/sets/b").parent / "c"):
        forget_listings(path)
        store.reset(lambda number, request: 503)
        for question in (path.exists, path.is_dir, path.is_file):
            with pytest.raises(episodio.DataError):
                question()
        store.reset()
        assert (path.exists(), path.is_dir(), path.is_file()) == (True, True, False)


@pytest.mark.parametrize("change", ["none", "content", "added", "removed"])
def test_a_change_to_a_source_shows_in_one_new_listing(store, tmp_path, change):
    folder = save_episodes(tmp_path / "served" / "set", small_episodes(0, 4))
    (view,) = open_sources([path := locate(f"{store.serve(folder.parent)}/set")], {})
    before, file = file_states(view.source_files()), folder / "episode_1.npz"
    assert store.listings == 1
    if change == "content":
        file.write_bytes(file.read_bytes()[::-1])
    elif change == "added":
        shutil.copy(file, folder / "episode_9.npz")
    elif change == "removed":
        file.unlink()
    store.reset()
    forget_listings(path)
    assert (file_states(view.source_files()) == before) is (change == "none")
    assert store.listings == 1
    assert len(store.requests) <= 2
