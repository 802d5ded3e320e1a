"""The notebook that will be run: the instructor's cells, with the student's text in them."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from shardcore.messages import Step
from shardcore.notebooks.code import (
    defined_names,
    fingerprint,
    global_names,
    has_a_sentence,
    import_lines,
    is_only_text,
    new_comments,
    same_text,
    statements,
)
from shardcore.notebooks.matching import Match
from shardcore.notebooks.reading import StudentCell
from shardcore.notebooks.template import Cell, Role, Template
from shardcore.notebooks.typed_values import OTHER_KEY, has_other_key
from shardcore.wording import some_of

ELSEWHERE = "[The answer's cell is blank. This text is from other cells of the notebook.]"
BLANK_BUT_ELSEWHERE = (
    "this cell is blank, but the answer may be in another cell, so it waits to be marked by hand"
)


@dataclass(frozen=True)
class Entry:
    name: str
    text: str
    is_code: bool
    cell: Cell | None = None  # None if the student added it
    attachments: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def is_students(self) -> bool:
        return self.cell is None or self.cell.role in (Role.ANSWER, Role.OPEN)

    @property
    def is_test(self) -> bool:
        return self.cell is not None and self.cell.role is Role.TEST

    @property
    def test_points(self) -> float:
        return (self.cell.points or 0) if self.cell and self.is_test else 0

    @property
    def is_run(self) -> bool:
        return self.is_code and not (self.cell and self.cell.is_skipped)

    @property
    def is_prose(self) -> bool:
        """A new cell is a code cell by default, so prose may be in one, as comments or a string."""
        return not self.is_code or is_only_text(self.text)

    @property
    def is_untouched(self) -> bool:
        if self.cell is None:
            return False
        return not self.text.strip() or same_text(self.text, self.cell.released)


@dataclass(frozen=True)
class Rebuilt:
    template: Template
    entries: tuple[Entry, ...]
    flags: tuple[str, ...] = ()
    python: tuple[int, ...] = ()  # the student's version, if their notebook says
    left_out: tuple[str, ...] = ()  # about code of theirs that is not run, or not in time

    @property
    def answers(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.cell and entry.cell.role is Role.ANSWER]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(
            Step(e.name, e.text, e.is_test, e.cell is None, e.is_students, e.test_points)
            for e in self.entries
            if e.is_run
        )

    @property
    def work(self) -> list[Entry]:
        """Where the student's work is: in the answers, or anywhere if there are none."""
        return self.answers or [entry for entry in self.entries if entry.is_students]

    @property
    def beside_answers(self) -> dict[str, list[Entry]]:
        """The cells added in each written answer's section, which a marker reads as part of it."""
        cells, index = self.template.cells, -1
        indices = {cell.name: at for at, cell in enumerate(cells)}
        below = defaultdict(list)
        for entry in self.entries:
            if entry.cell:
                index = indices[entry.cell.name]
            else:
                below[index].append(entry)
        return {
            cell.name: [entry for at in self.template.section(index) for entry in below[at]]
            for index, cell in enumerate(cells)
            if cell.is_written_answer
        }

    @property
    def answered_elsewhere(self) -> list[str]:
        """The blank written answers that have anything of the student's in their section."""
        beside = self.beside_answers
        return [each.name for each in self.answers if each.is_untouched and beside.get(each.name)]

    @property
    def unanswered(self) -> set[str]:
        """The answers that leave a marker nothing to read."""
        untouched = {each.name for each in self.answers if each.is_untouched}
        return untouched.difference(self.answered_elsewhere)

    def as_handed_out(self) -> bytes:
        """With the student's text and without hidden tests, for a cell that reads a notebook."""
        cells = [
            {
                "cell_type": "code" if entry.is_code else "markdown",
                "metadata": entry.cell.node["metadata"] if entry.cell else {},
                "source": entry.text
                if entry.is_students or not entry.cell
                else entry.cell.released,
                **({"outputs": [], "execution_count": None} if entry.is_code else {}),
            }
            for entry in self.entries
        ]
        versions = {"nbformat": 4, "nbformat_minor": 4}
        return json.dumps({"cells": cells, "metadata": self.template.metadata, **versions}).encode()


def solution(template: Template) -> Rebuilt:
    entries = (Entry(cell.name, cell.solution, cell.is_code, cell) for cell in template.cells)
    return Rebuilt(template, tuple(entries))


def blank(template: Template) -> Rebuilt:
    entries = (Entry(cell.name, cell.node["source"], cell.is_code, cell) for cell in template.cells)
    return Rebuilt(template, tuple(entries))


def assemble(match: Match) -> Rebuilt:
    added = _added_cells(match)
    typed = _typed_into_questions(match)
    names = (f"added-{number}" for number in itertools.count(1))
    entries: list[Entry] = []
    flags = [OTHER_KEY] if has_other_key(match) else []

    def add(cells: list[StudentCell]) -> None:
        for each in cells:
            entries.append(
                Entry(next(names), each.text, each.kind == "code", None, each.attachments)
            )

    for index, cell in enumerate(match.template.cells):
        # Cells just above such an answer go below it, into the section that the marker reads.
        is_bare = _is_blank_with_no_question(match, index)
        add([] if is_bare else added[index])
        copies = match.copies(index)
        if cell.role is Role.ANSWER and not cell.is_code:
            entries.append(_written_answer(cell, copies, added[index + 1]))
            add(added[index] if is_bare else [])
        elif cell.role in (Role.ANSWER, Role.OPEN) and copies:
            # Every copy runs, as from top to bottom: the copies may be the halves of a split cell.
            *earlier, last = [each for each in copies if each.kind == "code"] or copies
            add([each for each in earlier if each.text != last.text])
            entries.append(Entry(cell.name, last.text, True, cell))
            add(_added_imports(cell, [last]) if cell.is_skipped else [])
            if entries[-1].is_untouched and any(each.text != last.text for each in earlier):
                flags.append(f"{cell.name}: the last of several copies of this cell is blank")
        elif cell.role is Role.ANSWER:
            # Not the stub, which would undo an answer that is written in some other cell.
            entries.append(Entry(cell.name, "", True, cell))
        else:
            entries.append(Entry(cell.name, cell.node["source"], cell.is_code, cell))
            add(_added_imports(cell, copies))
        add(typed[index])
        if cell.role is Role.ANSWER and not copies and entries[-1].is_untouched:
            flags.append(f"{cell.name}: the cell for this answer was not found")
    add(added[len(match.template.cells)])
    left_out = (*_left_out(match, entries), *_misplaced_answers(entries))
    rebuilt = Rebuilt(match.template, tuple(entries), left_out=left_out)
    for answer in rebuilt.answers:
        if answer.is_untouched and answer.cell and answer.cell.points is not None:
            beside = rebuilt.beside_answers[answer.name]
            stray = _stray_prose(match, beside)
            # To answer only some questions is ordinary, so it needs a marker's glance but no flag.
            if elsewhere := [*stray, *_prose_in_answers(rebuilt)]:
                text = "\n\n".join([ELSEWHERE, *(each.text for each in elsewhere)])
                attachments = {k: v for each in elsewhere for k, v in each.attachments.items()}
                entry = Entry(next(names), text, False, None, attachments)
                entries.insert(entries.index(beside[-1] if beside else answer) + 1, entry)
            if stray or beside:
                flags.append(f"{answer.name}: {BLANK_BUT_ELSEWHERE}")
    return replace(rebuilt, entries=tuple(entries), flags=tuple(flags))


def _prose_in_answers(rebuilt: Rebuilt) -> Iterator[StudentCell]:
    """A student may have answered a question in the cell for another, or in a comment."""
    for each in rebuilt.answers:
        if each.cell and not each.is_untouched:
            text = new_comments(each.cell.released, each.text) if each.is_code else each.text
            if text:
                yield StudentCell("markdown", text, attachments=each.attachments)


def _stray_prose(match: Match, beside: list[Entry]) -> list[StudentCell]:
    """The student's prose that is in no answer's cell and not in `beside`.

    Any of it may belong to a blank answer, and only a person can tell.
    """
    shown, parts = {entry.text for entry in beside}, []
    for copy, place in zip(match.cells, match.places, strict=True):
        cell = None if place is None else match.template.cells[place]
        if cell is None and _is_own(copy) and not _is_update_note(copy):
            is_prose = copy.kind != "code" or is_only_text(copy.text) or has_a_sentence(copy.text)
            parts += [copy] if is_prose else []
        elif cell and not cell.is_code and cell.role is not Role.ANSWER:
            text = _new_text(cell.released, copy.text)
            parts += [replace(copy, text=text)] if _may_be_edited(cell, copy) else []
        elif cell and cell.role is not Role.ANSWER and _may_be_edited(cell, copy):
            parts.append(replace(copy, text=new_comments(cell.released, copy.text)))
    return [each for each in parts if each.text and each.text not in shown]


def _is_own(added: StudentCell) -> bool:
    """False for an empty cell, and for locked prose that the instructor has since removed."""
    return bool(added.text.strip()) and (added.kind == "code" or not added.is_as_released)


def _is_update_note(added: StudentCell) -> bool:
    """Whether `shardlab start` wrote it. Its notice may have a hash, which shows any edit."""
    found = fingerprint(added.text)
    is_unedited = added.metadata.get("shardlab-update", found) == found
    if added.cell_id.startswith("yours-"):  # if it quotes a question, an answer may be in it
        return "```python\n" in added.text and added.text.rstrip().endswith("```")
    return is_unedited and added.cell_id.startswith(("shardlab-update", "new-"))


def _may_be_edited(cell: Cell, copy: StudentCell) -> bool:
    """A copy also differs if the instructor has corrected the cell. Only a checksum can tell."""
    if "checksum" in copy.grading:
        return not copy.is_as_released
    return bool(Counter(copy.text.split()) - Counter(cell.released.split()))


def _written_sections(template: Template) -> Iterator[tuple[int, range]]:
    """Each written answer's index, and its section."""
    for index, cell in enumerate(template.cells):
        if cell.is_written_answer:
            yield index, template.section(index)


def _left_out(match: Match, entries: list[Entry]) -> Iterator[str]:
    """Code in a locked or skipped cell that the student's answers may depend on.

    A cell also differs if the instructor has corrected it, so a difference alone is not enough.
    """
    edited = [
        (cell, copy.text)
        for index, cell in enumerate(match.template.cells)
        if cell.is_code and (cell.role in (Role.GIVEN, Role.TEST) or cell.is_skipped)
        for copy in match.copies(index)
        if copy.kind == "code" and not same_text(copy.text, cell.released)
    ]
    theirs = [global_names(e.text) for e in entries if edited and e.is_run and e.is_students]
    lacking = {name for each in theirs for name in each.read}
    lacking -= {name for each in theirs for name in each.bound}
    for cell, text in edited:
        given, found = set(statements(cell.released)), set(statements(text))
        needed = lacking & global_names(text).bound - global_names(cell.released).bound
        added = found - given - {*import_lines(text), "pass"}
        fate = (
            "the grader skips this cell"
            if cell.is_skipped
            else "the grader runs the original text of this locked cell"
        )
        if needed:
            names = some_of(f"`{name}`" for name in sorted(needed))
            yield f"{cell.name}: {fate}, so the answers cannot use {names}, which was added to it"
        elif cell.role is Role.GIVEN and added and given <= found:
            yield f"{cell.name}: {fate}, and ignores the code that was added to it"


def _misplaced_answers(entries: list[Entry]) -> Iterator[str]:
    """An added answer is lost if the stub runs after it, or its tests run before it."""
    added = {
        place: defined_names(entry.text)
        for place, entry in enumerate(entries)
        if entry.cell is None and entry.is_code
    }
    for place, entry in enumerate(entries):
        if not (entry.cell and entry.cell.role is Role.ANSWER and entry.is_untouched):
            continue
        asked = defined_names(entry.cell.released) if entry.is_code else frozenset()
        tested = next((at for at in range(place, len(entries)) if entries[at].is_test), place)
        found = [at for at, names in added.items() if asked & names]
        if found and not any(place < at < tested for at in found):
            yield f"{entry.name}: the answer is in an added cell, not in the exercise's answer cell"


def _added_cells(match: Match) -> defaultdict[int, list[StudentCell]]:
    """The student's own cells, by the index of the template's cell that they run before.

    Each stays below the cell that it followed, and above every answer that it preceded. Prose below
    a written answer stays in that answer's section, whatever cells were moved or deleted.
    """
    template = match.template.cells
    answers = {i for i, cell in enumerate(template) if cell.role is Role.ANSWER}
    last_copies = {at: position for position, at in enumerate(match.places) if at in answers}
    restored = {i for i, cell in enumerate(template) if cell.role is not Role.TEST}
    restored -= set(match.places)
    sections = _written_sections(match.template)
    written = {at for index, section in sections for at in range(index, section.stop)}
    added = defaultdict(list)
    slot = floor = 0
    previous = -1
    for position, (cell, place) in enumerate(zip(match.cells, match.places, strict=True)):
        if place is not None:
            floor = max(floor, place + 1) if place in answers else floor
            slot, previous = max(floor, place + 1), place
        elif _is_own(cell) and cell.kind != "code" and previous in written:
            added[previous + 1].append(cell)
        elif _is_own(cell):
            while slot in restored:  # a deleted set-up cell comes back above the student's code
                slot += 1
            ahead = [at for at, where in last_copies.items() if where > position and at is not None]
            added[min([slot, *ahead])].append(cell)
    return added


def _written_answer(cell: Cell, copies: list[StudentCell], below: list[StudentCell]) -> Entry:
    """Every version, for the marker to see. If there is none, takes the prose out of `below`."""
    parts = [each for each in copies if not same_text(each.text, cell.released)]
    if not any(part.text.strip() for part in parts):
        parts = list(itertools.takewhile(lambda each: each.kind != "code", below))
        del below[: len(parts)]
    text = "\n\n".join(dict.fromkeys(part.text for part in parts)) or cell.released
    attachments = {name: data for part in parts for name, data in part.attachments.items()}
    return Entry(cell.name, text, False, cell, attachments)


def _is_blank(match: Match, index: int) -> bool:
    stub = match.template.cells[index].released
    return all(not each.text.strip() or same_text(each.text, stub) for each in match.copies(index))


def _is_blank_with_no_question(match: Match, index: int) -> bool:
    """Whether this is a blank answer in prose, directly below a coding exercise."""
    cell, above = match.template.cells[index], match.template.cells[index - 1]
    is_below_code = index > 0 and above.is_graded and above.is_code and not above.is_written_answer
    return is_below_code and cell.is_written_answer and not cell.is_code and _is_blank(match, index)


def _typed_into_questions(match: Match) -> defaultdict[int, list[StudentCell]]:
    """What the student typed into the other cells of each written question, by that cell's index.

    Beside an answer that is not blank, only text that was inserted into locked prose is kept.
    """
    typed = defaultdict(list)
    for answer, section in _written_sections(match.template):
        is_blank = _is_blank(match, answer)
        for index in section:
            cell = match.template.cells[index]
            for copy in match.copies(index) if index != answer else ():
                is_kept = is_blank or ("checksum" in copy.grading and not cell.is_code)
                text = (_new_text if is_blank else _inserted)(cell.released, copy.text)
                if is_kept and text and _may_be_edited(cell, copy):
                    typed[index].append(StudentCell("markdown", text, attachments=copy.attachments))
    return typed


def _new_text(original: str, edited: str) -> str:
    """What was inserted, or else the whole of the edited text."""
    return "" if same_text(original, edited) else _inserted(original, edited) or edited.strip()


def _inserted(original: str, edited: str) -> str:
    """The text between the original's lines, or nothing unless all of those lines are there."""
    found, rest = [], edited
    for line in filter(None, map(str.strip, original.splitlines())):
        before, kept, rest = rest.partition(line)
        if not kept:
            return ""
        found.append(before)
    return "\n\n".join(filter(None, map(str.strip, [*found, rest])))


def _added_imports(cell: Cell, copies: list[StudentCell]) -> list[StudentCell]:
    """What is kept of a student's edits to a locked or skipped cell."""
    edited = [each.text for each in copies if cell.is_code and each.text != cell.released]
    lines = [line for text in edited for line in import_lines(text)]
    new = [line for line in dict.fromkeys(lines) if line not in import_lines(cell.node["source"])]
    return [StudentCell("code", "\n".join(new))] if new else []
