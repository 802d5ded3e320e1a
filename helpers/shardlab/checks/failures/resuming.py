"""Checks `save_run` and `load_run`, in two launches, against a run that was never saved."""

import functools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import torch.distributed as dist

from shardlab.checks.core import on_ranks, require, require_close
from shardlab.checks.failures.run import TrainingRun
from shardlab.checks.own_work import fresh_seed, require_own
from shardlab.checks.references import flat_weights
from shardlab.tables import Table

NAME = "resume_run"
EPOCH = TrainingRun.SAMPLES // TrainingRun.BATCH  # in steps
AHEAD = EPOCH + 1  # steps, which always reach a new epoch
Mark = Literal["updates", "data", "random", "other ranks"]


class _Seeds(NamedTuple):
    first: int  # of the job that saves
    second: int  # of the job that loads
    noise: int  # added to the initial weights, so that a load cannot recompute them from `first`


class _NextSteps(NamedTuple):
    """What a rank will do next. Each part is read in a way that no other part can affect."""

    draws: list[float]
    samples: list[list[int]]
    rates: list[float]
    weights: list[torch.Tensor]  # before each update, and after the last


class _Readings(NamedTuple):
    """What was read from each rank of these runs, after one number of steps."""

    unbroken: list[Any]  # never saved
    saved: list[Any]  # saved, and left to run on
    control: list[Any]  # where the number of ranks changes: resumed on the old number
    resumed: list[Any]


def _next_steps(run: TrainingRun) -> _NextSteps:
    draws = torch.rand(4, dtype=torch.float64).tolist()
    samples = [[int(sample) for sample in run.next_samples()] for _ in range(AHEAD)]
    rates, weights = [], [flat_weights(run.model)]
    for step in range(3):
        rates.append(float(run.optimizer.param_groups[0]["lr"]))
        for parameter in run.model.parameters():
            parameter.grad = (parameter.detach() + step).cos()
        run.optimizer.step()
        run.schedule.step()
        weights.append(flat_weights(run.model))
    return _NextSteps(draws, samples, rates, weights)


def _trained(
    seeds: _Seeds, steps: int, before_last: Callable[[TrainingRun], Any] | None = None
) -> TrainingRun:
    run, generator = TrainingRun(seeds.first + steps), torch.Generator().manual_seed(seeds.noise)
    for parameter in run.model.parameters():
        parameter.detach().add_(torch.randn(parameter.shape, generator=generator), alpha=0.01)
    for step in range(steps):
        if before_last and step == steps - 1 and step > 0:
            before_last(run)
        run.learn(run.next_samples())
    return run


def _both_jobs(
    save_run: Callable[..., Any],
    load_run: Callable[..., Any],
    ranks: tuple[int, int],
    stops: Sequence[int],
    read: Callable[[TrainingRun], Any],
    seeds: _Seeds,
) -> list[_Readings]:
    require_own("save_run", save_run)
    require_own("load_run", load_run)

    # It must not refer to the first job's seed, which would then be copied to the new ranks.
    def load(folders: list[Path], seed: int) -> list[Any]:
        readings = []
        for folder in folders:
            load_run(run := TrainingRun(seed), folder)
            readings.append(read(run))
        return readings

    def save_into(folder: Path, run: TrainingRun) -> None:
        save_run(run, folder)

    def save(folders: list[Path]) -> tuple[list[Any], ...]:
        unbroken, saved = [], []
        for steps, folder in zip(stops, folders, strict=True):
            unbroken.append(read(_trained(seeds, steps)))
            # A run saves more than once, so the save that is loaded comes a step after another.
            earlier = folder.with_suffix(".earlier")
            earlier.mkdir(exist_ok=True)
            run = _trained(seeds, steps, functools.partial(save_into, earlier))
            save_run(run, folder)
            saved.append(read(run))
        if ranks[0] == ranks[1]:
            return unbroken, saved, [None] * len(stops)
        dist.barrier()
        # A load may change its folder, so this one has a copy.
        if dist.get_rank() == 0:
            for folder in folders:
                shutil.copytree(folder, folder.with_suffix(".copy"))
        dist.barrier()
        return unbroken, saved, load([each.with_suffix(".copy") for each in folders], seeds.second)

    with tempfile.TemporaryDirectory() as root:
        folders = [Path(tempfile.mkdtemp(dir=root)) for _ in stops]
        first = on_ranks(NAME, save, folders, world_size=ranks[0])
        second = on_ranks(NAME, load, folders, seeds.second, world_size=ranks[1])
    runs = [*zip(*first, strict=True), second]
    return [_Readings(*([rank[i] for rank in run] for run in runs)) for i in range(len(stops))]


def check_resume(
    save_run: Callable[..., Any],
    load_run: Callable[..., Any],
    saved_on: int,
    resumed_on: int,
    stops: Sequence[int],
    mark: Mark,
) -> None:
    """Save after each number of steps in `stops`, resume, and check the part that `mark` names."""
    if mark != "other ranks" and saved_on != resumed_on:
        raise ValueError(f'The mark "{mark}" needs the same number of ranks in both jobs.')
    seeds = _Seeds(fresh_seed(), fresh_seed(), fresh_seed())
    jobs = _both_jobs(save_run, load_run, (saved_on, resumed_on), stops, _next_steps, seeds)
    for steps, runs in zip(stops, jobs, strict=True):
        case = f"{NAME}: saved on {saved_on} ranks after step {steps}"
        case += f" (and after step {steps - 1}, in another folder)" * (steps > 1)
        if mark == "other ranks":
            _require_resumed_on_other_ranks(
                f"{case} and resumed on {resumed_on},", runs, -steps % EPOCH
            )
            continue
        for how, by_rank in ("continued without a load", runs.saved), ("resumed", runs.resumed):
            for rank, pair in enumerate(zip(by_rank, runs.unbroken, strict=True)):
                _require_same(f"{case} and {how}, on rank {rank},", *pair, mark)


def _require_same(case: str, actual: _NextSteps, expected: _NextSteps, mark: Mark) -> None:
    if mark == "random":
        require(
            actual.draws == expected.draws,
            f"{case} the next random number should be {expected.draws[0]:.6f}, but is "
            f"{actual.draws[0]:.6f}.\nWhich generator does dropout use, and does each rank have "
            "its own state of it?",
        )
    if mark == "data":
        require(
            actual.samples == expected.samples,
            f"{case} the next steps' samples should be {expected.samples}, but are "
            f"{actual.samples}.\nWhich state decides the rest of this epoch, and which decides "
            "the next epoch?",
        )
    if mark == "updates":
        require(
            actual.rates == expected.rates,
            f"{case} the next learning rates should be {_rounded(expected.rates)}, but are "
            f"{_rounded(actual.rates)}.\nWhich object sets the learning rate after each step?",
        )
        for step, pair in enumerate(zip(actual.weights, expected.weights, strict=True)):
            what = f"{case} after {step} more update{'s' * (step != 1)}, the list of weights"
            require_close(what, *pair, "Which state does an update use?", tolerance=1e-14)


def _require_resumed_on_other_ranks(case: str, runs: _Readings, steps_left: int) -> None:
    """Accept a mistake that also shows on the old number of ranks, as it loses other marks."""
    unbroken, control, resumed = runs.unbroken, runs.control, runs.resumed
    for rank, upcoming in enumerate(resumed):
        what = f"{case} on rank {rank}, the list of weights"
        require_close(what, upcoming.weights[0], unbroken[0].weights[0], "Does every rank load?")
        if not torch.equal(upcoming.weights[-1], control[0].weights[-1]):
            _require_same(f"{case} on rank {rank},", upcoming, unbroken[0], "updates")
    for step in range(AHEAD):
        actual, expected = _batch(resumed, step), _batch(unbroken, step)
        shares = [upcoming.samples[step] for upcoming in resumed]
        is_marked_elsewhere = step >= steps_left and actual == _batch(control, step)
        require(
            (actual == expected or is_marked_elsewhere) and len(set(map(len, shares))) == 1,
            f"{case} step {step + 1} after the load should divide the samples {expected} equally, "
            f"but the ranks have {shares}.\nHow were the epoch's samples divided among the old "
            "ranks' queues?",
        )
    require(
        len({tuple(upcoming.draws) for upcoming in resumed}) == len(resumed),
        f"{case} two ranks draw the same random numbers.\nWould their dropout masks differ?",
    )


def _batch(by_rank: Sequence[_NextSteps], step: int) -> list[int]:
    return sorted(sample for upcoming in by_rank for sample in upcoming.samples[step])


def _rounded(rates: Sequence[float]) -> str:
    return ", ".join(f"{rate:.4g}" for rate in rates)


def measure_resume(
    save_run: Callable[..., Any],
    load_run: Callable[..., Any],
    saved_on: int = 2,
    resumed_on: int = 2,
    steps: int = 2,
) -> Table:
    """List the steps that follow a save, in the unbroken run and in the resumed run."""

    def train_further(run: TrainingRun) -> list[tuple[float, list[int], float, float]]:
        readings = []
        for _ in range(AHEAD):
            rate, samples = run.optimizer.param_groups[0]["lr"], run.next_samples()
            with torch.random.fork_rng(devices=[]):
                draw = torch.rand(()).item()
            readings.append((rate, samples, draw, run.learn(samples) / dist.get_world_size()))
        return readings

    ranks, seeds = (saved_on, resumed_on), _Seeds(0, 100, 200)
    [runs] = _both_jobs(save_run, load_run, ranks, [steps], train_further, seeds)
    rows = []
    for step in range(AHEAD):
        for name, job in ("unbroken", runs.unbroken), ("resumed", runs.resumed):
            rates, samples, draws, losses = zip(*(rank[step] for rank in job), strict=True)
            drawn, shares = " ".join(f"{draw:.3f}" for draw in draws), " ".join(map(str, samples))
            title = f"step {steps + step + 1}, {name}"
            rows.append([title, f"{rates[0]:.4f}", shares, drawn, f"{sum(losses):.4f}"])
    return Table(["", "rate", "samples, by rank", "a random number, by rank", "loss"], rows)
