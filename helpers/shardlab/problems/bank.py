"""Finds the kinds of problem of each lesson, and chooses among them."""

import functools
import importlib
import itertools
import pkgutil
import random
from collections.abc import Mapping, Sequence

from shardlab.problems import lessons
from shardlab.problems.problem import Kind, ProblemError
from shardlab.student.material import full_name


@functools.cache
def kinds_by_lesson() -> dict[str, list[Kind]]:
    """In the order of the course. Every module in `lessons/` is a lesson."""
    found = {}
    for name in sorted(module.name for module in pkgutil.iter_modules(lessons.__path__)):
        members = vars(importlib.import_module(f"{lessons.__name__}.{name}")).values()
        lesson = name.removeprefix("lesson_").replace("_", "-")
        found[lesson] = [member for member in members if isinstance(member, Kind)]
    return found


def lesson_named(name: str | int) -> str:
    if lesson := full_name(str(name), kinds_by_lesson()):
        return lesson
    raise ProblemError(
        f"There are no problems for a lesson called {name!r}. "
        f"Choose from: {', '.join(kinds_by_lesson())}."
    )


def spread_over(
    pools: Mapping[str, Sequence[Kind]], count: int, seed: str
) -> list[tuple[str, Kind]]:
    """Up to `count` different kinds, spread evenly over the lessons and in their order."""
    generator = random.Random(seed)
    shuffled = [
        [(lesson, each) for each in generator.sample(pools[lesson], len(pools[lesson]))]
        for lesson in generator.sample(list(pools), len(pools))
    ]
    in_turn = [pair for row in itertools.zip_longest(*shuffled) for pair in row if pair]
    return sorted(in_turn[:count], key=lambda pair: pair[0])
