"""The quick ways of pickling give what cloudpickle's and torch's own give."""

import concurrent.futures
import pickle
import sys

import pytest
import torch
import torch.distributed.tensor.parallel

from shardlab import launch
from shardlab.ranks.shipping import ByRank, pack_result, pack_work, submodules_named


def with_a_note(tensor):
    tensor.note = "kept"
    return tensor


TENSORS = {
    "plain": torch.arange(6.0).reshape(2, 3).clone(),
    "scalar": torch.tensor(3),
    "empty": torch.ones(0, 2),
    "bool": torch.tensor([True, False]),
    "bfloat16": torch.full((3,), 1.5, dtype=torch.bfloat16),
    "odd stride": torch.arange(3.0).as_strided((1, 3), (7, 1)),
    "transposed": torch.arange(6).reshape(2, 3).T,
    "slice": torch.arange(10)[2:5],
    "expanded": torch.ones(1).expand(4),
    "conjugate": torch.tensor([1 + 2j]).conj(),
    "leaf": torch.ones(2, requires_grad=True),
    "parameter": torch.nn.Parameter(torch.ones(2)),
    "with an attribute": with_a_note(torch.ones(2)),
}


@pytest.mark.parametrize("tensor", TENSORS.values(), ids=TENSORS)
def test_a_tensor_arrives_as_by_torchs_own_pickle(tensor):
    def facts(t):
        storage = t.untyped_storage()
        layout = t.shape, t.stride(), t.storage_offset(), storage.nbytes(), storage.resizable()
        return type(t), t.dtype, t.tolist(), t.requires_grad, vars(t), layout

    assert facts(pickle.loads(pack_result(tensor))) == facts(pickle.loads(pickle.dumps(tensor)))
    assert tensor.untyped_storage().resizable()


def test_one_tensor_in_two_places_stays_one():
    first, second = pickle.loads(pack_result([TENSORS["plain"]] * 2))
    assert first is second


def test_a_function_takes_along_the_submodules_that_it_spells():
    def uses():
        return concurrent.futures.Future, torch.distributed.tensor.parallel

    found = submodules_named(uses.__code__, [concurrent, torch, 3])
    words = set(uses.__code__.co_names)
    expected = [
        name
        for name in sys.modules
        if name.startswith(("torch.", "concurrent.")) and words >= set(name.split(".")[1:])
    ]
    assert "torch.distributed.tensor.parallel" in expected
    assert set(map(id, found)) == {id(sys.modules[name]) for name in expected}


def test_a_rank_is_sent_only_its_own_of_a_value_by_rank():
    secrets = {rank: b"only for rank %d" % rank for rank in range(3)}
    payloads = pack_work(len, ([{"nested": ByRank(secrets)}],), world_size=3)
    for rank, payload in enumerate(payloads):
        assert [owner for owner, secret in secrets.items() if secret in payload] == [rank]
    assert len(payloads) == 3


def test_work_that_is_the_same_for_all_is_pickled_once():
    first, second = pack_work(len, ([1, 2],), world_size=2)
    assert first is second


@pytest.mark.ranks
def test_each_rank_finds_its_own_value():
    tens = ByRank({rank: torch.tensor(10 * rank) for rank in range(3)})
    assert launch(lambda: tens.own.item(), world_size=3) == [0, 10, 20]
