"""`hint`: help with an exercise, a step at a time.

An exercise's hints are in its notebook, in a Markdown cell with the id `<exercise>_hints`.
docs/authoring.md describes that cell.
"""

import collections
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcore.errors import Held
from shardlab.cells import show_markdown
from shardlab.errors import ExplainedError
from shardlab.student.material import material_root

CELL_SUFFIX = "_hints"

_FOLDED = re.compile(
    r"<details>\s*<summary>(?:Hint \d+:? ?)?(.*?)</summary>(.*?)</details>", re.DOTALL
)
# A fenced block is matched only to be skipped, since a comment in it looks like a heading.
_HEADING = re.compile(r"^```.*?^```|^#+ +([^\n]*)", re.DOTALL | re.MULTILINE)

_times_asked: collections.Counter[str] = collections.Counter()


class NoHintError(ExplainedError, LookupError):
    """No exercise has that name."""


@dataclass(frozen=True)
class Hint:
    title: str
    text: str


def read_hints(markdown: str) -> list[Hint]:
    """The hints in a cell. Each is either folded already, or written under a heading."""
    before, *parts = _FOLDED.split(markdown)
    hints = list(_under_headings(before))
    for title, text, after in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        hints += [Hint(title.strip(), text.strip()), *_under_headings(after)]
    return [each for each in hints if each.text]


def _under_headings(markdown: str) -> Iterator[Hint]:
    title, start = "", 0
    for heading in _HEADING.finditer(markdown):
        if heading[1] is not None:
            yield Hint(title, markdown[start : heading.start()].strip())
            title, start = heading[1].strip(), heading.end()
    yield Hint(title, markdown[start:].strip())


def fold(hints: Sequence[Hint]) -> str:
    """Markdown that shows only the title of each hint until the reader opens it."""
    blocks = []
    for number, each in enumerate(hints, start=1):
        summary = f"Hint {number}: {each.title}" if each.title else f"Hint {number}"
        blocks.append(f"<details>\n<summary>{summary}</summary>\n\n{each.text}\n\n</details>")
    return "\n".join(blocks)


def hints_by_exercise(notebook: Path) -> dict[str, list[Hint]]:
    """Each exercise of a notebook with its hints, of which it may have none."""
    from shardcore.notebooks.reading import read_notebook  # slow, and each rank imports this file

    found: dict[str, list[Hint]] = {}
    for cell in read_notebook(notebook.name, notebook.read_bytes()).cells:
        name = cell.grade_id or cell.cell_id
        if cell.grading.get("solution"):
            found.setdefault(name, [])
        elif cell.kind == "markdown" and name.endswith(CELL_SUFFIX):
            found[name.removesuffix(CELL_SUFFIX)] = read_hints(cell.text)
    return found


def _assignments() -> Iterator[dict[str, list[Hint]]]:
    """The notebooks in the current folder come first: they may be newer than the installed ones."""
    nearby = [path for path in Path().glob("*.ipynb") if path.is_file()]
    nearby.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    for path in [*nearby, *sorted((material_root() / "release").glob("*/*.ipynb"))]:
        try:
            yield hints_by_exercise(path)
        except (OSError, Held):
            continue  # a damaged notebook in the folder must not hide the hints of the others


def _hints_for(name: str) -> list[Hint]:
    exercises: set[str] = set()
    for assignment in _assignments():
        if assignment.get(name):
            return assignment[name]
        exercises.update(assignment)
    if name in exercises:
        return []
    near = difflib.get_close_matches(name, exercises, n=1)
    advice = (
        f'Did you mean hint("{near[0]}")?'
        if near
        else "Use the name that the exercise's heading shows."
    )
    raise NoHintError(f"No exercise is called {name!r}. {advice}")


def hint(exercise: Any) -> None:
    """Show the next hint for an exercise, as in `hint("take_shard")`. After the last, the first."""
    name = str(getattr(exercise, "__name__", exercise)).strip()
    hints = _hints_for(name)
    if not hints:
        print(f"The exercise {name} has no hints.")
        return
    number = _times_asked[name] % len(hints) + 1
    _times_asked[name] += 1
    shown = hints[number - 1]
    title = f"Hint {number} of {len(hints)}" + f": {shown.title}" * bool(shown.title)
    ending = (
        "Run this again for the next hint." if number < len(hints) else "That was the last hint."
    )
    body = f"{shown.text}\n\n{ending}"
    show_markdown(f"**{title}**\n\n{body}", f"{title}\n\n{body}")
