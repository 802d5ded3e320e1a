"""Counts, lists and paragraphs in messages. A list that is cut short says how much is left out."""

from collections.abc import Iterable

MOST_LISTED = 5


def first_few(items: Iterable[str]) -> list[str]:
    """The first items, and then how many more there are."""
    listed = list(items)
    left_out = len(listed) - MOST_LISTED
    return [*listed[:MOST_LISTED], f"and {left_out} more"] if left_out > 0 else listed


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some_of(names: Iterable[str]) -> str:
    return ", ".join(first_few(names)).replace(", and ", " and ")


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def paragraphs(*texts: str) -> str:
    """Empty texts are left out."""
    return "\n\n".join(filter(None, texts))
