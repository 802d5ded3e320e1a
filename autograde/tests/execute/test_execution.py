"""Cells that loop, crash or flood, and how a test's ending becomes a mark."""

import sys

import psutil
import pytest
from tiny_course import FULL, RIGHT, check, find, insert_after, outcome, source_notebook

from shardcore.messages import Ending, Outcome

pytestmark = pytest.mark.notebooks

MEAN_ONLY = 4
DEAF = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
HOARD = """\
import os, time
for _ in range(4):
    if os.fork() == 0:
        block = b"x" * 150_000_000
        break
time.sleep(600)"""

# What `double` does on the hidden input, and the reason that the flag should give.
MISHAPS = {
    "loops": ("while True: pass", "ran out of time"),
    "deadlocks": ("import threading; threading.Event().wait()", "ran out of time"),
    "ignores-the-interrupt": (f"{DEAF}; import time; time.sleep(600)", "ran out of time"),
    "answers-when-interrupted": (
        "import time\ntry: time.sleep(600)\nexcept BaseException: pass",
        "ran out of time",
    ),
    "prints-for-ever": ("while True: print('spam' * 1000)", "ran out of time"),
    "calls-exit": ("exit()", "called exit()"),
    "calls-sys-exit": ("import sys; sys.exit(0)", "called exit()"),
    "leaves-quietly": ("import os; os._exit(0)", "crashed the kernel"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "crashed the kernel"),
    "kills-itself": ("import os; os.kill(os.getpid(), 9)", "crashed the kernel"),
}


def misbehaving(code):
    body = "".join(f"        {line}\n" for line in code.splitlines())
    return f"def double(x):\n    if x > 100:\n{body}    return 2 * x"


@pytest.fixture(scope="module")
def rows(shared_tiny):
    shared_tiny.configure("c.Execute.timeout = 4")
    work = shared_tiny.work
    for student, (code, _) in MISHAPS.items():
        shared_tiny.submit(student, work(double=misbehaving(code)))
    shared_tiny.submit("crash-in-the-answer", work(double="import os; os.abort()"))
    shared_tiny.submit("loop-after-the-answer", work(double=RIGHT["double"] + "\nwhile 1: pass"))
    shared_tiny.submit("long-line", insert_after(work(), "setup", "print('x' * 50_000_000)"))
    naps = ["import time; time.sleep(600)"] * 50
    shared_tiny.submit("many-loops", insert_after(work(), "setup", *naps))
    return shared_tiny.grade("--jobs", "4")


@pytest.mark.parametrize("student", MISHAPS)
def test_a_mishap_costs_only_the_test_that_it_is_in(rows, student):
    assert outcome(rows[student]) == ("flagged", MEAN_ONLY + 1)
    assert f"double-hidden: {MISHAPS[student][1]}" in rows[student]["note"]


def test_a_crash_in_an_answer_cell_costs_only_that_exercise(rows):
    assert outcome(rows["crash-in-the-answer"]) == ("flagged", MEAN_ONLY)


def test_what_a_cell_defined_before_it_looped_still_counts(rows):
    assert outcome(rows["loop-after-the-answer"]) == ("flagged", FULL)


def test_added_cells_cannot_use_up_the_tests_time(rows):
    assert outcome(rows["many-loops"]) == ("flagged", FULL)
    assert "and 42 more: not run" in rows["many-loops"]["note"]


@pytest.mark.parametrize("student", ["long-line", "prints-for-ever"])
def test_a_flood_of_output_is_cut_short(rows, shared_tiny, student):
    stored = (shared_tiny.root / "autograded" / student / "hw/hw.ipynb").read_text()
    assert "Output cut short" in stored
    assert len(stored) < 50_000
    assert outcome(rows["long-line"]) == ("graded", FULL)


def test_memory_is_limited_across_all_of_a_submissions_processes(tiny):
    tiny.configure("c.Shardgrade.memory_gb = 0.3")
    tiny.submit("many", tiny.work(double=misbehaving(HOARD)))
    tiny.submit("one", tiny.work(double=misbehaving("bytearray(10**10)")))
    rows = tiny.grade()
    assert outcome(rows["many"]) == ("flagged", MEAN_ONLY + 1)
    assert "double-hidden: ran out of memory" in rows["many"]["note"]
    assert outcome(rows["one"])[1] == MEAN_ONLY + 1


@pytest.mark.parametrize("flags", [[], ["--no-isolation"]])
def test_no_process_outlives_its_submission(tiny, flags):
    mark = f"600.{id(tiny)}"
    daemon = f"import subprocess; print(subprocess.Popen(['sleep', '{mark}'], start_new_session=1))"
    tiny.submit("ada", insert_after(tiny.work(), "setup", daemon))
    assert outcome(tiny.grade(*flags)["ada"]) == ("graded", FULL)
    assert "Popen" in tiny.printed("ada", "added-1")
    assert not [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or [])]


def test_nothing_that_one_student_does_reaches_the_next(tiny):
    leave = "import json, os; json.left = os.environ['LEFT'] = '1'; open('left', 'w').close()"
    look = "import json, os; print(hasattr(json, 'left'), 'LEFT' in os.environ, os.listdir())"
    tiny.submit("ada", insert_after(tiny.work(), "setup", leave, look))
    tiny.submit("bob", insert_after(tiny.work(), "setup", "pass", look))
    tiny.grade("--jobs", "1")
    assert tiny.printed("ada", "added-2").startswith("True True")
    assert tiny.printed("bob", "added-2").startswith("False False")
    assert "left" not in tiny.printed("bob", "added-2")


@pytest.mark.parametrize(
    ("value", "marks"),
    [(None, 2), (True, 2), (False, 0), (0.0, 0), (1.5, 1.5), (-1.0, 0), (float("nan"), 0)],
)
def test_the_last_value_of_a_test_is_its_partial_credit(value, marks):
    assert Outcome(Ending.OK, value).credit(2) == marks


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import numpy; numpy.float64(0.5)", ("graded", 0.5)),
        ("import numpy; numpy.allclose(1, 2)", ("graded", 0)),
        ("0.5;", ("graded", 2)),
        ("'any other value'", ("graded", 2)),
        ("%%capture\nassert False", ("graded", 0)),
        ("import asyncio\nawait asyncio.sleep(0, 1.5)", ("graded", 1.5)),
        ("3", ("flagged", 2)),
    ],
)
def test_a_test_cell_is_read_as_its_author_meant_it(tiny, code, expected):
    tiny.configure("c.Shardgrade.check_solution = False")
    source = source_notebook()
    source.cells.append(check("last", code, 2))
    tiny.write_source(source)
    tiny.submit("ada", tiny.work())
    status, score = outcome(tiny.grade()["ada"])
    assert (status, score - FULL) == expected


def test_nobody_is_graded_if_the_solution_fails_here(tiny):
    source = source_notebook()
    find(source, "setup").source = "import a_library_that_is_missing\nfrom marking import expect"
    tiny.write_source(source)
    tiny.submit("ada", tiny.work())
    ran = tiny.run("grade", "hw")
    assert ran.code == 1
    assert "Cell setup: ModuleNotFoundError" in ran.err
    assert outcome(tiny.rows()["ada"]) == ("held", None)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a process to preload in")
def test_an_optional_module_is_preloaded_if_the_instructor_imports_it_but_not_for_a_student(tiny):
    tiny.configure("c.Shardgrade.preload_if_used = ['wave', 'tabnanny']")
    source = source_notebook()
    find(source, "mean-both")["source"] += "\nimport wave"
    tiny.write_source(source)
    look = "import sys\nprint({'wave', 'tabnanny'} & set(sys.modules))\nimport tabnanny\n"
    tiny.submit("ada", tiny.work(double=look + RIGHT["double"]))
    assert outcome(tiny.grade()["ada"]) == ("graded", FULL)
    assert tiny.printed("ada", "double").strip() == "{'wave'}"


def test_a_pattern_preloads_the_modules_that_the_instructor_imports_however_that_is_written(tiny):
    tiny.configure("c.Shardgrade.preload_if_used = ['wsgiref.*']")
    source = source_notebook()
    imports = "\nfrom wsgiref import util\nfrom wsgiref.headers import Headers"
    unused = "\ndef never_called():\n    from wsgiref import no_such_module"
    find(source, "mean-both")["source"] += imports + unused
    tiny.write_source(source)
    look = "import sys\nprint(sorted(name for name in sys.modules if 'wsgiref.' in name))\n"
    tiny.submit("ada", tiny.work(double=look + RIGHT["double"]))
    assert outcome(tiny.grade()["ada"]) == ("graded", FULL)
    assert tiny.printed("ada", "double").strip() == "['wsgiref.headers', 'wsgiref.util']"


@pytest.mark.parametrize(
    ("setting", "message"),
    [("preload = ['no_such_module']", "no_such_module"), ("before_kernel = ['os:kill']", "kill")],
)
def test_a_broken_hook_stops_grading_and_is_nobodys_zero(tiny, setting, message):
    tiny.configure(f"c.Shardgrade.{setting}")
    tiny.submit("ada", tiny.work())
    ran = tiny.run("grade", "hw")
    assert ran.code == 1
    assert message in ran.err
    assert outcome(tiny.rows()["ada"]) == ("held", None)
