"""Canvas, after its lib/content_zipper.rb, gradebook_exporter.rb and gradebook_importer.rb."""

import difflib
import re
from collections.abc import Iterable, Sequence

from shardcore.notebooks.file_names import letters
from shardgrade.errors import ShardgradeError
from shardgrade.lms.columns import (
    HEADER_ROWS,
    Header,
    choose,
    from_header,
    split_name,
    which_column,
)
from shardgrade.lms.interface import ClassList, Clues, Column, StudentRow, Upload, Wanted
from shardgrade.lms.sheet import Row, Rows, as_text, cell_at, read_number, set_cell
from shardgrade.people.person import Person, Sender

# The name is the student's or the team's, and is empty for a name in some scripts. Canvas keeps a
# name's underscores, and takes away only those on both sides of a number.
_WORDS = r"[^_\sA-Z]*(?:_+\d*[^\W\d_A-Z][^\W_A-Z]*)*?"
_REST = (
    r"(?P<late>(?i:LATE)_)?(?:anon_(?P<anonymous>[A-Za-z0-9]+)|"
    r"(?P<id>\d+))_(?:(?P<attachment>\d+)_(?P<file>.+)|(?:text|link)\.html)"
)
NAME = re.compile(rf"(?:(?P<name>{_WORDS})_)??{_REST}")
NUMBERED_NAME = re.compile(rf"(?P<name>{_WORDS}_\d+)_{_REST}")  # as of the group Team_1
_YEAR, _DAY = r"(?:19|20)\d\d", r"[0-3]?\d"
DATE = re.compile(
    rf"{_YEAR}_{_DAY}_{_DAY}(?!\d)|{_YEAR}[01]\d[0-3]\d_|{_DAY}_{_DAY}_(?:{_YEAR}|\d\d)[._ ]"
)
OWN_COLUMNS = ("student", "lastname", "firstname", "id", "sisuserid", "sisloginid", "section")
NOT_POINTS = re.compile(r"(?i)(in)?complete|pass|fail|[A-F][+-]?|.*%")


def read_download(names: Sequence[str], clues: Clues) -> dict[str, Upload]:
    """Its names are only numbers between underscores, so most of the download must agree."""
    teams = {letters(person.team) for person in clues.people if person.team}
    user_ids = {person.user_number[1] for person in clues.people if person.user_number}
    found = {name: match for name in names if (match := _read_name(name, teams, user_ids))}
    found = {k: v for k, v in found.items() if v["anonymous"] or v["name"] is not None}
    undated = [m for m in found.values() if m["anonymous"] or not DATE.match(m[0], m.start("id"))]
    users = {(match["name"], match["id"]) for match in undated if match["id"]}
    if 2 * len(undated) < len(names) or len({number for _, number in users}) < len(users):
        return {}
    return {name: _upload(match) for name, match in found.items()}


def _read_name(name: str, teams: set[str], user_ids: set[str]) -> re.Match[str] | None:
    """team_1_5001_90001_a.ipynb is from the group team_1, or else is user 1's 90001_a.ipynb."""
    plain, numbered = NAME.fullmatch(name), NUMBERED_NAME.fullmatch(name)
    if not plain or not numbered or not (plain["id"] and numbered["id"]):
        return plain or (numbered if numbered and numbered["late"] else None)
    plain_is_known, numbered_is_known = plain["id"] in user_ids, numbered["id"] in user_ids
    if letters(numbered["name"]) in teams and (numbered_is_known or not plain_is_known):
        return numbered
    if plain_is_known or numbered_is_known:
        return plain if plain_is_known else numbered
    # With no roster: a team's number is short, and Canvas has more files than it has users.
    attachment = numbered["attachment"] or numbered["id"]
    is_team = len(plain["id"]) <= 2 < len(numbered["id"]) <= len(attachment.lstrip("0"))
    return numbered if is_team and not DATE.match(name, plain.start("id")) else plain


def _upload(match: re.Match[str]) -> Upload:
    if match["anonymous"]:
        sender = Sender(f"anon_{match['anonymous']}", "canvas", is_login=True)
    else:
        sender = Sender(match["name"], "canvas", match["id"])
    # Re-upload goes by the user's id and the attachment's, and takes any ending.
    can_reply = match["file"] and not match["anonymous"]
    return Upload(
        sender,
        match["file"] or "text.html",
        serial=int(match["attachment"] or 0),
        late=bool(match["late"]),
        reply_to=f"{match[0][: match.start('file')]}feedback.html" if can_reply else "",
    )


def read_class(rows: Rows) -> ClassList | None:
    """The gradebook, or a group set's CSV."""
    has_points_row = _points_row(rows) is not None

    def is_gradebook(header: Header) -> bool:
        is_from_canvas = has_points_row or header.has("sisloginid", "sisuserid")
        return is_from_canvas and header.has("id") and header.has("student", "lastname")

    rows = from_header(rows, lambda header: header.has("canvasuserid") or is_gradebook(header))
    if not rows:
        return None
    header, students, skipped = Header(rows[0]), [], {}
    for row in rows[1:]:
        first, last = split_name(header.text(row, "student", "name"))
        person = Person(
            first_name=header.text(row, "firstname") or first,
            last_name=header.text(row, "lastname") or last,
            logins=header.ids(row, "sisloginid", "loginid", "sisuserid", "userid", "integrationid"),
            user_number=("canvas", number := _whole(header.id(row, "canvasuserid", "id"))),
            team=header.optional(row, "groupname"),
        )
        if not person.name or letters(person.name) == "pointspossible":
            skipped[row.line] = "it is one of Canvas's own rows, not a student"
        elif not number:
            skipped[row.line] = "it has no Canvas ID"
        elif _is_test_student(person):
            skipped[row.line] = "it is Canvas's Test Student"
        else:
            students.append(StudentRow(row, person))
    kind = "group set" if header.has("canvasuserid") else "gradebook"
    return ClassList(f"a Canvas {kind}", rows, students, skipped)


def _is_test_student(person: Person) -> bool:
    """The account behind Student View. It has no SIS id, and its login is a hash."""
    is_hashed = [bool(re.fullmatch("[0-9a-f]{12,}", login)) for login in person.logins]
    if person.name == "Test Student":
        return len(person.logins) <= 1
    return is_hashed == [True] and bool(re.search(r"(?i)test|prueba|prova", person.name))


def is_test_upload(sender: Sender, roster: Iterable[Person]) -> bool:
    """Whether it came from Student View, and not from a real student with such a name."""
    if sender.lms != "canvas" or letters(sender.name) not in ("studenttest", "teststudent"):
        return False
    return all(person.user_number != ("canvas", sender.number) for person in roster)


def _points_row(rows: Rows) -> Row | None:
    return next((row for row in rows[:HEADER_ROWS] if "pointspossible" in map(letters, row)), None)


def find_column(listed: ClassList, wanted: Wanted) -> Column:
    header, points = listed.rows[0], _points_row(listed.rows) or Row([], 0)
    titles = {
        i: re.sub(r"\s*[(\uff08]\d+[)\uff09]$", "", title.strip()) for i, title in enumerate(header)
    }
    assignments = [i for i in titles if titles[i] != header[i].strip()]
    index = choose(header, titles, wanted)
    if index is None and assignments and not wanted.title:
        raise which_column(header, assignments, wanted, ", or give a new title to add one")
    if index is None:  # Canvas makes a new assignment of a column that it does not know
        title = wanted.title or wanted.assignment
        _refuse_a_misspelling(title, [titles[i] for i in assignments])
        index = max(map(len, listed.rows))
        for row in filter(None, listed.rows):
            set_cell(row, index, "")
        set_cell(header, index, as_text(title))
        set_cell(points, index, wanted.max_score)
        return Column(index, wanted.max_score, is_new=True)
    maximum = cell_at(points, index)
    marks = {cell_at(entry.row, index) for entry in listed.students}
    if maximum.startswith("(") or Header([header[index]]).has(*OWN_COLUMNS):
        return Column(index, "", "values that Canvas does not import")
    if others := sorted(filter(NOT_POINTS.fullmatch, marks)):
        return Column(index, maximum, f"marks such as {others[0]!r}")
    # A Complete/Incomplete column is exported as numbers too, each of them 0 or the maximum.
    partial = {read_number(mark, ".") for mark in marks} - {None, 0, read_number(maximum, ".")}
    return Column(index, maximum, may_be_pass_fail=index in assignments and not partial)


def _refuse_a_misspelling(title: str, titles: list[str]) -> None:
    """Lab 2 may be new beside Lab 1, but Memroy is not new beside Memory."""
    numbers = [int(each) for each in re.findall(r"\d+", title)]
    known = {letters(t): t for t in titles if list(map(int, re.findall(r"\d+", t))) == numbers}
    if close := difflib.get_close_matches(letters(title), known, n=1, cutoff=0.75):
        raise ShardgradeError(
            f"The file has no column {title!r}, so nothing was written. Did you mean "
            f"{known[close[0]]!r}? If {title!r} is a new assignment, make it in Canvas first."
        )


def _whole(text: str) -> str:
    """An id that a spreadsheet has taken for a number: 1,234 or 1234.00."""
    return re.sub(r"\D", "", re.sub(r"[.,]0{1,2}$", "", text)).lstrip("0")
