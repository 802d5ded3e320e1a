"""Limits read from control groups, laid out in a folder as Linux lays them out."""

import os
from types import SimpleNamespace

import pytest

from shardcore import container
from shardgrade import cli
from shardlab import LaunchError, MachineError, require_memory
from shardlab.ranks import capacity

pytestmark = pytest.mark.skipif(container.sys.platform != "linux", reason="only Linux has them")

GB, NO_LIMIT = 10**9, 9223372036854771712
V2 = "30 25 0:26 {root} {folder} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
31 25 0:27 {root} {folder}/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {root} {folder}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 {root} {folder}/memory rw - cgroup cgroup rw,memory
34 25 0:30 / {folder}/unified rw - cgroup2 cgroup2 rw"""


def v2(group, limit="max", used=GB, cache=0, quota="max"):
    stat = f"anon 5\nactive_file {cache}\ninactive_file {cache}\n"
    files = {"memory.max": limit, "memory.current": used, "memory.stat": stat}
    files["cpu.max"] = f"{quota} 100000"
    return {f"{group}/{name}": value for name, value in files.items()}


def v1(group, limit=NO_LIMIT, used=GB, cache=0, quota=-1):
    stat = f"inactive_file 7\ntotal_active_file {cache}\ntotal_inactive_file {cache}\n"
    return {
        f"memory/{group}/memory.limit_in_bytes": limit,
        f"memory/{group}/memory.usage_in_bytes": used,
        f"memory/{group}/memory.stat": stat,
        f"cpu,cpuacct/{group}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{group}/cpu.cfs_period_us": 100000,
    }


@pytest.fixture(params=[v1, v2])
def version(request):
    return request.param


@pytest.fixture
def enter(version, tmp_path, monkeypatch):
    """A machine of 64 GB, 60 of them free, on which this process may run on 16 cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    machine = SimpleNamespace(total=64 * GB, available=60 * GB)
    monkeypatch.setattr("psutil.virtual_memory", lambda: machine)

    def enter(path, files, root="/"):
        ours = f"4:memory:{path}\n3:cpuset:/\n2:cpu,cpuacct:{path}\n0::/"
        mounts = (V1 if version is v1 else V2).format(root=root, folder=tmp_path)
        files |= {"cgroup": ours if version is v1 else f"0::{path}", "mountinfo": mounts}
        for name, value in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}".strip() + "\n")
        monkeypatch.setattr(container, "PROCESS", tmp_path)
        return (*container.memory(), container.cores())

    return enter


def test_with_no_limit_the_machine_and_the_affinity_decide(enter, version):
    assert enter("/a", version("a")) == (64 * GB, 60 * GB, 16)


def test_file_cache_counts_as_free_and_part_of_a_core_as_one(enter, version):
    files = version(".", 12 * GB, used=9 * GB, cache=2 * GB, quota=150000)
    assert enter("/", files) == (12 * GB, 7 * GB, 2)


def test_the_tightest_of_nested_groups_decides(enter, version):
    files = version("pod", 8 * GB, used=7 * GB, quota=300000) | version("pod/me", 4 * GB)
    assert enter("/pod/me/kernel", files | version("pod/me/kernel")) == (4 * GB, GB, 3)


def test_a_container_that_is_shown_only_its_own_group(enter, version):
    files = version(".", 6 * GB, quota=6400000) | version("inner", 2 * GB)
    assert enter("/docker/abc/inner", files, root="/docker/abc") == (2 * GB, GB, 16)


def test_the_launcher_keeps_within_the_limits(enter, version):
    enter("/", version(".", 4 * GB, quota=50000))
    with pytest.raises(MachineError, match=r"and 3(\.0+)? GB is free"):
        require_memory(4 * GB)
    with pytest.raises(LaunchError, match="its 1 cores there is room for 32"):
        capacity.check_room(33, "fork")


@pytest.mark.parametrize(("limit", "quota", "jobs"), [(9 * GB, 800000, 2), (40 * GB, 300000, 4)])
def test_the_grader_keeps_within_the_limits(enter, version, limit, quota, jobs):
    enter("/", version(".", limit, quota=quota))
    assert cli._default_jobs(4 * GB) == jobs
