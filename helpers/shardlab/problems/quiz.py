"""A graded quiz: the term key chooses its kinds, and the student's id draws their numbers.

Marks come from the text of the notebook's file, which both graders put in the kernel's folder. The
kernel's variables are never read, so code that computes an answer earns nothing.
"""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from IPython import get_ipython

from shardcore.notebooks.typed_values import (
    NOT_LITERAL,
    NOT_SET,
    STUDENT_ID,
    last_typed,
    plain_id,
    typed_in,
)
from shardlab.errors import ExplainedError
from shardlab.problems.bank import kinds_by_lesson, spread_over
from shardlab.problems.problem import Kind, ProblemError, WorkedProblem
from shardlab.problems.showing import as_text, show

PROBLEMS = 12
QUIZ_LESSONS = {
    "quiz-1": range(1, 5),
    "quiz-2": range(5, 8),
    "quiz-3": range(8, 11),
    "quiz-4": range(11, 100),
}


class QuizAnswerError(ExplainedError, AssertionError):
    """An answer is missing, is not a literal, or is wrong. The message is for the student."""


class CannotMarkError(ExplainedError, RuntimeError):
    """The quiz cannot be shown or marked here, whatever the student has answered."""

    is_machine_fault = True  # so that shardgrade gives no mark, rather than 0


class Quiz(NamedTuple):
    """A tuple, so that a student's cell cannot change it in place."""

    name: str
    term_key: str
    edition: str  # of the bank that the notebook was built with

    def kinds(self) -> list[tuple[str, Kind]]:
        if self.name not in QUIZ_LESSONS:
            raise ProblemError(f"There is no {self.name!r}. Choose from {', '.join(QUIZ_LESSONS)}.")
        pools = {
            lesson: kinds
            for lesson, kinds in kinds_by_lesson().items()
            if int(lesson.partition("-")[0]) in QUIZ_LESSONS[self.name]
        }
        return spread_over(pools, PROBLEMS, f"{self.term_key}/{self.name}")

    def problem(self, student_id: str, number: int) -> WorkedProblem:
        _, kind = self.kinds()[number - 1]
        return kind.draw(json.dumps([self.term_key, self.name, plain_id(student_id)]))

    def installed_edition(self) -> str:
        """Changes if this installation draws other answers. Rewording a problem leaves it alone."""
        return _edition(self)

    def check_id(self) -> None:
        print(f"✓ Your problems are drawn for the id {self._id(_last_run(STUDENT_ID))!r}.")

    def show(self, number: int) -> None:
        try:
            student_id = self._id(_last_run(STUDENT_ID))
        except QuizAnswerError as error:
            print(error)
            return
        lesson, _ = self.kinds()[number - 1]
        statement = self.problem(student_id, number).statement
        show(f"{statement}\n\n(Lesson {lesson}, drawn for the id `{student_id}`.)")

    def check_form(self, number: int) -> None:
        """Says whether the answer can be marked, and not whether it is right."""
        given = _number(f"answer_{number}", _last_run(f"answer_{number}"))
        problem = self.problem(self._id(_last_run(STUDENT_ID)), number)
        if not problem.tolerance and given != round(given):
            raise QuizAnswerError(f"answer_{number} is {given}. {problem.instruction}")
        print(
            f"Your answer is {given:,} {problem.unit}".strip() + ". It is marked after you hand in."
        )

    def mark(self, number: int) -> None:
        cells = self._saved_cells()
        problem = self.problem(self._id(typed_in(cells, STUDENT_ID)), number)
        try:
            given = _number(f"answer_{number}", typed_in(cells, f"answer_{number}"))
        except QuizAnswerError as error:
            raise _with_working(str(error), problem) from None
        if not problem.is_right(given):
            raise _with_working(problem.verdict(given), problem)
        print(problem.verdict(given))

    def _id(self, typed: Any) -> str:
        """The id that draws the problems, once it is certain that they are the notebook's."""
        if self.edition != self.installed_edition():
            raise CannotMarkError(
                f"This copy of {self.name} and the installed shardlab have different problems. "
                "Students: install the version that your instructor handed out, and run "
                "`shardlab start`. Instructors: grade with the version that you handed out, or "
                "run `make release` if you have not handed this quiz out yet."
            )
        if student_id := plain_id(typed):
            return student_id
        raise QuizAnswerError(
            'Type your own id in quotes, as in student_id = "your id", in the cell for it near '
            "the top. Run that cell, and then this one."
        )

    def _saved_cells(self) -> list[dict[str, Any]]:
        shell = get_ipython()  # a student's cell may have changed the current folder
        path = Path(shell.starting_dir if shell else "", f"{self.name}.ipynb")
        try:
            return json.loads(path.read_bytes())["cells"]
        except (OSError, ValueError) as error:
            raise CannotMarkError(f"Answers are marked as saved in {path}: {error}") from error


@functools.cache
def _edition(quiz: Quiz) -> str:
    answers = (
        f"{quiz.problem(str(sample), number).answer:.9g}"
        for number in range(1, PROBLEMS + 1)
        for sample in range(16)
    )
    return hashlib.sha256(" ".join(answers).encode()).hexdigest()[:8]


def _with_working(reason: str, problem: WorkedProblem) -> QuizAnswerError:
    return QuizAnswerError(as_text("\n\n".join([reason, problem.statement, problem.working])))


def _last_run(name: str) -> Any:
    """While a student works, the file may be unsaved, so this reads the cells that have run."""
    shell = get_ipython()
    return last_typed(shell.history_manager.input_hist_raw if shell else [], name)


def _number(name: str, typed: Any) -> float:
    if typed is NOT_SET or typed is ...:
        raise QuizAnswerError(
            f"{name} has no value. Its cell should hold a line such as {name} = 1250 or "
            f"{name} = 12.5, with no commas and no unit."
        )
    if typed is NOT_LITERAL:
        raise QuizAnswerError(
            f"{name} is computed, and only a number that is written out earns the mark. Work it "
            f"out in another cell, and type the result, as in {name} = 1250."
        )
    if type(typed) not in (int, float) or not abs(typed) < 1e100:
        raise QuizAnswerError(
            f"{name} must be one number, with no quotes, commas or unit, as in {name} = 1250000 "
            f"or {name} = 12.5."
        )
    return typed
