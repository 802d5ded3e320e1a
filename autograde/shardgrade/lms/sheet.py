"""A CSV file as a spreadsheet saved it, to be written back the same way."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardcore.text import Decoded, decode
from shardgrade.errors import ShardgradeError

DELIMITERS = ",;\t|"
MAX_BYTES, MAX_ROWS, MAX_CELLS = 50_000_000, 50_000, 5_000_000
# A file is refused unless it shows what it is within this much of its start.
FIRST_ROWS, FIRST_CHARACTERS = 60, 200_000
NUMBER = re.compile(r"(?:\d{1,3}(?:[\s'’.,]\d{3})+|\d+)(?:[.,]\d+)?")


class Row(list[str]):
    """The cells of one row, and where it stands in its file."""

    def __init__(self, cells: Iterable[str], line: int, sheet: str = "") -> None:
        super().__init__(cells)
        self.line, self.sheet = line, sheet

    @property
    def place(self) -> str:
        return f"row {self.line} of {self.sheet!r}" if self.sheet else f"line {self.line}"

    def describe(self) -> str:
        text = ", ".join(" ".join(cell.split()) for cell in self if cell.strip())
        return f"{self.place} ({text[:50]}{'...' * (len(text) > 50)})"


Rows = list[Row]


class BadRow(Exception):
    """A row cannot be trusted, so its whole file is refused."""

    def __init__(self, row: Row, problem: str) -> None:
        super().__init__(f"{row.describe()} {problem}")


@contextmanager
def naming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except BadRow as error:
        raise ShardgradeError(f"In {path}, {error} Nothing was changed.") from None


@dataclass
class Sheet:
    rows: Rows
    delimiter: str
    saved: Decoded
    newline: str
    preamble: str  # Excel's "sep=;" line

    def to_bytes(self) -> bytes:
        text = io.StringIO()
        # Told that lines end in \r\n, the writer quotes a cell that holds either character.
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator="\r\n")
        for row in self.rows:
            writer.writerow(row)
            text.seek(text.tell() - 2)
            text.write(self.newline)
            text.truncate()
        return self.saved.encode(self.preamble + text.getvalue())


def is_workbook(path: Path) -> bool:
    if not path.is_file():
        raise ShardgradeError(f"{path} is not a file. Download the gradebook from your LMS first.")
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def too_large(path: Path, how: str) -> ShardgradeError:
    return ShardgradeError(f"{path} {how}, which is too much for a class. Is it the right file?")


def read_csv(path: Path, is_known: Callable[[Rows], object]) -> Sheet | None:
    """Split the file at whichever delimiter makes its first rows a table that we know."""
    if path.stat().st_size > MAX_BYTES:
        raise too_large(path, f"is over {MAX_BYTES / 1e6:g} MB")
    saved = decode(path.read_bytes())
    preamble = re.match(r'("?sep=."?(\r\n|\r|\n))?', saved.text)
    assert preamble is not None
    text, first_line = saved.text[preamble.end() :], 2 if preamble[0] else 1
    start = text[:FIRST_CHARACTERS]
    for delimiter in sorted(DELIMITERS, key=start.count, reverse=True):
        rows = _split(start, delimiter, first_line, checked=False)
        if not is_known(list(itertools.islice(rows, FIRST_ROWS))):
            continue
        if text.count(delimiter) > MAX_CELLS:
            raise too_large(path, f"has more than {MAX_CELLS:,} cells")
        table = list(itertools.islice(_split(text, delimiter, first_line), MAX_ROWS + 1))
        if len(table) > MAX_ROWS:
            raise too_large(path, f"has more than {MAX_ROWS:,} rows")
        newline = re.search(r"\r\n|\r|\n", text)
        return Sheet(table, delimiter, saved, newline[0] if newline else "\n", preamble[0])
    return None


def _split(text: str, delimiter: str, first_line: int, checked: bool = True) -> Iterator[Row]:
    """With `checked`, a quote that is left open is an error, as it swallows the rows below it."""
    mark = re.escape(delimiter)
    # Spaces are kept unless they come before a quote: Canvas indents its "Points Possible".
    padded = bool(re.search(f'{mark} +"[^{mark}"\r\n]', text))
    taken: list[str] = []  # the lines of the row that is being read

    def lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=""):
            taken.append(line)
            yield line

    def has_closed_quotes() -> bool:
        unpadded = re.sub(f'" +(?={mark}|\r|\n|$)', '"', "".join(taken))
        body = io.StringIO(unpadded, newline="")
        try:
            list(csv.reader(body, delimiter=delimiter, skipinitialspace=padded, strict=True))
        except csv.Error:
            return False
        return True

    number = first_line
    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=padded):
            is_suspect = len(taken) > 1 or taken[0].count('"') % 2
            if checked and is_suspect and not has_closed_quotes():
                break
            yield Row(cells, number)
            number += len(taken)
            taken.clear()
        else:
            return
    except csv.Error:  # a cell has grown past the module's limit
        if not checked:
            return
    raise BadRow(
        Row(taken[:1], number), 'opens a quote (") that is not closed. Close or remove it.'
    )


def cell_at(row: list[str], column: int) -> str:
    return row[column].strip() if column < len(row) else ""


def set_cell(row: list[str], column: int, value: str) -> None:
    row.extend([""] * (column + 1 - len(row)))
    row[column] = value


def as_text(value: str) -> str:
    """Keep a spreadsheet from running the value as a formula.

    Some spreadsheets split at semicolons, so what follows one may start a cell too.
    """
    parts = " ".join(value.split()).split(";")
    return ";".join(f"'{p}" if p.lstrip(' "').startswith(tuple("=+-@")) else p for p in parts)


def read_number(text: str, point: str | None) -> float | None:
    """None unless it can mean only one number. `point` is the sheet's decimal point, if known."""
    if not NUMBER.fullmatch(text):
        return None
    digits = re.sub(r"[\s'’]", "", text)
    marks = re.findall("[.,]", digits)
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):  # a thousand, or one to three places
        if point is None:
            return None
    else:
        point = marks[-1] if marks and marks.count(marks[-1]) == 1 else ""
    whole, _, fraction = digits.partition(point) if point else (digits, "", "")
    return float(f"{re.sub('[.,]', '', whole)}.{fraction}0")


def decimal_point(rows: Rows) -> str | None:
    """Going by the numbers that can be read only one way."""
    plain = re.compile(r"(?:\d[\d.,]*)?\d([.,])(?:\d\d?|\d{4,})")
    cells = (cell.strip() for row in rows for cell in row)
    seen = Counter(m[1] for c in cells if (m := plain.fullmatch(c)) and c.count(m[1]) == 1)
    return max(seen, key=seen.__getitem__, default=None)
