"""From what happened in each cell to marks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from shardcore.marks import causes, newer_python
from shardcore.messages import TAMPERING, Ending, Outcome
from shardcore.notebooks.assemble import Rebuilt
from shardcore.notebooks.template import Role
from shardcore.wording import first_few, some_of

MISHAPS = {
    Ending.EXIT: "called exit()",
    Ending.TIMEOUT: "ran out of time",
    Ending.MEMORY: "ran out of memory",
    Ending.CRASH: "crashed the kernel",
    Ending.SKIPPED: "not run, as the added cells had used up their time",
    Ending.STDERR: "failed by writing to stderr",
}


@dataclass(frozen=True)
class Scored:
    notebook: Rebuilt
    outcomes: dict[str, Outcome]  # by cell name
    marks: dict[str, float | None]  # None where a person must mark
    flags: tuple[str, ...]


def score(notebook: Rebuilt, in_order: Sequence[Outcome]) -> Scored:
    outcomes = {step.name: each for step, each in zip(notebook.steps, in_order, strict=True)}
    marks: dict[str, float | None] = {}
    flags, unanswered = [], notebook.unanswered
    for entry in notebook.entries:
        if entry.cell is None or (points := entry.cell.points) is None:
            continue
        if entry.cell.role is Role.TEST and entry.name in outcomes:
            earned = outcomes[entry.name].credit(points)
            marks[entry.name] = min(earned, points)
            if earned > points:
                flags.append(f"{entry.name}: the test ended in {earned:g}, but is worth {points:g}")
        else:
            marks[entry.name] = 0 if entry.name in unanswered else None
    for ending, description in MISHAPS.items():
        if cells := [name for name, outcome in outcomes.items() if _ending(outcome) is ending]:
            flags.append(f"{some_of(cells)}: {description}")
    flags += _tampering(in_order)
    for entry in notebook.entries:
        outcome = outcomes.get(entry.name)
        if outcome and (sign := newer_python.sign(outcome, entry.text, notebook.python)):
            flags.append(f"{entry.name}: {sign}")
            break
    tests = (entry for entry in notebook.entries if entry.is_test and entry.name in outcomes)
    if any(marks[entry.name] != entry.test_points for entry in tests):
        flags += causes.of_lost_marks(notebook, outcomes)
    return Scored(notebook, outcomes, marks, tuple(flags))


def _tampering(outcomes: Sequence[Outcome]) -> list[str]:
    """Tampering that is found on a rank arrives in an error's message."""
    signs = [f"the notebook {sign}" for each in outcomes for sign in each.tampering]
    signs += [sign for each in outcomes for sign in re.findall(f"{TAMPERING}(.*)", each.message)]
    return first_few(TAMPERING + sign[:200] for sign in dict.fromkeys(signs))


def _ending(outcome: Outcome) -> Ending:
    if outcome.ran_out_of_time:
        return Ending.TIMEOUT
    return Ending.MEMORY if outcome.ran_out_of_memory else outcome.ending
