"""Collects the ranks' readings under `--measure`, and prints them in a few lines however many."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardlab.formatting import format_bytes, name_ranks
from shardlab.run.protocol import Reading, Remainder, Stepped
from shardlab.tables import Table

MOST_ROWS = 12  # for each optimizer
FIRST_STEPS = 3  # these keep a row each, since they build the optimizer's state and DDP's buckets
MOST_OPTIMIZERS = 6


class _Row(NamedTuple):
    peak: int
    held: int
    calls: int
    sent: int


def _row(reading: Reading) -> _Row:
    return _Row(reading.peak, reading.held, reading.calls, sum(reading.sent_by_op.values()))


def _largest(rows: Sequence[_Row]) -> _Row:
    return _Row(*map(max, zip(*rows, strict=True)))


def _cells(row: _Row) -> list[str]:
    return [
        format_bytes(row.peak),
        format_bytes(row.held),
        f"{row.calls:,}",
        format_bytes(row.sent),
    ]


@dataclass
class _Optimizer:
    title: str
    steps: list[_Row] = field(default_factory=list)  # the largest readings of any rank


class StepLog:
    def __init__(self) -> None:
        self._optimizers: dict[int, _Optimizer] = {}
        self._remainders: dict[int, Reading] = {}
        # For each rank, its last step of each optimizer.
        self._last_steps: dict[int, dict[int, Reading]] = defaultdict(dict)

    def add(self, rank: int, report: Stepped | Remainder) -> None:
        if isinstance(report, Remainder):
            self._remainders[rank] = report.reading
            return
        title = ", at ".join(filter(None, [report.name, report.site]))
        steps = self._optimizers.setdefault(report.optimizer, _Optimizer(title)).steps
        row, index = _row(report.reading), report.number - 1
        steps[index : index + 1] = [_largest([row, *steps[index : index + 1]])]
        self._last_steps[rank][report.optimizer] = report.reading

    @property
    def has_steps(self) -> bool:
        return bool(self._optimizers)

    def tables(self) -> str:
        if self._optimizers:
            last = {rank: list(steps.values()) for rank, steps in self._last_steps.items()}
            whose = "the last step" + " of each optimizer" * (len(self._optimizers) > 1)
            return "\n\n".join([self._by_step(), _by_rank(last, whose)])
        if not self._remainders:
            return ""
        whole = {rank: [reading] for rank, reading in self._remainders.items()}
        heading = "No optimizer of torch.optim took a step, so the run is measured as a whole."
        return f"{heading}\n\n{_by_rank(whole, 'the whole run')}"

    def _by_step(self) -> str:
        optimizers = [optimizer for _, optimizer in sorted(self._optimizers.items())]
        shown, others = optimizers[:MOST_OPTIMIZERS], optimizers[MOST_OPTIMIZERS:]
        are_several = len(optimizers) > 1
        rows, legend, is_cut = [], [], bool(others)
        for number, optimizer in enumerate(shown, 1):
            name = f"optimizer {number}" if are_several else "optimizer"
            legend.append(f"{name.capitalize()}: {optimizer.title}")
            ranges, is_exact = _ranges(optimizer.steps)
            is_cut |= not is_exact
            for steps in ranges:
                label = f"{name}, {_name_steps(steps)}" if are_several else _name_steps(steps)
                rows.append([label, *_cells(_largest(optimizer.steps[steps.start : steps.stop]))])
        if others:
            every = [step for optimizer in others for step in optimizer.steps]
            rows.append([f"{len(others):,} more optimizers", *_cells(_largest(every))])
        if self._remainders:
            remainder = _largest([_row(reading) for reading in self._remainders.values()])
            rows.append(["after the last step", *_cells(remainder)])
        legend.append("A step counts all that happened since the step before, or since the start.")
        if is_cut:
            legend.append("A row for several steps shows the largest figure of any of them.")
        table = Table(["", "peak memory", "held at its end", "calls", "sent"], rows)
        heading = "Measured for each optimizer step. Each figure is the largest of any rank."
        return "\n\n".join([heading, str(table), "\n".join(legend)])


def _ranges(steps: list[_Row]) -> tuple[list[range], bool]:
    """The steps that share a row, and whether all the steps of each row are alike."""
    lengths = [len(list(alike)) for _, alike in itertools.groupby(steps)]
    edges = [0, *itertools.accumulate(lengths)]
    if not (is_exact := len(lengths) <= MOST_ROWS):
        rest, rows = len(steps) - FIRST_STEPS, MOST_ROWS - FIRST_STEPS
        edges = [*range(FIRST_STEPS), *(FIRST_STEPS + rest * i // rows for i in range(rows + 1))]
    return [range(*pair) for pair in itertools.pairwise(edges)], is_exact


def _name_steps(steps: range) -> str:
    if len(steps) == 1:
        return f"step {steps.stop:,}"
    return f"steps {steps.start + 1:,}–{steps.stop:,}, each"


def _by_rank(readings: dict[int, list[Reading]], period: str) -> str:
    """Memory at the highest peak of a rank's readings, and the traffic of all of them."""
    every = [reading for each in readings.values() for reading in each]
    kinds = [kind for kind in every[0].peak_by_kind if any(r.peak_by_kind[kind] for r in every)]
    ops = sorted({op for reading in every for op, sent in reading.sent_by_op.items() if sent})
    memory, traffic = {}, {}
    for rank, each in readings.items():
        highest = max(each, key=lambda reading: reading.peak)
        memory[rank] = (*(highest.peak_by_kind[kind] for kind in kinds), highest.peak)
        sent = [sum(reading.sent_by_op.get(op, 0) for reading in each) for op in ops]
        traffic[rank] = (*sent, sum(sent))
    return (
        f"Memory at the peak of {period}:\n\n{_merged(kinds, memory)}\n\n"
        f"Sent in {period}, counted as for a ring:\n\n{_merged(ops, traffic)}"
    )


def _merged(headings: list[str], by_rank: dict[int, tuple[int, ...]]) -> Table:
    """Ranks whose figures are the same share a row."""
    alike = defaultdict(list)
    for rank, figures in sorted(by_rank.items()):
        alike[figures].append(rank)
    rows = [[name_ranks(ranks), *map(format_bytes, figures)] for figures, ranks in alike.items()]
    return Table(["", *headings, "total"], rows)
