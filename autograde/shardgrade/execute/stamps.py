"""Tells which of thousands of dicts and functions may have been written to, without using them.

Python writes a reference count into each object that it looks at, and a forked process must first
copy that object's page. Reading an object's own bytes writes nothing there.
"""

import ctypes
import operator
import sys
from collections.abc import Hashable
from itertools import compress
from types import FunctionType
from typing import Any

_POINTER = ctypes.sizeof(ctypes.c_void_p)
_CLASS_AT = object.__basicsize__ - _POINTER  # the header ends in the class, after the count
_read = operator.attrgetter("raw")


def _window(thing: Any, size: int) -> Any:
    return (ctypes.c_char * (size - _CLASS_AT)).from_address(id(thing) + _CLASS_AT)


# Until 3.14, each write to a dict gives it a new version number (PEP 509, withdrawn by PEP 699).
DICTS_HAVE_VERSIONS = sys.version_info < (3, 14)


class Stamps:
    """Each thing is entered under a tag, and is a suspect until the next call of `suspects`."""

    def __init__(self) -> None:
        self._places: dict[int, int] = {}  # in the lists, by the thing's id
        self._things: list[Any] = []  # which keeps their memory theirs
        self._tags: list[Hashable] = []
        self._windows: list[Any] = []
        self._seen: list[bytes] = []
        self._unknowable: dict[Hashable, None] = {}

    def add(self, tag: Hashable, thing: Any) -> None:
        """Of a dict its items are followed, of a function its parts, and of the rest the class."""
        kind = type(thing)
        if kind is dict and not DICTS_HAVE_VERSIONS:
            self._unknowable[tag] = None
        elif id(thing) in self._places:
            self._seen[self._places[id(thing)]] = b""
        else:
            is_whole = kind is dict or kind is FunctionType
            self._places[id(thing)] = len(self._things)
            self._things.append(thing)
            self._tags.append(tag)
            self._windows.append(_window(thing, (kind if is_whole else object).__basicsize__))
            self._seen.append(b"")

    def suspects(self) -> list[Any]:
        """The tags of all that has changed since the last call, and perhaps of some more."""
        before, self._seen = self._seen, list(map(_read, self._windows))
        changed = compress(self._tags, map(operator.ne, before, self._seen))
        return list(self._unknowable | dict.fromkeys(changed))
