"""`trace` on each kind of model and layout, and the reading of modules that have no config."""

import peft
import pytest
import torch
from plan_modules import SMALL, SeparateHeads, by_hand, of_torchs_layers, perceptron, small
from plan_published import torchtitan_run
from plan_runs import CASES
from torch import nn

from shardlab import measure
from shardlab.model import next_token_loss
from shardlab.plan import Cluster, Job, Layout, PlanError, cost, forecast, trace

ranks, stress = pytest.mark.ranks, pytest.mark.stress
SPLIT = {"vocab_parallel": True, "sequence_parallel": True}
MIXTURE = small("llama") | {"model_type": "mixtral", "num_local_experts": 4}
MIXTURE["num_experts_per_tok"] = 2


@ranks
@pytest.mark.parametrize(
    ("family", "recompute"),
    [("gpt2", "none"), ("llama", "full")]
    + [pytest.param(family, "none", marks=stress) for family in SMALL if family != "gpt2"],
)
def test_the_planner_agrees_with_a_trace_of_several_microbatches(family, recompute):
    job = Job(small(family), batch=16, seq=256, precision="fsdp-mixed")
    traced = trace(job, Layout(data=4, zero=3, microbatch=2, recompute=recompute))
    assert abs(traced.error) <= 0.05


@stress
def test_the_planner_agrees_with_a_trace_of_an_8b_model_on_64_ranks():
    traced = trace(*torchtitan_run(64))
    assert traced.peak_bytes > 50e9
    assert abs(traced.error) <= 0.02


@stress
@pytest.mark.parametrize("case", [case for case in CASES if case.layout.expert == 1], ids=str)
def test_the_planner_agrees_with_a_trace_of_the_courses_gpt_in_every_layout(case):
    assert abs(trace(case.planned().job, case.layout).error) <= 0.1


@ranks
@pytest.mark.parametrize(
    "layout",
    [
        Layout(data=2, tensor=2, pipeline=2, zero=3, reshard=False, recompute="full", **SPLIT),
        pytest.param(Layout(data=2, context=2, zero=1), marks=stress),
        pytest.param(Layout(data=2, zero=2, tensor=2, vocab_parallel=True), marks=stress),
        pytest.param(Layout(data=4, zero=3, separate_ends=True), marks=stress),
        pytest.param(Layout(pipeline=2, interleave=2), marks=stress),
        pytest.param(Layout(data=4, zero=3, replicate=2, recompute="selective"), marks=stress),
    ],
    ids=str,
)
def test_a_llama_is_traced_in_any_layout(layout):
    job = Job(small("llama") | {"num_hidden_layers": 4}, batch=8, seq=256, precision="mixed")
    assert abs(trace(job, layout).error) <= 0.12


@stress
@pytest.mark.parametrize("zero", [1, 3])
def test_spreading_the_experts_lowers_the_traced_peak(zero):
    job = Job(MIXTURE, batch=4, seq=32, precision="mixed")
    together, spread = (trace(job, Layout(data=4, zero=zero, expert=ways)) for ways in (1, 4))
    assert spread.peak_bytes < together.peak_bytes
    assert abs(spread.error) <= 0.25


def test_a_module_without_a_config_is_read_by_what_it_does():
    model = by_hand()
    shape = Job(model).shape
    assert shape.parameters == sum(parameter.numel() for parameter in model.parameters())
    assert (shape.width, shape.vocab, shape.heads, shape.kv_heads) == (128, 500, 8, 2)
    [block] = shape.kinds_of_block
    assert (len(shape.blocks), block.mlp_width, block.attention_width) == (4, 320, 128)
    assert block.gated
    assert block.row_parallel == (False, False, False, True, False, False, True)
    assert shape.estimate


def with_adapters():
    return peft.get_peft_model(by_hand(), peft.LoraConfig(r=8, target_modules=list("abcdefg")))


def test_pefts_adapters_are_not_taken_for_a_modules_own_layers():
    adapted, planned = Job(with_adapters()).shape, Job(by_hand(), lora=8).shape
    assert (adapted.kv_heads, adapted.trained_parameters) == (2, planned.trained_parameters)
    for name in "linears", "row_parallel", "mlp_width", "gated", "adapter_width":
        assert getattr(adapted.blocks[0], name) == getattr(planned.blocks[0], name), name


@ranks
def test_a_module_with_pefts_adapters_is_planned_as_it_is_traced():
    traced = trace(Job(with_adapters(), batch=8, seq=128, precision="fp32"), Layout())
    assert abs(traced.error) < 0.05


def test_separate_ends_cost_a_module_that_has_no_ends_no_time():
    job, cluster = Job(perceptron(), batch=2, seq=16), Cluster("h100")
    apart, together = (Layout(data=2, zero=3, separate_ends=each) for each in (True, False))
    assert forecast(job, apart, cluster).seconds == forecast(job, together, cluster).seconds


def test_heads_that_are_modules_of_their_own_are_read():
    model = nn.Sequential(nn.Embedding(99, 64), SeparateHeads(), SeparateHeads(), nn.Linear(64, 99))
    shape = Job(model).shape
    assert (len(shape.blocks), shape.heads, shape.kv_heads, shape.head_width) == (2, 4, 4, 16)
    assert (shape.blocks[0].attention_width, shape.blocks[0].mlp_width) == (64, 256)


def test_torchs_own_transformer_layers_are_read():
    shape = Job(of_torchs_layers()).shape
    assert (len(shape.blocks), shape.heads, shape.kv_heads, shape.head_width) == (4, 4, 4, 32)
    assert (shape.blocks[0].mlp_width, shape.blocks[0].gated) == (512, False)


@ranks
@pytest.mark.parametrize("make", [by_hand, of_torchs_layers, perceptron])
def test_the_trace_of_a_module_is_what_a_real_step_of_it_measures(make):
    model = make()
    weights = [parameter.clone() for parameter in model.parameters()]
    traced = trace(Job(model, batch=4, seq=64, precision="fp32"), Layout())
    assert all(map(torch.equal, weights, model.parameters()))

    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    tokens = torch.zeros(4, 64, dtype=torch.long)
    inputs = torch.zeros(4, 64, 256) if make is perceptron else tokens
    for _ in range(2):
        optimizer.zero_grad()
        with measure(model, optimizer, inputs) as meter:
            next_token_loss(model(inputs), tokens).backward()
            optimizer.step()
    assert traced.peak_bytes == pytest.approx(meter.peak_bytes, rel=0.01)


@ranks
def test_a_module_without_a_config_is_traced_in_three_dimensions():
    job = Job(by_hand(), batch=8, seq=64)
    layout = Layout(data=2, tensor=2, pipeline=2, zero=3)
    traced = trace(job, layout)
    assert traced.planned.job.precision == "fsdp-mixed"
    assert traced.peak_bytes < cost(job, Layout()).peak_bytes / 4
    assert abs(traced.error) <= 0.15


@ranks
def test_code_that_tensor_parallel_breaks_is_explained():
    with pytest.raises(PlanError, match="only some of the heads"):
        trace(Job(of_torchs_layers(), batch=1, seq=64), Layout(tensor=2))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3)), "simulate"),
        (nn.Sequential(nn.Embedding(9, 8), nn.GRU(8, 8, batch_first=True)), "simulate"),
        (nn.Sequential(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2)), "batch, seq"),
        (nn.LayerNorm(8), "no linear layers"),
    ],
)
def test_a_module_that_the_planner_would_misread_is_refused(model, cause):
    with pytest.raises(PlanError, match=cause):
        Job(model)


@pytest.mark.parametrize(
    ("job", "cause"), [(Job("7B"), "not a count"), (Job("llama-3.1-8b", lora=8), "Leave out lora")]
)
def test_what_cannot_be_traced_is_explained(job, cause):
    with pytest.raises(PlanError, match=cause):
        trace(job, Layout(data=2, zero=3))
