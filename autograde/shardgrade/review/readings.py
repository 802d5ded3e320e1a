"""The student's own cells around a question, with the outputs that they saw.

These come from the file that was handed in. The grader discards its outputs, and does not run a
cell tagged `skip-execution`, which is where a student's own experiments often are.
"""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardcore.errors import Held
from shardcore.notebooks.code import same_text
from shardcore.notebooks.matching import Match, match
from shardcore.notebooks.reading import StudentCell, could_be_notebook, read_notebook
from shardcore.notebooks.template import Role, Template
from shardgrade.review import outputs
from shardgrade.written import WrittenQuestion


def cells_around(question: WrittenQuestion, graded: Path, handed_in: Path | None) -> dict[str, Any]:
    """`handed_in` is the attempt's zip. Where none is stored, the graded notebook stands in."""
    template = question.template
    rerun = match(template, read_notebook(graded.name, graded.read_bytes()).cells)
    versions = _versions(template, handed_in) if handed_in and handed_in.exists() else ()
    theirs = max(versions, key=_amount_of_work, default=rerun)
    graders_outputs = {cell.text: cell.outputs for cell in rerun.cells}

    def shown(names: Sequence[str]) -> Iterator[dict[str, Any]]:
        for cell in _students_cells(theirs, names, question):
            found = cell.outputs or graders_outputs.get(cell.text, [])
            yield {
                "source": outputs.cut(cell.text),
                "printed": outputs.cut(outputs.printed(found)),
                "pictures": outputs.output_pictures(found),
                "is_saved": theirs is not rerun and bool(cell.outputs),
            }

    return {"own": list(shown(question.own_cells)), "earlier": list(shown(question.earlier_cells))}


def _versions(template: Template, handed_in: Path) -> Iterator[Match]:
    with zipfile.ZipFile(handed_in) as archive:
        for name in archive.namelist():
            if could_be_notebook(name, data := archive.read(name)):
                with suppress(Held):  # the grader has already flagged a damaged file
                    found = match(template, read_notebook(name, data).cells)
                    if found.is_this_notebook:
                        yield found


def _amount_of_work(version: Match) -> tuple[int, int]:
    """A blank copy, or one with no outputs, may have been handed in beside the real one."""
    placed = zip(version.cells, version.places, strict=True)
    pairs = [(cell, version.template.cells[at]) for cell, at in placed if at is not None]
    answers = (not same_text(cell.text, t.released) for cell, t in pairs if t.role is Role.ANSWER)
    return sum(answers), sum(bool(cell.outputs) for cell in version.cells)


def _students_cells(
    version: Match, names: Sequence[str], question: WrittenQuestion
) -> Iterator[StudentCell]:
    """Their code among the named cells, with any that they added there."""
    last = None
    for cell, at in zip(version.cells, version.places, strict=True):
        last = last if at is None else version.template.cells[at]
        if last and last.name in names and cell.kind == "code" and cell.text.strip():
            is_added = at is None
            if is_added or (last.role in (Role.ANSWER, Role.OPEN) and last is not question.cell):
                yield cell
