"""The times that an LMS gives to attempts, and the doubts about them that must hold a mark."""

from dataclasses import replace
from datetime import datetime, timedelta

from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.ownership.latest import is_zipped_later
from shardgrade.ownership.moodle_times import Timing, download_times, has_lost_its_date
from shardgrade.people.person import Sender
from shardgrade.record.attempts import Attempt, Attempts
from shardgrade.record.worksheets import Participant, Worksheets, worksheet_advice
from shardgrade.record.writer import Claim
from shardgrade.settings import CONFIG_FILE, lms_zone, read_settings
from shardgrade.times import in_utc, show_time

DRAFT = "Moodle lists this work as a draft, which was never submitted"


class LmsTimes:
    """Attempts are timed as if each Moodle zip was downloaded at the latest possible time.

    A mark is held if the earliest possible time would give a different result.
    """

    def __init__(self, course: Course, assignment: str, attempts: Attempts) -> None:
        self._assignment, self._attempts = assignment, attempts
        self._worksheets, self._zone = Worksheets(course), lms_zone(course.config)
        self._is_zone_set = bool(read_settings(course.config).lms_timezone)
        self._download_again = worksheet_advice(assignment)
        earliest, latest = download_times(course.config, attempts.all)
        self._if_early, self._if_late = Timing(earliest, self._zone), Timing(latest, self._zone)

    def timed_attempts(self, sender: Sender) -> list[Attempt]:
        """Call this for every sender before `with_doubts`."""
        participant = self._worksheets.about(sender, self._assignment)
        self._if_early.add(self._attempts.sent_by(sender), participant)
        return self._if_late.add(self._attempts.sent_by(sender), participant)

    def with_doubts(self, claim: Claim, attempt: Attempt, is_picked: bool) -> Claim:
        """`attempt` is the one that counts."""
        objection = self._unknown_lms_zone(attempt)
        if not objection and not is_picked:
            objection = self._no_submission(claim, attempt) or self._newer_upload(claim, attempt)
        if objection:
            claim = replace(claim, objections=[*claim.objections, objection])
        else:
            claim = replace(claim, time_doubt=self._time_doubt(claim, attempt, is_picked))
        participant = self._worksheets.about(attempt.sender, self._assignment)
        if participant.times and not is_picked:
            claim = self._with_other_uploads(claim, attempt, participant)
        if not (claim.time or objection or claim.time_doubt or is_picked):
            claim = replace(claim, latest_time=self._downloaded_by(attempt))
        return replace(claim, flags=[DRAFT, *claim.flags]) if participant.is_draft else claim

    def _downloaded_by(self, attempt: Attempt) -> str:
        """Empty unless it is Moodle's, and was stored with the date of its download."""
        if attempt.sender.lms != "moodle" or not attempt.saved_at:
            return ""
        return (self._if_late.first_download(attempt) or in_utc(attempt.received)).isoformat()

    def _with_other_uploads(self, claim: Claim, attempt: Attempt, listed: Participant) -> Claim:
        """Note the uploads that no zip shows: one before the worksheet's, or one after it."""
        claim = replace(claim, first_upload=in_utc(min(listed.times), self._zone).isoformat())
        downloaded = self._if_late.first_download(attempt)
        if claim.time_doubt or not (claim.time and downloaded and listed.saved_at):
            return claim
        is_time_from_instructor = self._attempts.all[attempt.id - 1].given_time
        if is_time_from_instructor or not is_zipped_later(downloaded, in_utc(listed.saved_at)):
            return claim
        doubt = (
            "Moodle's worksheet is older than the zip, so the graded upload may be later than it "
            f"says; {self._download_again}; to accept its time, run: "
            f"{self._pick_command(claim, attempt)}"
        )
        return replace(claim, time_doubt=doubt, latest_time=downloaded.isoformat())

    def _no_submission(self, claim: Claim, attempt: Attempt) -> str:
        """An objection, if a worksheet that may be newer than this upload denies that it exists."""
        listed = self._worksheets.about(attempt.sender, self._assignment)
        if not listed.has_no_submission:
            return ""
        is_newer = is_zipped_later(in_utc(listed.saved_at), self._if_late.last_download(attempt))
        if not is_newer and listed.last_read < attempt.received:
            return ""
        mark = command_line("shardgrade", "mark", self._assignment, claim.student, 0)
        return (
            "the worksheet shows no submission, so it is older than the graded upload, or the "
            f"student has removed that upload; {self._download_again}; to count the upload anyway, "
            f"run: {self._pick_command(claim, attempt)}; to give it no marks, run: {mark}"
        )

    def _newer_upload(self, claim: Claim, attempt: Attempt) -> str:
        """An objection, if a worksheet shows that Moodle has newer work than this, or may have."""
        if newer := self._if_late.upload_after(attempt, claim.attempts):
            return (
                f"Moodle's worksheet has a later upload, at {show_time(newer, self._zone)}, than "
                "the one that was graded; download the submissions and grade them again; if that "
                "time is wrong, check c.Shardgrade.lms_timezone; to count the graded upload "
                f"anyway, run: {self._pick_command(claim, attempt)}"
            )
        may_be_newer = self._if_early.upload_after(attempt, claim.attempts)
        return self._unknown_download_time(attempt) if may_be_newer else ""

    def _time_doubt(self, claim: Claim, attempt: Attempt, is_picked: bool) -> str:
        """Why the worksheets do not show when this attempt was handed in. Empty if they do."""
        if self._if_early.time_of(attempt) != claim.time:
            return self._unknown_download_time(attempt)
        if attempt.id in self._if_late.repeated and not is_picked:
            extend = command_line("shardgrade", "extend", self._assignment, claim.student)
            return (
                "the same files were uploaded twice, and the first upload may have been on time; "
                f"if Moodle's log shows that it was, run: {extend} --days DAYS; to count it as "
                f"late, run: {self._pick_command(claim, attempt)}"
            )
        participant = self._worksheets.about(attempt.sender, self._assignment)
        has_other_times = participant.times and participant.last_read > attempt.received
        if has_other_times and not claim.time and not is_picked:
            pick = self._pick_command(claim, attempt)
            return (
                "the time in Moodle's worksheet is that of an earlier upload, so the graded upload "
                f"may be late; {self._download_again}; to count this upload with no late penalty, "
                f"run: {pick}"
            )
        return ""

    def _unknown_download_time(self, attempt: Attempt) -> str:
        grade = command_line("shardgrade", "grade", self._assignment)
        doubt = "the time in Moodle's worksheet may be that of another upload, because"
        if has_lost_its_date(attempt):
            return (
                f"{doubt} the files in {attempt.origin} lost the date of their download when they "
                f"were unpacked or copied; grade Moodle's zip itself, with: {grade} ZIP"
            )
        profile = " and c.Shardgrade.lms_timezone to your profile's" * (not self._is_zone_set)
        return (
            f"{doubt} the site's time zone is not known; in {CONFIG_FILE}, set "
            "c.Shardgrade.moodle_site_timezone to the zone that Moodle calls 'Server timezone'"
            f"{profile}, and run: {grade}"
        )

    def _unknown_lms_zone(self, attempt: Attempt) -> str:
        """An objection, if the due date suggests that the LMS is not on this machine's clock."""
        if self._is_zone_set or not (self._attempts.due_as_given and attempt.handed_in):
            return ""
        due = datetime.fromisoformat(self._attempts.due_as_given)
        is_in_another_zone = due.utcoffset() not in (timedelta(), due.astimezone().utcoffset())
        if not is_in_another_zone or datetime.fromisoformat(attempt.handed_in).tzinfo:
            return ""
        grade = command_line("shardgrade", "grade", self._assignment)
        return (
            "the LMS's times name no zone, and the due date is in another zone than this machine; "
            f"in {CONFIG_FILE}, set c.Shardgrade.lms_timezone to the zone of your LMS account, "
            f"and run: {grade}"
        )

    def _pick_command(self, claim: Claim, attempt: Attempt) -> str:
        number = claim.number_of(attempt)
        return command_line("shardgrade", "pick", self._assignment, claim.student, number)
