"""Records what the names in modules and classes stand for, and finds those that have changed."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

ABSENT = object()


class Space:
    """A module or class, and what its names stood for. Without `names`, all of them count."""

    def __init__(self, owner: Any, is_course: bool, names: Iterable[str] | None = None) -> None:
        self.owner, self.is_course, self._kind = owner, is_course, type(owner)
        self.label = owner.__qualname__ if is_a(owner, type) else vars(owner).get("__name__", "")
        self._now: Mapping[str, Any] = vars(owner)
        self._names = None if names is None else [name for name in names if name in self._now]
        self.accept()

    def accept(self) -> None:
        """Take the present contents as the right ones."""
        names = self._now if self._names is None else self._names
        self.save({name: self._now[name] for name in names if name in self._now})

    def save(self, contents: dict[str, Any]) -> None:
        """Each object that a forked process looks at costs it a page, so it looks at few."""
        self.saved = contents
        keys = [name for name, value in contents.items() if is_code(value) or name.isupper()]
        # `itemgetter` returns a tuple only if it has at least two keys.
        self._read = operator.itemgetter(*keys, keys[0]) if keys else lambda _: ()
        self._values = self._read(contents)
        self._size = len(contents) if self._names is None else None

    def has_changed(self) -> bool:
        """This is asked of every space on every rank after every check, so it loops in C."""
        try:
            return (
                any(map(operator.is_not, self._read(self._now), self._values))
                or (self._size is not None and self._size != len(self._now))
                or (self.is_course and type(self.owner) is not self._kind)
            )
        except KeyError:  # a name was deleted
            return True

    def changes(self) -> Iterator[tuple[str, Any, Any]]:
        """Each name with what it was and what it is."""
        if self.is_course and type(self.owner) is not self._kind:
            yield "__class__", self._kind, type(self.owner)
        for name in {**self.saved, **self._now} if self._names is None else self.saved:
            old, new = self.saved.get(name, ABSENT), self._now.get(name, ABSENT)
            if old is not new:
                yield name, old, new


def is_a(value: Any, kind: type) -> bool:
    """`isinstance` would ask the value for its class, and some of torch's warn when asked."""
    return issubclass(type(value), kind)


def is_code(value: Any) -> bool:
    return callable(value) or is_a(value, ModuleType) or hasattr(type(value), "__get__")
