"""`calibrate`: adjusts a cluster's constants to measured runs, if that predicts them better."""

import dataclasses
import statistics
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardlab.plan.costs import Cost
from shardlab.plan.inputs import PlanError, positive
from shardlab.plan.job import Job
from shardlab.plan.layout import Layout
from shardlab.plan.time.cluster import Calibration, Cluster
from shardlab.plan.time.fitting import (
    NAMES,
    Errors,
    Goal,
    LinearModel,
    Vector,
    ceilings,
    constants_from,
    fit,
)
from shardlab.plan.time.forecasting import checked_cluster, cost_to_forecast, forecast_of

MOST_RUNS = 2_000
FOLDS = 10
# How far the constants are expected to be from the shipped ones, in natural logarithms.
SHARED_SPREAD = 0.3  # all of them together, as when a whole program is slower or faster
OWN_SPREAD = 0.1  # and each one besides
CONGESTION_SPREAD = 1.0  # since networks differ far more than GPUs do
# A fit must bring the error on runs that it has not seen down to this share of the error before.
# With few runs, a smaller gain is as likely to be luck, and then it makes other forecasts worse.
GAIN = 0.5
GAIN_IN_ONE_JOB = 1 / 3  # whose runs cannot show whether the fit carries over to other jobs
MANY_RUNS = 30  # beyond which a smaller gain will do
# The direction in which each constant moves when everything gets slower together.
_SLOWER = np.array(
    [name.endswith(("seconds", "latency")) - name.endswith("share") for name in NAMES]
)


class _Trial(NamedTuple):
    constants: Vector
    error: float  # on runs that were left out of the fit


def calibrate(cluster: Cluster, runs: Iterable[tuple[Job, Layout, float]]) -> Cluster:
    """A new cluster, fitted to `(job, layout, seconds)` for each run that was timed on this one.

    Each fit is tested on runs that were left out of it. If none predicts them clearly better than
    the cluster's own constants do, those stay. One layout leaves nothing to test on, so it changes
    them only if its time is outside the forecast's range. `calibration` says what was done.
    """
    checked_cluster(cluster)
    costs, seconds = _checked(runs)

    def errors(logarithms: Vector) -> Vector:
        trial = dataclasses.replace(cluster, constants=constants_from(logarithms))
        return np.log([forecast_of(cost, trial).seconds for cost in costs]) - np.log(seconds)

    def result(constants: Vector | None, error: float, report: str) -> Cluster:
        return dataclasses.replace(
            cluster,
            constants=cluster.constants if constants is None else constants_from(constants),
            calibration=Calibration(len(costs), error, before, report),
        )

    start = np.log(np.maximum(dataclasses.astuple(cluster.constants), 1e-30))
    before, jobs = _trimmed_mean(errors(start)), _numbered(map(_job_key, costs))
    # Runs of one job share its quirks, so they are left out together if there are other jobs.
    # So are the repeats of one layout.
    folds = (jobs if jobs.any() else _numbered(cost.layout for cost in costs)) % FOLDS
    scaled = _scaled(errors, start, folds)
    yours = f"your {len(costs):,} run{'s' * (len(costs) > 1)}"
    if not folds.any():
        missed = f"missed {yours} by {before:.0%}"
        # The range of a calibrated cluster, which is no wider for a GPU that we did not fit to.
        low, high = forecast_of(costs[0], result(None, 0, "")).range
        if low <= statistics.median(seconds) <= high:
            report = (
                f"Calibration kept the constants as they were. They {missed}, which is within the "
                "usual error for one layout. Time more layouts to get a closer fit."
            )
            return result(None, before, report)
        report = (
            f"Calibration rescaled the constants, which {missed}. One layout leaves nothing to "
            "test that on, so the ranges are wider. Time more layouts to narrow them."
        )
        return result(scaled.constants, before, report)

    gain = GAIN if jobs.any() else GAIN_IN_ONE_JOB
    needed = before * (1 - (1 - gain) * min(1, (MANY_RUNS / len(costs)) ** 0.5))
    best = min(scaled, _adjusted(errors, start, scaled, folds), key=lambda trial: trial.error)
    if best.error >= needed:
        report = (
            f"Calibration kept the constants as they were. They miss {yours} by {before:.0%} on "
            f"average, and a fit missed the runs left out of it by {best.error:.0%}, which is not "
            "clearly better."
        )
        return result(None, before, report)
    report = (
        f"Calibration fitted the constants to {yours}. On runs left out of the fit, the mean "
        f"error fell from {before:.0%} to {best.error:.0%}. It changed most: "
        f"{_largest_changes(best.constants - start)}."
    )
    return result(best.constants, best.error, report)


def _trimmed_mean(errors: Vector) -> float:
    """The worst tenth is left out, so that one bad run in ten cannot decide the test."""
    sizes = np.sort(np.abs(errors))
    return float(np.expm1(sizes[: len(sizes) - len(sizes) // 10].mean()))


def _job_key(cost: Cost) -> Hashable:
    job, devices = cost.job, cost.layout.devices
    return job.shape.parameters, job.seq, job.batch_on(devices), devices


def _numbered(keys: Iterable[Hashable]) -> Any:
    """Equal keys get equal numbers, counting from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _scaled(errors: Errors, start: Vector, folds: Any) -> _Trial:
    """Fits one number, which makes everything faster or slower together."""

    def moved(slower: Vector) -> Vector:
        return np.minimum(start + slower * _SLOWER, ceilings(NAMES))

    goal = Goal(np.zeros(1), np.array([np.inf]), np.array([[1 / SHARED_SPREAD**2]]))
    linear = fit(lambda slower: errors(moved(slower)), goal)
    return _Trial(moved(linear.at), _error_when_left_out(linear, goal, folds))


def _adjusted(errors: Errors, start: Vector, scaled: _Trial, folds: Any) -> _Trial:
    """Also lets each constant move a little by itself."""
    own = np.array([CONGESTION_SPREAD if name == "congestion" else OWN_SPREAD for name in NAMES])
    expected = np.diag(own**2) + SHARED_SPREAD**2 * np.outer(_SLOWER, _SLOWER)
    goal = Goal(start, ceilings(NAMES), np.linalg.inv(expected))
    linear = fit(errors, goal, scaled.constants)
    return _Trial(linear.at, _error_when_left_out(linear, goal, folds))


def _error_when_left_out(linear: LinearModel, goal: Goal, folds: Any) -> float:
    unseen = linear.residuals.copy()
    for fold in set(folds.tolist()):
        others = dataclasses.replace(goal, weights=1.0 * (folds != fold)).best_on(linear)
        unseen[folds == fold] = linear.errors(others)[folds == fold]
    return _trimmed_mean(unseen)


def _largest_changes(moves: Vector) -> str:
    largest = np.argsort(-np.abs(moves), kind="stable")[:3]
    return ", ".join(f"{NAMES[i]} by {np.expm1(moves[i]):+.0%}" for i in largest)


def _checked(runs: Any) -> tuple[list[Cost], list[float]]:
    costs, seconds = [], []
    for number, run in enumerate(runs if isinstance(runs, Iterable) else [runs], 1):
        if number > MOST_RUNS:
            raise PlanError(f"calibrate takes at most {MOST_RUNS:,} runs. Give it a sample.")
        if not (isinstance(run, Sequence) and len(run) == 3):
            raise PlanError("Give calibrate a list of runs, each as (job, layout, seconds).")
        try:
            costs.append(cost_to_forecast(run[0], run[1]))
            seconds.append(positive("Its seconds", run[2]))
        except PlanError as error:
            raise PlanError(f"Run {number}: {error}") from None
    if not costs:
        raise PlanError("calibrate needs at least one run, as (job, layout, seconds).")
    return costs, seconds
