"""Fills a student's work folder, and keeps it up to date without losing an edit."""

import json
import time
from contextlib import suppress
from pathlib import Path

from shardcore.files import write_files
from shardcore.notebooks.reading import StudentNotebook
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
from shardlab.student.replacements import (
    checkpoint_of,
    has_other_work,
    intact_checkpoint,
    new_copy,
    parse_if_intact,
    read_if_intact,
    replacements,
    unused_work,
    usable_copy,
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


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _saved_at(path: Path) -> str:
    return time.strftime("%Y-%m-%d at %H:%M", time.localtime(path.stat().st_mtime))


def _write_copy(path: Path, data: bytes, original: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(original.stat().st_mode | 0o200)  # as private as the original
    write_files({path: data})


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
            known = self._record.versions(place.as_posix())
            # Before the update, since a merge makes an old replacement look new.
            unused = [*unused_work(self._folder / place, known)] if place.suffix == ".ipynb" else []
            # Assignment List would show a folder that we made as one that has been fetched.
            is_to_fetch = exchange and place.parts[0] == ASSIGNMENTS
            if not is_to_fetch or self._folder.joinpath(*place.parts[:2]).exists():
                copied += self._update_file(place, content, place.as_posix())
            self._record.note(place.as_posix(), content)
            self._notes += (f"Warning: in {place.parent.as_posix()}/, {each}" for each in unused)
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
        theirs = parse_if_intact(target, current)
        # If they have deleted a damaged file, a blank one in its place would hide their work.
        if (
            place.suffix == ".ipynb"
            and not theirs
            and (current is not None or replacements(target))
        ):
            return self._update_file(self._replacement(place, name), content, name)
        if theirs and edition_in(theirs.metadata) > edition_in(json.loads(content)["metadata"]):
            self._notes.append(
                f"Your {place.as_posix()} is newer than the installed course, so it is not updated."
            )
            return False
        if current is None or digest(current) == given:
            write_files({target: content})
            if current is None:
                self._rescue_checkpoints(place, name)
            return True
        if theirs:
            return self._merge_into(place, current, theirs, content, name)
        if given == digest(content):
            return False  # the student has edited it, and the course has not
        self._notes.append(
            f"Your {place.as_posix()} differs from the new version, so it is left as it is. "
            f"Use {new_copy(place).as_posix()}, which gets the course's corrections."
        )
        return self._update_file(new_copy(place), content, name)

    def _replacement(self, place: Path, name: str) -> Path:
        """The copy to work in, for a damaged or deleted notebook. Says what that copy holds."""
        target = self._folder / place
        copy, origin = usable_copy(target), ""
        if not read_if_intact(copy):
            copy, checkpoint = new_copy(copy), intact_checkpoint(target)
            origin = " It is blank, because JupyterLab has no intact checkpoint. Your earlier work"
            if checkpoint:
                _write_copy(copy, checkpoint.read_bytes(), checkpoint)
                self._rescue_checkpoints(place.with_name(copy.name), name)
                when = _saved_at(checkpoint)
                origin = f" It was made from JupyterLab's checkpoint of {when}. Any later work"
            origin += " is not in it, so keep the damaged file, which a text editor can still open."
        damaged = (each for each in replacements(target) if len(each.name) < len(copy.name))
        problem = "is damaged" if target.exists() else "is missing"
        problem += "".join(f", and {each.name} is damaged" for each in damaged)
        self._notes.append(
            f"Your {place.as_posix()} {problem}. Work in {copy.name}, which is in the same folder "
            f"and gets the course's corrections.{origin}"
        )
        return place.with_name(copy.name)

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
        backup = self._back_up(place, current, target)
        write_files({target: _as_file(with_notice(merged, backup.as_posix()))})
        self._notes.append(
            f"Updated {place.as_posix()}, with your work kept. Its first cell says what changed. "
            "If it is open in JupyterLab, choose File > Reload Notebook from Disk."
        )
        return True

    def _rescue_checkpoints(self, place: Path, name: str) -> None:
        """For a file that was missing. JupyterLab overwrites its checkpoint at the next save."""
        target = self._folder / place
        for checkpoint in dict.fromkeys([intact_checkpoint(target), checkpoint_of(target)]):
            if checkpoint and has_other_work(checkpoint, target, self._record.versions(name)):
                backup = self._back_up(place, checkpoint.read_bytes(), checkpoint)
                self._notes.append(
                    f"Your {place.as_posix()} was missing, and its new copy lacks work that is in "
                    f"JupyterLab's checkpoint of {_saved_at(checkpoint)}. That work is now in "
                    f"{backup.as_posix()}."
                )

    def _back_up(self, place: Path, data: bytes, original: Path) -> Path:
        while (self._folder / self._backups / place).exists():
            self._backups = self._backups.with_name(f"{self._backups.name}+")
        _write_copy(self._folder / self._backups / place, data, original)
        return self._backups / place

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
        if theirs := parse_if_intact(place, current):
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
