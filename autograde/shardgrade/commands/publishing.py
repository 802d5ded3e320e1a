"""The commands that send marks and feedback out."""

import itertools
import os
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from shardcore.files import write_files
from shardcore.notebooks.template import Assignment, Role
from shardgrade.assignment import load_assignment, load_assignments, require_gradable
from shardgrade.commands.records import Records, changing, reading
from shardgrade.commands.terminal import say, say_list, short_path
from shardgrade.course import Course
from shardgrade.errors import ShardgradeError
from shardgrade.ownership.waiting import waiting_students
from shardgrade.people.person import Person
from shardgrade.publish.export import export_csv, term_csv
from shardgrade.publish.feedback import Recipient, feedback_zip, write_feedback
from shardgrade.publish.filling import Filled, LmsSheet
from shardgrade.publish.gradescope import autograder_zip, container_size
from shardgrade.publish.rows import Identities
from shardgrade.record.attempts import Attempts
from shardgrade.record.counting import Counting, read_counting
from shardgrade.record.gradebook import open_gradebook
from shardgrade.record.result import Result, number
from shardgrade.record.roster import Roster
from shardgrade.record.stored import records_folder
from shardgrade.record.worksheets import UNREADABLE_TIMES, Worksheets, unreadable_times


def feedback(course: Course, options: Namespace) -> int:
    with reading(course, options.assignment) as records:
        assignment = records.assignment
        counting = _counting(course, assignment, options)
        results = _results(records, counting)
        recipients = _recipients(records, results)
    pages = write_feedback(course, assignment, counting, recipients)
    say(f"Wrote {short_path(pages[0])}" + (f" and {len(pages) - 1} more." if pages[1:] else ""))
    if explained := [each.cell.name for each in counting.to_explain]:
        say(f"The pages show the model answer and marking guide of: {', '.join(explained)}.")
    if options.zip:
        data, left_out = feedback_zip(course, assignment, counting, recipients)
        write_files({options.zip: data})
        say(f"Wrote {options.zip}, for your LMS's bulk upload.")
        say_list("Not in the zip, so send these pages yourself", left_out)
    if unfinished := sum(bool(each.unfinished) and not each.held for each in results):
        command = records.command("export", *["--auto-only"] * options.auto_only)
        verb = "is" if unfinished == 1 else "are"
        say(f"{unfinished} of the marks {verb} not final. To see why, run: {command}")
    return 0


def _recipients(records: Records, results: Sequence[Result]) -> list[Recipient]:
    claims, recipients = records.claims(), []
    for result in results:
        claim, which = claims.by_student.get(result.student), ""
        attempts = claim.attempts if claim else []
        counted = next((each for each in attempts if each.id == result.receipt.attempt), None)
        if claim and counted and len(attempts) > 1 and not result.receipt.is_doubtful:
            which = f"attempt {claim.number_of(counted)} of {len(attempts)}"
            if time := counted.handed_in:
                which += f", handed in at {records.show_time(time)}"
            else:
                which += f", which reached your instructor by {records.show_time(counted.received)}"
        # What came from a classmate's account is no way back to this student.
        own = [each for each in attempts if not claims.owners[each.sender.key].is_reassigned]
        recipients.append(Recipient(result, sorted(own, key=lambda a: a is counted), which))
    return recipients


def export(course: Course, options: Namespace) -> int:
    if options.into:
        return _export_into(course, options)
    if options.column or options.out_of:
        raise ShardgradeError("--column and --out-of can be used only with --into FILE.")
    with reading(course, options.assignment) as records:
        name, counting = records.assignment.name, _counting(course, records.assignment, options)
        _print_csv(export_csv(name, counting.max_score, _results(records, counting)))
    return 0


def _export_into(course: Course, options: Namespace) -> int:
    path, assignment = options.into, load_assignment(course, options.assignment)
    counting = _counting(course, assignment, options)
    sheet = LmsSheet(path, assignment.name, counting.max_score, options.column, options.out_of)
    is_worksheet = any(each.handed_in or each.has_status for each in sheet.entries)
    if is_worksheet:
        with changing(course, assignment) as records:  # its times may change a late penalty
            Worksheets(course).read(path, sheet.entries, assignment.name)
            records.claims().apply()
            records.report_changes()
    with reading(course, assignment.name) as records:
        results, roster = _results(records, counting), records.roster
        identities = Identities(roster.enrolled, roster.provisional, records.claims().lms_senders())
    filled = sheet.fill(results, identities)
    if filled.count and filled.data != (original := path.read_bytes()):
        backups = (path.with_name(f"{path.name}.{n}.bak") for n in itertools.count(1))
        backup = next(each for each in backups if not each.exists())
        downloaded = path.stat()
        write_files({backup: original, path: filled.data})
        if is_worksheet:  # its date says how fresh its times are
            for each in backup, path:
                os.utime(each, ns=(downloaded.st_atime_ns, downloaded.st_mtime_ns))
        say(f"A backup of the original file is in {backup}.")
    _say_what_was_filled(sheet, filled)
    say_list(
        "Totals that you gave by hand, which were scaled to the maximum that now counts",
        (f"{r.student}: {r.total_as_given}" for r in results if r.total_as_given),
    )
    say_list("Flagged", (f"{r.student}: {'; '.join(r.flags)}" for r in results if r.flags))
    return 0 if filled.count else 1


def _say_what_was_filled(sheet: LmsSheet, filled: Filled) -> None:
    marks = "1 mark is" if filled.count == 1 else f"{filled.count} marks are"
    say(f"{marks} in the column {sheet.title!r} of {sheet.format}.")
    if sheet.column.is_new and filled.count:
        say("That column is new. When you import the file, Canvas offers to make it an assignment.")
    if sheet.scale != 1:
        ours, theirs = number(sheet.our_maximum), number(sheet.maximum)
        say(f"The marks are scaled from a maximum of {ours} to {theirs}.")
    if filled.partial:
        say("")
        say("Check in Canvas that this assignment is graded in points. The file does not say.")
        say_list(
            "If it is Complete/Incomplete, Canvas imports these partial marks as complete",
            filled.partial,
        )
    say_list("Marks that replaced a different mark in the file", filled.changed)
    say_list("Written, although above the column's maximum", filled.above_maximum)
    say_list("Written, although Moodle has only a draft", filled.drafts)
    say_list("Not written, because no row clearly matches the student", filled.unmatched)
    say_list("Not written", filled.left)
    say_list(
        "Submitted in Moodle, but with no graded work (grade a new download)", filled.not_graded
    )
    say_list("Rows with no submission", filled.absent)
    say_list(UNREADABLE_TIMES, unreadable_times(sheet.entries))


def term(course: Course, options: Namespace) -> int:
    names = course.assignments() or [each.name for each in load_assignments(course)]
    results: dict[str, dict[str, Result]] = {name: {} for name in names}
    waiting = {}
    with open_gradebook(course) as book:
        for name in names:
            if book.assignment_submissions(name) or (records_folder(course) / name).exists():
                records = Records(course, book, load_assignment(course, name))
                counting = read_counting(course, records.assignment, options.auto_only)
                found, waiting[name] = records.to_publish(counting)
                results[name] = {each.student: each for each in found}
            else:
                waiting[name] = waiting_students(course, name, Attempts(course, name), [])
        roster = Roster(course, book)
    people = dict.fromkeys(roster.provisional, Person()) | roster.enrolled
    for excluded in course.excluded:
        people.pop(excluded, None)
    _print_csv(term_csv(results, waiting, people))
    return 0


def report(course: Course, options: Namespace) -> int:
    from shardgrade.publish.report import write_report  # it imports numpy, which is slow

    with reading(course, options.assignment) as records:
        assignment, counting = records.assignment, records.counting
        results = _results(records, counting)
    path = options.output or _beside_results(course, f"{assignment.name}-report.html")
    write_report(course, assignment, counting, results, path)
    say(f"Wrote {short_path(path)}")
    return 0


def gradescope(course: Course, options: Namespace) -> int:
    assignment = load_assignment(course, options.assignment)
    require_gradable(assignment)
    path = options.output or _beside_results(course, f"{assignment.name}-gradescope.zip")
    write_files({path: autograder_zip(course, assignment)})
    points = sum(
        cell.points or 0 for each in assignment.templates for cell in each.having(Role.TEST)
    )
    say(
        f"Wrote {short_path(path)}. In Gradescope, set the autograder's points to {number(points)}."
    )
    say(f"Choose the container with {container_size(course)} GB of memory.")
    return 0


def _counting(course: Course, assignment: Assignment, options: Namespace) -> Counting:
    counting = read_counting(course, assignment, options.auto_only)
    if options.auto_only and not counting.max_score:
        raise ShardgradeError(f"{assignment.name} has no automatic marks. Leave out --auto-only.")
    return counting


def _results(records: Records, counting: Counting) -> list[Result]:
    results, waiting = records.to_publish(counting)
    grade = records.command("grade")
    if not results:
        raise ShardgradeError(f"Nothing is graded yet. First run: {grade}")
    by_note = defaultdict(list)
    for student in sorted(waiting.keys() - {each.student for each in results}):
        by_note[waiting[student]].append(student)
    for note, students in by_note.items():
        say(f"The work of {', '.join(students)} has no mark: {note}", to_stderr=True)
    return results


def _print_csv(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def _beside_results(course: Course, name: str) -> Path:
    return course.root / course.layout.autograded_directory / name
