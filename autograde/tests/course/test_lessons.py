"""What must hold for every lesson, and for the nbval run that compares their outputs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from course_files import ASSIGNMENTS, LESSONS, ROOT, cells_of

every_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)


def test_each_assignment_has_a_lesson_and_a_place_on_the_first_page():
    assert [lesson.stem for lesson in LESSONS] == ["00-start-here", *ASSIGNMENTS]
    first_page = LESSONS[0].read_text(encoding="utf-8")
    assert all(f"]({name}.ipynb)" in first_page for name in ASSIGNMENTS)


@every_lesson
def test_nbval_compares_every_cell(lesson):
    """nbval passes a cell that was never run, and one that is marked to be ignored."""
    code = [cell for cell in cells_of(lesson) if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for cell in code:
        assert not re.search("NBVAL_|PYTEST_VALIDATE", cell.source)
        assert not [tag for tag in cell.metadata.get("tags", []) if tag.startswith("nbval")]


@every_lesson
def test_outputs_hold_no_path_no_stderr_and_no_figure_without_alt_text(lesson):
    for cell in cells_of(lesson):
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            text = output.get("text", "") + data.get("text/plain", "") + output.get("evalue", "")
            assert not re.search(r"site-packages|ipykernel_|/tmp/|/home/|/Users/", text), cell.id
            assert output.get("name") != "stderr", cell.id
            assert "image/png" not in data or re.search(r'alt="[^"]', data["text/html"]), cell.id


@pytest.fixture
def small_course(tmp_path):
    for name in "conftest.py", "nbval.cfg", "pyproject.toml", "helpers/tests/no_ports.py":
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def store(path, *cells):
    """A notebook of (code, what it is stored as having printed) cells."""
    notebook = nbformat.v4.new_notebook()
    for count, (code, printed) in enumerate(cells, 1):
        outputs = [nbformat.v4.new_output("stream", name="stdout", text=f"{printed}\n")]
        notebook.cells.append(
            nbformat.v4.new_code_cell(code, execution_count=count, outputs=outputs)
        )
    path.parent.mkdir(parents=True)
    nbformat.write(notebook, path)


def nbval(course, *arguments):
    command = [sys.executable, "-m", "pytest", "--nbval", "-rA", *arguments]
    report = subprocess.run(command, cwd=course, capture_output=True, text=True).stdout
    found = re.findall(r"^(PASSED|FAILED) (\S+?)\.ipynb::Cell (\d+)", report, re.MULTILINE)
    return {(name, int(cell)): verdict for verdict, name, cell in found}


@pytest.mark.notebooks
def test_a_changed_number_in_a_real_lesson_fails_nbval(small_course):
    notebook = nbformat.read(ROOT / "course" / "01-memory.ipynb", as_version=4)
    wanted = ("million_arithmetic", "bill")
    notebook.cells = [cell for cell in notebook.cells if cell.id in wanted]
    output = notebook.cells[1].outputs[0]
    output.text = output.text.replace("8.0 GB", "8.1 GB")
    (small_course / "course").mkdir()
    nbformat.write(notebook, small_course / "course" / "lesson.ipynb")
    assert nbval(small_course) == {("course/lesson", 0): "PASSED", ("course/lesson", 1): "FAILED"}


@pytest.mark.notebooks
def test_nbval_compares_course_runs_source_and_leaves_students_alone(small_course):
    store(
        small_course / "course" / "lesson.ipynb",
        ("print('took 0.52 s')", "took 13.1 s"),
        ("print('differ by at most 2.4e-07')", "differ by at most 0.0e+00"),
        ("print('differ by at most 2.4e-03')", "differ by at most 1.2e-07"),
    )
    store(small_course / "source" / "a" / "a.ipynb", ("print(1)", "2"), ("1 / 0", ""))
    for folder in "work", "submitted", "autograded", "release", "my-own-folder":
        store(small_course / folder / "a" / "a.ipynb", ("print(1)", "1"))
    assert nbval(small_course, ".") == {
        ("course/lesson", 0): "PASSED",
        ("course/lesson", 1): "PASSED",
        ("course/lesson", 2): "FAILED",
        ("source/a/a", 0): "PASSED",
        ("source/a/a", 1): "FAILED",
    }


def test_lesson_13_uses_its_stand_in_after_a_download_that_never_finished(tmp_path):
    [cell] = [c for c in cells_of(ROOT / "course/13-fine-tuning.ipynb") if c.id == "download"]
    (tmp_path / "config.json").write_text("{}")
    names = {"SMALL": "small", "Path": Path, "snapshot_download": lambda *_, **__: str(tmp_path)}
    exec(cell.source, names)
    assert (names["source"], names["label"]) == ("small", "Stand-in")
