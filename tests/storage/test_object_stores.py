import io
import json
import os
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.episodes import save_episodes
from support.outputs import TARGETS, snapshot

import episodio
from episodio.storage import backends, remote, remote_file
from episodio.storage.files import locate, open_file
from episodio.storage.store_path import StorePath


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("source"))


def without_manifests(files):
    """They name their sources."""
    return {name: content for name, content in files.items() if not name.endswith("episodio.json")}


@pytest.mark.parametrize("target", TARGETS)
def test_every_format_is_written_to_and_read_from_a_bucket(cli, s3_server, bucket, source, tmp_path, target):
    name, flags = TARGETS[target]
    cli("convert", source, "-o", tmp_path / "local" / name, *flags)
    cli("convert", source, "-o", f"{bucket}/sets/{name}", *flags)
    assert s3_server.snapshot(f"{bucket}/sets") == snapshot(tmp_path / "local")
    assert "is ignored" not in cli("convert", f"{bucket}/sets/", "-o", tmp_path / "a", "--to", "npz").err
    cli("convert", tmp_path / "local", "-o", tmp_path / "b", "--to", "npz")
    assert without_manifests(snapshot(tmp_path / "a")) == without_manifests(snapshot(tmp_path / "b"))


@pytest.fixture(scope="module")
def bulky(tmp_path_factory):
    random = np.random.default_rng(0)
    episodes = [
        {"image": random.integers(0, 256, (12, 96, 96, 3), np.uint8), "action": random.random((12, 4), np.float32)}
        for _ in range(60)
    ]
    return save_episodes(tmp_path_factory.mktemp("bulky"), episodes)


@pytest.mark.parametrize("target", ["rlds", "lerobot", "diffusion-policy", "npz", "drq-file", "robomimic"])
def test_info_and_one_episode_fetch_a_small_part(cli, s3_server, bucket, bulky, tmp_path, target):
    name, flags = TARGETS[target]
    quality = ["--video-codec", "h264", "--crf", 5] if target == "lerobot" else []
    cli("convert", bulky, "-o", tmp_path / "sets" / name, *flags[:4], *quality)
    total = sum(map(len, snapshot(tmp_path / "sets").values()))
    url = f"{s3_server.upload(tmp_path / 'sets', bucket)}/{name}"
    s3_server.control()
    assert json.loads(cli("info", url, "--json").out)["episodes"] == 60
    assert s3_server.control()["sent"] < 0.08 * total
    cli("convert", url, "-o", tmp_path / "one", "--to", "npz", "--episodes", 3)
    assert total / 100 < s3_server.control()["sent"] < 0.25 * total
    assert episodio.info(tmp_path / "one")["episodes"] == 1


def test_passing_faults_are_retried(cli, s3_server, bucket, source, tmp_path):
    cli("convert", source, "-o", f"{bucket}/in", "--to", "rlds")
    cli("convert", f"{bucket}/in", "-o", tmp_path / "calm" / "data", "--to", "npz")
    s3_server.control(fail_every=2)
    try:
        cli("convert", f"{bucket}/in", "-o", tmp_path / "rough" / "data", "--to", "npz", "--skip-bad")
    finally:
        assert s3_server.control()["failed"] > 3
    assert without_manifests(snapshot(tmp_path / "rough")) == without_manifests(snapshot(tmp_path / "calm"))


def test_a_lasting_fault_is_not_taken_for_damage(cli, s3_server, bucket, source, tmp_path, monkeypatch):
    s3_server.upload(source, bucket)
    fetch = remote_file.RemoteFile._fetch

    def failing(file, start, stop):
        def refuse(*address):
            raise ConnectionError("reset")

        return remote.retrying(file._path, refuse) if "episode_4" in str(file._path) else fetch(file, start, stop)

    monkeypatch.setattr(remote, "_PAUSES", (0,))
    monkeypatch.setattr(remote_file.RemoteFile, "_fetch", failing)
    assert "Check the connection" in cli("convert", bucket, "-o", tmp_path / "out", "--skip-bad", status=1).err


@pytest.mark.parametrize("moves", [2, 8, 13, 16])
def test_resumes_without_rename_and_metadata_comes_last(cli, s3_server, bucket, source, monkeypatch, moves):
    command = ["convert", source, "--to", "rlds", "--shard-size", 2, "--overwrite", "--workers", 1, "-o"]
    cli(*command, f"{bucket}/whole/data")
    cli(*command, f"{bucket}/out/data", "--stride", 2, "--shard-size", 1)
    old, move, left = s3_server.snapshot(f"{bucket}/out"), backends.Store.move, iter(range(moves))

    def stopping(*paths):
        if next(left, None) is None:
            raise KeyboardInterrupt
        move(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(backends.Store, "move", stopping)
        cli(*command, f"{bucket}/out/data", status=130)
    found = {name: data for name, data in s3_server.snapshot(f"{bucket}/out").items() if "staging" not in name}
    assert found == old or ("data/dataset_info.json" not in found and "data/EPISODIO-UNFINISHED.txt" in found)
    cli(*command, f"{bucket}/out/data")
    assert s3_server.snapshot(f"{bucket}/out") == s3_server.snapshot(f"{bucket}/whole")


HOLDING = """
import sys, time
from episodio.engine.staging import claim
from episodio.storage.files import locate
with claim(locate(sys.argv[1]), False):
    print("holding", flush=True)
    time.sleep(600)
"""


def test_a_second_run_is_refused_until_the_first_is_dead(cli, bucket, source):
    with subprocess.Popen([sys.executable, "-c", HOLDING, f"{bucket}/out"], stdout=subprocess.PIPE) as first:
        try:
            assert first.stdout.readline() == b"holding\n"
            assert "Another run" in cli("convert", source, "-o", f"{bucket}/out", status=2).err
        finally:
            first.kill()
    cli("convert", source, "-o", f"{bucket}/out")


@pytest.mark.parametrize(("age", "status"), [(10, 2), (1000, 0)])
def test_the_lock_of_another_machine_lapses(cli, s3_server, bucket, source, age, status):
    lease = {"machine": "elsewhere", "pid": 1, "started": 0, "run": "0", "renewed": time.time() - age}
    s3_server.files.pipe_file(f"{bucket}/out/.episodio-staging/lock", json.dumps(lease).encode())
    cli("convert", source, "-o", f"{bucket}/out", status=status)


def test_a_remote_source_is_protected_and_side_files_are_uploaded(cli, s3_server, bucket, source):
    url = s3_server.upload(source, f"{bucket}/in")
    assert "source" in cli("convert", url, "-o", url, "--overwrite", status=2).err
    cli("index", url, "-o", f"{bucket}/index.csv")
    assert len(s3_server.files.cat_file(f"{bucket}/index.csv").splitlines()) == 7


def test_a_public_bucket_opens_without_credentials(s3_server, bucket, source, tmp_path):
    for name, content in snapshot(source).items():
        s3_server.files.pipe_file(f"{bucket}/in/{name}", content, ACL="public-read")
    s3_server.files.chmod(bucket, "public-read")
    settings = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    settings |= {name: os.environ[name] for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED")}
    settings |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(tmp_path / "none"))
    script = "import sys, episodio; episodio.convert(*sys.argv[1:], to='npz')"
    subprocess.run([sys.executable, "-c", script, f"{bucket}/in", tmp_path / "out"], env=settings, check=True)
    assert episodio.info(tmp_path / "out")["episodes"] == 6


def test_a_users_own_upath_is_strict_and_pickles(s3_server, bucket, source):
    from upath import UPath

    path = locate(UPath(s3_server.upload(source, f"{bucket}/in"), default_block_size=1 << 23)) / "train"
    copy = pickle.loads(pickle.dumps(path))
    assert (copy, type(copy), copy.storage_options) == (path, StorePath, {"default_block_size": 1 << 23})
    assert copy.is_dir()


def test_wrong_addresses_are_named(cli, bucket, source, tmp_path):
    assert f"{bucket}/nothing" in cli("info", f"{bucket}/nothing", status=1).err
    assert "does not exist" in cli("convert", source, "-o", f"{bucket}-absent/out", status=2).err
    assert "unknown protocol" in cli("info", "s4://bucket/data", status=2).err


@pytest.mark.parametrize(
    ("url", "package", "extra"),
    [("gs://b/d", "gcsfs", "gcs"), ("hf://datasets/a/b", "huggingface_hub", "hf"), ("s3://b/d", "s3fs", "s3")],
)
def test_a_missing_extra_is_named(url, package, extra):
    script = f"import sys; sys.modules[{package!r}] = None; from episodio.cli.main import main; sys.exit(main())"
    result = subprocess.run([sys.executable, "-c", script, "info", url], capture_output=True, text=True)
    assert result.returncode == 2
    assert f"episodio[{extra}]" in result.stderr


CONTENT = np.random.default_rng(0).bytes(50_000)


@given(st.lists(st.tuples(st.none() | st.integers(0, 51_000), st.integers(-1, 20_000)), max_size=40))
def test_a_remote_file_reads_as_a_local_one(steps):
    path = locate("memory://files/content")
    backends.storage_of(path).write(path, CONTENT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(remote_file, "_LEAST", 16)
        patch.setattr(remote_file, "_MOST", 500)
        ours, theirs = open_file(path), io.BytesIO(CONTENT)
        for position, size in steps:
            if position is not None:
                assert ours.seek(position) == theirs.seek(position)
            assert ours.read(size) == theirs.read(size)
            assert ours.tell() == theirs.tell()
