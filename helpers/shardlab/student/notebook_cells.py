"""Reading the cells of a saved notebook."""

import re
from collections.abc import Iterator
from typing import Any

Cell = dict[str, Any]
Notebook = dict[str, Any]


def tags(cell: Cell) -> list[str]:
    return list(cell.get("metadata", {}).get("tags", []))


def text_of(cell: Cell) -> str:
    return "".join(cell["source"])


def with_headings(cells: list[Cell]) -> Iterator[tuple[str, Cell]]:
    """Each cell, with the last heading in or above it."""
    heading = ""
    for cell in cells:
        if cell["cell_type"] == "markdown":
            prose = re.sub(r"(?s)```.*?```", "", text_of(cell))
            heading = [heading, *re.findall(r"(?m)^#+ (.*)", prose)][-1]
        yield heading, cell
