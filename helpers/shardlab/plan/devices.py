"""How much memory a device really has, and how fast a GPU is."""

import numbers
import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from shardlab.plan.inputs import PlanError, did_you_mean, parse_size, whole


class Gpu(NamedTuple):
    """docs/planner.md has the sources."""

    mib: int  # as nvidia-smi reports it. The marketed "GB" is no unit: a "16 GB" T4 has 15.0 GiB
    tflops: float  # dense 16-bit matmuls that accumulate in fp32
    fp32_tflops: float  # without tensor cores, which is torch's default for fp32
    memory_gb_s: float
    link_gb_s: float  # one way, by NVLink if it has that and otherwise by PCIe
    host_gb_s: float  # one way, by PCIe to the CPU's memory
    network_gbps: float  # assumed for each GPU of a machine, unless a Cluster says otherwise
    # Which fitted speed constants it gets: "hopper" for Hopper and newer, "ampere" for any older.
    constants: Literal["ampere", "hopper"]
    has_bf16: bool = True  # on its tensor cores. TF32 arrived in the same generation


GPUS = {
    "t4": Gpu(15_360, 65, 8.1, 320, 16, 16, 12.5, constants="ampere", has_bf16=False),
    "l4": Gpu(23_034, 121, 30.3, 300, 32, 32, 12.5, constants="ampere"),
    "a10g": Gpu(23_028, 70, 35, 600, 32, 32, 12.5, constants="ampere"),
    "rtx-4090": Gpu(24_564, 165, 82.6, 1008, 32, 32, 12.5, constants="ampere"),
    "l40s": Gpu(46_068, 362, 91.6, 864, 32, 32, 50, constants="ampere"),
    "a100-40gb": Gpu(40_960, 312, 19.5, 1555, 300, 32, 200, constants="ampere"),
    "a100-80gb": Gpu(81_920, 312, 19.5, 2039, 300, 32, 200, constants="ampere"),
    "h100": Gpu(81_559, 989, 67, 3350, 450, 64, 400, constants="hopper"),
    "h200": Gpu(143_771, 989, 67, 4800, 450, 64, 400, constants="hopper"),
    "b200": Gpu(183_359, 2250, 75, 8000, 900, 64, 400, constants="hopper"),
}
_ALIASES = {"4090": "rtx-4090", "t4-16gb": "t4", "h100-80gb": "h100", "h200-141gb": "h200"}
SMALLEST_GPU = 2 * 10**9  # bytes. A smaller size is a budget for tensors, as in the lessons
_FEWEST_BYTES = 200_000  # without a unit. A smaller number is a GPU's size in GB or in MiB


@dataclass(frozen=True)
class Device:
    name: str
    memory: int  # bytes
    reserve: float | None = None  # a share to keep free, in place of the model of a GPU's overheads

    @property
    def usable(self) -> int:
        """What tensors and any modelled overheads may take together."""
        return self.memory - round(self.memory * (self.reserve or 0))


def read_device(device: str | float, reserve: float | None = None) -> Device:
    """A GPU's name, a size such as "24GiB", or a number of bytes."""
    if reserve is not None and not (isinstance(reserve, numbers.Real) and 0 <= reserve < 1):
        raise PlanError(f"reserve must be a share of the memory, such as 0.1, not {reserve!r}.")
    if isinstance(device, numbers.Real) and 1 < device < _FEWEST_BYTES:
        raise PlanError(
            f"A plain number is taken as bytes, and {device:,} bytes is no GPU's memory. Give its "
            f'unit too, as in "{device}{"GB" if device < 1000 else "MiB"}", or name the GPU.'
        )
    size: Any = parse_size(device) if isinstance(device, str) else device
    if size is not None or not isinstance(device, str):
        nbytes = int(size) if isinstance(device, str) else size
        memory = whole("The device's memory", nbytes, 10**15)
        return Device("device", memory, reserve if memory >= SMALLEST_GPU else reserve or 0.0)
    names = {_plain(name): name for name in GPUS}
    names |= {_plain(alias): name for alias, name in _ALIASES.items()}
    if name := names.get(_plain(device)):
        return Device(name, GPUS[name].mib * 2**20, reserve)
    if _plain(device) == "a100":
        raise PlanError("The A100 comes in two sizes. Say a100-40gb or a100-80gb.")
    # A V100 is no misspelt H100, nor is an RTX 3090 a misspelt RTX 4090.
    is_another_gpu = re.fullmatch(r"[avph]\d00|rtx\w?\d{4}\w*|l40", _plain(device))
    near = "" if is_another_gpu else did_you_mean(device, GPUS)
    raise PlanError(
        f"Unknown device {device!r}.{near} Name one of {', '.join(GPUS)}, "
        "or give the memory that nvidia-smi shows, with its unit, such as 11264MiB."
    )


def _plain(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|sxm\d?|hbm3e?|[\s_-]", "", name.lower())
