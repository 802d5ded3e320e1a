"""One assignment's stores, opened for a command."""

import difflib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from datetime import datetime

from nbgrader import api

from shardcore.notebooks.template import Assignment
from shardcore.terminal import command_line
from shardgrade.assignment import load_assignment
from shardgrade.commands.terminal import say, say_list
from shardgrade.course import Course
from shardgrade.errors import Busy, ShardgradeError
from shardgrade.ownership.claims import Claims
from shardgrade.ownership.typed_ids import with_id_flags
from shardgrade.ownership.waiting import waiting_in_moodle, waiting_students
from shardgrade.record.attempts import Attempts
from shardgrade.record.counting import Counting, read_counting
from shardgrade.record.gradebook import open_gradebook, register
from shardgrade.record.history import History
from shardgrade.record.result import Result
from shardgrade.record.results import read_results
from shardgrade.record.roster import Roster
from shardgrade.record.worksheets import Worksheets
from shardgrade.settings import lms_zone
from shardgrade.times import in_utc, show_time


class Records:
    def __init__(self, course: Course, book: api.Gradebook, assignment: Assignment) -> None:
        self.course, self.book, self.assignment = course, book, assignment
        self.attempts, self.roster = Attempts(course, assignment.name), Roster(course, book)
        self.counting = read_counting(course, assignment)
        self._zone = lms_zone(course.config)

    def claims(self) -> Claims:
        return Claims(self.course, self.book, self.assignment, self.attempts, self.roster)

    def results(self, counting: Counting | None = None) -> list[Result]:
        counting = counting or self.counting
        with redirect_stdout(sys.stderr):  # a late plugin may print, and stdout may be a CSV
            results = read_results(self.course, self.book, self.assignment, counting)
        return with_id_flags(self.course, self.assignment, self.roster, results)

    def log(self) -> list[Result]:
        """The results, once the history has them. The course must be locked."""
        results, name = self.results(), self.assignment.name
        rows = self.book.assignment_submissions(name)
        extensions = {row.student_id: row.extension for row in rows if row.extension}
        History(self.course, name).record(results, extensions)
        return results

    def log_if_free(self) -> list[Result]:
        """Marks can be read while another shardgrade is grading."""
        with suppress(Busy), self.course.lock():
            return self.log()
        return self.results()

    def to_publish(self, counting: Counting) -> tuple[list[Result], dict[str, str]]:
        """The results, and a note for each student whose work is still to be graded.

        The mark of such a student is for older work, so it must not go out.
        """
        results = self.log_if_free()  # the history follows the course's own setting
        if counting.is_auto_only:
            results = self.results(counting)
        waiting = waiting_students(self.course, self.assignment.name, self.attempts, results)
        waiting = self._waiting_in_moodle(results) | waiting
        noted = [
            replace(r, objections=(*r.objections, waiting[r.student]))
            if r.student in waiting
            else r
            for r in results
        ]
        return noted, waiting

    def _waiting_in_moodle(self, results: Sequence[Result]) -> dict[str, str]:
        senders = [each.sender for each in self.attempts.all]
        submitted = Worksheets(self.course).submitted(self.assignment.name, senders)
        if not submitted:
            return {}
        claims = self.claims()
        # The instructor has decided these, or stock nbgrader has graded them.
        settled = {
            r.student
            for r in results
            if r.total or r.is_picked or r.student not in claims.by_student
        }
        settled.update(self.course.excluded)
        waiting = waiting_in_moodle(submitted, self.roster, claims, self._zone)
        return {student: note for student, note in waiting.items() if student not in settled}

    def report_changes(self) -> list[Result]:
        """Print the changes of marks that have not been printed yet, and return the results."""
        results = self.log()
        self.print_changes()
        return results

    def print_changes(self) -> None:
        history = History(self.course, self.assignment.name)
        say_list(f"Marks that changed in {self.assignment.name}", map(str, history.unreported()))
        sys.stdout.flush()
        history.mark_as_reported()

    def student(self, name: str, others: Sequence[str] = ()) -> str:
        """The id of the student whom the instructor means."""
        known = [*self.roster.enrolled, *self.roster.provisional, *others]
        if name in known:
            return name
        if len(found := self.roster.directory().by_login(name)) == 1:
            return found[0].id
        close = difflib.get_close_matches(name, dict.fromkeys(known))
        guess = f" Did you mean {' or '.join(close)}?" if close else ""
        raise ShardgradeError(
            f"There is no student {name!r}.{guess} To list the students, run: shardgrade term"
        )

    def command(self, name: str, *arguments: object) -> str:
        """A command on this assignment, to suggest."""
        return command_line("shardgrade", name, self.assignment.name, *arguments)

    def say_how_to_publish(self) -> None:
        say(f"To write the feedback, run: {self.command('feedback')}")
        say(f"To write the marks, run: {self.command('export')}")
        say(f"To see how the class did, run: {self.command('report')}")

    def show_time(self, time: datetime | str) -> str:
        """A stored text with no zone is on the LMS's clock."""
        return show_time(in_utc(time, self._zone) if isinstance(time, str) else time, self._zone)


@contextmanager
def reading(course: Course, name: str) -> Iterator[Records]:
    assignment = load_assignment(course, name)
    with open_gradebook(course) as book:
        yield Records(course, book, assignment)


@contextmanager
def changing(
    course: Course, assignment: Assignment, discard_marks: bool = False
) -> Iterator[Records]:
    """The history gets the marks as they stand before anything is touched."""
    with course.lock(), open_gradebook(course) as book:
        records = Records(course, book, assignment)
        records.log()
        register(book, assignment, discard_marks)
        yield records
