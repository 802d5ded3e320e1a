"""Turns the options of `shardlab plan` into what it prints."""

import argparse
import dataclasses
import gc
import json
import statistics
import sys
from pathlib import Path

from shardlab.plan.command.exporting import export
from shardlab.plan.command.timed_runs import read_runs
from shardlab.plan.costs import cost
from shardlab.plan.devices import GPUS, Device, read_device
from shardlab.plan.inputs import PlanError, parse_count, whole
from shardlab.plan.job import Job
from shardlab.plan.layout import Layout
from shardlab.plan.memory.overheads import FITS
from shardlab.plan.memory.traces import Trace, as_traced, trace
from shardlab.plan.ranking.report import TOP
from shardlab.plan.ranking.searching import MOST_DEVICES, SPEED, search
from shardlab.plan.time.calibration import calibrate
from shardlab.plan.time.cluster import Cluster
from shardlab.plan.time.forecasting import forecast

_FURTHEST = 100  # times a forecast, beyond which a timed run must be in the wrong unit


def run_plan(arguments: argparse.Namespace) -> int:
    # Imports and the search make many objects and little garbage, so looking for it would take a
    # fifth of the time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        print(_answer(arguments))
    except PlanError as error:
        print(f"shardlab: {error}", file=sys.stderr)
        return 2
    finally:
        if was_collecting:
            gc.enable()
    return 0


def _answer(arguments: argparse.Namespace) -> str:
    # Reading a model takes seconds, so the other mistakes are looked for first.
    gpu = read_device(arguments.device, arguments.reserve)
    gpus, node = whole("--gpus", arguments.gpus, MOST_DEVICES), whole("--node", arguments.node)
    top = None if arguments.top is None else whole("--top", arguments.top)
    if arguments.recompute and not arguments.trace:
        raise PlanError("--recompute goes with --trace. The search tries each kind by itself.")
    if arguments.export and arguments.trace:
        raise PlanError("--export prints only a framework's settings. Run --trace separately.")
    rank_by, tokens = arguments.rank_by or (SPEED if gpu.name in GPUS else "waste"), None
    if arguments.tokens is not None:
        tokens = whole("--tokens", parse_count(arguments.tokens) or arguments.tokens, 10**18)
    about_speed = (tokens, arguments.calibrate, arguments.network_gbps)
    is_about_speed = arguments.tf32 or any(each is not None for each in about_speed)
    cluster = None
    if gpu.name in GPUS or rank_by == SPEED or is_about_speed:  # Cluster refuses a memory size
        cluster = Cluster(arguments.device, node, arguments.network_gbps)
        cluster = _with_tf32(cluster) if arguments.tf32 else cluster
    job = Job(
        arguments.model,
        seq=arguments.seq,
        precision=arguments.precision,
        attention=arguments.attention,
        pipelining=arguments.pipelining,
        lora=arguments.lora,
        fused=arguments.fused,
        four_bit=arguments.four_bit,
        optimizer=arguments.optimizer,
        offload=arguments.offload,
        chunked_loss=arguments.chunked_loss,
    )
    if arguments.batch:  # only now, because the model may decide the length of a sequence
        batch = arguments.batch.sequences(job.seq, gpus)
        job = job.changed(batch=whole("--batch", batch, 10**7))
    if cluster and arguments.calibrate:
        cluster = _calibrated(cluster, arguments.calibrate, job, gpus, arguments.network_gbps)
    if arguments.export:
        exported = export(arguments.export, job, gpus, node, gpu, cluster, rank_by)
        return json.dumps(exported.to_dict(), indent=2) if arguments.json else exported.script()
    device = cluster or arguments.device
    plan = search(job, gpus, device, rank_by=rank_by, node=node, reserve=arguments.reserve)
    plan = dataclasses.replace(plan, tokens=tokens)
    traced = _trace(job, gpus, gpu, arguments.recompute) if arguments.trace else None
    if arguments.json:
        answer = plan.to_dict(top) | ({"trace": traced.to_dict()} if traced else {})
        return json.dumps(answer, indent=2)
    return plan.text(top or TOP) + (f"\n\n{traced}" if traced else "")


def _with_tf32(cluster: Cluster) -> Cluster:
    if not GPUS[cluster.device].has_bf16:
        raise PlanError(f"A {cluster.device} has no TF32. Leave out --tf32.")
    return dataclasses.replace(cluster, fp32_share=max(0.5, cluster.fp32_share))


def _calibrated(
    cluster: Cluster, path: Path, job: Job, gpus: int, network: float | None
) -> Cluster:
    """By the file's runs on this GPU, and on this network if one is named."""
    runs = [run for run in read_runs(path, job, gpus) if run.device in (None, cluster.device)]
    runs = [run for run in runs if network is None or run.network_gbps in (None, network)]
    if not runs:
        where = f" at {network:g} Gb/s" if network else ""
        raise PlanError(f"{path} has no run on {cluster.device}{where}. Check --device.")
    networks = sorted({run.network_gbps for run in runs if run.network_gbps})
    if len(networks) > 1:
        listed = " and ".join(f"{each:g}" for each in networks)
        raise PlanError(f"{path} has runs at {listed} Gb/s. Choose one with --network-gbps.")
    cluster = dataclasses.replace(cluster, network_gbps=next(iter(networks), cluster.network_gbps))
    ratio = statistics.median(r.seconds / forecast(r.job, r.layout, cluster).seconds for r in runs)
    if not 1 / _FURTHEST < ratio < _FURTHEST:
        raise PlanError(
            f"The runs in {path} took {ratio:,.4g} times their forecast, which no {cluster.device} "
            "would. Give the time of one optimizer step, in seconds and not milliseconds."
        )
    return calibrate(cluster, [run[:3] for run in runs])


def _trace(job: Job, gpus: int, device: Device, recompute: str | None) -> Trace:
    fsdp = Layout(data=gpus, zero=3)
    if not recompute:
        recompute = "none" if cost(as_traced(job, fsdp), fsdp).fit(device) == FITS else "full"
    return trace(job, dataclasses.replace(fsdp, recompute=recompute))
