"""NAME.new.ipynb, the copy that takes the place of a damaged notebook."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from shardcore.errors import Held
from shardcore.notebooks.code import fingerprint
from shardcore.notebooks.reading import StudentNotebook, read_notebook
from shardcore.terminal import command_line
from shardlab.student.merging import without_notice
from shardlab.student.record import Version, stamp_in

CHECKPOINTS = ".ipynb_checkpoints"


def new_copy(path: Path) -> Path:
    """Where the course's version goes if the student's file cannot be merged with it."""
    return path.with_stem(f"{path.stem}.new")


def replacements(path: Path) -> list[Path]:
    """Those that exist, the oldest first. A damaged replacement has a replacement of its own."""
    name = re.compile(rf"{re.escape(path.stem)}(\.new)+\.ipynb")
    found = (each for each in path.parent.glob("*.new.ipynb") if name.fullmatch(each.name))
    return sorted(found, key=lambda each: len(each.name))


def usable_copy(path: Path) -> Path:
    """The student's notebook or, if that is damaged, the copy that was put beside it."""
    others = replacements(path)
    return next(filter(read_if_intact, [path, *others]), others[-1]) if others else path


def intact_checkpoint(path: Path) -> Path | None:
    """JupyterLab's newest copy of the notebook or of a replacement, even of a deleted one."""
    name = re.compile(rf"{re.escape(path.stem)}(\.new)*-checkpoint\.ipynb")
    saved = (each for each in path.parent.glob(f"{CHECKPOINTS}/*") if name.fullmatch(each.name))
    intact = filter(read_if_intact, saved)
    return max(intact, key=lambda each: (each.stat().st_mtime, len(each.name)), default=None)


def checkpoint_of(path: Path) -> Path:
    return path.parent / CHECKPOINTS / f"{path.stem}-checkpoint.ipynb"


def unused_work(path: Path, known: Sequence[Version]) -> Iterator[str]:
    """A warning for each other copy with text of the student's that the copy in use lacks."""
    used = usable_copy(path)
    for other in replacements(path):
        if other != used and has_other_work(other, used, known):
            yield (
                f"{other.name} has work that is not in {used.name}, and only {used.name} is "
                f"used. Copy what you need into {used.name}, then move {other.name} to another "
                "folder."
            )
    # The original may have been repaired, worked in and damaged again.
    checkpoint = checkpoint_of(path)
    if used == path or not has_other_work(checkpoint, used, known):
        return
    if checkpoint.stat().st_mtime > used.stat().st_mtime:
        yield (
            f"{CHECKPOINTS}/{checkpoint.name} is newer than {used.name}, and has work that is not "
            f"in it. To go back to that work, first move {path.name} to another folder and keep "
            f"it. Then copy the checkpoint to {path.name}."
        )


def has_other_work(other: Path, used: Path, known: Sequence[Version]) -> bool:
    """Whether `other` has a cell that is neither in `used` nor in any version of the course."""
    if not ((theirs := read_if_intact(other)) and (kept := read_if_intact(used))):
        return False
    texts = {fingerprint(cell.text) for cell in kept.cells} | {fingerprint("")}
    texts.update(*(each.values() for each in (*known, stamp_in(theirs) or {})))
    return any(fingerprint(cell.text) not in texts for cell in without_notice(theirs.cells))


def how_to_recover(folder: Path | None) -> str:
    return (
        f"run `{command_line('shardlab', 'start', folder or 'DIR')}`, which makes a new copy, "
        "from JupyterLab's checkpoint if there is one"
    )


def read_if_intact(path: Path) -> StudentNotebook | None:
    with suppress(OSError):
        return parse_if_intact(path, path.read_bytes())
    return None


def parse_if_intact(path: Path, data: bytes | None) -> StudentNotebook | None:
    with suppress(Held):
        if data is not None and path.suffix == ".ipynb":
            return read_notebook(path.name, data)
    return None
