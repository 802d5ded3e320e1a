"""The lessons and assignments as the course hands them out."""

from collections.abc import Iterable
from pathlib import Path

from shardlab.errors import ExplainedError
from shardlab.student.exchange import Exchange

LESSONS, ASSIGNMENTS = "lessons", "assignments"


class WorkspaceError(ExplainedError):
    """The folder cannot be filled or read. The message says why."""


def material_root() -> Path:
    """The folder with course/ and release/: inside the package in a wheel, else the checkout."""
    package = Path(__file__).parents[1]
    return package / "material" if (package / "material").is_dir() else package.parents[1]


def handouts(exchange: Exchange | None = None) -> dict[Path, Path]:
    """Each file's place in a work folder, and where it comes from."""
    assignments = exchange.outbound if exchange else material_root() / "release"
    found = {}
    for place, source in (LESSONS, material_root() / "course"), (ASSIGNMENTS, assignments):
        for file in sorted(source.rglob("*")):
            inside = file.relative_to(source)
            if file.is_file() and not any(part.startswith((".", "__")) for part in inside.parts):
                found[place / inside] = file
    if not found:
        raise WorkspaceError(
            f"The lessons are missing from {material_root()}. Install the course again."
        )
    return found


def notebooks(kind: str, exchange: Exchange | None = None) -> dict[str, Path]:
    """The lessons or the assignments, by name. An exchange's copy replaces the installed one."""
    found = handouts() | handouts(exchange) if exchange else handouts()
    return {
        place.stem: file
        for place, file in found.items()
        if place.parts[0] == kind and place.suffix == ".ipynb"
    }


def full_name(name: str, known: Iterable[str]) -> str | None:
    """`04-zero`, from that, `04`, `4` or `zero`. None if no lesson or assignment fits."""
    wanted = name.strip().lower().removesuffix(".ipynb")
    for each in known:
        number, _, title = each.lower().partition("-")
        if wanted and wanted in (each.lower(), number, number.lstrip("0"), title):
            return each
    return None


def assignments_near(folder: Path) -> Path:
    """The `assignments` folder of the work folder that is, or holds, `folder`."""
    if folder.is_dir():
        above = (folder.resolve(), *folder.resolve().parents)
        # A checkout's release/ is where the lessons in course/ have their assignments.
        places = (parent / name for parent in above for name in (ASSIGNMENTS, "release"))
        if found := next(filter(Path.is_dir, (folder / "work" / ASSIGNMENTS, *places)), None):
            return found
    raise WorkspaceError(
        f"{folder.resolve()} is not a work folder. "
        "Give the folder that you gave to `shardlab start`."
    )
