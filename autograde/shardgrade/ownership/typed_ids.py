"""Flags for an assignment that draws each student's problems from an id that they type.

Such an assignment has an answer cell with the grade id `student_id`. The flags are worked out each
time that the results are read, and are never stored, so each one lasts only as long as its cause.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from shardcore.notebooks.template import Assignment, Template
from shardcore.notebooks.typed_values import (
    OTHER_KEY,
    STUDENT_ID,
    asks_for_id,
    last_typed,
    plain_id,
    typed_in,
)
from shardcore.wording import some_of
from shardgrade.course import Course
from shardgrade.people.directory import Directory
from shardgrade.record.result import Result
from shardgrade.record.roster import Roster

LONGEST_SHOWN = 40  # characters of an id


def with_id_flags(
    course: Course, assignment: Assignment, roster: Roster, results: Sequence[Result]
) -> list[Result]:
    """A held result is left alone, and so is one whose total the instructor gave by hand."""
    templates = list(filter(asks_for_id, assignment.templates))
    if not templates:
        return list(results)
    directory = roster.everyone()
    graded = {each.student: each for each in results if each.marks and not each.receipt.held}
    flags = defaultdict(list)
    for template in templates:
        typed = {student: _typed_id(course, assignment, template, student) for student in graded}
        for student, flag in _flags(typed, graded, directory, _example_id(template)):
            flags[student].append(flag)
    return [each if each.total else _flagged(each, flags[each.student]) for each in results]


def _typed_id(course: Course, assignment: Assignment, template: Template, student: str) -> str:
    path = course.folder("autograded", assignment.name, student) / f"{template.name}.ipynb"
    with suppress(FileNotFoundError):
        return plain_id(typed_in(json.loads(path.read_bytes())["cells"], STUDENT_ID))
    return ""


def _example_id(template: Template) -> str:
    texts = [cell.solution for cell in template.cells if cell.name == STUDENT_ID]
    return plain_id(last_typed(texts, STUDENT_ID))


def _flags(
    typed: Mapping[str, str], results: Mapping[str, Result], directory: Directory, example: str
) -> Iterator[tuple[str, str]]:
    """Each flag, with the student who gets it."""
    users = defaultdict(list)
    for student, used in typed.items():
        if used:
            users[used].append(student)
    for used, students in users.items():
        shown = f"{STUDENT_ID} {used[:LONGEST_SHOWN]!r}"
        owners = [person.id for person in directory.by_login(used)]
        for student in students:
            team = {student, *results[student].receipt.team}
            if others := [each for each in students if each not in team]:
                yield student, f"{shown} is also in the work of {some_of(others)}"
            if not team.isdisjoint(owners):
                continue
            if owners:
                yield student, f"{shown} belongs to {some_of(owners)}"
            elif used == example:
                yield student, f"{shown} is the example id, whose answers are in source/"
        for owner in (each for each in owners if each not in students):
            if borrowers := [
                each
                for each in students
                if each not in owners and owner not in results[each].receipt.team
            ]:
                yield owner, f"their {shown} is in the work of {some_of(borrowers)}"


def _flagged(result: Result, flags: Sequence[str]) -> Result:
    """Answers to another term key's problems get a meaningless mark, which must not go out."""
    if OTHER_KEY in result.flags:
        kept = tuple(flag for flag in result.flags if flag != OTHER_KEY)
        result = replace(result, flags=kept, objections=(*result.objections, OTHER_KEY))
    return replace(result, flags=(*result.flags, *flags))
