import io
import pickle
import sys
import tracemalloc

import numpy
import pytest
import torch
from torch.distributed.fsdp import fully_shard

from shardlab.checks.dtensors import views_allowed
from shardlab.checks.fsdp import common
from shardlab.checks.outside_torch import PEAK_SLACK_BYTES, SLACK_BYTES, outside_torch
from shardlab.checks.references import mesh_of_all_ranks
from shardlab.meters.meter import measure
from shardlab.model import GPT, GPTConfig
from shardlab.ranks.launch import launch

NBYTES = 800_000


def data():
    return torch.rand(1000, 100, dtype=torch.float64)


def saved(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return file


HIDING_PLACES = {
    "an array": lambda tensor: tensor.numpy().copy(),
    "small arrays": lambda tensor: [row.copy() for row in tensor.numpy()],
    "nested lists": lambda tensor: tensor.view(-1, 100)[:300].tolist(),
    "bytes": lambda tensor: tensor.numpy().tobytes(),
    "a pickle": pickle.dumps,
    "a file in memory": saved,
}


@pytest.mark.parametrize("park", HIDING_PLACES.values(), ids=HIDING_PLACES)
def test_parked_bytes_are_held_until_they_are_dropped(park):
    with measure() as meter, outside_torch() as outside:
        parked = park(data())
        assert meter.held_bytes == 0
        assert outside.held_bytes >= NBYTES - SLACK_BYTES
        del parked
    assert outside.held_bytes == 0
    assert outside.peak_bytes >= NBYTES - PEAK_SLACK_BYTES - SLACK_BYTES


def test_passing_through_numpy_costs_only_what_is_alive_at_one_time():
    with measure(), outside_torch() as outside:
        for _ in range(10):
            torch.tensor(data().numpy().copy())
    assert outside.held_bytes == 0
    assert NBYTES - PEAK_SLACK_BYTES - SLACK_BYTES <= outside.peak_bytes <= NBYTES


@pytest.mark.parametrize(
    "share", [lambda: data().numpy(), lambda: torch.from_numpy(numpy.ones(NBYTES // 8))]
)
def test_memory_that_an_array_and_a_tensor_share_is_held_once(share):
    with measure() as meter, outside_torch() as outside:
        _kept = share()
    assert meter.held_bytes + outside.held_bytes == NBYTES


def test_with_the_meter_the_peak_is_of_arrays_and_tensors_that_are_alive_together():
    with measure() as meter, outside_torch(meter=meter) as outside:
        numpy.ones(NBYTES // 8)
        tensor = data()
        assert outside.peak_bytes == NBYTES
        tensor.numpy().copy()
    assert 2 * NBYTES - PEAK_SLACK_BYTES - SLACK_BYTES <= outside.peak_bytes <= 2 * NBYTES


def test_with_the_meter_an_array_that_became_a_tensor_is_in_the_peak_once():
    with measure() as meter, outside_torch(meter=meter) as outside:
        _kept = torch.from_numpy(numpy.ones(NBYTES // 8)).add_(1)
    assert outside.peak_bytes == NBYTES


def test_garbage_is_not_held():
    with measure(), outside_torch() as outside:
        cycle = [numpy.ones(NBYTES)]
        cycle.append(cycle)
        del cycle
    assert outside.held_bytes == 0


def test_the_meters_record_of_many_operations_is_not_counted():
    with measure(), outside_torch() as outside:
        x = torch.zeros(3)
        for _ in range(3000):
            x = x + 1
    assert (outside.held_bytes, outside.peak_bytes) == (0, 0)


def test_an_import_is_not_counted(tmp_path, monkeypatch):
    (tmp_path / "heavy_module.py").write_text("TABLE = bytes(10**6)\nbytearray(10**7)")
    monkeypatch.syspath_prepend(tmp_path)
    with measure(), outside_torch() as outside:
        import heavy_module
    del sys.modules[heavy_module.__name__]
    assert (outside.held_bytes, outside.peak_bytes) == (0, 0)


def test_a_new_table_of_interned_strings_is_not_counted():
    with outside_torch() as outside:
        for number in range(2_000_000):
            sys.intern(f"name {number}")
            if tracemalloc.get_traced_memory()[0] > NBYTES:
                break
    assert (outside.held_bytes, outside.peak_bytes) == (0, 0)


@pytest.mark.ranks
def test_a_first_step_of_fsdp_reads_nothing():
    def step():
        config = GPTConfig(vocab=16, width=16, heads=2, layers=2)
        with measure(), outside_torch() as outside, views_allowed():
            model = GPT(config)
            for unit in (*model.blocks, model):
                fully_shard(unit, mesh=mesh_of_all_ranks())
            common.backward(model, common.random_batch(config, 1, seed=0))
            torch.optim.Adam(model.parameters()).step()
        return outside

    for outside in launch(step, world_size=2):
        assert (outside.held_bytes, outside.peak_bytes) == (0, 0)


def test_tracing_ends_with_a_block_that_fails():
    with pytest.raises(ZeroDivisionError), outside_torch():
        _ = 1 / 0
    assert not tracemalloc.is_tracing()
