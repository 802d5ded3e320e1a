"""What users stored with a release opens whole."""

import csv
import json
import os
import re
import shutil
import time

import pytest
from tiny_course import TinyCourse, snapshot

from shardlab import progress
from shardlab.cli import main as shardlab
from shardlab.student.material import material_root

MARKS = ("status", "auto_score", "score", "max_score")


@pytest.fixture
def course(unpack):
    return TinyCourse.existing(unpack("graded_course"))


def require_the_released_export(course, waiting=()):
    with (course.root / "export.csv").open() as file:
        then = {row["student"]: row for row in csv.DictReader(file)}
    now = course.rows()
    assert list(now) == list(then)
    for student in waiting:  # their scores stay, but a late penalty may now apply
        assert "no worksheet has given its time" in now[student]["note"]
        then[student]["status"] = "flagged"
    for student, row in then.items():
        assert [now[student][key] for key in MARKS] == [row[key] for key in MARKS], student
        assert all(part in now[student]["note"] for part in row["note"].split("; ")), student


def test_a_graded_course_gives_the_same_marks_comments_and_causes(course):
    require_the_released_export(course)
    course.must("feedback", "hw")
    course.must("report", "hw")
    assert "Clear, and " in course.page("ada") and "9.25 / 9" in course.page("ada")
    assert "What is the length of []?" in course.page("bob")
    assert "cut short" in course.page("held")


@pytest.mark.notebooks
def test_grading_the_same_work_again_changes_no_mark_and_makes_no_new_student(course):
    handed_in = snapshot(course.root / "submitted")
    for path in [], ["canvas.zip"]:
        course.must("grade", "hw", *path, "--force")
        require_the_released_export(course)
    for path in ["moodle.zip"], []:
        course.must("grade", "hw", *path, "--force")
        require_the_released_export(course, waiting=["Dee_Sample_41"])
    assert snapshot(course.root / "submitted") == handed_in
    with course.gradebook() as book:
        assert book.find_comment("why", "hw", "hw", "ada").comment == "Clear, and *short*."


def test_moodle_work_that_was_stored_without_dates_is_not_held_by_its_worksheet(course, no_sandbox):
    worksheet = course.file(
        "worksheet.csv",
        "Identifier,Full name,Status,Grade,Maximum Grade,Last modified (submission)\n"
        'Participant 41,Dee Sample,Submitted for grading,,7.00,"1 March 2020, 9:00 AM"\n',
    )
    for _ in range(2):  # as the release stored it, and once its zip has been graded again
        course.must("export", "hw", "--into", worksheet, "--auto-only")
        assert "Submitted for grading,7,7.00" in worksheet.read_text()
        course.must("grade", "hw", "moodle.zip")
    assert course.rows()["Dee_Sample_41"]["note"] == "to mark by hand: why"


def test_a_work_folder_keeps_its_answers_and_gets_corrections(unpack):
    work = unpack("work_folder")
    worked = work / "assignments/01-memory/01-memory.ipynb"
    before = worked.read_bytes()
    assert shardlab(["start", str(work), "--no-open"]) == 0
    [backup] = work.glob("backups/*/assignments/01-memory/01-memory.ipynb")
    assert backup.read_bytes() == before
    blank = (material_root() / "release/01-memory/01-memory.ipynb").read_bytes()
    then, now, new = (
        {cell["id"]: "".join(cell["source"]) for cell in json.loads(file)["cells"]}
        for file in (before, worked.read_bytes(), blank)
    )
    assert "has been updated" in now.pop("shardlab-update")
    assert now == new | {name: then[name] for name in ("take_shard", "gather_full")}
    untouched = "08-activations/08-activations.ipynb"
    today = (material_root() / "release" / untouched).read_bytes()
    updated = (work / "assignments" / untouched).read_bytes()
    assert json.loads(updated)["cells"] == json.loads(today)["cells"]
    assert re.search("(checks not run yet|passed): take_shard, gather_full", str(progress(work)))


@pytest.mark.parametrize("is_newer", [True, False])
def test_other_work_in_submitted_replaces_a_released_result_only_if_it_came_later(
    course, no_sandbox, is_newer
):
    # A release that keeps attempts knows new work by its contents, and needs no file's time.
    counts = is_newer or (course.root / "autograded/.shardgrade").exists()
    course.submit("bob", course.work())
    graded = time.time() + (-60 if is_newer else 60)
    os.utime(course.root / "autograded/bob/hw/shardgrade.json", (graded, graded))
    shutil.rmtree(course.root / "submitted/flagged")  # it would end this process
    assert course.grade()["bob"]["auto_score"] == ("7" if counts else "3")
    assert "2. received" in course.must("history", "hw", "bob").out
