"""Checks of the two halves of DDP: making buckets, and reducing them while backward runs."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from shardlab.checks.assertions import count_calls
from shardlab.checks.cases import Cases, run_cases, where
from shardlab.checks.core import require, show
from shardlab.checks.data_parallel.toy import (
    LIBRARY_DDP,
    Stack,
    Toy,
    backward,
    cut,
    require_gradients,
)
from shardlab.checks.forbidden_calls import forbidden
from shardlab.checks.in_flight import Flights, worst_timing
from shardlab.checks.own_work import fresh_seed, require_own

# A case is a model, and how many of its trainable parameters go in each bucket, from the last.
Bucketed = tuple[Toy, Sequence[int]]
NAME = "BucketedDDP"

_EXAMPLES = 3  # for each rank
_FIRST = "in the first step,"
_CLEARINGS: dict[str, Callable[[nn.Module], None]] = {
    _FIRST: lambda model: None,
    "in a step after `zero_grad()`,": lambda model: model.zero_grad(),
    "in a step after `zero_grad(set_to_none=False)`,": lambda model: model.zero_grad(False),
}


def check_buckets(
    make_buckets: Callable[..., Any],
    params: Sequence[nn.Parameter],
    cap_bytes: int,
    expected: list[list[int]],
) -> None:
    """`expected` lists each bucket's parameters by their index in `params`."""
    require_own("make_buckets", make_buckets)
    sizes = [f"{p.nbytes}{'' if p.requires_grad else ' (frozen)'}" for p in params]
    case = f"make_buckets: for parameters of [{', '.join(sizes)}] bytes and a cap of {cap_bytes},"
    buckets = make_buckets(iter(params), cap_bytes)
    require(
        isinstance(buckets, list | tuple) and all(isinstance(b, list | tuple) for b in buckets),
        f"{case} the result should be a list of lists, but is {show(buckets)}.",
    )
    places = {id(param): place for place, param in enumerate(params)}
    require(
        all(id(param) in places for bucket in buckets for param in bucket),
        f"{case} a bucket holds something that is not in `params`.\nPut the parameters themselves "
        "in the buckets, and not copies or indices.",
    )
    seen = [[places[id(param)] for param in bucket] for bucket in buckets]
    hint = "How many bytes does a parameter take, and exactly when does a new bucket begin?"
    if list(itertools.chain(*seen)) != list(itertools.chain(*expected)):
        hint = "Which parameters will get a gradient, and in what order does backward reach them?"
    elif [] in seen:
        hint = "No bucket may be empty. When does your code keep a bucket with nothing in it?"
    require(
        seen == expected,
        f"{case} the buckets should hold the parameters with indices {expected}, but hold "
        f"{seen}.\n{hint}",
    )


class _Training:
    """The answer's wrapper around one model, and a copy that one process trains for comparison."""

    def __init__(
        self, wrapper: Callable[..., Any], bucketed: Bucketed, seed: int, any_scale: bool = True
    ) -> None:
        self._toy, counts = bucketed
        self._seed, self._any_scale = seed, any_scale
        self.model = self._toy.build(seed)
        self._reference: Stack = copy.deepcopy(self.model)
        params = (p for p in reversed(list(self.model.parameters())) if p.requires_grad)
        self.buckets = [list(itertools.islice(params, count)) for count in counts]
        if not all(self.buckets) or next(params, None) is not None:
            raise ValueError(f"{counts} must put each trainable parameter in one bucket.")
        self.bucket_bytes = [sum(param.nbytes for param in bucket) for bucket in self.buckets]
        with forbidden(NAME, *LIBRARY_DDP):
            self._wrapped = wrapper(self.model, [list(bucket) for bucket in self.buckets])
        self._steps = 0
        self.flights = Flights()  # those of the latest step

    def step(self, when: str, before_finish: Callable[[], None] = lambda: None) -> None:
        size, case = dist.get_world_size(), f"{where(NAME)} {when}"
        self._steps += 1
        batch = self._toy.batch(size * _EXAMPLES, self._seed + self._steps)
        for model in self.model, self._reference:
            _CLEARINGS[when](model)
        backward(self._reference, batch)
        with forbidden(NAME, *LIBRARY_DDP), worst_timing(case) as self.flights:
            backward(self._wrapped, cut(batch, [_EXAMPLES] * size)[dist.get_rank()])
            before_finish()
            self._wrapped.finish()
        hint = (
            "Is each bucket all-reduced, and only once it is full? Is the mean copied back to "
            "`.grad`?"
        )
        if self._steps > 1:
            hint = "The first step was right. What state is left over from that step?"
        require_gradients(case, self.model, self._reference, hint, any_scale=self._any_scale)


def check_bucketed_values(
    wrapper: Callable[..., Any], cases: Cases[Bucketed], steps: int = 1
) -> None:
    """Up to three steps, with the gradients cleared in each of torch's two ways between them."""
    seed = fresh_seed()

    def check(bucketed: Bucketed) -> None:
        training = _Training(wrapper, bucketed, seed, any_scale=False)
        for when in list(_CLEARINGS)[:steps]:
            training.step(when)

    run_cases(NAME, wrapper, check, cases)


def check_bucketed_calls(wrapper: Callable[..., Any], cases: Cases[Bucketed]) -> None:
    """Check the calls in two steps, because leftover hooks or handles show only in the second."""
    seed = fresh_seed()

    def check(bucketed: Bucketed) -> None:
        training = _Training(wrapper, bucketed, seed)
        for when in list(_CLEARINGS)[:2]:
            training.step(when)
            case, calls = f"{where(NAME)} {when}", training.flights.calls
            buckets = len(training.buckets)
            hint = "How can several gradients be sent in one call?"
            if when != _FIRST:
                hint = "The first step made the right calls. What is set up again in each step?"
            require(
                [call.op for call in calls] == ["all_reduce"] * buckets,
                f"{case} the values are right, but the calls were {count_calls(calls)}. They "
                f"should be {buckets} × all_reduce, one for each bucket.\n{hint}",
            )
            sizes = [call.nbytes for call in calls]
            require(
                sorted(sizes) == sorted(training.bucket_bytes),
                f"{case} the values are right, but the all-reduces carried {sizes} bytes, and the "
                f"buckets hold {training.bucket_bytes} bytes.\n"
                "Does each call carry its own bucket's gradients, and nothing else?",
            )

    run_cases(NAME, wrapper, check, cases)


def check_bucketed_overlap(
    wrapper: Callable[..., Any], cases: Cases[Bucketed], fully: bool = False
) -> None:
    """An all-reduce must have begun by the time that backward reaches the first layer.

    With `fully`, look each time that backward reaches a layer, and when it returns. The all-reduce
    of every full bucket must have begun by then, and the answer must not have waited for any.
    """
    seed = fresh_seed()

    def check(bucketed: Bucketed) -> None:
        training = _Training(wrapper, bucketed, seed)
        layers = training.model.in_order
        seen: dict[int, tuple[int, int]] = {}  # calls started and waited for, by layers to go

        def look(layers_left: int) -> None:
            calls, waits = training.flights.calls, training.flights.waits
            seen[layers_left] = sum(call.op == "all_reduce" for call in calls), len(waits)

        def watch(layer: nn.Linear, inputs: Any, output: torch.Tensor) -> None:
            output.register_hook(lambda _: look(layers.index(layer) + 1))

        for layer in layers:
            layer.register_forward_hook(watch)
        training.step(_FIRST, before_finish=lambda: look(0))
        for layers_left in seen if fully else [1]:
            started, waited = seen[layers_left]
            pending = {param for layer in layers[:layers_left] for param in layer.parameters()}
            full = sum(pending.isdisjoint(bucket) for bucket in training.buckets)
            place = f"had {layers_left} of {len(layers)} layers left" if layers_left else "returned"
            moment = f"{where(NAME)} the values are right, but when backward {place},"
            hint = "How can your code learn that a gradient is ready, while backward is running?"
            if fully:
                hint = (
                    "Why does a full bucket's all-reduce not start at once? Do the buckets always "
                    "fill in the order in which they are listed?"
                )
            require(
                started >= (full if fully else 1),
                f"{moment} {started} all-reduces had begun, although {full} of the buckets were "
                f"full.\n{hint}",
            )
            require(
                not (fully and waited),
                f"{moment} your code had already waited for {waited} of its calls.\n"
                "What could the rank be doing while an all-reduce is in progress?",
            )
        # An early call must not earn the marks if the real gradients are still sent late.
        reduces = [call for call in training.flights.calls if call.op == "all_reduce"]
        early = seen[0 if fully else 1][0]
        late = sum(call.nbytes for call in reduces[early:])
        require(
            late < (min if fully else sum)(training.bucket_bytes),
            f"{where(NAME)} {early} all-reduces began in time, but {late:,} bytes were all-reduced "
            f"later. All the gradients together take {sum(training.bucket_bytes):,} bytes.\n"
            "What did the early calls carry, and is their result used?",
        )

    run_cases(NAME, wrapper, check, cases)
