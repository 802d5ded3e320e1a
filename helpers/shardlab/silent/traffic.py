"""What a rank's calls show about its weights: whether they are replicas, or parts of one model."""

import os
from collections import Counter
from dataclasses import dataclass

import torch

from shardlab.calls.call import Call
from shardlab.calls.sites import FUNCTIONAL
from shardlab.silent.evidence import RankClaim, Ranks, Replication
from shardlab.silent.memory import TensorNotes, checksum, covers, is_readable, live_tensors, span_of
from shardlab.silent.witness import Witness, stack
from shardlab.torch_private import StorageWeakRef, storage_key

_DATA_PARALLEL = ("all_reduce", "broadcast", "reduce", "barrier", "monitored_barrier", "new_group")
_AUTOGRAD_FUNCTION = os.path.join("torch", "autograd", "function.py")
_FEWEST_TO_SWEEP = 256


@dataclass(frozen=True)
class _Reduction:
    storage: StorageWeakRef
    span: range
    ranks: Ranks
    key: tuple[str, int]  # the group, and the number of the all-reduce in it


class Traffic:
    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self.calls = 0  # other than DDP's
        self.bytes_moved = 0  # by calls that could have made the ranks' weights equal again
        self.may_split_a_model = False
        self.all_reduced: Counter[Ranks] = Counter()  # elements, outside forward and backward
        self._numbers: Counter[str] = Counter()
        # The latest all-reduce of each span in each group, by storage.
        self._reductions: dict[int, dict[tuple[str, range], _Reduction]] = {}
        self._sweep_at = _FEWEST_TO_SWEEP
        self._claims = TensorNotes()  # by weight

    def issuing(self, call: Call, tensors: list[torch.Tensor]) -> None:
        if call.op == "all_reduce":
            self._numbers[call.group] += 1
        via = call.site.via if call.site else "backward"
        self.calls += via not in ("DDP", "backward")
        if via in ("DDP", "backward", "the checkpoint"):
            # At the end of a `Join`, DDP's hook broadcasts the weights of the last rank to finish.
            if call.op == "broadcast" and any(f.f_code.co_name == "post_hook" for f in stack()):
                self.bytes_moved += call.nbytes
            return
        if via not in ("", FUNCTIONAL, "the optimizer") or _is_inside_a_layer():
            self.may_split_a_model = True
            return
        self.bytes_moved += call.nbytes
        self.may_split_a_model |= call.op not in _DATA_PARALLEL
        if call.op == "all_reduce" and len(call.ranks) > 1:
            self.all_reduced[call.ranks] += sum(call.sizes)
            for tensor in filter(is_readable, tensors):
                self._note_reduction(call, tensor)

    def _note_reduction(self, call: Call, tensor: torch.Tensor) -> None:
        storage, span = tensor.untyped_storage(), span_of(tensor)
        key = call.group, self._numbers[call.group]
        reduction = _Reduction(StorageWeakRef(storage), span, call.ranks, key)
        self._reductions.setdefault(storage_key(storage), {})[call.group, span] = reduction
        if len(self._reductions) > self._sweep_at:
            self._reductions = {
                storage: known
                for storage, known in self._reductions.items()
                if not next(iter(known.values())).storage.expired()
            }
            self._sweep_at = _FEWEST_TO_SWEEP + 2 * len(self._reductions)
        if self._witness.sample(("gradient", call.site)):
            self._claim_owner(tensor, reduction)

    def _claim_owner(self, gradient: torch.Tensor, reduction: _Reduction) -> None:
        """Ranks that sum a weight's gradient must agree on the weight, even with no optimizer.

        The claim is held back until the weight has changed, which shows that it is being trained.
        """
        place = self._witness.here()
        for tensor in live_tensors():
            if not (tensor.requires_grad and tensor.is_leaf):
                continue
            if (claim := self._claims.get(tensor)) and is_readable(tensor):
                if checksum(tensor) == claim.value:
                    continue
                self._witness.send(claim)
                self._claims.drop(tensor)
            if place and _is_same_memory(tensor.grad, gradient) and is_readable(tensor):
                claim = RankClaim("weight", reduction.ranks, reduction.key, checksum(tensor), place)
                self._claims.put(tensor, claim)

    def replications(self, gradient: torch.Tensor) -> list[Replication]:
        """One for each all-reduce that this gradient's memory has been through."""
        span = span_of(gradient)
        known = self._reductions.get(storage_key(gradient.untyped_storage()), {})
        return [
            Replication("hand", each.ranks, (each.key, span.start - each.span.start))
            for each in known.values()
            if covers(each.span, span)
        ]


def _is_same_memory(one: torch.Tensor | None, other: torch.Tensor) -> bool:
    if one is None or not is_readable(one):
        return False
    return (one.data_ptr(), one.nbytes) == (other.data_ptr(), other.nbytes)


def _is_inside_a_layer() -> bool:
    """Whether a module's forward, or either pass of an autograd function, is running."""
    return any(
        frame.f_code.co_name == "forward" or frame.f_code.co_filename.endswith(_AUTOGRAD_FUNCTION)
        for frame in stack()
    )
