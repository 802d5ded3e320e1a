"""Every attempt at one assignment that came in, and what the instructor has decided about them."""

import hashlib
import io
import zipfile
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from shardcore.errors import Held
from shardcore.files import write_files
from shardcore.notebooks.file_names import is_notebook
from shardgrade.course import Course
from shardgrade.intake.submission import Contents, Submission
from shardgrade.people.person import Sender
from shardgrade.record import stored
from shardgrade.settings import course_zones

# The origins of work from nbgrader's own folder, and of the attempts that were not collected there.
SUBMITTED, EXCHANGE = "submitted/", "nbgrader's exchange"


@dataclass(frozen=True)
class Arrival:
    """How a batch of submissions reached us."""

    origin: str
    is_direct: bool = False  # from submitted/ or given with --student
    in_bulk: bool = False  # in one download with other students' work
    zipped_at: str = ""
    saved_at: str = ""


@dataclass(frozen=True)
class Attempt:
    id: int  # from 1, in the order in which they came in
    sender: Sender
    origin: str
    received: str  # when shardgrade first saw it
    digest: str  # of its files
    time: str = ""  # when it was handed in; without an offset, by the LMS's clock
    given_time: str = ""  # by the instructor, in place of that
    serial: int = 0
    late_in_lms: bool = False
    is_direct: bool = False  # from submitted/ or given with --student
    reply_to: str = ""
    secret: str = ""
    refusal: str = ""  # why its files could not be taken
    unreadable: dict[str, str] = field(default_factory=dict)
    in_bulk: bool = False
    zipped_at: str = ""  # the date inside the oldest zip that it came in
    last_received: str = ""  # when a download from Moodle last held it
    last_zipped_at: str = ""  # the date of the newest such download
    saved_at: str = ""  # when that download was put on a disk, which cannot be before it was made

    @property
    def is_upload(self) -> bool:
        """Whether it was downloaded with the class, perhaps long after it was handed in."""
        return not self.is_direct and bool(self.sender.lms or self.in_bulk)

    @property
    def handed_in(self) -> str:
        return self.given_time or self.time

    @property
    def first_zip_date(self) -> datetime | None:
        return _zip_date(self.zipped_at)

    @property
    def last_zip_date(self) -> datetime | None:
        return _zip_date(self.last_zipped_at or self.zipped_at)

    @property
    def content(self) -> object:
        """Equal for the same hand-in, however it reached us."""
        return self.digest, self.time, self.serial


@dataclass(frozen=True)
class Total:
    """A mark for the whole assignment, given by hand."""

    score: float
    reason: str
    attempt: int  # that it was given for, or 0
    out_of: float = 0  # the maximum when it was given, or 0 for all of the assignment's points


class Attempts:
    """An attempt's files are written at once. Everything else is written by `save`."""

    def __init__(self, course: Course, assignment: str) -> None:
        self.folder = stored.records_folder(course) / assignment
        content = stored.load(self.folder / "attempts.json")
        self.all = [
            Attempt(**{**each, "sender": Sender(**each["sender"])})
            for each in content.get("attempts", [])
        ]
        # The students for each sender's key: `settled` by `shardgrade match`, or `matched` by us.
        self.settled: dict[str, list[str]] = content.get("settled", {})
        self.matched: dict[str, list[str]] = content.get("matched", {})
        self.teams: dict[str, str] = content.get("teams", {})  # as when a team was first graded
        self.picks: dict[str, int] = content.get("picks", {})
        self.totals = {k: Total(**v) for k, v in content.get("totals", {}).items()}
        # With its offset from UTC, which the gradebook does not keep.
        self.due_as_given: str = content.get("due_as_given", "")
        self._zones = course_zones(course.config)
        self._now = datetime.now(UTC).isoformat()
        self._by_sender: defaultdict[str, list[int]] = defaultdict(list)
        for index, each in enumerate(self.all):
            self._by_sender[each.sender.key].append(index)

    def save(self) -> None:
        decisions = {"settled": self.settled, "matched": self.matched, "picks": self.picks}
        totals = {student: asdict(total) for student, total in self.totals.items()}
        content = {"attempts": list(map(asdict, self.all)), **decisions, "totals": totals}
        content |= {"teams": self.teams, "due_as_given": self.due_as_given}
        stored.save(self.folder / "attempts.json", content)

    def keep(self, submission: Submission, arrival: Arrival, has_roster: bool) -> Attempt:
        """The attempt that this is: a new one, unless its sender has handed it in before."""
        upload = submission.upload
        contents, refusal = self._contents(submission)
        time = upload.time or contents.timestamp
        new = Attempt(
            id=len(self.all) + 1,
            sender=upload.sender,
            received=self._now,
            digest=_digest(contents, refusal),
            time=time.isoformat() if time else "",
            serial=upload.serial,
            late_in_lms=upload.late,
            reply_to=upload.reply_to,
            secret=contents.secret,
            refusal=refusal,
            unreadable=contents.unreadable,
            **asdict(arrival),
        )
        old = self._seen_before(new)
        if not old and new.sender.place and (has_roster or new.sender.key in self.settled):
            # Another hw.ipynb in the same place may well be another student's.
            sender = replace(new.sender, place=f"{new.sender.place} {new.digest}")
            old = self._seen_before(new := replace(new, sender=sender))
        if not old or not self.path(old).exists():
            write_files({self.path(old or new): _zipped(contents.files)})
        if old:
            # An extension in the LMS takes the lateness away from the same files.
            old = replace(old, late_in_lms=new.late_in_lms)
            if old.sender.lms == "moodle":
                old = _downloaded_again(old, new)
            if (old.origin, new.origin) == (EXCHANGE, SUBMITTED):  # it has now been collected
                old = replace(old, origin=SUBMITTED, is_direct=True)
            self.all[old.id - 1] = old
            return old
        return self._append(new)

    def _contents(self, submission: Submission) -> tuple[Contents, str]:
        """Its files, or none and the reason that they were refused."""
        try:
            return submission.read(self._zones), ""
        except Held as held:
            return Contents({}), str(held)

    def sent_by(self, sender: Sender) -> list[Attempt]:
        return [self.all[index] for index in self._by_sender.get(sender.key, ())]

    def differs_from_kept(self, submission: Submission) -> bool:
        """Whether a folder in submitted/ holds other files than when it was last taken in."""
        kept = [each for each in self.sent_by(submission.upload.sender) if each.origin == SUBMITTED]
        digest = _digest(*self._contents(submission))
        if kept:
            return kept[-1].digest != digest
        name = submission.upload.sender.name  # the folder may have been given as a PATH
        return not any(each.digest == digest and each.sender.name == name for each in self.all)

    def keep_earlier(self, sender: Sender, contents: Contents, origin: str, when: datetime) -> None:
        time = contents.timestamp.isoformat() if contents.timestamp else ""
        digest = _digest(contents, "")
        new = Attempt(len(self.all) + 1, sender, origin, when.isoformat(), digest, time)
        if not self._seen_before(new):
            write_files({self.path(new): _zipped(contents.files)})
            self._append(replace(new, unreadable=contents.unreadable))

    def _append(self, new: Attempt) -> Attempt:
        self._by_sender[new.sender.key].append(len(self.all))
        self.all.append(new)
        return new

    def set_time(self, attempt: Attempt, time: datetime) -> None:
        self.all[attempt.id - 1] = replace(self.all[attempt.id - 1], given_time=time.isoformat())

    def _seen_before(self, new: Attempt) -> Attempt | None:
        earlier = self.sent_by(new.sender)
        # Work that is given directly is compared only with the last, as older work may be meant.
        if new.origin == SUBMITTED:
            earlier = [each for each in earlier if each.origin in (SUBMITTED, EXCHANGE)]
            collected = [index for index, each in enumerate(earlier) if each.origin == SUBMITTED]
            earlier = earlier[max(collected, default=0) :]
        elif new.is_direct:
            earlier = [each for each in earlier if each.origin not in (SUBMITTED, EXCHANGE)][-1:]
        return next((each for each in earlier if each.content == new.content), None)

    def path(self, attempt: Attempt) -> Path:
        return self.folder / "files" / f"{attempt.id}-{attempt.digest[:12]}.zip"

    def read(self, attempt: Attempt) -> Contents:
        if attempt.refusal:
            raise Held(attempt.refusal)
        try:
            with zipfile.ZipFile(self.path(attempt)) as archive:
                files = {each.filename: archive.read(each) for each in archive.infolist()}
        except (OSError, zipfile.BadZipFile):
            self.path(attempt).unlink(missing_ok=True)
            raise Held(
                f"the stored copy of this work is missing or damaged; grade {attempt.origin} again"
            ) from None
        return Contents(files, attempt.unreadable)


def _downloaded_again(old: Attempt, new: Attempt) -> Attempt:
    """Update `old` with the oldest and newest zips that held it, and when the newest was saved."""
    known = old.last_zipped_at or old.zipped_at
    saved_at = old.saved_at or old.last_received or old.received
    if new.zipped_at >= known:
        saved_at = new.saved_at if new.zipped_at > known else min(saved_at, new.saved_at)
    return replace(
        old,
        last_received=new.received,
        zipped_at=min(filter(_zip_date, [old.zipped_at, new.zipped_at]), default=old.zipped_at),
        last_zipped_at=max(known, new.zipped_at),
        saved_at=saved_at,
    )


def _zip_date(text: str) -> datetime | None:
    """On the LMS's clock. A program that keeps no dates writes 1980, or one that does not exist."""
    try:
        return datetime.fromisoformat(text) if text >= "2000" else None
    except ValueError:
        return None


def _digest(contents: Contents, refusal: str) -> str:
    """A notebook is known by its cells, so its name makes no difference."""
    files = sorted(
        ("" if is_notebook(name) else name, hashlib.sha256(data).digest())
        for name, data in contents.files.items()
    )
    facts = files, sorted(contents.unreadable.items()), refusal
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _zipped(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()
