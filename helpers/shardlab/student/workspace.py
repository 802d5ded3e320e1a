"""Fills a student's work folder, and keeps it up to date without losing an edit."""

import json
import time
from contextlib import suppress
from pathlib import Path

from shardcore.errors import Held
from shardcore.files import write_files
from shardcore.notebooks.reading import StudentNotebook, read_notebook
from shardlab.student.exchange import Exchange, config_files
from shardlab.student.lesson_copy import student_copy
from shardlab.student.material import ASSIGNMENTS, LESSONS, WorkspaceError, handouts
from shardlab.student.merging import Merged, merge, with_notice
from shardlab.student.notebook_cells import Notebook
from shardlab.student.record import (
    Record,
    Version,
    digest,
    edition_in,
    stamped,
    starting_version,
    version_of,
)

BACKUPS = "backups"


def first_page() -> Path:
    return next(iter(handouts()))


def fill(folder: Path, exchange: Exchange | None = None) -> list[str]:
    """Copy in what is missing or has been corrected since. Returns what to tell the student.

    With an exchange, which is remembered, assignments and their corrections come from there.
    """
    if exchange and not Path(exchange.root).is_dir():
        raise WorkspaceError(f"There is no exchange at {exchange.root}. Ask your instructor.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return _FolderUpdate(folder).run(exchange)
    except OSError as error:
        raise WorkspaceError(
            f"The course cannot be copied into {folder}: {error.strerror} ({error.filename}). "
            "Choose a folder that you can write to."
        ) from error


def usable_copy(path: Path) -> Path:
    """The student's notebook or, if that is damaged, the copy that was put beside it."""
    if _new_copy(path).exists() and not _parse(path, _contents(path)):
        return usable_copy(_new_copy(path))
    return path


def _parse(path: Path, data: bytes | None) -> StudentNotebook | None:
    with suppress(Held):
        if data is not None and path.suffix == ".ipynb":
            return read_notebook(path.name, data)
    return None


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _new_copy(place: Path) -> Path:
    """Where the course's version goes if the student's file cannot be merged with it."""
    return place.with_stem(f"{place.stem}.new")


class _FolderUpdate:
    def __init__(self, folder: Path) -> None:
        self._folder, self._record = folder, Record.read(folder)
        self._backups = Path(BACKUPS, time.strftime("%Y-%m-%d-%H%M%S"))
        self._notes: list[str] = []

    def run(self, exchange: Exchange | None) -> list[str]:
        if exchange and not self._record.exchange:
            self._remove_untouched_assignments()
        exchange = self._record.exchange = exchange or self._record.exchange
        if exchange:
            self._notes.append("Fetch and submit assignments with Nbgrader > Assignment List.")
        copied = 0
        for place, source in handouts(exchange).items():
            content = _as_handed_out(place, source)
            # Assignment List would show a folder that we made as one that has been fetched.
            is_to_fetch = exchange and place.parts[0] == ASSIGNMENTS
            if not is_to_fetch or self._folder.joinpath(*place.parts[:2]).exists():
                copied += self._update_file(place, content, place.as_posix())
            self._record.note(place.as_posix(), content)
        for place, content in config_files(exchange).items():
            self._update_file(place, content, place.as_posix())
            self._record.note(place.as_posix(), content)
        self._record.write(self._folder)
        return [f"The course is in {self._folder} ({copied} new or updated).", *self._notes]

    def _update_file(self, place: Path, content: bytes, name: str) -> bool:
        """Bring the file at `place` up to date with the handout `name`. True if it was written."""
        target, given = self._folder / place, self._record.files.get(name)
        if (current := _contents(target)) == content:
            return False
        if current is None and place.suffix == ".ipynb" and _new_copy(target).exists():
            # They have deleted a damaged file. A blank one in its place would hide their work.
            self._notes.append(
                f"Your {place.as_posix()} is missing, so {_new_copy(place).as_posix()} is kept up "
                f"to date instead. You may rename it to {place.name}."
            )
            return self._update_file(_new_copy(place), content, name)
        theirs = _parse(target, current)
        if theirs and edition_in(theirs.metadata) > edition_in(json.loads(content)["metadata"]):
            self._notes.append(
                f"Your {place.as_posix()} is newer than the installed course, so it is not updated."
            )
            return False
        if current is None or digest(current) == given:
            write_files({target: content})
            return True
        if theirs:
            return self._merge_into(place, current, theirs, content, name)
        if place.suffix != ".ipynb" and given == digest(content):
            return False  # the student has edited it, and the course has not
        problem = "is damaged" if place.suffix == ".ipynb" else "differs from the new version"
        self._notes.append(
            f"Your {place.as_posix()} {problem}, so it is left as it is. "
            f"Use {_new_copy(place).as_posix()}, which is kept up to date."
        )
        return self._update_file(_new_copy(place), content, name)

    def _merge_into(
        self, place: Path, current: bytes, theirs: StudentNotebook, content: bytes, name: str
    ) -> bool:
        target, new = self._folder / place, json.loads(content)
        given = starting_version(theirs, new, self._record.versions(name))
        if given == version_of(new) and self._record.files.get(name) in (None, digest(content)):
            return False
        merged = self._merged(theirs, new, given, name)
        if not merged.has_own_text:
            write_files({target: _as_file(merged.notebook)})
            return True
        while (self._folder / self._backups / place).exists():
            self._backups = self._backups.with_name(f"{self._backups.name}+")
        backup = self._backups / place
        (self._folder / backup).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / backup).touch(target.stat().st_mode | 0o200)  # as private as the original
        write_files({self._folder / backup: current})
        write_files({target: _as_file(with_notice(merged, backup.as_posix()))})
        self._notes.append(
            f"Updated {place.as_posix()}, with your work kept. Its first cell says what changed. "
            "If it is open in JupyterLab, choose File > Reload Notebook from Disk."
        )
        return True

    def _merged(self, theirs: StudentNotebook, new: Notebook, given: Version, name: str) -> Merged:
        # A lesson with no record of its cells came with outputs, which give the predictions away.
        keep_outputs = "shardlab" in theirs.metadata or name in self._record.cells
        keep_outputs |= not name.startswith(LESSONS)
        return merge(theirs, new, given, self._record.versions(name), keep_outputs)

    def _remove_untouched_assignments(self) -> None:
        """Assignment List would show an untouched copy as fetched, and offer no other."""
        for place, source in handouts().items():
            target, name = self._folder / place, place.as_posix()
            if place.parts[0] != ASSIGNMENTS or name not in self._record.files:
                continue
            if target.exists() and self._is_untouched(place, source):
                target.unlink()
                with suppress(OSError):
                    target.parent.rmdir()
            del self._record.files[name]

    def _is_untouched(self, place: Path, source: Path) -> bool:
        name, current = place.as_posix(), (self._folder / place).read_bytes()
        if theirs := _parse(place, current):
            new = json.loads(source.read_bytes())
            given = starting_version(theirs, new, self._record.versions(name))
            return not self._merged(theirs, new, given, name).has_own_text
        return digest(current) == self._record.files[name]


def _as_handed_out(place: Path, source: Path) -> bytes:
    if place.suffix != ".ipynb":
        return source.read_bytes()
    notebook = json.loads(source.read_bytes())
    for number, cell in enumerate(notebook["cells"], 1):  # an exchange may hold an older format
        cell.setdefault("id", f"cell-{number}")
    notebook["nbformat_minor"] = max(notebook["nbformat_minor"], 5)
    return _as_file(stamped(student_copy(notebook) if place.parts[0] == LESSONS else notebook))


def _as_file(notebook: Notebook) -> bytes:
    return json.dumps(notebook, indent=1).encode()
