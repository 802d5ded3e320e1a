"""Reading a roster, so that each of its rows is either a student or listed with a reason."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from shardgrade.errors import ShardgradeError
from shardgrade.lms import plain, recognise
from shardgrade.lms.interface import ClassList, StudentRow
from shardgrade.lms.sheet import BadRow, Rows, is_workbook, naming_the_file, read_csv
from shardgrade.lms.workbook import read_workbook
from shardgrade.people.names import student_id
from shardgrade.people.person import Person

NOT_A_ROSTER = (
    "{path} lists no students. Give your LMS's gradebook or grading worksheet, or a CSV or .xlsx "
    "file whose header names columns such as id, username, name, surname, email and team."
)


@dataclass
class ClassFile:
    formats: list[str] = field(default_factory=list)
    students: list[StudentRow] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # each other row, with the reason


def read_class_file(path: Path) -> ClassFile:
    found = ClassFile()
    with naming_the_file(path):
        tables, is_unicode = {}, True
        if is_workbook(path):
            tables = read_workbook(path, _read_class)
        elif sheet := read_csv(path, _read_class):
            tables, is_unicode = {"": sheet.rows}, sheet.saved.is_unicode
        for name, rows in tables.items():
            if listed := _read_class(rows):
                _add(found, rows, listed)
            else:
                found.unused.append(
                    f"the sheet {name!r}: it has no column of students' names or ids"
                )
        if not found.students:
            raise ShardgradeError(NOT_A_ROSTER.format(path=path))
        if not is_unicode:
            for entry in found.students:
                _refuse_garbled_names(entry)
        _drop_repeats(found)
    return found


def _read_class(rows: Rows) -> ClassList | None:
    known = recognise(rows)
    return known[1] if known else plain.read_class(rows)


def _add(found: ClassFile, rows: Rows, listed: ClassList) -> None:
    if listed.format not in found.formats:
        found.formats.append(listed.format)
    found.students += listed.students
    header, used = listed.rows[0], {entry.row.line for entry in listed.students}
    for row in rows:
        if row is not header and row.line not in used and any(map(str.strip, row)):
            usual = (
                "it is above the header"
                if row.line < header.line
                else "it has no student's name or id"
            )
            found.unused.append(f"{row.describe()}: {listed.skipped.get(row.line, usual)}")


def _refuse_garbled_names(entry: StudentRow) -> None:
    """A file that is not Unicode is read as Windows-1252, and nothing in it says if that is right.

    In any other encoding, a name comes out with symbols in it, or with no plain letter at all.
    """
    person = entry.person
    text = " ".join([person.id, person.name, person.team or "", *person.logins])
    for word in (each for each in re.split(r"[ \xa0,.'-]", text) if not each.isascii()):
        is_western = re.fullmatch(r"[!-~À-ÖØ-öø-ÿ]+", word) and re.search("[A-Za-z]", word)
        is_cased = word == word.capitalize() or word.isupper()
        if not is_western or not (is_cased or (word.islower() and word[0].isascii())):
            raise BadRow(
                entry.row,
                f"has a name that was read as {word!r}. That may be wrong, because the file does "
                "not say which encoding it uses. Save the file as 'CSV UTF-8' or as .xlsx.",
            )


def _drop_repeats(found: ClassFile) -> None:
    """A row may stand twice, but two different rows must not share an id."""
    first_rows: dict[object, StudentRow] = {}
    by_id: dict[str, StudentRow] = {}
    for entry in found.students:
        # Two students may share a name, so without an id only the whole row can be a repeat.
        cells = () if entry.person.has_id else tuple(filter(None, map(str.strip, entry.row)))
        if (earlier := first_rows.setdefault((entry.person, cells), entry)) is not entry:
            found.unused.append(f"{entry.row.describe()}: it repeats {earlier.row.place}")
            continue
        for kind, value in _unique_ids(entry.person).items():
            if (other := by_id.setdefault(f"{kind} {value}", entry)) is not entry:
                raise BadRow(
                    entry.row,
                    f"has the id {value}, and so does {other.row.describe()}. Give each student "
                    "one row, and an id of their own.",
                )
    found.students = list(first_rows.values())


def _unique_ids(person: Person) -> dict[str, str]:
    ids = {"id": student_id(person.id)} if person.id else {}
    if person.user_number:
        ids["number"] = person.user_number[1]
    if person.logins and not ids and not person.participant_numbers:
        ids["login"] = person.logins[0]
    return ids
