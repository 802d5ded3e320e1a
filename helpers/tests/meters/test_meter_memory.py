import gc
import pickle
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._tools.fsdp2_mem_tracker import FSDPMemTracker
from torch.distributed._tools.mem_tracker import MemTracker
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer

from shardlab import launch, measure, storage_bytes
from shardlab.model import GPT, GPTConfig, next_token_loss, text_batch


def test_the_peak_counts_what_was_freed_and_held_does_not():
    with measure() as meter:
        temporary = torch.ones(1000)
        kept = torch.tensor([1.0] * 10)
        del temporary
        assert meter.held_bytes == 40
    assert (meter.peak_bytes, meter.held_bytes) == (4040, kept.nbytes)


def test_a_view_keeps_its_whole_storage_and_counts_once():
    with measure() as meter:
        views = torch.ones(1000).chunk(4)[:2]
    assert meter.held_bytes == storage_bytes(views) == 4000


def test_older_tensors_count_only_if_passed_in():
    old = torch.ones(1000)
    with measure() as without, measure(old) as within:
        old.add_(1)[:10].view(2, 5)
    assert (without.peak_bytes, within.peak_bytes) == (0, 4000)


def test_being_measured_keeps_nothing_alive():
    tensors = [torch.ones(1000)]
    with measure(tensors[0]) as meter:
        tensors.clear()
    assert (meter.peak_bytes, meter.held_bytes) == (4000, 0)


def test_storage_that_is_resized_in_the_block_counts_even_if_it_is_older():
    emptied, grown = torch.ones(1000), torch.empty(0)
    emptied.untyped_storage().resize_(0)
    with measure() as meter:
        emptied.untyped_storage().resize_(4000)
        torch.ones(10, out=grown)
        emptied.untyped_storage().resize_(0)
    assert (meter.peak_bytes, meter.held_bytes) == (4040, 40)


def test_meta_tensors_hold_nothing_and_unpickled_ones_count():
    saved = pickle.dumps(torch.ones(100))
    with measure() as meter:
        kept = torch.ones(10**9, device="meta"), pickle.loads(saved)
    assert meter.held_bytes == storage_bytes(kept) == 400


def test_garbage_in_a_cycle_is_not_held():
    with measure() as meter:
        cycle = [torch.ones(1000)]
        cycle.append(cycle)
        del cycle
    assert meter.held_bytes == 0


def test_a_block_that_raises_leaves_torch_as_it_was():
    resize = torch.UntypedStorage.resize_
    with pytest.raises(ZeroDivisionError), measure() as meter:
        1 / 0  # noqa: B018
    torch.ones(1000)
    assert (meter.peak_bytes, gc.isenabled(), torch.UntypedStorage.resize_) == (0, True, resize)


def test_something_that_is_not_a_tensor_is_refused():
    with pytest.raises(TypeError, match="make the object inside"), measure(object()):
        pass
    assert gc.isenabled()


def test_memory_is_split_by_kind_even_for_a_model_made_in_the_block():
    inputs = torch.ones(500, 10)
    with measure() as meter:
        model = nn.Sequential(nn.Linear(10, 20, bias=False), nn.Tanh())
        optimizer = torch.optim.Adam(model.parameters())
        loss = model(inputs).sum()
        assert meter.held_by_kind["activations"] == 500 * 20 * 4 + 4
        loss.backward()
        optimizer.step()
    expected = {"weights": 800, "gradients": 800, "optimizer": 1604, "activations": 4, "other": 0}
    assert meter.held_by_kind == expected
    assert sum(meter.peak_by_kind.values()) == meter.peak_bytes
    assert max(map(sum, zip(*meter.history.values(), strict=True))) == meter.peak_bytes


def test_gradients_that_are_gone_by_the_end_were_still_gradients():
    model = nn.Linear(100, 100, bias=False)
    with measure(model) as meter:
        model(torch.ones(1, 100)).sum().backward()
        model.zero_grad()
    assert meter.peak_by_kind["gradients"] == 40_000


def test_hand_kept_state_can_be_labelled():
    with measure() as meter:
        moments = torch.zeros(10), torch.zeros(10)
        meter.label("optimizer", moments)
        with pytest.raises(ValueError, match="not a kind"):
            meter.label("adam", moments)
    assert meter.held_by_kind["optimizer"] == 80
    with pytest.raises(RuntimeError, match="only works inside"):
        meter.label("optimizer", moments)


@pytest.mark.ranks
def test_the_state_of_zero_redundancy_optimizer_is_found():
    def step():
        model = nn.Sequential(*(nn.Linear(10, 10, bias=False) for _ in range(2)))
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        model(torch.ones(10)).sum().backward()
        optimizer.step()
        with measure(optimizer) as meter:
            return meter.held_by_kind["optimizer"]

    assert launch(step, world_size=2) == [804, 804]


@pytest.mark.ranks
def test_a_sharded_model_can_leave_the_meta_device_inside_the_block():
    def step():
        with measure() as meter:
            with torch.device("meta"):
                model = nn.Linear(10, 10, bias=False)
            fully_shard(model).to_empty(device="cpu")
            model.reset_parameters()
            model.double()(torch.ones(10).double()).sum().backward()
        return meter.held_by_kind["weights"], meter.held_by_kind["gradients"]

    assert launch(step, world_size=2) == [(400, 400)] * 2


@pytest.mark.ranks
def test_a_tensor_handed_to_gloo_lives_as_long_as_its_handle_and_no_longer():
    def step():
        with measure() as meter:
            tensor = torch.ones(1000)
            handle = dist.all_reduce(tensor, async_op=True)
            del tensor
            in_flight = meter.held_bytes
            total = handle.get_future().wait()[0][0].item()
            del handle
            return in_flight, meter.held_bytes, total

    assert launch(step, world_size=2) == [(4000, 0, 2)] * 2


@pytest.mark.ranks
def test_watching_a_rank_keeps_none_of_its_tensors_alive():
    def step():
        import time

        def hold():
            tensor = torch.ones(10)
            time.sleep(0.35)
            return weakref.ref(tensor)

        with measure() as meter:
            reference = hold()
            return meter.held_bytes, reference()

    assert launch(step, world_size=1) == [(0, None)]


@pytest.mark.ranks
@pytest.mark.parametrize("sharded", [False, True])
def test_the_peak_agrees_with_torchs_memtracker(sharded):
    def peak(ours):
        model = GPT(GPTConfig(layers=2, width=64))
        if sharded:
            for part in *model.blocks, model:
                fully_shard(part)
        optimizer = torch.optim.Adam(model.parameters())
        inputs, targets = text_batch(0, size=2)
        if ours:
            tracker = measure(model, optimizer, inputs, targets)
        elif sharded:
            tracker = FSDPMemTracker(model, optimizer)
            tracker.track_inputs((inputs, targets))
        else:
            tracker = MemTracker()
            tracker.track_external(model, optimizer, inputs, targets)
        with tracker as meter:
            next_token_loss(model(inputs), targets).backward()
            optimizer.step()
        if ours:
            return meter.peak_bytes
        return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]

    size = 2 if sharded else 1
    assert launch(peak, True, world_size=size) == launch(peak, False, world_size=size)


def test_a_meter_reads_as_a_table():
    with measure() as meter:
        weight = nn.Linear(100, 10, bias=False).weight
    assert str(meter).splitlines()[1].split() == ["weights", f"{weight.nbytes:,}", "4,000"]
    assert "4,000</td>" in meter._repr_html_()


def test_reset_peak_forgets_what_was_freed_and_still_counts_what_is_alive():
    with measure() as meter:
        kept = torch.ones(100)
        torch.ones(10_000)
        meter.reset_peak()
        assert meter.peak_bytes == kept.nbytes
        torch.ones(50)
    assert meter.peak_bytes == sum(meter.peak_by_kind.values()) == 600


def test_torch_compile_does_not_take_the_meter_for_the_users_code():
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    def work(x):
        return (x + 1).view(2, 50).sum(0)

    x = torch.ones(100)
    with measure() as plain:
        kept = [work(x)]
    with measure() as compiled:
        kept.append(torch.compile(work, backend=backend)(x))
    assert (compiled.peak_bytes, compiled.held_bytes) == (plain.peak_bytes, plain.held_bytes)
    assert (plain.peak_bytes, graphs) == (600, [])


def test_an_optimizer_may_keep_other_objects_beside_its_tensors():
    class Sampling(torch.optim.SGD):
        def step(self):
            [weight] = self.param_groups[0]["params"]
            self.state[weight].update(seed=torch.Generator(), turns=turns, mean=torch.zeros(10))

    turns = iter([1, 2])
    with measure() as meter:
        optimizer = Sampling([torch.nn.Parameter(torch.ones(10))])
        optimizer.step()
    assert meter.held_by_kind["optimizer"] == 40
    assert list(turns) == [1, 2]
    with pytest.raises(TypeError, match="what memory a Generator holds"), measure(optimizer):
        pass
