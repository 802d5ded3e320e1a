"""Reads a file that a person hands to the planner, in whichever encoding it was saved."""

import os
import re
from pathlib import Path

from shardcore.text import decode
from shardlab.plan.inputs import PlanError


def read_text(path: Path, most_bytes: int, refusal: str) -> str:
    """With plain line ends. `refusal` follows the path if the file is larger, or is not text."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise PlanError(f"Cannot read {path}: {error.strerror}.") from None
    text = decode(data).text
    if len(data) > most_bytes or "\0" in text:
        raise PlanError(f"{path} {refusal}")
    return re.sub(r"\r\n?", "\n", text).lstrip("\N{ZERO WIDTH NO-BREAK SPACE}")
