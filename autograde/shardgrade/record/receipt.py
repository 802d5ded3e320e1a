"""shardgrade.json: what was graded, and what a person should know about it."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from shardcore.files import write_files
from shardgrade.errors import ShardgradeError
from shardgrade.people.person import Sender

FILE = "shardgrade.json"
FORMAT = 1
PENDING = "not graded yet; run shardgrade grade again"


@dataclass(frozen=True)
class Receipt:
    held: str = ""  # why there are no marks
    flags: list[str] = field(default_factory=list)
    lms: str = ""
    lms_id: str = ""
    late_in_lms: bool = False
    sender: dict[str, Any] = field(default_factory=dict)
    attempt: int = 0  # its id; 0 if the work was not kept
    team: list[str] = field(default_factory=list)  # all whose work this is, if more than one
    is_stranger: bool = False  # to the roster
    is_reassigned: bool = False  # by the instructor, away from whoever sent it
    attempt_number: int = 0  # as `shardgrade history` numbers this student's attempts
    attempt_flags: list[str] = field(default_factory=list)  # about which attempt counts
    attempt_objections: list[str] = field(default_factory=list)  # those that need a decision
    time_doubt: str = ""  # an objection that holds only if the work may be late
    latest_time: str = ""  # by which it was handed in, if its own time is missing or too early
    first_upload: str = ""  # the earliest time that Moodle's worksheets have shown
    # The times of earlier attempts, by their numbers. An unknown time is an empty string.
    earlier_times: dict[str, str] = field(default_factory=dict)
    is_doubtful: bool = False  # whose it is, or which attempt
    earlier_hand_marks: str = ""  # a digest of those that were given before this attempt came
    fingerprint: str = ""  # of everything that the marks depend on
    assignment_digest: str = ""
    checks_digest: str = ""
    # These three go by "notebook/cell".
    marks: dict[str, float | None] = field(default_factory=dict)
    answer_digests: dict[str, str] = field(default_factory=dict)
    changed_since_marked: list[str] = field(default_factory=list)

    def sender_of(self, student: str) -> Sender:
        """A receipt that names none is from a version that made the student's id of it."""
        if self.sender:
            return Sender(**self.sender)
        if self.lms and f"_{student}".endswith(f"_{self.lms_id}"):
            name = student.removesuffix(self.lms_id).replace("_", " ").strip()
            return Sender(name, self.lms, self.lms_id, per_assignment=self.lms == "moodle")
        return Sender(student, is_login=True)


def read_receipt(folder: Path) -> Receipt | None:
    """None if shardgrade has not been here, though stock nbgrader may have."""
    try:
        stored = json.loads((folder / FILE).read_bytes())
        version = int(stored["format"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        return Receipt(held=f"this student's {FILE} is damaged; run shardgrade grade again")
    if version > FORMAT:
        raise ShardgradeError(f"{folder / FILE} was written by a newer shardgrade. Upgrade it.")
    return Receipt(**{f.name: stored[f.name] for f in fields(Receipt) if f.name in stored})


def write_receipt(folder: Path, receipt: Receipt) -> None:
    text = json.dumps({"format": FORMAT, **asdict(receipt)}, indent=1)
    write_files({folder / FILE: f"{text}\n".encode()})
