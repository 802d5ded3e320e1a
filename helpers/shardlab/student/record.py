"""What a work folder has been given: `.shardlab.json`, and the stamp in each notebook."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from shardcore.files import write_files
from shardcore.notebooks.code import fingerprint
from shardcore.notebooks.reading import StudentNotebook
from shardcore.notebooks.template import grading
from shardlab.student.exchange import Exchange
from shardlab.student.notebook_cells import Notebook, text_of

RECORD = ".shardlab.json"  # "version": 1, and the fields of Record
# The "cells" that are missing from a record that release e72b8ab wrote.
UNRECORDED = Path(__file__).parents[1] / "data" / "unrecorded_cells.json"

Version = dict[str, str]  # of one notebook: each cell's fingerprint, by its id


def work_folder_near(folder: Path) -> Path | None:
    """The work folder that is or holds `folder`, or else the one called work inside it."""
    here = folder.resolve()
    places = (here, *here.parents, here / "work")
    return next((place for place in places if (place / RECORD).exists()), None)


def version_of(notebook: Notebook) -> Version:
    return {cell["id"]: fingerprint(text_of(cell)) for cell in notebook["cells"]}


def stamped(notebook: Notebook) -> Notebook:
    """With its version in its metadata, so that any copy says which corrections it has had."""
    metadata = notebook["metadata"] | {"shardlab": {"cells": version_of(notebook)}}
    return notebook | {"metadata": metadata}


def stamp_in(notebook: StudentNotebook) -> Version | None:
    stamp = notebook.metadata.get("shardlab")
    if isinstance(stamp, dict) and isinstance(stamp.get("cells"), dict):
        return {name: str(value) for name, value in stamp["cells"].items()}
    return None


def edition_in(metadata: Mapping[str, Any]) -> int:
    """`make release` counts an assignment's editions from 1. Anything else has the edition 0."""
    marking = metadata.get("shardcore")
    edition = marking.get("edition") if isinstance(marking, dict) else None
    return edition if isinstance(edition, int) else 0


def starting_version(theirs: StudentNotebook, new: Notebook, known: Sequence[Version]) -> Version:
    """The version that a student's notebook started from. `known` lists the oldest first."""
    if (stamp := stamp_in(theirs)) is not None:
        return stamp
    # Of two that fit equally, the older is safer: it can only repeat a correction.
    texts, latest = {fingerprint(cell.text) for cell in theirs.cells}, version_of(new)
    best = dict(max([*known, latest], key=lambda each: len(texts.intersection(each.values()))))
    # nbgrader's checksums tell more, and are all that a notebook fetched from an exchange has.
    checksums = {cell["id"]: grading(cell).get("checksum") for cell in new["cells"]}
    for cell in theirs.cells:
        name, checksum = cell.grade_id, cell.grading.get("checksum")
        if cell.is_as_released:
            best[name] = fingerprint(cell.text)
        elif checksum and name in latest:
            best[name] = latest[name] if checksum == checksums[name] else "another"
    return best


@dataclass
class Record:
    """Each mapping goes by a file's path in the work folder."""

    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of what was last handed out
    cells: dict[str, Version] = field(default_factory=dict)  # the version last handed out
    earlier: dict[str, list[Version]] = field(default_factory=dict)  # the oldest first
    exchange: Exchange | None = None

    @classmethod
    def read(cls, folder: Path) -> "Record":
        """A missing or damaged record loses nothing: whatever differs then counts as an edit."""
        try:
            saved = json.loads((folder / RECORD).read_bytes())
            return cls(
                dict(saved["files"]),
                {name: dict(each) for name, each in saved.get("cells", {}).items()},
                {name: list(map(dict, each)) for name, each in saved.get("earlier", {}).items()},
                Exchange(**saved["exchange"]) if saved.get("exchange") else None,
            )
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return cls()

    def write(self, folder: Path) -> None:
        saved: dict[str, Any] = {"version": 1, **asdict(self)}
        write_files({folder / RECORD: json.dumps(saved, indent=1).encode()})

    def note(self, name: str, content: bytes) -> None:
        self.files[name] = digest(content)
        if name.endswith(".ipynb"):
            latest = version_of(json.loads(content))
            if self.cells.get(name, latest) != latest:
                self.earlier.setdefault(name, []).append(self.cells[name])
            self.cells[name] = latest

    def versions(self, name: str) -> list[Version]:
        """Each one that a student's copy of this notebook may have started from."""
        found = [_first_release().get(name), *self.earlier.get(name, []), self.cells.get(name)]
        return [each for each in found if each]


@functools.cache
def _first_release() -> dict[str, Version]:
    return json.loads(UNRECORDED.read_bytes())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
