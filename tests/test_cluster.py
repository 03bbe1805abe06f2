"""A real two-node Ray cluster and an S3 server, all on loopback."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from support.episodes import coded, frames, save_episodes, task

pytestmark = pytest.mark.cluster

EPISODES = 32
COMMAND = [sys.executable, "-m", "episodio", "convert"]
FLAGS = ["--to", "lerobot", "--fps", "10", "--shard-size", "8"]


@pytest.fixture
def cluster(s3_server, monkeypatch):
    # Ray's switch for a cluster that never leaves 127.0.0.1.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_health_check_initial_delay_ms", "0")
    monkeypatch.setenv("RAY_health_check_period_ms", "1000")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node)
    try:
        cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def processes_of(node):
    started = [psutil.Process(info.process.pid) for infos in node.all_processes.values() for info in infos]
    return [*started, *(child for process in started for child in process.children(recursive=True))]


def is_converting(node):
    with suppress(psutil.Error):
        return any("ray::episodio" in " ".join(process.cmdline()) for process in processes_of(node))


def test_bucket_to_bucket_survives_a_lost_node(cli, s3_server, bucket, cluster, tmp_path):
    episodes = [
        {
            "observation/image": frames(0, number, steps, 96, 128),
            "observation/state": coded(1, number, steps, 3),
            "action": coded(3, number, steps, 2),
            "language_instruction": np.full(len(steps), task(number % 3)),
        }
        for number in range(EPISODES)
        for steps in [np.arange(30 + number)]
    ]
    source = f"{bucket}/rlds/1.0.0"
    cli("convert", save_episodes(tmp_path / "logs", episodes), "-o", source, "--to", "rlds", "--shard-size", 5)
    cli("convert", source, "-o", f"{bucket}/local/robot", *FLAGS)

    (doomed,) = cluster.worker_nodes
    listening = [
        connection.laddr.ip
        for node in (cluster.head_node, doomed)
        for process in processes_of(node)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listening
    assert all(address.endswith("127.0.0.1") or address == "::1" for address in listening), listening

    def finished_tasks():
        return len(s3_server.files.find(f"{bucket}/ray/robot/.episodio-staging/receipts"))

    command = [*COMMAND, source, "-o", f"{bucket}/ray/robot", *FLAGS, "--engine", "ray", "--address", cluster.address]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stderr=log, env=os.environ) as driver:
        try:
            while driver.poll() is None and not (finished_tasks() >= 4 and is_converting(doomed)):
                time.sleep(0.05)
            finished_at_the_loss = finished_tasks()
            for process in processes_of(doomed):
                with suppress(psutil.Error):
                    process.kill()
            assert driver.wait(600) == 0, (tmp_path / "log").read_text()
        finally:
            driver.kill()
    assert 4 <= finished_at_the_loss < EPISODES
    assert s3_server.snapshot(f"{bucket}/ray") == s3_server.snapshot(f"{bucket}/local")
    cli("diff", source, f"{bucket}/ray/robot")
