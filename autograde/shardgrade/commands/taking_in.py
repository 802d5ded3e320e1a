"""The first step of `grade`: keeping every attempt that has come in."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from shardgrade.commands.records import Records
from shardgrade.commands.terminal import short_path
from shardgrade.errors import ShardgradeError
from shardgrade.intake import layouts
from shardgrade.intake.exchange import exchange_submissions
from shardgrade.intake.layouts import Download
from shardgrade.lms.canvas import is_test_upload
from shardgrade.ownership.waiting import inbound_folder
from shardgrade.people.person import Sender
from shardgrade.record.attempts import EXCHANGE, SUBMITTED, Arrival, Attempt
from shardgrade.settings import course_zones


@dataclass
class TakenIn:
    attempts: list[Attempt] = field(default_factory=list)  # of PATH, or of submitted/
    left_out: list[str] = field(default_factory=list)  # each with the reason


def take_in(records: Records, options: Namespace) -> TakenIn:
    taken = TakenIn()
    with _download(records, options) as download:
        if options.path:
            origin, in_bulk = str(short_path(options.path.resolve())), len(download.submissions) > 1
            arrival = Arrival(
                origin, bool(options.student), in_bulk, download.zipped_at, download.saved_at
            )
        else:
            arrival = Arrival(SUBMITTED, is_direct=True)
            taken.left_out += _take_in_exchange(records, download)
        for submission in download.submissions:
            sender = submission.upload.sender
            is_named = options.student or options.at
            if is_test_upload(sender, records.roster.enrolled.values()) and not is_named:
                reason = (
                    "it is from Canvas's Test Student; to grade it, use --student with its file"
                )
                taken.left_out.append(f"{sender.label}: {reason}")
                continue
            taken.attempts.append(
                records.attempts.keep(submission, arrival, records.roster.was_read)
            )
    taken.left_out += [
        f"{name}: it is not a notebook, a zip or a folder" for name in download.ignored
    ]
    return taken


def _take_in_exchange(records: Records, collected: Download) -> list[str]:
    """Keep the other attempts of each student who was collected, and name those who were not."""
    course, name = records.course, records.assignment.name
    inbound = inbound_folder(course)
    try:
        found = exchange_submissions(inbound, name, course_zones(course.config))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        return [f"{inbound}: you cannot read this folder, so only collected attempts are stored"]
    senders = {each.upload.sender for each in collected.submissions}
    for submission in (each for each in found if each.upload.sender in senders):
        time, kept = submission.upload.time, records.attempts.sent_by(submission.upload.sender)
        if not time or time.isoformat() not in [each.time for each in kept]:
            records.attempts.keep(submission, Arrival(EXCHANGE), records.roster.was_read)
    students = sorted(
        {each.upload.sender.name for each in found if each.upload.sender not in senders}
    )
    return [
        f"{each}: their work is still in the exchange; run nbgrader collect" for each in students
    ]


@contextmanager
def _download(records: Records, options: Namespace) -> Iterator[Download]:
    course, assignment = records.course, records.assignment
    if options.path is None:
        found = layouts.from_folders(course.students("submitted", assignment.name))
        where = course.folder("submitted", assignment.name, "<student>")
        yield _with_options(found, where, options)
        return
    titles = layouts.Titles(
        assignment.name,
        [each.name for each in assignment.templates],
        [name for name in course.assignments() if name != assignment.name],
        records.roster.people(assignment.name, records.attempts.teams),
    )
    with layouts.open_download(options.path, titles) as download:
        if not download.submissions:
            raise no_submissions(options.path)
        yield _with_options(download, options.path, options)


def no_submissions(where: Path) -> ShardgradeError:
    return ShardgradeError(
        f"There are no submissions in {where}. Give a notebook, a folder or an LMS zip."
    )


def _with_options(download: Download, where: Path, options: Namespace) -> Download:
    found = download.submissions
    if (options.student or options.at) and len(found) != 1:
        option = "--student" if options.student else "--at"
        raise ShardgradeError(
            f"{option} needs exactly one submission, but {where} holds {len(found)}."
        )
    if not options.student:
        return download
    if not options.path:  # or submitted/ would hand the same work to its folder's name next time
        raise ShardgradeError("--student needs a PATH. To reassign work, use shardgrade match.")
    upload = found[0].upload
    if not upload.sender.lms or upload.sender.label != options.student:
        upload = replace(upload, sender=Sender(options.student, is_login=True), reply_to="")
    return replace(download, submissions=[replace(found[0], upload=upload)])
