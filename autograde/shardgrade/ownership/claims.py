"""Bringing the stored results into line with whose work is whose."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

from nbgrader import api

from shardcore.notebooks.template import Assignment
from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.ownership.latest import Latest, handed_in, latest
from shardgrade.ownership.lms_times import LmsTimes
from shardgrade.ownership.owners import Matcher, Owners
from shardgrade.ownership.teammates import Teammates
from shardgrade.people.person import Sender
from shardgrade.record.attempts import EXCHANGE, Attempt, Attempts
from shardgrade.record.gradebook import ensure_submission, find_submission, locked_marks
from shardgrade.record.receipt import Receipt, read_receipt
from shardgrade.record.roster import Roster
from shardgrade.record.transfer import Transfer, follow_new_ids
from shardgrade.record.writer import Claim, ResultWriter
from shardgrade.settings import lms_zone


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
        folders = course.students("autograded", assignment.name)
        self._receipts = {k: r for k, folder in folders.items() if (r := read_receipt(folder))}
        held_for = {
            student: receipt.sender_of(student) for student, receipt in self._receipts.items()
        }
        senders = [*held_for.values(), *(each.sender for each in attempts.all)]
        self.owners: dict[str, Owners] = Matcher(assignment, roster, attempts).owners(senders)
        self.senders = {sender.key: sender for sender in senders}

        theirs: defaultdict[str, list[Attempt]] = defaultdict(list)
        self._times = LmsTimes(course, assignment.name, attempts)
        for key, sender in self.senders.items():
            sent = self._times.timed_attempts(sender)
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
        pick = command_line("shardgrade", "pick", self._assignment.name, student, "NUMBER")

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
        claim = replace(claim, flags=flags, objections=objections, earlier_times=earlier)
        return self._times.with_doubts(claim, attempt, bool(picked))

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
