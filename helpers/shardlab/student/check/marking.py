"""Runs a saved notebook through the grader's own engine, with the visible tests and no sandbox."""

import os
from contextlib import closing

from tqdm import tqdm

from shardcore import container
from shardcore.marks.score import Scored, score
from shardcore.messages import Limits, SandboxConfig
from shardcore.notebooks.work import Work
from shardcore.running.runner import Runner
from shardcore.running.spawner import Spawner
from shardlab.ranks.starter import start_method

CELL_SECONDS = {"fork": 180, "spawn": 900}  # the grader's limit, and time to start interpreters
MEMORY_BYTES = 4 * 10**9


def course_recipe() -> SandboxConfig:
    """What the course's nbgrader_config.py sets. A test keeps the two the same."""
    method = start_method("cpu")
    # Spawned ranks share no memory, so the grader's limit would not be the same limit for them.
    memory = MEMORY_BYTES if method == "fork" else container.memory()[0]
    return SandboxConfig(
        Limits(CELL_SECONDS[method], memory, disk_bytes=10**9, processes=512),
        isolated=False,
        preload=("shardlab.ranks.server:preload_launcher",),
        preload_if_used=("shardlab.checks.*", "shardlab.plots"),
        before_kernel=("shardlab.ranks.starter:fork_server", "shardlab.ranks.kept:keep_ranks"),
        environment=tuple(each for each in os.environ.items() if each[0] == "SHARDLAB_START"),
        ignored_stderr="(?s).+",
    )


def mark(work: Work) -> Scored:
    """Raises Fault if the machine, and not the student, may have failed a check."""
    (notebook,) = work.notebooks
    bar = tqdm(total=len(notebook.steps), desc="Running", unit=" cells", leave=False, disable=None)
    with bar, closing(Spawner(course_recipe())) as kernels:
        (outcomes,) = Runner(kernels, ()).run(work.jobs, on_step=lambda _: bar.update())
    return score(notebook, outcomes)
