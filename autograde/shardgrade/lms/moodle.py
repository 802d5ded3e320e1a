"""Moodle, after mod/assign's downloader.php and gradingtable.php, and its two imports.

The number in a folder's name is a participant's, which belongs to one assignment, or a group's.
The folder of the default group, which holds everyone who is in no other, has no number.
"""

import re
from collections import Counter
from collections.abc import Sequence

from shardcore.notebooks.file_names import letters
from shardgrade.errors import ShardgradeError
from shardgrade.lms.columns import HEADER_ROWS, Header, split_name
from shardgrade.lms.interface import ClassList, Clues, Column, StudentRow, Upload, Wanted
from shardgrade.lms.sheet import NUMBER, Row, Rows, cell_at
from shardgrade.people.person import Person, Sender

NAME = re.compile(r"(?P<name>.*?)(?:_(?P<id>\d*))?_assignsubmission_[a-z]+(?:_(?P<file>.*))?")
PARTICIPANT = re.compile(r"(?P<word>[^\W\d][^\d,;|\t@]*)(?P<id>\d+)")  # in any language

# A worksheet is in its teacher's language. These are its words in the commonest ones.
PARTICIPANT_WORDS = ("participant", "teilnehmerin", "participante", "partecipante", "deelnemer")
STATUS = ("status", "statut", "estado", "estatus", "stato")
GROUP = ("group", "groupname", "gruppe", "groupe", "grupo", "gruppo", "groep")
NO = ("no", "nein", "non", "não", "nee", "нет", "いいえ", "否")
DRAFT = re.compile(
    r"(?i)(draft|entwurf|brouillon|borrador|rascunho|bozza|kladwerk|черновик|下書き|草稿)\s*([(\uff08]|$)"
)
SUBMITTED = re.compile(r"(?i)submitted")
NO_SUBMISSION = re.compile(r"(?i)no submission")
NOTHING_SUBMITTED = re.compile(r"(?i)no submission|reopened")


def read_download(names: Sequence[str], clues: Clues) -> dict[str, Upload]:
    uploads = {}
    for name in names:
        if match := NAME.fullmatch(name):
            sender = Sender(match["name"], "moodle", match["id"] or "", per_assignment=True)
            folder = f"{sender.name}_{sender.number}_assignsubmission_file_"
            reply_to = f"{folder}/feedback.html" if sender.number else ""
            uploads[name] = Upload(sender, match["file"] or "", reply_to=reply_to)
    return uploads


def read_class(rows: Rows) -> ClassList | None:
    """A grading worksheet. Its titles are translated: in other languages, the order must hold."""
    for start, titles in enumerate(rows[:HEADER_ROWS]):
        header = Header(titles)
        index = header.index("identifier")
        if index is None and sum(map(bool, titles)) > 3:
            index = next(i for i, title in enumerate(titles) if title)
        if index is None or PARTICIPANT.fullmatch(cell_at(titles, index)):
            continue
        word, body = _participants(rows[start + 1 :], index)
        grade = _grade_column(titles, body)
        # In a language that we do not know, the evidence is a maximum such as 20.00 in each row.
        has_maximum = (
            grade and len(word) > 2 and re.search(r"[.,]\d\d$", cell_at(body[0], grade + 1))
        )
        if not word.islower() and (letters(word) in PARTICIPANT_WORDS or has_maximum):
            students = [_entry(header, row, index, grade) for row in body]
            return ClassList("a Moodle grading worksheet", rows[start:], students)
    return None


def _participants(rows: Rows, index: int) -> tuple[str, Rows]:
    """The commonest word before a number, and its rows. A total below them may have another."""
    found = [
        (row, match["word"])
        for row in rows
        if (match := PARTICIPANT.fullmatch(cell_at(row, index)))
    ]
    counts = Counter(word for _, word in found)
    commonest = max(counts, key=counts.__getitem__, default="")
    return commonest, [row for row, word in found if word == commonest]


def _maximum(body: Rows, index: int | None) -> str:
    """Empty unless the column has one number all the way down."""
    values = {cell_at(row, index) for row in body} if index else set()
    return values.pop() if len(values) == 1 and NUMBER.fullmatch(min(values)) else ""


def _grade_column(titles: Row, body: Rows) -> int | None:
    """In every language, the grade comes just before its maximum."""

    def holds_marks(index: int) -> bool:
        cells = (cell_at(row, index) for row in body)
        return all(cell in ("", "-") or NUMBER.fullmatch(cell) for cell in cells)

    found = (i for i in reversed(range(len(titles))) if _maximum(body, i + 1) and holds_marks(i))
    return next(found, None)


def _entry(header: Header, row: Row, index: int, grade: int | None) -> StudentRow:
    if header.has("identifier"):
        name, status = header.text(row, "fullname"), [header.cell(row, "status")]
        can_change = header.cell(row, "gradecanbechanged")
        time = header.cell(row, "lastmodifiedsubmission")
    else:  # in anonymous marking, the status follows the identifier at once
        name = "" if header.index(*STATUS) == index + 1 else cell_at(row, index + 1)
        status = [cell.strip() for cell in row[:grade]]
        # A marking workflow puts one more column between the maximum and these two.
        after = [cell.strip() for cell in row[grade + 2 : grade + 5]] if grade else []
        can_change = next((cell for cell in after[:2] if cell.casefold() in NO), "")
        time = next((cell for cell in after[1:] if re.search(r"\d:\d\d", cell)), "")
    match = PARTICIPANT.fullmatch(cell_at(row, index))
    assert match is not None
    first, last = split_name(name)
    person = Person(
        first_name=first,
        last_name=last,
        email=next((cell.strip() for cell in row if re.fullmatch(r"\s*\S+@\S+\s*", cell)), ""),
        logins=header.ids(row, "username", "idnumber"),
        participant_numbers=(("moodle", match["id"]),),
        pseudonym=match["word"].strip(),
        team=header.optional(row, *GROUP),
    )
    is_draft, is_locked = any(map(DRAFT.match, status)), can_change.casefold() in (*NO, "false")
    time = "" if time == "-" else time
    # In another language, the time of the last change shows that there is a submission.
    has_upload = bool(time) and not is_draft and not any(map(NOTHING_SUBMITTED.match, status))
    is_submitted = has_upload or any(map(SUBMITTED.match, status))
    has_no_submission = any(map(NO_SUBMISSION.match, status))
    return StudentRow(row, person, time, is_draft, is_locked, is_submitted, has_no_submission)


def find_column(listed: ClassList, wanted: Wanted) -> Column:
    titles, body = listed.rows[0], [entry.row for entry in listed.students]
    header = Header(titles)
    index = header.index(letters(wanted.title or "grade"))
    if index is None and not wanted.title:
        index = _grade_column(titles, body)
    if index is None:
        listed_titles = ", ".join(map(repr, filter(None, titles)))
        raise ShardgradeError(
            f"Which column is the grade? Name it with --column. The choices are: {listed_titles}."
        )
    if header.has("grade") and index != header.index("grade"):
        return Column(index, "", "values that Moodle does not import as grades")
    if header.has("scale") and not header.has("maximumgrade"):
        items = ", ".join(header.cell(body[0], "scale").splitlines())
        return Column(index, "", f"items of the scale {items!r}")
    where = header.index("maximumgrade") if header.has("maximumgrade", "grade") else index + 1
    return Column(index, _maximum(body, where), is_capped=True)
