"""Keeps the checks' names apart from the student's in a Jupyter kernel, as the grader does.

A kernel is sent only a cell's text, and by JupyterLab its id. So a locked cell is recognised by
comparing those with the installed assignment. Any other cell runs as usual.
"""

import functools
import re
from typing import Any

from shardcore.kernel.namespaces import SeparateNames
from shardcore.notebooks.code import fingerprint
from shardcore.notebooks.template import Cell, Role, Template, released_template
from shardlab.cells import notebook_shell
from shardlab.student.exercises import locked_code
from shardlab.student.material import material_root

# `nbgrader autograde` puts these back before it runs a test.
_HIDDEN = re.compile(r"(?ms)^[^\n]*BEGIN HIDDEN TESTS.*?END HIDDEN TESTS[^\n]*\n?")


def separate_names_in_notebook() -> None:
    """From the moment that an assignment's set-up cell has run."""
    if shell := notebook_shell():
        listener = _Listener(shell)
        shell.events.register("pre_run_cell", listener.before)
        shell.events.register("post_run_cell", listener.after)


@functools.cache
def is_a_check(text: str) -> bool:
    return _key(text) in _checks()


class _Listener:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._names: SeparateNames | None = None
        self._locked: dict[str, Cell] = {}  # by id and by fingerprint
        self._running: Cell | None = None

    def before(self, info: Any) -> None:
        if self._names is None or self._running:
            return
        by_id = self._locked.get(getattr(info, "cell_id", None) or "")
        self._running = by_id or self._locked.get(_key(info.raw_cell))
        if self._running:
            self._names.enter(info.raw_cell)
        else:
            self._names.borrow()

    def after(self, result: Any) -> None:
        if result is None:
            return
        text = result.info.raw_cell
        if self._names and self._running:
            self._names.leave(text, self._running.role is Role.TEST)
            self._running = None
        elif self._names is None and (release := _by_set_up().get(_key(text))):
            self._names = SeparateNames(self._shell, release.asked_names)
            self._names.adopt(text)
            for cell in locked_code(release):
                self._locked[cell.name] = self._locked[_key(cell.released)] = cell


def _key(text: str) -> str:
    return fingerprint(_HIDDEN.sub("", text))


@functools.cache
def _by_set_up() -> dict[str, Template]:
    files = (material_root() / "release").glob("*/*.ipynb")
    releases = (released_template(file.stem, file.read_bytes()) for file in files)
    return {
        _key(set_up.released): release
        for release in releases
        for set_up in locked_code(release)[:1]
        if release.has_separate_names
    }


@functools.cache
def _checks() -> set[str]:
    return {
        _key(cell.released) for each in _by_set_up().values() for cell in each.having(Role.TEST)
    }
