"""Numbers as people type them, and the error for input that cannot be planned."""

import difflib
import math
import numbers
import re
import reprlib
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from shardlab.errors import ExplainedError

_NUMBER = r"([-+]?(?:\d{1,3}(?:,\d{3})+|\d[\d_]*|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d{1,2})?)"
_COUNTS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_COUNTS |= {"million": 10**6, "billion": 10**9, "trillion": 10**12}
_LENGTHS = {"": 1, "k": 2**10, "m": 2**20}
_SIZES = {"b": 1, "bytes": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_SIZES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}


class PlanError(ExplainedError, ValueError):
    """The planner was given a model, device, number or layout that it cannot work with."""


def parse_count(text: str) -> Decimal | None:
    """`500M`, `1.5 B`, `7e9` or `124,439,808` as a number. None if it is something else."""
    return _parse(text, _COUNTS)


def parse_length(text: str) -> Decimal | None:
    """A number of tokens as papers round it: `128k` is 131,072, and `4M` is 4,194,304."""
    return _parse(text, _LENGTHS)


def parse_size(text: str) -> Decimal | None:
    """`24GiB` or `1.5 MB` in bytes. None if it is something else."""
    return _parse(text, _SIZES)


def _parse(text: str, units: dict[str, int]) -> Decimal | None:
    match = re.fullmatch(_NUMBER + r"\s*([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        return None
    return Decimal(re.sub("[,_]", "", match[1])) * units[match[2]]


def whole(name: str, value: Any, most: float = 10**9) -> int:
    """`value` as an int, which must lie between 1 and `most`."""
    is_number = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    if not (is_number and 1 <= value < math.inf and value == int(value)):
        shown = _short(value) if is_number else reprlib.repr(value)
        raise PlanError(f"{name} must be a whole number, 1 or more, not {shown}.")
    if value > most:
        raise PlanError(f"{name} is {_short(value)}, and the planner stops at {most:,}.")
    return int(value)


def positive(name: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 1e-12 <= value <= 1e18):
        raise PlanError(f"{name} must be a number above 0, and at most 1e18.")
    return float(value)


def _short(number: Any) -> str:
    """Python refuses to write an int of thousands of digits."""
    if 10**18 < abs(number) < math.inf:
        return f"about {Decimal(number):.0e}"
    return f"{int(number):,}" if 1 <= number < math.inf and number == int(number) else str(number)


def one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in (choices := list(choices)):
        raise PlanError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0.7)
    return f" Did you mean {close[0]}?" if close else ""
