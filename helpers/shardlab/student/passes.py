"""Saves with a passed check which code the kernel held, so that a pass belongs to that code."""

import ast
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardcore.notebooks.code import (
    defined_names,
    fingerprint,
    global_names,
    imported_packages,
    parse,
    statements,
)
from shardlab.cells import notebook_shell
from shardlab.student.notebook_names import is_a_check


@dataclass(frozen=True)
class Definition:
    """The statements that gave a name its value."""

    fingerprint: str
    reads: frozenset[str]


def record_pass() -> None:
    """Adds an output that shows nothing, with the fingerprint of each name's latest definition."""
    if shell := notebook_shell():
        history = (text for text in shell.history_manager.input_hist_raw if not is_a_check(text))
        held = {name: each.fingerprint for name, each in definitions(history, Path()).items()}
        shell.display_pub.publish({}, {"shardlab": {"definitions": held}})


def pass_in(outputs: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    """What a check's saved outputs recorded, or None if it has not passed."""
    records = (output.get("metadata", {}).get("shardlab", {}) for output in outputs)
    return next((each for each in records if each.keys() & {"definitions", "checked"}), None)


def still_holds(record: dict[str, Any], answer: str, saved: dict[str, Definition]) -> bool:
    """Whether the answer, and all that it uses, is defined as it was when the check passed."""
    if "checked" in record:  # release 9b4005e saved the fingerprints of whole cells
        return fingerprint(answer) in record["checked"]
    used = _with_all_they_read(global_names(answer).bound, saved)
    now = {name: saved[name].fingerprint for name in used if name in saved}
    then = {name: record["definitions"][name] for name in used if name in record["definitions"]}
    return bool(now) and now == then


def has_same_inputs(
    record: dict[str, Any], check: str, above: list[str], saved: dict[str, Definition]
) -> bool:
    """Whether all that the check uses, such as a limit in a locked cell, is as when it passed."""
    names = global_names(check)
    used = _with_all_they_read(names.read - names.bound, saved)
    if "checked" in record:
        return all(
            fingerprint(cell) in record["checked"] for cell in above if defined_names(cell) & used
        )
    then = record["definitions"]
    return all(
        then[name] == saved[name].fingerprint for name in used if name in then and name in saved
    )


def _with_all_they_read(names: frozenset[str], saved: dict[str, Definition]) -> set[str]:
    used, waiting = set(names), list(names)
    for name in waiting:
        new = saved[name].reads - used if name in saved else frozenset()
        used |= new
        waiting += new
    return used


def definitions(cells: Iterable[str], folder: Path) -> dict[str, Definition]:
    """What each name stands for after these cells have run in order, in this folder."""
    texts: dict[str, list[str]] = {}
    for cell in cells:
        in_this_cell: set[str] = set()
        for statement, bound, altered in _effects(cell):
            texts |= {name: [] for name in bound - in_this_cell}
            in_this_cell |= bound
            for name in bound | (altered & texts.keys()):
                if statement not in texts[name]:
                    texts[name].append(statement)
    return {name: _definition("\n".join(each), folder) for name, each in texts.items()}


def _definition(source: str, folder: Path) -> Definition:
    reads, imports = _uses(source)
    beside = filter(Path.is_file, (folder / f"{name}.py" for name in sorted(imports)))
    modules = [path.read_text("utf-8", "replace") for path in beside]
    return Definition(fingerprint("\n".join([source, *modules])), reads)


@functools.cache
def _uses(source: str) -> tuple[frozenset[str], set[str]]:
    return global_names(source).read, imported_packages([source])


@functools.cache
def _effects(cell: str) -> list[tuple[str, frozenset[str], frozenset[str]]]:
    """Each statement, the names that it binds, and those that it alters, as `a.b = 1` does."""
    found = []
    for statement in statements(cell):
        targets = getattr(next(iter(parse(statement).body), None), "targets", ())
        nodes = (node for target in targets for node in ast.walk(target))
        altered = frozenset(node.id for node in nodes if isinstance(node, ast.Name))
        found.append((statement, global_names(statement).bound, altered))
    return found
