"""What goes into a sandbox, and what comes out. All of it can be pickled and sent to a worker."""

import enum
import fnmatch
import math
import re
from dataclasses import dataclass, field

from shardcore.errors import CommandError

TAMPERING = "possible tampering: "


class Fault(Exception):
    """The machinery failed, and no student is to blame."""


class NoIsolation(CommandError):
    """This machine will not let us build a sandbox."""


@dataclass(frozen=True)
class Limits:
    cell_seconds: float | None
    memory_bytes: int
    disk_bytes: int
    processes: int


@dataclass(frozen=True)
class SandboxConfig:
    """How to make a sandbox for this course."""

    limits: Limits
    isolated: bool = True
    preload: tuple[str, ...] = ()
    before_kernel: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    private: tuple[str, ...] = ()  # kept out of sight even if inside something readable
    environment: tuple[tuple[str, str], ...] = ()
    ignored_stderr: str = ""  # nbgrader's IgnorePattern
    preload_if_used: tuple[str, ...] = ()

    def preloaded_for(self, job: "NotebookJob") -> list[str]:
        """What the instructor's cells import, as far as `preload_if_used` covers it."""
        matches = (fnmatch.filter(job.trust.modules, each) for each in self.preload_if_used)
        return sorted(set().union(*matches))


@dataclass(frozen=True)
class Step:
    """One code cell."""

    name: str
    source: str
    is_test: bool = False
    is_added: bool = False  # by the student
    is_students: bool = False  # added, or theirs to write in
    points: float = 0


@dataclass(frozen=True)
class Trust:
    """What the instructor's cells rely on."""

    names: frozenset[str] = frozenset()  # in the notebook, that are not the student's to define
    words: frozenset[str] = frozenset()  # every name and attribute that they spell
    modules: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    # The changes that the solution makes too. None for the solution itself, which may make any.
    fair: frozenset[str] | None = None


@dataclass(frozen=True)
class NotebookJob:
    """One notebook, and the files beside it."""

    steps: tuple[Step, ...]
    files: dict[str, bytes] = field(default_factory=dict)
    trust: Trust = Trust()
    # What the instructor's namespace takes from the student's. None if they share one namespace.
    asked: frozenset[str] | None = None


class Ending(enum.StrEnum):
    OK = "ok"
    ERROR = "error"
    EXIT = "exit"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    CRASH = "crash"
    SKIPPED = "skipped"
    STDERR = "stderr"  # a test that ran to its end, but reported a failure there


@dataclass(frozen=True)
class Outcome:
    """How one step went. Its text comes from a student's process, and is not to be trusted."""

    ending: Ending
    value: float | bool | None = None  # of the last expression, if that is a number
    error: str = ""
    message: str = ""
    frames: tuple[str, ...] = ()
    stdout: str = ""
    stderr: str = ""
    displays: tuple[tuple[str, str], ...] = ()  # (media type, data)
    reported: str = ""  # the part of stderr that is neither a warning nor from the student's code
    is_student_noise: bool = False  # the student's code wrote to stderr
    tampering: tuple[str, ...] = ()  # what the student's code was found to have done
    disturbance: str = ""  # what the machine did that may explain a failure

    def credit(self, points: float) -> float:
        """A test must run to its end to earn marks. One that ends in a number earns that many."""
        if self.ending is not Ending.OK or self.value is False:
            return 0
        if self.value is None or self.value is True:
            return points
        return 0 if math.isnan(self.value) else max(self.value, 0)

    @property
    def ran_out_of_time(self) -> bool:
        """By the grader's limit, or by one in the test."""
        return self.ending is Ending.TIMEOUT or self._says(r"Timeout|\btimed out\b")

    @property
    def ran_out_of_memory(self) -> bool:
        signs = r"MemoryError|ran out of memory|(can't|Cannot) allocate memory"
        return self.ending is Ending.MEMORY or self._says(signs)

    def _says(self, pattern: str) -> bool:
        headline = f"{self.error}: {self.message}".partition("\n")[0]
        return self.ending is Ending.ERROR and bool(re.search(pattern, headline))


def cell_file(name: str) -> str:
    """The file name under which a step appears in tracebacks."""
    return f"<cell {name}>"
