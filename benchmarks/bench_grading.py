"""Times `shardgrade grade` beside two processes of stock nbgrader, and then at two class sizes.

Every contender starts cold, in a copy of the course of its own, on the same two cores. The marks
must agree, test by test. With no arguments this takes about half an hour.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from nbgrader.api import Gradebook

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "examples"))
from make_class import ASSIGNMENT, answers, fill_in, saved  # noqa: E402

BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": f"{ROOT / 'helpers'}{os.pathsep}{ROOT / 'autograde'}",
}
ASSIGNMENTS = sorted(folder.name for folder in (ROOT / "source").glob("[0-9]*"))
SHARDGRADE = [["shardgrade", "grade"]]
CONTENDERS = {
    "shardgrade": SHARDGRADE,
    "nbgrader, two processes": [
        ["nbgrader", "autograde", "--student", f"*[{digits}]"] for digits in ("02468", "13579")
    ],
}


@dataclass(frozen=True)
class Result:
    seconds: float
    machine_cpu_seconds: float
    load_before: float
    grader_bytes: int
    total_bytes: int
    marks: dict[tuple[str, str], float | None]


def make_class(assignment: str, size: int) -> list[bytes]:
    """Notebooks whose code all differs. Three answers in four are right."""
    chance = random.Random(0)
    right, wrong = answers("right", assignment), answers("wrong", assignment)
    chosen: list[dict[str, str]] = []
    while len(chosen) < size:
        pools = {name: right if chance.random() < 0.75 else wrong for name in right}
        code = {name: chance.choice(pool[name]) for name, pool in pools.items()}
        if code not in chosen:
            chosen.append(code)
    return [saved(fill_in(code, assignment)) for code in chosen]


def run(
    commands: list[list[str]], name: str, notebooks: list[bytes], weigh: bool = False
) -> Result:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        course = Path(folder)
        _set_up(course, name, notebooks)
        load, cpu, started = os.getloadavg()[0], _busy_seconds(), time.perf_counter()
        processes = [
            psutil.Popen([*command, name], cwd=course, env=ENVIRONMENT, stdout=log, stderr=log)
            for command in commands
        ]
        grader = total = 0
        for process in processes:
            while True:
                try:
                    status = process.wait(timeout=2)
                    break
                except psutil.TimeoutExpired:
                    if weigh:
                        family = [process, *process.children(recursive=True)]
                        grader = max(grader, _bytes(process))
                        total = max(total, sum(map(_bytes, family)))
            if status:
                log.seek(0)
                sys.exit(f"{commands} failed:\n{log.read().decode()[-3000:]}")
        seconds = time.perf_counter() - started
        return Result(seconds, _busy_seconds() - cpu, load, grader, total, _marks(course, name))


def _set_up(course: Path, name: str, notebooks: list[bytes]) -> None:
    shutil.copy(ROOT / "nbgrader_config.py", course)
    shutil.copytree(ROOT / "source" / name, course / "source" / name)
    generate = ["nbgrader", "generate_assignment", name, "--quiet"]
    subprocess.run(generate, cwd=course, env=ENVIRONMENT, check=True)
    for number, notebook in enumerate(notebooks, 1):
        folder = course / "submitted" / f"student-{number:03}" / name
        folder.mkdir(parents=True)
        (folder / f"{name}.ipynb").write_bytes(notebook)


def _marks(course: Path, name: str) -> dict[tuple[str, str], float | None]:
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as book:
        return {
            (submission.student_id, grade.name): grade.auto_score
            for submission in book.assignment_submissions(name)
            for grade in submission.notebooks[0].grades
            if grade.cell_type == "code"  # shardgrade leaves some blank written answers to a marker
        }


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.system


def _bytes(process: psutil.Process) -> int:
    """The proportional set size, which counts a page once however many forks share it."""
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


def compare(assignment: str, size: int) -> None:
    notebooks = make_class(assignment, size)
    print(f"\n{size} distinct submissions of {assignment}\n")
    print("| Grader | Wall time | For each | Machine's CPU time | Load before | Against first |")
    print("|---|---|---|---|---|---|")
    first = None
    # For one assignment shardgrade runs again, which shows any drift in the machine.
    for name in (*CONTENDERS, *["shardgrade"] * (assignment == ASSIGNMENT)):
        result = run(CONTENDERS[name], assignment, notebooks)
        first = first or result
        print(
            f"| {name} | {result.seconds:.1f} s | {result.seconds / size:.2f} s "
            f"| {result.machine_cpu_seconds:.0f} s | {result.load_before:.1f} "
            f"| {result.seconds / first.seconds:.1f}× |",
            flush=True,
        )
        if differences := set(result.marks.items()) ^ set(first.marks.items()):
            sys.exit(f"The marks differ: {sorted(differences, key=str)}")
    assert first is not None
    print(f"\nAll {len(first.marks)} marks for tests agree.")


def scale(sizes: list[int]) -> None:
    print("\n| Submissions | Wall time | For each | Machine's CPU time | Load before ", end="")
    print("| Grader's memory | With sandboxes |\n|---|---|---|---|---|---|---|")
    for size in sizes:
        result = run(SHARDGRADE, ASSIGNMENT, make_class(ASSIGNMENT, size), weigh=True)
        print(
            f"| {size} | {result.seconds:.1f} s | {result.seconds / size:.2f} s "
            f"| {result.machine_cpu_seconds:.0f} s | {result.load_before:.1f} "
            f"| {result.grader_bytes / 1e6:.0f} MB | {result.total_bytes / 1e6:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", type=int, default=40, metavar="N", help="0 leaves it out")
    parser.add_argument(
        "--others", type=int, default=8, metavar="N", help="for the other assignments"
    )
    parser.add_argument("--scale", type=int, default=[30, 300], nargs="*", metavar="N")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=ASSIGNMENTS[1:],
        default=ASSIGNMENTS[1:],
        metavar="ASSIGNMENT",
        help="for --others",
    )
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    if options.compare:
        compare(ASSIGNMENT, options.compare)
    for other in options.only if options.others else []:
        compare(other, options.others)
    if options.scale:
        scale(options.scale)
