"""The planner against published figures. data/published_plans.json cites each."""

import json

import pytest
from plan_published import GIB, bloom_run, figures, llama_run, megatron_gpt, zero_bubble_run

from shardlab.plan import Job, Layout, cost, count_parameters, layouts, read_model, state_bytes
from shardlab.plan.devices import read_device
from shardlab.plan.memory.activations import Microbatch, block_bytes


def each(prefix):
    return pytest.mark.parametrize("figure", figures(prefix), ids=lambda figure: figure["id"])


@each("params-")
def test_a_config_and_its_built_in_name_give_the_published_count(figure, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(figure["inputs"]))
    name = figure["id"].removeprefix("params-").removesuffix("-instruct").removesuffix("-v0.1")
    total, shape = figure["expected"]["total"], read_model(name)
    assert count_parameters(tmp_path) == shape.parameters == total
    unused = sum(sum(w.numel for w in b.matrices) - b.multiplied(shape) for b in shape.blocks)
    assert total - unused == figure["expected"].get("active", total)


@each("zero-")
def test_states_match_the_zero_paper_to_the_printed_digit(figure):
    params, shards, tolerance = (
        figure["inputs"]["params"],
        figure["inputs"]["dp"],
        figure["tolerance"],
    )
    for name, printed in figure["expected"].items():
        stage = int(name[-1])
        half_a_digit = tolerance[name] if isinstance(tolerance, dict) else tolerance
        by_arithmetic = state_bytes(params, shards=shards, zero_stage=stage, precision="mixed")
        by_layout = cost(Job(params), Layout(data=shards, zero=stage)).states
        for states in by_arithmetic, by_layout:
            assert abs(states.total / 1e9 - printed) <= half_a_digit + 1e-4


def test_the_first_lessons_bill():
    whole, shard = state_bytes(500e6), state_bytes(500e6, shards=4)
    assert (whole.weights, whole.gradients, whole.optimizer) == (2e9, 2e9, 4e9)
    assert (whole.total, shard.total) == (8e9, 2e9)


@pytest.mark.parametrize(("precision", "name"), [("megatron", "bf16-fp32"), ("fp32", "fp32-fp32")])
def test_bytes_a_parameter_match_megatrons_table(precision, name):
    expected = figures(f"megatron-bytes-{name}")[0]["expected"]
    sharded = state_bytes(4, shards=4, zero_stage=1, precision=precision)
    assert state_bytes(1, precision=precision).total == expected["total"]
    assert sharded.total == 4 * expected["replicated"] + expected["divided_by_dp"]


@pytest.mark.parametrize(
    "bad", [{"params": 0}, {"params": "7B"}, {"shards": 2.5}, {"zero_stage": 4}, {"precision": "x"}]
)
def test_state_bytes_names_a_senseless_argument(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        state_bytes(**{"params": 10} | bad)


@pytest.mark.parametrize(("s", "b", "h", "a", "t"), [(2048, 1, 12288, 96, 8), (512, 3, 768, 12, 4)])
def test_a_blocks_activations_are_korthikantis(s, b, h, a, t):
    """The paper's selective recomputation drops the scores, which flash attention never stores."""
    shape = read_model(megatron_gpt(layers=1, width=h, heads=a, seq=s))
    plain = Microbatch(b, s, size=2, stored_scores=True)
    split, both = plain._replace(tensor=t), plain._replace(tensor=t, sequence_parallel=True)
    batches = {
        "none": plain,
        "tp": split,
        "tp_sp": both,
        "tp_selective": split._replace(stored_scores=False),
        "tp_sp_selective": both._replace(stored_scores=False),
        "full_recompute": plain._replace(recompute="full"),
    }
    for name, formula in figures("korthikanti-table2")[0]["expected"].items():
        batch = batches[name]
        kept = block_bytes(shape, shape.blocks[0], batch).kept
        if name != "full_recompute":  # the paper leaves out a few fp32 numbers for each token
            kept -= 2 * 2 * 4 * batch.own_tokens  # the mean and the variance, in two norms
            kept -= 4 * s * b * (a // batch.tensor) * (not batch.stored_scores)  # flash's log-sums
        assert kept == round(eval(formula, {"s": s, "b": b, "h": h, "a": a, "t": t})), name


@each("zb-table4")
def test_the_peak_is_within_a_tenth_of_the_zero_bubble_papers(figure):
    planned = zero_bubble_run(figure).peak_bytes / GIB
    assert planned == pytest.approx(figure["expected"]["peak"], rel=0.1)


def test_blooms_layout_is_found_has_its_stages_and_fits_its_gpus():
    figure, planned = figures("bloom-176b-layout")[0], bloom_run()
    assert planned.layout.devices == figure["expected"]["gpus"]
    assert list(planned.layout.stages) == figure["inputs"]["blocks_per_stage"]
    assert planned.fit("a100-80gb") == "fits"
    assert degrees(planned.layout) in map(degrees, layouts(planned.job, planned.layout.devices))


@each("llama3-405b")
def test_llama_3s_layouts_are_accepted_and_searched(figure):
    planned = llama_run(figure)
    assert planned.layout.devices == figure["expected"]["gpus"]
    assert planned.layout.stages == (7, *[8] * 14, 7)
    assert degrees(planned.layout) in map(degrees, layouts(planned.job, planned.layout.devices))


@each("llama3-405b")
def test_llama_3s_layouts_are_tight_on_an_h100_with_fused_kernels_and_do_not_fit_without(figure):
    assert [llama_run(figure, fused=on).fit("h100") for on in (True, False)] == ["tight", "no"]


def degrees(layout):
    return layout.data, layout.tensor, layout.pipeline, layout.context


@each("device-")
def test_a_gpu_has_the_memory_that_nvidia_smi_shows(figure):
    gpu = read_device(figure["inputs"]["device"])
    assert gpu.memory == figure["expected"]["nvidia_smi_mib"] * 2**20
