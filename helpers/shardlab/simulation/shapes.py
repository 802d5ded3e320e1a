"""Works out the shapes of an operator's results, once for each combination of arguments."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from shardlab import torch_private
from shardlab.calls.describe import tensors_in
from shardlab.simulation import values
from shardlab.simulation.notices import warn_once


@dataclass(frozen=True)
class Form:
    """All that can be known about a tensor without its values."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    is_meta: bool

    def make(self, why: values.Unknown) -> torch.Tensor:
        if self.is_meta:
            return torch.empty_strided(self.size, self.stride, dtype=self.dtype, device="meta")
        return values.new_tensor(self.size, self.stride, self.dtype, why)


@dataclass(frozen=True)
class Input:
    """A result that is one of the operator's own arguments."""

    place: int


@dataclass(frozen=True)
class Results:
    outline: Any  # what the operator returns, with a `Form` or an `Input` for each tensor
    are_small: bool
    resized: tuple[tuple[int, Form], ...]  # the inputs whose shape changes, by their place

    def make(self, inputs: list[torch.Tensor], why: values.Unknown) -> Any:
        for place, form in self.resized:
            _resize(inputs[place], form, why)
        return _fill_in(self.outline, inputs, why)


def _fill_in(outline: Any, inputs: list[torch.Tensor], why: values.Unknown) -> Any:
    if type(outline) is Form:
        return outline.make(why)
    if type(outline) is Input:
        return inputs[outline.place]
    if isinstance(outline, list | tuple):
        return type(outline)(_fill_in(each, inputs, why) for each in outline)
    return outline


def _resize(tensor: torch.Tensor, form: Form, why: values.Unknown) -> None:
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    needed = form.make(why).untyped_storage()
    if needed.nbytes() + offset * tensor.element_size() > storage.nbytes():
        storage, offset = needed, 0
    tensor.set_(storage, offset, form.size, form.stride)


class Shapes:
    """Asks torch's fake tensors, which are slow, and remembers their answers."""

    def __init__(self) -> None:
        self._fakes = torch_private.fake_tensors()
        self._known: dict[Hashable, Results] = {}

    def of(self, operator: Any, args: Any, kwargs: dict[str, Any], by_floats: bool) -> Results:
        """`by_floats` says whether a float argument can decide a shape, as those of `arange` do."""
        arguments = _key(args, by_floats), _key(tuple(kwargs.items()), by_floats)
        key = id(operator), arguments, torch.get_default_dtype()
        if (results := self._known.get(key)) is None:
            results = self._known[key] = self._ask(operator, args, kwargs)
        return results

    def _ask(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Results:
        with self._fakes, torch_private.quiet_fake_tensors():
            args, kwargs = _faked(args), {name: _faked(each) for name, each in kwargs.items()}
            inputs = tensors_in(*args, *kwargs.values())
            before = [_form(each) for each in inputs]
            special = _SPECIAL_CASES.get(operator.overloadpacket.__name__)
            result = special(operator, *args, **kwargs) if special else operator(*args, **kwargs)
        resized = [(i, _form(t)) for i, t in enumerate(inputs) if t.shape != before[i].size]
        made = tensors_in(result)
        # Some operators give a dense fake tensor even when they are asked for a sparse one.
        if {kwargs.get("layout"), *(each.layout for each in made)} - {None, torch.strided}:
            raise NotImplementedError("it makes a sparse tensor")
        return Results(
            _outline(result, {id(each): place for place, each in enumerate(inputs)}),
            all(values.is_small(each.numel(), each.dtype) for each in made),
            tuple(resized),
        )


def _in_bf16(operator: Any, left: Any, right: Any, *args: Any, **kwargs: Any) -> Any:
    """Fake tensors accept only bf16 here, as a GPU's kernel does. A CPU rank takes any float."""
    return operator(left.bfloat16(), right.bfloat16(), *args, **kwargs).to(left.dtype)


def _without_workspace(operator: Any, *args: Any, **kwargs: Any) -> Any:
    warn_once("The peak can leave out the large workspace of the CPU's LSTM kernel")
    return operator(*args, **kwargs)


def _unless_sparse(operator: Any, *args: Any, **kwargs: Any) -> Any:
    names = (each.name for each in torch_private.schema_of(operator).arguments)
    given = dict(zip(names, args, strict=False)) | kwargs
    if given.get("sparse") or given.get("sparse_grad"):
        raise values.UnknownValueError(
            "The size of a sparse gradient depends on the values of its indices, so it cannot be "
            "simulated. Use dense gradients, or run the function with `launch`."
        )
    return operator(*args, **kwargs)


# How to call each operator for which fake tensors do not behave as a CPU rank's tensors do.
_SPECIAL_CASES: dict[str, Callable[..., Any]] = {
    "_grouped_mm": _in_bf16,
    "mkldnn_rnn_layer": _without_workspace,
    "embedding": _unless_sparse,
    "_embedding_bag": _unless_sparse,
    "gather": _unless_sparse,
}


def _key(value: Any, by_floats: bool) -> Any:
    kind = type(value)
    if kind is list or kind is tuple:  # the quicker question
        return tuple([_key(each, by_floats) for each in value])
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    if kind is torch.Generator or (kind is float and not by_floats):
        return kind
    return kind, value


def _faked(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        size, stride = value.shape, value.stride()
        return torch.empty_strided(size, stride, dtype=value.dtype, device=value.device)
    if isinstance(value, list | tuple):
        return [_faked(each) for each in value]
    return value


def _form(tensor: torch.Tensor) -> Form:
    return Form(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device.type == "meta")


def _outline(result: Any, places: dict[int, int]) -> Any:
    if isinstance(result, torch.Tensor):
        return Input(places[id(result)]) if id(result) in places else _form(result)
    if isinstance(result, list | tuple):
        parts = [_outline(each, places) for each in result]
        return parts if isinstance(result, list) else tuple(parts)
    return result
