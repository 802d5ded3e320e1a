"""Reads a CSV of timed training runs, as a person or a spreadsheet has saved it."""

import csv
import functools
import io
from pathlib import Path
from typing import Any, NamedTuple

from shardlab.plan.devices import read_device
from shardlab.plan.inputs import PlanError, did_you_mean, one_of, parse_count, positive, whole
from shardlab.plan.job import Job
from shardlab.plan.layout import COUNTS, Layout
from shardlab.plan.reading.shape import gpt_shape
from shardlab.plan.text_files import read_text
from shardlab.plan.time.forecasting import cost_to_forecast

_LARGEST = 2 * 10**6  # bytes
_MODEL = ("layers", "width", "heads", "vocab")
_FLAGS = ("vocab_parallel", "sequence_parallel", "reshard", "separate_ends")
_ANSWERS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KNOWN = {*_MODEL, *COUNTS, *_FLAGS, "seconds", "seq", "batch", "zero", "recompute", "attention"}
_KNOWN |= {"gpus", "device", "network_gbps", "cluster", "precision"}
_GIVE_THE_GPUS = ("gpus", "data", "tensor", "pipeline", "context")
_FROM_COMMAND = ("fused", "optimizer", "offload", "chunked_loss")
# What frameworks call the same columns. To ignore one would be to misread the run's layout.
_OTHER_NAMES = {"dp": "data", "tp": "tensor", "pp": "pipeline", "cp": "context", "ep": "expert"}
_OTHER_NAMES |= {"mbs": "microbatch", "gbs": "batch", "batch_size": "batch", "zero_stage": "zero"}


class TimedRun(NamedTuple):
    job: Job
    layout: Layout
    seconds: float
    device: str | None
    network_gbps: float | None
    cluster: str


def read_runs(path: Path, like: Job | None = None, gpus: int = 1) -> list[TimedRun]:
    """What a row does not say of its job is taken from `like`, which is planned on `gpus`."""
    runs, shapes = [], functools.cache(gpt_shape)
    for line, row in _rows(path):
        try:
            if gpus > 1 and row.keys().isdisjoint(_GIVE_THE_GPUS):
                raise PlanError(
                    "It does not say how many GPUs the run had. Give its degrees in the columns "
                    "data, tensor, pipeline and context. For a run on one GPU, data is 1."
                )
            runs.append(_run(row, like, shapes))
        except PlanError as error:
            raise PlanError(f"{path}, line {line}: {error}") from None
    if not runs:
        raise PlanError(f"{path} has no runs. Add a row for each, below the headings.")
    return runs


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    text = read_text(path, _LARGEST, "is not a CSV of under 2 MB. Save the runs as one.")
    lines = io.StringIO(text).readlines()
    start = next((i for i, line in enumerate(lines) if "seconds" in line.lower()), None)
    if start is None:
        raise PlanError(f"{path} has no column called seconds. docs/speed.md lists the columns.")
    delimiter = max(",;\t", key=lines[start].count)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        names = [name.strip().lower() for name in next(reader)]
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise PlanError(
            f"{path}, line {start + reader.line_num}: {error}. Correct its quotation marks."
        ) from None
    for name in names:
        if name in _KNOWN and names.count(name) > 1:
            raise PlanError(f"{path} has two columns called {name}. Remove one.")
        if name in _OTHER_NAMES and _OTHER_NAMES[name] not in names:
            raise PlanError(
                f"{path} has a column called {name!r}. Did you mean {_OTHER_NAMES[name]}? "
                "If not, rename it."
            )
        if name not in _KNOWN and (near := did_you_mean(name, _KNOWN - set(names))):
            raise PlanError(f"{path} has a column called {name!r}.{near} If not, rename it.")
    found = []
    for line, cells in rows:
        if any(cells) and [cell.lower() for cell in cells] != names:
            if any(cells[len(names) :]) or not set(names[len(cells) :]).isdisjoint(_KNOWN):
                raise PlanError(
                    f"{path}, line {line} has {len(cells)} cells for {len(names)} columns."
                )
            found.append((line, {k: v for k, v in zip(names, cells, strict=False) if v}))
    return found


def _run(row: dict[str, str], like: Job | None, shapes: Any) -> TimedRun:
    def number(name: str) -> Any:
        if name not in row:
            raise PlanError(f"It gives no {name}.")
        # A time has no thousands, so its comma is a decimal one.
        text = row[name].replace(",", ".") if name == "seconds" else row[name]
        value = parse_count("".join(text.split()))
        is_ambiguous = name != "seconds" and text.endswith(".000")  # which some write for thousands
        if value is None or text[-1].isalpha() or is_ambiguous:
            raise PlanError(f"{name} must be a plain number, not {row[name][:40]!r}.")
        return value

    def count(name: str, most: int = 10**9) -> int:
        return whole(name, number(name), most)

    def amount(name: str) -> float:
        return positive(name, float(number(name)))

    def flag(name: str) -> bool:
        one_of(name, row[name].lower(), _ANSWERS)
        return _ANSWERS[row[name].lower()]

    if like is None or any(name in row for name in _MODEL):
        model = shapes(count("layers", 2_000), *map(count, _MODEL[1:]))
    else:
        model = like.shape
    job = Job(
        model,
        batch=count("batch") if "batch" in row or like is None else like.batch,
        seq=count("seq") if "seq" in row or like is None else like.seq,
        precision=row.get("precision", like.precision if like else "mixed").lower(),
        attention=row.get("attention", like.attention if like else "flash").lower(),
        **{name: getattr(like, name) for name in _FROM_COMMAND if like},
    )
    options: dict[str, Any] = {name: count(name) for name in COUNTS if name in row}
    options["vocab_parallel"] = options.get("tensor", 1) > 1
    options |= {name: flag(name) for name in _FLAGS if name in row}
    layout = Layout(
        **options,
        zero=number("zero") if "zero" in row else 0,
        recompute=row.get("recompute", "none").lower(),
    )
    if "gpus" in row and count("gpus") != layout.devices:
        raise PlanError(f"Its degrees make {layout.devices} devices, and gpus is {row['gpus']}.")
    cost_to_forecast(job, layout)
    network = amount("network_gbps") if "network_gbps" in row else None
    device = read_device(row["device"]).name if "device" in row else None
    return TimedRun(job, layout, amount("seconds"), device, network, row.get("cluster", ""))
