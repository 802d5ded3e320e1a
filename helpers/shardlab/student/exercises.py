"""An assignment's exercises, each with the checks that a student can see, and its locked code."""

from dataclasses import dataclass, field

from shardcore.notebooks.code import statements
from shardcore.notebooks.template import Cell, Role, Template


@dataclass
class VisibleExercise:
    name: str
    checks: dict[str, float] = field(default_factory=dict)  # the points of each

    @property
    def scored_checks(self) -> list[str]:
        """A check that is worth no points only reads the answer."""
        return [name for name, points in self.checks.items() if points]


def exercises_in(release: Template) -> list[VisibleExercise]:
    found: list[VisibleExercise] = []
    for cell in release.having(Role.ANSWER, Role.TEST):
        if cell.role is Role.ANSWER:
            found.append(VisibleExercise(cell.name))
        elif found and statements(cell.released):  # a hidden test leaves only a comment
            found[-1].checks[cell.name] = cell.points or 0
    return found


def locked_code(release: Template) -> list[Cell]:
    return [cell for cell in release.having(Role.GIVEN, Role.TEST) if cell.is_code]
