"""Bringing the stored results into line with whose work is whose."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta

from nbgrader import api

from shardcore.notebooks.template import Assignment
from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.ownership.latest import Latest, handed_in, latest
from shardgrade.ownership.moodle_times import Timing, download_times, has_lost_its_date
from shardgrade.ownership.owners import Matcher, Owners
from shardgrade.ownership.teammates import Teammates
from shardgrade.people.person import Sender
from shardgrade.record.attempts import EXCHANGE, Attempt, Attempts
from shardgrade.record.gradebook import ensure_submission, find_submission, locked_marks
from shardgrade.record.receipt import Receipt, read_receipt
from shardgrade.record.roster import Roster
from shardgrade.record.transfer import Transfer, follow_new_ids
from shardgrade.record.worksheets import Worksheets
from shardgrade.record.writer import Claim, ResultWriter
from shardgrade.settings import CONFIG_FILE, lms_zone, read_settings
from shardgrade.times import show_time


class Claims:
    """The work that counts for each student. Working it out changes nothing; `apply` does."""

    def __init__(
        self,
        course: Course,
        book: api.Gradebook,
        assignment: Assignment,
        attempts: Attempts,
        roster: Roster,
    ) -> None:
        self._course, self._book, self._assignment = course, book, assignment
        self._attempts, self._roster, self._zone = attempts, roster, lms_zone(course.config)
        self._is_zone_set = bool(read_settings(course.config).lms_timezone)
        folders = course.students("autograded", assignment.name)
        self._receipts = {k: r for k, folder in folders.items() if (r := read_receipt(folder))}
        held_for = {
            student: receipt.sender_of(student) for student, receipt in self._receipts.items()
        }
        senders = [*held_for.values(), *(each.sender for each in attempts.all)]
        self.owners: dict[str, Owners] = Matcher(assignment, roster, attempts).owners(senders)
        self.senders = {sender.key: sender for sender in senders}

        theirs: defaultdict[str, list[Attempt]] = defaultdict(list)
        self._worksheets = Worksheets(course)
        # The attempts are timed as if each Moodle zip was downloaded at the latest possible time.
        # A mark is held if the earliest possible time would give a different result.
        earliest, latest_possible = download_times(course.config, attempts.all)
        self._if_early = Timing(earliest, self._zone)
        self._if_late = Timing(latest_possible, self._zone)
        for key, sender in self.senders.items():
            participant = self._worksheets.about(sender, assignment.name)
            self._if_early.add(attempts.sent_by(sender), participant)
            sent = self._if_late.add(attempts.sent_by(sender), participant)
            for student in self.owners[key].students if sent else ():
                theirs[student] += sent
        for each in theirs.values():
            each.sort(key=lambda attempt: (attempt.received, attempt.id))
        self.by_student = {
            k: self._claim(k, v) for k, v in theirs.items() if k not in course.excluded
        }
        kept = {attempt.sender.key for attempt in attempts.all}
        unkept = {k: sender for k, sender in held_for.items() if sender.key not in kept}
        for student, sender in unkept.items():
            self._claim_unkept(student, sender)
        teammates = Teammates(assignment.name, self.by_student, self.owners, attempts)
        self.questions = teammates.questions(roster.teams(assignment.name, attempts.teams))
        self.by_student = {k: teammates.checked(claim) for k, claim in self.by_student.items()}

    def _claim(self, student: str, attempts: Sequence[Attempt]) -> Claim:
        picked = [each for each in attempts if each.id == self._attempts.picks.get(student)]
        found = Latest(picked[0]) if picked else latest(attempts, self._zone)
        attempt, time = found.attempt, handed_in(found.attempt, self._zone)
        claim = self._claim_for(student, attempt.sender, attempt)
        claim = replace(claim, attempts=attempts, time=time)
        pick = self._pick_command(claim, "NUMBER")

        def numbers(others: Sequence[Attempt]) -> str:
            return " and ".join(map(str, sorted(map(claim.number_of, [*others, attempt]))))

        if found.tied and not claim.doubt:
            cause = f"attempts {numbers(found.tied)} arrived at the same time, and they differ"
            return replace(claim, doubt=f"{cause}; to choose one, run: {pick}")
        flags, objections = [], []
        if found.unordered:
            objections.append(
                f"it is not known which of attempts {numbers(found.unordered)} was handed in last, "
                f"and this is the score of attempt {claim.number_of(attempt)}; to choose one, "
                f"run: {pick}"
            )
        newer_upload = "" if picked else self._newer_upload(claim, attempt)
        if objection := self._unknown_lms_zone(attempt) or newer_upload:
            objections.append(objection)
        else:
            claim = replace(claim, time_doubt=self._time_doubt(claim, attempt, bool(picked)))
        if self._worksheets.about(attempt.sender, self._assignment.name).is_draft:
            flags.append("Moodle lists this work as a draft, which was never submitted")
        earlier = {}
        for number, other in enumerate(attempts, 1):
            if picked or not time:
                continue
            if not (other_time := handed_in(other, self._zone)):
                if other not in found.unordered:
                    earlier[str(number)] = ""
            elif other_time < time:
                earlier[str(number)] = other_time.isoformat()
            elif other_time > time and other.origin == EXCHANGE:
                flags.append(
                    f"attempt {number} is newer, but was not collected from the "
                    "exchange; to count it, run nbgrader collect with --update, and grade again"
                )
        return replace(claim, flags=flags, objections=objections, earlier_times=earlier)

    def _newer_upload(self, claim: Claim, attempt: Attempt) -> str:
        """An objection, if a worksheet shows that Moodle has newer work than this, or may have."""
        if newer := self._if_late.upload_after(attempt, claim.attempts):
            return (
                f"Moodle's worksheet has a later upload, at {show_time(newer, self._zone)}, than "
                "the one that was graded; download the submissions and grade them again; if that "
                "time is wrong, check c.Shardgrade.lms_timezone; to count the graded upload "
                f"anyway, run: {self._pick_command(claim, claim.number_of(attempt))}"
            )
        may_be_newer = self._if_early.upload_after(attempt, claim.attempts)
        return self._unknown_download_time(attempt) if may_be_newer else ""

    def _time_doubt(self, claim: Claim, attempt: Attempt, is_picked: bool) -> str:
        """Why the worksheets do not show when this attempt was handed in. Empty if they do."""
        if self._if_early.time_of(attempt) != claim.time:
            return self._unknown_download_time(attempt)
        if attempt.id in self._if_late.repeated and not is_picked:
            extend = command_line("shardgrade", "extend", self._assignment.name, claim.student)
            return (
                "the same files were uploaded twice, and the first upload may have been on time; "
                f"if Moodle's log shows that it was, run: {extend} --days DAYS; to count it as "
                f"late, run: {self._pick_command(claim, claim.number_of(attempt))}"
            )
        participant = self._worksheets.about(attempt.sender, self._assignment.name)
        has_other_times = participant.times and participant.last_read > attempt.received
        if has_other_times and not claim.time and not is_picked:
            pick = self._pick_command(claim, claim.number_of(attempt))
            return (
                "the time in Moodle's worksheet is that of an earlier upload, so the graded upload "
                "may be late; download the worksheet again and give it to `shardgrade roster`; to "
                f"count this upload with no late penalty, run: {pick}"
            )
        return ""

    def _unknown_download_time(self, attempt: Attempt) -> str:
        grade = command_line("shardgrade", "grade", self._assignment.name)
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
        grade = command_line("shardgrade", "grade", self._assignment.name)
        return (
            "the LMS's times name no zone, and the due date is in another zone than this machine; "
            f"in {CONFIG_FILE}, set c.Shardgrade.lms_timezone to the zone of your LMS account, "
            f"and run: {grade}"
        )

    def _pick_command(self, claim: Claim, number: int | str) -> str:
        return command_line("shardgrade", "pick", self._assignment.name, claim.student, number)

    def owners_of(self, attempts: Sequence[Attempt]) -> set[str]:
        return {student for each in attempts for student in self.owners[each.sender.key].students}

    def lms_senders(self) -> dict[str, Sender]:
        """How an LMS last named each student, even if work that came another way now counts."""
        return {
            student: attempt.sender
            for student, claim in self.by_student.items()
            for attempt in claim.attempts
            if attempt.sender.lms
            and self.owners[attempt.sender.key].students == [student]
            and not self.owners[attempt.sender.key].is_reassigned
        }

    def _claim_for(self, student: str, sender: Sender, attempt: Attempt | None) -> Claim:
        owners = self.owners[sender.key]
        team = owners.students if len(owners.students) > 1 else ()
        return Claim(
            student,
            sender,
            attempt,
            team=team,
            doubt=owners.doubt,
            is_stranger=owners.is_stranger,
            is_reassigned=owners.is_reassigned,
        )

    def _claim_unkept(self, holder: str, sender: Sender) -> None:
        """A result whose work was not kept moves only to students who have no other."""
        owners = self.owners[sender.key]

        def is_free(student: str) -> bool:
            receipt = self._receipts.get(student)
            has_other = receipt and receipt.sender_of(student).key != sender.key
            claim = self.by_student.get(student)
            return not has_other and (not claim or claim.sender.key == sender.key)

        if not owners.doubt and all(map(is_free, owners.students)):
            self.by_student |= {s: self._claim_for(s, sender, None) for s in owners.students}
            return
        self.owners[sender.key] = replace(owners, students=[holder])
        is_stranger = self._roster.was_read and holder not in self._roster.enrolled
        self.by_student.setdefault(holder, Claim(holder, sender, None, is_stranger=is_stranger))

    def apply(self) -> None:
        """Results are withdrawn before the decisions are saved, so that none outlives its work."""
        misplaced = {}
        for holder, receipt in self._receipts.items():
            sender = receipt.sender_of(holder)
            if holder not in self.owners[sender.key].students:
                misplaced[holder] = replace(receipt, sender=asdict(sender))
        while misplaced:  # whoever is to get another's result must give up their own first
            waiting = [
                k for k, v in misplaced.items() if misplaced.keys().isdisjoint(self._new_owners(v))
            ]
            holder = next(iter(waiting or misplaced))
            with locked_marks(self._course, self._book):
                self._move(holder, misplaced.pop(holder))
        writer = ResultWriter(self._course, self._book, self._assignment)
        for claim in self.by_student.values():
            writer.assign(claim)
        self._share_extensions()
        self._attempts.save()
        renamed = {k: v for k, v in self._roster.renamed.items() if k not in self._roster.enrolled}
        follow_new_ids(self._course, self._book, renamed)

    def _share_extensions(self) -> None:
        """A team's work has one due date, unless a member has an extension of their own."""
        name = self._assignment.name
        teams = defaultdict(list)
        for claim in self.by_student.values():
            if claim.team and claim.attempt:
                teams[claim.attempt.id].append(claim.student)
        for members in teams.values():
            rows = filter(None, (find_submission(self._book, name, each) for each in members))
            if longest := max((row.extension for row in rows if row.extension), default=None):
                for row in (ensure_submission(self._book, name, each) for each in members):
                    row.extension = longest if row.extension is None else row.extension
        self._book.db.commit()

    def _new_owners(self, receipt: Receipt) -> list[str]:
        """Those for whom the work that this result is for now counts."""
        key = Sender(**receipt.sender).key
        claims = (self.by_student.get(student) for student in self.owners[key].students)
        return [claim.student for claim in claims if claim and claim.sender.key == key]

    def _move(self, holder: str, receipt: Receipt) -> None:
        transfer = Transfer(self._course, self._book, self._assignment.name, holder)
        is_provisional, totals = holder not in self._roster.enrolled, self._attempts.totals
        owners = self.owners[Sender(**receipt.sender).key]
        is_new_id = len(owners.students) == 1 and owners.students[0] in self._roster.enrolled
        if is_provisional and is_new_id and Sender(**receipt.sender).number:
            self._roster.renamed[holder] = owners.students[0]
            self._roster.save()
        total = totals.get(holder)
        for owner in self._new_owners(receipt):
            transfer.give_to(owner, receipt, with_extension=is_provisional)
            if total and total.attempt == receipt.attempt:
                totals.setdefault(owner, total)
        if total and total.attempt == receipt.attempt:
            del totals[holder]
        if holder not in self.by_student:  # or else marks for their own work may be among these
            transfer.withdraw(receipt, is_provisional)
