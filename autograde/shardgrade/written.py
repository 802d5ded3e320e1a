"""The questions that a person marks, each with its task, model answer and marking guide."""

import re
from dataclasses import dataclass

from shardcore.notebooks.template import Assignment, Cell, Role, Template

_GUIDE_TITLE = re.compile(
    r"^[#*_= ]*(?:begin +)?(?:(?:mark(?:ing)?|grading|scoring) +(?:guide|scheme|rubric|criteria)"
    r"|rubric)\b[*_= ]*(?::[*_ ]*|$)",
    re.IGNORECASE | re.MULTILINE,
)
_DELIMITER = re.compile(r"^.*\b(?:BEGIN SOLUTION|END SOLUTION|END MARK SCHEME)\b.*\n?", re.M)
_MARK_SCHEME = re.compile(r"BEGIN MARK SCHEME[^\n]*\n(.*?)[^\n]*END MARK SCHEME", re.DOTALL)
_ABOUT_READINGS = re.compile(r"readings|measurements|your (?:own )?(?:output|results|plot)", re.I)


@dataclass(frozen=True)
class WrittenQuestion:
    """A manually graded answer or a task, in nbgrader's terms."""

    template: Template
    cell: Cell
    task: str  # these three are Markdown
    model_answer: str
    guide: str
    own_cells: tuple[str, ...]  # the names of the cells from its task to the next exercise
    earlier_cells: tuple[str, ...]  # those from the start of the last coding exercise to its task

    @property
    def key(self) -> str:
        return f"{self.template.name}/{self.cell.name}"

    @property
    def points(self) -> float:
        return self.cell.points or 0

    @property
    def is_about_readings(self) -> bool:
        return bool(_ABOUT_READINGS.search(f"{self.cell.name} {self.task}"))


def written_questions(assignment: Assignment) -> list[WrittenQuestion]:
    return [
        _question(template, index)
        for template in assignment.templates
        for index, cell in enumerate(template.cells)
        if cell.role in (Role.ANSWER, Role.TASK) and cell.points is not None
    ]


def _question(template: Template, index: int) -> WrittenQuestion:
    cells, cell = template.cells, template.cells[index]
    section = template.section(index)
    start = section.start
    coding = [i for i in range(start) if cells[i].role is Role.ANSWER and cells[i].is_code]
    earlier = template.section(coding[-1]).start if coding else 0
    task = [each.released for each in cells[start:index] if not each.is_code]
    if cell.role is Role.TASK:
        task.append(cell.released)
        model_answer, guide = "", "\n".join(_MARK_SCHEME.findall(cell.solution))
    else:
        model_answer, guide = _split_solution(cell)
    return WrittenQuestion(
        template=template,
        cell=cell,
        task="\n\n".join(task),
        model_answer=model_answer,
        guide=guide.strip(),
        own_cells=tuple(cells[at].name for at in section),
        earlier_cells=tuple(each.name for each in cells[earlier:start]),
    )


def _split_solution(cell: Cell) -> tuple[str, str]:
    text = _DELIMITER.sub("", cell.solution)
    model_answer, guide = [*_GUIDE_TITLE.split(text, maxsplit=1), ""][:2]
    if cell.is_code:  # its guide is in comments
        comments = re.findall(r"(?m)^\s*#+ ?(.*)", guide)
        return f"```\n{model_answer.strip()}\n```", "\n".join(comments)
    return model_answer.strip(), guide
