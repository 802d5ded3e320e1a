"""Merges a notebook's new version with a student's copy of an older one, cell by cell."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shardcore.notebooks.code import defined_names, fingerprint, import_lines, statements
from shardcore.notebooks.matching import match
from shardcore.notebooks.reading import StudentCell, StudentNotebook
from shardcore.notebooks.template import Template, grading, released_cell
from shardlab.student.notebook_cells import Cell, Notebook, tags, text_of, with_headings
from shardlab.student.record import Version, version_of

NOTICE = "shardlab-update"  # the id of the cell that says what changed, and the key of its hash
_GRADED = ("nbgrader", "deletable", "editable")  # a second copy of a cell must not be marked too


@dataclass(frozen=True)
class Merged:
    notebook: Notebook
    has_own_text: bool  # whether the student had written anything in it
    changed: list[str]  # the headings of the sections that the course has changed


@dataclass(frozen=True)
class _StudentCells:
    copies: dict[str, list[StudentCell]]  # of each of the course's cells; only an answer has two
    added: dict[str | None, list[StudentCell]]  # their own, by the cell that they follow


def merge(
    theirs: StudentNotebook,
    new: Notebook,
    given: Version,
    known: Sequence[Version],
    keep_outputs: bool,
) -> Merged:
    """`theirs` started from the version `given`. `known` has all that the work folder has had."""
    latest = version_of(new)
    handed_out = defaultdict(set)  # each text that a cell has had
    for version in *known, given, latest:
        for name, text in version.items():
            handed_out[name].add(text)
    found = _identify_cells(theirs, new, given, handed_out)
    cells, changed = list(map(_as_added, found.added[None])), []
    has_own_text = any(found.added.values())
    for heading, cell in with_headings(new["cells"]):
        name, copies = cell["id"], found.copies[cell["id"]]
        own = copies[-1] if copies else None
        text = fingerprint(own.text) if own else ""
        is_edited = len(copies) > 1 or (own is not None and text not in handed_out[name])
        is_corrected = latest[name] != text and (latest[name] != given.get(name) or not is_edited)
        has_own_text |= is_edited
        if is_corrected and (name in given or not is_edited):
            changed.append(heading)
        if own is None or (is_corrected and not is_edited):
            cells.append(cell)
        elif not is_edited:
            is_theirs = keep_outputs and "diagram" not in tags(cell)  # a diagram may be redrawn
            cells.append(_with_work(cell, own) if is_theirs else cell)
        elif _is_to_fill_in(cell):
            cells += _filled_in(cell, copies, is_corrected)
        elif is_corrected or grading(cell).get("locked"):
            cells += _replaced(cell, own)
            changed.append(heading)
        else:
            cells.append(_with_work(cell, own))
        cells += map(_as_added, found.added[name])
    ours = {key: value for key, value in new["metadata"].items() if key.startswith("shard")}
    metadata = new["metadata"] | theirs.metadata | ours
    notebook = new | {"cells": _with_unique_ids(cells), "metadata": metadata}
    return Merged(notebook, has_own_text, list(dict.fromkeys(changed)))


def with_notice(merged: Merged, backup: str) -> Notebook:
    # Markdown would read a heading's "1." as the start of a list inside the list.
    headings = (re.sub(r"^(\d+)[.)] ", r"Section \1: ", each) for each in merged.changed if each)
    sections = "".join(f"\n> - {heading}" for heading in headings)
    text = (
        "> **This notebook has been updated.** Your answers, predictions and added cells are "
        f"kept, and your previous file is saved as `{backup}`. Run the notebook again from the "
        "top. You may delete this cell."
        f"{' These sections have changed:' * bool(sections)}\n>{sections}"
    )
    notice = _markdown(NOTICE, text) | {"metadata": {NOTICE: fingerprint(text)}}
    return merged.notebook | {"cells": [notice, *merged.notebook["cells"]]}


def without_notice(cells: list[StudentCell]) -> Iterator[StudentCell]:
    """A notice goes only if its hash proves it unedited. Otherwise it is the student's own cell."""
    for cell in cells:
        if cell.metadata.get(NOTICE) != fingerprint(cell.text):
            yield replace(cell, cell_id="") if cell.cell_id == NOTICE else cell


def _identify_cells(
    theirs: StudentNotebook, new: Notebook, given: Version, handed_out: dict[str, set[str]]
) -> _StudentCells:
    """Cells are identified as the grader identifies them, so that a merge changes no mark."""
    cells = _labelled(list(without_notice(theirs.cells)), handed_out)
    labels = {label for cell in cells for label in (cell.grade_id, cell.cell_id)}
    # An exercise that is new to the student must not take one of their cells for its answer.
    seen = [cell for cell in new["cells"] if cell["id"] in given or cell["id"] in labels]
    template = Template("", {}, tuple(released_cell(c, i) for i, c in enumerate(seen)), b"")
    found = _StudentCells(defaultdict(list), defaultdict(list))
    previous = None
    for cell, place in zip(cells, match(template, cells).places, strict=True):
        ours = seen[place] if place is not None else None
        if ours and (grading(ours).get("solution") or not found.copies[ours["id"]]):
            found.copies[previous := ours["id"]].append(cell)
            continue
        was_dropped = not ours and fingerprint(cell.text) in handed_out.get(cell.cell_id, ())
        if cell.text.strip() and not was_dropped:
            found.added[previous].append(cell)
    return found


def _labelled(cells: list[StudentCell], handed_out: dict[str, set[str]]) -> list[StudentCell]:
    """Another program may change the ids, and then an old text is all that names a cell."""
    lost = handed_out.keys() - {cell.cell_id for cell in cells}
    by_text = {text: name for name in sorted(lost) for text in handed_out[name]}
    labelled = []
    for cell in cells:
        if cell.grade_id in handed_out:
            cell = replace(cell, cell_id=cell.grade_id)
        elif cell.cell_id not in handed_out:
            cell = replace(cell, cell_id=by_text.pop(fingerprint(cell.text), cell.cell_id))
        labelled.append(cell)
    return labelled


def _is_to_fill_in(cell: Cell) -> bool:
    return bool(grading(cell).get("solution")) or "prediction" in tags(cell)


def _replaced(cell: Cell, own: StudentCell) -> list[Cell]:
    """The course's cell, with the student's as text. Their imports still run, as when graded."""
    heading = "The cell above is the course's version. This was your version of it:"
    cells = [cell, _quoted(f"yours-{cell['id']}", heading, own.kind, own.text)]
    ours = import_lines(text_of(cell))
    added = [line for line in import_lines(own.text) if line not in ours]
    if added and own.kind == "code":
        cells.append(_as_added(StudentCell("code", "\n".join(added))))
    return cells


def _filled_in(cell: Cell, copies: list[StudentCell], is_corrected: bool) -> list[Cell]:
    """The student's answer or prediction, below the course's new text if there is one."""
    *drafts, own = copies
    if cell["cell_type"] != "code":  # the marker is shown every copy of a written answer
        text = "\n\n".join(dict.fromkeys(each.text for each in copies))
        pictures = {name: data for each in copies for name, data in each.attachments.items()}
        drafts, own = [], replace(own, text=text, attachments=pictures)
    notes = []
    if is_corrected:
        heading = (
            "The cell below holds your work, and the course has corrected its starting text. "
            "Compare your work with this new version:"
        )
        notes.append(_quoted(f"new-{cell['id']}", heading, cell["cell_type"], text_of(cell)))
    if is_corrected and "prediction" in tags(cell):  # or the next cell would raise a NameError
        defined = defined_names(own.text)
        blanks = (each for each in statements(text_of(cell)) if defined_names(each) - defined)
        own = replace(own, text="\n".join([own.text, *blanks]))
    return [*notes, *map(_as_added, drafts), _with_work(cell, own)]


def _as_json(own: StudentCell) -> Cell:
    cell: Cell = {"cell_type": own.kind, "id": own.cell_id, "metadata": own.metadata}
    if own.kind == "code":
        cell |= {"outputs": own.outputs, "execution_count": own.execution_count}
    elif own.attachments:
        cell["attachments"] = own.attachments
    return cell | {"source": own.text.splitlines(keepends=True)}


def _with_work(cell: Cell, own: StudentCell) -> Cell:
    """Their text and outputs, under the course's id and metadata."""
    return _as_json(own) | {"id": cell["id"], "metadata": own.metadata | cell["metadata"]}


def _as_added(own: StudentCell) -> Cell:
    metadata = {key: value for key, value in own.metadata.items() if key not in (*_GRADED, "id")}
    return _as_json(own) | {"metadata": metadata, "id": "" if own.grade_id else own.cell_id}


def _quoted(name: str, heading: str, kind: str, text: str) -> Cell:
    """As text, since running it would undo the cell that it stands beside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    language = "python" if kind == "code" else "text"
    return _markdown(name[:60], f"*{heading}*\n\n{fence}{language}\n{text}\n{fence}")


def _markdown(name: str, text: str) -> Cell:
    return {"cell_type": "markdown", "id": name, "metadata": {}, "source": text}


def _with_unique_ids(cells: list[Cell]) -> list[Cell]:
    """An added cell may have no id, or that of the cell of which it is a copy."""
    seen, unique = set(), []
    for number, cell in enumerate(cells):
        name = cell["id"]
        if not name or name in seen:
            name = f"yours-{number}-{fingerprint(text_of(cell))}"
        seen.add(name)
        unique.append(cell | {"id": name})
    return unique
