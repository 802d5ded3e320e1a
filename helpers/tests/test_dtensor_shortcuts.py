"""Each shortcut is held to the answer that torch itself works out."""

import contextlib
import inspect
import itertools
import random
from collections import Counter
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.distributed.tensor.placement_types import _StridedShard

from shardlab import dtensor_shortcuts, torch_private

aten = torch.ops.aten


def test_a_layout_that_we_take_as_evident_is_the_one_that_torch_works_out():
    steps = [
        *(torch.detach, torch.zeros_like, torch.ones_like, torch.empty_like, torch.sqrt),
        *(lambda x: x + 1, lambda x: x * 0.5, lambda x: x / 2, lambda x: x * 1j),
        *(lambda x: x.add_(x, alpha=2), lambda x: x.mul_(2), lambda x: x.lerp_(x, 0.1)),
        *(lambda x: x.addcmul_(x, x, value=2), lambda x: x.addcdiv_(x, x), lambda x: x.div_(2)),
        *(lambda x: x + x.double(), lambda x: x * x.unsqueeze(0), lambda x: x / torch.tensor(2.0)),
        lambda x: torch.div(x, 2, rounding_mode="floor"),
        lambda x: torch.zeros_like(x, dtype=torch.int64),
        lambda x: torch.zeros_like(x, memory_format=torch.contiguous_format),
    ]
    tensors = [torch.ones(shape) for shape in [(), (1,), (3, 1), (1, 3, 1, 2), (0, 2)]]
    tensors += [torch.ones(2, 3).T, torch.ones(3, 1).T, torch.ones(4, 4)[::2]]
    tensors += [torch.ones(2, dtype=dtype) for dtype in (torch.bfloat16, torch.int64)]
    original, pairs = inspect.unwrap(ShardingPropagator._propagate_tensor_meta_non_cached), []

    def compare(propagator, schema):
        pairs.append((dtensor_shortcuts.known_layout(schema), original(propagator, schema), schema))
        return pairs[-1][1]

    torch_private.init_fake_process_group(1)
    try:
        mesh = init_device_mesh("cpu", (1,), mesh_dim_names=("evident layouts",))
        with mock.patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", compare):
            for tensor, step in itertools.product(tensors, steps):
                layout = {"shape": tensor.shape, "stride": tensor.stride()}
                with contextlib.suppress(RuntimeError):  # a fraction, into whole numbers
                    step(DTensor.from_local(tensor, mesh, [Replicate()], **layout))
    finally:
        dist.destroy_process_group()
    evident = [pair for pair in pairs if pair[0]]
    assert 50 < len(evident) < len(pairs)
    assert [schema for ours, torchs, schema in evident if ours != torchs] == []


def test_a_sharding_that_we_take_as_evident_is_the_one_that_torch_works_out():
    def schemas(x, y):
        for op in aten.detach, aten.empty_like, aten.ones_like, aten.zeros_like, aten.sqrt:
            yield OpSchema(op.default, (x,), {})
        for op in aten.add, aten.add_, aten.mul, aten.mul_, aten.div, aten.div_:
            yield from (OpSchema(op.Tensor, (x, other), {}) for other in (y, 0.5))
        yield OpSchema(aten.lerp_.Scalar, (x, y, 0.1), {})
        for op in aten.addcmul_, aten.addcdiv_:
            yield OpSchema(op.default, (x, x, y), {"value": 2})

    original = inspect.unwrap(ShardingPropagator.propagate_op_sharding_non_cached)
    propagator = torch.distributed.tensor.DTensor._op_dispatcher.sharding_propagator
    plain = Replicate(), Shard(0), Shard(1), Partial()
    layouts = [*itertools.product(plain, repeat=2), (_StridedShard(0, split_factor=3), Shard(0))]
    evident, declined = 0, 0
    torch_private.init_fake_process_group(6)
    try:
        mesh = init_device_mesh("cpu", (2, 3), mesh_dim_names=("evident", "shardings"))
        for shape, placements in itertools.product([(12, 6), (7, 13), (1, 2)], layouts):
            meta = TensorMeta(torch.Size(shape), (shape[1], 1), torch.float32)
            x, whole = (DTensorSpec(mesh, each, meta) for each in (placements, layouts[0]))
            for schema in *schemas(x, x), *schemas(x, whole):
                if (spec := dtensor_shortcuts.known_spec(schema)) is None:
                    declined += 1
                else:
                    evident += 1
                    assert OutputSharding(spec) == original(propagator, schema), schema
    finally:
        dist.destroy_process_group()
    assert min(evident, declined) > 500


def usual_arguments(a, b, c):
    """Each operator with a rule, as a GPT calls it. A tensor stands for its layout."""
    ones, tokens, scalar = torch.ones, torch.ones(a, b, dtype=torch.int64), torch.ones(())
    loss = ones(a, c), torch.ones(a, dtype=torch.int64), None, 1, -100
    return {
        aten.t.default: [ones(a, b)],
        aten.view.default: [ones(a, b, c), [a * b, c]],
        aten._unsafe_view.default: [ones(a * b, c), [a, b, c]],
        aten.mm.default: [ones(a, b), ones(c, b).T],
        aten.addmm.default: [ones(c), ones(a, b), ones(c, b).T],
        aten.sum.dim_IntList: [ones(a, b), [0], True],
        aten.embedding.default: [ones(7, c), tokens],
        aten.embedding_dense_backward.default: [ones(a, b, c), tokens, 7, -1, False],
        aten.to.dtype: [ones(a, b), torch.float32],
        aten._log_softmax.default: [ones(a, b), 1, False],
        aten.nll_loss_forward.default: [*loss],
        aten.nll_loss_backward.default: [scalar, *loss, scalar],
    }


def altered(value, chance):
    """Into something unusual, and often wrong."""
    if isinstance(value, torch.Tensor):
        others = [value.to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.int32)]
        others += [value[None], value.sum(), value.flatten(), value.expand(2, *value.shape)]
        if value.ndim:
            backwards = tuple(reversed(range(value.ndim)))
            others += [value[1:], value[..., 1:], value[:1].expand_as(value)]
            others += [value.permute(backwards), torch.cat([value, value], -1)[..., ::2]]
            others += [value.permute(backwards).contiguous().permute(backwards)]
    elif isinstance(value, list):
        others = [[-1, *value[1:]], [1, *value], value[::-1], [n + 1 for n in value], []]
    elif isinstance(value, int):
        others = [not value] if isinstance(value, bool) else [-1, 0, 1, 2]
    else:
        others = [torch.ones(3)] if value is None else [torch.float64, torch.int64]
    return chance.choice(others)


@pytest.mark.parametrize("rounds", [120, pytest.param(3000, marks=pytest.mark.stress)])
def test_a_rule_agrees_with_torch_and_leaves_it_each_mistake(rounds):
    def described(value):
        if not isinstance(value, torch.Tensor):
            return value
        return DTensorSpec(
            mesh, (Replicate(),), TensorMeta(value.shape, value.stride(), value.dtype)
        )

    original = inspect.unwrap(ShardingPropagator._propagate_tensor_meta_non_cached)
    propagator = DTensor._op_dispatcher.sharding_propagator
    chance, evident, declined = random.Random(0), Counter(), Counter()
    torch_private.init_fake_process_group(1)
    try:
        mesh = init_device_mesh("cpu", (1,), mesh_dim_names=("rules",))
        for _ in range(rounds):
            for op, arguments in usual_arguments(*chance.choices([1, 2, 3, 4, 4], k=3)).items():
                for place in chance.choices(range(len(arguments)), k=chance.randrange(3)):
                    with contextlib.suppress(RuntimeError):  # nothing is left of it to alter
                        arguments[place] = altered(arguments[place], chance)
                schema = OpSchema(op, tuple(map(described, arguments)), {})
                if (ours := dtensor_shortcuts.known_layout(schema)) is None:
                    declined[op] += 1
                else:
                    evident[op] += 1
                    assert ours == original(propagator, schema), (op, arguments)
    finally:
        dist.destroy_process_group()
    assert all(min(evident[op], declined[op]) >= 10 for op in dtensor_shortcuts._RULES)
