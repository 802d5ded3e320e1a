"""`launch`: run a function on several ranks, and return what each of them returned."""

import contextlib
import functools
import math
import numbers
import os
import pickle
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from shardlab.cells import cell_sources, notebook_shell
from shardlab.errors import LaunchError, MachineError, RankError, RanksNeededError
from shardlab.ranks.capacity import check_gpus, check_room
from shardlab.ranks.environment import IN_RANK, rank_environment
from shardlab.ranks.notebook_side import unsendable
from shardlab.ranks.notebook_side.console import can_prompt
from shardlab.ranks.notebook_side.diagnosis import stopped
from shardlab.ranks.notebook_side.launch_state import LaunchState
from shardlab.ranks.notebook_side.pool import pool
from shardlab.ranks.notebook_side.progress import Progress
from shardlab.ranks.notebook_side.supervisor import Supervisor
from shardlab.ranks.protocol import Keep, RankSpec
from shardlab.ranks.shipping import UnreadableWorkError, mentions, pack_work, unpack_result
from shardlab.ranks.starter import (
    RankProcess,
    new_folder_name,
    start_method,
    start_rank,
    start_server,
    stop_ranks,
)

DEFAULT_WORLD_SIZE = 4

# These read the history of the whole process, so work that uses one gets new processes.
NEED_NEW_PROCESSES = ("_dump_fr_trace", "_dump_fr_trace_json", "getrusage", "memory_info")

Result = TypeVar("Result")


def launch(
    fn: Callable[..., Result],
    *args: Any,
    world_size: int | None = None,
    timeout: float | None = 120,
    device: str = "cpu",
    watch: bool = True,
) -> list[Result]:
    """Run `fn(*args)` on `world_size` processes, and return their results in rank order.

    Each rank has the default process group ready, and a copy of `fn`, `args` and the variables
    that `fn` uses. What the ranks print appears in rank order. In a script started by torchrun,
    the call joins that job instead, and every rank gets the whole list.

    Args:
        world_size: How many ranks. None means 4, or under torchrun the size of the job.
        timeout: Seconds that `fn` may run for, or None for no limit.
        device: "cpu" for gloo, or "cuda" for NCCL with one GPU a rank.
        watch: Whether to check the ranks' calls for mistakes. Turn it off for timing.

    Raises:
        RankError: A rank raised an exception or died.
        MismatchError: The ranks' calls did not fit together.
        DeadlockError: Some ranks were waiting for a call that would never be made.
        LaunchError: Any of those, a timeout, or a launch that could not start.
    """
    check_arguments(fn, world_size, timeout, device)
    limit = math.inf if timeout is None else timeout
    if "TORCHELASTIC_RUN_ID" in os.environ and "RANK" in os.environ:
        from shardlab.ranks.rank_side.torchrun import (
            join_job,  # needs torch, which this module does not
        )

        return join_job(functools.partial(fn, *args), world_size, limit, device, watch)

    size = DEFAULT_WORLD_SIZE if world_size is None else int(world_size)
    return launch_here(fn, args, range(size), limit, device, watch)


def launch_here(
    fn: Callable[..., Result],
    args: tuple[Any, ...],
    known_as: Sequence[int],
    timeout: float,
    device: str = "cpu",
    watch: bool = False,
) -> list[Result]:
    """On a process of this machine for each of `known_as`, the numbers that messages give them."""
    size = len(known_as)
    if device == "cuda":
        check_gpus(size)
    check_room(size, start_method(device), len(pool) if device == "cpu" else 0)
    with sending(fn, args, size) as payloads:
        packed = _run_as_if_new(payloads, timeout, device, watch, known_as)
    return [unpack_result(rank, data) for rank, data in zip(known_as, packed, strict=True)]


def _run_as_if_new(
    payloads: list[bytes], timeout: float, device: str, watch: bool, known_as: Sequence[int] = ()
) -> list[bytes]:
    """A fork is quick, but a new interpreter takes seconds, so those are used again if clean."""
    run = functools.partial(run_ranks, payloads, timeout, device, watch, known_as=known_as)
    if pool.serves_a_grader and device == "cpu" and watch and not len(pool):
        return run(keep=Keep.FOR_CHECKS)  # these are new ranks, and the checks can then use them
    if device != "cpu" or start_method(device) == "fork" or pool.serves_a_grader:
        return run()
    on_used = not mentions(payloads[0], NEED_NEW_PROCESSES)
    try:
        return run(keep=Keep.FOR_ANY_WORK, on_used=on_used)
    finally:
        warm_up_in_notebook()


def check_arguments(fn: Any, world_size: Any, timeout: Any, device: Any) -> None:
    if IN_RANK in os.environ:
        raise LaunchError("A rank cannot launch ranks of its own. Call the function directly.")
    if not callable(fn):
        raise LaunchError(
            f"launch needs a function, and got {type(fn).__name__}. "
            "Write launch(step, x), not launch(step(x))."
        )
    whole = isinstance(world_size, numbers.Integral) and not isinstance(world_size, bool)
    if world_size is not None and not (whole and world_size >= 1):
        raise LaunchError(f"world_size must be a whole number, 1 or more, not {world_size!r}.")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise LaunchError(f"timeout must be a number of seconds above 0, or None, not {timeout!r}.")
    if device not in ("cpu", "cuda"):
        raise LaunchError(f'device must be "cpu" or "cuda", not {device!r}.')


@contextlib.contextmanager
def sending(fn: Callable[..., Any], args: tuple[Any, ...], size: int) -> Iterator[list[bytes]]:
    """Pickle the work for each rank. If it cannot be pickled or unpickled, name the cause."""
    try:
        payloads = pack_work(fn, args, size)
    except Exception as error:
        raise unsendable.explain_pickling(fn, args, error) from error
    try:
        yield payloads
    except RankError as error:
        if error.error_type != UnreadableWorkError.__name__:
            raise

        def on_one_rank(search: Callable[..., Any], *arguments: Any) -> Any:
            [packed] = _run_as_if_new(pack_work(search, arguments, 1), 60, "cpu", watch=False)
            return unpack_result(0, packed)

        raise unsendable.explain_unpickling(fn, args, error.error_message, on_one_rank) from None


def run_ranks(
    payloads: list[bytes],
    timeout: float,
    device: str = "cpu",
    watch: bool = True,
    *,
    keep: Keep = Keep.NO,
    on_used: bool = False,
    fails_silently: bool = False,
    known_as: Sequence[int] = (),
) -> list[bytes]:
    """Run each payload on one rank, and return the pickled results.

    With `on_used`, ranks that have served earlier launches may take part. With `fails_silently`,
    what the ranks printed is not shown after a failure.
    """
    began, progress, supervisor = time.monotonic(), Progress(), None
    state = LaunchState(size := len(payloads), known_as)
    spec = rank_spec(size, device, watch, keep)
    processes = pool.take(size, used_too=on_used) if device == "cpu" else []
    may_keep, is_shown = keep is Keep.FOR_ANY_WORK, not fails_silently
    try:
        if keep is Keep.FOR_CHECKS and len(processes) < size:
            check_room(size, start_method(device), len(processes))
        while len(processes) < size:
            processes.append(start_rank(device))
        supervisor = Supervisor(processes, spec, payloads, state, progress)
        results = supervisor.results(timeout, began)
        may_keep, is_shown = keep is not Keep.NO, True
        return results
    except RankError as error:
        is_shown &= error.error_type != RanksNeededError.__name__  # it will all be printed again
        raise
    except KeyboardInterrupt:
        may_keep, is_shown = False, True
        raise stopped(state) from None
    except OSError as error:
        raise MachineError(
            f"The ranks could not be started: {error}. Run `shardlab doctor` in a terminal."
        ) from error
    finally:
        clean: list[RankProcess] = []
        try:
            if supervisor and may_keep and (finished := state.finished_ranks()):
                # The others go first, or they would run on and fail when their peers disconnect.
                stop_ranks([each for rank, each in enumerate(processes) if rank not in finished])
                clean = [processes[rank] for rank in supervisor.clean_up(finished)]
        finally:
            stop_ranks([process for process in processes if process not in clean])
            shutil.rmtree(spec.folder, ignore_errors=True)
        progress.clear()
        if supervisor and is_shown:
            supervisor.show_output()
        if clean:
            pool.give_back(clean, spec.environment)


def rank_spec(size: int, device: str, watch: bool, keep: Keep) -> RankSpec:
    """What ranks need in order to start in the surroundings of this process."""
    return RankSpec(
        rank=0,
        world_size=size,
        device=device,
        watch=watch,
        in_notebook=notebook_shell() is not None,
        can_prompt=can_prompt(),
        folder=new_folder_name(),
        directory=os.getcwd(),
        environment=rank_environment(device),
        path=list(sys.path),
        cells=cell_sources(),
        keep=keep,
        guard=_graders_guard() if start_method(device) == "spawn" else b"",
        examined_rank=secrets.randbelow(size),
    )


def _graders_guard() -> bytes:
    """A forked rank inherits the grader's watch on the checks. A spawned one has to set it up."""
    guard = getattr(sys, "guard_new_process", None)
    return pickle.dumps(guard) if guard else b""


def warm_up_in_notebook() -> None:
    """Let the rank server, or the next launch's own ranks, import torch while the student reads."""
    if notebook_shell() and not pool.serves_a_grader:
        with contextlib.suppress(LaunchError, OSError):  # the next launch will report it
            if start_method("cpu") == "fork":
                start_server()
            else:
                pool.fill(DEFAULT_WORLD_SIZE)
