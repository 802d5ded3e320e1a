"""Late penalties, by nbgrader's plugin, due dates and extensions."""

import logging
from datetime import datetime, timedelta

from nbgrader import api
from nbgrader.preprocessors import AssignLatePenalties

from shardgrade.course import Course
from shardgrade.record.receipt import Receipt
from shardgrade.record.result import Lateness, Mark


class LatePolicy:
    def __init__(self, course: Course) -> None:
        quiet = logging.getLogger(__name__)
        quiet.setLevel(logging.ERROR)
        step = AssignLatePenalties(config=course.config, log=quiet)
        self._plugin = step.plugin_class(parent=step, log=quiet)

    def would_penalise(self, submission: api.SubmittedAssignment, time: datetime) -> bool:
        """Whether work with full marks would lose any if it had been handed in at this time."""
        seconds = (time - submission.duedate).total_seconds()
        penalty = self._plugin.late_submission_penalty
        return seconds > 0 and bool(penalty(submission.student_id, submission.max_score, seconds))

    def apply(
        self, submission: api.SubmittedAssignment, receipt: Receipt, marks: dict[str, Mark]
    ) -> Lateness:
        """Worked out afresh each time, as marks by hand, due dates and extensions come later."""
        is_due = submission.assignment.duedate is not None
        seconds = submission.total_seconds_late if is_due else 0
        for row in submission.notebooks:
            penalty = None
            if seconds:
                notebook = f"{row.name}/"
                earned = sum(m.final or 0 for k, m in marks.items() if k.startswith(notebook))
                penalty = self._plugin.late_submission_penalty(
                    submission.student_id, earned, seconds
                )
                penalty = penalty and min(max(penalty, 0), earned)
            if row.late_submission_penalty != penalty:
                row.late_submission_penalty = penalty
        return Lateness(
            late_by=timedelta(seconds=seconds),
            extension=submission.extension or timedelta(),
            penalty=sum(row.late_submission_penalty or 0 for row in submission.notebooks),
            in_lms=receipt.late_in_lms,
            is_unknown=is_due and submission.timestamp is None and receipt.lms != "canvas",
        )
