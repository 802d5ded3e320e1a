"""Fits constants to measured times. Everything is in natural logarithms, so 0.05 is about 5%."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardlab.plan.time.cluster import Constants

NAMES = [field.name for field in dataclasses.fields(Constants)]
NOISE = 0.05  # a run's usual error. A larger one counts for less, so one bad run does little harm
ROUNDS = 12
SETTLED = 0.01  # a fit ends when a round changes the forecasts by less than this, on average

Vector = np.ndarray[Any, np.dtype[np.float64]]
Errors = Callable[[Vector], Vector]  # from the constants to each run's error


def constants_from(logarithms: Vector) -> Constants:
    return Constants(**dict(zip(NAMES, np.exp(logarithms).tolist(), strict=True)))


def ceilings(names: Sequence[str]) -> Vector:
    """No share is above 1."""
    return np.array([0 if name.endswith(("share", "overlap")) else np.inf for name in names])


class LinearModel(NamedTuple):
    """Approximates `errors` near one point. It is far quicker, since it makes no forecasts."""

    at: Vector
    residuals: Vector  # each run's error there
    slopes: Vector  # how each run's error changes with each constant

    def errors(self, logarithms: Vector) -> Vector:
        return self.residuals + self.slopes @ (logarithms - self.at)


@dataclasses.dataclass(frozen=True)
class Goal:
    """The least absolute error, with a `pull` back to `start`, and no constant above `most`."""

    start: Vector
    most: Vector
    pull: Vector
    weights: Vector | float = 1.0  # of the runs

    def loss(self, at: Vector, residuals: Vector) -> float:
        misfit = np.sum(self.weights * np.sqrt(1 + (residuals / NOISE) ** 2))
        return float(misfit + (at - self.start) @ self.pull @ (at - self.start) / 2)

    def best_on(self, linear: LinearModel) -> Vector:
        """Repeats least squares, each time with less trust in the runs that were far off."""
        at, slopes = linear.at, linear.slopes
        for _ in range(ROUNDS):
            residuals = linear.errors(at)
            trust = self.weights / NOISE**2 / np.sqrt(1 + (residuals / NOISE) ** 2)
            downhill = -slopes.T @ (trust * residuals) - self.pull @ (at - self.start)
            free = (at < self.most) | (downhill < 0)
            curvature = (slopes.T * trust) @ slopes + self.pull
            step = np.zeros(len(at))
            step[free] = np.linalg.solve(curvature[np.ix_(free, free)], downhill[free])
            at = np.minimum(at + step, self.most)
        return at


def fit(errors: Errors, goal: Goal, at: Vector | None = None) -> LinearModel:
    """Gauss–Newton steps from `at`, or from the goal's start. The result is at the best point."""
    at = goal.start if at is None else at
    residuals = errors(at)
    for _ in range(ROUNDS):
        nudged = [errors(at - nudge) for nudge in 0.02 * np.eye(len(at))]
        slopes = (residuals - np.array(nudged)).T / 0.02
        step = (goal.best_on(LinearModel(at, residuals, slopes)) - at).clip(-1, 1)
        for trial in (at + length * step for length in (1, 0.3, 0.1)):
            if goal.loss(trial, trial_residuals := errors(trial)) < goal.loss(at, residuals):
                change = np.abs(trial_residuals - residuals).mean()
                at, residuals = trial, trial_residuals
                break
        else:
            break
        if change < SETTLED:
            break
    return LinearModel(at, residuals, slopes)
