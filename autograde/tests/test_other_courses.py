"""Habits of courses that were written for stock nbgrader, whose marks ours must equal."""

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from tiny_course import (
    FULL,
    RIGHT,
    WRONG,
    TinyCourse,
    cell,
    check,
    notebook,
    outcome,
    solution,
    source_notebook,
    write_tree,
    zipped,
)

pytestmark = pytest.mark.notebooks

REPORTS = "import sys\nif double(5) != 10:\n    sys.stderr.write('double(5) is wrong')"
SUITE = """\
import unittest
unittest.TextTestRunner().run(unittest.FunctionTestCase(lambda: expect(double(1), 2)));"""
SOLVED = "### BEGIN SOLUTION\nTWO = 2\n### END SOLUTION"
WARNS = "import warnings\nwarnings.warn('old')\nexpect(double(1), 2)"


def habits(root):
    """Two notebooks with no cell ids. Each test of the second is worth 1."""
    course = TinyCourse(root, "c.Autograde.exclude_overwriting = {'hw': ['units.py']}")
    write_tree(root, {"source/hw/units.py": "KILO = 1000"})
    first = source_notebook()
    first.cells.append(cell("save", "open('doubled', 'w').write(str(double(8)))", locked=True))
    reset = cell("reset", "seen.clear()", locked=True)
    reset.metadata.tags = ["skip-execution"]
    second = notebook(
        cell("start", "seen = []", locked=True),
        new_markdown_cell("Add one thing."),
        new_code_cell("seen += ['one']"),
        reset,
        cell("double", solution("double(x)", "return 2 * x"), solution=True),
        check("reads-the-cell-above", "assert In[-2].startswith('def double')", 1),
        check("counts", "assert len(seen) == 1", 1),
        check("reads-a-file", "assert open('doubled').read() == '16'", 1),
        check("reads-a-notebook", "import json\nassert json.load(open('hw.ipynb'))['cells']", 1),
        check("imports", "from units import KILO\nassert KILO == 1000", 1),
        check("reports-on-stderr", REPORTS, 1),
    )
    second.nbformat_minor = 4
    for each in second.cells:
        del each["id"]
    course.write_source(first)
    course.write_source(second, "part2")
    for student, answers, own_cell, units in [
        ("right", RIGHT, "seen += ['one']\nprint(seen)", "KILO = 1000"),
        ("rewritten", RIGHT, "seen.append(1)", "KILO = 10**3"),
        ("wrong", WRONG, "seen += ['one']", "KILO = 1024"),
    ]:
        part2 = course.work({}, "part2")
        part2["cells"][2]["source"], part2["cells"][4]["source"] = own_cell, answers["double"]
        files = {"hw.ipynb": course.work(answers), "part2.ipynb": part2, "units.py": units}
        course.submit(student, files)
    return course


EXPECTED = {"rewritten": FULL + 6, "right": FULL + 6, "wrong": 3}


def test_each_habit_is_marked_as_its_author_meant(tmp_path):
    course = habits(tmp_path)
    assert "reports-on-stderr: failed by writing to stderr" in course.grade()["wrong"]["note"]
    assert course.scores() == EXPECTED


@pytest.mark.stress
def test_stock_nbgrader_gives_those_marks_too(tmp_path):
    course = habits(tmp_path)
    course.nbgrader("autograde", "hw")
    assert course.scores() == EXPECTED


def test_stderr_that_is_not_the_tests_verdict_costs_nothing(tiny):
    source = source_notebook()
    source.cells += [check("warns", WARNS, 1), check("always-writes", SUITE, 1)]
    tiny.write_source(source)
    chatty = (
        "import sys\ndef double(x):\n    print('ERROR: none', file=sys.stderr)\n    return 2 * x"
    )
    tiny.submit("chatty", tiny.work(double=chatty))
    tiny.submit("wrong", tiny.work(double=WRONG["double"]))
    rows = tiny.grade()
    assert (outcome(rows["chatty"]), outcome(rows["wrong"])) == (
        ("graded", FULL + 2),
        ("flagged", 4),
    )


@pytest.mark.parametrize("name", ["units-1.py", "units (2).py"])
def test_a_module_that_was_renamed_on_the_way_is_still_imported(tiny, name):
    tiny.configure("c.Autograde.exclude_overwriting = {'hw': ['units.py']}")
    write_tree(tiny.root, {"source/hw/units.py": "TWO = None"})
    work = tiny.work(double="from units import TWO\ndouble = lambda x: TWO * x")
    files = {"ada_1_5_hw-1.ipynb": work, f"ada_1_6_{name}": "TWO = 2"}
    assert outcome(tiny.grade(tiny.download(files))["ada_1"]) == ("graded", FULL)


def test_an_editable_file_in_the_wrong_place_is_used_or_named_in_a_flag(tiny):
    tiny.configure("c.Autograde.exclude_overwriting = {'hw': ['units.py']}")
    tiny.configure("c.ClearSolutions.code_stub = {'python': 'TWO = None'}")
    stub, right, wrong = "TWO = None", "TWO = 2", "TWO = 3"
    write_tree(tiny.root, {"source/hw/units.py": SOLVED, "source/hw/given/units.py": "ONE = 1"})
    work = tiny.work(double="from units import TWO\ndouble = lambda x: TWO * x")
    cases = {  # the files, with the notebook in a/; the score; and the flag
        "above": ({"units.py": right}, FULL, "so units.py was used"),
        "below": ({"a/src/units.py": right}, FULL, "so a/src/units.py was used"),
        "renamed": ({"b/Units (1).py": right}, FULL, "so b/Units (1).py was used"),
        "two": ({"b/units.py": right, "c/units.py": wrong}, 4, "b/units.py, c/units.py"),
        "beside-stub": ({"a/units.py": stub, "units.py": right}, FULL, "is unchanged, so units.py"),
        "library-name": ({"a/code/units.py": right}, FULL, "so a/code/units.py was used"),
        "final": ({"a/units.py": wrong, "a/units_final.py": right}, 4, "in a/units_final.py"),
        "missing": ({}, 4, "units.py was not handed in"),
        "zipped": ({"files.zip": zipped({"units.py": right})}, 4, "units.py was not handed in"),
        "namesake": ({"a/given/units.py": "ONE = 1"}, 4, "units.py was not handed in"),
        "old-copy": ({"a/units.py": right, "old/units.py": wrong}, FULL, ""),
        "wrong": ({"a/units.py": wrong, "handout/units.py": stub}, 4, ""),
        "unedited": ({"a/units.py": stub}, 4, ""),
    }
    for student, (files, _, _) in cases.items():
        tiny.submit(student, {"a/hw.ipynb": work, **files})
    rows = tiny.grade()
    for student, (_, score, flag) in cases.items():
        assert outcome(rows[student]) == ("flagged" if flag else "graded", score), student
        assert flag in rows[student]["note"], student
    assert "ignored" not in rows["library-name"]["note"]
    assert "shardgrade grade hw FOLDER --student ID" in rows["final"]["note"]
    chosen = write_tree(tiny.root.parent / "chosen", {"hw.ipynb": work, "units.py": right})
    assert outcome(tiny.grade(chosen, "--student", "final")["final"]) == ("graded", FULL)


def with_units(course, text, is_listed=True):
    """The solution, and the work that this returns, both need units.py."""
    course.configure("c.Autograde.exclude_overwriting.update({'hw': ['units.py']})" * is_listed)
    write_tree(course.root, {"source/hw/units.py": text})
    source = source_notebook()
    source.cells.append(check("two", "from units import TWO\nassert TWO == 2", 1))
    course.write_source(source)
    return course


def test_an_editable_files_solution_is_checked_but_not_released_or_graded(tiny):
    with_units(tiny, f"ONE = 1\n{SOLVED}").submit("ada", tiny.work(double="from units import ONE"))
    starter = "ONE = 1\n# YOUR CODE HERE\nraise NotImplementedError()"
    assert (tiny.root / "release/hw/units.py").read_text() == starter
    assert outcome(tiny.grade()["ada"]) == ("flagged", 4)
    assert "NotImplementedError" in str(tiny.graded_cell("ada", "two")["outputs"])


def test_an_editable_file_with_no_markers_earns_nothing_in_silence(tiny):
    assert "Students get hw/units.py exactly" in with_units(tiny, "TWO = 2\n").must("build").out
    tiny.submit("missing", tiny.work())
    tiny.submit("same", {"hw.ipynb": tiny.work(), "units.py": "TWO = 2\r\n"})
    rows = tiny.grade()
    assert outcome(rows["missing"]) == ("flagged", FULL)
    assert "units.py is the instructor's own version" in rows["same"]["note"]


def test_starter_code_in_source_is_named_when_the_solution_fails(tiny):
    with_units(tiny, "TWO = None").submit("ada", tiny.work())
    assert "only the starter code of units.py" in tiny.run("grade", "hw").err


@pytest.mark.parametrize("command", ["build", "grade", "gradescope"])
def test_a_module_with_solutions_that_is_not_editable_is_refused_with_the_setting(course, command):
    ran = with_units(course, SOLVED, is_listed=False).run(command, "hw")
    assert ran.code == 1
    assert "c.Autograde.exclude_overwriting.update({'hw': ['units.py']})" in ran.err


def test_a_solution_with_no_end_in_an_editable_file_is_refused(course):
    ran = with_units(course, "### BEGIN SOLUTION\nTWO = 2").run("build")
    assert "units.py: no end solution statement" in ran.err


def test_a_file_that_is_opened_from_outside_the_notebooks_folder_is_named_in_a_flag(tiny):
    work = tiny.work(double="two = int(open('../two.txt').read())\ndouble = lambda x: two * x")
    tiny.submit("ada", {"a/hw.ipynb": work, "two.txt": "2"})
    assert "it opens ../two.txt, which the grader does not have" in tiny.grade()["ada"]["note"]


def test_a_notebook_of_tasks_alone_is_left_to_mark_unless_it_is_untouched(course):
    task = cell("plot", "Plot it.", new_markdown_cell, task=True, locked=True, points=4)
    course.write_source(notebook(task, new_code_cell("# Here", id="free")))
    course.submit("ada", course.work({"free": "x = 1"}))
    course.submit("bob", course.work({}))
    rows = course.grade()
    assert (rows["ada"]["status"], rows["ada"]["note"]) == ("graded", "to mark by hand: plot")
    assert rows["bob"]["note"].startswith("untouched")


def test_a_source_from_an_older_nbgrader_is_refused_with_its_cure(course):
    source = source_notebook()
    for marks in filter(None, (each.metadata.get("nbgrader") for each in source.cells)):
        marks.schema_version = 1
        del marks["task"]
    course.write_source(source)
    assert "Run: nbgrader update" in course.run("build").err


NEWER = {
    "quotes": 'def double(x):\n    print(f"{ {"a": x}["a"] }")\n    return 2 * x',
    "backslash": "def double(x):\n    print(f'{\"\\n\".join([])}')\n    return 2 * x",
    "generic": "def double[T](x: T) -> T:\n    return 2 * x",
    "alias": "type Number = int\ndouble = lambda x: 2 * x",
    "library": "import math\ndouble = lambda x: math.sumprod([2], [x])",
    "imported": "from itertools import batched\ndouble = lambda x: 2 * x",
}
SLIPS = {"colon": "def double(x)\n    return 2 * x", "typo": "import math\ndouble = math.twice"}


def test_an_answer_for_a_newer_python_earns_its_marks_or_is_flagged_with_that_cause(tiny):
    for student, text in (NEWER | SLIPS).items():
        tiny.submit(student, tiny.work(double=text))
    later = tiny.work(double="double = (2).__mul__ $ newer")
    later["metadata"]["language_info"] = {"name": "python", "version": "3.99.1"}
    tiny.submit("says-so", later)
    rows = tiny.grade()
    for student in [*NEWER, "says-so"]:
        assert (
            "newer than the grader's" in rows[student]["note"] or outcome(rows[student])[1] == FULL
        )
    assert [rows[student]["status"] for student in SLIPS] == ["graded", "graded"]


def test_a_course_in_another_language_is_built_but_not_graded(course):
    source = source_notebook()
    source.metadata.kernelspec = {"name": "ir", "display_name": "R", "language": "R"}
    course.write_source(source)
    course.submit("ada", course.work())
    for command in "grade", "gradescope":
        assert "whose language is R" in course.run(command, "hw").err
