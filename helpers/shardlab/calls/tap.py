"""The one place where this process's calls to torch.distributed are intercepted."""

import contextlib
import functools
import itertools
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from shardlab import torch_private
from shardlab.calls.call import Call
from shardlab.calls.describe import describe, payload, tensors_in
from shardlab.calls.loans import Loans
from shardlab.calls.sites import site_of
from shardlab.calls.unprofiled import unprofiled


class Listener:
    """Is told about each call. Override what you need."""

    counts_memory = False  # if so, gloo gets stand-ins for the tensors: see `Loans`

    def issuing(self, call: Call, tensors: list[torch.Tensor], arguments: dict[str, Any]) -> None:
        """The call is about to be made. Raise to refuse it."""

    def issued(self, call: Call, work: dist.Work) -> None:
        """The call is under way."""

    def waited(self, call: Call, since: float, source: int | None) -> None:
        """A wait that began at `since` is over. `source` sent a receive from any rank."""


class Tap:
    def __init__(self) -> None:
        self._listeners: list[Listener] = []
        self.loans = Loans()
        self.waiting: dict[int, Call | None] = {}  # by thread; None for a wait that will time out
        self.threads: set[int] = set()  # those that have made a call
        # Held by whoever looks at this thread's frames, which keeps their tensors alive, or
        # switches the collector on or off.
        self.frames_lock = threading.RLock()
        self._serials = itertools.count()
        # A handle keeps its call's tensors alive, as it would had gloo not been given stand-ins.
        self._handles: weakref.WeakKeyDictionary[dist.Work, tuple[Call, list[torch.Tensor]]]
        self._handles = weakref.WeakKeyDictionary()
        self._newest = threading.local()  # keeps a handle alive until its caller has it
        try:
            self._library = torch_private.intercept_c10d(self.intercept)
            torch_private.wrap_work_wait(self._wait)
            torch_private.wrap_future_wait(self._wait_for_future)
            torch_private.wrap_new_group(self._new_group)
        except torch_private.TorchChangedError as error:
            torch_private.lost.setdefault(*error.args)

    @property
    def listeners(self) -> list[Listener]:
        """Raises if no call can be seen: a listener that heard none would count none."""
        torch_private.require(torch_private.WATCHING)
        return self._listeners

    def watch(self, *listeners: Listener) -> bool:
        """Add listeners that a launch can do without. If none can be added, rank 0 says so."""
        try:
            self.listeners.extend(listeners)
        except torch_private.TorchChangedError as error:
            if not dist.is_initialized() or dist.get_rank() == 0:
                warnings.warn(f"No deadlock or mismatch will be named. {error}", stacklevel=1)
            return False
        return True

    def settle(self) -> list[int]:
        """Let go of what was kept for calls gone by. Returns the storages alive only as a loan."""
        with self.frames_lock:
            self._newest.work = None
            return self.loans.sweep()

    def reset(self) -> None:
        """Forget the launch that has just ended, on a rank that will serve another."""
        self._listeners.clear()
        self.threads.clear()
        self._serials = itertools.count()
        self.settle()

    @contextlib.contextmanager
    def blocked_on(self, call: Call | None) -> Iterator[None]:
        """Note that this thread waits in `call`, so that a deadlock can be named."""
        thread = threading.get_ident()
        self.threads.add(thread)
        self.waiting[thread] = call
        try:
            yield
        finally:
            self.waiting.pop(thread, None)

    @torch_private.never_compiled
    @unprofiled
    def intercept(
        self, operator: str, arguments: dict[str, Any], run: Callable[[dict[str, Any]], Any]
    ) -> Any:
        self.settle()
        listeners = tuple(self._listeners)
        if not listeners:
            return run(arguments)
        call = describe(operator, arguments, next(self._serials), site_of(sys._getframe()))
        for listener in listeners:
            listener.issuing(call, payload(operator, arguments), arguments)

        lend = any(listener.counts_memory for listener in listeners)
        given = {k: self.loans.lend(v) for k, v in arguments.items()} if lend else arguments
        with self.blocked_on(call):  # monitored_barrier does its waiting here
            result = run(given)

        boxed = result[-1] if isinstance(result, tuple) else result
        work = None if boxed is None else torch_private.unbox_work(boxed)
        if work is not None:
            self._handles[work] = call, tensors_in(*arguments.values())
            self._newest.work = work
            for listener in listeners:
                listener.issued(call, work)
        # An operator that returns tensors returns its first argument, not the stand-ins.
        return (next(iter(arguments.values())), boxed) if isinstance(result, tuple) else result

    @torch_private.never_compiled
    def _wait(self, wait: Callable[..., bool], work: dist.Work, *args: Any, **kwargs: Any) -> bool:
        if work not in self._handles:
            return wait(work, *args, **kwargs)
        call, _ = self._handles[work]
        self._newest.work = None
        since, source = time.perf_counter(), None
        try:
            with self.blocked_on(None if any((*args, *kwargs.values())) else call):
                done = wait(work, *args, **kwargs)
            if call.from_anyone:
                source = call.ranks[torch_private.source_rank(work)]
            return done
        finally:
            for listener in tuple(self._listeners):
                listener.waited(call, since, source)

    def _wait_for_future(self, wait: Callable[..., Any], future: Any) -> Any:
        """Only puts a frame on the stack, by which a watcher can tell that the thread may wait."""
        return wait(future)

    @torch_private.never_compiled
    def _new_group(self, name: str, ranks: list[int], create: Callable[[], Any]) -> Any:
        if not dist.is_initialized() or dist.get_rank() not in ranks:
            return create()
        serial, site = next(self._serials), site_of(sys._getframe())
        call = Call("new_group", dist.get_rank(), name, tuple(ranks), serial=serial, site=site)
        for listener in tuple(self._listeners):
            listener.issuing(call, [], {})
        with self.blocked_on(call):
            return create()


@functools.cache
def tap() -> Tap:
    """This process's tap, put in place on first use. Without listeners it only passes calls on."""
    return Tap()
