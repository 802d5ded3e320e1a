"""Finds the value that cannot be sent to the ranks, and names the variable that holds it.

pickle's own errors say neither. So after a failure, each part of the work is tried by itself, the
innermost parts first.
"""

import contextlib
import functools
import inspect
import io
import itertools
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from shardcore.wording import capitalized
from shardlab.errors import LaunchError
from shardlab.ranks.shipping import WorkPickler

MOST_PARTS = 5_000
MOST_DEPTH = 12
MOST_ITEMS = 200  # that are tried of one list or dict

_ALWAYS_SENDABLE = (int, float, str, bytes, type(None))


@dataclass(frozen=True)
class _Part:
    value: Any
    name: str  # how the user would write it, such as `model.lock`
    place: str  # a phrase that says where that name is, with {} for the name
    holders: tuple[Any, ...] = ()  # the parts that contain this one, the outermost first


def explain_pickling(fn: Any, args: tuple[Any, ...], error: Exception) -> LaunchError:
    culprit = next((part for part in _parts(fn, args) if _pickled(part) is None), None)
    return _explanation(fn, culprit, f"pickling it raised {type(error).__name__}: {error}")


def explain_unpickling(
    fn: Any, args: tuple[Any, ...], error: str, on_one_rank: Callable[..., int | None]
) -> LaunchError:
    """The parts are tried on a rank, because in this process they would unpickle without error."""
    parts, index = list(_parts(fn, args)), None
    with contextlib.suppress(LaunchError):
        index = on_one_rank(_first_to_raise, list(map(_pickled, parts)), error)
    culprit = None if index is None else parts[index]
    return _explanation(fn, culprit, f"rebuilding it on a rank raised {error}")


def _first_to_raise(pickles: list[bytes | None], expected: str) -> int | None:
    for index, data in enumerate(pickles):
        try:
            if data:
                _PartUnpickler(io.BytesIO(data)).load()
        except Exception as error:
            if f"{type(error).__name__}: {error}" == expected:
                return index
    return None


class _PartPickler(WorkPickler):
    """Leaves out the part's holders, so that a part is not blamed for referring back to them."""

    left_out: frozenset[int]

    def persistent_id(self, value: Any) -> str | None:
        return "holder" if id(value) in self.left_out else None


class _PartUnpickler(pickle.Unpickler):
    def persistent_load(self, _: Any) -> type:
        return type("Holder", (), {})


def _pickled(part: _Part) -> bytes | None:
    pickler = _PartPickler(buffer := io.BytesIO(), rank=0)
    pickler.left_out = frozenset(map(id, part.holders))
    try:
        pickler.dump(part.value)
    except Exception:
        return None
    return buffer.getvalue()


def _parts(fn: Any, args: tuple[Any, ...]) -> Iterator[_Part]:
    """The work and all that it refers to. Each part comes before the one that holds it."""
    seen: set[int] = set()

    def visit(part: _Part) -> Iterator[_Part]:
        if type(part.value) in _ALWAYS_SENDABLE or id(part.value) in seen:
            return
        seen.add(id(part.value))
        if len(part.holders) < MOST_DEPTH and len(seen) < MOST_PARTS:
            for value, name, place in _contents(part):
                yield from visit(_Part(value, name, place, (*part.holders, part.value)))
        yield part

    for index, argument in enumerate(args):
        yield from visit(_Part(argument, f"args[{index}]", "the argument `{}`"))
    yield from visit(_Part(fn, _name_of(fn), "`{}`"))


def _contents(part: _Part) -> Iterator[tuple[Any, str, str]]:
    """The value, name and place of each part directly inside this one."""
    value = part.value
    if _compiler_of(value) or isinstance(value, types.ModuleType):
        return
    if isinstance(value, types.FunctionType):
        if _is_sent_as_code(value):
            place = f"the variable `{{}}`, which `{value.__qualname__}` uses,"
            yield from ((each, name, place) for name, each in _variables_of(value).items())
    elif hasattr(type(value), "cache_info"):  # a function under `functools.lru_cache`
        yield value.__wrapped__, part.name, part.place
    elif isinstance(value, types.MethodType):
        yield value.__self__, "self", f"`{{}}` in `{_name_of(value)}`"
    elif isinstance(value, functools.partial):
        for each in value.func, *value.args, *value.keywords.values():
            yield each, part.name, part.place
    elif isinstance(value, staticmethod | classmethod | property):
        yield getattr(value, "fget", None) or value.__func__, part.name, part.place  # type: ignore[union-attr]
    elif isinstance(value, type):
        if _is_sent_as_code(value):
            for name, each in vars(value).items():
                if name != "_abc_impl":  # cloudpickle makes this anew
                    yield each, f"{value.__name__}.{name}", "`{}`"
            yield from ((base, base.__name__, "the class `{}`") for base in value.__bases__)
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in itertools.islice(items, MOST_ITEMS):
            yield each, f"{part.name}[{key!r}]", part.place
    elif _is_sent_as_code(value) or _is_instance(value, "torch.nn", "Module"):
        yield type(value), type(value).__name__, "the class `{}`"
        attributes = dict(getattr(value, "__dict__", {}))
        attributes |= attributes.pop("_modules", {})  # a module's layers
        yield from ((each, f"{part.name}.{name}", part.place) for name, each in attributes.items())


def _is_sent_as_code(value: Any) -> bool:
    """Whether it was defined in the notebook or inside a function, and not by a library."""
    definition = value if isinstance(value, type) or inspect.isfunction(value) else type(value)
    return definition.__module__ == "__main__" or "<locals>" in definition.__qualname__


def _variables_of(function: types.FunctionType) -> dict[str, Any]:
    """Its default arguments, and the global and enclosing variables that it names."""
    variables: dict[str, Any] = {}
    codes = [function.__code__]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, types.CodeType))
        variables |= {
            n: function.__globals__[n] for n in code.co_names if n in function.__globals__
        }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            variables[name] = cell.cell_contents
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return variables | {each.name: each.default for each in parameters}


def _is_instance(value: Any, module: str, *names: str) -> bool:
    """`isinstance`, without importing torch."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def _compiler_of(value: Any) -> str | None:
    if _is_instance(value, "torch.jit", "ScriptFunction", "ScriptModule"):
        return "torch.jit.script"
    is_function = isinstance(value, types.FunctionType)
    return "torch.compile" if is_function and hasattr(value, "get_compiler_config") else None


def _name_of(value: Any) -> str:
    name = getattr(value, "__qualname__", None) if callable(value) else None
    return name.rpartition("<locals>.")[2] if isinstance(name, str) else type(value).__name__


def _explanation(fn: Any, culprit: _Part | None, reason: str) -> LaunchError:
    where, kind = f"`{_name_of(fn)}`", ""
    advice = (
        "Create that value inside the function that runs on the ranks. Open files, locks, "
        "generators and process groups all have to be created there."
    )
    if culprit:
        where, value = culprit.place.format(culprit.name), culprit.value
        kind = f"Its type is `{type(value).__name__}`, and "
        if compiler := _compiler_of(value):
            name = getattr(value, "original_name", None) or getattr(value, "name", None)
            name = name or _name_of(value)
            kind, reason = "", f"It is `{name}`, compiled by `{compiler}`"
            advice = (
                "Keep the plain version in the notebook, without the decorator, and call "
                f"`{compiler}` on it inside the function that runs on the ranks."
            )
        elif isinstance(value, types.ModuleType):
            kind = f"It is the module `{value.__name__}`, and "
            advice = "Save the module as a file beside the notebook, so that a rank can import it."
    why = kind + reason.rstrip(".")
    return LaunchError(
        f"{capitalized(where)} cannot be sent to the ranks. {capitalized(why)}.\n\n"
        "Each rank gets a copy of the function, its arguments and the variables that it uses. "
        + advice
    )
