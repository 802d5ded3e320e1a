"""Whatever an LMS would name oddly, or skip on import, is handled or listed."""

import csv

import pytest
from tiny_course import FULL, WRONG

from shardgrade.lms import canvas
from shardgrade.lms.interface import Clues
from shardgrade.people.person import Person

WORKSHEET = (
    "Identifier,Full name,Status,Grade,Maximum Grade,Grade can be changed,"
    "Last modified (submission)"
)
GERMAN = "ID,Name,Status,Bewertung,Bestwertung,Bewertung kann geändert werden,Zuletzt geändert"
CANVAS = "Student,ID,SIS Login ID,Memory lab (8)\n  Points Possible,,,9\nAnn Lee,101,al,\n"


def moodle(course, works, name="class.zip"):
    files = {f"{who}_assignsubmission_file/hw.ipynb": work for who, work in works.items()}
    return course.download(files, name)


def fill(course, *lines, options=()):
    path = course.file("sheet.csv", "\n".join(lines))
    ran = course.run("export", "hw", "--into", path, *options)
    return ran.out + ran.err, [row[3] for row in csv.reader(path.read_text().splitlines())][1:]


@pytest.mark.parametrize(
    ("file", "roster", "expected"),
    [
        ("team_1_5001_90001_hw.ipynb", [], ("team_1", "5001", "hw.ipynb")),
        ("team_1_LATE_5001_90001_hw.ipynb", [], ("team_1", "5001", "hw.ipynb")),
        ("lab2_group3_5001_90001_hw.ipynb", [], ("lab2_group3", "5001", "hw.ipynb")),
        ("team_1_5001_text.html", [], ("team_1", "5001", "text.html")),
        ("leeann_12_900_01_memory.ipynb", [], ("leeann", "12", "01_memory.ipynb")),
        ("leeann_5001_90001_2026_hw.ipynb", [], ("leeann", "5001", "2026_hw.ipynb")),
        ("leeann_12_900_2026_hw.ipynb", [("12", "")], ("leeann", "12", "2026_hw.ipynb")),
        ("cs_2026_7_9_hw.ipynb", [("7", "CS_2026")], ("cs_2026", "7", "hw.ipynb")),
        ("team_1_7_9_hw.ipynb", [("1", ""), ("7", "Team_1")], ("team_1", "7", "hw.ipynb")),
    ],
)
def test_a_number_in_a_canvas_groups_name_is_not_a_user(file, roster, expected):
    people = [Person(user_number=("canvas", number), team=team) for number, team in roster]
    upload = canvas.read_download([file], Clues(str, people))[file]
    assert (upload.sender.name, upload.sender.number, upload.file) == expected


def test_a_canvas_column_is_never_added_or_taken_for_points_in_silence(course):
    course.grade(course.file("leeann_101_5_hw.ipynb", course.work()))
    course.mark("leeann_101", 1)
    said, marks = fill(course, CANVAS, options=["--column", "Memroy lab"])
    assert "Did you mean 'Memory lab'" in said and marks == ["9", ""]
    assert "That column is new" in fill(course, CANVAS, options=["--column", "Extra"])[0]
    assert "does not import" in fill(course, CANVAS, options=["--column", "ID", "--out-of", "9"])[0]
    for other_mark, is_listed in ("9.00", True), ("4.50", False):
        sheet = f"{CANVAS}Bo Li,102,bl,{other_mark}"
        said, _ = fill(course, sheet, options=["--column", "Memory lab"])
        assert ("marks as complete:\n  Ann Lee: 8" in said) == is_listed


@pytest.mark.parametrize(
    ("header", "word", "no", "draft"),
    [
        (WORKSHEET, "Participant ", "No", "Draft (not submitted)"),
        (GERMAN, "Teilnehmer/in", "Nein", "Entwurf (nicht abgegeben)"),
    ],
)
def test_moodles_locked_rows_drafts_and_marks_above_its_maximum_are_listed(
    course, header, word, no, draft
):
    names = ["Ann Lee_1", "Bo Li_2", "Cy Poe_3"]
    for student in course.grade(moodle(course, dict.fromkeys(names, course.work()))):
        course.mark(student, 2, extra=1 if student.startswith("Cy") else None)
    rows = [f"1,Ann Lee,,,9.00,{no},-", f"2,Bo Li,{draft},,9.00,,-", "3,Cy Poe,,,9.00,,-"]
    said, marks = fill(course, header, *(word + row for row in rows))
    assert marks == ["", "9", ""] and "1 mark is" in said
    assert "Ann Lee: Moodle has locked" in said and "Cy Poe: Moodle would skip" in said
    assert "only a draft:\n  Bo Li" in said and "draft" in course.rows()["Bo_Li_2"]["note"]


def test_the_members_of_moodles_default_group_share_its_folder(course):
    rows = "Participant 1,Ann Lee,Default group", "Participant 2,Bo Li,Default group"
    course.roster("Identifier,Full name,Group", *rows)
    course.grade(moodle(course, {"Default group": course.work()}))
    assert course.scores() == {"Ann_Lee": FULL, "Bo_Li": FULL}


@pytest.mark.parametrize("worksheet_first", [True, False])
def test_a_worksheet_gives_an_upload_its_time_and_shows_a_newer_one(course, worksheet_first):
    course.configure("c.Shardgrade.lms_timezone = 'America/Chicago'")
    course.must("due", "hw", "2024-10-07 12:00")
    course.roster("id,name", "al,Ann Lee")
    row = 'Participant 1,Ann Lee,Submitted,,9,Yes,"{}"'.format
    steps = [
        lambda: course.roster(WORKSHEET, row("Monday, 7 October 2024, 9:30 AM")),
        lambda: course.grade(moodle(course, {"Ann Lee_1": course.work()})),
    ]
    for step in steps if worksheet_first else reversed(steps):
        step()
    course.mark("al", 2)
    assert course.rows()["al"]["note"] == "late by 2 h 30 min"

    attempts = course.root / "autograded/.shardgrade/hw/attempts.json"
    received = attempts.read_text().partition('"received": "')[2][:4]
    attempts.write_text(attempts.read_text().replace(f'"{received}-', '"2025-'))
    said, marks = fill(course, WORKSHEET, row("Friday, 2 January 2026, 9:30 AM"))
    assert "has a later upload, at 2026-01-02 09:30 CST" in said and marks == [""]


def test_an_email_keeps_the_row_of_its_students_download_and_namesakes_are_told_apart(course):
    course.add_assignment("hw2")
    course.must("grade", "hw2", moodle(course, {"Bo Li_77": course.work()}))
    course.grade(moodle(course, {"Ann Lee_2": course.work(WRONG)}))
    for student in "Ann_Lee_2", "Bo_Li_77":
        course.grade(course.file("mail.ipynb", course.work()), "--student", student)
        course.mark(student, 1)
    names = "1,Ann Lee", "2,Ann Lee", "3,Bo Li"
    said, marks = fill(course, WORKSHEET, *(f"Participant {name},,,9,Yes,-" for name in names))
    assert marks == ["", "8", "8"] and "no submission:\n  Ann Lee (1)" in said


@pytest.mark.parametrize("is_real", [True, False])
def test_canvass_test_student_is_listed_and_not_graded(course, is_real):
    course.roster("id,name,lms_user_id", "al,Ann Lee,101", *["ts,Test Student,77"] * is_real)
    files = dict.fromkeys(["leeann_101_5_hw.ipynb", "studenttest_77_6_hw.ipynb"], course.work())
    said = course.must("grade", "hw", course.download(files)).out
    assert ("Canvas's Test Student" in said) != is_real
    assert list(course.term()) == list(course.scores()) == ["al", *["ts"] * is_real]


def test_the_default_groups_name_has_no_underscore(course):
    course.roster("id,team", "al,Default group", "bl,Default group")
    said = course.must("grade", "hw", moodle(course, {"Default group_": course.work()})).out
    assert "Default group: al, bl" in said
