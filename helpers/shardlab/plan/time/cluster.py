"""Machines with GPUs, and what each kind of work takes on them. docs/speed.md explains it."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardlab.plan.devices import GPUS, read_device
from shardlab.plan.inputs import PlanError, positive, whole

NODE = 8
FAST_NETWORK_GBPS = 800  # the slowest that was fitted. Below it, congestion is scaled down


@dataclass(frozen=True, kw_only=True)
class Constants:
    """All that is fitted to measured runs. `calibrate` moves these, and nothing else."""

    product_share: float = 0.83  # of the peak FLOP/s, that a very large matmul reaches
    half_side: float = 290.0  # a matmul with one side this short takes twice as long for its FLOPs
    attention_share: float = 0.32  # of the peak, that fused attention reaches
    memory_share: float = 0.79  # of the memory's bandwidth
    launch_seconds: float = 28e-6  # that the CPU takes to start one operation
    link_share: float = 0.88  # of the bandwidth between the devices of one machine
    link_latency: float = 12e-6  # seconds for each hop of a ring there
    network_share: float = 1.00  # the same two between machines
    network_latency: float = 9e-6
    congestion: float = 1.2  # what a ring's time for its bytes gains, whenever its machines double
    overlap: float = 0.65  # the share that is hidden, of the shorter of two simultaneous things


# Fitted to runs on H100s. Hopper's peak is three times Ampere's, and kernels reach less of it.
HOPPER = Constants(
    product_share=0.74,
    half_side=225.0,
    attention_share=0.165,
    launch_seconds=45e-6,
    link_latency=10e-6,
    network_latency=18e-6,
    congestion=0.57,
    overlap=0.53,
)
FITTED_CONSTANTS = {"ampere": Constants(), "hopper": HOPPER}  # each of GPUS says which it gets


class Calibration(NamedTuple):
    """What `calibrate` did. Both errors are means, without the worst tenth of the runs."""

    runs: int
    error: float  # of the chosen constants, on runs that were left out of the fit
    error_before: float
    report: str

    def __str__(self) -> str:
        return self.report


@dataclass(frozen=True)
class Cluster:
    """Machines of `node` GPUs each. A figure that is left out is that of the named GPU.

    network_gbps: one machine's link to the others, in gigabits a second each way.
    tflops: one GPU's peak for dense 16-bit matmuls, in 10¹² FLOPs a second.
    fp32_share: its peak in fp32, as a share of `tflops`. Give 0.5 if the program turns TF32 on.
        If you give `tflops` and not this, it is 0.5 too.
    memory_gb_s: the bandwidth of its memory, in 10⁹ bytes a second.
    link_gb_s: its NVLink or PCIe to the other GPUs of its machine, one way.
    """

    device: str
    node: int = NODE
    network_gbps: float = None  # type: ignore[assignment]
    _: dataclasses.KW_ONLY
    tflops: float = None  # type: ignore[assignment]
    fp32_share: float = None  # type: ignore[assignment]
    memory_gb_s: float = None  # type: ignore[assignment]
    link_gb_s: float = None  # type: ignore[assignment]
    constants: Constants = None  # type: ignore[assignment]
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        name = read_device(self.device).name
        if name not in GPUS:
            raise PlanError(f"A memory size says nothing of speed. Name one of {', '.join(GPUS)}.")
        gpu, node = GPUS[name], whole("node", self.node, 1024)
        filled: dict[str, Any] = {"device": name, "node": node}
        filled["constants"] = self.constants or FITTED_CONSTANTS[gpu.constants]
        for field, default in {
            "network_gbps": gpu.network_gbps * node,
            "tflops": gpu.tflops,
            "fp32_share": gpu.fp32_tflops / gpu.tflops if self.tflops is None else 0.5,
            "memory_gb_s": gpu.memory_gb_s,
            "link_gb_s": gpu.link_gb_s,
        }.items():
            filled[field] = default if (v := getattr(self, field)) is None else positive(field, v)
        vars(self).update(filled)

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """Worked out once, because the search's caches ask for it with every forecast."""
        return hash((self.tflops, self.network_gbps, self.constants))

    def peak_flops(self, size: int = 2) -> float:
        """For elements of `size` bytes."""
        return self.tflops * 1e12 * (1 if size <= 2 else self.fp32_share * 4 / size)

    @functools.cached_property
    def in_bf16(self) -> "Cluster":
        """A T4's tensor cores take fp16 only, so it multiplies bf16 no faster than fp32."""
        if GPUS[self.device].has_bf16:
            return self
        return dataclasses.replace(self, tflops=self.tflops * self.fp32_share, fp32_share=1)

    def product_seconds(self, rows: float, inner: float, columns: float, size: int = 2) -> float:
        """A matrix of rows × inner times one of inner × columns. Short sides waste the cores."""
        rate = self.peak_flops(size) * self.constants.product_share
        shortness = self.constants.half_side * (1 / rows + 1 / inner + 1 / columns)
        return 2 * rows * inner * columns / rate * (1 + shortness)

    def memory_seconds(self, nbytes: float) -> float:
        """Work that only reads and writes this many bytes."""
        return nbytes / (self.memory_gb_s * 1e9 * self.constants.memory_share)

    def hop(self, between_machines: bool, sharers: int = 1) -> tuple[float, float]:
        """A link's latency and bytes a second, if `sharers` use a machine's network at once."""
        constants = self.constants
        inside = self.link_gb_s * 1e9 * constants.link_share
        if not between_machines:
            return constants.link_latency, inside
        network = self.network_gbps * 1e9 / 8 * constants.network_share
        return constants.network_latency, min(inside, network / min(sharers, self.node))

    @property
    def start_seconds(self) -> float:
        """For a call to get under way on all its ranks, which take two operations to start it."""
        return 2 * self.constants.launch_seconds

    def lap_seconds(self, nbytes: float, ranks: int, stride: int = 1) -> float:
        """An all-gather or reduce-scatter of `nbytes` in all. An all-reduce is two such laps.

        The group's ranks are `stride` apart, so that many rings run side by side.
        """
        if ranks == 1:
            return 0
        machines = min(ranks, math.ceil(ranks * stride / self.node))
        _, bandwidth = self.hop(machines > 1, stride)
        sending = (ranks - 1) * nbytes / ranks / bandwidth * self._congestion(ranks, machines)
        return self.start_seconds + self.lap_latency(ranks, machines) + sending

    def lap_latency(self, ranks: int, machines: int) -> float:
        """Of a lap's ranks − 1 hops, only those from one machine to the next cross the network."""
        constants = self.constants
        inside = (ranks - machines) * constants.link_latency
        return inside + (machines - 1) * constants.network_latency

    def _congestion(self, ranks: int, machines: int) -> float:
        """The factor by which a ring's bytes take longer than its links' bandwidth suggests.

        A fast network gives a machine several adapters. A ring with one GPU in each machine keeps
        to that GPU's own adapter. One with several has to be spread over the adapters, and in
        published runs it gets less out of them the more machines it spans.
        """
        if machines <= 2 or machines == ranks:
            return 1
        load = min(1, self.network_gbps / FAST_NETWORK_GBPS)
        return 1 + self.constants.congestion * load * math.log2(machines / 2)

    def exposed(self, communication: float, compute: float) -> float:
        """What is left of communication that runs beside this much computing."""
        return communication - self.constants.overlap * min(communication, compute)

    def __repr__(self) -> str:
        return (
            f"Cluster({self.device!r}, node={self.node}, network_gbps={self.network_gbps:g}, "
            f"tflops={self.tflops:g}, memory_gb_s={self.memory_gb_s:g}, "
            f"link_gb_s={self.link_gb_s:g})"
        )
