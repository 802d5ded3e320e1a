"""Pickles a function on its way to the ranks, and a result on its way back."""

import ctypes
import functools
import importlib
import io
import marshal
import math
import pickle
import pkgutil
import sys
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import cloudpickle.cloudpickle

from shardlab.errors import LaunchError

Value = TypeVar("Value")


@dataclass(frozen=True)
class ByRank(Generic[Value]):
    """A value for each rank. Wherever it stands in the work, a rank is sent only its own."""

    values: dict[int, Value]

    @property
    def own(self) -> Value:
        return self.values[sys.modules["torch"].distributed.get_rank()]


class UnsendableResultError(TypeError):
    """The function returned something that has no meaning outside its rank."""


class UnreadableWorkError(Exception):
    """A rank could not rebuild the function or its arguments from their pickle."""


class _Bounded(io.BytesIO):
    def __init__(self, most_bytes: float) -> None:
        super().__init__()
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._most_bytes:
            raise OverflowError("it is too large")
        return super().write(data)


_SMALL_TENSOR_BYTES = 1_000_000


def submodules_named(code: types.CodeType, used: Iterable[Any]) -> list[types.ModuleType]:
    """The loaded modules that this code can reach by attributes, from the packages that it uses."""
    packages = (each for each in used if isinstance(each, types.ModuleType))
    names = [each.__name__ for each in packages if getattr(each, "__package__", None)]
    given = len(names)
    for parent in names:
        names += filter(sys.modules.__contains__, (f"{parent}.{word}" for word in code.co_names))
    return [sys.modules[name] for name in names[given:]]


# cloudpickle's own search reads the names of torch's thousands of modules, for each function.
vars(cloudpickle.cloudpickle)["_find_imported_submodules"] = submodules_named


def _is_small_and_plain(tensor: Any) -> bool:
    """torch's own pickle of a tensor goes through `torch.save` and `load`, however small it is."""
    is_dense = tensor.is_cpu and tensor.layout is sys.modules["torch"].strided
    if not is_dense or tensor.requires_grad or tensor.is_quantized or tensor.is_nested:
        return False
    is_plain = tensor.is_contiguous() and not (vars(tensor) or tensor.is_conj() or tensor.is_neg())
    return is_plain and 0 < tensor.nbytes == tensor.untyped_storage().nbytes() < _SMALL_TENSOR_BYTES


def _small_tensor(data: bytes, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    import torch

    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), data, tensor.nbytes)
    return tensor


_CACHED_FUNCTION = type(functools.cache(len))
_DISPATCHER_CODE = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _register_all(dispatcher: Any, registry: dict[type, Callable[..., Any]]) -> None:
    functools.update_wrapper(dispatcher, registry[object])
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _can_be_imported(function: Any) -> bool:
    """Whether a rank can find this function under its own name, in a module that it imports."""
    by_value = cloudpickle.list_registry_pickle_by_value()
    if getattr(function, "__module__", None) in ("__main__", *by_value):
        return False
    try:
        return pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__}") is function
    except (AttributeError, ImportError, ValueError):
        return False


def _reduce_decorated(value: Any) -> Any:
    """How a rank applies one of functools' decorators again, or None if `value` is not one.

    Their own state holds locks and weak references, which cannot be pickled. Caches start empty.
    """
    kind = type(value)
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if kind is functools.singledispatchmethod:
        return kind, (value.func,), {"dispatcher": value.dispatcher}
    if kind is _CACHED_FUNCTION and not _can_be_imported(value):
        attributes = {
            name: each for name, each in vars(value).items() if name != "cache_parameters"
        }
        return _cached, (value.__wrapped__, value.cache_parameters()), attributes
    is_dispatcher = kind is types.FunctionType and value.__code__ is _DISPATCHER_CODE
    if is_dispatcher and not _can_be_imported(value):
        registry = dict(value.registry)
        return functools.singledispatch, (registry[object],), registry, None, None, _register_all
    return None


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if decorated := _reduce_decorated(value):
            return decorated
        is_tensor = type(value) is getattr(sys.modules.get("torch"), "Tensor", None)
        if is_tensor and _is_small_and_plain(value):
            data = ctypes.string_at(value.data_ptr(), value.nbytes)
            return _small_tensor, (data, tuple(value.shape), value.stride(), value.dtype)
        if isinstance(value, types.CodeType):  # cloudpickle would drop the name of its cell
            return marshal.loads, (marshal.dumps(value),)
        # cloudpickle knows only plain modules. A function that says `dist` and `model.config`
        # takes torch.distributed.config along, which is of a class of its own.
        is_special = isinstance(value, types.ModuleType) and type(value) is not types.ModuleType
        if is_special and sys.modules.get(name := value.__name__) is value:
            return importlib.import_module, (name,)
        return super().reducer_override(value)


class WorkPickler(_Pickler):
    def __init__(self, file: io.BytesIO, rank: int) -> None:
        super().__init__(file)
        self._rank = rank
        self.differs_by_rank = False

    def reducer_override(self, value: Any) -> Any:
        if type(value) is ByRank:
            self.differs_by_rank = True
            return ByRank, ({self._rank: value.values[self._rank]},)
        return super().reducer_override(value)


def pack_work(fn: Callable[..., Any], args: tuple[Any, ...], world_size: int) -> list[bytes]:
    """What to send to each rank."""
    module = sys.modules.get(getattr(fn, "__module__", None) or "")
    if module and module.__name__ != "__main__" and not _importable(module.__name__):
        cloudpickle.register_pickle_by_value(module)
    payloads = []
    for rank in range(world_size):
        pickler = WorkPickler(buffer := io.BytesIO(), rank)
        pickler.dump((fn, args))
        payloads.append(buffer.getvalue())
        if not pickler.differs_by_rank:
            return payloads * world_size
    return payloads


def unpack_work(payload: bytes) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    try:
        return pickle.loads(payload)
    except MemoryError:
        raise
    except Exception as error:
        raise UnreadableWorkError(f"{type(error).__name__}: {error}") from None


def mentions(payload: bytes, names: Iterable[str]) -> str | None:
    """The first of these names that the pickled work uses. A name is stored after its length."""
    return next((name for name in names if bytes([len(name)]) + name.encode() in payload), None)


def _importable(name: str) -> bool:
    """Whether a new process could import this module, which may have been loaded from a path."""
    top = name.partition(".")[0]
    return any(finder.find_spec(top, None) for finder in sys.meta_path)


class ResultPickler(_Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A DTensor would unpickle, and then fail at its first use for want of its process group.
        module = sys.modules.get("torch.distributed.tensor")
        if module and isinstance(value, module.DTensor):
            raise TypeError(
                "it contains a DTensor, which only works together with the other ranks. Return "
                "`.to_local()` for this rank's shard, or `.full_tensor()` for the whole tensor"
            )
        return super().reducer_override(value)


def pack_result(
    value: Any, most_bytes: float = math.inf, pickler: type[ResultPickler] = ResultPickler
) -> bytes:
    try:
        pickler(buffer := _Bounded(most_bytes)).dump(value)
        return buffer.getvalue()
    except MemoryError:
        raise
    except Exception as error:
        raise UnsendableResultError(
            f"The result cannot be sent back: {error}. A rank can return numbers, strings, plain "
            "tensors, meters, and lists or dicts of them."
        ) from None


class _ResultUnpickler(pickle.Unpickler):
    """Leaves the notebook's own classes as they are.

    cloudpickle recognises a class that has been to a rank and back, and would overwrite its
    methods and attributes with the rank's copies. Those methods no longer see the notebook.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is not cloudpickle.cloudpickle._class_setstate:
            return found
        return lambda kind, state: kind if kind in self.own_classes else found(kind, state)

    def load(self) -> Any:
        self.own_classes = set(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS)
        return super().load()


def load_from_a_rank(data: bytes) -> Any:
    return _ResultUnpickler(io.BytesIO(data)).load()


def unpack_result(rank: int, data: bytes) -> Any:
    try:
        return load_from_a_rank(data)
    except Exception as error:
        raise LaunchError(
            f"The result of rank {rank} cannot be sent back: rebuilding it here raised "
            f"{type(error).__name__}: {error}. Return numbers, strings, plain tensors or meters."
        ) from error
