"""Which assignment a file is, and whether it is the copy to hand in."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardcore.errors import Held
from shardcore.notebooks.assemble import Rebuilt, assemble
from shardcore.notebooks.code import fingerprint
from shardcore.notebooks.matching import Match, likeness, match
from shardcore.notebooks.reading import StudentNotebook, read_notebook
from shardcore.notebooks.template import Role, Template, released_template
from shardcore.notebooks.work import answer_texts, is_attempted
from shardcore.terminal import command_line
from shardlab.student.check.newer_cells import with_newer_cells
from shardlab.student.material import (
    ASSIGNMENTS,
    LESSONS,
    WorkspaceError,
    assignments_near,
    full_name,
    notebooks,
)
from shardlab.student.record import RECORD, Record, edition_in, starting_version, work_folder_near
from shardlab.student.replacements import CHECKPOINTS, how_to_recover, read_if_intact, usable_copy
from shardlab.student.workspace import BACKUPS


class WrongFile(WorkspaceError):
    """This is not a file to hand in. The message says why, and what to do."""


@dataclass(frozen=True)
class SavedWork:
    path: Path
    data: bytes
    matched: Match
    newer: list[str]  # the cells that are taken from the file, as the installed course lacks them

    @property
    def name(self) -> str:
        return self.matched.template.name


def assignment_named(name: str) -> str:
    known = notebooks(ASSIGNMENTS, _record_near(Path()).exchange)
    if assignment := full_name(name, known):
        return assignment
    raise WrongFile(
        f"{name} is neither a file nor an assignment. The assignments are: {', '.join(known)}."
    )


def usual_place(assignment: str, near: Path) -> Path:
    return usable_copy(assignments_near(near) / assignment / f"{assignment}.ipynb")


def identify(path: Path, wanted: str | None) -> SavedWork:
    """Raises WrongFile unless it is the file to hand in."""
    data, notebook = _read(path)
    record = _record_near(path.parent)
    releases = _templates(ASSIGNMENTS, record)
    release = _release_for(path, notebook, releases, record)
    name = release.name
    if not wanted and path.stem in (each.name for each in releases):
        wanted = path.stem
    if wanted and wanted != name:
        raise WrongFile(f"{path} holds assignment {name}, not {wanted}.")
    above = path.resolve().parents
    if above[0].name == CHECKPOINTS or any(
        each.name == BACKUPS and (each.parent / RECORD).exists() for each in above
    ):
        raise WrongFile(f"{path} is a backup. Hand in the file in assignments/{name}/.")
    if _is_outdated(notebook, release, record):
        start = command_line("shardlab", "start", work_folder_near(path.parent) or "DIR")
        raise WrongFile(
            f"{path} is an earlier version of {name}. Run `{start}`, which updates the copy in "
            f"assignments/{name}/ and keeps your work. If this file is somewhere else, first copy "
            "it into that folder."
        )
    template, newer = with_newer_cells(release, notebook, releases)
    work = SavedWork(path, data, match(template, notebook.cells), newer)
    if _is_blank(assemble(work.matched)):
        others = "".join(f" There are answers in {each}." for each in other_copies(work))
        raise WrongFile(
            f"{path} is a blank copy of {name}. If you have written answers, save the "
            f"notebook.{others}"
        )
    return work


def other_copies(work: SavedWork) -> Iterator[Path]:
    """Those beside it, and in the work folder, that have other answers."""
    places = set(work.path.parent.glob("*.ipynb"))
    for near in work.path.parent, Path():
        with suppress(WorkspaceError):
            places.update(usual_place(work.name, near).parent.glob("*.ipynb"))
    template, ours = work.matched.template, answer_texts(assemble(work.matched))
    for place in sorted({each.resolve() for each in places} - {work.path.resolve()}):
        with suppress(WrongFile):
            other = match(template, _read(place)[1].cells)
            if not other.is_this_notebook:
                continue
            rebuilt = assemble(other)
            if is_attempted(rebuilt) and answer_texts(rebuilt) != ours:
                yield place


def _read(path: Path) -> tuple[bytes, StudentNotebook]:
    try:
        data = path.read_bytes()
        return data, read_notebook(str(path), data)
    except OSError as error:
        raise WrongFile(f"{path} cannot be read: {error.strerror}.") from error
    except Held as held:
        if (copy := usable_copy(path)) != path and read_if_intact(copy):
            raise WrongFile(f"{held}. Check its replacement, {copy}, and hand that in.") from held
        raise WrongFile(
            f"{held}. Hand in the .ipynb file that is in assignments/, in your work folder. If "
            f"that file is damaged, keep it and {how_to_recover(work_folder_near(path.parent))}."
        ) from held


def _record_near(near: Path) -> Record:
    folder = work_folder_near(near)
    return Record.read(folder) if folder else Record()


def _templates(kind: str, record: Record) -> list[Template]:
    found = notebooks(kind, record.exchange).items()
    return [released_template(name, file.read_bytes()) for name, file in found]


def _release_for(
    path: Path, notebook: StudentNotebook, releases: list[Template], record: Record
) -> Template:
    """A lesson and its assignment have one file name, so it is the cells that tell them apart."""
    labels = {cell.grade_id or cell.cell_id for cell in notebook.cells}

    def resemblance(template: Template) -> float:
        same_ids = sum(cell.name in labels for cell in template.cells) / len(template.cells)
        return same_ids + likeness(template, notebook.cells)

    release = max(releases, key=resemblance)
    if match(release, notebook.cells).is_this_notebook:
        return release
    lesson = max(_templates(LESSONS, record), key=resemblance, default=None)
    if lesson and resemblance(lesson) > 0.4:
        raise WrongFile(
            f"{path} is the lesson {lesson.name}. Hand in the assignment, which is in assignments/."
        )
    raise WrongFile(
        f"{path} is not one of this course's assignments. If it is a new one, install the latest "
        "version of the course from your instructor."
    )


def _is_outdated(notebook: StudentNotebook, release: Template, record: Record) -> bool:
    """It has a locked cell as that used to be, or it started from a version with fewer cells."""
    if edition_in(notebook.metadata) > edition_in(release.metadata):
        return False
    known = record.versions(f"{ASSIGNMENTS}/{release.name}/{release.name}.ipynb")
    texts = {fingerprint(cell.text) for cell in notebook.cells}
    for cell in release.having(Role.GIVEN, Role.TEST):
        former = {version.get(cell.name) for version in known}
        if fingerprint(cell.released) not in texts and former & texts:
            return True
    given = starting_version(notebook, json.loads(release.release), known)
    return given in known and any(cell.name not in given for cell in release.cells)


def _is_blank(rebuilt: Rebuilt) -> bool:
    return not is_attempted(rebuilt) and all(entry.cell for entry in rebuilt.entries)
