"""One student's result, by exercise, holding only what that student may see."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shardcore.messages import TAMPERING, cell_file
from shardcore.notebooks.code import defined_names
from shardcore.notebooks.template import Assignment, Cell, Role, Template, grade_id
from shardcore.notebooks.typed_values import asks_for_id
from shardgrade.publish import assertions
from shardgrade.publish.redaction import Redactor
from shardgrade.record.counting import Counting
from shardgrade.record.notebook import beside_answers, typed_text
from shardgrade.record.result import Mark, Result
from shardgrade.written import WrittenQuestion

MAX_SHOWN = 4_000

Node = Mapping[str, Any]


@dataclass(frozen=True)
class Problem:
    error: str  # empty for a failed assertion, whose message speaks for itself
    message: str
    where: str = ""  # the student's own lines in the traceback

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.error, self.message)))


@dataclass(frozen=True)
class Check:
    name: str
    mark: Mark
    points: float
    is_test: bool = False
    hidden: bool = False
    problem: Problem | None = None
    printed: str = ""

    @property
    def score(self) -> float | None:
        """None until it is marked."""
        return None if self.mark.is_stale else self.mark.final


@dataclass
class Exercise:
    name: str
    answer: str | None = None
    is_code: bool = True
    attempted: bool = True
    problem: Problem | None = None  # in running the answer's own cell
    comment: str = ""
    checks: list[Check] = field(default_factory=list)
    is_quiz: bool = False  # its test shows the worked solution, even for a blank answer
    is_left_out: bool = False  # a written question that does not count
    explanation: WrittenQuestion | None = None  # if the student may read its guide

    @property
    def score(self) -> float:
        return sum(check.score or 0 for check in self.checks)

    @property
    def points(self) -> float:
        return sum(check.points for check in self.checks)

    @property
    def awaits_marking(self) -> bool:
        return any(check.score is None for check in self.checks)


@dataclass(frozen=True)
class Breakdown:
    exercises: list[Exercise]
    other_problems: list[Problem]  # in cells that belong to no exercise
    causes: list[str]  # the flags that may explain lost marks


def read_breakdown(
    assignment: Assignment, result: Result, folder: Path, counting: Counting
) -> Breakdown:
    paths = {each.name: folder / f"{each.name}.ipynb" for each in assignment.templates}
    notebooks = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
    return break_down(assignment, result, notebooks, counting)


def break_down(
    assignment: Assignment, result: Result, notebooks: Mapping[str, bytes], counting: Counting
) -> Breakdown:
    """`notebooks` are the autograded ones, by name."""
    whole = Breakdown([], [], [])
    flags = [flag for flag in result.receipt.flags if not flag.startswith(TAMPERING)]
    for template in assignment.templates:
        reader = _Reader(template, result, notebooks.get(template.name), counting)
        for exercise in reader.exercises():
            if len(assignment.templates) > 1:
                exercise.name = f"{template.name}: {exercise.name}"
            whole.exercises.append(exercise)
        whole.other_problems.extend(reader.other_problems())
        flags = list(map(reader.show, flags))
    checks = (check for exercise in whole.exercises for check in exercise.checks)
    if any(check.score is not None and check.score < check.points for check in checks):
        whole.causes.extend(flags)
    return whole


class _Reader:
    def __init__(
        self, template: Template, result: Result, notebook: bytes | None, counting: Counting
    ) -> None:
        self._template, self._result, self._counting = template, result, counting
        nodes: list[Node] = json.loads(notebook)["cells"] if notebook else []
        self._beside = beside_answers(template, notebook) if notebook else {}
        self._nodes = {grade_id(node) or node.get("id", ""): node for node in nodes}
        answers = {cell.name for cell in template.having(Role.ANSWER)}
        self._own = {k: n for k, n in self._nodes.items() if k in answers or not grade_id(n)}
        self._redact = Redactor(template, ("".join(node["source"]) for node in self._own.values()))

    def exercises(self) -> list[Exercise]:
        """An exercise is an answer and the tests that follow it."""
        found: list[Exercise] = []
        for cell in self._template.having(Role.ANSWER, Role.TEST, Role.TASK):
            if cell.role is not Role.TEST or not found or found[-1].answer is None:
                found.append(self._exercise(cell))
            if self._key(cell) in self._counting.left_out:
                explained = {each.key: each for each in self._counting.to_explain}
                found[-1].is_left_out, found[-1].explanation = True, explained.get(self._key(cell))
            elif cell.points is not None:
                found[-1].checks.append(self._check(cell, cell.points))
        return found

    def other_problems(self) -> Iterator[Problem]:
        graded = {cell.name for cell in self._template.having(Role.ANSWER, Role.TEST)}
        others = (node for name, node in self._nodes.items() if name not in graded)
        return filter(None, map(self._problem, others))

    def _exercise(self, cell: Cell) -> Exercise:
        exercise = Exercise(cell.name, comment=self._result.comments.get(self._key(cell), ""))
        if cell.role is Role.ANSWER:
            node = self._nodes.get(cell.name, {})
            exercise.answer, exercise.is_code = typed_text(node), cell.is_code
            exercise.is_quiz = asks_for_id(self._template)
            exercise.attempted = exercise.answer.split() not in ([], cell.released.split())
            if added := [each.text for each in self._beside.get(cell.name, ())]:
                parts = [exercise.answer, *added] if exercise.attempted else added
                exercise.answer, exercise.attempted = "\n\n".join(parts), True
            exercise.problem = self._problem(node)
        return exercise

    def _check(self, cell: Cell, points: float) -> Check:
        mark = self._result.marks.get(self._key(cell), Mark(None))
        if cell.role is not Role.TEST:
            return Check(cell.name, mark, points)
        node = self._nodes.get(cell.name, {})
        # What a hidden test prints may be its inputs. So too if it was hidden when it was run.
        hidden = cell.released != "".join(node.get("source", cell.node.source))
        streams = [each for each in node.get("outputs", []) if each.get("name") == "stdout"]
        printed = "" if hidden else "".join("".join(each["text"]) for each in streams)
        problem = self._problem(node)
        if problem and not str(problem):
            problem = replace(problem, message=self._explain_assertion(cell, node))
        return Check(cell.name, mark, points, True, hidden, problem, self.show(printed))

    def _explain_assertion(self, cell: Cell, node: Node) -> str:
        frames = "\n".join(node["outputs"][-1].get("traceback", ()))
        lines = re.findall(rf'(?m)^File "{re.escape(cell_file(cell.name))}", line (\d+)', frames)
        answers = (each for each in self._template.having(Role.ANSWER) if each.is_code)
        names = set().union(
            *(
                defined_names("".join(self._own.get(each.name, {}).get("source", "")))
                for each in answers
            )
        )
        line = int(lines[-1]) if lines else 0
        return assertions.explain("".join(node["source"]), cell.released, line, names)

    def _problem(self, node: Node) -> Problem | None:
        errors = [each for each in node.get("outputs", []) if each["output_type"] == "error"]
        if not errors:
            return None
        name = errors[0]["ename"]
        starts = tuple(f'File "{cell_file(each)}"' for each in self._own)
        frames = [frame for frame in errors[0]["traceback"] if frame.startswith(starts)]
        where = re.sub(r'(?m)^File "<cell (.*)>"', r"\1", "\n".join(frames[-3:]))
        is_assertion = bool(re.search("Assertion|Check", name))
        message = self.show(errors[0]["evalue"])
        return Problem("" if is_assertion else self.show(name), message, self.show(where))

    def show(self, text: str) -> str:
        safe = self._redact(text)
        if len(safe) <= MAX_SHOWN:
            return safe
        return f"{safe[: MAX_SHOWN // 2]}\n[cut short]\n{safe[-MAX_SHOWN // 2 :]}"

    def _key(self, cell: Cell) -> str:
        return f"{self._template.name}/{cell.name}"
