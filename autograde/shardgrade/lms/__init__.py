"""All that is known of each LMS, in one module each. `interface.Lms` is what a module provides."""

from shardgrade.lms import blackboard, brightspace, canvas, moodle
from shardgrade.lms.interface import ClassList, Lms
from shardgrade.lms.sheet import Rows

# Where two fit a download equally well, the one whose names are more telling comes first.
BY_DOWNLOAD: list[Lms] = [blackboard, brightspace, moodle, canvas]
# The first that recognises a sheet reads it.
BY_SHEET: list[Lms] = [canvas, brightspace, blackboard, moodle]


def recognise(rows: Rows) -> tuple[Lms, ClassList] | None:
    """The LMS whose sheet this is, and the students in it."""
    for lms in BY_SHEET:
        if listed := lms.read_class(rows):
            return lms, listed
    return None
