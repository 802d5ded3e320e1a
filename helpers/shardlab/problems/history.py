"""What a student has got right and wrong, and so which kind of problem to practise next."""

import json
import random
from contextlib import suppress
from pathlib import Path

from shardlab.problems.bank import kinds_by_lesson
from shardlab.problems.problem import Kind
from shardlab.student.progress import saved_predictions
from shardlab.student.record import work_folder_near

LOG = ".shardlab-practice.jsonl"  # a line for each attempt: {"kind": its name, "right": a bool}
REVIEW_SHARE = 0.6  # of the problems, while anything that was missed is waiting for review


def practice_folder() -> Path:
    """The nearest work folder, or the home folder if there is none."""
    return work_folder_near(Path()) or Path.home()


def note_attempt(folder: Path, kind: Kind, is_right: bool) -> None:
    """Appends, so that a notebook and a terminal can both be in use."""
    with (folder / LOG).open("a", encoding="utf-8") as log:
        log.write(json.dumps({"kind": kind.name, "right": is_right}) + "\n")


def attempts(folder: Path) -> dict[str, list[bool]]:
    """For each kind, whether each attempt was right. A damaged line is skipped."""
    found: dict[str, list[bool]] = {}
    with suppress(OSError):
        for line in (folder / LOG).read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError):
                attempt = json.loads(line)
                is_right = bool(attempt["right"])
                found.setdefault(attempt["kind"], []).append(is_right)
    return found


def next_kind(folder: Path, lesson: str | None, generator: random.Random) -> tuple[str, Kind]:
    """Mostly one that was missed, if there is one. Otherwise one of the least practised."""
    tried, bank = attempts(folder), kinds_by_lesson()
    predictions = {} if lesson else {each: _outcomes(folder, each) for each in bank}
    started = [each for each, outcomes in predictions.items() if outcomes - {"blank"}]
    last = max(started or bank)
    pairs = [(each, kind) for each in ([lesson] if lesson else bank) for kind in bank[each]]

    def is_missed(each: str, kind: Kind) -> bool:
        if kind.name in tried:
            return not tried[kind.name][-1]
        return "missed" in predictions.get(each, ())

    missed = [pair for pair in pairs if is_missed(*pair)]
    if missed and generator.random() < REVIEW_SHARE:
        return generator.choice(missed)
    reached = [pair for pair in pairs if pair[0] <= last]
    generator.shuffle(reached)
    return min(reached, key=lambda pair: len(tried.get(pair[1].name, ())))


def _outcomes(folder: Path, lesson: str) -> set[str]:
    return {outcome for _, outcome in saved_predictions(folder, lesson)}
