"""A simple model of who should have which mark, for the simulated term. It knows no files."""

from dataclasses import dataclass, field

MEANS = {
    "right": "sum(values) / len(values)",
    "rounded": "sum(values) // len(values)",  # passes `mean-both` until that test is corrected
    "wrong": "-1",
}


@dataclass(frozen=True)
class Work:
    serial: int
    doubles: bool
    mean: str
    why: str
    day: int  # on which it was handed in
    route: str = "upload"  # or "email", "dated email" or "exchange"

    def answers(self):
        return {
            "double": f"double = lambda x: x * {2 if self.doubles else 3}  # {self.serial}",
            "mean": f"mean = lambda values: {MEANS[self.mean]}",
            "why": self.why,
        }


@dataclass
class Marks:
    """One assignment's."""

    due_day: int | None = None  # after which the mark is 0
    is_corrected: bool = False
    counts: dict = field(default_factory=dict)  # the work, by student
    seen: dict = field(default_factory=dict)  # all of their work that came in
    by_hand: dict = field(default_factory=dict)
    extra_credit: dict = field(default_factory=dict)  # on the test `double-visible`
    extra_days: dict = field(default_factory=dict)
    picked: set = field(default_factory=set)
    totals: dict = field(default_factory=dict)  # the score, and the work that it was given for
    waiting: set = field(default_factory=set)  # submitted or collected, and not yet graded
    timed: set = field(default_factory=set)  # the uploads that a worksheet gave a time
    marked_work: dict = field(default_factory=dict)  # the work that had the extra credit last

    def take_in(self, student, work, is_graded=True):
        self.waiting.discard(student)
        if work not in self.seen.setdefault(student, []):
            self.seen[student].append(work)
            if is_graded and student not in self.picked:
                self.count(student, self.latest(student))

    def latest(self, student):
        """An email's date is long past, so any work with no date came to us after it."""
        seen = self.seen[student]
        return ([each for each in seen if each.route != "dated email"] or seen)[-1]

    def pick(self, student, work):
        (self.picked.add if work else self.picked.discard)(student)
        self.count(student, work or self.latest(student))

    def count(self, student, work):
        if student in self.counts and self.counts[student].why != work.why:
            self.by_hand.pop(student, None)
        if self.counts.get(student) != work:
            self.marked_work.pop(student, None)
        self.counts[student] = work

    def has_time(self, work):
        return work.route == "exchange" or work in self.timed

    def is_late(self, student, work):
        return (
            self.has_time(work)
            and self.due_day
            and work.day > self.due_day + self.extra_days.get(student, 0)
        )

    def needs_a_pick(self, student):
        work, seen = self.counts[student], self.seen[student]
        if student in self.picked:
            return False
        if self.has_time(work):
            loses_marks = self.is_late(student, work) and self.earned(student)
            return loses_marks and not all(self.is_late(student, each) for each in seen)
        if work.route == "upload":  # it has no time, so any email may be older or newer
            may_be_late = self.due_day is not None  # every zip is from after the due date
            return may_be_late or any(each.route != "upload" for each in seen)
        later = seen[seen.index(work) + 1 :]
        return work.route == "email" and any(each.route == "dated email" for each in later)

    def earned(self, student):
        return (
            self.automatic(student)
            + self.by_hand.get(student, 0)
            + self.extra_credit.get(student, 0)
        )

    def automatic(self, student):
        work = self.counts[student]
        return 3 * work.doubles + {"right": 4, "rounded": 1 if self.is_corrected else 3}.get(
            work.mean, 0
        )

    def cell(self, student):
        """What the term's sheet should say."""
        if student in self.waiting:
            return "not graded"
        if student in self.totals:
            score, work = self.totals[student]
            return f"{score:g}" if work == self.counts.get(student) else "not yet marked"
        if student not in self.counts:
            return "missing" if self.counts else "not graded"
        has_stale_credit = student in self.extra_credit and student not in self.marked_work
        if student not in self.by_hand or has_stale_credit or self.needs_a_pick(student):
            return "not yet marked"
        return "0" if self.is_late(student, self.counts[student]) else f"{self.earned(student):g}"
