"""Where jobs run: the interface, and sandboxes on this machine. `cluster` has the other kind."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Protocol

from shardcore.messages import NotebookJob, SandboxConfig
from shardcore.processes import in_background
from shardcore.running.runner import Kernels, Outcomes, Runner
from shardcore.running.spawner import Spawner
from shardgrade.execute.zygote_client import ZygoteClient


class Pool(Protocol):
    recipe: SandboxConfig

    def expect(self, solutions: Sequence[NotebookJob]) -> None:
        """Name the jobs that a machine must pass before it runs any other."""

    def width(self) -> int:
        """How many submissions to have under way at once."""

    def submit(self, jobs: Sequence[NotebookJob]) -> Future[Outcomes]: ...

    def close(self) -> None: ...


def open_kernels(recipe: SandboxConfig) -> Kernels:
    """macOS's libraries do not survive a fork, and Windows has none."""
    return ZygoteClient(recipe) if sys.platform == "linux" else Spawner(recipe)


class LocalPool:
    def __init__(self, recipe: SandboxConfig, jobs: int) -> None:
        self.recipe = recipe
        self._jobs = jobs
        self._kernels = open_kernels(recipe)
        self._runner = Runner(self._kernels, ())
        self._slots = threading.Semaphore(jobs)

    def expect(self, solutions: Sequence[NotebookJob]) -> None:
        self._runner = Runner(self._kernels, solutions)

    def width(self) -> int:
        return self._jobs + 1  # one waits its turn, so no core idles while marks are recorded

    def submit(self, jobs: Sequence[NotebookJob]) -> Future[Outcomes]:
        future: Future[Outcomes] = Future()

        def work() -> None:
            with self._slots:
                try:
                    future.set_result(self._runner.run(jobs))
                except Exception as error:
                    future.set_exception(error)

        # A ThreadPoolExecutor would make Ctrl-C wait for every looping cell.
        in_background(work)
        return future

    def close(self) -> None:
        self._kernels.close()
