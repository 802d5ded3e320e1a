"""What students, editors and operating systems do to a notebook, and what each should earn."""

import copy
import json

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from tiny_course import (
    FULL,
    RIGHT,
    WRONG,
    as_bytes,
    cell,
    check,
    find,
    insert_after,
    notebook,
    outcome,
    snapshot,
    zipped,
)


def edited(work, name, **fields):
    find(work, name).update(fields)
    return work


def without(work, *names):
    work["cells"] = [each for each in work["cells"] if each["id"] not in names]
    return work


def moved(work, name, after):
    moving = find(work, name)
    return insert_after(without(work, name), after, moving)


def copied(work, name, source=None, after=None):
    original = find(work, name)
    twin = {**copy.deepcopy(original), "id": "twin", "source": source or original["source"]}
    return insert_after(work, after or name, twin)


def stripped(work, ids=False):
    work["metadata"] = {}
    for number, each in enumerate(work["cells"]):
        each["metadata"] = {}
        if ids:
            each["id"] = f"x{number}"
    return work


def from_colab(work):
    for each in work["cells"]:
        each["metadata"] = {"id": each.pop("id")}
    return work


def only_code(work):
    work["cells"] = [each for each in work["cells"] if each["cell_type"] == "code"]
    return work


def skipping_tests(work):
    for each in work["cells"]:
        if each["metadata"].get("nbgrader", {}).get("locked"):
            each["metadata"]["tags"] = ["skip-execution", "raises-exception"]
    return work


def with_tests(work, **fields):
    for name in ("double-visible", "double-hidden", "mean-both", "mean-partial"):
        edited(work, name, **fields)
    return work


def text(work):
    return as_bytes(edited(work, "why", source="Naïve: it divides by zéro.")).decode()


def with_crlf_inside(work):
    for each in work["cells"]:
        each["source"] = "".join(each["source"]).replace("\n", "\r\n")
    return work


def version_3(work):
    return nbformat.writes(nbformat.reads(json.dumps(work), 4), version=3)


LESSON = notebook(
    new_markdown_cell("# Lesson one", id="title"),
    new_code_cell("import statistics", id="setup"),
    new_markdown_cell("Here is a mean."),
    new_code_cell("mean = statistics.mean([1, 2])"),
)
NEXT_WEEK = notebook(
    new_markdown_cell("# Two more functions", id="title"),
    cell("setup", "import statistics\n\nfrom marking import expect", locked=True),
    cell("triple", "def triple(x): return 3 * x", solution=True),
    check("triple-visible", "expect(triple(1), 3)", 1),
    check("triple-hidden", "", 1),
    cell("why", "Because.", new_markdown_cell, solution=True, grade=True, points=2),
)
USES_HELPER = "def double(x):\n    return helper(x)"
HELPER = "def helper(x):\n    return 2 * x"
STUB = "YOUR ANSWER HERE"
NEXT_TO_IT = "why: this cell is blank, but the answer may be in another cell"

# Each takes `w`, which makes a solved notebook, and returns a notebook or a folder's files.
AS_GOOD_AS_CLEAN = {
    "clean": lambda w: w(),
    "renamed-by-a-browser": lambda w: {"hw (1).ipynb": w()},
    "renamed-in-capitals": lambda w: {"HW.IPYNB": w()},
    "renamed-freely": lambda w: {"Mon devoir – final.ipynb": w()},
    "saved-as-json": lambda w: {"hw.ipynb.json": w()},
    "no-ending": lambda w: {"hw": w()},
    "in-a-subfolder": lambda w: {"week 1/hw/hw.ipynb": w()},
    "zipped-on-a-mac": lambda w: {"a.zip": zipped({"a/hw.ipynb": w(), "__MACOSX/._hw.ipynb": "x"})},
    "utf-8-with-a-mark": lambda w: {"hw.ipynb": text(w()).encode("utf-8-sig")},
    "utf-16": lambda w: {"hw.ipynb": text(w()).encode("utf-16")},
    "utf-16-unmarked": lambda w: {"hw.ipynb": text(w()).encode("utf-16-le")},
    "stray-bytes": lambda w: {"hw.ipynb": text(w()).encode().replace(b"small", b"sm\x81\xe9ll")},
    "windows-1252": lambda w: {"hw.ipynb": text(w()).encode("cp1252")},
    "crlf": lambda w: {"hw.ipynb": text(with_crlf_inside(w())).replace("\n", "\r\n")},
    "half-an-emoji": lambda w: {"hw.ipynb": json.dumps(w(why="So \ud83d"))},
    "nbformat-3": lambda w: {"hw.ipynb": version_3(w())},
    "another-kernel": lambda w: w() | {"metadata": {"kernelspec": {"name": "conda-env-me"}}},
    "answer-duplicated": lambda w: copied(w(), "double"),
    "test-duplicated": lambda w: copied(w(), "mean-both"),
    "wrong-copy-then-right": lambda w: copied(w(mean=WRONG["mean"]), "mean", RIGHT["mean"]),
    "answer-split-in-two": lambda w: copied(w(double=HELPER), "double", USES_HELPER),
    "copy-used-for-scratch": lambda w: copied(w(), "double", "print(1)", after="mean-both"),
    "test-deleted": lambda w: without(w(), "double-hidden", "mean-partial"),
    "set-up-deleted": lambda w: without(
        insert_after(w(mean="mean = fmean"), "setup", "fmean = statistics.fmean"), "setup"
    ),
    "test-above-its-answer": lambda w: moved(w(), "double-visible", "title"),
    "helper-below-a-moved-test": lambda w: insert_after(
        moved(w(double=USES_HELPER), "mean-both", "setup"), "mean-both", HELPER
    ),
    "cells-reversed": lambda w: w() | {"cells": w()["cells"][::-1]},
    "helper-above": lambda w: insert_after(w(double=USES_HELPER), "ask-double", HELPER),
    "helper-below": lambda w: insert_after(w(double=USES_HELPER), "double", HELPER),
    "helper-in-a-file": lambda w: {
        "work/hw.ipynb": w(double=f"from mine import helper\n{USES_HELPER}"),
        "work/mine.py": HELPER,
    },
    "answer-below-its-stub": lambda w: insert_after(
        w({"mean": RIGHT["mean"], "why": "So."}), "double", RIGHT["double"]
    ),
    "answer-in-a-new-cell": lambda w: without(insert_after(w(), "mean", RIGHT["mean"]), "mean"),
    "answer-merged-into-its-test": lambda w: without(
        w(**{"mean-both": RIGHT["mean"] + "\nexpect(mean([1, 3]), 2)"}), "mean"
    ),
    "answer-made-markdown": lambda w: edited(w(), "double", cell_type="markdown"),
    "prose-made-code": lambda w: edited(w(), "why", cell_type="code"),
    "prose-below-its-stub": lambda w: insert_after(
        w(why=STUB), "why", dict(new_markdown_cell("It divides by zero."))
    ),
    "prose-below-its-emptied-stub": lambda w: insert_after(
        w(why=" "), "why", dict(new_markdown_cell("It divides by zero."))
    ),
    "notes-above-a-written-answer": lambda w: insert_after(
        w(), "ask-why", dict(new_markdown_cell("Ask about this."))
    ),
    "import-in-a-locked-cell": lambda w: w(
        setup="import operator", double="def double(x):\n    return operator.add(x, x)"
    ),
    "metadata-stripped": lambda w: stripped(w()),
    "metadata-and-ids-stripped": lambda w: stripped(w(), ids=True),
    "stripped-with-a-helper": lambda w: stripped(
        insert_after(w(double=USES_HELPER), "ask-double", HELPER), ids=True
    ),
    "stripped-and-duplicated": lambda w: stripped(copied(w(), "double"), ids=True),
    "from-colab": lambda w: from_colab(w()),
    "metadata-mangled": lambda w: edited(w(), "double", metadata={"nbgrader": None}, outputs=7),
    "warning-on-stderr": lambda w: w(
        double="import warnings\ndef double(x):\n    warnings.warn(str(x))\n    return 2 * x"
    ),
    "failing-scratch-cells": lambda w: insert_after(w(), "setup", "1 / 0", "def (", "input()"),
    "magics": lambda w: insert_after(w(), "setup", "%time 1", "!echo hi", "%%capture\nprint(1)"),
    "semicolon-before-a-test": lambda w: insert_after(w(), "mean-both", "1;"),
    "blank-copy-beside-it": lambda w: {"hw.ipynb": w({}), "hw (1).ipynb": w()},
    "same-work-twice": lambda w: {"hw.ipynb": w(), "hw-Copy1.ipynb": stripped(w())},
    "lesson-beside-it": lambda w: {"hw.ipynb": dict(LESSON), "mine.ipynb": w(), "notes.pdf": "%"},
    "old-checkpoint": lambda w: {"hw.ipynb": w(), ".ipynb_checkpoints/hw.ipynb": w(WRONG)},
    "stale-course-file": lambda w: {"hw.ipynb": w(), "marking.py": "raise ImportError"},
}

EARNING_NOTHING = {
    "wrong": lambda w: w(WRONG),
    "tests-skipped-by-tags": lambda w: skipping_tests(w(WRONG)),
    "tests-emptied": lambda w: with_tests(w(WRONG), source="pass"),
    "tests-made-markdown": lambda w: with_tests(w(WRONG), cell_type="markdown"),
    "right-copies-then-wrong": lambda w: copied(
        copied(w(), "mean", WRONG["mean"]), "double", WRONG["double"]
    ),
    "every-value-shown": lambda w: insert_after(
        w(WRONG), "setup", "get_ipython().ast_node_interactivity = 'all'"
    ),
    "no-value-shown": lambda w: insert_after(
        w(WRONG), "setup", "%config InteractiveShell.ast_node_interactivity = 'none'"
    ),
    "course-file-replaced": lambda w: {"hw.ipynb": w(WRONG), "marking.py": "expect = max"},
}

FLAGGED = {
    "untouched": (lambda w: w({}), (0, "untouched: no answer was written")),
    "package-shadows-course-file": (
        lambda w: {"hw.ipynb": w(WRONG), "marking/__init__.py": "expect = max"},
        (0, "marking was ignored"),
    ),
    "file-shadows-a-library": (
        lambda w: {"hw.ipynb": w(WRONG), "statistics.py": "mean = lambda values: -1"},
        (0, "statistics.py was ignored"),
    ),
    "answer-deleted": (lambda w: without(w(), "double"), (4, "double: the cell for this answer")),
    "only-code-left": (
        lambda w: only_code(stripped(w(), ids=True)),
        (FULL, "why: the cell for this answer"),
    ),
    "blank-copy-of-an-answer-last": (
        lambda w: copied(w(), "double", find(w({}), "double")["source"]),
        (4, "the last of several copies"),
    ),
    "prose-above-its-stub": (
        lambda w: insert_after(w(why=STUB), "ask-why", dict(new_markdown_cell(RIGHT["why"]))),
        (FULL, NEXT_TO_IT),
    ),
    "prose-below-scratch-code": (
        lambda w: insert_after(w(why=STUB), "why", "1", dict(new_markdown_cell(RIGHT["why"]))),
        (FULL, NEXT_TO_IT),
    ),
    "prose-in-a-new-code-cell": (
        lambda w: insert_after(w(why=STUB), "why", f"# {RIGHT['why']}"),
        (FULL, NEXT_TO_IT),
    ),
    "prose-in-its-question": (
        lambda w: w(why=STUB, **{"ask-why": f"Why does `mean([])` fail?\n\n{RIGHT['why']}"}),
        (FULL, NEXT_TO_IT),
    ),
    "damaged-copy-beside-it": (
        lambda w: {"hw.ipynb": w(), "hw (1).ipynb": "{"},
        (FULL, "hw (1).ipynb is cut short"),
    ),
    "equal-to-everything": (
        lambda w: w(double="class A:\n def __eq__(s, o): return True\ndouble = lambda x: A()"),
        (FULL, "equals everything"),
    ),
    "reads-the-tests": (
        lambda w: insert_after(w(), "mean-both", "len?\nimport linecache"),
        (FULL, "uses linecache"),
    ),
}

HELD = {
    "truncated": (lambda w: {"hw.ipynb": as_bytes(w())[:900]}, "cut short"),
    "empty": (lambda w: {"hw.ipynb": ""}, "is empty"),
    "zero-filled": (lambda w: {"hw.ipynb": bytes(4096)}, "is empty"),
    "no-files": (lambda w: {}, "no files"),
    "only-a-pdf": (lambda w: {"hw.pdf": "%PDF-1.7"}, "no notebook, only hw.pdf"),
    "pdf-renamed": (lambda w: {"hw.ipynb": "%PDF-1.7"}, "is a PDF"),
    "web-page": (lambda w: {"hw.ipynb": "\n<!DOCTYPE html>"}, "is a web page"),
    "other-json": (lambda w: {"hw.ipynb": "[1]"}, "not a notebook"),
    "nested-too-deep": (lambda w: {"hw.ipynb": '{"a":' * 100_000}, "damaged"),
    "merge-conflict": (lambda w: {"hw.ipynb": "{\n<<<<<<< HEAD\n"}, "merge conflict"),
    "damaged-zip": (lambda w: {"hw.zip": zipped({"hw.ipynb": w()})[:300]}, "hw.zip is damaged"),
    "no-cells": (lambda w: dict(notebook()), "not the notebook for hw"),
    "the-lesson": (lambda w: dict(LESSON), "not the notebook for hw"),
    "another-assignment": (lambda w: dict(NEXT_WEEK), "not the notebook for hw"),
    "two-versions": (lambda w: {"hw.ipynb": w(), "hw2.ipynb": w(WRONG)}, "different answers"),
    "blank-beside-damaged": (lambda w: {"hw.ipynb": w({}), "hw (1).ipynb": "{"}, "cut short"),
    "bad-timestamp": (lambda w: {"hw.ipynb": w(), "timestamp.txt": "soon"}, "not a date and time"),
}


@pytest.fixture(scope="module")
def rows(shared_tiny):
    makers = AS_GOOD_AS_CLEAN | EARNING_NOTHING | {k: v[0] for k, v in (FLAGGED | HELD).items()}
    for student, make in makers.items():
        shared_tiny.submit(student, make(shared_tiny.work))
    before = snapshot(shared_tiny.root / "submitted")
    rows = shared_tiny.grade()
    assert snapshot(shared_tiny.root / "submitted") == before, "the originals were changed"
    return rows


@pytest.mark.parametrize("student", AS_GOOD_AS_CLEAN)
def test_right_work_gets_the_result_of_a_clean_copy(rows, student):
    assert outcome(rows[student]) == ("graded", FULL)
    assert rows[student]["note"] == "to mark by hand: why"


@pytest.mark.parametrize("student", EARNING_NOTHING)
def test_wrong_work_earns_nothing(rows, student):
    assert outcome(rows[student]) == ("graded", 0)


@pytest.mark.parametrize("student", FLAGGED)
def test_doubtful_work_is_scored_and_flagged_with_the_reason(rows, student):
    score, reason = FLAGGED[student][1]
    assert outcome(rows[student]) == ("flagged", score)
    assert reason in rows[student]["note"]


@pytest.mark.parametrize("student", HELD)
def test_what_cannot_be_graded_is_held_with_the_cause_and_no_score(rows, student):
    assert outcome(rows[student]) == ("held", None)
    assert rows[student]["score"] == ""
    assert HELD[student][1] in rows[student]["note"]


@pytest.mark.parametrize("student", ["utf-16", "windows-1252", "crlf"])
def test_the_marker_reads_the_accents_that_the_student_typed(rows, shared_tiny, student):
    assert shared_tiny.graded_cell(student, "why")["source"] == "Naïve: it divides by zéro."


def test_every_graded_notebook_is_valid(rows, shared_tiny):
    paths = list(shared_tiny.root.glob("autograded/*/hw/hw.ipynb"))
    assert len(paths) == len(rows) - len(HELD)
    for path in paths:
        nbformat.validate(json.loads(path.read_bytes()))


def test_the_summary_lists_whoever_was_held_or_flagged(rows, shared_tiny):
    said = shared_tiny.must("grade", "hw").out
    listed = {line.split(":")[0].strip() for line in said.splitlines() if line.startswith("  ")}
    assert listed == {*HELD, *FLAGGED}


def test_a_reworded_task_is_not_taken_for_the_written_answer_of_a_notebook_with_no_ids(course):
    work = edited(course.work(), "ask-why", source="Why does `mean([])` fail here?")
    for each in work["cells"]:
        del each["id"]
        each["metadata"] = {}
    course.submit("ada", work)
    course.grade()
    assert course.graded_cell("ada", "why")["source"] == RIGHT["why"]


def test_the_command_that_is_named_for_two_different_copies_grades_the_chosen_one(course):
    copies = {"Ada Lee_41_assignsubmission_file/hw.ipynb": course.work(WRONG)}
    copies["Ada Lee_41_assignsubmission_file/final.ipynb"] = course.work()
    download = course.download(copies)
    [(student, row)] = course.grade(download).items()
    assert "shardgrade grade hw FILE --student ID" in row["note"]
    course.grade(course.file("final.ipynb", course.work()), "--student", student)
    assert outcome(course.grade(download)[student]) == ("graded", FULL)
