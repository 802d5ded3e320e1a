"""Work that is known to have been handed in, and that `grade` has not yet taken in.

Each function gives the students whose work it is, with a note that says what to do.
"""

from collections.abc import Sequence
from datetime import tzinfo
from pathlib import Path

from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.intake.exchange import exchange_submissions
from shardgrade.intake.layouts import from_folders
from shardgrade.intake.submission import collected_at
from shardgrade.ownership.claims import Claims
from shardgrade.ownership.latest import no_later_than
from shardgrade.people.directory import By
from shardgrade.people.person import Person, Sender
from shardgrade.record.attempts import SUBMITTED, Attempts
from shardgrade.record.result import Result
from shardgrade.record.roster import Roster
from shardgrade.settings import course_zones, exchange_root
from shardgrade.times import in_utc

NOT_DOWNLOADED = (
    "Moodle's worksheet shows a submission that is not in any zip that you have graded; download "
    "the submissions and grade them again"
)


def inbound_folder(course: Course) -> Path:
    return exchange_root(course.config) / course.layout.course_id / "inbound"


def waiting_students(
    course: Course, assignment: str, attempts: Attempts, results: Sequence[Result]
) -> dict[str, str]:
    """Those with work in nbgrader's exchange, or in submitted/."""
    grade = command_line("shardgrade", "grade", assignment)
    collect = command_line("nbgrader", "collect", assignment, "--update")
    notes = dict.fromkeys(
        _collected(course, assignment, attempts, results),
        f"newer work in submitted/ is not graded yet; run: {grade}",
    ) | dict.fromkeys(
        _not_collected(course, assignment, attempts),
        f"work in the exchange is not collected yet; run: {collect}, and then: {grade}",
    )
    return {student: note for student, note in notes.items() if student not in course.excluded}


def waiting_in_moodle(
    submitted: Sequence[tuple[Person, str]], roster: Roster, claims: Claims, zone: tzinfo
) -> dict[str, str]:
    """Those who have `submitted`, and are in no download. Their claim covers a resubmission."""
    directory, notes = roster.everyone(), {}
    for person, time in submitted:
        if (found := directory.same_as(person)).by is By.DOUBT:
            continue
        student = found.people[0].id
        if claim := claims.by_student.get(student):
            if not claim.attempt or any(each.sender.lms == "moodle" for each in claim.attempts):
                continue
            if not time or in_utc(time, zone) <= no_later_than(claim.attempt, zone):
                continue
        notes[student] = NOT_DOWNLOADED
    return notes


def _not_collected(course: Course, assignment: str, attempts: Attempts) -> set[str]:
    zones, waiting = course_zones(course.config), set()
    try:
        found = exchange_submissions(inbound_folder(course), assignment, zones)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return set()  # `grade` says so if it may not list the exchange
    folders = course.students("submitted", assignment)
    for sender, time in {each.upload.sender: each.upload.time for each in found}.items():
        if time and time.isoformat() in [each.time for each in attempts.sent_by(sender)]:
            continue  # `grade` has stored it, and has flagged it if it was not collected
        if sender.name in folders:
            collected = collected_at(folders[sender.name], zones)
            if not time or (collected and time <= collected):
                continue
        waiting.update(_owners(sender, attempts))
    return waiting


def _owners(sender: Sender, attempts: Attempts) -> list[str]:
    return attempts.settled.get(sender.key) or attempts.matched.get(sender.key) or [sender.name]


def _collected(
    course: Course, assignment: str, attempts: Attempts, results: Sequence[Result]
) -> set[str]:
    folders, zones = course.students("submitted", assignment), course_zones(course.config)
    # Stock nbgrader keeps no attempts, and nor did the first release.
    without_attempts = {r.student for r in results if r.has_work and not r.receipt.attempt}
    waiting: set[str] = set()
    for submission in from_folders(folders).submissions:
        sender = submission.upload.sender
        time = collected_at(folders[sender.name], zones)
        kept = [each for each in attempts.sent_by(sender) if each.origin == SUBMITTED]
        if not kept and sender.name in without_attempts:
            graded = collected_at(course.folder("autograded", assignment, sender.name), zones)
            is_new = bool(time) and time != graded
        elif kept and time and not kept[-1].refusal:
            is_new = time.isoformat() != kept[-1].time
        else:
            is_new = attempts.differs_from_kept(submission)
        if is_new:
            waiting.update(_owners(sender, attempts))
    return waiting
