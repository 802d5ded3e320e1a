"""The life of a rank: read a launch's spec, join the group, run the function, and report.

The rank then waits. It is either killed, or told to clean up so that it can serve another launch.
"""

import contextlib
import datetime
import linecache
import os
import pickle
import queue
import random
import shutil
import sys
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from shardcore.processes import in_background, offer_to_the_oom_killer, signal_main_thread
from shardlab.ranks.descendants import kill_descendants
from shardlab.ranks.environment import remove_openmp_file, store_path
from shardlab.ranks.post_mortem import copy_frames
from shardlab.ranks.protocol import (
    END_OF_OUTPUT,
    CleanedUp,
    Command,
    Keep,
    Outcome,
    RankSpec,
    Ready,
    Report,
    Returned,
    SendFrames,
    Signal,
    read_bytes,
    read_message,
    write_message,
)
from shardlab.ranks.rank_side.debugger import Breakpoints
from shardlab.ranks.rank_side.displays import Displays, show_open_figures
from shardlab.ranks.shipping import pack_result, unpack_work
from shardlab.ranks.tracebacks import describe_error

if TYPE_CHECKING:
    from shardlab.ranks.rank_side.leftovers import Leftovers
    from shardlab.ranks.rank_side.reporter import StatusThread


class Pipes:
    """The rank's ends of its pipes. When the notebook closes its end, the rank exits at once."""

    def __init__(self, orders_fd: int, reports_fd: int, output_fd: int) -> None:
        self.orders: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.commands: queue.SimpleQueue[str] = queue.SimpleQueue()  # for the debugger
        self._reports, self._output_fd = open(reports_fd, "wb"), output_fd  # noqa: SIM115
        self._lock = threading.RLock()
        # On Windows, `import numpy` hangs while another thread reads a pipe that is standard input.
        _open_null_as(os.O_RDONLY, 0)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        self.start_output()
        sys.stdout = sys.stderr = open(  # noqa: SIM115
            1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
        )
        in_background(self._follow_orders, orders_fd)

    def send(self, report: Report) -> None:
        with self._lock, contextlib.suppress(OSError):  # the notebook is gone, which ends the rank
            write_message(self._reports, report)

    def start_output(self) -> None:
        os.dup2(self._output_fd, 1)
        os.dup2(self._output_fd, 2)

    def end_output(self) -> None:
        os.write(self._output_fd, END_OF_OUTPUT)

    def _follow_orders(self, orders_fd: int) -> None:
        folder = ""
        with open(orders_fd, "rb") as orders:
            while order := read_message(orders):
                if isinstance(order, Command):
                    self.commands.put(order.line)
                elif isinstance(order, Signal):
                    signal_main_thread(order.number)
                elif isinstance(order, RankSpec):
                    folder = order.folder
                    self.orders.put((order, read_bytes(orders)))
                else:
                    self.orders.put(order)
        shutil.rmtree(folder, ignore_errors=True)
        remove_openmp_file()
        kill_descendants(os.getpid())
        os._exit(1)


def _open_null_as(mode: int, *fds: int) -> None:
    null = os.open(os.devnull, mode)
    for fd in fds:
        os.dup2(null, fd)
    if null not in fds:
        os.close(null)


def serve(pipes: Pipes) -> NoReturn:
    rank = _Rank(pipes)
    while True:
        rank.run_launch(*pipes.orders.get())
        rank.clean_up()


class _Rank:
    def __init__(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._breakpoints = Breakpoints(pipes.send, pipes.commands)
        self._displays = Displays(pipes.send)
        self._leftovers: Leftovers | None = None
        self._status_thread: StatusThread | None = None
        # The grader supplies this, to find out if an answer has changed the checks on this rank.
        self._require_untampered: Callable[[], None] | None = None
        warnings.formatwarning = self._format_warning

    def run_launch(self, spec: RankSpec, payload: bytes) -> None:
        """Returns only when the notebook tells the rank to clean up.

        A rank that left earlier would close its connections, and its peers would report that
        instead of the real cause.
        """
        self._pipes.start_output()
        try:
            _adopt_surroundings(spec)
            self._breakpoints.begin_launch(spec.can_prompt)
            self._displays.begin_launch(spec.in_notebook)
            self._report(self._run(spec, payload))
        except BaseException as error:
            self._report(describe_error(error))
            while isinstance(self._pipes.orders.get(), SendFrames):
                self._pipes.send(copy_frames(error))
        else:
            self._pipes.orders.get()

    def clean_up(self) -> None:
        _open_null_as(os.O_WRONLY, 1, 2)
        self._breakpoints.begin_launch(can_prompt=False)  # lets go of the frames that it stopped in
        try:
            assert self._status_thread and self._leftovers
            self._status_thread.stop()
            leftover = self._leftovers.clean_up()
        except Exception as error:
            leftover = f"cleaning up raised {error!r}"
        if leftover is None:
            self._pipes.end_output()
        self._pipes.send(CleanedUp(leftover))

    def _format_warning(self, message: Any, category: type[Warning], *_: Any, **__: Any) -> str:
        if self._leftovers and "Triggered internally" in str(message):
            self._leftovers.known = "a warning that torch's C++ may give only once in a process"
        return f"{category.__name__}: {message}\n"

    def _report(self, outcome: Outcome) -> None:
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        self._pipes.send(outcome)

    def _run(self, spec: RankSpec, payload: bytes) -> Returned:
        # These import torch, which the notebook must not do just by importing this module.
        from shardlab.calls.tap import tap
        from shardlab.ranks.rank_side.leftovers import Leftovers
        from shardlab.ranks.rank_side.reporter import (
            Guard,
            Reporter,
            StatusThread,
            watch_for_mistakes,
        )

        if self._require_untampered is None:  # this is its first launch
            _prepare_device(spec)
            self._require_untampered = _graders_examination(spec)
            if spec.keep is not Keep.NO:
                # On a torch whose state cannot be read, the rank serves only this launch.
                with contextlib.suppress(AttributeError, TypeError):
                    self._leftovers = Leftovers(watch_modules=spec.keep is Keep.FOR_ANY_WORK)
        if self._leftovers:
            self._leftovers.begin_launch(payload)
        _reseed()
        _join_group(spec)
        reporter = Reporter(self._pipes.send)
        watching = spec.watch and tap().watch(Guard(), reporter)
        self._pipes.send(Ready())
        self._status_thread = StatusThread(self._pipes.send, watching)
        self._status_thread.start()
        require_untampered = self._require_untampered  # read before the answer can replace it
        with watch_for_mistakes(self._pipes.send, watching and spec.warns):
            result = _work(spec, payload, self._pipes.send)
        require_untampered()
        return Returned(result, reporter.unwaited)


def _graders_examination(spec: RankSpec) -> Callable[[], None]:
    if not spec.is_examined:
        return lambda: None
    if spec.guard:
        pickle.loads(spec.guard)()
    return getattr(sys, "require_untampered", lambda: None)


def _adopt_surroundings(spec: RankSpec) -> None:
    inherited = dict(os.environ)
    for name in inherited.keys() - spec.environment.keys():
        del os.environ[name]
    os.environ.update(spec.environment.items() - inherited.items())
    os.environ.update(RANK=str(spec.rank), LOCAL_RANK=str(spec.rank))
    os.environ.update(WORLD_SIZE=str(spec.world_size), LOCAL_WORLD_SIZE=str(spec.world_size))
    os.chdir(spec.directory)
    linecache.cache.update(spec.cells)
    offer_to_the_oom_killer()


def _prepare_device(spec: RankSpec) -> None:
    import torch

    from shardlab import torch_private

    remove_openmp_file()
    if spec.device == "cpu":
        torch_private.hide_mps()
    elif not spec.runs_script:
        torch.cuda.set_device(spec.rank)
    torch.set_num_threads(1)


def _reseed() -> None:
    """Forked ranks would share one random state, and a used rank would keep its last one."""
    import numpy
    import torch

    random.seed()
    numpy.random.seed()
    torch.default_generator.seed()  # `torch.seed` formats the stack for each kind of accelerator


def _join_group(spec: RankSpec) -> None:
    import torch.distributed as dist

    from shardlab import torch_private

    # The other ranks wait for as long as one stands at a breakpoint.
    torch_private.set_default_timeout(datetime.timedelta(days=7) if spec.can_prompt else None)
    os.makedirs(spec.folder, mode=0o700, exist_ok=True)
    if spec.runs_script:
        return
    dist.init_process_group(
        "nccl" if spec.device == "cuda" else "gloo",
        store=dist.FileStore(store_path(spec.folder), spec.world_size),
        rank=spec.rank,
        world_size=spec.world_size,
    )


def _work(spec: RankSpec, payload: bytes, send: Callable[[Report], None]) -> bytes:
    sys.path[:] = spec.path
    fn, args = unpack_work(payload)
    try:
        value = fn(*args, spec, send) if spec.runs_script else fn(*args)
    finally:
        if spec.can_prompt:
            sys.settrace(None)  # or stepping past the function's end would lead into our code
    if spec.in_notebook:
        show_open_figures()
    return pack_result(value)
