"""Writing each student's result, in an order that survives being killed at any point.

A receipt says "not graded yet" from before anything else is touched until everything is in place.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path

from nbgrader import api

from shardcore.files import write_files
from shardcore.marks.score import Scored
from shardcore.notebooks.assemble import Entry
from shardcore.notebooks.template import Assignment, Role, Template
from shardcore.notebooks.work import Work
from shardgrade.course import Course
from shardgrade.intake.submission import TIMESTAMP
from shardgrade.people.person import Sender
from shardgrade.record import gradebook, notebook, sanitize
from shardgrade.record.attempts import Attempt
from shardgrade.record.check_versions import checks_digest
from shardgrade.record.gradebook import hand_marks_digest
from shardgrade.record.receipt import PENDING, Receipt, read_receipt, write_receipt


@dataclass(frozen=True)
class Claim:
    """The work that counts for a student."""

    student: str
    sender: Sender
    attempt: Attempt | None  # None if it was graded by a version that did not keep it
    time: datetime | None = None  # of the hand-in, in UTC
    attempts: Sequence[Attempt] = ()  # all of theirs
    team: Sequence[str] = ()
    doubt: str = ""  # why it must be held
    is_stranger: bool = False
    is_reassigned: bool = False
    flags: Sequence[str] = ()  # about which attempt counts
    objections: Sequence[str] = ()  # like flags, but they keep the mark from going out
    time_doubt: str = ""  # an objection that holds only if the work may be late
    latest_time: str = ""  # this and the next two are described in `Receipt`
    first_upload: str = ""
    earlier_times: Mapping[str, str] = field(default_factory=dict)  # by the attempt's number

    def number_of(self, attempt: Attempt) -> int:
        return [each.id for each in self.attempts].index(attempt.id) + 1


class ResultWriter:
    def __init__(self, course: Course, book: api.Gradebook, assignment: Assignment) -> None:
        self._course, self._book, self._assignment = course, book, assignment
        self._checks = checks_digest(course, assignment)

    def receipt(self, student: str) -> Receipt | None:
        return read_receipt(self._folder(student))

    def assign(self, claim: Claim) -> None:
        """Record whose work counts, and withdraw a result that was for other work."""
        before, sender, attempt = self.receipt(claim.student), claim.sender, claim.attempt
        changes: dict[str, object] = {"sender": asdict(sender), "team": list(claim.team)}
        changes |= {"is_stranger": claim.is_stranger, "is_reassigned": claim.is_reassigned}
        if attempt:
            changes |= {"lms": sender.lms, "lms_id": sender.number, "attempt": attempt.id}
            changes |= {
                "late_in_lms": attempt.late_in_lms,
                "attempt_number": claim.number_of(attempt),
                "attempt_flags": list(claim.flags),
                "attempt_objections": list(claim.objections),
                "time_doubt": claim.time_doubt,
                "latest_time": claim.latest_time,
                "first_upload": claim.first_upload,
                "earlier_times": dict(claim.earlier_times),
            }
        if attempt and (not before or before.attempt != attempt.id):
            submission = self._submission(claim.student)
            earlier = hand_marks_digest(gradebook.grades_of(submission)) if submission else ""
            changes |= {"held": PENDING, "fingerprint": "", "earlier_hand_marks": earlier}
        elif attempt and sender.lms and (row := self._submission(claim.student)):
            row.timestamp = claim.time  # a worksheet or lms_timezone may have changed it
        if claim.doubt or (before and before.is_doubtful):
            changes |= {"held": claim.doubt or PENDING, "is_doubtful": bool(claim.doubt)}
        self._write_receipt(claim.student, **changes)

    def is_done(self, student: str, fingerprint: str) -> bool:
        receipt, submission = self.receipt(student), self._submission(student)
        if not receipt or receipt.held or receipt.fingerprint != fingerprint or not submission:
            return False
        if receipt.checks_digest != self._checks:
            return False
        files = (self._folder(student) / f"{t.name}.ipynb" for t in self._assignment.templates)
        marks = {key: grade.auto_score for key, grade in gradebook.grades_of(submission).items()}
        return marks == receipt.marks and all(path.exists() for path in files)

    def begin(self, student: str) -> None:
        """Withdraw the student's old result, which is for other work or other tests."""
        self._write_receipt(student, held=PENDING, flags=[], fingerprint="")

    def hold(self, claim: Claim, cause: str) -> None:
        self._write_receipt(claim.student, held=cause, flags=[], fingerprint="")
        for grade in gradebook.grades_of(self._submission_for(claim)).values():
            grade.auto_score = None
            grade.needs_manual_grade = grade.needs_manual_grade or grade.manual_score is None
        self._book.db.commit()

    def enter(self, claim: Claim, fingerprint: str, work: Work, scored: Sequence[Scored]) -> None:
        self.begin(claim.student)
        with gradebook.locked_marks(self._course, self._book):
            self._enter(claim, fingerprint, work, scored)

    def _enter(self, claim: Claim, fingerprint: str, work: Work, scored: Sequence[Scored]) -> None:
        folder, before = self._folder(claim.student), self.receipt(claim.student) or Receipt()
        # Stored first, because the notebooks that they come from are about to be replaced.
        before = replace(before, answer_digests=self._completed_digests(folder, before))
        self._write_receipt(claim.student, answer_digests=before.answer_digests)
        files = {f"{each.notebook.template.name}.ipynb": notebook.render(each) for each in scored}
        files |= {k: v for k, v in work.files.items() if re.fullmatch(sanitize.IMAGE_FILE, k)}
        files |= {TIMESTAMP: f"{claim.time} UTC".encode()} if claim.time else {}
        (folder / TIMESTAMP).unlink(missing_ok=True)
        write_files({folder / name: data for name, data in files.items()})

        marks = {_key(each, name): mark for each in scored for name, mark in each.marks.items()}
        unanswered = {_key(each, name) for each in scored for name in each.notebook.unanswered}
        digests = {
            _key(each, k): v for each in scored for k, v in _digests_of_marked_text(each).items()
        }
        rewritten = {k for k, new in digests.items() if before.answer_digests.get(k, new) != new}

        submission, changed = self._submission_for(claim), []
        grades = gradebook.grades_of(submission)
        for key, grade in grades.items():
            if grade.manual_score is None and not grade.extra_credit:
                grade.needs_manual_grade = marks[key] is None
            elif key in rewritten or before.marks.get(key, marks[key]) != marks[key]:
                grade.needs_manual_grade = True
                changed.append(key)
            elif key in before.changed_since_marked and grade.needs_manual_grade:
                changed.append(key)
            elif grade.manual_score is None:
                grade.needs_manual_grade = marks[key] is None
            grade.auto_score = marks[key]
        flags = [*work.flags, *(flag for each in scored for flag in each.flags)]
        for row in submission.notebooks:
            row.flagged = row.flagged or bool(flags)
        for key, comment in gradebook.comments_of(submission).items():
            comment.auto_comment = "No response." if key in unanswered else None
        hand_marks = hand_marks_digest(grades)  # a commit makes SQLAlchemy read each row again
        self._book.db.commit()

        self._write_receipt(
            claim.student,
            held="",
            flags=flags,
            fingerprint=fingerprint,
            assignment_digest=self._assignment.digest,
            checks_digest=self._checks,
            marks=marks,
            answer_digests=digests,
            changed_since_marked=changed,
            earlier_hand_marks=hand_marks,
        )

    def _completed_digests(self, folder: Path, receipt: Receipt) -> dict[str, str]:
        """Earlier releases left the cells beside a written answer out of its digest.

        Those cells are in the stored notebook, so a mark for the same text can stay finished.
        """
        digests = dict(receipt.answer_digests)
        for template in self._assignment.templates:
            keys = {
                c.name: f"{template.name}/{c.name}" for c in template.cells if c.is_written_answer
            }
            old = {name: k for name, k in keys.items() if k in digests and "+" not in digests[k]}
            beside = _stored_beside_answers(folder, template) if old else {}
            for name, key in old.items():
                digests[key] += _digest_of_added(beside.get(name, []))
        return digests

    def _folder(self, student: str) -> Path:
        return self._course.folder("autograded", self._assignment.name, student)

    def _write_receipt(self, student: str, **changes: object) -> None:
        before = self.receipt(student)
        after = replace(before or Receipt(), **changes)  # type: ignore[arg-type]
        if after != before:
            write_receipt(self._folder(student), after)

    def _submission(self, student: str) -> api.SubmittedAssignment | None:
        return gradebook.find_submission(self._book, self._assignment.name, student)

    def _submission_for(self, claim: Claim) -> api.SubmittedAssignment:
        submission = gradebook.ensure_submission(self._book, self._assignment.name, claim.student)
        submission.timestamp = claim.time
        sender = claim.sender
        if sender.lms == "canvas" and claim.student == sender.label and not claim.doubt:
            submission.student.lms_user_id = submission.student.lms_user_id or sender.number or None
        return submission


def _digests_of_marked_text(scored: Scored) -> dict[str, str]:
    """For each cell that a person may mark, a digest of the student's text that the mark is for."""
    entries, digests, answer = scored.notebook.entries, {}, ""
    for entry in entries:
        if entry.cell and entry.cell.role is Role.ANSWER:
            answer = entry.text
        if entry.cell and entry.cell.role in (Role.ANSWER, Role.TEST):
            digests[entry.name] = text_digest(answer)
        elif entry.cell and entry.cell.role is Role.TASK:
            digests[entry.name] = text_digest(" ".join(e.text for e in entries if e.is_students))
    for name, added in scored.notebook.beside_answers.items():
        digests[name] += _digest_of_added(added)
    return digests


def _digest_of_added(entries: Sequence[Entry]) -> str:
    return "+" + text_digest(" ".join(entry.text for entry in entries))


def _stored_beside_answers(folder: Path, template: Template) -> dict[str, list[Entry]]:
    try:
        return notebook.beside_answers(template, (folder / f"{template.name}.ipynb").read_bytes())
    except OSError:
        return {}


def _key(scored: Scored, cell: str) -> str:
    return f"{scored.notebook.template.name}/{cell}"


def text_digest(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()[:16]
