"""Causes for which a right answer can lose marks, so that a person should look at it."""

import re
from collections.abc import Iterator, Mapping

from shardcore.messages import Outcome
from shardcore.notebooks.assemble import Rebuilt
from shardcore.wording import first_few

# An error on another process arrives as text inside the test's own error.
_CAUSES = {
    r"No module named '([\w.]+)'": "it imports {}, which the grader does not have",
    r"cannot import name '(\w+)'": "it imports {}, which the grader's version does not have",
    r"magic (?:function )?`(%+\w+)` not found": "it uses {}, which the grader does not have",
    r"No such file or directory: '((?:\.\.?/){0,9}\w[^':]{0,99})'": "it opens {}, which the "
    "grader does not have",
    r"`([^`\n]{1,99})`.{0,300} cannot be sent to the ranks": "it uses {}, which cannot be sent "
    "to the ranks, so the answer was not tested",
    r"^(\w+) = .{0,300} cannot be read as an amount": "{} could not be read as one amount, and "
    "may still be right",
    r"wrote ([\d,]{1,20}) bytes to files while its memory was measured": "its memory was not "
    "marked, because it wrote {} bytes to files that it could read back, perhaps for debugging",
}


def of_lost_marks(notebook: Rebuilt, outcomes: Mapping[str, Outcome]) -> Iterator[str]:
    """Each possible cause once, with the first cell in which it showed."""
    first_seen: dict[str, str] = {}
    for name, outcome in outcomes.items():
        for pattern, cause in _CAUSES.items():
            if found := re.search(pattern, outcome.message):
                first_seen.setdefault(cause.format(found[1]), name)
    yield from first_few(f"{name}: {cause}" for cause, name in first_seen.items())
    yield from notebook.left_out
