"""The first release stored no attempts. This saves what it graded before new work replaces it."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from shardcore.errors import Held
from shardcore.notebooks.template import Assignment
from shardcore.notebooks.work import rebuild
from shardgrade.course import Course
from shardgrade.intake.submission import Contents, collected_at
from shardgrade.record.attempts import Attempts
from shardgrade.record.receipt import FILE, Receipt, read_receipt
from shardgrade.record.writer import Claim, text_digest

ORIGIN = "the notebook that an older shardgrade graded"
CAVEAT = f"this is {ORIGIN}, without any file that came with it"


def preserve(
    course: Course, assignment: Assignment, attempts: Attempts, claim: Claim, download: Path | None
) -> bool:
    """If other answers were graded before, keep those as an attempt too, and return True."""
    folder = course.folder("autograded", assignment.name, claim.student)
    receipt = read_receipt(folder)
    if not receipt or receipt.attempt or not claim.attempt:
        return False
    if receipt.held or _has_the_same_answers(assignment, attempts, claim, receipt):
        if total := attempts.totals.get(claim.student):
            attempts.totals[claim.student] = replace(total, attempt=claim.attempt.id)
        return False
    files = {path.name: path.read_bytes() for path in folder.glob("*.ipynb")}
    graded = datetime.fromtimestamp((folder / FILE).stat().st_mtime, UTC)
    source = download or course.folder("submitted", assignment.name, claim.student)
    arrived = max(
        (p.lstat().st_ctime for p in (source, *source.rglob("*")) if p.exists()), default=0
    )
    if 0 < arrived < graded.timestamp():  # the new work was there already, and was passed over
        graded = datetime.now(UTC)
    contents = Contents(files, {"": CAVEAT}, collected_at(folder))
    attempts.keep_earlier(receipt.sender_of(claim.student), contents, ORIGIN, graded)
    return True


def _has_the_same_answers(
    assignment: Assignment, attempts: Attempts, claim: Claim, receipt: Receipt
) -> bool:
    assert claim.attempt is not None
    with suppress(Held):
        return all(
            receipt.answer_digests.get(f"{each.template.name}/{answer.name}")
            in (None, text_digest(answer.text))
            for each in rebuild(assignment, attempts.read(claim.attempt)).notebooks
            for answer in each.answers
        )
    return False
