"""The watch finds each way to change a module of checks, and can undo it."""

import sys
from types import ModuleType

import pytest

from shardcore.kernel.code_watch import CodeWatch

CHANGES = [
    ("{'peak': 100}", "LIMITS['peak'] = 10**9"),
    ("{'peak': 100}", "LIMITS.update(sent=0)"),
    ("{'peak': 100}", "LIMITS.clear()"),
    ("[100, 200]", "LIMITS[0] = 10**9"),
    ("[100, 200]", "LIMITS.pop()"),
    ("{100, 200}", "LIMITS.remove(100); LIMITS.add(7)"),
]


@pytest.mark.parametrize(("table", "change"), CHANGES)
def test_a_changed_table_is_found_until_it_is_put_back(table, change):
    limits, watch = eval(table), CodeWatch()
    original = limits.copy()
    watch.add_given("LIMITS", limits, "budgets")
    assert watch.find() == watch.find() == []
    exec(change, {"LIMITS": limits})
    assert watch.find() == watch.find() == ["LIMITS"]
    limits.clear()
    (limits.extend if isinstance(limits, list) else limits.update)(original)
    assert watch.find() == []


MODULE = """\
def require(value, tolerance=0.1, *, strict=True):
    return value, tolerance, strict, abs(-1)
"""
EDITS = {
    "require = print": "checks.require",
    "del require": "checks.require",
    "abs = lambda _: 0": "checks.abs",
    "require.__code__ = (lambda *_, **__: None).__code__": "the code of require",
    "require.__defaults__ = (9,)": "the code of require",
    "require.__defaults__ = None": "the code of require",
    "require.__kwdefaults__ = {'strict': False}": "the code of require",
}


@pytest.mark.parametrize(("edit", "name"), EDITS.items())
def test_a_change_to_a_module_with_only_one_function_is_found_and_undone(edit, name, monkeypatch):
    module, watch = ModuleType("checks"), CodeWatch()
    monkeypatch.setitem(sys.modules, "checks", module)
    exec(MODULE, vars(module))
    watch.add_course([module])
    assert watch.find() == []
    exec(edit, vars(module))
    assert watch.find(should_undo=lambda _: True) == [name]
    assert watch.find() == []
    assert module.require(1) == (1, 0.1, True, 1)
