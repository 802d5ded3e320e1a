"""A seeded term, in a random order and with the grader killed at random, against `term_model`."""

import copy
import csv
import itertools
import random
import re
import shutil
import subprocess
import time
from collections import Counter

import nbformat
import pytest
from term_model import MEANS, Marks, Work
from tiny_course import find, source_notebook, write_tree

CANVAS, MOODLE_TEAMS, EXCHANGE = ASSIGNMENTS = "hw", "hw2", "hw3"
DUE_DAY = 10
WORKSHEET = "Identifier,Full name,Username,Group,Grade,Maximum Grade,Last modified (submission)"


class Term:
    def __init__(self, course, size, seed, kill_share):
        self.course, self.chance, self.kill_share = course, random.Random(seed), kill_share
        self.students = [f"s{number:02}" for number in range(size)]
        self.teams = {f"Team {n}": self.students[3 * n : 3 * n + 3] for n in range(size // 3)}
        self.model = {CANVAS: Marks(), MOODLE_TEAMS: Marks(DUE_DAY), EXCHANGE: Marks(DUE_DAY)}
        self.latest = {name: {} for name in ASSIGNMENTS}  # as the LMS or the exchange has it
        self.downloads, self.serials, self.done = [], itertools.count(1), Counter()
        self.has_roster = False
        course.configure("c.LateSubmissionPlugin.penalty_method = 'zero'")
        for name in MOODLE_TEAMS, EXCHANGE:
            course.add_assignment(name)
        course.must("build")
        self.inbound = course.root.parent / "exchange/term/inbound"
        course.configure(f"c.Exchange.root = {str(self.inbound.parents[1])!r}")
        course.configure("c.CourseDirectory.course_id = 'term'")
        course.configure("c.Shardgrade.lms_timezone = 'Europe/Berlin'")
        for name in MOODLE_TEAMS, EXCHANGE:
            course.must("due", name, f"2025-10-{DUE_DAY} 09:30 Europe/Berlin")

    @staticmethod
    def surname(student):
        return "Abc" + "xyz"[int(student[1:]) % 3]  # so that most have namesakes

    def new_work(self, name, author, route="upload"):
        chance, before = self.chance, self.latest[name].get(author)
        serial = next(self.serials)
        why = before.why if before and chance.random() < 0.5 else f"Reason {serial}."
        day = min(24, (before.day if before else DUE_DAY - 4) + chance.randint(1, 5))
        return Work(serial, chance.random() < 0.7, chance.choice(list(MEANS)), why, day, route)

    def notebook(self, work):
        return self.course.work(work.answers())

    def some(self, authors):
        return self.chance.sample(list(authors), self.chance.randint(1, len(authors) // 2 + 1))

    def members(self, author):
        return self.teams.get(author, [author])

    # What happens in a term

    def download(self, name=None):
        name = name or self.chance.choice([CANVAS, MOODLE_TEAMS])
        for author in self.some(self.students if name == CANVAS else self.teams):
            self.latest[name][author] = self.new_work(name, author)
        files = {}
        for author, work in self.latest[name].items():
            if name == CANVAS:
                file = f"{self.surname(author).lower()}jo_1{author[1:]}_{work.serial}_hw.ipynb"
            else:
                file = f"{author}_{author[5:]}_assignsubmission_file/hw.ipynb"
            files[file] = self.notebook(work)
        # The model's days follow no one calendar, so the zips' dates must not order the uploads.
        path = self.course.download(files, f"{len(self.downloads)}.zip", (2025, 10, 31, 0, 0, 0))
        self.downloads.append((name, path))
        self.grade(name, self.latest[name], path)

    def old_download_again(self):
        name, path = self.chance.choice(self.downloads)
        self.grade(name, {}, path)

    def worksheet(self):
        """Moodle's times become known, and its sheet is filled in."""
        marks, lines = self.model[MOODLE_TEAMS], [WORKSHEET]
        for team, work in self.latest[MOODLE_TEAMS].items():
            time = f"{work.day} October 2025, {work.serial // 60}:{work.serial % 60:02}"
            for s in self.teams[team]:
                lines.append(f'Participant 5{s[1:]},Jo Abc,{s},{team},,9.00,"{time}"')
        if not self.latest[MOODLE_TEAMS]:
            return
        marks.timed |= set(self.latest[MOODLE_TEAMS].values())
        path = self.course.file("worksheet.csv", "\n".join(lines))
        said = self.course.run("export", MOODLE_TEAMS, "--into", path).out
        self.require_the_models_marks()
        for row in csv.DictReader(path.read_text().splitlines()):
            cell = marks.cell(student := row["Username"])
            if cell[0].isdigit() and float(cell) <= 9:
                assert row["Grade"] == cell
            else:
                assert not row["Grade"] and re.search(rf"Not written:.*\({student}\): ", said, re.S)
            self.done["rows filled or listed"] += 1

    def email(self, route="email"):
        student = self.chance.choice(self.students)
        work = self.new_work(CANVAS, student, route)
        path = self.course.file("mail.ipynb", self.notebook(work))
        at = ["--at", f"2025-01-01 {work.serial // 60}:{work.serial % 60:02} CET"]
        self.grade(CANVAS, {student: work}, path, "--student", student, *at * (route != "email"))

    def dated_email(self):
        self.email("dated email")

    def collect(self):
        """Each student submits once or twice, and only their last attempt is collected."""
        sent, newest = [], {}
        for student in self.some(self.students):
            for _ in range(self.chance.randint(1, 2)):
                work = self.latest[EXCHANGE][student] = self.new_work(EXCHANGE, student, "exchange")
                time = f"2025-10-{work.day:02} 09:{work.serial // 60:02}:{work.serial % 60:02} CEST"
                files = {"hw.ipynb": self.notebook(work), "timestamp.txt": time}
                folder = write_tree(self.inbound / f"{student}+{EXCHANGE}+{time}+x", files)
                sent.append((student, work))
            newest[student] = folder
            self.model[EXCHANGE].waiting.add(student)
        self.require_the_models_marks()
        for student, folder in newest.items():
            collected = self.course.root / "submitted" / student / EXCHANGE
            shutil.copytree(folder, collected, dirs_exist_ok=True)
        self.require_the_models_marks()
        before = copy.deepcopy(self.model)
        for student, work in sent:
            self.model[EXCHANGE].take_in(
                student, work, is_graded=work == self.latest[EXCHANGE][student]
            )
        self.run(before, "grade", EXCHANGE)

    def pick(self, name=None, student=None):
        name = name or self.chance.choice([each for each in ASSIGNMENTS if self.model[each].counts])
        before, marks = copy.deepcopy(self.model), self.model[name]
        lowest = 1 if student else 0  # 0 takes a pick back
        student = student or self.chance.choice(list(marks.counts))
        number = self.chance.randint(lowest, len(marks.seen[student]))
        for member in self.team_of(student, name):
            marks.pick(member, marks.seen[student][number - 1] if number else None)
        self.course.must("pick", name, student, number or "latest")
        self.require_no_wrong_number(before)
        self.run(None, "grade", name)
        self.require_the_models_marks()

    def total(self):
        name, student = self.chance.choice(ASSIGNMENTS), self.chance.choice(self.students)
        before, marks = copy.deepcopy(self.model), self.model[name]
        score = self.chance.choice([0, 4.5, "none"])
        for member in self.team_of(student, name):
            marks.totals[member] = score, marks.counts.get(member)
            if score == "none":
                del marks.totals[member]
        self.run(before, "mark", name, student, score)

    def extra_credit(self):
        marks = self.model[CANVAS]
        for student in self.some(marks.counts) if marks.counts else ():
            self.course.mark(student, None, cell="double-visible", extra=0.25)
            marks.extra_credit[student], marks.marked_work[student] = 0.25, marks.counts[student]
        self.require_the_models_marks()

    def team_of(self, student, name):
        is_team_work = name == MOODLE_TEAMS and student in self.model[name].counts
        return self.teams[f"Team {int(student[1:]) // 3}"] if is_team_work else [student]

    def correct_a_test(self):
        name = self.chance.choice([each for each in ASSIGNMENTS if self.model[each].counts])
        source = source_notebook()
        find(source, "mean-both").source += "\nexpect(mean([1, 2]), 1.5)"
        nbformat.write(source, self.course.root / "source" / name / "hw.ipynb")
        before = copy.deepcopy(self.model)
        self.model[name].is_corrected = True
        self.run(before, "grade", name)

    def extend(self):
        before, students = copy.deepcopy(self.model), self.some(self.students)[:5]
        days = self.chance.randint(0, 6)
        self.model[EXCHANGE].extra_days |= dict.fromkeys(students, days)
        self.run(before, "extend", EXCHANGE, *students, "--days", days)

    def extend_a_team(self):
        """Through one member, before or after the team hands in."""
        before, marks = copy.deepcopy(self.model), self.model[MOODLE_TEAMS]
        members, days = self.chance.choice(list(self.teams.values())), self.chance.randint(1, 9)
        marks.extra_days |= dict.fromkeys(members, days)
        self.run(before, "extend", MOODLE_TEAMS, members[0], "--days", days)

    def mark(self, everyone=False):
        for name, marks in self.model.items():
            authors = self.teams if name == MOODLE_TEAMS else self.students
            for author in authors if everyone else self.some(authors):
                if (first := self.members(author)[0]) in marks.counts:
                    score = self.chance.choice([0, 0.5, 1, 2])
                    self.course.mark(first, score, assignment=name)
                    marks.by_hand |= dict.fromkeys(self.members(author), score)
        self.require_the_models_marks()

    def roster(self):
        lines = ["id,first_name,last_name,lms_user_id,team"]
        lines += [
            f"{s},Jo,{self.surname(s)},1{s[1:]},Team {int(s[1:]) // 3}" for s in self.students
        ]
        self.run(None, "roster", self.course.file("roster.csv", "\n".join(lines)))
        self.has_roster = True
        self.require_the_models_marks()

    # Running shardgrade, and comparing

    def grade(self, name, works, *arguments):
        before = copy.deepcopy(self.model)
        for author, work in works.items():
            for student in self.members(author):
                self.model[name].take_in(student, work)
        self.run(before, "grade", name, *arguments)

    def run(self, before, *arguments):
        can_compare, name, said = self.has_roster and before, arguments[1], ""
        scores = self.scores(name) if can_compare else {}
        while self.chance.random() < self.kill_share:
            said += self.run_and_kill(*arguments)
            if can_compare:
                self.require_no_wrong_number(before)
        said += self.course.must(*arguments).out
        if can_compare:
            self.require_the_models_marks()
            for student, score in self.scores(name).items():
                if scores.get(student, score) != score:
                    assert f"  {student}: {scores[student]} -> " in said, f"not told: {student}"
                    self.done["changes told"] += 1

    def run_and_kill(self, *arguments):
        lock = self.course.root / "gradebook.db.lock"
        lock.unlink(missing_ok=True)
        with self.course.start(*arguments, stdout=subprocess.PIPE, text=True) as grader:
            while not lock.exists() and grader.poll() is None:
                time.sleep(0.01)
            time.sleep(self.chance.random() ** 2 * 4)
            self.done["kills"] += grader.poll() is None
            grader.kill()
            return grader.stdout.read()

    def scores(self, name):
        if self.course.run("export", name).code:
            return {}
        return {student: row["score"] for student, row in self.course.rows(name).items()}

    def cells(self):
        sheet = self.course.term()
        return {(s, name): row[name] for s, row in sheet.items() for name in ASSIGNMENTS}

    def require_no_wrong_number(self, before):
        for (student, name), cell in self.cells().items():
            allowed = {model[name].cell(student) for model in (before, self.model)}
            assert cell in allowed or not cell[0].isdigit(), (student, name, cell, allowed)

    def require_a_history_that_adds_up(self):
        for name in ASSIGNMENTS:
            said = self.course.must("history", name).out
            for old, new, reasons in re.findall(r": ([\d.]+) -> ([\d.]+) \((.*)\)", said):
                if re.search("total (given )?by hand", reasons):
                    continue
                parts = re.findall(r"(penalty)? ([\d.]+) -> ([\d.]+)", reasons.replace("none", "0"))
                change = sum((float(b) - float(a)) * (-1 if late else 1) for late, a, b in parts)
                assert change == float(new) - float(old), reasons
                self.done["history lines added up"] += 1

    def require_the_models_marks(self):
        pairs = itertools.product(self.students, ASSIGNMENTS)
        expected = {(student, name): self.model[name].cell(student) for student, name in pairs}
        assert self.cells() == expected
        self.done["numbers compared"] += sum(cell[0].isdigit() for cell in expected.values())


def live_through(term, rounds):
    for name in term.chance.choice([[], [CANVAS], [CANVAS, MOODLE_TEAMS]]):
        term.download(name)
    term.roster()
    term.download()
    events = [term.download, term.old_download_again, term.email, term.collect, term.extend]
    events += [term.dated_email, term.worksheet, term.extend_a_team, term.extra_credit]
    events = [*events, term.pick, term.total, term.mark, term.download] * rounds
    for event in term.chance.sample([*events, *[term.correct_a_test] * 2], len(events) + 2):
        event()
    term.download(MOODLE_TEAMS)
    term.worksheet()
    term.mark(everyone=True)
    for name, marks in term.model.items():
        for student in filter(marks.needs_a_pick, list(marks.counts)):
            term.pick(name, student)
            term.done["picks that were asked for"] += 1
    term.mark(everyone=True)
    term.require_a_history_that_adds_up()
    print(dict(term.done))
    assert term.done["numbers compared"] and term.done["changes told"]
    assert term.done["history lines added up"] and term.done["rows filled or listed"]


def test_a_small_term_ends_with_the_models_marks(course):
    live_through(Term(course, size=6, seed=0, kill_share=0), rounds=1)


@pytest.mark.stress
@pytest.mark.parametrize("seed", range(3))
def test_a_term_of_sixty_with_kills_has_no_silent_wrong_mark(tiny, seed):
    term = Term(tiny, size=60, seed=seed, kill_share=0.5)
    live_through(term, rounds=3)
    assert term.done["kills"]
