"""Reads a `Shape` off a module that has no config, by watching one forward pass of it."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import torch
from torch import nn

from shardlab import torch_private
from shardlab.plan.inputs import PlanError
from shardlab.plan.reading.blocks import blocks_of
from shardlab.plan.reading.copies import copy_to, example_input
from shardlab.plan.reading.from_module import ends_of, weight_of
from shardlab.plan.reading.shape import BlockShape, Shape, Split

_SEQ = 7  # an unlikely width, so that attention's scores can be told by their shape
_ADAPTER = re.compile(r"\blora_[AB]\.")  # in the name of a LoRA matrix, as peft writes it
_INSTEAD = "To measure such a model at any scale, write its training step and use `simulate`."


@dataclass
class _Linear:
    given: torch.Tensor
    weight: int  # the key of its storage
    inputs: int
    outputs: int
    in_attention: bool = False
    closes: bool = False  # it writes to the residual stream, and so is split by its inputs


@dataclass
class _Pass:
    """What one block did."""

    linears: list[_Linear] = field(default_factory=list)
    heads: int = 0
    is_attending: bool = False
    multiplies_activations: bool = False
    calls: int = 0
    width: int = 0  # of its output

    def add_linear(self, given: torch.Tensor, weight: torch.Tensor) -> None:
        linear = _Linear(given, _key(weight), *weight.shape[-2:])
        if self.is_attending:  # it is the output projection, unless it reads what the queries did
            opening = (each for each in self.linears if each.in_attention and not each.closes)
            linear.in_attention = True
            linear.closes = all(_key(each.given) != _key(given) for each in opening)
            self.is_attending = not linear.closes
        self.linears.append(linear)

    def add_attention(self, heads: int) -> None:
        self.heads += heads
        self.is_attending = True
        for linear in reversed(self.linears):
            if linear.closes:
                break
            linear.in_attention = True


class _Watcher(torch_private.LeanMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._weights = {_key(each) for each in model.parameters() if each.ndim == 2}
        self._adapters = {_key(p) for path, p in model.named_parameters() if _ADAPTER.search(path)}
        self.current = self.outside = _Pass()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if name in ("mm", "addmm", "bmm", "baddbmm") and _key(args[-1]) not in self._adapters:
            if _key(args[-1]) in self._weights:
                self.current.add_linear(*args[-2:])
            else:
                self.current.multiplies_activations = True
        elif "softmax" in name and args[0].shape[-2:] == (_SEQ, _SEQ):
            self.current.add_attention(heads=args[0].numel() // _SEQ**2)
        return func(*args, **(kwargs or {}))


def _key(tensor: torch.Tensor) -> int:
    return torch_private.storage_key(tensor.untyped_storage())


def shape_by_watching(module: nn.Module, name: str) -> Shape:
    model = copy_to(module, "meta").float().train()
    if not (blocks := blocks_of(model)):
        raise PlanError(f"{name} has no linear layers for the planner to split. {_INSTEAD}")
    passes, vocab = _watch(model, blocks, name)
    distinct: dict[Any, BlockShape] = {}
    shapes = [_block(block, seen, name) for block, seen in zip(blocks, passes, strict=True)]
    shapes = [distinct.setdefault((s.weights, s.linears), s) for s in shapes]
    embedding, head, tied = ends_of(model, blocks, vocab)
    width = passes[0].width
    heads, kv_heads, head_width = _heads(passes, width)
    tables = [each.num_embeddings for each in model.modules() if isinstance(each, nn.Embedding)]
    context = tables[1] if len(tables) == 2 and tables[0] == vocab else None
    return Shape(
        name,
        embedding,
        tuple(shapes),
        head,
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        vocab=vocab,
        context=context,
        learned_positions=context is not None,
        tied=tied,
        rms_norm=any("RMSNorm" in type(each).__name__ for each in blocks[0].modules()),
        estimate="it is read as a usual transformer. `trace` counts what its own code keeps",
    )


def _watch(model: nn.Module, blocks: list[nn.Module], name: str) -> tuple[list[_Pass], int]:
    """What each block did, and the width of the model's output."""
    watcher, passes = _Watcher(model), {block: _Pass() for block in blocks}

    def begin(block: nn.Module, _: Any) -> None:
        watcher.current = passes[block]
        passes[block].calls += 1

    def end(block: nn.Module, _: Any, output: Any) -> None:
        watcher.current, passes[block].width = watcher.outside, _last_width(output)

    for block in blocks:
        block.register_forward_pre_hook(begin)
        block.register_forward_hook(end)
    with torch.device("meta"):
        example = example_input(model, 1, _SEQ)
        try:
            with watcher:
                vocab = _last_width(model(example))
        except Exception as error:  # what a user's code does on the meta device is not ours to list
            cause = str(error).strip().partition("\n")[0]
            raise PlanError(
                f"The planner reads {name} by calling it on the meta device with one "
                f"{example.dtype} input of shape {tuple(example.shape)}, and that raised "
                f"{type(error).__name__}: {cause}\n{_INSTEAD}"
            ) from error
    if watcher.outside.heads or len(watcher.outside.linears) > 2:
        raise PlanError(
            f"{name} does much of its work outside the {len(blocks)} block(s) that the planner "
            f"found. Put its layers in one `nn.ModuleList`. {_INSTEAD}"
        )
    if any(seen.calls != 1 for seen in passes.values()):
        raise PlanError(f"{name} does not run each of its blocks exactly once. {_INSTEAD}")
    if any(seen.multiplies_activations and not seen.heads for seen in passes.values()):
        raise PlanError(
            f"{name} multiplies activations together, but not as softmax attention over the second "
            f"dimension of its input does. The input must be (batch, seq). {_INSTEAD}"
        )
    return list(passes.values()), vocab


def _last_width(output: Any) -> int:
    return (output if isinstance(output, torch.Tensor) else output[0]).shape[-1]


def _splittable(seen: _Pass) -> list[_Linear]:
    """Marks where each MLP ends. A layer whose columns nothing adds up again cannot be split."""
    splittable: list[_Linear] = []
    opened: list[_Linear] = []
    for linear, following in zip_longest(seen.linears, seen.linears[1:]):
        if linear.in_attention:
            splittable.append(linear)
            opened.clear()
            continue
        is_last = following is None or following.in_attention
        is_narrowing = linear.inputs != linear.outputs
        linear.closes = bool(opened) and linear.outputs == seen.width and (is_last or is_narrowing)
        opened.append(linear)
        if linear.closes:
            splittable += opened
            opened.clear()
    return splittable


def _block(block: nn.Module, seen: _Pass, name: str) -> BlockShape:
    by_weight = {linear.weight: linear for linear in _splittable(seen)}
    used = Counter(linear.weight for linear in seen.linears)
    weights, last, adapter_width = [], None, 0
    for path, parameter in block.named_parameters():
        if _ADAPTER.search(path):
            adapter_width += len(parameter) * ("lora_A" in path)
        elif parameter.ndim > 1 and used[_key(parameter)] != 1:
            raise PlanError(
                f"{name} does not use its parameter {path} once, as a linear layer's weight, so "
                f"the planner cannot count the work that it does. {_INSTEAD}"
            )
        split: Split = None
        if parameter.ndim > 1 and (last := by_weight.get(_key(parameter))):
            split = "columns" if last.closes else "rows"
        elif last and path.endswith("bias") and parameter.shape == (last.outputs,):
            split, last = (None if last.closes else "rows"), None
        weights.append(weight_of(parameter, split, in_attention=bool(last and last.in_attention)))
    mlp = [each for each in by_weight.values() if not each.in_attention]
    closed = sum(each.inputs for each in mlp if each.closes)
    return BlockShape(
        tuple(weights),
        closed,
        gated=sum(each.outputs for each in mlp if not each.closes) == 2 * closed > 0,
        linears=tuple((each.inputs, each.outputs) for each in seen.linears),
        row_parallel=tuple(each.closes for each in seen.linears),
        adapter_width=adapter_width,
        attention_width=sum(
            each.inputs for each in seen.linears if each.in_attention and each.closes
        ),
    )


def _heads(passes: list[_Pass], width: int) -> tuple[int, int, int]:
    """The heads, the key-value heads, and the width of a head."""
    for seen in passes:
        attention = [linear for linear in seen.linears if linear.in_attention]
        if values := sum(linear.inputs for linear in attention if linear.closes):
            head_width = max(1, values // seen.heads)
            projected = sum(linear.outputs for linear in attention if not linear.closes)
            kv_heads = (projected - values) // (2 * head_width)
            return seen.heads, min(seen.heads, max(1, kv_heads)), head_width
    ways = math.gcd(width, 64)  # without attention, heads only limit the tensor degree
    return ways, ways, width // ways
