import subprocess
import sys

import psutil
import pytest

from shardgrade.execute import footprint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks kernels")

SHARES_THEN_COPIES = """
import mmap, os, sys
data = mmap.mmap(-1, 100_000_000, mmap.MAP_PRIVATE)
data.madvise(mmap.MADV_NOHUGEPAGE)
data[::4096] = bytes(len(data[::4096]))
if os.fork():
    os.wait()
else:
    print(flush=True)
    sys.stdin.readline()
    data[::4096] = bytes(len(data[::4096]))
    print(flush=True)
    sys.stdin.readline()
"""


def test_shared_pages_count_once_and_are_not_weighed_again_until_they_are_copied(monkeypatch):
    monkeypatch.setattr(footprint, "STALE_SECONDS", 1e9)
    readings, weigh = [], psutil.Process.memory_full_info
    monkeypatch.setattr(
        psutil.Process, "memory_full_info", lambda each: readings.append(each) or weigh(each)
    )
    command, pipe = [sys.executable, "-c", SHARES_THEN_COPIES], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as parent:
        parent.stdout.readline()
        family = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children()]
        memory = footprint.Footprint()
        assert not any(memory.exceeds(family, 170_000_000) for _ in range(5))
        assert readings == family
        parent.stdin.write(b"\n")
        parent.stdout.readline()
        assert memory.exceeds(family, 170_000_000)
