"""The notebook that a marker sees in formgrader."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardcore.errors import Held
from shardcore.marks.score import Scored
from shardcore.messages import Ending, Outcome
from shardcore.notebooks.assemble import Entry, assemble
from shardcore.notebooks.matching import match
from shardcore.notebooks.reading import read_notebook
from shardcore.notebooks.template import Template
from shardgrade.record import sanitize


def render(scored: Scored) -> bytes:
    cells = [_cell(entry, scored.outcomes.get(entry.name)) for entry in scored.notebook.entries]
    for number, cell in enumerate(cells, 1):
        cell.setdefault("id", f"cell-{number}")
        if cell["cell_type"] == "code":
            cell["execution_count"] = number
    metadata = scored.notebook.template.metadata
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode() + b"\n"


def _cell(entry: Entry, outcome: Outcome | None) -> dict[str, Any]:
    cell: dict[str, Any]
    if entry.cell:
        cell = dict(entry.cell.node)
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
    typed = [
        replace(cell, text=typed_text({"metadata": cell.metadata, "source": cell.text}))
        for cell in cells
    ]
    return assemble(match(template, typed)).beside_answers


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
