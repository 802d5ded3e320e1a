"""Runs one script on its ranks, from their start to the last word about how it ended."""

import contextlib
import dataclasses
import math
import os
import pickle
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from shardcore.wording import paragraphs
from shardlab.errors import LaunchError, MachineError
from shardlab.ranks.capacity import check_room
from shardlab.ranks.environment import IN_RANK, PRELOAD_ONLY, UNDER_RUN
from shardlab.ranks.launch import rank_spec
from shardlab.ranks.notebook_side.diagnosis import stopped
from shardlab.ranks.protocol import Keep, RankSpec
from shardlab.ranks.starter import RankProcess, start_method, start_rank, stop_ranks
from shardlab.run import explanations, machine
from shardlab.run.live_output import streams_differ
from shardlab.run.protocol import Script
from shardlab.run.rank_side import preloading
from shardlab.run.rank_side.script import run_on_rank
from shardlab.run.sources import (
    Source,
    needs_lazy_modules,
    read_sources,
    script_folder,
    torch_imports,
)
from shardlab.run.supervision import ScriptState, ScriptSupervisor


@dataclass(frozen=True)
class JobEnd:
    status: int
    message: str  # the error, or notes about a run that succeeded
    tables: str = ""


class _Signalled(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def run_job(
    path: str, arguments: list[str], ranks: int, device: str | None, measure: bool
) -> JobEnd:
    if {IN_RANK, UNDER_RUN, "TORCHELASTIC_RUN_ID"} & os.environ.keys():
        raise LaunchError(
            "This process is a rank already. Use `shardlab run` in place of torchrun."
        )
    device = machine.choose_device(device, ranks)
    _check_room(ranks, device)
    sources = read_sources(path)
    script = Script(path, tuple(arguments), measure, streams_differ())
    spec, state = _spec(path, ranks, device), ScriptState(ranks)
    processes: list[RankProcess] = []
    supervisor = None
    try:
        with _raising_on_signals():
            _start_ranks(processes, spec, script, sources)
            payload = pickle.dumps((run_on_rank, (script,)))
            supervisor = ScriptSupervisor(processes, spec, payload, state)
            ending = _follow(supervisor, state, sources, device)
    except _Signalled as stop:  # the ranks had not started yet
        ending = JobEnd(128 + stop.number, "The ranks were stopped.")
    finally:
        stop_ranks(processes)
        if supervisor:
            supervisor.flush_output()
        shutil.rmtree(spec.folder, ignore_errors=True)
    if supervisor and (error := supervisor.console.error):
        if isinstance(error, BrokenPipeError):  # as after `| head`, which needs no message
            raise error
        raise LaunchError(f"The script's output could not be written: {error}.")
    message = paragraphs(*state.verdict.warnings(), ending.message)
    # The readings of a script that failed before its first step would only be noise.
    tables = state.steps.tables() if ending.status != 1 or state.steps.has_steps else ""
    return JobEnd(ending.status, message, tables)


def _check_room(ranks: int, device: str) -> None:
    try:
        check_room(ranks, start_method(device))
    except LaunchError as error:
        raise LaunchError(str(error).replace("world_size=", "--ranks ")) from None


def _spec(path: str, ranks: int, device: str) -> RankSpec:
    # The first entry is this command's own folder, where Python would put the script's.
    search_path = sys.path if sys.flags.safe_path else [str(script_folder(path)), *sys.path[1:]]
    return dataclasses.replace(
        rank_spec(ranks, device, watch=True, keep=Keep.NO),
        runs_script=True,
        environment=machine.script_environment(ranks, device),
        path=list(search_path),
        in_notebook=False,
    )


def _start_ranks(
    processes: list[RankProcess], spec: RankSpec, script: Script, sources: list[Source]
) -> None:
    """Each is added to `processes` at once, so that it is stopped even if a later one fails."""
    names = torch_imports(sources)
    names += [preloading.LAZY_MODULES] * needs_lazy_modules(sources, script.path)
    names += ["shardlab.run.rank_side.steps"] * script.measure
    os.environ[PRELOAD_ONLY] = " ".join(names)
    try:
        for _ in range(spec.world_size):
            processes.append(start_rank(spec.device))
    except OSError as error:
        raise MachineError(
            f"The ranks could not be started: {error}. Run `shardlab doctor`."
        ) from error
    finally:
        del os.environ[PRELOAD_ONLY]


def _follow(
    supervisor: ScriptSupervisor, state: ScriptState, sources: list[Source], device: str
) -> JobEnd:
    try:
        supervisor.results(math.inf, time.monotonic())
        return JobEnd(0, explanations.notes(state, sources, device))
    except LaunchError as error:
        ending = JobEnd(*explanations.failure(error, state, sources, device))
        passed_on, ranks = int(signal.SIGTERM), set(state.ranks) - state.stuck()
    except _Signalled as stop:
        ending = JobEnd(128 + stop.number, str(stopped(state)))
        passed_on, ranks = stop.number, set(state.ranks)
    except OSError:  # the output has nowhere to go, which `run_job` reports
        ending, passed_on, ranks = JobEnd(1, ""), signal.SIGINT, set(state.ranks)
    with contextlib.suppress(_Signalled):
        supervisor.wind_down(passed_on, ranks)
    return ending


@contextlib.contextmanager
def _raising_on_signals() -> Iterator[None]:
    """The ranks are in sessions of their own, so these signals reach only the command."""

    def stop(number: int, _: object) -> NoReturn:
        raise _Signalled(number)

    numbers = [signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)]
    before = {number: signal.getsignal(number) for number in numbers}
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
