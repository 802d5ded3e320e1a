"""The notebook that a marker sees in formgrader."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from shardcore.errors import Held
from shardcore.marks.score import Scored
from shardcore.messages import Ending, Outcome
from shardcore.notebooks.assemble import Entry, Rebuilt
from shardcore.notebooks.matching import match
from shardcore.notebooks.reading import read_notebook
from shardcore.notebooks.template import Template, grade_id
from shardgrade.record import sanitize


def render(scored: Scored) -> bytes:
    cells = [_cell(entry, scored.outcomes.get(entry.name)) for entry in scored.notebook.entries]
    for number, cell in enumerate(cells, 1):
        cell.setdefault("id", f"graded-{number}")
        if cell["cell_type"] == "code":
            cell["execution_count"] = number
    metadata = scored.notebook.template.metadata
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode() + b"\n"


def _cell(entry: Entry, outcome: Outcome | None) -> dict[str, Any]:
    cell: dict[str, Any]
    if entry.cell:
        cell = dict(entry.cell.node)
        if not grade_id(cell):  # its name is all that tells it from a cell that the student added
            cell.setdefault("id", entry.name)
    else:
        kind = "code" if entry.is_code else "markdown"
        cell = {"cell_type": kind, "id": entry.name, "metadata": {}}
    cell["source"] = entry.text
    if outcome:
        cell["outputs"] = list(_outputs(outcome))
    elif entry.is_students and not entry.is_untouched:
        cell["attachments"] = sanitize.attachments(entry.attachments)
        typed = sanitize.without_lost_pictures(entry.text, cell["attachments"])
        cell["source"] = sanitize.markdown(typed)
        if cell["source"] != typed:
            cell["metadata"] = {**cell["metadata"], "shardgrade": {"typed": typed}}
    return cell


def typed_text(cell: Mapping[str, Any]) -> str:
    """A cell's text before it was made safe for formgrader. Show it only as plain text."""
    typed = cell.get("metadata", {}).get("shardgrade", {}).get("typed")
    return typed or "".join(cell.get("source", ""))


def beside_answers(template: Template, rendered: bytes) -> dict[str, list[Entry]]:
    """The cells that the student added beside each written answer, from what `render` made."""
    try:
        cells = read_notebook(f"{template.name}.ipynb", rendered).cells
    except Held:
        return {}
    entries = []
    for cell, place in zip(cells, match(template, cells).places, strict=True):
        text = typed_text({"metadata": cell.metadata, "source": cell.text})
        ours = None if place is None or cell.cell_id.startswith("added-") else template.cells[place]
        entries.append(Entry(cell.cell_id, text, cell.kind == "code", ours))
    return Rebuilt(template, tuple(entries)).beside_answers


def _outputs(outcome: Outcome) -> Iterator[dict[str, Any]]:
    for name, text in (("stdout", outcome.stdout), ("stderr", outcome.stderr)):
        if text:
            yield {"output_type": "stream", "name": name, "text": text}
    for kind, data in outcome.displays:
        if shown := data if kind == "text/plain" else sanitize.image(kind, data):
            yield {"output_type": "display_data", "data": {kind: shown}, "metadata": {}}
    if outcome.ending is not Ending.OK:
        yield {
            "output_type": "error",
            "ename": outcome.error,
            "evalue": outcome.message,
            "traceback": [*outcome.frames, f"{outcome.error}: {outcome.message}"],
        }
