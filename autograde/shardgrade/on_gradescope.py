"""Grading one submission inside Gradescope's container: `python -m shardgrade.on_gradescope DIR`.

If the grader or the machine fails, there is no results.json, which Gradescope shows as an error,
and not as a 0.
"""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from shardcore.errors import Held
from shardcore.files import write_files
from shardcore.marks.score import score
from shardcore.messages import Fault, NoIsolation, NotebookJob, SandboxConfig
from shardcore.notebooks.template import Assignment
from shardcore.notebooks.work import Work, model_work, rebuild
from shardcore.running.runner import TOO_LATE, Budget, Listener, Outcomes, Runner
from shardgrade.assignment import load_assignments
from shardgrade.course import Course
from shardgrade.execute.zygote_client import ZygoteClient
from shardgrade.intake.submission import Submission
from shardgrade.intake.tree import disk_folder
from shardgrade.lms.interface import Upload
from shardgrade.people.person import Sender
from shardgrade.publish.breakdown import Exercise, break_down
from shardgrade.record import notebook
from shardgrade.record.counting import Counting
from shardgrade.record.receipt import Receipt
from shardgrade.record.result import Mark, Result
from shardgrade.settings import load_config, read_settings, sandbox_config

SHARE_OF_TIMEOUT = 0.85  # the rest is for Gradescope to start the container, and for us to finish


def main(autograder: Path) -> None:
    root, path = autograder / "source" / "course", autograder / "results" / "results.json"
    course = Course(root, load_config(root))
    (assignment,) = load_assignments(course)
    try:
        _grade(course, assignment, autograder / "submission", path)
    except Held as held:
        _write(
            path,
            {
                "score": 0,
                "output": f"Your work was not graded, because {held}. Please submit it again.",
            },
        )
    except Exception:
        path.unlink(missing_ok=True)
        raise


def _grade(course: Course, assignment: Assignment, folder: Path, path: Path) -> None:
    submission = Submission(Upload(Sender("", "gradescope")), disk_folder(folder))
    work, settings = rebuild(assignment, submission.read()), read_settings(course.config)
    recipe = sandbox_config(course.root, course.config, isolated=True, inputs=[folder])
    solutions = model_work(assignment).jobs if settings.check_solution else []

    def write(outcomes: Outcomes) -> None:
        _write(path, _results(assignment, work, outcomes))

    started = time.monotonic() - (time.time() - psutil.Process().create_time())
    budget = Budget(started + SHARE_OF_TIMEOUT * 60 * settings.gradescope_minutes)
    try:
        write(_run(recipe, solutions, work.jobs, budget, write))
    except NoIsolation as error:
        print(f"Grading without a sandbox, which this container forbids: {error}", file=sys.stderr)
        write(_run(replace(recipe, isolated=False), solutions, work.jobs, budget, write))


def _run(
    recipe: SandboxConfig,
    solutions: list[NotebookJob],
    jobs: list[NotebookJob],
    budget: Budget,
    on_step: Listener,
) -> Outcomes:
    with closing(ZygoteClient(recipe)) as zygote:
        runner = Runner(zygote, solutions)
        halfway = (time.monotonic() + budget.deadline) / 2
        try:
            return runner.run(jobs, budget, on_step)
        except Fault:
            if time.monotonic() > halfway:  # a second try would lose marks to the clock
                raise
            return runner.run(jobs, budget, on_step)


def _results(assignment: Assignment, work: Work, so_far: Outcomes) -> dict[str, Any]:
    """A step that has not run yet counts as one that there was no time for."""
    scored = {}
    for index, rebuilt in enumerate(work.notebooks):
        done: Sequence[Any] = so_far[index] if index < len(so_far) else []
        rest = [TOO_LATE] * (len(rebuilt.steps) - len(done))
        scored[rebuilt.template.name] = score(rebuilt, [*done, *rest])
    marks = {f"{name}/{k}": Mark(v) for name, each in scored.items() for k, v in each.marks.items()}
    notebooks = {name: notebook.render(each) for name, each in scored.items()}
    flags = [*work.flags, *(flag for each in scored.values() for flag in each.flags)]
    result = Result("", Receipt(flags=flags), marks=marks)
    breakdown = break_down(assignment, result, notebooks, Counting(assignment.max_score))
    tests = [test for exercise in breakdown.exercises for test in _tests(exercise)]
    for name, lines, visibility in [
        ("Possible causes of lost marks", breakdown.causes, "after_published"),
        ("For staff", flags, "hidden"),
    ]:
        if lines:
            tests.append({"name": name, "output": "\n".join(lines), "visibility": visibility})
    return {"score": sum(test.get("score", 0) for test in tests), "tests": tests}


def _write(path: Path, results: dict[str, Any]) -> None:
    formats = {"output_format": "text", "test_output_format": "text", "stdout_visibility": "hidden"}
    write_files({path: json.dumps(results | formats, indent=1).encode()})


def _tests(exercise: Exercise) -> list[dict[str, Any]]:
    """Written answers are left to Gradescope's own manual grading."""
    return [
        {
            "name": check.name,
            "score": check.score,
            "max_score": check.points,
            "output": "\n\n".join(
                f"{problem}\n{problem.where}".strip()
                for problem in (exercise.problem, check.problem)
                if problem
            ),
            "visibility": "after_published" if check.hidden else "visible",
        }
        for check in exercise.checks
        if check.is_test and check.score is not None
    ]


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
