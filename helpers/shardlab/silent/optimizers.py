"""Notices an optimizer that holds parameters which their module no longer uses."""

from dataclasses import dataclass

import torch
from torch import nn

from shardlab.silent.evidence import Finding, Place
from shardlab.silent.memory import TensorNotes
from shardlab.silent.witness import Witness
from shardlab.torch_private.observing import is_dtensor, registered_parameter


@dataclass(frozen=True)
class _Replacement:
    by: str
    place: Place
    successor: int | None  # the id of the new parameter


def parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class ReplacedParameters:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self._replaced = TensorNotes()

    def registering(self, module: nn.Module, name: str, new: nn.Parameter) -> None:
        self._replaced.drop(new)
        old = registered_parameter(module, name)
        if old is not None and old is not new and new.requires_grad:
            self._note(old, "tensor parallel" if is_dtensor(new) else "an assignment", new)

    def sharded(self, old: nn.Parameter) -> None:
        self._note(old, "FSDP", None)

    def _note(self, old: nn.Parameter, by: str, new: nn.Parameter | None) -> None:
        if place := self._witness.here():
            self._replaced.put(old, _Replacement(by, place, None if new is None else id(new)))

    def stepping(self, optimizer: torch.optim.Optimizer) -> None:
        held = parameters_of(optimizer)
        # An old parameter that is given a gradient by hand is a master copy, and is in use.
        stale = [
            replacement
            for parameter in held
            if (replacement := self._replaced.get(parameter))
            if parameter.requires_grad and parameter.grad is None
        ]
        if not stale:
            return
        # Tying two weights replaces one of them, by a parameter that the optimizer does hold.
        ids = set(map(id, held))
        stale = [replacement for replacement in stale if replacement.successor not in ids]
        if stale and (place := self._witness.here()):
            self._witness.tell(
                Finding(
                    "optimizer",
                    f"On {{ranks}}, the optimizer holds parameters that {stale[0].by} has "
                    f"replaced ({len(stale)} of its {len(held)}). They get no gradients, and "
                    "`step` does not update the new parameters that the model uses.",
                    (("replaced at", stale[0].place), ("stepped at", place)),
                    "Make the optimizer after the parameters are replaced, from a new call of "
                    "`model.parameters()`.",
                )
            )
