"""When nothing fits, finds which of the memory savers would make the job fit."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from shardlab.plan.costs import Cost
from shardlab.plan.devices import GPUS, Device
from shardlab.plan.inputs import PlanError
from shardlab.plan.job import Job
from shardlab.plan.layout import Layout
from shardlab.plan.memory.overheads import FITS

RANK = 16
MOST = 3  # suggestions of each kind: with every weight trained, and with LoRA
# The command's option for each saver, and the arguments of `Job`. The mildest come first.
SAVERS: dict[str, dict[str, Any]] = {
    "--chunked-loss": {"chunked_loss": True},
    "--precision bf16": {"precision": "bf16"},
    "--optimizer adam-8bit": {"optimizer": "adam-8bit"},
    "--offload": {"offload": True},
    f"--lora {RANK}": {"lora": RANK},
    "--four-bit": {"four_bit": True},
}


class Saving(NamedTuple):
    options: str  # as they are typed on the command line
    cost: Cost  # of the layout that then needs the least memory


def savings(
    job: Job, device: Device, layouts: Callable[[Job], Iterable[Layout]]
) -> tuple[Saving, ...]:
    """The smallest sets of savers that are enough: none has a saver that it could do without."""
    unused = [option for option in SAVERS if _is_available(option, job, device)]
    found: dict[frozenset[str], Saving] = {}
    for count in range(1, len(unused) + 1):
        for options in itertools.combinations(unused, count):
            changes = {key: value for option in options for key, value in SAVERS[option].items()}
            if any(known <= {*options} for known in found):
                continue
            try:
                changed = job.changed(**changes)
            except PlanError:  # they do not go together, as with --four-bit and no LoRA
                continue
            costs = (Cost(changed, layout) for layout in layouts(changed))
            best = min(costs, key=lambda cost: cost.needed_bytes, default=None)
            if best and best.fit(device) == FITS:
                found[frozenset(options)] = Saving(" ".join(options), best)
    whole = [saving for saving in found.values() if not saving.cost.job.lora]
    adapted = [saving for saving in found.values() if saving.cost.job.lora]
    return (*whole[:MOST], *adapted[:MOST])


def _is_available(option: str, job: Job, device: Device) -> bool:
    """Whether the job does not use this saver yet, and could."""
    [(key, value)] = SAVERS[option].items()
    if key == "lora":
        return job.shape.trained_parameters == job.shape.parameters
    if value == "bf16" and device.name in GPUS and not GPUS[device.name].has_bf16:
        return False
    return getattr(job, key) != value
