"""Notes the size of each operation on tensors, so that `replay` can price it on another machine."""

import functools
from dataclasses import dataclass, field
from typing import Any

import torch

from shardlab import torch_private
from shardlab.calls.call import Call
from shardlab.meters.flops import Matmul, formula_for, is_heavy
from shardlab.meters.storages import storages_of

_aten = torch.ops.aten
_NO_WORK = {_aten.empty, _aten.empty_like, _aten.new_empty, _aten.empty_strided, _aten.detach}


@dataclass
class Stretch:
    """The operations between two of a rank's events."""

    before: int  # how many of the meter's events came before it
    span: tuple[str, int | None, int | None] | None  # the name, index and stage of an open span
    needs: list[int] = field(default_factory=list)  # the serials of calls whose results it uses
    count: int = 0
    nbytes: int = 0  # that the operations other than matmuls read and write
    matmuls: list[Matmul] = field(default_factory=list)
    unpriced: list[str] = field(default_factory=list)  # heavy operators whose FLOPs are unknown


def is_waited_for_later(call: Call) -> bool:
    """On a GPU, DDP's and FSDP's calls run on streams of their own until their result is used."""
    return call.site is not None and call.site.via in ("FSDP", "DDP", "backward")


def is_fsdps_gather(call: Call) -> bool:
    return call.op == "all_gather" and call.site is not None and call.site.via == "FSDP"


@functools.cache
def _kind(func: Any) -> str:
    packet = getattr(func, "overloadpacket", None)
    if packet is None or func.is_view or packet in _NO_WORK:
        return "view"
    if "c10d" in func.namespace:  # DTensor's functional collectives too
        return "wait" if packet.__name__ == "wait_tensor" else "call"
    return "heavy" if is_heavy(func) or formula_for(func) else "other"


def _addresses(tensors: list[torch.Tensor]) -> list[int]:
    """DDP's result is a second storage over the memory of the first."""
    return [storage.data_ptr() for storage in storages_of(*tensors)]


class OperationLog:
    def __init__(self, stretches: list[Stretch], events: list[Any]) -> None:
        self.span: tuple[str, int | None, int | None] | None = None
        self._stretches, self._events = stretches, events
        # A call's serial by the address that it fills, and whether a mere view shows a wait for it.
        self._filling: dict[int, tuple[int, bool]] = {}
        self._latest: dict[int, int] = {}  # the same for every call, in case it is a functional one
        self._gradients: list[int] = []  # FSDP's reductions, which backward's end waits for

    def forget_calls(self) -> None:
        self._filling.clear()
        self._latest.clear()
        self._gradients.clear()

    def note_call(self, call: Call, filled: list[torch.Tensor]) -> None:
        addresses = _addresses(filled)
        self._latest |= dict.fromkeys(addresses, call.serial)
        is_fsdp = call.site is not None and call.site.via == "FSDP"
        if is_fsdp and call.op != "all_gather":
            self._gradients.append(call.serial)
        elif is_waited_for_later(call):
            self._filling |= dict.fromkeys(addresses, (call.serial, not is_fsdp))

    def note(
        self, func: Any, args: Any, kwargs: Any, result: Any, tensors: list[torch.Tensor]
    ) -> None:
        """`tensors` are all that the operation was given or made."""
        kind = _kind(func)
        is_idle = kind in ("view", "call", "wait")
        needs = []
        if kind == "wait":
            needs += [self._latest.pop(key) for key in _addresses(tensors) if key in self._latest]
        for key in _addresses(tensors) if self._filling and kind != "call" else ():
            if key in self._filling and (self._filling[key][1] or not is_idle):
                needs.append(self._filling.pop(key)[0])
        if self._gradients and not torch_private.in_backward():
            needs, self._gradients = needs + self._gradients, []
        last = self._stretches[-1] if self._stretches else None
        if needs or not last or (last.before, last.span) != (len(self._events), self.span):
            self._stretches.append(last := Stretch(len(self._events), self.span, needs))
        last.count += 1
        if kind == "heavy" and (formula := formula_for(func)):
            if (matmul := formula(args, kwargs, result)).flops:
                last.matmuls.append(matmul)
        elif not is_idle:
            last.unpriced += [str(func.overloadpacket)] * (kind == "heavy")
            for tensor in tensors:
                last.nbytes += tensor.numel() * tensor.element_size()
