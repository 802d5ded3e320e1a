"""Loading the course's libraries, and noting how they look before any student's code has run."""

import contextlib
import pkgutil
import sys
from collections.abc import Callable, Collection
from functools import partial

from shardcore.kernel import guard
from shardcore.kernel.code_watch import CodeWatch
from shardcore.messages import SandboxConfig


def preload(recipe: SandboxConfig) -> list[Callable[[], object]]:
    """Load what every assignment needs. Returns the functions that `before_kernel` names."""
    for name in recipe.preload:
        if callable(loaded := pkgutil.resolve_name(name)):
            loaded()
    return [pkgutil.resolve_name(name) for name in recipe.before_kernel]


def load_and_watch(recipe: SandboxConfig, imported: Collection[str]) -> CodeWatch:
    """After `preload`, load what an assignment imports. Returns a watch on all that is loaded."""
    for name in imported:  # a module, or a name in one
        with contextlib.suppress(AttributeError):  # the cell that imports it will say what is wrong
            pkgutil.resolve_name(name)
    # For a course's library to pickle, and call in an interpreter that it starts for an answer.
    sys.guard_new_process = partial(_guard, recipe, imported)  # type: ignore[attr-defined]
    return guard.watch_preloaded([*recipe.preload, *recipe.before_kernel])


def _guard(recipe: SandboxConfig, imported: Collection[str]) -> None:
    preload(recipe)
    load_and_watch(recipe, imported)
