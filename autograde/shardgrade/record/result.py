"""Where one student stands in one assignment."""

import enum
import math
from dataclasses import dataclass, field, replace
from datetime import timedelta

from shardgrade.record.attempts import Total
from shardgrade.record.receipt import Receipt


class Status(enum.StrEnum):
    GRADED = "graded"
    FLAGGED = "flagged"
    HELD = "held"


@dataclass(frozen=True)
class Mark:
    automatic: float | None
    by_hand: float | None = None
    extra: float = 0
    is_stale: bool = False  # given by hand, for an answer that has changed since
    teammate: str = ""  # whose copy it was given on, if not this student's

    @property
    def base(self) -> float | None:
        return self.automatic if self.by_hand is None else self.by_hand

    @property
    def final(self) -> float | None:
        """None until a person gives it."""
        return None if self.base is None else self.base + self.extra

    @property
    def is_override(self) -> bool:
        return None not in (self.automatic, self.by_hand) and self.automatic != self.by_hand


@dataclass(frozen=True)
class Lateness:
    late_by: timedelta = timedelta()  # after any extension
    extension: timedelta = timedelta()
    penalty: float = 0
    in_lms: bool = False  # Canvas says that it was late, but not by how much
    is_unknown: bool = False  # there is a due date, and no time to compare with it

    def __str__(self) -> str:
        parts = [f"late by {duration(self.late_by)}"] if self.late_by else []
        parts += [f"extension of {duration(self.extension)}"] if self.extension else []
        parts += [f"late penalty of {number(self.penalty)}"] if self.penalty else []
        parts += ["late in Canvas"] if self.in_lms else []
        parts += ["no time to check against the due date"] if self.is_unknown else []
        return "; ".join(parts)


@dataclass(frozen=True)
class Result:
    student: str
    receipt: Receipt
    held: str = ""
    flags: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()  # flags that keep the mark from going out
    marks: dict[str, Mark] = field(default_factory=dict)  # by "notebook/cell"
    comments: dict[str, str] = field(default_factory=dict)
    lateness: Lateness = Lateness()
    total: Total | None = None  # given by hand, in place of all the marks
    is_picked: bool = False
    uncounted: tuple[str, ...] = ()  # cells that were marked by hand, but do not count
    total_as_given: str = ""  # such as "14 out of 22", if `total` is scaled to another maximum

    @property
    def has_work(self) -> bool:
        """False for a student who handed nothing in, and has only a total given by hand."""
        return bool(self.held or self.marks or self.receipt != Receipt())

    @property
    def status(self) -> Status:
        return Status.HELD if self.held else Status.FLAGGED if self.concerns else Status.GRADED

    @property
    def concerns(self) -> tuple[str, ...]:
        return *self.flags, *self.objections

    @property
    def auto_score(self) -> float | None:
        was_run = not (self.held or self.receipt.held) and self.marks
        return sum(mark.automatic or 0 for mark in self.marks.values()) if was_run else None

    @property
    def score(self) -> float | None:
        if self.total:
            return self.total.score
        earned = sum(mark.final or 0 for mark in self.marks.values())
        return None if self.held else max(0, earned - self.lateness.penalty)

    @property
    def unmarked(self) -> list[str]:
        waiting = [cell_of(key) for key, mark in self.marks.items() if mark.final is None]
        return [] if self.total else waiting

    @property
    def awaits_marking(self) -> bool:
        """Whether an answer has no mark, or only one that was given for an earlier answer."""
        is_open = (mark.final is None or mark.is_stale for mark in self.marks.values())
        return not self.total and any(is_open)

    @property
    def score_so_far(self) -> float | None:
        """The score without the marks that were given for an earlier answer."""
        return replace(self, marks={k: m for k, m in self.marks.items() if not m.is_stale}).score

    @property
    def unfinished(self) -> str:
        """Why the score must not go out as the student's mark. Empty if it may."""
        if self.held:
            return f"held, because {self.held}"
        return "; ".join([*self.objections, *self._to_mark()])

    @property
    def note(self) -> str:
        notes = [self.held, *self.concerns, str(self.lateness), *self._by_hand()]
        notes += ["the instructor picked this attempt"] if self.is_picked else []
        if teammates := [each for each in self.receipt.team if each != self.student]:
            notes.append(f"with {', '.join(teammates)}")
        return "; ".join(filter(None, [*notes, *self._to_mark()]))

    def _to_mark(self) -> list[str]:
        return [f"to mark by hand: {', '.join(self.unmarked)}"] if self.unmarked else []

    def _by_hand(self) -> list[str]:
        if self.total:
            scaled = f", scaled from {self.total_as_given}" * bool(self.total_as_given)
            return [": ".join(filter(None, [f"total given by hand{scaled}", self.total.reason]))]
        notes = [f"{cell}: the mark given by hand does not count" for cell in self.uncounted]
        for key, mark in self.marks.items():
            if mark.is_override:
                change = f"from {number(mark.automatic)} to {number(mark.by_hand)}"
                notes.append(f"{cell_of(key)}: override {change}")
            if mark.extra:
                notes.append(f"{cell_of(key)}: extra credit of {number(mark.extra)}")
        sources = sorted({mark.teammate for mark in self.marks.values()} - {""})
        return notes + [f"marked on the copy of {each}" for each in sources]


def cell_of(key: str) -> str:
    return key.rpartition("/")[2]


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.6f}".rstrip("0").rstrip(".")


def duration(span: timedelta) -> str:
    hours, minutes = divmod(math.ceil(span.total_seconds() / 60), 60)
    parts = zip((*divmod(hours, 24), minutes), ("d", "h", "min"), strict=True)
    return " ".join(f"{count} {unit}" for count, unit in parts if count)
