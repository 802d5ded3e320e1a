"""One page on the whole class: the spread of marks, and the commonest mistakes."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shardcore.files import write_files
from shardcore.notebooks.template import Assignment, Role
from shardgrade.course import Course
from shardgrade.publish.breakdown import Exercise, read_breakdown
from shardgrade.publish.likeness import SOLUTION, unusual_pairs
from shardgrade.publish.pages import render
from shardgrade.record.counting import Counting
from shardgrade.record.result import Result, Status

MAX_BANDS = 12
MISTAKES_SHOWN = 3
PAIRS_SHOWN = 200  # of classmates, whose number can grow with the square of the class


@dataclass
class ExerciseSummary:
    name: str
    points: float
    scores: list[float] = field(default_factory=list)
    unmarked: int = 0
    _kinds: Counter[str] = field(default_factory=Counter)
    _examples: dict[str, str] = field(default_factory=dict)

    def add(self, exercise: Exercise) -> None:
        if exercise.awaits_marking:
            self.unmarked += 1
            return
        self.scores.append(exercise.score)
        if exercise.score < exercise.points and (mistake := _first_mistake(exercise)):
            # The same mistake gives the same words with other numbers. Units tell mistakes apart.
            kind = re.sub(r"'[^' ]*'|\d[\d,.]*(e[-+]?\d+)?", "#", mistake)
            self._kinds[kind] += 1
            self._examples.setdefault(kind, mistake)

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def full_marks(self) -> int:
        return sum(score >= self.points for score in self.scores)

    @property
    def mistakes(self) -> list[tuple[int, str]]:
        return [(n, self._examples[kind]) for kind, n in self._kinds.most_common(MISTAKES_SHOWN)]

    @property
    def with_other_mistakes(self) -> int:
        return self._kinds.total() - sum(count for count, _ in self.mistakes)


def write_report(
    course: Course,
    assignment: Assignment,
    counting: Counting,
    results: Sequence[Result],
    path: Path,
) -> None:
    without_work = sum(not each.has_work for each in results)
    results = [each for each in results if each.has_work]
    summaries: dict[str, ExerciseSummary] = {}
    scores, answers, seen = [], _solutions(assignment), set()
    for result in results:
        if result.score is None:
            continue
        scores.append(result.score_so_far or 0)
        if result.auto_score is None:  # marked by hand alone
            continue
        folder = course.folder("autograded", assignment.name, result.student)
        is_teammate = bool(result.receipt.team) and result.receipt.attempt in seen
        seen.add(result.receipt.attempt)
        for each in read_breakdown(assignment, result, folder, counting).exercises:
            if each.name in answers and each.attempted and not is_teammate:
                answers[each.name][result.student] = each.answer or ""
            if each.points and not (result.total and each.awaits_marking):
                summaries.setdefault(each.name, ExerciseSummary(each.name, each.points)).add(each)
    alike = unusual_pairs(answers)
    classmates = [each for each in alike if each.other != SOLUTION]
    page = render(
        "report.html",
        assignment=assignment,
        max_score=counting.max_score,
        scores=scores,
        mean=statistics.fmean(scores or [0]),
        median=statistics.median(scores or [0]),
        bands=bands(scores, counting.max_score),
        exercises=summaries.values(),
        alike=[each for each in alike if each.other == SOLUTION] + classmates[:PAIRS_SHOWN],
        pairs_not_shown=len(classmates[PAIRS_SHOWN:]),
        without_work=without_work,
        counts={status.value: sum(each.status is status for each in results) for status in Status},
        unmarked=sum(each.awaits_marking for each in results),
    )
    write_files({path: page})


def _solutions(assignment: Assignment) -> dict[str, dict[str, str]]:
    """By the names that a breakdown gives the exercises."""
    several = len(assignment.templates) > 1
    return {
        f"{template.name}: " * several + cell.name: {SOLUTION: cell.solution}
        for template in assignment.templates
        for cell in template.having(Role.ANSWER)
        if cell.is_code
    }


def bands(scores: Sequence[float], maximum: float) -> list[tuple[int, int]]:
    """The lowest mark in each band of whole marks, and how many scores fall in that band."""
    width = max(1, math.ceil(maximum / MAX_BANDS))
    counts = Counter(int(min(score, maximum) // width) for score in scores)
    return [(band * width, counts[band]) for band in range(int(maximum // width) + 1)]


def _first_mistake(exercise: Exercise) -> str:
    """Later failures in an exercise mostly follow from the first."""
    if not exercise.attempted:
        return "Not attempted."
    problems = [exercise.problem, *(check.problem for check in exercise.checks)]
    if not (problem := next(filter(None, problems), None)):
        return ""
    lines = str(problem).strip().splitlines() or ["An assertion failed."]
    # A message that carries a traceback ends in the error that matters.
    is_traceback = any(line.lstrip().startswith("File ") for line in lines)
    message = lines[-1] if is_traceback else " ".join(lines)
    return message[:300] + "..." * (len(message) > 300)
