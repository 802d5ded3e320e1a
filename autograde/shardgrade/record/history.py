"""Each state that a student's mark has been in, so that a change can be listed and explained."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from shardgrade.course import Course
from shardgrade.record import stored
from shardgrade.record.receipt import PENDING
from shardgrade.record.result import Result, cell_of, duration, number

GONE = "no submission"


@dataclass(frozen=True)
class State:
    score: float | None = None
    held: str = GONE
    attempt: int = 0
    tests: str = ""
    automatic: dict[str, float | None] = field(default_factory=dict)
    by_hand: dict[str, float | None] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    penalty: float = 0
    total: str = ""
    # Format 1 has none of these, and its `by_hand` includes any extra credit.
    extra: dict[str, float] | None = field(default_factory=dict)
    extension: str = ""
    picked: int = 0  # the attempt's id
    attempt_number: int = field(default=0, compare=False)

    def __str__(self) -> str:
        return number(self.score) or (GONE if self.held == GONE else "held")

    def mark(self, key: str) -> float | None:
        """The cell's mark that counts, without extra credit."""
        return self.by_hand.get(key, self.automatic.get(key))

    def in_format_1(self) -> "State":
        extra = {key: (self.mark(key) or 0) + more for key, more in (self.extra or {}).items()}
        return replace(self, by_hand=self.by_hand | extra, extra=None, extension="", picked=0)


@dataclass(frozen=True)
class Change:
    time: str
    student: str
    before: State
    after: State

    def __str__(self) -> str:
        reasons = "; ".join(_reasons(self.before, self.after))
        return f"{self.student}: {self.before} -> {self.after}" + f" ({reasons})" * bool(reasons)

    @property
    def is_only_a_new_format(self) -> bool:
        return self.before == self.after.in_format_1()

    @property
    def is_worth_reporting(self) -> bool:
        """A first mark is no change, and whoever marked by hand knows that they did."""
        before, after = self.before, self.after
        if before.extra is None:
            after = after.in_format_1()
        marked = {name: getattr(after, name) for name in ("by_hand", "extra", "comments")}
        is_first_marking = replace(before, score=after.score, **marked) == after
        is_first_marking &= not before.total and before.by_hand.items() <= after.by_hand.items()
        is_first_marking &= (before.extra or {}).items() <= (after.extra or {}).items()
        return before.held != GONE and before.score != after.score and not is_first_marking


class History:
    """Changes are found by comparing with the last state, so a killed run's are found later."""

    def __init__(self, course: Course, assignment: str) -> None:
        self._path = stored.records_folder(course) / assignment / "history.json"
        content = stored.load(self._path)
        self._reported: int = content.get("told", 0)
        self._latest: dict[str, State] = {}
        self.changes: list[Change] = []
        for entry in content.get("states", []):
            entry.setdefault("extra", None)
            self._add(entry.pop("time"), entry.pop("student"), State(**entry))

    def _add(self, time: str, student: str, state: State) -> None:
        if state != (before := self._latest.get(student, State())):
            self.changes.append(Change(time, student, before, state))
            self._latest[student] = state

    def record(self, results: Sequence[Result], extensions: Mapping[str, timedelta]) -> None:
        """A student may have an extension before they have a result."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        known = len(self.changes)
        extended = {student: duration(span) for student, span in extensions.items()}
        for student in sorted({*self._latest, *extended} - {each.student for each in results}):
            self._add(now, student, State(extension=extended.get(student, "")))
        for result in results:
            if result.held != PENDING:
                self._add(now, result.student, _state(result, extended.get(result.student, "")))
        if len(self.changes) > known:
            self._save()

    def unreported(self) -> list[Change]:
        return [each for each in self.changes[self._reported :] if each.is_worth_reporting]

    def mark_as_reported(self) -> None:
        if self.unreported():
            self._reported = len(self.changes)
            self._save()

    def _save(self) -> None:
        states = [{"time": c.time, "student": c.student, **vars(c.after)} for c in self.changes]
        stored.save(self._path, {"told": self._reported, "states": states})


def _state(result: Result, extension: str) -> State:
    marks, total = result.marks, result.total
    return State(
        score=result.score,
        held=result.held,
        attempt=result.receipt.attempt,
        tests=result.receipt.assignment_digest[:12] + result.receipt.checks_digest[:6],
        automatic={key: mark.automatic for key, mark in marks.items()},
        by_hand={key: mark.by_hand for key, mark in marks.items() if mark.by_hand is not None},
        comments=result.comments,
        penalty=result.lateness.penalty,
        total=": ".join(filter(None, ["a total by hand", total.reason])) if total else "",
        extra={k: mark.extra for k, mark in marks.items() if mark.extra and mark.base is not None},
        extension=extension,
        picked=result.receipt.attempt if result.is_picked else 0,
        attempt_number=result.receipt.attempt_number,
    )


def _reasons(before: State, after: State) -> Iterator[str]:
    """Each "a -> b" among these is one part of the change in the score, and they add up to it."""
    if before.extra is None:
        after = after.in_format_1()
    if after.held == GONE and before.held != GONE:
        yield "the work is now matched to someone else, or was removed"
        return
    if before.extension != after.extension:
        yield (
            f"an extension of {after.extension}" if after.extension else "the extension was removed"
        )
    if before.picked != after.picked:
        yield (
            f"attempt {after.attempt_number} was picked" if after.picked else "the pick was undone"
        )
    if before.held != GONE and before.attempt != after.attempt:
        first = "the work was graded again" if before.automatic else "their work arrived"
        yield "another attempt counts" if before.attempt else first
    if before.tests and not after.tests.startswith(before.tests):
        yield "the assignment changed"
    if before.total != after.total or (after.total and before.score != after.score):
        yield after.total or "the total given by hand no longer counts"
    if after.held:
        if after.held != GONE:
            yield after.held
    elif not (before.held or before.total or after.total):
        yield from _changed_marks(before, after)
        if before.penalty != after.penalty:
            yield f"late penalty {number(before.penalty)} -> {number(after.penalty)}"
    elif after.penalty:
        yield f"{number((after.score or 0) + after.penalty)} earned"
        yield f"a late penalty of {number(after.penalty)}"
    if not after.held and not before.held and before.comments != after.comments:
        yield "a comment changed"


def _changed_marks(before: State, after: State) -> Iterator[str]:
    """An automatic mark that is overridden by hand has no part in the score, and is left out."""
    for key in {**before.automatic, **after.automatic}:
        old, new = (number(each.mark(key)) or "none" for each in (before, after))
        is_by_hand = key in after.by_hand and before.by_hand.get(key) != after.by_hand[key]
        if key not in after.automatic:
            yield f"{cell_of(key)} {old} -> {new}, as it no longer counts"
        elif key not in before.automatic and new != "none":
            yield f"{cell_of(key)} {old} -> {new}, as it now counts"
        elif is_by_hand:
            yield f"{cell_of(key)} by hand {old} -> {new}"
        elif key in before.by_hand and key not in after.by_hand:
            yield f"{cell_of(key)} {old} -> {new}, with the mark by hand removed"
        elif old != new:
            yield f"{cell_of(key)} {old} -> {new}"
        old, new = (number((each.extra or {}).get(key, 0)) for each in (before, after))
        if old != new:
            yield f"{cell_of(key)} extra credit {old} -> {new}"
