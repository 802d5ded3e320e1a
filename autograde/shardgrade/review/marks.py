"""One question's marks, comments and rubric in the gradebook.

Formgrader writes to the same rows and takes no lock of ours. So every update names the values
that it expects to replace, and fails if they are no longer there.
"""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Select, select

from shardgrade.errors import ShardgradeError
from shardgrade.record.gradebook import (
    ASSIGNMENTS,
    CELLS,
    COMMENTS,
    GRADES,
    NOTEBOOKS,
    SUBMISSIONS,
    SUBMITTED_NOTEBOOKS,
)
from shardgrade.record.ticks import RUBRICS, TICKS
from shardgrade.review.rubric import Rubric, rubric_for
from shardgrade.written import WrittenQuestion


class ChangedMeanwhile(Exception):
    """Formgrader wrote between a read and a write. The transaction can be tried again."""


@dataclass(frozen=True)
class StoredMark:
    grade_id: str
    score: float | None
    automatic: float | None  # nbgrader's 0 for a blank answer
    extra: float | None
    needs_marking: bool
    ticks: dict[str, float] | None  # None unless the score came from the rubric
    comment_id: str
    comment: str | None


class QuestionMarks:
    """Lasts for one transaction."""

    def __init__(self, connection: Connection, assignment: str, question: WrittenQuestion) -> None:
        self._db, self._question = connection, question
        # A written answer is two cells of one name: one has the grades, and one the comments.
        cells = select(CELLS.c.type, CELLS.c.id).select_from(
            CELLS.join(NOTEBOOKS).join(ASSIGNMENTS)
        )
        cells = cells.where(
            ASSIGNMENTS.c.name == assignment,
            NOTEBOOKS.c.name == question.template.name,
            CELLS.c.name == question.cell.name,
        )
        ids = {cell.type: cell.id for cell in connection.execute(cells)}
        self._graded = ids.get("GradeCell") or ids.get("TaskCell")
        self._commented = ids.get("SolutionCell") or ids.get("TaskCell")
        if not (self._graded and self._commented):
            raise ShardgradeError(
                f"The gradebook has no question {question.cell.name}. Run shardgrade grade again."
            )
        stored = connection.execute(
            RUBRICS.select().where(RUBRICS.c.cell_id == self._graded)
        ).first()
        self.is_rubric_stored = stored is not None
        self.has_guide_changed = stored is not None and stored.guide != question.guide
        self.rubric = (
            Rubric.from_json(stored.rubric)
            if stored
            else rubric_for(question.guide, question.points)
        )

    def read(self) -> dict[str, StoredMark]:
        """By student."""
        return {
            row.student_id: StoredMark(
                grade_id=row.id,
                score=row.manual_score,
                automatic=row.auto_score,
                extra=row.extra_credit,
                needs_marking=row.needs_manual_grade,
                ticks=row.ticks if row.score == row.manual_score else None,
                comment_id=row.comment_id,
                comment=row.manual_comment,
            )
            for row in self._db.execute(self._query())
        }

    def _query(self) -> Select[Any]:
        tables = (
            GRADES.join(SUBMITTED_NOTEBOOKS)
            .join(SUBMISSIONS)
            .join(COMMENTS, COMMENTS.c.notebook_id == GRADES.c.notebook_id)
            .outerjoin(TICKS, TICKS.c.grade_id == GRADES.c.id)
        )
        columns = SUBMISSIONS.c.student_id, COMMENTS.c.manual_comment, TICKS.c.ticks, TICKS.c.score
        return (
            select(GRADES, COMMENTS.c.id.label("comment_id"), *columns)
            .select_from(tables)
            .where(GRADES.c.cell_id == self._graded, COMMENTS.c.cell_id == self._commented)
        )

    def write(self, old: StoredMark, new: StoredMark) -> None:
        grade = GRADES.update().where(
            GRADES.c.id == old.grade_id, GRADES.c.manual_score.is_not_distinct_from(old.score)
        )
        comment = COMMENTS.update().where(
            COMMENTS.c.id == old.comment_id,
            COMMENTS.c.manual_comment.is_not_distinct_from(old.comment),
        )
        for update in (
            grade.values(manual_score=new.score, needs_manual_grade=new.needs_marking),
            comment.values(manual_comment=new.comment),
        ):
            if self._db.execute(update).rowcount != 1:
                raise ChangedMeanwhile
        self._db.execute(TICKS.delete().where(TICKS.c.grade_id == old.grade_id))
        if new.ticks is not None:
            row = {"grade_id": old.grade_id, "ticks": new.ticks, "score": new.score}
            self._db.execute(TICKS.insert().values(row))
            if not self.is_rubric_stored:  # from now on, a new guide cannot change what ticks mean
                self.store_rubric(self.rubric)

    def store_rubric(self, rubric: Rubric) -> None:
        self._db.execute(RUBRICS.delete().where(RUBRICS.c.cell_id == self._graded))
        row = {"cell_id": self._graded, "rubric": asdict(rubric), "guide": self._question.guide}
        self._db.execute(RUBRICS.insert().values(row))
        self.rubric, self.is_rubric_stored, self.has_guide_changed = rubric, True, False
