"""Finding a sheet's columns by their titles, in whatever order they come."""

import re
import unicodedata
from collections.abc import Callable

from shardcore.notebooks.file_names import letters
from shardgrade.errors import ShardgradeError
from shardgrade.lms.interface import Wanted
from shardgrade.lms.sheet import BadRow, Row, Rows, cell_at
from shardgrade.people.names import words

HEADER_ROWS = 50  # a header is looked for in this many
# What a spreadsheet makes of a long number, or of an id that it takes for a date.
MANGLED = re.compile(r"#?\d([.,]\d+)?[Ee]\+\d+|#{3,}|#[A-Z/0]+[!?]|\d{4}-\d\d-\d\d 00:00:00")
FORMATTED_NUMBER = re.compile(r"(?P<whole>\d{1,3}(?:[, ]\d{3})+|\d+)(?:[.,]0{1,2})?")  # 1,001.0
SUMMARIES = ("total", "totals", "sum", "count", "average", "mean")


class Header:
    def __init__(self, row: list[str]) -> None:
        self.keys = [letters(title) for title in row]

    def index(self, *keys: str) -> int | None:
        """Of the first of these titles that is there. Each is in lower case, without spaces."""
        return next((self.keys.index(key) for key in keys if key in self.keys), None)

    def has(self, *keys: str) -> bool:
        return self.index(*keys) is not None

    def cell(self, row: Row, *keys: str) -> str:
        index = self.index(*keys)
        return "" if index is None else cell_at(row, index)

    def text(self, row: Row, *keys: str) -> str:
        """A cell that belongs on one line, such as a name."""
        if len((cell := self.cell(row, *keys)).splitlines()) > 1:
            raise BadRow(
                row, 'has a line break in a name or an id. Look there for a stray quote (").'
            )
        return " ".join(cell.replace("\0", "").split())

    def id(self, row: Row, *keys: str) -> str:
        if MANGLED.fullmatch(cell := self.text(row, *keys)):
            raise BadRow(
                row,
                f"has the id {cell}, which a spreadsheet program has reformatted, so the real id "
                "is lost. Download the file again, and do not save it in a spreadsheet program.",
            )
        if number := FORMATTED_NUMBER.fullmatch(cell):
            return re.sub(r"\D", "", unicodedata.normalize("NFKC", number["whole"]))
        return cell

    def ids(self, row: Row, *keys: str) -> tuple[str, ...]:
        return tuple(filter(None, (self.id(row, key) for key in keys if key in self.keys)))

    def optional(self, row: Row, *keys: str) -> str | None:
        return self.text(row, *keys) if self.has(*keys) else None


def why_no_student(header: Header, row: Row) -> str:
    """Empty unless the row is one that people and spreadsheets add to a table."""
    first, *rest = [cell.strip() for cell in row if cell.strip()] or [""]
    # Sum is also a surname, so the other cells of a total must be figures.
    is_total = first.casefold().partition(":")[0].strip() in SUMMARIES
    is_total = is_total and not any(cell[0].isalpha() for cell in rest)
    if is_total or first.startswith("# ") or not letters("".join(row)):
        return "it is a total or a comment"
    return "it repeats the header" if Header(row).keys == header.keys else ""


def from_header(rows: Rows, fits: Callable[[Header], bool]) -> Rows:
    """The rows from the header on, without a title above it. None of them if there is no header."""
    starts = (start for start, row in enumerate(rows[:HEADER_ROWS]) if fits(Header(row)))
    return rows[next(starts, len(rows)) :]


def split_name(name: str) -> tuple[str, str]:
    """The first and last names of "Doe, Jane" or "Jane Doe"."""
    if "," in name:
        last, _, first = name.partition(",")
    else:
        first, _, last = name.strip().rpartition(" ")
    return first.strip(), last.strip()


def choose(header: list[str], titles: dict[int, str], wanted: Wanted) -> int | None:
    """The column of marks that is meant. `titles` are theirs, without what the LMS adds."""
    key = letters(wanted.title or wanted.assignment)
    found = [i for i, title in titles.items() if key in (letters(title), letters(header[i]))]
    if not found and not wanted.title:
        found = [i for i in titles if _mentions(titles[i], wanted.assignment)]
    if len(found) > 1:
        raise which_column(header, found, wanted)
    return found[0] if found else None


def _mentions(title: str, assignment: str) -> bool:
    """As "Lab 01: Memory" does 01-memory, and "HW 2 part 1" does not hw-1."""
    theirs, ours = set(words(title)), set(words(assignment))
    return ours <= theirs and not any(word.isdigit() for word in theirs - ours)


def which_column(
    header: list[str], choices: list[int], wanted: Wanted, other_way: str = ""
) -> ShardgradeError:
    if not choices:
        return ShardgradeError(
            f"The file has no column of points for {wanted.assignment}. Create the assignment in "
            "your LMS, and download the file again."
        )
    return ShardgradeError(
        f"Which column is for {wanted.assignment}? Name it with --column{other_way}. "
        f"The choices are: {', '.join(repr(header[i]) for i in choices)}."
    )
