"""What passes between an LMS's module and the rest."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from shardgrade.lms.sheet import Row, Rows
from shardgrade.people.person import Person, Sender


@dataclass(frozen=True)
class Upload:
    """A file or folder at the top of a download."""

    sender: Sender
    file: str = ""  # the student's own name for it; empty for a folder or a receipt
    time: datetime | None = None  # without a zone, it is on the LMS's clock
    serial: int = 0  # higher in a later upload
    late: bool = False
    reply_to: str = ""  # the name under which the LMS takes feedback back, if it does


@dataclass(frozen=True)
class Clues:
    """What can decide between two readings of a file's name."""

    first_lines: Callable[[str], str]  # of the file with this name
    people: Collection[Person] = ()  # the roster, with this assignment's teams


@dataclass(frozen=True)
class StudentRow:
    """One student's row in a sheet. Only a Moodle worksheet gives the last five fields."""

    row: Row
    person: Person
    handed_in: str = ""  # the time, as the sheet writes it
    is_draft: bool = False
    is_locked: bool = False  # the LMS will not import a mark for this row
    is_submitted: bool = False
    has_no_submission: bool = False  # the sheet says so, in words

    @property
    def has_status(self) -> bool:
        """Whether the sheet says if there is work, as only a Moodle worksheet does."""
        return self.is_draft or self.is_submitted or self.has_no_submission


@dataclass(frozen=True)
class ClassList:
    """The students in a sheet. The rows are the sheet's own, so marks can be written to them."""

    format: str  # as in "a Canvas gradebook"
    rows: Rows  # from the header on
    students: list[StudentRow]
    skipped: dict[int, str] = field(default_factory=dict)  # why a line holds no student


@dataclass(frozen=True)
class Column:
    index: int
    maximum: str  # as the sheet writes it; empty if it does not say
    scale: str = ""  # what the column holds, if not points
    is_new: bool = False  # the sheet did not have it
    is_capped: bool = False  # the LMS skips a mark above the maximum
    may_be_pass_fail: bool = False  # nothing in the sheet shows that it takes partial marks


@dataclass(frozen=True)
class Wanted:
    """The column to fill."""

    assignment: str
    max_score: str
    title: str | None


class Lms(Protocol):
    def read_download(self, names: Sequence[str], clues: Clues) -> dict[str, Upload]:
        """Those of the names that this LMS could have made."""

    def read_class(self, rows: Rows) -> ClassList | None:
        """None unless the rows have something that only this LMS writes."""

    def find_column(self, listed: ClassList, wanted: Wanted) -> Column: ...
