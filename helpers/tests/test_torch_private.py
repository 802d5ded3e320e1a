"""If one of these fails, torch has moved a private API: mend shardlab/torch_private.py."""

import contextlib
import importlib.util
import inspect
import itertools
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage

from shardlab import torch_private
from shardlab.calls.describe import OPERATORS
from shardlab.calls.tap import tap

PACKAGE = Path(torch_private.__file__).parent
SOURCE = Path(torch_private.__file__).read_text()
NAMES = {name.replace(":", ".") for name in re.findall(r"\b(?:torch|dist)(?:[.:]\w+)+", SOURCE)}
NAMES -= {"torch.profiler._cupti_monitor"} - {*torch_private.LAZY_MODULES}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_each_name_that_we_use_is_still_there(name):
    root, *parts = name.split(".")
    thing = {"torch": torch, "dist": dist}[root]
    for part in parts:
        thing = getattr(thing, part, None) or importlib.import_module(f"{thing.__name__}.{part}")
    assert thing is not None


def test_we_have_a_rule_for_each_communication_operator():
    assert set(torch_private.c10d_operators()) - {"check_for_nan"} <= set(OPERATORS)


def test_no_feature_is_lost():
    tap()
    assert not torch_private.lost


def test_a_storage_knows_when_its_last_tensor_is_gone_and_a_borrower_does_not_count():
    tensor = torch.zeros(4)
    storage, alias = tensor.untyped_storage(), torch_private.borrow(tensor[1:3])
    alias += 1
    assert tensor.tolist() == [0, 1, 1, 0]
    assert torch_private.has_tensors(storage)
    del tensor
    assert not torch_private.has_tensors(storage)


def test_the_flops_that_are_marked_leave_out_attention_on_every_torch():
    x = torch.ones(1, 1, 4, 8, requires_grad=True)
    with torch_private.flop_counter() as counter:
        torch.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
        torch.ones(2, 3) @ torch.ones(3, 5)
    assert counter.get_total_flops() == 2 * 2 * 3 * 5


def test_no_other_module_uses_a_private_name_of_torch():
    private = re.compile(r"\b(?:torch|dist|nn)(?:\.\w+)*\._(?!_)|from torch\S* import _")
    users = [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text())]
    assert users == ["torch_private.py"]


def test_no_other_module_patches_torch():
    patching = re.compile(r"\bmock\b|^\s*(setattr\()?(torch|dist|nn)\.[\w.]+(, | = )", re.MULTILINE)
    users = [path.name for path in PACKAGE.rglob("*.py") if patching.search(path.read_text())]
    assert users == ["torch_private.py"]


def test_a_pipeline_stage_still_has_a_method_for_each_pass():
    assert all(hasattr(PipelineStage, method) for method in torch_private.STAGE_PASSES)


def test_preloading_starts_no_thread_and_imports_nothing_of_the_grader():
    code = (
        "import sys, threading; from shardlab.ranks.server import preload; preload()\n"
        "from shardlab.rehearsal import rehearse; rehearse()  # preload hides its failure\n"
        "print(threading.active_count(), {'nbgrader', 'shardgrade'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 set()\n"


def test_a_layout_that_we_take_as_evident_is_the_one_that_torch_works_out():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Replicate
    from torch.distributed.tensor._sharding_prop import ShardingPropagator

    steps = [
        *(torch.detach, torch.zeros_like, torch.empty_like, torch.sqrt),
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
        pairs.append((torch_private.known_layout(schema), original(propagator, schema), schema))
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
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Partial, Replicate, Shard
    from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
    from torch.distributed.tensor._op_schema import OpSchema, OutputSharding
    from torch.distributed.tensor._sharding_prop import ShardingPropagator
    from torch.distributed.tensor.placement_types import _StridedShard

    def schemas(x, y):
        aten = torch.ops.aten
        for op in aten.detach, aten.empty_like, aten.zeros_like, aten.sqrt:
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
                if (spec := torch_private.known_spec(schema)) is None:
                    declined += 1
                else:
                    evident += 1
                    assert OutputSharding(spec) == original(propagator, schema), schema
    finally:
        dist.destroy_process_group()
    assert min(evident, declined) > 500
