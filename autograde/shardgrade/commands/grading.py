"""`build` and `grade`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

from shardcore.errors import CommandError
from shardcore.notebooks.template import Assignment
from shardcore.wording import counted, some_of
from shardgrade import build as building
from shardgrade.assignment import (
    load_assignment,
    load_assignments,
    require_editable,
    require_gradable,
)
from shardgrade.commands.records import Records, changing
from shardgrade.commands.taking_in import no_submissions, take_in
from shardgrade.commands.terminal import say, say_list, short_path
from shardgrade.course import Course
from shardgrade.grading import Grader, Tally
from shardgrade.ownership import unkept
from shardgrade.ownership.claims import Claims
from shardgrade.record.attempts import Attempt
from shardgrade.record.gradebook import open_gradebook, register
from shardgrade.record.receipt import PENDING
from shardgrade.record.result import Result, Status, number
from shardgrade.record.writer import Claim, ResultWriter
from shardgrade.settings import read_settings


def build(course: Course, options: Namespace) -> int:
    assignments = load_assignments(course, options.assignments)
    for assignment in assignments:
        require_editable(assignment)
        unmarked = assignment.files.keys() - assignment.solved.keys()
        for name in sorted(assignment.editable & unmarked):
            say(
                f"Students get {assignment.name}/{name} exactly as it is in source/. If it holds "
                "a solution, put solution markers around it, as in a notebook."
            )
    orphans = [] if options.assignments else building.orphans(course)
    for folder in orphans:
        say(f"{short_path(folder)} has no source. Delete it if you removed that assignment.")
    if options.check:
        stale = building.differences(course, assignments)
        for path in stale:
            say(f"{short_path(path)} is out of date. Run: shardgrade build")
        if stale or orphans:
            return 1
    else:
        with course.lock(), open_gradebook(course) as book:
            for assignment in assignments:
                register(book, assignment, options.discard_marks)
            for path in building.build(course, assignments):
                say(f"{'Wrote' if path.exists() else 'Removed'} {short_path(path)}")
    say(f"The release is up to date: {', '.join(each.name for each in assignments)}.")
    return 0


def grade(course: Course, options: Namespace) -> int:
    assignment = load_assignment(course, options.assignment)
    require_gradable(assignment)
    if options.no_isolation:
        say(
            "Running without isolation: submissions can read and change your files.", to_stderr=True
        )
    with changing(course, assignment, options.discard_marks) as records:
        known = len(records.attempts.all)
        taken = take_in(records, options)
        received = taken.attempts
        claims = _work_out_claims(records, received, options)
        if not claims.by_student:
            say_list("Not graded", taken.left_out)
            raise no_submissions(course.folder("submitted", assignment.name, "<student>"))
        claims.apply()

        writer = ResultWriter(course, records.book, assignment)
        wanted = _claims_to_grade(claims, received, writer) if options.path else claims.by_student
        grader = Grader(assignment, records.attempts, writer, options.pool)
        try:
            check_solution = read_settings(course.config).check_solution
            tally = grader.grade(wanted.values(), options.force, check_solution)
            results = [each for each in records.log() if each.student in wanted]
        except CommandError:
            records.report_changes()
            raise
        _summarise(assignment, results, tally)
        _say_times(records, results, options)
        news = received if options.path else records.attempts.all[known:]
        _say_what_counts(records, list(wanted.values()), news)
        say_list(
            "Handed in by only one member of a team",
            (question for student, question in claims.questions.items() if student in wanted),
        )
        say_list("Not graded", [*taken.left_out, *_excluded(claims, received)])
        records.print_changes()
    _say_what_is_next(records, results)
    return 1 if tally.faults else 0


def _work_out_claims(records: Records, received: Sequence[Attempt], options: Namespace) -> Claims:
    claims, attempts, is_changed = records.claims(), records.attempts, False
    for claim in claims.by_student.values():
        is_changed |= unkept.preserve(
            records.course, records.assignment, attempts, claim, options.path
        )
        if options.at and received[0].id in [each.id for each in claim.attempts]:
            # The same files may have come another way too.
            for attempt in (each for each in claim.attempts if each.digest == received[0].digest):
                attempts.set_time(attempt, options.at)
            is_changed = True
    return records.claims() if is_changed else claims


def _excluded(claims: Claims, received: Sequence[Attempt]) -> list[str]:
    named = claims.owners_of(received)
    reason = "this student is excluded by c.CourseDirectory.student_id_exclude"
    return [f"{student}: {reason}" for student in sorted(named - claims.by_student.keys())]


def _claims_to_grade(
    claims: Claims, received: Sequence[Attempt], writer: ResultWriter
) -> dict[str, Claim]:
    """Those whose work is in this download, and any who are waiting from before."""
    named = claims.owners_of(received)
    return {
        student: claim
        for student, claim in claims.by_student.items()
        if student in named or ((receipt := writer.receipt(student)) and receipt.held == PENDING)
    }


def _summarise(assignment: Assignment, results: Sequence[Result], tally: Tally) -> None:
    counts = Counter(each.status for each in results)
    summary = ", ".join(f"{counts[status]} {status}" for status in Status)
    skipped = f" ({tally.unchanged} unchanged, and not run again)" if tally.unchanged else ""
    say(f"{assignment.name}: {summary}{skipped}.")
    if tally.retried:
        runs = counted(tally.retried, "submission")
        say(f"A fault of this machine disturbed {runs}, which ran again one at a time.")
    for status in (Status.HELD, Status.FLAGGED):
        listed = [each for each in results if each.status is status]
        say_list(
            status.title(), (f"{r.student}: {r.held or '; '.join(r.concerns)}" for r in listed)
        )


def _say_times(records: Records, results: Sequence[Result], options: Namespace) -> None:
    due = records.book.find_assignment(records.assignment.name).duedate
    if due or options.at:
        say("")
    if due:
        say(f"The due date is {records.show_time(due)}.")
    if options.at:
        say(f"This work counts as handed in at {records.show_time(options.at)}.")
    late = [each for each in results if each.lateness.late_by or each.lateness.in_lms]
    say_list("Late", (f"{each.student}: {each.lateness}" for each in late))
    if untimed := [each.student for each in results if each.lateness.is_unknown]:
        say("")
        some = f"{counted(len(untimed), 'submission')} ({some_of(untimed)})"
        say(f"The hand-in time of {some} is unknown, so no late penalty has been given.")
        say("To set a submission's time, grade its file with --at TIME.")
        say("For Moodle, give `shardgrade roster` a worksheet that is newer than the zip.")


def _say_what_counts(
    records: Records, claims: Sequence[Claim], received: Sequence[Attempt]
) -> None:
    ids = {each.id for each in received}
    teams = {claim.sender.name: claim.team for claim in claims if claim.team}
    say_list("Teams", (f"{team}: {', '.join(members)}" for team, members in teams.items()))
    passed_over = []
    for claim in claims:
        if not claim.attempt or claim.doubt:
            continue
        others = [a for a in claim.attempts if a.id in ids and a.content != claim.attempt.content]
        if others:
            numbers = " and ".join(str(claim.number_of(each)) for each in others)
            counts = claim.number_of(claim.attempt)
            passed_over.append(f"{claim.student}: attempt {counts} counts, not attempt {numbers}")
    history = records.command("history", "STUDENT")
    say_list(f"Attempts that are stored but do not count (see {history})", passed_over)
    say_list(
        "Not regraded, because an older shardgrade did not store the files (grade the zip again)",
        (claim.student for claim in claims if not claim.attempt),
    )


def _say_what_is_next(records: Records, results: Sequence[Result]) -> None:
    say("")
    if len(results) == 1 and not results[0].held:
        maximum = number(records.counting.max_score)
        say(f"{results[0].student}: {number(results[0].score)} / {maximum}")
    if unmarked := sum(each.awaits_marking for each in results):
        waiting = counted(unmarked, "submission")
        say(f"To mark the written answers of {waiting}, run: {records.command('review')}")
    records.say_how_to_publish()
