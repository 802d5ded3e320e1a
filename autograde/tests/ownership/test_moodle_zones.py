"""Moodle dates a zip in the site's time zone, and a worksheet's times in the teacher's."""

import csv
import json
import os
import shutil
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from tiny_course import FULL, PARTLY, WRONG, write_tree

HEADER = "Identifier,Full name,Username,Status,Grade,Maximum Grade,Last modified (submission)"
FILE = "Ann Lee_4_assignsubmission_file/hw.ipynb"
TEACHER, EAST, WEST = "Europe/Berlin", "Asia/Tokyo", "America/Chicago"
UNKNOWN_ZONE = "c.Shardgrade.moodle_site_timezone"


@pytest.fixture
def course(course):
    course.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
    course.configure(f"c.Shardgrade.lms_timezone = {TEACHER!r}")
    course.must("due", "hw", f"2025-03-10 12:00 {TEACHER}")
    course.roster("id,name", "al,Ann Lee")
    return course


def at(hour):
    """On the teacher's clock. The work is due at hour 12."""
    return datetime(2025, 3, 10, tzinfo=ZoneInfo(TEACHER)) + timedelta(hours=hour)


def download(course, work, hour, site, is_copy=False):
    """A browser saves the file as Moodle makes it. A copy has the date of copying."""
    date = at(hour).astimezone(ZoneInfo(site)).timetuple()[:6]
    path = course.download({FILE: work}, f"{hour}.zip", date)
    if not is_copy:
        os.utime(path, (at(hour).timestamp() + 5,) * 2)
    return path


def worksheet(course, time):
    row = f'Participant 4,Ann Lee,al,Submitted for grading,,7.00,"{time:%A, %d %B %Y, %I:%M %p}"'
    return course.file("worksheet.csv", f"{HEADER}\n{row}")


def fill(course, hour):
    path = worksheet(course, at(hour))
    said = course.run("export", "hw", "--into", path, "--auto-only").out
    return next(csv.DictReader(path.read_text().splitlines()))["Grade"], said


def in_term(course):
    return next(csv.DictReader(course.must("term", "--auto-only").out.splitlines()))["hw"]


def partly_right(course):
    return course.work(mean=WRONG["mean"])


def set_site(course, site):
    course.configure(f"{UNKNOWN_ZONE} = {site!r}")


@pytest.mark.parametrize("is_copy", [False, True])
@pytest.mark.parametrize("hour", [11, 13])
def test_a_site_to_the_east_does_not_hide_a_resubmission(course, hour, is_copy):
    course.grade(download(course, partly_right(course), 10, EAST, is_copy))
    mark, said = fill(course, hour)
    assert mark == "" and (UNKNOWN_ZONE if is_copy else "has a later upload") in said
    set_site(course, EAST)
    mark, said = fill(course, hour)
    assert mark == "" and "has a later upload" in said


def test_a_resubmission_that_is_after_the_zip_was_saved_gets_its_own_time(course):
    course.grade(download(course, partly_right(course), 10, EAST))
    course.grade(download(course, course.work(), 40, EAST))
    course.must("pick", "hw", "al", 2)
    assert fill(course, 13)[0] == "0"


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_site_to_the_west_does_not_make_a_late_upload_on_time(course, is_copy):
    course.grade(download(course, partly_right(course), 12, WEST, is_copy))
    course.grade(download(course, course.work(), 60, WEST, is_copy))
    mark, said = fill(course, 11)
    assert mark == "" and UNKNOWN_ZONE in said
    set_site(course, WEST)
    assert "is that of an earlier upload" in fill(course, 11)[1]
    assert "attempt 2 is late, but attempt 1 was on time" in fill(course, 30)[1]


@pytest.mark.parametrize("site", [TEACHER, EAST, WEST])
def test_naming_the_sites_zone_releases_the_mark(course, site):
    course.grade(download(course, course.work(), 12, site, is_copy=True))
    assert fill(course, 11)[0] == ""
    set_site(course, site)
    assert UNKNOWN_ZONE not in course.grade()["al"]["note"]
    assert fill(course, 11)[0] == str(FULL)


@pytest.mark.parametrize(("hour", "mark"), [(11.9, str(FULL)), (12.9, "0"), (13.1, "")])
def test_a_site_in_the_teachers_zone_needs_no_setting(course, hour, mark):
    path = download(course, course.work(), 13, TEACHER)
    course.grade(path)
    os.utime(path)  # to grade a copy later must not undo what the original showed
    course.grade(path)
    filled, said = fill(course, hour)
    assert filled == mark and UNKNOWN_ZONE not in said


@pytest.mark.parametrize("is_worksheet_first", [False, True])
def test_to_download_and_grade_on_one_laptop_needs_neither_setting(course, is_worksheet_first):
    course.configure("c.Shardgrade.lms_timezone = ''")
    now = datetime.now()
    course.must("due", "hw", (now + timedelta(hours=1)).astimezone().isoformat())
    sheet = worksheet(course, now - timedelta(minutes=2))
    if is_worksheet_first:
        course.must("roster", sheet)
    course.grade(course.download({FILE: course.work()}, date=now.timetuple()[:6]))
    course.must("export", "hw", "--into", sheet, "--auto-only")
    assert f"Submitted for grading,{FULL}," in sheet.read_text()


def test_a_download_that_the_browser_unpacked_needs_no_setting(course):
    now = datetime.now(ZoneInfo(TEACHER))
    folder = write_tree(course.root.parent / "unpacked", {FILE: course.work()})
    os.utime(folder / FILE, (now.replace(tzinfo=None).timestamp(),) * 2)
    course.grade(folder)
    course.must("roster", worksheet(course, now - timedelta(minutes=5)))
    note = course.rows()["al"]["note"]
    assert "late by" in note and UNKNOWN_ZONE not in note


@pytest.mark.parametrize("is_zipped_again", [False, True])
@pytest.mark.parametrize(
    "touched",
    [
        "Ann Lee_4_assignsubmission_file/.DS_Store",
        "Ann Lee_4_assignsubmission_file/.ipynb_checkpoints/hw-checkpoint.ipynb",
        "Bo Li_5_assignsubmission_file/hw.ipynb",
    ],
)
def test_to_look_through_an_unpacked_download_does_not_hide_a_resubmission(
    course, touched, is_zipped_again
):
    path = write_tree(course.root.parent / "unpacked", {FILE: partly_right(course)})
    os.utime(path / FILE, (at(10).replace(tzinfo=None).timestamp(),) * 2)
    write_tree(path, {touched: course.work()})
    course.grade(shutil.make_archive(path, "zip", path) if is_zipped_again else path)
    mark, said = fill(course, 40)
    assert mark == "" and "has a later upload" in said


def test_a_doubt_about_the_time_holds_a_mark_only_while_the_work_may_be_late(course):
    course.must("due", "hw", f"2025-03-20 12:00 {TEACHER}")
    course.grade(download(course, course.work(), 10, EAST, is_copy=True))
    course.must("pick", "hw", "al", 1)
    assert UNKNOWN_ZONE not in course.must("roster", worksheet(course, at(13))).out
    course.must("due", "hw", f"2025-03-10 12:00 {TEACHER}")
    assert UNKNOWN_ZONE in course.rows()["al"]["note"]
    assert UNKNOWN_ZONE in course.must("roster", worksheet(course, at(13))).out
    course.must("extend", "hw", "al", "--days", 1)
    assert fill(course, 13)[0] == str(FULL)


def test_an_upload_from_long_before_the_zip_is_in_it_whatever_the_zone(course):
    course.grade(download(course, course.work(), 40, WEST, is_copy=True))
    assert fill(course, 11)[0] == str(FULL)


def test_a_doubt_about_an_attempt_that_does_not_count_holds_nothing(course):
    course.grade(download(course, partly_right(course), -40, EAST, is_copy=True))
    assert fill(course, -41)[0] == ""
    course.grade(download(course, course.work(), 40, EAST, is_copy=True))
    assert fill(course, 11)[0] == str(FULL)


@pytest.mark.parametrize(("hour", "mark"), [(11, str(PARTLY)), (13, "")])
def test_a_picked_upload_is_not_penalised_for_what_may_be_another_uploads_time(course, hour, mark):
    course.grade(download(course, partly_right(course), 10, EAST, is_copy=True))
    course.must("pick", "hw", "al", 1)
    assert fill(course, hour)[0] == mark


def test_attempts_that_were_stored_without_the_zips_own_date_still_open(course):
    course.grade(download(course, course.work(), 40, TEACHER))
    path = course.root / "autograded/.shardgrade/hw/attempts.json"
    stored = json.loads(path.read_text())
    del stored["attempts"][0]["saved_at"]
    path.write_text(json.dumps(stored))
    assert fill(course, 11)[0] == str(FULL)


def test_a_worksheet_from_the_future_shows_that_the_teachers_zone_is_set_wrongly(course):
    ran = course.run("roster", worksheet(course, datetime.now(ZoneInfo(EAST))))
    assert ran.code and "in the future" in ran.err and "c.Shardgrade.lms_timezone" in ran.err
    assert not (course.root / "autograded/.shardgrade/worksheets.json").exists()


def test_the_sites_zone_cannot_be_set_without_the_teachers(course):
    course.configure("c.Shardgrade.lms_timezone = ''")
    set_site(course, EAST)
    ran = course.run("grade", "hw", download(course, course.work(), 10, EAST))
    assert ran.code and "but not lms_timezone" in ran.err


@pytest.mark.parametrize("first_download", [10, 12.2])
def test_a_late_upload_does_not_silently_replace_one_with_no_time(course, first_download):
    course.grade(download(course, partly_right(course), first_download, TEACHER))
    course.grade(download(course, course.work(), 20, TEACHER))
    mark, said = fill(course, 15)
    assert mark == "" and "attempt 1 has no time, and may have been on time" in said
    course.must("pick", "hw", "al", 1)
    course.grade()
    assert fill(course, 15)[0] == str(PARTLY)


@pytest.mark.parametrize("hours", [(10, 20), (20, 10)])
def test_files_that_were_downloaded_on_time_are_not_late_when_uploaded_again(course, hours):
    work = course.work()
    for hour in hours:
        course.grade(download(course, work, hour, TEACHER))
    assert fill(course, 15)[0] == str(FULL)


@pytest.mark.parametrize(("first_upload", "mark"), [(11, str(FULL)), (12.5, "0")])
def test_files_that_are_uploaded_again_keep_their_first_time(course, first_upload, mark):
    work = course.work()
    course.grade(download(course, work, 13, TEACHER))
    course.must("roster", worksheet(course, at(first_upload)))
    course.grade(download(course, work, 20, TEACHER))
    assert fill(course, 15)[0] == mark


def test_files_whose_first_upload_may_have_been_on_time_wait_for_a_decision(course):
    work = course.work()
    for hour in 13, 20:
        course.grade(download(course, work, hour, TEACHER))
    mark, said = fill(course, 15)
    assert mark == "" and "the same files were uploaded twice" in said
    course.must("pick", "hw", "al", 1)
    assert fill(course, 15)[0] == "0"


@pytest.mark.parametrize(("hour", "mark"), [(9, str(FULL)), (11, ""), (15, "")])
def test_a_folder_that_has_lost_moodles_dates_waits_for_the_zip(course, hour, mark):
    path = download(course, course.work(), 10, TEACHER)
    shutil.unpack_archive(path, folder := course.root.parent / "unpacked")
    course.grade(folder)
    filled, said = fill(course, hour)
    assert filled == "" and "lost the date of their download" in said
    course.grade(path)
    filled, said = fill(course, hour)
    assert filled == mark and ("has a later upload" in said) == (not mark)


def test_a_worksheet_that_shows_no_submission_gets_no_mark_for_an_upload(course):
    course.grade(download(course, course.work(), 20, TEACHER))
    path = course.file("old.csv", f"{HEADER}\nParticipant 4,Ann Lee,al,No submission,,7.00,-")
    said = course.run("export", "hw", "--into", path, "--auto-only").out
    assert "the worksheet shows no submission" in said and "No submission,," in path.read_text()
    assert in_term(course) == "not yet marked"
    course.must("pick", "hw", "al", 1)
    course.must("export", "hw", "--into", path, "--auto-only")
    assert f"No submission,{FULL}," in path.read_text()


@pytest.mark.parametrize("is_due_set_last", [False, True])
def test_a_due_date_in_another_zone_than_the_machines_asks_for_the_lms_zone(
    course, is_due_set_last
):
    far_west = "Pacific/Marquesas"  # where no test machine is
    due = "due", "hw", f"2025-03-10 12:00 {far_west}"
    course.configure("c.Shardgrade.lms_timezone = ''")
    if not is_due_set_last:
        course.must(*due)
    course.grade(download(course, course.work(), 80, TEACHER))
    course.must("roster", worksheet(course, at(13)))
    if is_due_set_last:
        course.must(*due)
    assert "set c.Shardgrade.lms_timezone" in course.rows()["al"]["note"]
    assert fill(course, 13)[0] == ""
    course.configure(f"c.Shardgrade.lms_timezone = {far_west!r}")
    assert fill(course, 13)[0] == "0"


def old_worksheet(course, uploaded, saved):
    path = worksheet(course, at(uploaded))
    os.utime(path, (at(saved).timestamp(),) * 2)
    return path


@pytest.mark.parametrize(
    ("saved", "zipped", "mark"), [(10, 11, str(FULL)), (13, 13.1, str(FULL)), (13, 30, "")]
)
def test_a_worksheet_from_before_the_zip_does_not_show_that_work_was_on_time(
    course, saved, zipped, mark
):
    course.grade(download(course, course.work(), zipped, TEACHER))
    path = old_worksheet(course, 9, saved)
    said = course.run("export", "hw", "--into", path, "--auto-only").out
    assert f"Submitted for grading,{mark}," in path.read_text()
    assert ("older than the zip" in said) == (not mark)
    assert path.stat().st_mtime == pytest.approx(at(saved).timestamp(), abs=1, rel=0)
    assert fill(course, 9)[0] == str(FULL)


def test_an_upload_that_was_on_time_and_is_in_no_zip_holds_the_late_penalty(course):
    course.must("roster", old_worksheet(course, 9, 10))
    course.grade(download(course, course.work(), 30, TEACHER))
    mark, said = fill(course, 20)
    assert mark == "" and "an earlier worksheet shows an upload that was on time" in said
    course.must("pick", "hw", "al", 1)
    assert fill(course, 20)[0] == "0"


@pytest.mark.parametrize(("saved", "mark"), [(1, str(FULL)), (11, "not yet marked")])
def test_no_submission_in_the_roster_counts_only_if_it_is_newer_than_the_zip(course, saved, mark):
    path = course.file("first.csv", f"{HEADER}\nParticipant 4,Ann Lee,al,No submission,,7.00,-")
    os.utime(path, (at(saved).timestamp(),) * 2)
    course.must("roster", path)
    course.grade(download(course, course.work(), 10, TEACHER))
    assert in_term(course) == mark


def test_a_team_that_removes_its_upload_waits_for_a_decision(course):
    def show_no_submission(hour):
        rows = ["Participant 4,Ann Lee,al,No submission,,7.00,-,Red"]
        rows.append("Participant 5,Bo Kim,bk,No submission,,7.00,-,Red")
        path = course.file("teams.csv", "\n".join([f"{HEADER},Group", *rows]))
        os.utime(path, (at(hour).timestamp(),) * 2)
        return course.must("roster", path, "--assignment", "hw").out

    show_no_submission(1)
    files = {"Red_7_assignsubmission_file/hw.ipynb": course.work()}
    path = course.download(files, date=at(10).timetuple()[:6])
    os.utime(path, (at(10).timestamp(),) * 2)
    course.grade(path)
    assert in_term(course) == str(FULL)
    assert show_no_submission(11).count("the worksheet shows no submission") == 2
    course.must("mark", "hw", "al", 0)
    assert in_term(course) == "0"


def test_roster_lists_a_late_upload_that_waits_for_a_pick(course):
    course.grade(download(course, partly_right(course), 10, TEACHER))
    course.must("roster", old_worksheet(course, 9, 10))
    course.grade(download(course, course.work(), 20, TEACHER))
    said = course.must("roster", old_worksheet(course, 15, 20)).out
    assert "attempt 2 is late" in said.partition("Waiting for your decision")[2]


@pytest.mark.parametrize(
    ("zipped", "penalty", "mark"),
    [(20, "zero", "not yet marked"), (10, "zero", str(FULL)), (20, "none", str(FULL))],
)
def test_work_with_no_time_waits_only_if_a_penalty_may_apply(course, zipped, penalty, mark):
    course.configure(f"c.LateSubmissionPlugin.penalty_method = {penalty!r}")
    course.grade(download(course, course.work(), zipped, TEACHER))
    assert in_term(course) == mark


@pytest.mark.parametrize("command", [("pick", "hw", "al", 1), ("extend", "hw", "al", "--days", 1)])
def test_a_pick_or_an_extension_releases_work_with_no_time(course, command):
    rows = course.grade(download(course, course.work(), 20, TEACHER))
    assert "no worksheet has given its time" in rows["al"]["note"]
    course.must(*command)
    assert in_term(course) == str(FULL)


@pytest.mark.parametrize("is_worksheet_first", [False, True])
@pytest.mark.parametrize(("saved", "mark"), [(13.1, str(FULL)), (10, "")])
def test_repeated_files_keep_a_time_only_from_a_worksheet_as_new_as_their_zip(
    course, is_worksheet_first, saved, mark
):
    work = course.work()
    steps = [
        ("grade", "hw", download(course, work, 13, TEACHER)),
        ("roster", old_worksheet(course, 9, saved)),
    ]
    for step in reversed(steps) if is_worksheet_first else steps:
        course.must(*step)
    course.grade(download(course, work, 20, TEACHER))
    filled, said = fill(course, 15)
    assert filled == mark and said.count("shardgrade pick") == (not mark)


def test_a_return_to_the_first_files_leaves_the_upload_between_them_late(course):
    first, second = partly_right(course), course.work()
    for work, uploaded in (first, 9), (second, 20), (first, 40):
        course.grade(download(course, work, uploaded + 2, TEACHER))
        course.must("roster", old_worksheet(course, uploaded, uploaded + 2))
    assert in_term(course) == "not yet marked"
    for number, mark in (2, 0), (1, PARTLY):
        course.must("pick", "hw", "al", number)
        course.grade()
        assert in_term(course) == str(mark)
