"""`launch` with spawned ranks, and inside a job that torchrun started."""

import os
import socket
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from shardlab import DeadlockError, LaunchError, launch, measure

pytestmark = [pytest.mark.ranks, pytest.mark.spread]


def test_ranks_that_are_spawned_are_still_watched(monkeypatch, capsys):
    def step():
        print(os.getppid())
        with measure() as meter:
            dist.all_reduce(torch.ones(1000))
        return meter.sent_bytes

    monkeypatch.setenv("SHARDLAB_START", "spawn")
    assert launch(step, world_size=2) == [4000, 4000]
    assert capsys.readouterr().out == f"[rank 0] {os.getpid()}\n[rank 1] {os.getpid()}\n"
    with pytest.raises(DeadlockError, match="nobody is receiving"):
        launch(lambda: dist.send(torch.ones(1), 1 - dist.get_rank()), world_size=2)


def test_an_unknown_start_method_is_refused(monkeypatch):
    monkeypatch.setenv("SHARDLAB_START", "thread")
    with pytest.raises(LaunchError, match="fork or spawn"):
        launch(print)


SCRIPT = """
import os, torch, torch.distributed as dist
from shardlab import LaunchError, launch, measure

def step():
    with measure() as meter:
        dist.all_reduce(torch.ones(1000))
    return int(os.environ["GROUP_RANK"]), meter.sent_bytes

def report(line):
    os.write(1, f"{line}\\n".encode())

report(launch(step))
report(launch(os.getpid)[dist.get_rank()] == os.getpid())
try:
    launch(step, world_size=3)
except LaunchError as error:
    report(str(error).split(".")[0])
dist.barrier()
launch(lambda: dist.barrier() if dist.get_rank() != 3 else {}["the cause"])
"""


@pytest.fixture
def port():
    """Stays bound, so that no other test's ranks are given it. torchrun can still listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_under_two_torchrun_agents_launch_joins_the_job(tmp_path, port):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    agents = [
        subprocess.Popen(
            [*command, f"--node-rank={node}", "script.py"],
            cwd=tmp_path,
            env=os.environ | loopback,
            **pipes,
        )
        for node in (0, 1)
    ]
    try:
        outputs = [agent.communicate(timeout=300) for agent in agents]
    finally:
        for agent in agents:
            agent.terminate()
    said = [
        "[(0, 6000), (0, 6000), (1, 6000), (1, 6000)]",
        "True",
        "world_size=3, but torchrun started 4 ranks",
    ]
    for agent, (out, errors) in zip(agents, outputs, strict=True):
        assert sorted(out.splitlines()) == sorted(said * 2), errors
        assert "RankError: Rank 3 raised KeyError" in errors
        assert agent.returncode != 0
