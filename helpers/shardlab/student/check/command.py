"""Says what is right and wrong with a file, and turns that into an exit status."""

import argparse
import enum
import re
import textwrap
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from shardcore.marks.score import Scored
from shardcore.messages import Ending, Fault, Outcome
from shardcore.notebooks.assemble import Rebuilt, assemble
from shardcore.notebooks.code import imported_packages, same_text
from shardcore.notebooks.matching import Match
from shardcore.notebooks.template import Assignment, Cell, Role
from shardcore.notebooks.work import HandedIn, Work, rebuild
from shardcore.wording import some_of
from shardlab.student.check import needs
from shardlab.student.check.marking import mark
from shardlab.student.check.right_file import (
    SavedWork,
    assignment_named,
    identify,
    other_copies,
    usual_place,
)
from shardlab.student.exercises import VisibleExercise, exercises_in, locked_code
from shardlab.student.material import WorkspaceError

MESSAGE_LINES = 12


class Readiness(enum.IntEnum):
    READY = 0
    UNFINISHED = 1
    WRONG_FILE = 2
    UNKNOWN = 3


def add_check_command(commands: Any) -> None:
    check = commands.add_parser(
        "check",
        help="run an assignment's visible checks, and say if the file is ready to hand in",
        epilog="Exits with 0 if it is ready, 1 if it is unfinished, 2 if it is the wrong file, "
        "and 3 if the checks could not be run.",
    )
    check.add_argument(
        "what",
        metavar="ASSIGNMENT",
        help="such as 04-zero or 4; you may leave it out if you give FILE",
    )
    check.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        nargs="?",
        help="by default, the notebook in your work folder",
    )
    check.add_argument("--no-run", action="store_true", help="check the file without running it")


def run_check(arguments: argparse.Namespace) -> int:
    try:
        path, wanted = _target(arguments.what, arguments.file)
        saved = identify(path, wanted)
    except WorkspaceError as error:
        is_about_a_file = arguments.file or Path(arguments.what).is_file()
        print(f"This is not a file to hand in. {error}" if is_about_a_file else error)
        return Readiness.WRONG_FILE
    saved_at = path.stat().st_mtime
    work = _as_handed_in(saved)
    _describe(saved, work, saved_at)
    try:
        scored = None if arguments.no_run else mark(work)
    except (Fault, OSError) as error:
        print(f"\nThe checks could not be run: {error}")
        print(
            "This does not mean that your answers are wrong. Try again, or run `shardlab doctor`."
        )
        return Readiness.UNKNOWN
    except KeyboardInterrupt:
        print("\nStopped before all the checks had run.")
        return Readiness.UNKNOWN

    problems = _list_exercises(work.notebooks[0], scored)
    problems += _given_code_that_failed(scored) if scored else []
    flags = [*work.flags, *(scored.flags if scored else ())]
    problems += [f"The grader will flag this: {flag}." for flag in flags]
    if not path.exists() or path.stat().st_mtime != saved_at:
        problems.append("The file was saved again while it was being checked. Check it once more.")
    if problems:
        print("\nNot finished:", *(f"  - {each}" for each in problems), sep="\n")
        return Readiness.UNFINISHED
    if arguments.no_run:
        print("\nThe file is complete. Its checks were not run.")
    else:
        files = ", ".join([str(path), *work.files])
        print(f"\nReady to hand in: {files}\nHidden tests and written answers are marked later.")
    return Readiness.READY


def _target(what: str, file: Path | None) -> tuple[Path, str | None]:
    given = Path(what).expanduser()
    if file is None and (given.is_file() or given.suffix):
        return given, None
    name = assignment_named(given.name)
    return file.expanduser() if file else usual_place(name, Path()), name


def _as_handed_in(saved: SavedWork) -> Work:
    """What the grader makes of the notebook, together with the files that it uses."""
    beside = needs.files_beside(saved.path.parent, _own_code(assemble(saved.matched)))
    assignment = Assignment(saved.name, (saved.matched.template,), {}, frozenset())
    return rebuild(assignment, HandedIn({f"{saved.name}.ipynb": saved.data, **beside}))


def _own_code(notebook: Rebuilt) -> list[str]:
    return [entry.text for entry in notebook.entries if entry.is_run and entry.is_students]


def _describe(saved: SavedWork, work: Work, saved_at: float) -> None:
    when = datetime.fromtimestamp(saved_at)
    minutes = max((datetime.now() - when) // timedelta(minutes=1), 0)
    ago = f", {minutes} min ago" if minutes < 120 else ""
    print(f"{saved.path} is assignment {saved.name}, last saved {when:%Y-%m-%d at %H:%M}{ago}.")
    print("If you have edited the notebook since then, save it and check again.")
    for other in other_copies(saved):
        # A merge or a restored checkpoint renews a file's time, so an older copy may be the better.
        later = " was saved later, and" * (other.stat().st_mtime > saved_at)
        print(f"Warning: {other}{later} has different answers. Be sure to hand in the right file.")
    for warning in _warnings(saved, work):
        print(f"Warning: {warning}", flush=True)


def _warnings(saved: SavedWork, work: Work) -> Iterator[str]:
    """What costs no marks here, but may when the work is graded."""
    template = saved.matched.template
    if saved.newer:
        yield (
            "this file and the installed course are different versions. This check uses the "
            f"file's version of these cells: {some_of(saved.newer)}. If your instructor has sent a "
            "newer version of the course, install it and run `shardlab start`."
        )
    edited = [cell.name for cell in locked_code(template) if not _is_intact(cell, saved.matched)]
    if edited:
        yield (
            f"these locked cells are edited or missing: {some_of(edited)}. The grader and this "
            "check run their original text, and ignore your edits except for added imports."
        )
    if work.files:
        yield f"your code uses {some_of(work.files)}. Hand in each such file with the notebook."
    known = imported_packages(cell.released for cell in template.cells if cell.is_code)
    own = _own_code(work.notebooks[0])
    beside = needs.files_beside(saved.path.parent, own)
    if clashing := [name for name in beside if name not in work.files]:
        yield f"an installed module has the same name as your {some_of(clashing)}. Rename the file."
    known |= {Path(name).parts[0].removesuffix(".py") for name in beside}
    known |= set(re.findall(r"%%writefile +(\w+)\.py", "\n".join(own)))
    if others := needs.other_packages(own, known):
        yield f"your code imports {some_of(others)}, which the grader may not have."


def _is_intact(cell: Cell, matched: Match) -> bool:
    copies = matched.copies_of(cell.name)
    return bool(copies) and all(same_text(copy.text, cell.released) for copy in copies)


def _list_exercises(notebook: Rebuilt, scored: Scored | None) -> list[str]:
    """Prints each one's state. Returns those that are not done, grouped by state."""
    exercises = exercises_in(notebook.template)
    width = max((len(each.name) for each in exercises), default=0)
    untouched = {entry.name for entry in notebook.answers if entry.is_untouched}
    undone: dict[str, list[str]] = {}
    shown_for: dict[str, str] = {}  # the first cell that had each traceback
    print()
    for exercise in exercises:
        failures = _failures(exercise, scored) if scored else {}
        if scored and exercise.scored_checks and failures.keys().isdisjoint(exercise.checks):
            state = "passed"  # wherever the answer was written
        elif exercise.name in untouched:
            state = "not started"
        else:
            state = "failing" if failures else "answered"
        print(f"  {exercise.name:{width}}  {state}")
        if state not in ("passed", "answered"):
            undone.setdefault(state, []).append(exercise.name)
        for cell, text in failures.items() if state == "failing" else ():
            summary, _, traceback = text.partition("Traceback (most recent call last):")
            if traceback and (first := shown_for.setdefault(traceback, cell)) != cell:
                text = f"{summary.rstrip()} The traceback is the same as for {first}."
            lines = f"{cell}: {text}".splitlines()
            if len(lines) > MESSAGE_LINES:  # a traceback ends in its error
                lines = [*lines[: MESSAGE_LINES // 2], "...", *lines[-MESSAGE_LINES // 2 :]]
            print(textwrap.indent("\n".join(lines), " " * 6))
    return [f"{state.capitalize()}: {', '.join(names)}." for state, names in undone.items()]


def _failures(exercise: VisibleExercise, scored: Scored) -> dict[str, str]:
    """What went wrong in the answer's cell and in its checks."""
    found = {}
    for name, points in {exercise.name: 0, **exercise.checks}.items():
        outcome = scored.outcomes.get(name)
        if outcome and outcome.ending is not Ending.OK:
            found[name] = _text(outcome)
        elif outcome and outcome.credit(points) < points:
            found[name] = f"It earns {outcome.credit(points):g} of its {points:g} points."
    return found


def _given_code_that_failed(scored: Scored) -> list[str]:
    given = (cell.name for cell in scored.notebook.template.having(Role.GIVEN))
    outcomes = {name: scored.outcomes[name] for name in given if name in scored.outcomes}
    return [
        f"The locked cell {name} failed. {_text(outcome).splitlines()[0]}"
        for name, outcome in outcomes.items()
        if outcome.ending is not Ending.OK
    ]


def _text(outcome: Outcome) -> str:
    if outcome.message and outcome.error in ("CheckFailed", "Timeout", "KernelDied"):
        return outcome.message
    return f"{outcome.error}: {outcome.message}".removesuffix(": ")
