"""Running a job to its end, whatever its cells do."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from shardcore.errors import CommandError
from shardcore.messages import Ending, Fault, NotebookJob, Outcome, SandboxConfig, Step
from shardcore.running.sandbox import KILLED, Sandbox
from shardcore.wording import some_of

Outcomes = list[list[Outcome]]  # for each notebook, for each step

Listener = Callable[[Outcomes], object]  # is told, after each step, of all that has happened

# All the cells that a student added share this many cells' worth of time.
ADDED_CELL_ALLOWANCE = 3
SKIPPED = Outcome(Ending.SKIPPED, error="NotRun", message="The added cells had used up their time.")
TOO_LATE = Outcome(Ending.TIMEOUT, error="NotRun", message="Earlier cells had used up the time.")
FAILURE = re.compile(r"^(FAILED|FAIL:|ERROR:|Traceback \(most recent)", re.MULTILINE)


class Kernels(Protocol):
    """Safe to share between threads."""

    recipe: SandboxConfig

    def sandbox(self, job: NotebookJob) -> AbstractContextManager[Sandbox]:
        """A fresh kernel, in a folder that holds the job's files."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Budget:
    """For a host that ends the grader at a fixed time."""

    deadline: float  # by time.monotonic

    def seconds_for_a_cell(self, limit: float | None) -> float:
        """A share of what is left, so that several endless loops still leave some."""
        left = self.deadline - time.monotonic()
        return min(limit or left, max(left / 4, min(left, 2)))


class Runner:
    """Runs submissions, once the instructor's own solution has passed on this machine.

    Otherwise a missing library, or a limit set too low, would be a whole class's 0.
    """

    def __init__(self, kernels: Kernels, solutions: Sequence[NotebookJob]) -> None:
        self._kernels = kernels
        self._unproven = list(solutions)
        self._noisy: set[Step] = set()  # tests that write to stderr even when all is well
        self._fair: set[str] = set()  # what looks like tampering even with the solution
        self._problem = ""
        self._lock = threading.Lock()

    def run(
        self,
        jobs: Sequence[NotebookJob],
        budget: Budget | None = None,
        on_step: Listener | None = None,
    ) -> Outcomes:
        """Raises Fault if the machine, and not the student, may have lost a mark."""
        with self._lock:
            if self._unproven and not self._problem:
                self._problem = self._try_solution()
                self._unproven = []
        if self._problem:
            raise CommandError(self._problem)
        jobs = [replace(job, trust=replace(job.trust, fair=frozenset(self._fair))) for job in jobs]
        ended = _in_order(self._kernels, jobs, budget, on_step)
        return [
            [self._judge(*pair) for pair in zip(job.steps, outcomes, strict=True)]
            for job, outcomes in zip(jobs, ended, strict=True)
        ]

    def _try_solution(self, tries: int = 2) -> str:
        try:
            outcomes = _in_order(self._kernels, self._unproven, None, None)
        except Fault as fault:
            stopped = f"Grading has stopped, because {fault}. No mark was given."
            return self._try_solution(tries - 1) if tries > 1 else stopped
        for job, ended in zip(self._unproven, outcomes, strict=True):
            pairs = list(zip(job.steps, ended, strict=True))
            self._fair.update(sign for outcome in ended for sign in outcome.tampering)
            self._noisy.update(step for step, outcome in pairs if outcome.reported)
            failures = [(step, each) for step, each in pairs if each.ending is not Ending.OK]
            if any(step.is_test for step, _ in failures):
                step, outcome = failures[0]  # often a set-up cell, and the cause of the rest
                editable = [n for n in job.files if n.endswith(".py") and n not in job.trust.files]
                starter = (
                    f"If source/ has only the starter code of {some_of(editable)}, put the solved "
                    "version there, with solution markers around each solution, as in a notebook. "
                    "Students get it without those parts.\n"
                )
                return (
                    "The solution in source/ fails its own tests here, so grading has stopped.\n"
                    f"Cell {step.name}: {outcome.error}: {outcome.message}\n"
                    f"{starter if editable else ''}"
                    "Mend the test, or give the sandbox what it lacks (c.Shardgrade.readable, "
                    "memory_gb, c.Execute.timeout). To grade anyway, set "
                    "c.Shardgrade.check_solution = False in nbgrader_config.py."
                )
        return ""

    def _judge(self, step: Step, outcome: Outcome) -> Outcome:
        signs = tuple(each for each in outcome.tampering if each not in self._fair)
        return self._judge_stderr(step, replace(outcome, tampering=signs))

    def _judge_stderr(self, step: Step, outcome: Outcome) -> Outcome:
        """As in nbgrader, a test may fail by writing to stderr. A warning is not its doing."""
        ignored = self._kernels.recipe.ignored_stderr
        if not step.is_test or outcome.ending is not Ending.OK:
            return outcome
        if ignored and re.search(ignored, outcome.stderr):
            return outcome
        said = outcome.reported if step not in self._noisy else ""
        if not said and not outcome.is_student_noise and FAILURE.search(outcome.stderr):
            said = outcome.stderr
        return (
            replace(outcome, ending=Ending.STDERR, error="Failed", message=said)
            if said
            else outcome
        )


def _in_order(
    kernels: Kernels, jobs: Sequence[NotebookJob], budget: Budget | None, on_step: Listener | None
) -> Outcomes:
    """As under nbgrader, each notebook finds the files that those before it wrote."""
    outcomes: Outcomes = []
    written: dict[str, bytes] = {}
    for job in jobs:
        execution = _Execution(
            kernels, replace(job, files=job.files | written), budget, on_step, outcomes
        )
        written |= execution.run(keep_files=job is not jobs[-1])
    return outcomes


class _Execution:
    """Adds one outcome for each step to `outcomes`.

    When a step takes the kernel with it, a new kernel replays the steps that finished, and goes on
    from the next one. So the loss is that step's alone.
    """

    def __init__(
        self,
        kernels: Kernels,
        job: NotebookJob,
        budget: Budget | None,
        on_step: Listener | None,
        outcomes: Outcomes,
    ) -> None:
        self._kernels, self._job, self._budget, self._all = kernels, job, budget, outcomes
        self._on_step = on_step
        self._limits = kernels.recipe.limits
        self._allowance = ADDED_CELL_ALLOWANCE * (self._limits.cell_seconds or float("inf"))
        self._waiting, self._finished = deque(job.steps), list[Step]()
        self._retried: set[Step] = set()
        self._disturbance = ""
        self._outcomes: list[Outcome] = []
        outcomes.append(self._outcomes)

    def run(self, keep_files: bool) -> dict[str, bytes]:
        while self._waiting or keep_files:
            with self._kernels.sandbox(self._job) as sandbox:
                self._replay(sandbox)
                while self._waiting and sandbox.alive:
                    self._advance(sandbox)
                if keep_files and sandbox.alive:
                    return sandbox.written_files()
        return {}

    def _replay(self, sandbox: Sandbox) -> None:
        for step in list(self._finished):
            self._run_step(sandbox, step)
            if not sandbox.alive:
                self._finished.remove(step)
                break
        if self._outcomes and self._job.steps[len(self._outcomes) - 1].is_added:
            self._allowance -= sandbox.own_seconds()  # a restart is part of that cell's cost

    def _advance(self, sandbox: Sandbox) -> None:
        step, started = self._waiting[0], sandbox.own_seconds()
        is_skipped = step.is_added and self._allowance <= 0
        outcome = SKIPPED if is_skipped else self._run_step(sandbox, step)
        if step.is_added:
            self._allowance -= sandbox.own_seconds() - started
        if not sandbox.alive and outcome.message == KILLED and step not in self._retried:
            self._retried.add(step)  # by someone or something else, perhaps
            return
        if self._disturbance and outcome.credit(step.points) < step.points:
            raise Fault(self._disturbance)
        if outcome.ending is Ending.MEMORY:
            message = f"The notebook used over {self._limits.memory_bytes / 1e9:g} GB of memory."
            outcome = replace(outcome, message=message)
        if outcome.ending in (Ending.OK, Ending.ERROR, Ending.EXIT):
            self._finished.append(step)
        self._outcomes.append(outcome)
        self._waiting.popleft()
        if self._on_step:
            self._on_step(self._all)

    def _run_step(self, sandbox: Sandbox, step: Step) -> Outcome:
        seconds = self._limits.cell_seconds
        if self._budget and (seconds := self._budget.seconds_for_a_cell(seconds)) <= 0:
            return TOO_LATE
        outcome = sandbox.run(step, seconds, patient=not self._budget)
        if outcome.disturbance and not self._disturbance:
            self._disturbance = f"in {step.name}, {outcome.disturbance}"
        return outcome
