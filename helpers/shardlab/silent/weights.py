"""Takes checksums of the weights that each optimizer updates, for the notebook to compare."""

import weakref
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from shardlab.silent.evidence import Model, Replication, Trained, WeightRecord
from shardlab.silent.memory import (
    TensorNotes,
    bits_of,
    checksum,
    first_bytes,
    is_readable,
    quick_checksum,
    span_of,
)
from shardlab.silent.optimizers import parameters_of
from shardlab.silent.pieces import replica_groups
from shardlab.silent.traffic import Traffic
from shardlab.silent.witness import Witness
from shardlab.torch_private.observing import is_dtensor, local_of

MOST_MODELS = 1000  # a loop that makes new parameters for every step is followed this far


@dataclass(eq=False)
class _Followed:
    """A weight, and how things stood after its latest step."""

    weight: WeightRecord
    model: Model
    is_probe: bool  # one trained weight of each model is enough to show an exchange
    first_bytes: bytes | None = None
    calls: int = 0
    bytes_moved: int = 0


class WeightWatch:
    def __init__(self, witness: Witness, traffic: Traffic) -> None:
        self._witness, self._traffic = witness, traffic
        self._models: list[Model] = []
        self._all: list[_Followed] = []
        self._wrapped = TensorNotes()  # by DDP: a parameter's name and replication
        self._numbers: Counter[Hashable] = Counter()
        # A new optimizer may take over a weight, and an averager may give it a new storage.
        self._known = TensorNotes()
        self._held: weakref.WeakKeyDictionary[torch.optim.Optimizer, dict[int, _Followed | None]]
        self._held = weakref.WeakKeyDictionary()

    def wrapping(self, wrapper: nn.Module, name: str, module: nn.Module | None) -> None:
        if not isinstance(wrapper, DistributedDataParallel) or name != "module" or module is None:
            return
        ranks = tuple(dist.get_process_group_ranks(wrapper.process_group))
        self._numbers["DDP", ranks] += 1
        for name, parameter in module.named_parameters():
            replication = Replication("DDP", ranks, (self._numbers["DDP", ranks], name))
            is_ignored = name in wrapper.parameters_to_ignore
            self._wrapped.put(parameter, (name, [] if is_ignored else [replication]))

    def stepping(self, optimizer: torch.optim.Optimizer) -> None:
        held, model = self._held.setdefault(optimizer, {}), None
        for parameter in parameters_of(optimizer):
            if id(parameter) not in held:
                held[id(parameter)] = self._known.get(parameter)
                if not held[id(parameter)] and is_readable(local_of(parameter)):
                    model = model or self._new_model(optimizer)
                    held[id(parameter)] = self._start_following(parameter, model) if model else None
            followed = held[id(parameter)]
            if followed and followed.first_bytes and followed.calls != self._traffic.calls:
                followed.weight.is_exchanged |= _first_bytes(parameter) != followed.first_bytes

    def stepped(self, optimizer: torch.optim.Optimizer) -> None:
        held, traffic, models = self._held.get(optimizer, {}), self._traffic, {}
        for parameter in parameters_of(optimizer):
            if followed := held.get(id(parameter)):
                local = local_of(parameter)
                followed.weight.end = quick_checksum(local) if is_readable(local) else None
                followed.first_bytes = _first_bytes(parameter) if followed.is_probe else None
                followed.calls, followed.bytes_moved = traffic.calls, traffic.bytes_moved
                models[id(followed.model)] = followed.model
        for model in models.values():
            model.steps += 1
            model.may_be_split = traffic.may_split_a_model

    def _new_model(self, optimizer: torch.optim.Optimizer) -> Model | None:
        if len(self._models) >= MOST_MODELS or not (place := self._witness.here()):
            return None
        options = [
            {name: value for name, value in group.items() if isinstance(value, float | int | tuple)}
            for group in optimizer.param_groups
        ]
        settings = f"{type(optimizer).__name__} {options}"
        self._models.append(Model(place, settings, dict(self._traffic.all_reduced)))
        return self._models[-1]

    def _start_following(self, parameter: torch.Tensor, model: Model) -> _Followed | None:
        local = local_of(parameter)
        gradient = parameter.grad if parameter.is_leaf else None
        gradient = None if gradient is None else local_of(gradient)
        gradient = gradient if is_readable(gradient) else None
        wrapped = self._wrapped.get(parameter)
        name, replications = wrapped or ("", [])
        if is_dtensor(parameter):
            for ranks in replica_groups(cast(Any, parameter)):
                self._numbers[ranks] += 1
                replications = [*replications, Replication("DTensor", ranks, self._numbers[ranks])]
        is_declared = bool(wrapped) or is_dtensor(parameter)
        if gradient is not None and not (wrapped and replications):
            replications = [*replications, *self._traffic.replications(gradient)]
        if is_declared and not replications:  # a shard, which there is nothing to compare with
            return None
        bits = bits_of(local)
        has_gradient = gradient is not None and bits_of(gradient).any()
        weight = WeightRecord(
            name=name,
            shape=tuple(parameter.shape),
            nbytes=local.nbytes,
            replications=replications,
            is_declared=is_declared,
            start=checksum(local),
            gradient=checksum(gradient) if gradient is not None and has_gradient else None,
            is_constant=bool(bits.min() == bits.max()),
        )
        is_probe = all(earlier.gradient is None for earlier in model.weights)
        model.weights.append(weight)
        self._all.append(followed := _Followed(weight, model, is_probe))
        self._known.put(parameter, followed)
        return followed

    def finish(self) -> None:
        for followed in self._all:
            followed.weight.bytes_moved_later = self._traffic.bytes_moved - followed.bytes_moved
        if self._all:
            self._witness.send(Trained(tuple(self._models)))


def _first_bytes(parameter: torch.Tensor) -> bytes | None:
    local = local_of(parameter)
    return first_bytes(local.untyped_storage(), span_of(local)) if is_readable(local) else None
