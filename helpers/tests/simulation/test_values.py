"""What a simulated program gets when it needs a value, and what it is told."""

import importlib
import math
import os

import numpy
import pytest
import torch
import torch.distributed as dist
from torch import nn

from shardlab import LaunchError, RankError, measure, simulate

pytestmark = pytest.mark.ranks


def large():
    return torch.randn(4096, 4096)


def reduced(value):
    tensor = torch.tensor(value)
    dist.all_reduce(tensor)
    return tensor


def test_a_model_larger_than_any_machine_takes_no_memory():
    def build():
        with measure() as meter:
            layer = nn.Linear(10**6, 10**6, bias=False)
            nn.init.trunc_normal_(layer.weight)
            layer(torch.ones(8, 10**6)).sum().backward()
        return meter.held_by_kind, dist.get_rank(), dist.get_world_size(), os.environ["LOCAL_RANK"]

    [(held, *place)] = simulate(build, world_size=4096, ranks=[4093]).values()
    assert held["weights"] == held["gradients"] == 4 * 10**12
    assert place == [4093, 4096, "5"]


def test_small_tensors_are_really_computed():
    def count():
        x = torch.arange(6.0)
        x[2:] *= 2
        blank = torch.zeros_like(large()[0, :3])
        return x.tolist(), (x > 4).nonzero().flatten().tolist(), blank.sum().item()

    assert simulate(count, world_size=8) == {0: ([0, 1, 4, 6, 8, 10], [3, 4, 5], 0)}


def test_a_large_tensor_follows_a_change_of_the_default_dtype():
    def build():
        before = large()
        torch.set_default_dtype(torch.bfloat16)
        return before.dtype, large().dtype

    assert simulate(build, world_size=8) == {0: (torch.float32, torch.bfloat16)}


def test_a_loss_that_is_only_logged_is_nan_and_its_line_is_named_once(capsys):
    def log():
        total = sum(large().mean().item() for _ in range(3))
        print(f"loss {total / 3:.2f}", large()[:2, 0], reduced([1.0, 2.0]).tolist())
        return total, large()

    [(total, tensor)] = simulate(log, world_size=8).values()
    assert math.isnan(total)
    assert (tensor.is_meta, tensor.shape) == (True, (4096, 4096))
    said = capsys.readouterr().out
    assert said.count("got nan") == 2
    assert "total = sum(large().mean().item()" in said
    assert "loss nan tensor(<simulated>, size=(2,), dtype=torch.float32) [nan, nan]" in said


def swallows_errors():
    try:
        return bool(large().sum() > 0)
    except Exception:
        return False


def overwrites_a_part():
    counts = torch.zeros(4, dtype=torch.long)
    counts[1] = large().argmax()
    counts[2:].zero_()
    return counts.tolist()


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda: large().mean().item() * 2 + 1 < 3, "makes a choice"),
        (lambda: min(1.0, 5 / (large().norm().item() + 1e-6)), "makes a choice"),
        (lambda: bool(large().sum()), "too large"),
        (lambda: bool(torch.tensor(large().sum().item()) > 0), "replaced with nan"),
        (lambda: bool(torch.tensor([large().sum(), 1.0]).sum() > 0), "replaced with nan"),
        (lambda: torch.tensor([reduced(1), 2]), "other ranks gave to `all_reduce`"),
        (lambda: reduced(1).item(), "other ranks gave to `all_reduce`"),
        (lambda: large()[large() > 0], "shape of the result of `index`"),
        (lambda: large().argmax(1).bincount(), "shape of the result of `bincount`"),
        (lambda: torch.equal(large(), large()), "Compare values on real ranks"),
        (lambda: large().numpy(), "too large"),
        (lambda: dist.all_gather_object([None] * 8, "word"), "other ranks gave to `all_gather`"),
        (lambda: dist.recv(torch.empty(3)), "from any rank"),
        (lambda: nn.Embedding(9999, 64, sparse=True)(torch.arange(64)).sum().backward(), "sparse"),
        (lambda: nn.EmbeddingBag(9999, 64, sparse=True)(torch.arange(64)[None]), "sparse"),
        (lambda: large().gather(0, torch.zeros(2, 2).long(), sparse_grad=True), "sparse"),
        (lambda: torch.sparse_coo_tensor([range(4096)], large()[0], (9999,)), "sparse"),
        (swallows_errors, "too large"),
        (overwrites_a_part, "too large"),
    ],
)
def test_a_value_that_would_decide_something_is_refused_at_the_users_line(program, cause):
    with pytest.raises(RankError, match=cause) as caught:
        simulate(program, world_size=8)
    assert caught.value.error_type == "UnknownValueError"
    assert "test_values.py" in str(caught.value)
    assert "simulation/operators.py" not in str(caught.value)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (lambda: dist.all_gather_single(torch.empty(4 * 9), torch.empty(9)), "needs 576 elements"),
        (lambda: dist.reduce_scatter_single(torch.empty(2), torch.empty(8)), "needs 128 elements"),
        (lambda: dist.all_to_all_single(torch.empty(8), torch.empty(8)), "64 ranks"),
        (lambda: large() @ torch.ones(5, 5), "4096"),
        (lambda: large().to("cuda"), "CUDA|cuda"),
    ],
)
def test_a_program_that_would_fail_at_this_size_fails(program, cause):
    with pytest.raises(RankError, match=cause):
        simulate(program, world_size=64)


def test_a_failed_ranks_variables_have_no_invented_values():
    def fail():
        counts, ones, known = reduced([1, 2]), [torch.ones(64, 64)], torch.ones(2)
        raise KeyError(len([counts, ones, known]))

    with pytest.raises(RankError) as caught:
        simulate(fail, world_size=8)
    variables = caught.value.variables
    assert variables["counts"].is_meta and variables["ones"][0].is_meta
    assert variables["known"].tolist() == [1, 1]


def test_a_reading_that_would_differ_from_a_real_ranks_is_warned_of(capsys):
    def differ():
        dist.all_reduce(torch.from_numpy(numpy.ones(3)))
        exported = torch.ones(3)
        exported.numpy()
        dist.all_reduce(exported)
        dist.all_reduce(torch.tensor([1.0]))
        nn.LSTM(256, 256)(torch.ones(9, 2, 256))

    simulate(differ, world_size=8)
    said = capsys.readouterr().out
    assert said.count("does not change the NumPy array") == 2
    assert ("LSTM kernel" in said) == torch.backends.mkldnn.is_available()


def test_routing_with_fixed_shapes_is_simulated():
    def route():
        choices = nn.functional.one_hot(large().argmax(1), num_classes=8)
        ends, experts = choices.sum(0).cumsum(0).int(), torch.ones(8, 4096, 64)
        output = nn.functional.grouped_mm(large(), experts, offs=ends)
        return choices.shape, output.shape, output.dtype

    assert simulate(route, world_size=8) == {0: ((4096, 8), (4096, 64), torch.float32)}


def test_a_checkpoint_on_disk_survives_a_simulation(tmp_path, capsys):
    path = tmp_path / "weights.pt"
    path.write_bytes(b"a week of training")
    simulate(lambda: torch.save(nn.Linear(2, 2).state_dict(), path), world_size=8)
    assert path.read_bytes() == b"a week of training"
    assert "saves no file" in capsys.readouterr().out


def save_with_safetensors(state, path):
    importlib.import_module("safetensors.torch").save_file(state, path / "kept")


def save_in_shards(state, path):
    import torch.distributed.checkpoint as dcp

    dcp.save(state, checkpoint_id=path)


@pytest.mark.parametrize("save", [save_with_safetensors, save_in_shards])
def test_other_ways_to_save_a_checkpoint_are_refused_before_they_write(tmp_path, save):
    (tmp_path / "kept").write_bytes(b"a week of training")
    with pytest.raises(RankError) as caught:
        simulate(lambda: save({"weight": large()}, tmp_path), world_size=8)
    assert caught.value.error_type == "UnknownValueError"
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"a week of training"]


def test_a_rank_whose_message_is_needed_is_simulated_too(capsys):
    def share():
        print("starting")
        settings = [{"chosen by": dist.get_rank()}]
        dist.broadcast_object_list(settings, src=700)
        return settings[0]["chosen by"]

    assert simulate(share, world_size=1024, ranks=[5]) == {5: 700, 700: 700}
    assert capsys.readouterr().out.splitlines() == ["[rank 5] starting", "[rank 700] starting"]


def test_starting_again_with_more_ranks_does_not_warn_about_a_mesh(monkeypatch):
    def share():
        mesh = dist.init_device_mesh("cpu", (8,))
        dist.broadcast_object_list([None], src=7, group=mesh.get_group())

    logged = []
    monkeypatch.setattr(dist.device_mesh.logger, "callHandlers", logged.append)
    assert list(simulate(share, world_size=8)) == [0, 7]
    assert logged == []


def test_a_message_that_is_never_sent_is_named():
    def expect():
        if dist.get_rank() == 9:
            dist.recv(count := torch.zeros(1, dtype=torch.long), 3)
            return count.item()

    with pytest.raises(RankError, match="Rank 3 returned without sending") as caught:
        simulate(expect, world_size=16, ranks=[3, 9])
    assert caught.value.rank == 9
    assert str(caught.value).startswith("Rank 9 ")


def test_a_group_that_asks_for_gloo_is_simulated_as_well():
    def use_group():
        with measure() as meter:
            dist.all_reduce(large(), group=dist.new_group(range(512), backend="gloo"))
        return meter.calls[0].ranks, dist.get_backend()

    assert simulate(use_group, world_size=1024) == {0: (tuple(range(512)), "gloo")}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"world_size": 0}, "from 1 to 131,072"),
        ({"world_size": 10**9}, "from 1 to 131,072"),
        ({"world_size": 8, "ranks": [8]}, "no rank 8"),
        ({"world_size": 8, "ranks": 3}, r"ranks=\[3\]"),
        ({"world_size": 8, "ranks": []}, "empty"),
        ({"world_size": 1024, "ranks": range(1024)}, "At most 32"),
    ],
)
def test_bad_arguments_are_explained(options, cause):
    with pytest.raises(LaunchError, match=cause):
        simulate(print, **options)
