"""nbgrader's own buttons and commands, under the configuration that this course ships."""

import json
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from in_browser import jupyter, visit
from nbgrader.apps import NbGraderAPI
from tiny_course import find, snapshot, source_notebook, with_bin

from shardgrade.settings import load_config

SHIPPED = Path(__file__).parents[2] / "nbgrader_config.py"


@pytest.fixture
def graded(course):
    course.configure(SHIPPED.read_text())
    course.submit("ada", course.work())
    course.grade()
    course.must("feedback", "hw")
    return course


def results(course):
    return snapshot(course.root / "autograded"), snapshot(course.root / "feedback")


def test_what_the_buttons_call_changes_nothing_and_names_our_command(graded):
    before = results(graded)
    with chdir(graded.root):
        api = NbGraderAPI(config=load_config(graded.root))
        assert "shardgrade grade hw" in api.autograde("hw", "ada")["error"]
        assert "shardgrade feedback hw" in api.generate_feedback("hw", "ada")["error"]
        assert "shardgrade feedback hw" in api.generate_feedback("hw")["error"]
        # Work from a zip has no folder in submitted/, and held work has no graded notebook.
        assert "shardgrade grade hw" in api.autograde("hw", "bob")["error"]
        assert "shardgrade feedback hw" in api.generate_feedback("hw", "bob")["error"]
    assert results(graded) == before


@pytest.mark.notebooks
def test_in_a_terminal_export_refuses_and_autograde_runs(graded):
    command = [sys.executable, "-m", "nbgrader", "export"]
    ran = subprocess.run(command, cwd=graded.root, env=with_bin(), capture_output=True, text=True)
    assert ran.returncode == 1 and "shardgrade term" in ran.stderr
    assert not (graded.root / "grades.csv").exists()
    graded.submit("bob", graded.work())
    graded.nbgrader("autograde", "hw")
    assert graded.scores()["bob"] == 7


@pytest.mark.parametrize("button", [True, False])
def test_only_the_pictures_that_the_release_shows_are_released(course, button):
    source, names = source_notebook(), ["the task.png", "answer.png"]
    why = find(source, "why")
    why.source = "![](attachment:the%20task.png)\nBEGIN SOLUTION\n![](attachment:answer.png)"
    why.source += "\nEND SOLUTION"
    why.attachments = {name: {"image/png": "AAAA"} for name in names}
    course.write_source(source)
    if button:
        course.configure(SHIPPED.read_text())
        with chdir(course.root):
            api = NbGraderAPI(config=load_config(course.root))
            assert api.generate_assignment("hw")["success"]
    else:
        course.must("build")
    released = json.loads((course.root / "release/hw/hw.ipynb").read_bytes())
    assert list(find(released, "why")["attachments"]) == names[:1]


def test_the_generate_button_releases_no_solution_from_a_file_that_students_edit(course):
    course.configure(SHIPPED.read_text())
    course.configure("c.Autograde.exclude_overwriting = {'hw': ['notes.txt']}")
    (course.root / "source/hw/notes.txt").write_text("Why?\nBEGIN SOLUTION\nSo.\nEND SOLUTION\n")
    with chdir(course.root):
        assert NbGraderAPI(config=load_config(course.root)).generate_assignment("hw")["success"]
    assert (course.root / "release/hw/notes.txt").read_text() == "Why?\nYOUR ANSWER HERE\n"
    course.must("build", "--check")


@pytest.mark.stress
def test_formgraders_buttons_show_the_refusal_in_a_browser(graded, browser, tmp_path):
    before = results(graded)
    command = [sys.executable, "-m", "jupyter_server"]
    with jupyter(command, graded.root, tmp_path) as (url, token):
        page = visit(browser, f"{url}api/status?token={token}")  # which logs in
        for where, button, instead in [
            ("formgrader/manage_submissions/hw", "td.autograde a", "grade"),
            ("formgrader/manage_submissions/hw", "td.generate-feedback a", "feedback"),
            ("formgrader", "td.generate-feedback a", "feedback"),
        ]:
            page.goto(url + where)
            page.locator(button).first.click()
            page.locator("#error-modal").get_by_text(
                f"run: shardgrade {instead} hw"
            ).first.wait_for()
    assert results(graded) == before
