"""What Moodle's grading worksheets have said about each upload: its time, and if it is a draft.

A download from Moodle says neither, and may be graded before or after its worksheet is read.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.errors import ShardgradeError
from shardgrade.lms.interface import StudentRow
from shardgrade.people.names import name_key
from shardgrade.people.person import Person, Sender
from shardgrade.record import stored
from shardgrade.settings import CONFIG_FILE, lms_zone
from shardgrade.times import in_utc, read_clock, show_time

UNREADABLE_TIMES = "Times that could not be read (download the worksheet with Moodle in English)"
CLOCK_TOLERANCE = timedelta(minutes=10)  # between the clocks of Moodle and of this machine


@dataclass
class Participant:
    name: str = ""
    is_draft: bool = False
    # Each time of handing in, on Moodle's clock, and when we first read it.
    times: dict[str, str] = field(default_factory=dict)
    # For each of those times, the date of the newest worksheet's file that showed it, in UTC.
    shown_until: dict[str, str] = field(default_factory=dict)
    last_read: str = ""  # the same for all the rows of one worksheet
    saved_at: str = ""  # the date of the newest worksheet's file, in UTC
    is_submitted: bool = False
    has_no_submission: bool = False  # the newest worksheet says so, in words
    email: str = ""
    logins: list[str] = field(default_factory=list)
    assignment: str = ""  # that the worksheet was given for, if any


class Worksheets:
    def __init__(self, course: Course) -> None:
        self._path = stored.records_folder(course) / "worksheets.json"
        self._config, content = course.config, stored.load(self._path)
        self._by_number = {k: Participant(**v) for k, v in content.get("participants", {}).items()}
        # By assignment and team, the number of one member. A team's folder has another number.
        self._teams: dict[str, dict[str, str]] = content.get("teams", {})

    def read(self, path: Path, entries: Sequence[StudentRow], assignment: str | None) -> None:
        self._refuse_future_times(entries)
        now = datetime.now(UTC).isoformat()
        saved_at = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat()
        for entry in entries:
            person = entry.person
            for _, number in person.participant_numbers:
                time, known = read_clock(entry.handed_in), self._by_number.get(number)
                if not (time or entry.has_status or known):
                    continue
                if not known or known.name not in ("", name_key(person.name)):
                    known = self._by_number[number] = Participant()
                known.name, known.is_draft = name_key(person.name), entry.is_draft
                known.is_submitted, known.last_read = entry.is_submitted, now
                if saved_at >= known.saved_at:
                    known.saved_at, known.has_no_submission = saved_at, entry.has_no_submission
                known.email, known.logins = person.email, list(person.logins)
                known.assignment = assignment or known.assignment
                if time:
                    text = time.isoformat()
                    known.times.setdefault(text, now)
                    known.shown_until[text] = max(known.shown_until.get(text, ""), saved_at)
                if assignment and person.team:
                    self._teams.setdefault(assignment, {})[name_key(person.team)] = number
        if participants := {number: asdict(each) for number, each in self._by_number.items()}:
            stored.save(self._path, {"participants": participants, "teams": self._teams})

    def _refuse_future_times(self, entries: Sequence[StudentRow]) -> None:
        """One time in the future shows that all of them are being read in the wrong zone."""
        zone, now = lms_zone(self._config), in_utc(datetime.now(UTC))
        for entry in entries:
            if (time := read_clock(entry.handed_in)) and in_utc(time, zone) > now + CLOCK_TOLERANCE:
                raise ShardgradeError(
                    f"In the worksheet, {entry.row.describe()} was handed in at "
                    f"{show_time(in_utc(time, zone), zone)}, which is in the future. In "
                    f"{CONFIG_FILE}, set c.Shardgrade.lms_timezone to the time zone in your Moodle "
                    "profile, and run this again. Nothing was changed."
                )

    def submitted(self, assignment: str, senders: Sequence[Sender]) -> list[tuple[Person, str]]:
        """Those whom this assignment's worksheets show as having handed in, and when, if known.

        A worksheet does not name its assignment, but it shares its numbers with the download.
        """
        numbered = [each for each in senders if each.lms == "moodle" and each.number]
        readings = {self.about(each, assignment).last_read for each in numbered} - {""}
        return [
            (
                Person(
                    last_name=each.name,
                    email=each.email,
                    logins=tuple(each.logins),
                    participant_numbers=(("moodle", number),),
                ),
                max(each.times, default=""),
            )
            for number, each in self._by_number.items()
            if each.is_submitted
            and (each.last_read in readings if readings else each.assignment == assignment)
        ]

    def about(self, sender: Sender, assignment: str) -> Participant:
        name = name_key(sender.name)
        if sender.lms != "moodle":
            return Participant()
        if number := self._teams.get(assignment, {}).get(name):
            return self._by_number[number]
        known = self._by_number.get(sender.number, Participant())
        return known if known.name in ("", name) else Participant()


def worksheet_advice(assignment: str) -> str:
    """Without `--assignment`, `roster` cannot give a team's upload its time."""
    roster = command_line("shardgrade", "roster", "FILE", "--assignment", assignment)
    return f"download a new worksheet and run: {roster}"


def unreadable_times(entries: Iterable[StudentRow]) -> list[str]:
    return [
        f"{entry.row.describe()}: {entry.handed_in}"
        for entry in entries
        if entry.handed_in and not read_clock(entry.handed_in)
    ]
