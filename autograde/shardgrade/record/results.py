"""Reading back each student's result, with the marks that were given by hand since."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from nbgrader import api

from shardcore.notebooks.assemble import BLANK_BUT_ELSEWHERE
from shardcore.notebooks.template import Assignment, Role
from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.record import gradebook
from shardgrade.record.attempts import Attempts, Total
from shardgrade.record.check_versions import checks_digest
from shardgrade.record.counting import Counting
from shardgrade.record.lateness import LatePolicy
from shardgrade.record.receipt import PENDING, Receipt, read_receipt
from shardgrade.record.result import Lateness, Mark, Result, cell_of, number
from shardgrade.record.worksheets import worksheet_advice

NO_MARKS = "the gradebook has no marks for this work; run shardgrade grade again"
OUT_OF_DATE = "out of date: {} has changed since this was graded; run shardgrade grade again"


def read_results(
    course: Course, book: api.Gradebook, assignment: Assignment, counting: Counting
) -> list[Result]:
    """Everyone who handed something in, whether shardgrade or stock nbgrader graded it."""
    folders = course.students("autograded", assignment.name)
    folders = {student: path for student, path in folders.items() if any(path.iterdir())}
    attempts = Attempts(course, assignment.name)
    reader = _Reader(course, book, assignment, counting)
    submissions, found = reader.submissions, []
    for student in sorted(submissions.keys() | folders.keys() | attempts.totals.keys()):
        receipt = read_receipt(folders[student]) if student in folders else None
        submission = submissions.get(student)
        result = reader.result(student, submission, receipt)
        if total := attempts.totals.get(student):
            result = _with_total(result, total, assignment, counting.max_score)
        elif result.held and student not in folders and _is_extended(submission):
            continue  # the extension came ahead of the work
        found.append(replace(result, is_picked=student in attempts.picks))
    if counting.is_auto_only:
        book.db.rollback()  # formgrader must keep the late penalties of the whole score
    else:
        book.db.commit()
    return found


def _is_extended(submission: api.SubmittedAssignment | None) -> bool:
    return submission is not None and submission.extension is not None


def _with_total(result: Result, total: Total, assignment: Assignment, maximum: float) -> Result:
    if total.attempt != result.receipt.attempt:
        command = command_line("shardgrade", "mark", assignment.name, result.student)
        cause = "was for another attempt" if total.attempt else "was given before this work arrived"
        lapsed = (
            f"your total of {number(total.score)} {cause}; to remove that total, "
            f"run: {command} none (or give a new total in place of none)"
        )
        return replace(result, objections=(*result.objections, lapsed))
    out_of = total.out_of or assignment.max_score
    over = _out_of_range("the total", total.score, out_of)
    if out_of != maximum:
        result = replace(result, total_as_given=f"{number(total.score)} out of {number(out_of)}")
        total = replace(total, score=round(total.score * maximum / out_of, 2))
    lateness = replace(result.lateness, penalty=0)
    return replace(result, held="", flags=(), objections=over, total=total, lateness=lateness)


class _Reader:
    def __init__(
        self, course: Course, book: api.Gradebook, assignment: Assignment, counting: Counting
    ) -> None:
        self._course, self._assignment = course, assignment
        self.submissions = gradebook.submissions_of(book, assignment.name)
        self._grades = gradebook.read_rows(book, assignment.name, gradebook.GRADES)
        self._comment_rows = gradebook.read_rows(book, assignment.name, gradebook.COMMENTS)
        self._left_out = counting.left_out
        self._policy, self._checks = LatePolicy(course), checks_digest(course, assignment)
        cells = ((each.name, cell) for each in assignment.templates for cell in each.cells)
        self._points = {f"{name}/{cell.name}": cell.points for name, cell in cells}

    def result(
        self, student: str, submission: api.SubmittedAssignment | None, receipt: Receipt | None
    ) -> Result:
        if not submission or not (receipt or self._was_run_by_nbgrader(student)):
            receipt = receipt or Receipt()
            return Result(student, receipt, held=receipt.held or NO_MARKS)
        receipt = receipt or Receipt()
        marks, comments = self._marks(student, receipt), self._comments(student)
        flags = list(receipt.flags)
        if receipt.held:
            if not self._is_marked_wholly_by_hand(student, receipt):
                lateness = self._policy.apply(submission, receipt, {})
                if receipt.held == PENDING:  # the gradebook still has the last attempt's time
                    lateness = Lateness(extension=lateness.extension, in_lms=lateness.in_lms)
                return Result(student, receipt, held=receipt.held, lateness=lateness)
            flags = [f"marked by hand, because {receipt.held}"]
        elif any(marks[k].automatic is None for k, v in receipt.marks.items() if v and k in marks):
            return Result(student, receipt, held=NO_MARKS)
        extended_teammates = []
        for teammate, theirs in self._teammates(student, receipt):
            if self.submissions[teammate].extension and submission.extension is None:
                extended_teammates.append(teammate)
            comments = self._comments(teammate) | comments
            _take_teammates_marks(marks, self._marks(teammate, theirs), teammate)
        left_out = {key: marks.pop(key) for key in sorted(self._left_out & marks.keys())}
        lateness = self._policy.apply(submission, receipt, marks)
        seen = [cell_of(k) for k, mark in marks.items() if mark.by_hand is not None]
        settled = {f"{cell}: {BLANK_BUT_ELSEWHERE}" for cell in seen}
        flags = [each for each in flags if each not in settled]
        objections = [*self._objections(receipt, marks), *receipt.attempt_objections]
        if receipt.time_doubt and _may_be_late(submission, receipt, lateness):
            objections.append(receipt.time_doubt)
        elif lateness.is_unknown:
            objections += self._missing_time(submission, receipt)
        objections += self._on_time_attempt(submission, receipt, lateness)
        if lateness.penalty and extended_teammates:
            objections.append(
                f"their teammate {extended_teammates[0]} has an extension; run shardgrade grade "
                "again to give it to the whole team"
            )
        flags += receipt.attempt_flags
        if receipt.is_stranger:
            flags.append("not on the roster")
        return Result(
            student=student,
            receipt=receipt,
            flags=tuple(flags),
            objections=tuple(objections),
            marks=marks,
            comments=comments,
            lateness=lateness,
            uncounted=tuple(
                cell_of(k) for k, mark in left_out.items() if mark.by_hand or mark.extra
            ),
        )

    def _missing_time(self, submission: api.SubmittedAssignment, receipt: Receipt) -> list[str]:
        """Moodle work must not escape a late penalty just because no worksheet has been read."""
        latest = datetime.fromisoformat(receipt.latest_time) if receipt.latest_time else None
        if not latest or not self._policy.would_penalise(submission, latest):
            return []
        pick = command_line("shardgrade", "pick", self._assignment.name, submission.student_id)
        return [
            "this upload may be late, and no worksheet has given its time; "
            f"{worksheet_advice(self._assignment.name)}; to count the upload with no late penalty, "
            f"run: {pick} {receipt.attempt_number}"
        ]

    def _on_time_attempt(
        self, submission: api.SubmittedAssignment, receipt: Receipt, lateness: Lateness
    ) -> list[str]:
        """Whether a late resubmission replaces on-time work is the instructor's decision."""
        if not lateness.penalty:
            return []
        times = {k: datetime.fromisoformat(v) for k, v in receipt.earlier_times.items() if v}
        pick, extend = (
            command_line("shardgrade", each, self._assignment.name, submission.student_id)
            for each in ("pick", "extend")
        )
        choose, first = f"to choose one, run: {pick} NUMBER", receipt.first_upload
        if on_time := [k for k in times if times[k] <= submission.duedate]:
            doubt = f"attempt {max(on_time, key=times.__getitem__)} was on time; {choose}"
        elif untimed := [k for k in receipt.earlier_times if k not in times]:
            doubt = f"attempt {untimed[-1]} has no time, and may have been on time; {choose}"
        elif (
            first and not receipt.time_doubt and datetime.fromisoformat(first) <= submission.duedate
        ):
            doubt = (
                "an earlier worksheet shows an upload that was on time, and is in no zip that you "
                f"graded; to count this attempt as on time, run: {extend} --days DAYS; to count it "
                f"as late, run: {pick} {receipt.attempt_number}"
            )
        else:
            return []
        return [f"attempt {receipt.attempt_number} is late, but {doubt}"]

    def _was_run_by_nbgrader(self, student: str) -> bool:
        """Where stock nbgrader fails, it leaves rows with no marks, which would add up to 0."""
        if any(template.having(Role.TEST) for template in self._assignment.templates):
            return any(grade.auto_score is not None for grade in self._grades[student].values())
        return self._course.folder("autograded", self._assignment.name, student).is_dir()

    def _is_marked_wholly_by_hand(self, student: str, receipt: Receipt) -> bool:
        grades = self._grades[student]
        marks = [grade.manual_score for key, grade in grades.items() if key not in self._left_out]
        are_new = gradebook.hand_marks_digest(grades) != receipt.earlier_hand_marks
        return bool(marks) and None not in marks and are_new and receipt.held != PENDING

    def _comments(self, student: str) -> dict[str, str]:
        rows = self._comment_rows[student]
        return {key: each.manual_comment for key, each in rows.items() if each.manual_comment}

    def _marks(self, student: str, receipt: Receipt) -> dict[str, Mark]:
        return {
            key: Mark(
                grade.auto_score,
                grade.manual_score,
                grade.extra_credit or 0,
                key in receipt.changed_since_marked and grade.needs_manual_grade,
            )
            for key, grade in sorted(self._grades[student].items())
        }

    def _teammates(self, student: str, receipt: Receipt) -> Iterator[tuple[str, Receipt]]:
        """Those who were graded on the same attempt, each with their receipt."""
        for other in (each for each in receipt.team if each != student):
            theirs = read_receipt(self._course.folder("autograded", self._assignment.name, other))
            is_graded = theirs and not theirs.held and other in self.submissions
            if theirs and is_graded and theirs.attempt == receipt.attempt:
                yield other, theirs

    def _objections(self, receipt: Receipt, marks: dict[str, Mark]) -> Iterator[str]:
        if not receipt.held and receipt.assignment_digest not in ("", self._assignment.digest):
            yield OUT_OF_DATE.format("the assignment")
        elif not receipt.held and receipt.checks_digest not in ("", self._checks):
            yield OUT_OF_DATE.format("a check")
        for key, mark in marks.items():
            if mark.is_stale:
                yield (
                    f"{cell_of(key)}: the answer changed after it was marked by hand; mark it "
                    "again with shardgrade review (in formgrader, change the mark or press Resolve)"
                )
            if mark.teammate == _DISPUTED:
                yield f"{cell_of(key)}: their teammates were given different marks"
            if mark.by_hand is not None and (points := self._points.get(key)) is not None:
                yield from _out_of_range(f"{cell_of(key)}: the mark", mark.by_hand, points)


def _may_be_late(submission: api.SubmittedAssignment, receipt: Receipt, lateness: Lateness) -> bool:
    if receipt.latest_time and submission.assignment.duedate:
        return datetime.fromisoformat(receipt.latest_time) > submission.duedate
    return bool(lateness.late_by or lateness.is_unknown)


_DISPUTED = "several teammates"


def _take_teammates_marks(marks: dict[str, Mark], theirs: dict[str, Mark], teammate: str) -> None:
    """A team's work is marked once. Only a member who has no mark of their own takes another's."""
    for key, given in theirs.items():
        mine = marks[key]
        is_marked = (mine.by_hand is not None or mine.extra) and not mine.is_stale
        if given.by_hand is None and not given.extra:
            continue
        if not is_marked and not (given.is_stale and mine.is_stale):
            marks[key] = replace(given, teammate=teammate)
        elif mine.teammate and not given.is_stale and mine.final != given.final:
            marks[key] = replace(mine, teammate=_DISPUTED)


def _out_of_range(what: str, mark: float, maximum: float) -> tuple[str, ...]:
    if 0 <= mark <= maximum:
        return ()
    return (f"{what} given by hand is {number(mark)}, but the maximum is {number(maximum)}",)
