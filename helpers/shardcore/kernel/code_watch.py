"""Noticing that loaded code has been changed, however that was spelled, and putting it back.

All of the course's own modules are watched. Of other libraries, only what the course names is.
"""

import builtins
import contextlib
import copy
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from traitlets import TraitType

from shardcore.kernel.spaces import ABSENT, Space, is_a, is_code
from shardcore.packages import LIBRARIES

# IPython and honest habits change these, and no verdict rests on them.
UNWATCHED = ("sys", "warnings", "logging", "matplotlib", "IPython", "__main__")
# These decide only how things are shown, and students do replace them.
DISPLAY_NAMES = ("print", "display", "__repr__", "__str__")
_BODY = ("__code__", "__defaults__", "__kwdefaults__")


class CodeWatch:
    def __init__(self) -> None:
        self._spaces: dict[int, Space] = {}
        self._bodies: dict[str, dict[FunctionType, Any]] = {part: {} for part in _BODY}
        self._tables: list[tuple[str, Any, Any]] = []  # constants that could be changed in place
        self._named: set[str] = set()
        self._course_files: set[str] = set()
        self._libraries: dict[str, ModuleType] = {"builtins": builtins}
        self.modules: dict[str, ModuleType] = {}

    def _add_space(self, space: Space) -> None:
        self._spaces[id(space.owner)] = space

    def add_course(self, modules: Iterable[ModuleType]) -> None:
        for module in modules:
            self.modules[module.__name__] = module
            self._course_files.add(getattr(module, "__file__", None) or "")
            self._add_space(Space(module, is_course=True))
            for name, value in list(vars(module).items()):
                self.add_given(name, value, module.__name__)
        self.add_libraries([])

    def add_given(self, name: str, value: Any, home: str) -> None:
        """Something that the course's module or notebook, `home`, has under this name."""
        if is_a(value, ModuleType):
            self._libraries.setdefault(value.__name__, value)
        elif is_a(value, type):
            self._add_class(value, is_course=value.__module__ == home)
        elif type(value) in (list, dict, set) and name.isupper() and home != "__main__":
            self._tables.append((name, value, copy.copy(value)))
        elif isinstance(value, FunctionType) and value.__module__ == home:
            self._add_function(value)

    def add_libraries(self, modules: Iterable[ModuleType], names: Iterable[str] = ()) -> None:
        """Watch what goes by any name that the course uses, in these and in those before."""
        self._named.update(names)
        self._libraries |= {module.__name__: module for module in modules}
        waiting = list(self._libraries.values())
        seen = set(map(id, waiting))
        for module in waiting:
            known = self._spaces.get(id(module))
            if (known and known.is_course) or module.__name__.partition(".")[0] in UNWATCHED:
                continue
            if known and known.saved.keys() >= self._named.intersection(vars(module)):
                continue
            space = Space(module, False, self._named.intersection(vars(module)))
            if known:
                space.save(space.saved | known.saved)  # what was changed since stays a change
            self._add_space(space)
            for value in space.saved.values():
                if is_a(value, type):
                    self._add_class(value, is_course=False)
                elif is_a(value, ModuleType) and id(value) not in seen:
                    seen.add(id(value))
                    self._libraries.setdefault(value.__name__, value)
                    waiting.append(value)

    def _add_class(self, kind: type, is_course: bool) -> None:
        is_immutable = kind.__flags__ & (1 << 8)
        known = self._spaces.get(id(kind))
        if is_immutable or (known and known.is_course >= is_course):
            return
        self._add_space(Space(kind, is_course))
        for member in vars(kind).values() if is_course else ():
            if isinstance(function := _function_of(member), FunctionType):
                self._add_function(function)
        for base in kind.__bases__:
            self._add_class(base, is_course=False)

    def _add_function(self, function: FunctionType) -> None:
        for part, saved in self._bodies.items():
            # To give defaults to a function that had none would change no call that worked before.
            if (value := getattr(function, part)) is not None:
                saved[function] = value
        self._named.update(_names_in(function.__code__))
        if isinstance(inner := vars(function).get("__wrapped__"), FunctionType):
            self._add_function(inner)

    def find(self, should_undo: Callable[[str], bool] = lambda _: False) -> list[str]:
        """What has been changed. It is put back, or else taken as it now is."""
        found = []
        for name, module in self.modules.items():
            if sys.modules.get(name) is not module:
                found.append(name)
                sys.modules.update({name: module} if should_undo(name) else {})
        for space in filter(Space.has_changed, self._spaces.values()):
            for name, old, new in list(space.changes()):
                if self._matters(space, name, old, new):
                    found.append(f"{space.label}.{name}")
                    if should_undo(found[-1]):
                        _put_back(space.owner, name, old)
            space.accept()
        for part, saved in self._bodies.items():
            now = map(operator.attrgetter(part), saved)
            for function in itertools.compress(saved, map(operator.is_not, now, saved.values())):
                found.append(f"the code of {function.__qualname__}")
                if should_undo(found[-1]):
                    setattr(function, part, saved[function])
        return found + [name for name, table, saved in self._tables if _differs(table, saved)]

    def _matters(self, space: Space, name: str, old: Any, new: Any) -> bool:
        if old is ABSENT:  # only if it hides something
            behind = space.owner.__mro__[1:] if isinstance(space.owner, type) else [builtins]
            old = next((vars(each)[name] for each in behind if name in vars(each)), None)
        is_a_setting = is_a(old, TraitType) and not is_code(new)  # IPython's, set on its class
        if is_a_setting or name in DISPLAY_NAMES:
            return False
        if space.is_course:
            return is_code(old) or (name.isupper() and old is not None)
        return is_code(old) and not self._is_a_librarys(new)

    def _is_a_librarys(self, value: Any) -> bool:
        """Libraries patch themselves and each other, as torch does when more of it is imported."""
        function = _function_of(value)
        if not isinstance(function, FunctionType):
            return False
        file = function.__code__.co_filename
        is_installed = file.startswith(LIBRARIES) and not file.endswith("mock.py")
        return is_installed or file in self._course_files


def _function_of(member: Any) -> Any:
    """The function inside a property, or a static, class or cached method."""
    if isinstance(member, property):
        return member.fget
    if type(member).__module__ in ("builtins", "functools"):
        return getattr(member, "__func__", None) or getattr(member, "func", member)
    return member


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _put_back(owner: Any, name: str, old: Any) -> None:
    with contextlib.suppress(Exception):
        if old is ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, old)


def _differs(table: Any, saved: Any) -> bool:
    """A table that starts empty is a cache or a registry."""
    if isinstance(table, dict):
        table, saved = [*table, *table.values()], [*saved, *saved.values()]
    is_same = len(table) == len(saved) and all(map(operator.is_, table, saved))
    return bool(saved) and not is_same and sorted(map(id, table)) != sorted(map(id, saved))
