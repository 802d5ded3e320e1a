"""A page for each student, and the ways back to them: nbgrader's exchange, or an LMS's upload."""

import io
import secrets
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shardcore.files import write_files
from shardcore.notebooks.template import Assignment
from shardgrade.course import Course
from shardgrade.errors import ShardgradeError
from shardgrade.intake.submission import SECRET, TIMESTAMP
from shardgrade.publish.breakdown import read_breakdown
from shardgrade.publish.pages import render
from shardgrade.record.attempts import Attempt
from shardgrade.record.counting import Counting
from shardgrade.record.result import Result


@dataclass(frozen=True)
class Recipient:
    result: Result
    attempts: Sequence[Attempt]  # that they sent themselves, with the one that counts last
    which_attempt: str  # describes the one that counts, if there are several


def page(
    course: Course,
    assignment: Assignment,
    counting: Counting,
    recipient: Recipient,
    reader: str = "",
) -> bytes:
    result = recipient.result
    graded = course.folder("autograded", assignment.name, result.student)
    # An assignment may have no marks that count, and still have comments and guides to show.
    was_graded = result.has_work and not result.held and (result.marks or not counting.max_score)
    breakdown = read_breakdown(assignment, result, graded, counting) if was_graded else None
    return render(
        "feedback.html",
        assignment=assignment,
        counting=counting,
        result=result,
        breakdown=breakdown,
        reader=reader or result.student,
        which_attempt=recipient.which_attempt,
    )


def write_feedback(
    course: Course, assignment: Assignment, counting: Counting, recipients: Sequence[Recipient]
) -> list[Path]:
    """A held student gets a page too, in place of any from an earlier submission."""
    known = {each.result.student: _secret(course, assignment, each) for each in recipients}
    uses_exchange, pages = any(known.values()), []
    for recipient in recipients:
        student = recipient.result.student
        folder = course.folder("feedback", assignment.name, student)
        stamp = course.folder("autograded", assignment.name, student) / TIMESTAMP
        # `nbgrader release_feedback` wants a page for each notebook.
        paths = [folder / f"{template.name}.html" for template in assignment.templates]
        files = dict.fromkeys(paths, page(course, assignment, counting, recipient))
        if uses_exchange:  # it stops at a page without these two, even one not for the exchange
            files[folder / SECRET] = (known[student] or secrets.token_hex()).encode()
            files[folder / TIMESTAMP] = b""
        if stamp.exists():
            files[folder / TIMESTAMP] = stamp.read_bytes()
        write_files(files)
        pages.append(paths[0])
    return pages


def _secret(course: Course, assignment: Assignment, recipient: Recipient) -> str:
    kept = [each.secret for each in recipient.attempts if each.secret]
    collected = course.folder("submitted", assignment.name, recipient.result.student) / SECRET
    if kept or collected.is_symlink() or not collected.is_file():
        return kept[-1] if kept else ""
    return collected.read_text(errors="replace")


def feedback_zip(
    course: Course, assignment: Assignment, counting: Counting, recipients: Sequence[Recipient]
) -> tuple[bytes, list[str]]:
    """The zip, and who is left out of it, and why."""
    by_name, left_out = defaultdict(list), []
    for recipient in recipients:
        student = recipient.result.student
        if replies := [each for each in recipient.attempts if each.reply_to]:
            by_name[replies[-1].reply_to].append((replies[-1], recipient))
        elif recipient.result.receipt.is_doubtful:
            left_out.append(f"{student}: it is not clear whose work this is")
        else:
            left_out.append(f"{student}: their work has no LMS id, which the bulk upload needs")
    if not by_name:
        raise ShardgradeError(_why_no_zip(assignment, [each.result for each in recipients]))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, readers in by_name.items():
            attempt, recipient = readers[0]
            first, results = recipient.result, [each.result for _, each in readers]
            # The LMS shows a team's file to every member, so it must be true of each.
            is_theirs = first.receipt.sender_of(first.student).key == attempt.sender.key
            is_shared = len(readers) > 1 or first.receipt.team
            if is_shared and not (
                is_theirs and all(_show_the_same(first, each) for each in results)
            ):
                left_out += [
                    f"{each.student}: the members of their team have different results"
                    for each in results
                ]
            else:
                reader = attempt.sender.name if is_shared else ""
                archive.writestr(name, page(course, assignment, counting, recipient, reader))
    return buffer.getvalue(), left_out


def _show_the_same(one: Result, other: Result) -> bool:
    def shown(result: Result) -> object:
        marks = {key: replace(mark, teammate="") for key, mark in result.marks.items()}
        return result.receipt.attempt, result.score, marks, result.comments, result.lateness

    return shown(one) == shown(other)


def _why_no_zip(assignment: Assignment, results: Sequence[Result]) -> str:
    if any(each.receipt.lms == "blackboard" for each in results):
        cause = "Blackboard has no bulk upload of feedback"
    else:
        cause = f"{assignment.name} was not graded from a Canvas, Moodle or Brightspace download"
    return f"No zip was written: {cause}. The pages are in feedback/."
