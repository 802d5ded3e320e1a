"""The model of a step's time: its arithmetic, its calibration, and its use by the planner."""

import dataclasses
import json
import random

import pytest

from shardlab import cli, plots
from shardlab.plan import (
    Cluster,
    Constants,
    Job,
    Layout,
    PlanError,
    calibrate,
    cost,
    flops_per_token,
    forecast,
    layouts,
    search,
)
from shardlab.plan.command.timed_runs import read_runs
from shardlab.plan.devices import GPUS
from shardlab.plan.reading.shape import gpt_shape

GPT = gpt_shape(layers=24, width=2048, heads=16, vocab=50_304)
JOB, A100 = Job(GPT, batch=64, seq=1024), Cluster("a100-80gb")
# Every product runs at the peak, and nothing else takes any time.
IDEAL = Cluster(
    "a100-80gb",
    memory_gb_s=1e15,
    link_gb_s=1e15,
    network_gbps=1e15,
    constants=Constants(
        product_share=1, half_side=0, launch_seconds=0, link_latency=0, network_latency=0
    ),
)


def test_a_token_costs_6n_and_attention():
    assert flops_per_token(JOB) == 6 * GPT.parameters + 12 * 24 * 2048 * 1024


def test_an_ideal_cluster_reaches_its_peak_and_recomputation_lowers_only_the_mfu():
    job = Job(GPT, batch=64, seq=1024, attention="stored")
    assert forecast(job, Layout(data=8), IDEAL).mfu == pytest.approx(1)
    again = forecast(job, Layout(data=8, recompute="full"), IDEAL)
    assert again.hfu == pytest.approx(1) and 0.75 < again.mfu < 0.77


@pytest.mark.parametrize("cuts", [1, 3])
def test_the_bubble_is_the_textbooks(cuts):
    job = Job(gpt_shape(24, 2048, 16, vocab=1), batch=16)
    step = forecast(job, Layout(pipeline=4, interleave=cuts), IDEAL)
    assert step.seconds_by_kind["bubble"] / step.seconds == pytest.approx(3 / (16 * cuts + 3), 1e-3)


def test_a_lap_pays_for_each_hop_and_shares_the_network_with_its_neighbours():
    latencies = {"launch_seconds": 0, "link_latency": 1e-4, "network_latency": 1e-3}
    cluster = Cluster("h100", 8, 80, constants=Constants(**latencies, network_share=0.5))
    assert cluster.lap_seconds(16e9, 16) == pytest.approx(14 * 1e-4 + 1e-3 + 15 * 1e9 / 5e9)
    assert cluster.lap_seconds(2e9, 2, stride=8) == pytest.approx(1e-3 + 8 * 1e9 / 5e9)
    assert cluster.lap_seconds(1e9, 1) == 0


@pytest.mark.parametrize(
    ("gbps", "ranks", "stride", "factor"),
    [(800, 64, 1, 3), (800, 16, 4, 3), (100, 64, 1, 1.25), (800, 16, 1, 1), (800, 64, 8, 1)],
)
def test_congestion_slows_only_rings_with_several_gpus_in_each_of_many_machines(
    gbps, ranks, stride, factor
):
    congested, free = (
        Cluster("h100", 8, gbps, constants=Constants(congestion=n)).lap_seconds(1e15, ranks, stride)
        for n in (1, 0)
    )
    assert congested / free == pytest.approx(factor)


def test_in_any_layout_the_parts_add_up_and_a_slower_machine_is_never_faster():
    slower = dataclasses.replace(A100, network_gbps=50, link_gb_s=100)
    for job in JOB, Job("mixtral-8x7b", batch=32), Job(GPT, batch=32, lora=8):
        for layout in random.Random(0).sample(list(layouts(job, 16)), 60):
            step = forecast(job, layout, A100)
            assert min(step.seconds_by_kind.values()) >= 0 and 0 < step.mfu <= step.hfu < 1
            assert step.tokens_per_second * step.seconds == pytest.approx(job.batch * job.seq)
            assert forecast(job, layout, slower).seconds >= step.seconds


def test_a_layout_that_does_not_fit_or_fill_its_pipeline_is_still_forecast():
    assert forecast(Job("405B", batch=2), Layout(pipeline=4), Cluster("t4")).seconds > 10


def timed(cluster, count):
    chosen = random.Random(1).sample(list(layouts(JOB, 8)), count)
    return [(JOB, layout, forecast(JOB, layout, cluster).seconds) for layout in chosen]


def test_calibration_finds_a_slower_cluster_despite_one_bad_run_and_leaves_the_rest_alone():
    constants = dataclasses.replace(A100.constants, product_share=0.6, link_share=0.5)
    runs = timed(dataclasses.replace(A100, constants=constants), 30)
    runs[0] = (*runs[0][:2], 5 * runs[0][2])
    fitted = calibrate(A100, runs[:10])
    errors = [abs(forecast(job, way, fitted).seconds / real - 1) for job, way, real in runs[10:]]
    assert sum(errors) / len(errors) < 0.03
    assert fitted.constants.network_share == pytest.approx(A100.constants.network_share, rel=0.3)
    assert Cluster("a100-80gb") == A100 and fitted.calibration[0] == 10


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.parametrize("factor", [0.9, 1, 1.1])
def test_one_layout_inside_its_range_leaves_the_constants_alone(factor, repeats):
    [(job, layout, seconds)] = timed(A100, 1)
    kept = calibrate(A100, repeats * [(job, layout, factor * seconds)])
    assert kept.constants == A100.constants and "Time more layouts" in kept.calibration.report


@pytest.mark.parametrize("factor", [0.82, 1.5, 3])
def test_one_layout_outside_its_range_rescales_and_the_range_keeps_the_earlier_forecast(factor):
    job, layout = Job(GPT, batch=512, seq=1024), Layout(data=8)
    earlier = forecast(job, layout, A100).seconds
    step = forecast(job, layout, calibrate(A100, [(job, layout, factor * earlier)]))
    assert step.seconds == pytest.approx(factor * earlier, rel=0.05)
    assert step.range[0] < 1.001 * earlier and 0.999 * earlier < step.range[1]


def test_calibration_finds_a_network_without_congestion():
    free = dataclasses.replace(A100, constants=Constants(congestion=0))
    jobs = [Job(GPT, batch=gpus, seq=1024) for gpus in (32, 64, 128, 256, 512)]
    ways = [(job, Layout(data=job.batch // t, tensor=t)) for job in jobs for t in (1, 2)]
    fitted = calibrate(A100, [(*way, forecast(*way, free).seconds) for way in ways])
    assert fitted.constants.congestion < 0.1 * A100.constants.congestion
    assert fitted.constants.product_share == pytest.approx(A100.constants.product_share, rel=0.1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Cluster("24GiB"), "says nothing of speed"),
        (lambda: Cluster("h100", network_gbps=0), "network_gbps must be"),
        (lambda: forecast(JOB, Layout(), "h100"), "needs a Cluster"),
        (lambda: forecast(JOB, Layout(tensor=3), A100), "must divide"),
        (lambda: calibrate(A100, []), "at least one run"),
        (lambda: calibrate(A100, (JOB, Layout(), 1.0)), "a list of runs"),
        (lambda: calibrate(A100, [(JOB, Layout(), float("nan"))]), "Run 1: Its seconds"),
        (lambda: cost(JOB, Layout(data=8, replicate=2)), "needs zero=3"),
        (lambda: cost(JOB, Layout(pipeline=8, interleave=4)), "needs that many blocks"),
        (lambda: cost(JOB, Layout(data=8, zero=3, separate_ends=True)), "no tied embedding"),
        (lambda: cost(Job(GPT, lora=4), Layout(tensor=2)), "LoRA"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(PlanError, match=cause):
        make()


def test_the_search_by_speed_beats_every_plain_layout_and_uses_hsdp_and_interleaving():
    job, cluster = Job("13B", batch=128), Cluster("a100-80gb", network_gbps=100)
    plan = search(job, 32, cluster, rank_by="speed")
    times = [plan.forecast(each).seconds for each in plan.fits]
    assert times[1:] == sorted(times[1:]) and times[0] <= 1.1 * times[1]
    plain = (each for each in layouts(job, 32) if cost(job, each).fit(cluster) == "fits")
    assert min(times) <= min(forecast(job, each, cluster).seconds for each in plain)
    assert all(each.fit(cluster) == "fits" for each in plan.fits)
    for field in "replicate", "interleave", "microbatch":
        assert any(getattr(each.layout, field) > 1 for each in plan.fits), field
    assert "MFU" in plots.step_time(plan, top=2).alt


def planned(capsys, *words):
    assert cli.main(["plan", *map(str, words), "--json", "--top", "1"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("sizes", [[], ["--seq", 8192, "--batch", 64]], ids=str)
def test_for_llama_8b_on_one_machine_data_parallel_comes_first(capsys, sizes):
    plan = planned(
        capsys, "llama-3.1-8b", "--gpus", 8, "--device", "h100", "--tokens", "1T", *sizes
    )
    [first] = plan["layouts"]
    step = first["forecast"]
    assert first["layout"]["data"] == 8 and "model, not a measurement" in plan["notes"][0]
    assert step["gpu_hours"] == pytest.approx(8 * 1e12 / step["tokens_per_second"] / 3600)


def test_an_8b_model_fits_four_4090s_with_lora_and_not_without(capsys):
    command = ["8B", "--gpus", 4, "--device", "rtx-4090"]
    assert (
        planned(capsys, *command, "--lora", 16)["fitting"]
        > planned(capsys, *command)["fitting"]
        == 0
    )


RUNS = "data,zero,microbatch,seconds,note\n8,3,2,2.5,café\n8,0,4,2.25,\n"
SAVED = {
    "a spreadsheet's": RUNS.replace("\n", "\r\n").encode("utf-8-sig"),
    "European": RUNS.replace(",", ";").replace(".", ",").encode("cp1252"),
    "tabs in UTF-16": RUNS.replace(",", "\t").encode("utf-16"),
    "by hand": f"My runs\n\n{RUNS.upper().replace(',', ', ')}\n,,,,\n".encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_of_runs_is_read_however_it_was_saved(tmp_path, how):
    (path := tmp_path / "runs.csv").write_bytes(SAVED[how])
    assert [(run.layout, run.seconds) for run in read_runs(path, JOB)] == [
        (Layout(data=8, zero=3, microbatch=2), 2.5),
        (Layout(data=8, microbatch=4), 2.25),
    ]


def test_a_file_of_runs_can_give_the_switches_of_a_layout(tmp_path):
    rows = "tensor,zero,sequence_parallel,reshard,seconds\n2,3,TRUE,no,1\n2,3,,,1\n"
    (path := tmp_path / "runs.csv").write_text(rows)
    plain = Layout(tensor=2, zero=3, vocab_parallel=True)
    switched = dataclasses.replace(plain, sequence_parallel=True, reshard=False)
    assert [run.layout for run in read_runs(path, JOB)] == [switched, plain]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column called seconds"),
        ("data,seconds\n", "has no runs"),
        ("data,seconds\n8,2.5 min\n", "line 2: seconds must be a plain number"),
        ("data,seconds\n8,2,5\n", "line 2 has 3 cells"),
        ("seq,seconds\n2.000,1\n", "seq must be a plain number"),
        ("data,seconds\n8,\n", "gives no seconds"),
        ("tensors,seconds\n8,1\n", "Did you mean tensor"),
        ("gpus,seconds\n8,1\n", "make 1 devices"),
        ("data,data,seconds\n8,4,1\n", "two columns"),
    ],
)
def test_a_file_of_runs_that_would_be_misread_is_refused(tmp_path, text, cause):
    (path := tmp_path / "runs.csv").write_text(text)
    with pytest.raises(PlanError, match=cause):
        read_runs(path, JOB)


def test_the_command_calibrates_on_the_runs_of_its_own_gpu(capsys, tmp_path):
    command = ["1B", "--gpus", 8, "--device", "h100", "--batch", 64]
    [first] = planned(capsys, *command)["layouts"]
    seconds, way = first["forecast"]["seconds"], first["layout"]
    row = f"8,{way['zero']},{way['microbatch']}"
    (path := tmp_path / "runs.csv").write_text(
        f"device,data,zero,microbatch,seconds\nH100,{row},{2 * seconds}\nt4,{row},99\n"
    )
    plan = planned(capsys, *command, "--calibrate", path)
    assert plan["layouts"][0]["forecast"]["seconds"] == pytest.approx(2 * seconds, rel=0.05)
    assert "your 1 run" in plan["notes"][0]


def width(job, layout, cluster):
    step = forecast(job, layout, cluster)
    low, high = step.range
    assert low < step.seconds < high
    return high / low


def test_the_range_is_wider_wherever_less_is_known():
    job, mixture = (Job(name, batch=512, seq=4096) for name in ("mistral-7b", "mixtral-8x7b"))
    usual = width(job, Layout(data=8), A100)
    assert usual < 1.4
    assert width(job, Layout(data=64), A100) > usual
    assert width(Job("mistral-7b", batch=8, seq=512), Layout(data=8), A100) > usual
    assert width(mixture, Layout(data=8), A100) > usual
    assert width(job, Layout(data=8), Cluster("l4")) > usual


@pytest.mark.parametrize("seed", range(5))
def test_runs_that_only_scatter_about_the_forecast_leave_the_constants_alone(seed):
    chance = random.Random(seed)
    runs = [(job, way, s * chance.lognormvariate(0, 0.2)) for job, way, s in timed(A100, 10)]
    kept = calibrate(A100, runs)
    assert kept.constants == A100.constants and "kept the constants" in str(kept.calibration)


def test_calibration_reports_what_it_changed_and_a_poor_fit_widens_the_range():
    runs = timed(A100, 10)
    slow = calibrate(A100, [(job, way, 1.5 * s) for job, way, s in runs]).calibration
    assert slow.error < 0.03 and "fell from 50%" in slow.report
    wild = calibrate(A100, [(*run[:2], run[2] * 2 ** (-1) ** i) for i, run in enumerate(runs)])
    assert width(*runs[0][:2], wild) > 2 * width(*runs[0][:2], A100)


@pytest.mark.parametrize(
    ("gpu", "precision", "peak"),
    [
        ("t4", "fp32", 8.1),
        ("t4", "bf16", 8.1),
        ("t4", "megatron", 8.1),
        ("a100-80gb", "fp32", 19.5),
    ],
)
def test_without_tensor_cores_no_forecast_beats_the_fp32_peak(gpu, precision, peak):
    job = Job(GPT, batch=16, seq=512, precision=precision)
    rate = forecast(job, Layout(), Cluster(gpu)).tokens_per_second * flops_per_token(job)
    assert 0.4 * peak < rate / 1e12 < peak


@pytest.mark.parametrize(("like", "tflops"), [("h100", 148), ("a100-80gb", 2000)])
def test_an_added_gpu_gets_the_constants_that_it_states_whatever_its_peak(
    monkeypatch, like, tflops
):
    monkeypatch.setitem(GPUS, "added", GPUS[like]._replace(tflops=tflops))
    assert Cluster("added").constants == Cluster(like).constants
    assert Cluster("h100").constants != Cluster("a100-80gb").constants


def test_tf32_is_priced_only_if_it_is_asked_for_and_the_gpu_has_it(capsys):
    command = ["1B", "--gpus", 1, "--precision", "fp32", "--device"]
    plain, fast = (planned(capsys, *command, "h100", *more) for more in ([], ["--tf32"]))
    assert (
        plain["layouts"][0]["forecast"]["seconds"] > 3 * fast["layouts"][0]["forecast"]["seconds"]
    )
    assert cli.main(["plan", *map(str, command), "t4", "--tf32"]) == 2


def test_layers_with_a_sliding_window_cost_no_more_for_each_token_at_long_context():
    short, long = (Job("gemma-3-1b", batch=1, seq=seq) for seq in (8192, 32_768))
    assert flops_per_token(long) - flops_per_token(short) == 12 * 4 * 1024 * (32_768 - 8192)
    seconds = [forecast(job, Layout(), A100).seconds_by_kind["attention"] for job in (short, long)]
    assert 4 < seconds[1] / seconds[0] < 12  # 16 if all 26 layers were global, and not just 4
