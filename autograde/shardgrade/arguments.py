"""The arguments of the `shardgrade` command."""

import argparse
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from shardgrade.times import EXAMPLE, has_time_of_day, read_time

TIME = f"such as {EXAMPLE}; a time with no zone is in UTC"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more, such as 7.5")


def _total(text: str) -> float | None:
    return None if text == "none" else _amount(text)


def _time(text: str) -> datetime:
    try:
        time = read_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not has_time_of_day(text):
        example = f"'{time:%Y-%m-%d} 23:59 Europe/Berlin'"
        raise argparse.ArgumentTypeError(f"{text!r} has no time of day; give one, as in {example}")
    return time


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser()
    options, others = parser.parse_known_args(argv)
    if others and options.command != "review":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.jupyter_options = others
    return options


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shardgrade",
        description="Build and grade an nbgrader course. Run it from the course's root folder.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, one_assignment: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if one_assignment:
            added.add_argument("assignment", metavar="ASSIGNMENT")
        return added

    build = command(
        "build", "Make the students' notebooks in release/ from source/.", one_assignment=False
    )
    build.add_argument("assignments", metavar="ASSIGNMENT", nargs="*", help="default: all")
    build.add_argument(
        "--check", action="store_true", help="write nothing, and list what is out of date"
    )

    roster = command("roster", "Add students to the class from a list.", one_assignment=False)
    roster.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help="your LMS's gradebook or worksheet, or a CSV or .xlsx class list",
    )
    roster.add_argument("--assignment", help="use the file's teams for this assignment only")

    grade = command("grade", "Run and mark submissions.")
    grade.add_argument(
        "path",
        metavar="PATH",
        nargs="?",
        type=Path,
        help="a notebook, a folder or an LMS's zip (default: submitted/ and all stored attempts)",
    )
    grade.add_argument(
        "--jobs",
        metavar="N",
        type=_positive,
        help="how many submissions run at once (default: on Linux, one more than the cores)",
    )
    grade.add_argument("--student", metavar="ID", help="the student who handed in PATH")
    grade.add_argument(
        "--at",
        metavar="TIME",
        type=_time,
        help=f"when the one submission in PATH was handed in, {TIME}",
    )
    grade.add_argument(
        "--force", action="store_true", help="also regrade work that has not changed"
    )
    grade.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    grade.add_argument(
        "--no-isolation", action="store_true", help="run students' code without a sandbox"
    )
    for each in (build, grade):
        each.add_argument(
            "--discard-marks",
            action="store_true",
            help="delete the marks given by hand to cells that source/ no longer has",
        )

    match = command("match", "Say which student a submission belongs to.")
    match.add_argument(
        "name", metavar="NAME", help="the name under which `grade` listed the submission"
    )
    match.add_argument(
        "students", metavar="STUDENT", nargs="+", help="the student, or each member of the team"
    )

    pick = command("pick", "Choose which of a student's attempts counts.")
    pick.add_argument("student", metavar="STUDENT")
    pick.add_argument(
        "attempt",
        metavar="NUMBER",
        help="the attempt's number as `shardgrade history` lists it, or `latest` to undo a pick",
    )

    due = command("due", "Show or set the due date.")
    due.add_argument("time", metavar="TIME", nargs="?", type=_time, help=TIME)

    extend = command("extend", "Extend the due date for some students and their teams.")
    extend.add_argument("students", metavar="STUDENT", nargs="+")
    extend.add_argument("--days", type=_amount, help="days after the due date")
    extend.add_argument("--hours", type=_amount, help="hours after the due date, added to --days")

    mark = command("mark", "Give a student a total by hand, for example when their work is held.")
    mark.add_argument("student", metavar="STUDENT")
    mark.add_argument(
        "score", metavar="TOTAL", type=_total, help="the total, or `none` to remove one"
    )
    mark.add_argument("--reason", default="", help="shown in the export and the feedback")
    for each in (extend, mark):
        each.add_argument(
            "--alone", action="store_true", help="do not apply this to the student's teammates"
        )

    history = command("history", "List every change of a mark, and a student's attempts.")
    history.add_argument("student", metavar="STUDENT", nargs="?")

    review = command("review", "Mark the written answers in a browser, one question at a time.")
    review.epilog = "Other options, such as --port=8890 and --no-browser, go to Jupyter Server."

    feedback = command("feedback", "Write a feedback page for each student in feedback/.")
    feedback.add_argument(
        "--zip", metavar="FILE", type=Path, help="also write a zip for your LMS's bulk upload"
    )

    export = command("export", "Print the marks as CSV.")
    export.add_argument(
        "--into", metavar="FILE", type=Path, help="write the marks into this CSV from your LMS"
    )
    export.add_argument("--column", metavar="TITLE", help="the column of FILE to fill in")
    export.add_argument(
        "--out-of",
        metavar="POINTS",
        type=_amount,
        help="the column's maximum, if FILE does not give it",
    )

    term = command("term", "Print every assignment's marks as one CSV.", one_assignment=False)
    for each in (feedback, export, term):
        each.add_argument(
            "--auto-only",
            action="store_true",
            help="leave written answers out of both the score and the maximum",
        )

    report = command("report", "Write a page with the class's marks and commonest mistakes.")
    gradescope = command("gradescope", "Make an autograder zip for Gradescope.")
    for each in (report, gradescope):
        each.add_argument(
            "--output", metavar="FILE", type=Path, help="where to write it (default: autograded/)"
        )
    return parser
