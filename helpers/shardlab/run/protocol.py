"""What passes between the command and its ranks, beyond what passes in every launch."""

import os
from dataclasses import dataclass

from shardlab.calls.call import Site
from shardlab.ranks.protocol import Raised

JOINING = "init_process_group"  # the `op` of the call in which the ranks meet


@dataclass(frozen=True)
class Script:
    path: str  # as the user typed it
    arguments: tuple[str, ...]
    measure: bool
    separate_stderr: bool  # if not, both of a rank's streams go through its one pipe


@dataclass(frozen=True)
class Quit(Raised):
    """The script exited with a status other than 0. Its `traceback` is the line that did so."""

    status: int


@dataclass(frozen=True)
class Left:
    """The line at which an exception, or `sys.exit`, ended the script."""

    site: Site


@dataclass(frozen=True)
class Reading:
    """What a rank held and sent between the end of one optimizer step and the end of the next."""

    peak: int
    peak_by_kind: dict[str, int]
    held: int  # at the end
    calls: int
    sent_by_op: dict[str, int]


@dataclass(frozen=True)
class Stepped:
    optimizer: int  # they are numbered from 1, in the order of their first steps
    name: str  # its class
    site: str  # where it first stepped
    number: int  # counts the steps of this optimizer, from 1
    reading: Reading


@dataclass(frozen=True)
class Remainder:
    """What followed the last optimizer step. That is the whole run, if there was no step."""

    reading: Reading


def stderr_path(folder: str, rank: int) -> str:
    """A rank has one pipe for its output. A file, like a pipe, keeps what precedes a crash."""
    return os.path.join(folder, f"stderr-{rank}")
