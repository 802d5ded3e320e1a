"""Follows docs/teaching.md's steps for adding an exercise, in a copy of the course."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from course_files import ROOT
from nbformat.v4 import new_code_cell, new_markdown_cell

pytestmark = pytest.mark.notebooks

NAME, EXERCISE = "01-memory", "mean_over_ranks"
STUB = f"def {EXERCISE}(tensor):\n"
SUM = f"{STUB}    dist.all_reduce(tensor)\n"
RIGHT = ["tensor / dist.get_world_size()", "tensor.div_(dist.get_world_size())"]
WRONG = ["tensor", "tensor / 2", "tensor / 4", "tensor * 0", "tensor - 1"]
COPIED = ["autograde", "course", "docs", "examples", "helpers", "release", "scripts", "source"]


def example(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"(?s)```{language}\n(.*?)```", text)[1]


def typed(make, grade_id, text, **kind):
    """A cell as the Create Assignment sidebar leaves it, with an id of JupyterLab's choosing."""
    flags = dict.fromkeys(("grade", "locked", "solution", "task"), False)
    marks = flags | kind | {"grade_id": grade_id, "schema_version": 3}
    return make(text, metadata={"nbgrader": marks})


def add_exercise(course, hints_id):
    solution = f"{STUB}    ### BEGIN SOLUTION\n{SUM.removeprefix(STUB)}    return {RIGHT[0]}\n"
    test = example("authoring.md", "python")
    hidden = f"### BEGIN HIDDEN TESTS\n{test}### END HIDDEN TESTS"
    cells = [
        typed(new_markdown_cell, "mean_task", f"## 8. `{EXERCISE}` (2 points)", locked=True),
        typed(new_code_cell, EXERCISE, f"{solution}    ### END SOLUTION", solution=True),
        typed(new_code_cell, "mean_visible", test, grade=True, locked=True, points=1),
        typed(new_code_cell, "mean_hidden", hidden, grade=True, locked=True, points=1),
    ]
    if hints_id:
        hints = example("authoring.md", "markdown")
        cells.insert(2, typed(new_markdown_cell, hints_id, hints, locked=True))
    path = course / "source" / NAME / f"{NAME}.ipynb"
    notebook = nbformat.read(path, as_version=4)
    notebook.cells += cells
    title, row = notebook.cells[0], f"| 8. `{EXERCISE}` | a mean | 2 |"
    title.source = re.sub(r"(?m)^\| 7\. .*", rf"\g<0>\n{row}", title.source)
    nbformat.write(notebook, path)
    notes = "# loses: mean_hidden\n# says: The mean is wrong\n"
    stored = [f"# %% right: {n}\n{SUM}    return {each}\n" for n, each in enumerate(RIGHT)]
    stored += [f"# %% wrong: {n}\n{notes}{SUM}    return {each}\n" for n, each in enumerate(WRONG)]
    (course / "autograde" / "answers" / NAME / f"{EXERCISE}.py").write_text("\n\n".join(stored))


@pytest.fixture
def course(tmp_path):
    for name in COPIED:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(path, tmp_path)
    return tmp_path


def run(command, folder, **settings):
    programs = Path(sys.executable).parent
    variables = os.environ | settings | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def make_release(course):
    """With this environment in place of the copy's own."""
    programs = Path(sys.executable).parent
    return run(["make", "--old-file=.venv/.ready", "release", f"BIN={programs}"], course)


def asked_for_a_hint(course):
    code = f"from shardlab import hint; hint({EXERCISE!r})"
    return run([sys.executable, "-c", code], course / "release" / NAME).stdout


def test_the_hints_of_an_added_exercise_reach_the_student_without_a_new_wheel(course):
    add_exercise(course, f"{EXERCISE}_hints")
    assert (made := make_release(course)).returncode == 0, made.stderr
    assert asked_for_a_hint(course).startswith("Hint 1 of 2: Where to look\n\nLesson 01")
    released = (course / "release" / NAME / f"{NAME}.ipynb").read_text(encoding="utf-8")
    assert "<summary>Hint 2: The idea</summary>" in released


def test_hints_that_are_named_after_no_exercise_are_refused(course):
    add_exercise(course, "mean_hints")
    made = make_release(course)
    assert made.returncode and "no answer cell has the id mean." in made.stderr


@pytest.mark.stress
@pytest.mark.parametrize("hints_id", [None, f"{EXERCISE}_hints"])
def test_the_guides_own_test_command_passes(course, hints_id):
    add_exercise(course, hints_id)
    assert (made := make_release(course)).returncode == 0, made.stderr
    assert ("has no hints" in asked_for_a_hint(course)) == (hints_id is None)
    guide = (ROOT / "docs" / "teaching.md").read_text(encoding="utf-8")
    command = re.search(r"`(pytest autograde/tests/course .*?)`", guide)[1].replace("<id>", NAME)
    packages = os.pathsep.join(str(course / name) for name in ("helpers", "autograde"))
    done = run(shlex.split(command), course, PYTHONPATH=packages)  # as `make setup` installs them
    assert done.returncode == 0, done.stdout[-3000:]
