"""`shardlab check`, on the real assignments where nothing is run, and else on a tiny course."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from nbformat import from_dict
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.utils import compute_checksum
from tiny_course import cell, check, find, insert_after, notebook, write_tree

from shardcore.notebooks.reading import read_notebook
from shardlab import cli
from shardlab.student import material, workspace
from shardlab.student.check import marking

ROOT = Path(__file__).parents[3]
MEMORY = Path("assignments/01-memory/01-memory.ipynb")
TINY = Path("assignments/01-tiny/01-tiny.ipynb")


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return cli.main(["check", *map(str, arguments)]), capsys.readouterr().out

    return run


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    workspace.fill(folder := tmp_path_factory.mktemp("filled"))
    return folder


@pytest.fixture
def work(filled, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(filled, tmp_path / "work"))


def answered(path=MEMORY):
    content = json.loads(path.read_bytes())
    for each in content["cells"]:
        if each["metadata"].get("nbgrader", {}).get("solution"):
            each["source"] = f"{each['id']} = 'mine'"
    return content


def save(content, path=MEMORY):
    return write_tree(path.parent, {path.name: content}) / path.name


def test_every_assignment_is_known_blank_or_answered_and_every_lesson_as_a_lesson(work, run):
    for path in sorted(Path().glob("assignments/*/*.ipynb")):
        status, said = run(path)
        assert status == 2 and f"a blank copy of {path.stem}" in said
        assert run(save(answered(path), path), "--no-run")[0] == 0
    for path in sorted(Path().glob("lessons/*.ipynb")):
        status, said = run(path)
        assert status == 2 and f"is the lesson {path.stem}" in said


@pytest.mark.parametrize("name", ["01-memory", "1", "01", "Memory", "assignments/01-memory/"])
def test_an_assignment_is_found_in_the_work_folder_by_its_name_or_number(work, run, name):
    save(answered())
    status, said = run(name, "--no-run")
    assert status == 0 and "is assignment 01-memory, last saved" in said


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (f"backups/2026-01-01-120000/{MEMORY}", "is a backup"),
        ("assignments/01-memory/.ipynb_checkpoints/01-memory-checkpoint.ipynb", "is a backup"),
        ("02-collectives.ipynb", "holds assignment 01-memory, not 02-collectives"),
    ],
)
def test_work_in_the_wrong_place_is_the_wrong_file(work, run, place, words):
    status, said = run(save(answered(), Path(place)))
    assert status == 2 and words in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"%PDF-1.7", "not a notebook"),
        (b'{"cells": [', "damaged, keep it and run `shardlab start "),
        (b'{"cells": [3]}', "not a notebook"),
        (notebook(cell("setup", "import torch")), "not one of this course's"),
        (notebook(), "not one of this course's"),
    ],
)
def test_what_is_no_assignment_is_named(work, run, content, words):
    status, said = run(save(content, Path("mine.ipynb")))
    assert status == 2 and words in said


def test_a_damaged_file_points_to_its_replacement(work, run):
    replacement = save(answered(), MEMORY.with_name("01-memory.new.ipynb"))
    status, said = run(save(b'{"cells": ['))
    assert status == 2 and f"Check its replacement, {replacement}," in " ".join(said.split())


def test_a_wrong_name_or_path_is_explained(work, run):
    assert "The assignments are: 01-memory" in run("99")[1]
    assert "cannot be read" in run("nothing.ipynb")[1]
    assert "not 04-zero" in run("4", save(answered(), Path("mine.ipynb")))[1]


def test_a_blank_or_older_copy_points_to_the_one_with_the_work(work, run):
    blank, older = shutil.copy(MEMORY, "download.ipynb"), answered()
    find(older, "take_shard")["source"] = "take_shard = 'a first try'"
    os.utime(save(older, Path("older.ipynb")), (1e9, 1e9))
    save(answered())
    assert f"There are answers in {MEMORY.resolve()}" in run(blank)[1]
    assert f"{MEMORY.resolve()} was saved later" in run("older.ipynb", "--no-run")[1]
    assert "saved later" not in run(MEMORY, "--no-run")[1]


def test_a_copy_with_other_answers_is_named_even_if_it_was_saved_earlier(work, run):
    other = answered()
    find(other, "take_shard")["source"] = "take_shard = 'solved'"
    replacement = save(other, MEMORY.with_name("01-memory.new.ipynb"))
    os.utime(replacement, (1e9, 1e9))
    for path in save(answered()), save(answered(), Path("download.ipynb")):
        assert f"{replacement.resolve()} has different answers" in run(path, "--no-run")[1]


def test_a_notebook_of_the_first_release_is_outdated_until_start_has_merged_it(work, run):
    with zipfile.ZipFile(ROOT / "autograde/tests/released/e72b8ab/work_folder.zip") as released:
        [name] = (each for each in released.namelist() if each.endswith(MEMORY.as_posix()))
        released.extractall("old")
    path = save(answered(Path("old", name)), Path("old", name))
    status, said = run(path)
    assert status == 2 and "an earlier version of 01-memory" in said
    workspace.fill(path.parents[2])
    status, said = run(path, "--no-run")
    assert status in (0, 1) and "Warning" not in said


def test_what_is_unanswered_deleted_or_altered_is_listed(work, run):
    content, blank = answered(), json.loads(MEMORY.read_bytes())
    [written, *_] = (c for c in blank["cells"] if "YOUR ANSWER HERE" in c["source"])
    checks = [
        c
        for c in content["cells"]
        if c["id"].startswith("take_shard_") and "points" in c["metadata"].get("nbgrader", {})
    ]
    find(content, written["id"])["source"] = written["source"]
    find(content, "take_shard")["source"] = " \n"
    content["cells"].remove(checks[0])
    checks[1]["source"] = "pass"
    status, said = run(save(content), "--no-run")
    assert status == 1 and f"Not started: take_shard, {written['id']}." in said
    assert f"edited or missing: {checks[0]['id']}, {checks[1]['id']}." in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_another_editors_way_of_saving_changes_nothing(work, run, encoding):
    content = answered()
    for number, each in enumerate(content["cells"]):
        each.update(id=f"new-{number}", metadata={})
        each["source"] = "".join(each["source"]).replace("\n", "\r\n")
    data = json.dumps(content, ensure_ascii=False).encode(encoding, "backslashreplace")
    assert run(save(data), "--no-run")[0] == 0


def test_a_cells_checksum_is_worked_out_as_nbgrader_does():
    for path in ROOT.glob("release/*/*.ipynb"):
        labelled = [c for c in read_notebook(path.name, path.read_bytes()).cells if c.grade_id]
        assert labelled and all(each.is_as_released for each in labelled)
        assert not any(replace(each, text=f"{each.text} ").is_as_released for each in labelled)


@pytest.fixture
def tiny_work(tmp_path, monkeypatch):
    """Takes the answers by name, and gives the notebook with them typed in."""
    cells = [cell("setup", "import math", locked=True)]
    for name in "abc":
        cells += [cell(name, "raise NotImplementedError()", solution=True)]
        cells += [check(f"{name}_visible", f"assert {name}() == math.e, 'not e'", 1)]
    cells += [new_code_cell("import os; os._exit(0)", metadata={"tags": ["skip-execution"]})]
    cells += [cell("why", "YOUR ANSWER HERE", new_markdown_cell, solution=True)]
    write_tree(tmp_path, {"release/01-tiny/01-tiny.ipynb": notebook(*cells)})
    monkeypatch.setattr(material, "material_root", lambda: tmp_path)
    recipe = replace(
        marking.course_recipe(), preload=(), before_kernel=()
    )  # to spare torch's import
    monkeypatch.setattr(marking, "course_recipe", lambda: recipe)
    workspace.fill(tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")

    def typed(**answers):
        content = json.loads(TINY.read_bytes())
        right = {name: f"def {name}(): return math.e" for name in "abc"} | {"why": "Because."}
        for name, text in (right | answers).items():
            find(content, name)["source"] = text
        return content

    return typed


@pytest.mark.notebooks
def test_right_answers_are_ready_whatever_else_was_left_in(tiny_work, run):
    content = tiny_work(a="def a():\n    breakpoint()\n    return helper()")
    insert_after(content, "setup", "def helper(): return math.e", "1 / 0")
    before = save(content, TINY).read_bytes()
    status, said = run("tiny")
    assert status == 0 and said.count("passed") == 3 and "Ready to hand in" in said
    assert TINY.read_bytes() == before


@pytest.mark.notebooks
def test_the_courses_checks_run_and_a_crash_costs_only_its_own_exercise(tiny_work, run):
    content = tiny_work(a="def a(): return 3", a_visible="pass", b="import os; os._exit(0)")
    status, said = run(save(content, TINY))
    assert status == 1 and "Failing: a, b." in said and "  c    passed" in said
    assert "a_visible: AssertionError: not e" in said and "missing: a_visible." in said
    assert "The grader will flag this: b: crashed the kernel." in said


@pytest.mark.notebooks
def test_a_traceback_that_several_checks_share_is_printed_once(tiny_work, run):
    places = {"a": "in one_bug", "b": "in one_bug", "c": "in another_bug"}
    message = "On {} ranks.\n\nTraceback (most recent call last):\n  {}"
    answers = {
        name: f"def {name}(): raise ValueError({message.format(ranks, place)!r})"
        for ranks, (name, place) in enumerate(places.items(), 2)
    }
    said = run(save(tiny_work(**answers), TINY))[1]
    assert said.count("in one_bug") == said.count("in another_bug") == 1
    assert "On 3 ranks. The traceback is the same as for a_visible." in said


@pytest.mark.notebooks
def test_files_that_an_answer_uses_are_run_with_it_and_named_for_handing_in(tiny_work, run):
    files = {"mine.py": "from deeper import e", "deeper.py": "from math import e", "unused.py": ""}
    write_tree(TINY.parent, files | {"data/one.txt": "1"})
    content = tiny_work(
        setup="import math\nimport cmath",
        a="%clear\nimport mine\ndef a(): return mine.e",
        b="def b(): return cmath.e * int(open('data/one.txt').read())",
        c="import numpy, xdist\ndef c(): return numpy.e",
    )
    status, said = run(save(content, TINY))
    assert status == 0 and f"Ready to hand in: {TINY}, mine.py, data/one.txt, deeper.py" in said
    assert "imports xdist, which the grader may not have" in said


@pytest.mark.notebooks
def test_cells_that_are_newer_than_the_installed_course_are_taken_from_the_file(tiny_work, run):
    content = tiny_work()
    corrected = find(content, "a_visible")
    corrected["source"] = "assert a() > 3, 'too small'"
    corrected["metadata"]["nbgrader"]["checksum"] = compute_checksum(from_dict(corrected))
    for name, answer in ("blank", "raise NotImplementedError()"), ("solved", "solved = 1"):
        content["cells"] += [cell(name, answer, solution=True), check(f"{name}_visible", name, 1)]
    status, said = run(save(content, TINY))
    assert status == 1 and "Failing: a." in said and "too small" in said
    assert "Not started: blank." in said and "  solved  passed" in said
    assert "version of these cells: a_visible, blank, blank_visible, solved" in said


@pytest.mark.notebooks
def test_a_loop_is_stopped(tiny_work, run, monkeypatch):
    recipe = marking.course_recipe()
    hasty = replace(recipe, limits=replace(recipe.limits, cell_seconds=2))
    monkeypatch.setattr(marking, "course_recipe", lambda: hasty)
    status, said = run(save(tiny_work(a="def a(): __import__('time').sleep(600)"), TINY))
    assert status == 1 and "stopped after 2 seconds" in said and "  c    passed" in said


@pytest.mark.notebooks
def test_a_fault_of_the_machine_is_no_verdict(tiny_work, run):
    fault = "class Fault(Exception): is_machine_fault = True\ndef b(): raise Fault('No memory.')"
    status, said = run(save(tiny_work(b=fault), TINY))
    assert status == 3 and "No memory." in said


@pytest.mark.stress
def test_a_real_solution_is_ready_and_needs_nothing_of_the_grader(work):
    content = json.loads(MEMORY.read_bytes())
    for each in json.loads((ROOT / "source/01-memory/01-memory.ipynb").read_bytes())["cells"]:
        if each["metadata"].get("nbgrader", {}).get("solution"):
            find(content, each["id"])["source"] = each["source"]
    save(content)
    code = "import sys; sys.modules.update(nbgrader=None, shardgrade=None)\n"
    code += "from shardlab.cli import main; sys.exit(main(['check', '1']))"
    assert b"Ready to hand in" in subprocess.check_output([sys.executable, "-c", code])
