"""The instructor's decisions: who is in the class, whose work is whose, and what counts."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from shardcore.terminal import command_line
from shardgrade.assignment import load_assignment
from shardgrade.commands.records import Records, changing, reading
from shardgrade.commands.terminal import say, say_list, short_path
from shardgrade.course import Course
from shardgrade.errors import ShardgradeError
from shardgrade.lms.class_file import read_class_file
from shardgrade.ownership.claims import Claims
from shardgrade.people.directory import By
from shardgrade.people.names import name_key, student_id
from shardgrade.record.attempts import Total
from shardgrade.record.counting import read_counting
from shardgrade.record.gradebook import ensure_submission, open_gradebook
from shardgrade.record.history import History
from shardgrade.record.receipt import PENDING, read_receipt
from shardgrade.record.result import number
from shardgrade.record.roster import Roster
from shardgrade.record.worksheets import UNREADABLE_TIMES, Worksheets, unreadable_times
from shardgrade.record.writer import Claim
from shardgrade.times import in_utc


def roster(course: Course, options: Namespace) -> int:
    file = read_class_file(options.file)
    only = options.assignment and load_assignment(course, options.assignment).name
    with course.lock(), open_gradebook(course) as book:
        Worksheets(course).read(options.file, file.students, only)
        enrolment = Roster(course, book).enrol([each.person for each in file.students], only)
    added, known, left_out = enrolment.added, enrolment.known, enrolment.left_out
    say(f"Read {options.file} as {' and '.join(file.formats)}.")
    say(f"{len(added) + len(known)} students: {len(added)} new, {len(known)} already known.")
    say_list("New", (f"{each.id}: {each.name}".removesuffix(": ") for each in added))
    say_list("Changed names and email addresses", enrolment.changed)
    names = Counter(name_key(each.person.name) for each in file.students if not each.person.has_id)
    say_list(
        "Different students with the same name (assign their work with shardgrade match)",
        (f"{each.id}: {each.name}" for each in added if names[name_key(each.name)] > 1),
    )
    rows = [
        f"{e.row.describe()}: {left_out[e.person]}" for e in file.students if e.person in left_out
    ]
    say_list("Rows that were not used", [*rows, *file.unused])
    say_list(UNREADABLE_TIMES, unreadable_times(file.students))
    for name in course.assignments():
        if course.students("autograded", name):
            with changing(course, load_assignment(course, name)) as records:
                _match_again(records, anew=name == only)
    return 0


def _match_again(records: Records, anew: bool) -> None:
    name = records.assignment.name
    if anew:
        records.attempts.teams.clear()
    claims, directory = records.claims(), records.roster.directory(name)
    _apply(records, claims)
    kept = []
    for key, sender in claims.senders.items():
        found, students = directory.find(sender), claims.owners[key].students
        if found.by is By.TEAM and {each.id for each in found.people} != set(students):
            kept.append(f"{sender.name}: {', '.join(students)}")
    option = command_line("--assignment", name)
    say_list(f"{name} keeps the teams that it was graded with (to change them, add {option})", kept)


def _apply(records: Records, claims: Claims) -> None:
    name = records.assignment.name
    claims.apply()
    results = records.report_changes()
    say_list(
        f"Held in {name}", (f"{r.student}: {r.held}" for r in results if r.receipt.is_doubtful)
    )
    waiting = []
    for result in results:
        receipt, lateness = result.receipt, result.lateness
        is_about_time = lateness.late_by or lateness.is_unknown or receipt.time_doubt
        reasons = [*receipt.attempt_objections, *(result.objections if is_about_time else ())]
        waiting += [f"{result.student}: {each}" for each in dict.fromkeys(reasons)]
    say_list(f"Waiting for your decision in {name}", waiting)
    if any(each.held == PENDING for each in results):
        say(f"Some work must now be graded again. Run: {records.command('grade')}")


def match(course: Course, options: Namespace) -> int:
    with changing(course, load_assignment(course, options.assignment)) as records:
        claims = records.claims()
        keys = [key for key, owners in claims.owners.items() if owners.label == options.name]
        keys = keys or [k for k, sender in claims.senders.items() if sender.name == options.name]
        if len({claims.owners[key].label for key in keys}) != 1:
            raise ShardgradeError(
                f"{options.name!r} is not the name of exactly one submission of "
                f"{records.assignment.name}. Use the name under which `shardgrade grade` or "
                "`shardgrade history` lists the submission."
            )
        anybody = [] if records.roster.was_read else list(map(student_id, options.students))
        names = (records.student(each, [*anybody, options.name]) for each in options.students)
        students = list(dict.fromkeys(names))
        for key in keys:
            records.attempts.settled[key] = students
            was_unknown = claims.owners[key].doubt or claims.owners[key].is_stranger
            is_open = was_unknown or key in records.roster.settled
            if is_open and claims.senders[key].is_lasting and len(students) == 1:
                records.roster.settled[key] = students
        lasting = not records.roster.settled.keys().isdisjoint(keys) and len(students) == 1
        where = "every assignment" if lasting else records.assignment.name
        say(f"In {where}, the work of {options.name} belongs to {', '.join(students)}.")
        _apply(records, records.claims())
        if records.roster.settled:
            records.roster.save()
    return 0


def pick(course: Course, options: Namespace) -> int:
    with changing(course, load_assignment(course, options.assignment)) as records:
        claims = records.claims()
        claim = _claim_of(records, claims, options.student)
        if options.attempt == "latest":
            chosen = claim.attempt
        elif options.attempt in map(str, range(1, len(claim.attempts) + 1)):
            chosen = claim.attempts[int(options.attempt) - 1]
        else:
            raise ShardgradeError(
                f"{claim.student} has no attempt {options.attempt}. Give a number from 1 to "
                f"{len(claim.attempts)}, or the word latest. To list the attempts, run: "
                f"{records.command('history', claim.student)}"
            )
        students = claims.owners[chosen.sender.key].students if chosen else []
        for student in students:
            records.attempts.picks.pop(student, None)
            if chosen and options.attempt != "latest":
                records.attempts.picks[student] = chosen.id
        which = (
            "The latest attempt" if options.attempt == "latest" else f"Attempt {options.attempt}"
        )
        say(f"{which} counts for {', '.join(students)}.")
        _apply(records, records.claims())
    return 0


def _claim_of(records: Records, claims: Claims, name: str) -> Claim:
    student = records.student(name, list(claims.by_student))
    if student not in claims.by_student:
        raise ShardgradeError(f"{student} has handed nothing in for {records.assignment.name}.")
    return claims.by_student[student]


def mark(course: Course, options: Namespace) -> int:
    assignment = load_assignment(course, options.assignment)
    maximum = read_counting(course, assignment).max_score
    out_of = 0 if maximum == assignment.max_score else maximum
    if options.score is not None and options.score > maximum:
        raise ShardgradeError(
            f"{assignment.name} is out of {number(maximum)}, so a total cannot be "
            f"{number(options.score)}."
        )
    with changing(course, assignment) as records:
        student = records.student(
            options.student, list(course.students("autograded", assignment.name))
        )
        receipt = read_receipt(course.folder("autograded", assignment.name, student))
        students = [student] if options.alone or not receipt else receipt.team or [student]
        for each in students:
            records.attempts.totals.pop(each, None)
            if options.score is not None:
                attempt = receipt.attempt if receipt else 0
                records.attempts.totals[each] = Total(
                    options.score, options.reason, attempt, out_of
                )
        records.attempts.save()
        given = "removed" if options.score is None else f"now {number(options.score)}"
        say(f"For {', '.join(students)}, the total given by hand is {given}.")
        records.report_changes()
    return 0


def due(course: Course, options: Namespace) -> int:
    with changing(course, load_assignment(course, options.assignment)) as records:
        row = records.book.find_assignment(records.assignment.name)
        if options.time:
            row.duedate = in_utc(options.time)
            records.book.db.commit()
            records.attempts.due_as_given = options.time.isoformat()
        say(f"{row.name} is due at {records.show_time(_due_date(records))}.")
        _apply(records, records.claims())
    return 0


def _due_date(records: Records) -> datetime:
    if time := records.book.find_assignment(records.assignment.name).duedate:
        return time
    example = records.command("due", "2030-01-31 17:00 Europe/Berlin")
    raise ShardgradeError(f"{records.assignment.name} has no due date. Set one, as in: {example}")


def extend(course: Course, options: Namespace) -> int:
    extension = timedelta(days=options.days or 0, hours=options.hours or 0)
    if options.days is None and options.hours is None:
        raise ShardgradeError(
            "Give the extension's length with --days or --hours. To remove one, use --days 0."
        )
    with changing(course, load_assignment(course, options.assignment)) as records:
        name, due_date = records.assignment.name, _due_date(records)
        students = list(dict.fromkeys(map(records.student, options.students)))
        teammates, future_teammates = _teammates(records, students)
        if options.alone:  # an extension of 0, unlike none, keeps a teammate's from being shared
            for row in (
                ensure_submission(records.book, name, s) for s in teammates + future_teammates
            ):
                row.extension = row.extension or timedelta()
        else:
            students += teammates
        for student in students:
            ensure_submission(records.book, name, student).extension = extension
        records.book.db.commit()
        new_date = records.show_time(due_date + extension)
        say(f"For {', '.join(students)}, {name} is now due at {new_date}.")
        if options.alone and (others := teammates + future_teammates):
            say(f"The due date stays as it was for their teammates: {', '.join(others)}.")
        elif future_teammates and extension:
            names = ", ".join(future_teammates)
            say(f"If the team hands in together, {names} will get the extension too.")
        records.report_changes()
    return 0


def _teammates(records: Records, students: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those who handed in with these students, and the roster's teammates of any with no work."""
    claims = records.claims().by_student
    teams = records.roster.teams(records.assignment.name, records.attempts.teams)
    actual = {each for student in students if student in claims for each in claims[student].team}
    names = {teams[student] for student in students if student in teams and student not in claims}
    possible = {student for student, team in teams.items() if team in names}
    return sorted(actual - {*students}), sorted(possible - actual - {*students})


def history(course: Course, options: Namespace) -> int:
    with reading(course, options.assignment) as records:
        records.log_if_free()
        changes = History(course, records.assignment.name).changes
        if options.student:
            claims = records.claims()
            others = [*claims.by_student, *(each.student for each in changes)]
            student = records.student(options.student, others)
            changes = [each for each in changes if each.student == student]
            if claim := claims.by_student.get(student):
                say_list("Attempts", _attempts(records, claims, claim))
    lines = [f"{records.show_time(c.time)}  {c}" for c in changes if not c.is_only_a_new_format]
    say_list("Marks", lines or ["None yet."])
    return 0


def _attempts(records: Records, claims: Claims, claim: Claim) -> Sequence[str]:
    lines = []
    for count, attempt in enumerate(claim.attempts, 1):
        when = f"handed in {records.show_time(attempt.handed_in)}, " if attempt.handed_in else ""
        lines += [
            f"{count}. {when}received {records.show_time(attempt.received)}"
            + " (this one counts)" * (attempt == claim.attempt and not claim.doubt),
            f"   from {attempt.origin}, as {claims.owners[attempt.sender.key].label}",
            f"   stored in {short_path(records.attempts.path(attempt))}",
        ]
    return lines
