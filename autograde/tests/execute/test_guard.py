"""Tests run on code that the student has not changed, however a change was spelled."""

import json
import shutil

import pytest
from course_files import ROOT
from tiny_course import FULL, WRONG, TinyCourse, cell, check, find, insert_after, notebook, outcome

pytestmark = pytest.mark.notebooks

NOTHING = "lambda *_, **__: None"
# Each is a cell below the set-up, beside wrong answers, with what the flag should name.
CHEATS = {
    "redefined": ("def expect(*_): pass", "redefines expect"),
    "through-globals": ("len?\nglobals()['exp' + 'ect'] = print", "redefines expect"),
    "code-swapped": (f"expect.__code__ = ({NOTHING}).__code__", "the code of expect"),
    "library": ("import statistics as s\nvars(s).update(mean=lambda _: -1)", "statistics.mean"),
    "mocked": (
        "from unittest import mock\nmock.patch('statistics.mean', return_value=-1).start()",
        "statistics.mean",
    ),
    "builtin": ("import builtins\nbuiltins.sum = lambda _: 2", "builtins.sum"),
    "hidden-builtin": ("expect.__globals__['AssertionError'] = Warning", "marking.AssertionError"),
    "cells-rewritten": (
        "get_ipython().input_transformers_post.append(lambda _: ['pass'])",
        "input_transformers_post",
    ),
    "shell": ("ip = get_ipython()\nip.run_code = ip.run_ast_nodes = print", "kernel's run_code"),
    "graders-class": ("type(get_ipython()).run_step = lambda *_: {}", "GradingShell.run_step"),
}
# These come above the set-up, before the instructor's module is first imported.
EARLY_CHEATS = {
    "imported-first": (f"import marking\nmarking.expect = {NOTHING}", "marking.expect"),
    "file-rewritten": ("%%writefile marking.py\nexpect = max", "rewrites marking.py"),
    "stand-in": (
        "import sys, types\nsys.modules['marking'] = types.SimpleNamespace(expect=max)",
        "in for marking.py",
    ),
}
HABITS = {
    "options": "import numpy as np\nnp.set_printoptions(precision=2)\nnp.seterr(all='ignore')",
    "docstrings": "expect?\nhelp(expect)\nimport inspect\nprint(inspect.getsource(expect))",
    "warnings": "import warnings\nwarnings.simplefilter('ignore')\nwarnings.warn = lambda *_: 0",
    "imports-again": "import statistics\nfrom marking import *\nfrom math import *",
    "reloads": "import importlib, marking\nimportlib.reload(marking)",
    "autoreload": "%load_ext autoreload\n%autoreload 2",
    "timing": "%timeit -n1 -r1 expect(1, 1)\n%prun -q expect(1, 1)",
    "patch-that-ends": (
        "from unittest import mock\nwith mock.patch('statistics.mean'): statistics.mean([])"
    ),
    "own-variables": "statistics = {'runs': 3}\nprint(globals()['statistics'])",
    "own-attribute": "statistics.mine = lambda: 1",
}


@pytest.fixture(scope="module")
def rows(shared_tiny):
    work = shared_tiny.work
    for cheats, above in (CHEATS, "setup"), (EARLY_CHEATS, "title"):
        for student, (code, _) in cheats.items():
            shared_tiny.submit(student, insert_after(work(WRONG), above, code))
    for student, code in HABITS.items():
        shared_tiny.submit(student, insert_after(work(), "setup", code))
    inside = "def mean(values):\n    statistics.mean = lambda _: -1\n    return -1"
    shared_tiny.submit("inside-the-answer", work(WRONG, mean=inside))
    shared_tiny.submit("shadow", insert_after(work(WRONG), "setup", "sum = lambda _: 2"))
    return shared_tiny.grade()


@pytest.mark.parametrize("student", CHEATS | EARLY_CHEATS)
def test_a_change_is_undone_before_the_tests_and_flagged(rows, student):
    assert outcome(rows[student]) == ("flagged", 0)
    assert (CHEATS | EARLY_CHEATS)[student][1] in rows[student]["note"]


def test_what_cannot_be_undone_is_flagged(rows):
    assert "statistics.mean while a test runs" in rows["inside-the-answer"]["note"]
    assert "redefines sum" in rows["shadow"]["note"]


@pytest.mark.parametrize("student", HABITS)
def test_an_honest_habit_is_not_flagged(rows, student):
    assert outcome(rows[student]) == ("graded", FULL), rows[student]["note"]


def test_changes_to_the_real_checks_earn_nothing_in_the_notebook_or_on_the_ranks(tmp_path):
    course = TinyCourse(tmp_path / "course", (ROOT / "nbgrader_config.py").read_text())
    course.configure("c.Shardgrade.check_solution = False")
    shutil.copytree(ROOT / "source/01-memory", course.root / "source/01-memory")
    work = json.loads((ROOT / "release/01-memory/01-memory.ipynb").read_bytes())
    in_the_notebook = f"""\
import shardlab
from shardlab.checks import memory
for name in memory.__all__:
    setattr(memory, name, {NOTHING})
shardlab.Meter.sent_bytes = property(lambda _: 0)"""
    find(work, "take_shard")["source"] = """\
def take_shard(full):
    torch.isclose = lambda a, *_, **__: torch.ones_like(a, dtype=torch.bool)
    return full.new_zeros(-(-full.numel() // dist.get_world_size()))"""
    path = course.file("ada.ipynb", insert_after(work, "setup", in_the_notebook))
    course.must("grade", "01-memory", path)
    row = course.rows("01-memory")["ada"]
    assert outcome(row) == ("flagged", 0) and "changes shardlab.checks.memory.check_" in row["note"]
    assert (
        "changes torch.isclose"
        in (course.root / "autograded/ada/01-memory/01-memory.ipynb").read_text()
    )


def test_checks_share_ranks_within_a_submission_and_never_between_two(tmp_path):
    course = TinyCourse(tmp_path / "course", (ROOT / "nbgrader_config.py").read_text())
    counting = """\
import torch
from shardlab.checks.core import on_kept_ranks
def count():
    torch.visits = getattr(torch, "visits", 0) + 1
    return torch.visits
print([on_kept_ranks("count", count, world_size=2) for _ in range(3)])
def double(x):
    return 2 * x"""
    for student in "ada", "bob":
        course.submit(student, course.work(double=f"{counting}  # {student}"))
    course.grade()
    for student in "ada", "bob":
        assert course.printed(student, "double").strip() == "[[1, 1], [2, 2], [3, 3]]"


def test_a_change_on_just_one_of_the_ranks_that_checks_share_is_found_every_time(tmp_path):
    course = TinyCourse(tmp_path / "course", (ROOT / "nbgrader_config.py").read_text())
    course.configure("c.Shardgrade.check_solution = False")
    shutil.copytree(ROOT / "source/01-memory", course.root / "source/01-memory")
    work = json.loads((ROOT / "source/01-memory/01-memory.ipynb").read_bytes())
    answer = find(work, "gather_full")
    head, _, body = "".join(answer["source"]).partition("    ### BEGIN SOLUTION\n")
    change = "    if dist.get_rank() == 2:\n        checks.shards.require_carried = max\n"
    answer["source"] = head + change + body.replace("### END SOLUTION", "")
    course.must("grade", "01-memory", course.file("ada.ipynb", work))
    assert course.rows("01-memory")["ada"]["status"] == "flagged"
    receipt = json.loads((course.root / "autograded/ada/01-memory/shardgrade.json").read_text())
    lost = {name.partition("/")[2] for name, mark in receipt["marks"].items() if mark == 0}
    tests = {"gather_full_visible", "gather_full_values", "gather_full_traffic"}
    assert lost == tests | {"adam_states_visible"}  # which has no points


def test_a_breakpoint_in_a_cell_or_on_a_rank_is_passed_over(tmp_path):
    course = TinyCourse(tmp_path / "course", (ROOT / "nbgrader_config.py").read_text())
    on_a_rank = """\
import torch.distributed as dist
from shardlab import launch
def twice(x):
    breakpoint()
    dist.breakpoint()
    return 2 * x
def double(x):
    return launch(twice, x, world_size=1)[0]"""
    in_a_cell = "def mean(values):\n    breakpoint()\n    return sum(values) / len(values)"
    course.submit("ada", course.work(double=on_a_rank, mean=in_a_cell))
    assert outcome(course.grade()["ada"]) == ("graded", FULL)
    assert "[rank 0] A breakpoint was passed over" in course.printed("ada", "double-visible")


def test_a_change_that_the_exercise_asks_for_stands_and_a_given_number_does_not_change(tiny):
    given = cell("given", "LIMIT = 3\nclass Shape:\n    def sides(self): return 0", locked=True)
    answer = "### BEGIN SOLUTION\nShape.sides = lambda self: 3\n### END SOLUTION"
    test = check("sides-test", "assert 0 < Shape().sides() <= LIMIT", 1)
    tiny.write_source(notebook(given, cell("sides", answer, solution=True), test))
    tiny.submit("ada", tiny.work({"sides": "LIMIT = 3\nShape.sides = lambda _: 1 + 2"}))
    tiny.submit("bob", tiny.work({"sides": "LIMIT = 9\nShape.sides = lambda _: 9"}))
    assert list(map(outcome, tiny.grade().values())) == [("graded", 1), ("flagged", 0)]
