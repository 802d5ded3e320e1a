"""Writing each finished mark into its student's row of an LMS's sheet, and saying what was not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shardgrade.errors import ShardgradeError
from shardgrade.lms import recognise
from shardgrade.lms.interface import Column, StudentRow, Wanted
from shardgrade.lms.sheet import (
    cell_at,
    decimal_point,
    is_workbook,
    naming_the_file,
    read_csv,
    read_number,
    set_cell,
)
from shardgrade.people.names import name_key
from shardgrade.publish.rows import Identities, match_rows, row_name
from shardgrade.record.result import Result, number

# What an LMS writes in place of a mark for a student who is not to get one.
NOT_TO_MARK = {
    **dict.fromkeys(["ex", "excused", "exempt"], "the student is excused"),
    "n/a": "the LMS shows N/A, and will not import a mark for this student",
}


@dataclass
class Filled:
    """Each list has a line for each student whom it concerns."""

    data: bytes = b""
    count: int = 0
    changed: list[str] = field(default_factory=list)  # had another mark
    partial: list[str] = field(default_factory=list)  # in what may be a pass-or-fail column
    above_maximum: list[str] = field(default_factory=list)
    drafts: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # graded, but with no row of their own
    absent: list[str] = field(default_factory=list)  # with a row, but no submission
    not_graded: list[str] = field(default_factory=list)  # the sheet shows work that we lack
    left: list[str] = field(default_factory=list)  # matched, but not written


class LmsSheet:
    """A sheet that an LMS exported, and the column in it that is for one assignment."""

    def __init__(
        self, path: Path, assignment: str, max_score: float, title: str | None, out_of: float | None
    ) -> None:
        if is_workbook(path):
            raise ShardgradeError(
                f"{path} is a workbook. Save it as CSV, because an LMS imports only CSV."
            )
        with naming_the_file(path):
            sheet = read_csv(path, recognise)
            known = recognise(sheet.rows) if sheet else None
        if not sheet or not known or not known[1].students:
            raise ShardgradeError(
                f"{path} is neither a gradebook of Canvas, Blackboard or Brightspace, nor a Moodle "
                "grading worksheet. Download it again, and keep its header."
            )
        lms, listed = known
        self.format, self.entries, self._sheet = listed.format, listed.students, sheet
        self.our_maximum = max_score
        self.column = lms.find_column(listed, Wanted(assignment, number(self.our_maximum), title))
        self.title = listed.rows[0][self.column.index]
        point = decimal_point(sheet.rows)
        self.maximum = _maximum(self.title, self.column, point, out_of)
        self.scale = self.maximum / self.our_maximum if self.our_maximum else 1
        self._point = point or ("," if sheet.delimiter == ";" else ".")

    def fill(self, results: Sequence[Result], identities: Identities) -> Filled:
        filled, people = Filled(), [entry.person for entry in self.entries]
        by_row, filled.unmatched = match_rows(people, results, identities)
        names = Counter(name_key(person.name) for person in people)
        for entry in self.entries:
            name = row_name(entry.person, with_id=names[name_key(entry.person.name)] > 1)
            self._fill_row(entry, name, by_row.get(id(entry.person)), filled)
        filled.data = self._sheet.to_bytes()
        return filled

    def _fill_row(
        self, entry: StudentRow, name: str, result: Result | None, filled: Filled
    ) -> None:
        old = cell_at(entry.row, self.column.index)
        remains = f" (the file still says {old})" * bool(old)
        if result is None:
            (filled.not_graded if entry.is_submitted else filled.absent).append(name + remains)
            return
        mark = round((result.score or 0) * self.scale, 2)
        reason = NOT_TO_MARK.get(old.casefold()) or result.unfinished
        reason = reason or self._why_skipped(entry, mark)
        if reason:
            filled.left.append(f"{name}: {reason}{remains}")
            return
        set_cell(entry.row, self.column.index, text := number(mark).replace(".", self._point))
        filled.count += 1
        if old not in ("", "-", "Needs Grading") and read_number(old, self._point) != mark:
            filled.changed.append(f"{name}: {old} -> {text}")
        if mark > self.maximum:
            filled.above_maximum.append(f"{name}: {text}")
        if self.column.may_be_pass_fail and 0 < mark < self.maximum:
            filled.partial.append(f"{name}: {text}")
        if entry.is_draft:
            filled.drafts.append(f"{name}: {text}")

    def _why_skipped(self, entry: StudentRow, mark: float) -> str:
        """Why the LMS's import would pass over this mark without a word. Empty if it would not."""
        if entry.is_locked:
            return f"Moodle has locked this grade, and would skip the mark of {number(mark)}"
        if self.column.is_capped and mark > self.maximum:
            return (
                f"Moodle would skip the mark of {number(mark)}, because its maximum is "
                f"{number(self.maximum)}; enter the mark in Moodle yourself"
            )
        return ""


def _maximum(title: str, column: Column, point: str | None, out_of: float | None) -> float:
    if column.scale:
        raise ShardgradeError(
            f"The column {title!r} holds {column.scale}, so nothing was written. Choose a column "
            "of points, or have the LMS show points for this one and download the file again."
        )
    maximum = read_number(column.maximum, point)
    if out_of and maximum and out_of != maximum:
        raise ShardgradeError(
            f"The column {title!r} is out of {column.maximum}. Leave out --out-of."
        )
    if known := maximum or out_of:
        return known
    says = f"gives {column.maximum!r} as" if column.maximum else "does not give"
    raise ShardgradeError(
        f"The file {says} the maximum of the column {title!r}, so nothing was written. "
        "Give that maximum with --out-of POINTS."
    )
