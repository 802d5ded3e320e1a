"""The Linux calls that Python 3.11 does not wrap."""

import ctypes
import fcntl
import os
import platform
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

NEW_MOUNTS, NEW_HOSTNAME, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 4, 36, 38

_MOUNT_SETATTR, _LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 442, 444, 445, 446
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41, "riscv64": 41, "ppc64le": 203}

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None, purpose: str = "") -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(_libc, function)(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{purpose or function}: {os.strerror(code)}")
    return result


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def mount(source: str, target: Path, flags: int, kind: str = "", options: str = "") -> None:
    arguments = (os.fsencode(source), bytes(target), kind.encode(), flags, options.encode())
    _call("mount", *arguments, purpose=f"mount {target}")


def make_read_only(target: Path) -> None:
    """Forbid writes to a mount and to every mount below it."""
    here, recursive = -100, 0x8000
    change = struct.pack("4Q", MS_RDONLY | MS_NOSUID, 0, 0, 0)
    arguments = (here, bytes(target), recursive, change, len(change))
    _call("syscall", _MOUNT_SETATTR, *arguments, purpose="mount_setattr")


def change_root(root: Path) -> None:
    """Make this mount the root, and let go of the old one."""
    if platform.machine() not in _PIVOT_ROOT:
        raise OSError(f"pivot_root: not known on {platform.machine()}")
    detach = 2
    os.chdir(root)
    _call("syscall", _PIVOT_ROOT[platform.machine()], b".", b".", purpose="pivot_root")
    _call("umount2", b".", detach)
    os.chdir("/")


def start_loopback() -> None:
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def drop_capabilities() -> None:
    version_3 = 0x20080522
    prctl(PR_SET_NO_NEW_PRIVS, 1)  # nor can running a program win them back
    _call("capset", struct.pack("Ii", version_3, 0), bytes(24))


def landlock(readable: Iterable[Path], writable: Iterable[Path]) -> None:
    """Limit this process and its descendants to these paths."""
    version = _call("syscall", _LANDLOCK_CREATE, None, 0, 1, purpose="Landlock")
    everything = (1 << {1: 13, 2: 14}.get(version, 15)) - 1  # each version added a right
    read, of_a_file = 0b1101, 0b100_0000_0000_0111
    rules = _call("syscall", _LANDLOCK_CREATE, struct.pack("Q", everything), 8, 0)
    for paths, rights in ((readable, read), (writable, everything)):
        for path in paths:
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", rights if path.is_dir() else rights & of_a_file, handle)
            _call("syscall", _LANDLOCK_ADD, rules, 1, rule, 0)
            os.close(handle)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    os.close(rules)
