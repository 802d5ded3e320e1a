"""Runs each of torch's operators in a simulation: for real if it can, and otherwise by shapes."""

import enum
import re
from dataclasses import dataclass
from typing import Any

import torch

from shardlab import torch_private
from shardlab.calls.describe import tensors_in
from shardlab.calls.tap import tap
from shardlab.calls.unprofiled import unprofiled
from shardlab.simulation import values
from shardlab.simulation.shapes import Shapes
from shardlab.simulation.stand_ins import StandIns
from shardlab.torch_private import bare, never_compiled

# These look at how a tensor lies in its storage, and never at the storage's memory.
_OF_LAYOUT = re.compile(r"_?unsafe_(view|split.*)|is_(same_size|set_to|pinned)|_has_.*|sym_.*")
_MAKES_ALIKE = re.compile(r"\w+_like|_?new_\w+")  # their input gives only a shape and a dtype
_OVERWRITES = re.compile(r"(copy|fill|zero|normal|uniform|random)_")
_NEW_EMPTY = torch.ops.aten.new_empty.default


class _Kind(enum.Enum):
    LAYOUT = enum.auto()  # a view, or the like
    CALL = enum.auto()  # a collective or a message
    MADE_OF_OTHERS = enum.auto()
    ITEM = enum.auto()
    FROM_DATA = enum.auto()
    KERNEL = enum.auto()


@dataclass(frozen=True)
class _Operator:
    kind: _Kind
    names: tuple[str, ...]  # of its arguments
    written: tuple[str, ...]
    ignored: int  # how many of its first tensors it does not read
    by_floats: bool  # whether a float argument can decide the shape of a result


def _study(operator: Any) -> _Operator:
    name, schema = operator.overloadpacket.__name__, torch_private.schema_of(operator)
    is_layout = operator.is_view or torch.Tag.inplace_view in operator.tags
    if operator.namespace == "c10d":
        kind = _Kind.CALL
    elif operator is torch_private.ITEM:
        kind = _Kind.ITEM
    elif name == "lift_fresh":
        kind = _Kind.FROM_DATA
    elif operator.namespace in ("prim", "profiler") or _OF_LAYOUT.fullmatch(name):
        kind = _Kind.LAYOUT
    elif operator.namespace not in ("aten", "prims") or torch_private.is_composite(operator):
        kind = _Kind.MADE_OF_OTHERS
    else:
        kind = _Kind.LAYOUT if is_layout and "resize" not in name else _Kind.KERNEL
    return _Operator(
        kind,
        tuple(each.name for each in schema.arguments),
        tuple(a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write),
        ignored=1 if _MAKES_ALIKE.fullmatch(name) or _OVERWRITES.fullmatch(name) else 0,
        by_floats=bool(re.search("range|upsample|pool", name)),
    )


class Simulator(torch_private.LeanMode):
    def __init__(self, stand_ins: StandIns) -> None:
        super().__init__()
        self._stand_ins, self._shapes = stand_ins, Shapes()
        self._operators: dict[int, _Operator] = {}  # by id, since hashing an operator is slow

    @never_compiled
    @unprofiled
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch_private.is_faking():  # as DTensor does, to work out a result's shape
            return bare(func)(*args, **kwargs)
        if any(kind is not torch.Tensor for kind in types):
            return NotImplemented  # a DTensor then comes back as operations on its shard
        if (operator := self._operators.get(id(func))) is None:
            operator = self._operators[id(func)] = _study(func)
        match operator.kind:
            case _Kind.LAYOUT:
                return bare(func)(*args, **kwargs)
            case _Kind.KERNEL:
                return self._run_kernel(func, operator, args, kwargs)
            case _Kind.MADE_OF_OTHERS:
                with self:
                    return torch_private.cpu_kernel(func)(*args, **kwargs)
            case _Kind.CALL:
                return _make_call(func, args, kwargs)
            case _Kind.ITEM:
                why = values.why_unknown(args)
                return self._stand_ins.number(args[0], why) if why else bare(func)(*args)
            case _Kind.FROM_DATA:
                values.note_sharing(args[0])
                if self._stand_ins.were_given and args[0].is_cpu and args[0].isnan().any():
                    values.mark(args[0], values.STAND_IN)
                return bare(func)(*args)

    def _run_kernel(self, func: Any, operator: _Operator, args: Any, kwargs: Any) -> Any:
        if func is _NEW_EMPTY and args[1] == [0]:  # FSDP makes one for each rank with no shard
            return bare(func)(*args, **kwargs)
        inputs = tensors_in(*args, *kwargs.values())
        device = kwargs.get("device")
        if device is not None and device.type not in ("cpu", "meta"):
            raise ValueError(
                f'A simulated rank has no "{device.type}" device. Use "cpu" here and in each '
                "device mesh. `replay` then prices the step on the GPUs that you name."
            )
        if _is_on_meta(inputs, device):
            return bare(func)(*args, **kwargs)
        given = dict(zip(operator.names, args, strict=False)) | kwargs if operator.written else {}
        written = tensors_in(*map(given.get, operator.written))
        why = self._why_unknown(operator, inputs, written, (*args, *kwargs.values()))
        try:
            results = self._shapes.of(func, args, kwargs, operator.by_floats)
        except (*torch_private.NEEDS_VALUES, torch_private.NO_SHAPE_RULE, NotImplementedError) as e:
            if why is None:
                return bare(func)(*args, **kwargs)
            raise _cannot_run(func, why, e) from None
        except Exception:
            if why is None and inputs:  # torch's real kernel has the clearer message
                return bare(func)(*args, **kwargs)
            raise
        if not why and results.are_small and all(map(_can_be_written, written)):
            result = bare(func)(*args, **kwargs)
        else:
            why = why or values.TOO_LARGE
            result = results.make(inputs, why)
        for tensor in written:
            values.mark(tensor, why)
        return result

    def _why_unknown(
        self,
        operator: _Operator,
        inputs: list[torch.Tensor],
        written: list[torch.Tensor],
        arguments: tuple[Any, ...],
    ) -> values.Unknown | None:
        if self._stand_ins.were_given and any(type(a) is float and a != a for a in arguments):
            return values.STAND_IN
        keeps_old_values = operator.ignored and written and not values.can_be_filled(written[0])
        return values.why_unknown(inputs if keeps_old_values else inputs[operator.ignored :])


def _is_on_meta(inputs: list[torch.Tensor], device: torch.device | None) -> bool:
    if device is None:
        return bool(inputs) and inputs[0].is_meta
    return device.type == "meta" and all(each.is_meta for each in inputs)


def _can_be_written(tensor: torch.Tensor) -> bool:
    is_small = values.is_small(tensor.numel(), tensor.dtype)
    return is_small and values.has_memory(tensor.untyped_storage())


def _cannot_run(func: Any, why: values.Unknown, error: Exception) -> BaseException:
    name = func.overloadpacket.__name__
    if not isinstance(error, torch_private.NEEDS_VALUES):
        need = f"torch can find the shape of the result of `{name}` only from real values"
        return values.refusal(
            why, need, "Use another operation, or run the function with `launch`."
        )
    if name in ("equal", "allclose"):
        cure = "Compare values on real ranks, with `launch`."
        return values.refusal(why, f"`{name}` needs the values of its tensors", cure)
    cure = (
        "Keep each shape fixed. For example, use `torch.where` in place of a boolean index, and "
        "give each expert a fixed number of tokens."
    )
    return values.refusal(why, f"The shape of the result of `{name}` depends on values", cure)


def _make_call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The tap tells the meters and `Peers` about the call, which is then done at once."""
    schema = torch_private.schema_of(func)
    arguments = {each.name: each.default_value for each in schema.arguments}
    arguments |= dict(zip(arguments, args, strict=False)) | kwargs
    if "process_group" not in arguments:  # an operator that only checks a tensor for NaN
        return None

    def finish(lent: dict[str, Any]) -> Any:
        if not schema.returns:
            return None
        # As with gloo, the handle holds what a meter lent it, and not the tensors themselves.
        filled = tensors_in(next(iter(lent.values())))
        for original, alias in zip(tensors_in(args[0]), filled, strict=True):
            values.share_notes(original, alias)
        work = torch_private.finished_work(filled)
        return (args[0], work) if len(schema.returns) > 1 else work

    return tap().intercept(func.overloadpacket.__name__, arguments, finish)
