"""Puts the watchers in place on a rank for the length of one launch, and takes them away again."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.modules.module import (
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardlab import torch_private
from shardlab.calls.call import Call
from shardlab.calls.tap import Listener, tap
from shardlab.silent.evidence import Evidence
from shardlab.silent.in_flight import BusyBuffers
from shardlab.silent.optimizers import ReplacedParameters
from shardlab.silent.pieces import Pieces
from shardlab.silent.samplers import Samplers
from shardlab.silent.traffic import Traffic
from shardlab.silent.weights import WeightWatch
from shardlab.silent.witness import Witness
from shardlab.torch_private import observing


class _Calls(Listener):
    def __init__(self, witness: Witness, busy: BusyBuffers, traffic: Traffic, pieces: Pieces):
        def issuing(call: Call, tensors: list[torch.Tensor], arguments: dict[str, Any]) -> None:
            traffic.issuing(call, tensors)
            busy.issuing(call, arguments)
            pieces.review()

        self._issuing = witness.safe_hook(issuing)
        self._issued = witness.safe_hook(busy.issued)
        self._waited = witness.safe_hook(busy.waited)

    def issuing(self, call: Call, tensors: list[torch.Tensor], arguments: dict[str, Any]) -> None:
        self._issuing(call, tensors, arguments)

    def issued(self, call: Call, work: dist.Work) -> None:
        self._issued(call, work)

    def waited(self, call: Call, since: float, source: int | None) -> None:
        self._waited(call)


@contextlib.contextmanager
def watching(send: Callable[[Evidence], None]) -> Iterator[None]:
    """`send` is given the evidence of each mistake that the block makes."""
    witness = Witness(send)
    safe_hook = witness.safe_hook
    busy, traffic, pieces = BusyBuffers(witness), Traffic(witness), Pieces(witness)
    replaced, samplers = ReplacedParameters(witness), Samplers(witness)
    weights = WeightWatch(witness, traffic)

    def stepping(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        replaced.stepping(optimizer)
        samplers.stepping(optimizer)
        weights.stepping(optimizer)

    def stepped(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        weights.stepped(optimizer)
        pieces.review()

    with contextlib.ExitStack() as hooks:
        # On a torch that has moved what the warnings need, the launch goes on without them.
        with contextlib.suppress(torch_private.TorchChangedError):
            torch_private.require(observing.WARNING)
            calls, add = _Calls(witness, busy, traffic, pieces), hooks.enter_context
            tap().listeners.insert(0, calls)  # first, so that others find plain tensors at a wait
            hooks.callback(tap().listeners.remove, calls)
            add(busy)
            add(register_optimizer_step_pre_hook(safe_hook(stepping)))
            add(register_optimizer_step_post_hook(safe_hook(stepped)))
            add(register_module_parameter_registration_hook(safe_hook(replaced.registering)))
            add(register_module_module_registration_hook(safe_hook(weights.wrapping)))
            add(observing.wrapping_other_waits(safe_hook(busy.asked)))
            add(observing.wrapping_samplers(samplers.follow))
            add(observing.wrapping_from_local(safe_hook(pieces.made)))
            add(observing.wrapping_fsdp_parameters(safe_hook(replaced.sharded)))
        yield
        for finish in samplers.finish, pieces.finish, weights.finish:
            safe_hook(finish)()
