"""A worksheet's time goes to the upload that it is about, and a missing upload is never silent."""

import csv
import os
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from tiny_course import FULL, PARTLY, WRONG, write_tree

HEADER = "Identifier,Full name,Username,Status,Grade,Maximum Grade,Last modified (submission)"
FILE = "Ann Lee_4_assignsubmission_file/hw.ipynb"


@pytest.fixture
def course(course):
    course.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    course.configure("c.Shardgrade.lms_timezone = 'Europe/Berlin'")
    course.must("due", "hw", "2025-03-10 12:00 Europe/Berlin")
    return course


def worksheet(course, day, *more):
    row = f'Participant 4,Ann Lee,al,Submitted for grading,,7.00,"{day} March 2025, 9:00 AM"'
    return course.file("worksheet.csv", "\n".join([HEADER, row, *more]))


def fill(course, day, *more):
    path = worksheet(course, day, *more)
    said = course.run("export", "hw", "--into", path, "--auto-only").out
    return next(csv.DictReader(path.read_text().splitlines()))["Grade"], said


def download(course, day, work, kind="zip"):
    if kind == "folder":
        folder = write_tree(course.root.parent / f"day{day}", {FILE: work})
        os.utime(folder / FILE, (datetime(2025, 3, day, 18).timestamp(),) * 2)
        return folder
    date = (2025, 3, day, 18, 0, 0) if kind == "zip" else (1980, 1, 1, 0, 0, 0)
    path = course.download({FILE: work}, f"{day}.zip", date)
    saved = datetime(2025, 3, day, 18, tzinfo=ZoneInfo("Europe/Berlin"))
    os.utime(path, (saved.timestamp(),) * 2)
    return path


def early(course):
    return course.work(mean=WRONG["mean"])


@pytest.mark.parametrize("kind", ["zip", "folder", "zip with no dates"])
def test_a_resubmissions_time_waits_for_the_resubmission(course, kind):
    course.must("roster", worksheet(course, 10))
    course.grade(download(course, 10, early(course), kind))
    mark, said = fill(course, 12)
    assert mark == "" and "has a later upload, at 2025-03-12 09:00 CET" in said
    assert course.rows()["al"]["score"] == str(PARTLY)
    course.grade(download(course, 13, course.work(), kind))
    mark, said = fill(course, 12)
    assert mark == "" and "attempt 2 is late, but attempt 1 was on time" in said
    course.must("pick", "hw", "al", 1)
    course.grade()
    assert fill(course, 12)[0] == str(PARTLY)


def test_a_newer_download_of_the_same_files_releases_the_mark(course):
    course.roster("id,name", "al,Ann Lee")
    course.grade(download(course, 8, course.work()))
    assert "has a later upload" in fill(course, 9)[1]
    course.grade(download(course, 11, course.work()))
    assert fill(course, 9)[0] == str(FULL)


def test_an_old_worksheet_does_not_make_a_later_upload_on_time(course):
    course.roster("id,name", "al,Ann Lee")
    course.grade(download(course, 10, early(course)))
    course.grade(download(course, 13, course.work()))
    mark, said = fill(course, 10)
    assert mark == "" and "is that of an earlier upload" in said


def test_a_due_date_that_is_set_after_grading_asks_for_the_missing_time(course):
    course.set_due(None)
    course.roster("id,name", "al,Ann Lee")
    course.grade(download(course, 10, early(course)))
    course.grade(download(course, 13, course.work()))
    assert fill(course, 10)[0] == str(FULL)
    course.set_due("2025-03-10 11:00:00")  # as formgrader does
    assert "is that of an earlier upload" in course.rows()["al"]["note"]


def test_a_return_to_earlier_files_is_not_passed_over(course):
    course.roster("id,name", "al,Ann Lee")
    for day, work in (7, course.work()), (8, early(course)), (9, course.work()):
        rows = course.grade(download(course, day, work))
    assert "which of attempts 1 and 2" in rows["al"]["note"]


@pytest.mark.parametrize("command", ["roster", "export"])
def test_a_submission_that_is_in_no_zip_is_not_missing(course, command):
    course.add_assignment("hw2")
    course.roster("id,name", "al,Ann Lee", "bl,Bo Li", "cp,Cy Poe")
    course.must("grade", "hw2", course.file("al.ipynb", course.work()))
    course.grade(download(course, 10, course.work()))
    rows = [
        "Participant 5,Bo Li,bl,Submitted for grading,,7.00,-",
        "Participant 6,Cy Poe,cp,No submission,,7.00,-",
    ]
    if command == "roster":
        course.must("roster", worksheet(course, 10, *rows))
    else:
        said = fill(course, 10, *rows)[1]
        assert "new download):\n  Bo Li\n" in said and "no submission:\n  Cy Poe\n" in said
    term = course.term()
    assert [term[s]["hw"] for s in ("bl", "cp")] == ["not graded", "missing"]
    assert "not in any zip" in term["bl"]["note"] and term["bl"]["hw2"] == "missing"
    course.grade(course.download({"Bo Li_5_assignsubmission_file/hw.ipynb": course.work()}))
    assert "not in any zip" not in course.term()["bl"]["note"]
