"""The instructor's notebooks, against which a student's work is identified and marked."""

import enum
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shardcore.notebooks.code import defined_names


class Role(enum.Enum):
    ANSWER = enum.auto()  # the student's to write
    TEST = enum.auto()  # marked by running it
    TASK = enum.auto()  # marked by hand, with no cell for the answer
    OPEN = enum.auto()  # code that is handed out, and that the student may change
    GIVEN = enum.auto()  # prose and locked code


@dataclass(frozen=True)
class Cell:
    name: str  # the grade id, where there is one
    role: Role
    node: Any  # the cell as JSON, with hidden tests, without the solution
    released: str
    solution: str

    @property
    def is_code(self) -> bool:
        return self.node["cell_type"] == "code"

    @property
    def is_skipped(self) -> bool:
        """Only the instructor's tag can keep a cell from running."""
        return "skip-execution" in self.node["metadata"].get("tags", ())

    @property
    def is_graded(self) -> bool:
        return self.role in (Role.ANSWER, Role.TEST, Role.TASK)

    @property
    def is_heading(self) -> bool:
        return not self.is_code and self.released.lstrip().startswith("#")

    @property
    def is_written_answer(self) -> bool:
        """Prose, or code that a person marks."""
        return self.role is Role.ANSWER and (not self.is_code or self.points is not None)

    @property
    def points(self) -> float | None:
        marks = grading(self.node)
        return float(marks["points"]) if marks.get("grade") or marks.get("task") else None


@dataclass(frozen=True)
class Template:
    """One of the instructor's notebooks."""

    name: str
    metadata: Any
    cells: tuple[Cell, ...]
    release: bytes

    def having(self, *roles: Role) -> list[Cell]:
        return [cell for cell in self.cells if cell.role in roles]

    def section(self, index: int) -> range:
        """The indices of an exercise's cells: its question, the cell at `index`, and any hints.

        It starts at the nearest heading above, or else after the last graded cell. It ends before
        the next heading or graded cell.
        """
        cells, start, stop = self.cells, index, index + 1
        while start and not cells[start - 1].is_graded:
            start -= 1
            if cells[start].is_heading:
                break
        while stop < len(cells) and not (cells[stop].is_graded or cells[stop].is_heading):
            stop += 1
        return range(start, stop)

    @property
    def has_separate_names(self) -> bool:
        """Whether its locked cells run in a namespace of their own: see `kernel.namespaces`.

        A notebook has to ask for that, since an nbgrader test may change a student's names.
        """
        return bool(self.metadata.get("shardcore", {}).get("separate_names"))

    @property
    def asked_names(self) -> frozenset[str]:
        """The names that the exercises ask for: each answer's id, and what its stub defines."""
        answers = (cell for cell in self.having(Role.ANSWER) if cell.is_code)
        return frozenset(
            name for cell in answers for name in (cell.name, *defined_names(cell.released))
        )


@dataclass(frozen=True)
class Assignment:
    name: str
    templates: tuple[Template, ...]
    files: dict[str, bytes]  # whatever else is in the source folder, as students get it
    editable: frozenset[str]  # those of the files that a student's own version replaces
    solved: dict[str, bytes] = field(default_factory=dict)  # those with solutions, as in source/

    @property
    def max_score(self) -> float:
        return sum(cell.points or 0 for template in self.templates for cell in template.cells)

    @property
    def code(self) -> list[str]:
        """The text of each code cell, with solutions and hidden tests."""
        return [cell.solution for each in self.templates for cell in each.cells if cell.is_code]

    @cached_property
    def digest(self) -> str:
        """Changes when a mark could change. Rewording the prose leaves it alone."""
        cells = [
            (template.name, cell.name, cell.role.name, cell.points, cell.node["source"])
            for template in self.templates
            for cell in template.cells
            if cell.is_code or cell.role is not Role.GIVEN
        ]
        files = {name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()}
        separate = [each.name for each in self.templates if each.has_separate_names]
        return hashlib.sha256(
            json.dumps([cells, files, sorted(self.editable), *separate]).encode()
        ).hexdigest()


def released_template(name: str, data: bytes) -> Template:
    """A notebook as students get it, which has no solutions and only the visible tests."""
    notebook = json.loads(data)
    cells = (released_cell(node, index) for index, node in enumerate(notebook["cells"]))
    return Template(name, notebook["metadata"], tuple(cells), data)


def released_cell(node: Mapping[str, Any], index: int) -> Cell:
    text = "".join(node["source"])
    name = grade_id(node) or node.get("id", f"cell-{index + 1}")
    return Cell(name, role_of(node), {**node, "source": text}, text, text)


def grading(node: Mapping[str, Any]) -> dict[str, Any]:
    return dict(node.get("metadata", {}).get("nbgrader", {}))


def grade_id(node: Mapping[str, Any]) -> str:
    return grading(node).get("grade_id", "")


def role_of(node: Mapping[str, Any]) -> Role:
    """As `nbgrader.utils` reads a cell's metadata."""
    marks = grading(node)
    if marks.get("solution"):
        return Role.ANSWER
    if marks.get("task"):
        return Role.TASK
    if marks.get("grade"):
        return Role.TEST
    return Role.OPEN if node["cell_type"] == "code" and not marks.get("locked") else Role.GIVEN
