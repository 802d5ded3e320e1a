"""Reads a `Shape` off a torch module, usually one on the meta device."""

import dataclasses
import re
from typing import Any

from torch import nn

from shardlab.model import GPT
from shardlab.plan.inputs import PlanError
from shardlab.plan.reading.attention_layers import ATTENTION, OUTPUT, read_attention
from shardlab.plan.reading.blocks import blocks_of
from shardlab.plan.reading.settings import EXPERTS, experts_per_token, setting
from shardlab.plan.reading.shape import BlockShape, Shape, Split, Weight
from shardlab.plan.reading.unsupported import require_experts_read, require_plain_layers

# The transformers families whose activations the tests measure.
MEASURED_FAMILIES = ("gpt2", "llama", "qwen3", "gemma3_text")
_QUANTISED = (
    "The config describes a quantised model, and the plan ignores that. To plan QLoRA, use "
    "--lora RANK --four-bit."
)


def shape_of(model: nn.Module, name: str) -> Shape:
    config: Any = getattr(model, "config", None)
    # A multimodal model's config has a part that describes its language model.
    text = config.get_text_config() if hasattr(config, "get_text_config") else config
    width = setting(text, "hidden_size", "width")
    heads = setting(text, "num_attention_heads", "heads")
    vocab = setting(text, "vocab_size", "vocab")
    layers = blocks_of(model)
    if not (width and heads and vocab and layers):
        raise PlanError(
            f"{name} is not a transformer over tokens: it lacks a list of blocks, or a config with "
            "a width, heads and a vocabulary. To see its states, give its parameter count instead."
        )
    experts = setting(text, *EXPERTS)
    require_plain_layers(layers, text, name)
    attentions = read_attention(layers, [_linears(layer) for layer in layers], text, name)
    embedding, head, tied = ends_of(model, layers, vocab)
    distinct: dict[Any, BlockShape] = {}
    blocks, is_reached = [], any(weight.trained for weight in embedding)
    for layer, attention in zip(layers, attentions, strict=True):
        block = _block(layer, width, experts)
        require_experts_read(layer, block, name)
        is_reached |= any(weight.trained for weight in block.weights)
        block = dataclasses.replace(
            block, inert=not is_reached, attention_width=attention.width, window=attention.window
        )
        key = block.weights, block.linears, is_reached, attention
        blocks.append(distinct.setdefault(key, block))
    routed = any(block.expert_width for block in blocks)
    softmax = [layer for layer, each in zip(layers, attentions, strict=True) if each.width]
    head_width, kv_heads = _heads(softmax or layers, text, width, heads)
    family = getattr(config, "model_type", type(model).__name__)
    measured = (family in MEASURED_FAMILIES or isinstance(model, GPT)) and not routed
    return Shape(
        name,
        embedding,
        tuple(blocks),
        head,
        width=width,
        heads=heads,
        kv_heads=kv_heads,
        head_width=head_width,
        vocab=vocab,
        context=setting(text, "max_position_embeddings", "context") or None,
        learned_positions=any(
            isinstance(module, nn.Embedding) and re.search("wpe|position", path)
            for path, module in model.named_modules()
        ),
        tied=tied,
        experts=experts if routed else 0,
        experts_per_token=experts_per_token(text, experts, name) if routed else 0,
        rms_norm=any("RMSNorm" in type(module).__name__ for module in layers[0].modules()),
        float_norm=family.startswith("gemma"),
        float_softmax=family != "gpt2" and not isinstance(model, GPT),
        stepwise_gelu=any("NewGELU" in type(module).__name__ for module in layers[0].modules()),
        dropout=bool(setting(text, "resid_pdrop", "hidden_dropout", "hidden_dropout_prob")),
        attention_dropout=bool(setting(text, "attn_pdrop", "attention_dropout")),
        estimate="" if measured else "only dense GPT-2, Llama, Qwen3 and Gemma 3 are checked",
        notes=(_QUANTISED,) * bool(getattr(config, "quantization_config", None))
        + getattr(model, "planner_notes", ()),
    )


def weight_of(parameter: nn.Parameter, split: Split = None, in_attention: bool = False) -> Weight:
    rows = len(parameter) if parameter.ndim else 1
    columns = parameter.numel() // rows
    return Weight(rows, columns, split, in_attention, trained=parameter.requires_grad)


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is stored transposed."""
    return type(module).__name__ == "Conv1D"


def _plain_path(path: str) -> str:
    """peft wraps a layer that it adapts."""
    return path.removesuffix(".base_layer")


def _linears(layer: nn.Module) -> dict[str, tuple[int, int]]:
    """(inputs, outputs) of each linear layer, by its path."""
    sizes = {}
    for path, module in layer.named_modules():
        path = _plain_path(path)
        if "lora_" in path:
            continue
        if isinstance(module, nn.Linear):
            sizes[path] = module.in_features, module.out_features
        elif _is_conv1d(module):
            inputs, outputs = module.get_parameter("weight").shape
            sizes[path] = inputs, outputs
    return sizes


def _closes(path: str, inputs: int, outputs: int, width: int) -> bool:
    """Whether this layer writes to the residual stream, and so is split by its inputs."""
    if ATTENTION.search(path):
        return bool(OUTPUT.search(path))
    return outputs == width and (inputs != width or "down" in path)


def _is_of_experts(path: str, parameter: nn.Parameter, experts: int) -> bool:
    """Whether it holds a tensor of each expert, stacked or, as in DBRX, end to end."""
    is_routed = re.search(r"(?<!shared_)experts\b", path)
    return bool(experts and is_routed and parameter.ndim > 1 and len(parameter) % experts == 0)


def _block(layer: nn.Module, width: int, experts: int) -> BlockShape:
    linears = {  # a router is left whole
        path: sizes
        for path, sizes in _linears(layer).items()
        if not (experts and sizes[1] in (1, experts))
    }
    closing = {path for path, sizes in linears.items() if _closes(path, *sizes, width)}
    weights, opened, closed, adapters = [], 0, 0, 0
    saved_inputs, norms = set(), {}
    for full_name, parameter in layer.named_parameters():
        owner_path, _, leaf = full_name.rpartition(".")
        owner, path = layer.get_submodule(owner_path), _plain_path(owner_path)
        weight = weight_of(parameter, in_attention=bool(ATTENTION.search(path)))
        of_experts = path not in linears and _is_of_experts(path, parameter, experts)
        closes = path.partition(".lora_")[0] in closing  # an adapter goes with its layer
        adapters += weight.rows * ("lora_A" in path)
        if weight.trained and parameter.ndim > 1:
            if weight.in_attention:
                saved_inputs |= set() if closes else {"attention"}
            else:
                saved_inputs |= {"mlp", "down"} if of_experts else {"down" if closes else "mlp"}
        if "Norm" in type(owner).__name__:
            norms[path.rpartition(".")[2]] = weight.trained
        if of_experts:
            each = weight.numel // experts
            weight = Weight(experts, each, "columns", per_expert=True, trained=weight.trained)
        elif path in linears and leaf == "weight":
            by_columns = closes != _is_conv1d(owner)
            weight = dataclasses.replace(weight, split="columns" if by_columns else "rows")
            if not weight.in_attention:
                closed += linears[path][0] if closes else 0
                opened += 0 if closes else linears[path][1]
        elif path in linears and not closes:  # the bias of a column-parallel layer
            weight = dataclasses.replace(weight, split="rows")
        weights.append(weight)
    # An expert's matrices are stacked, (experts, ·, ·), with gate and up side by side if gated.
    sides = sorted(w.columns // width for w in weights if w.per_expert and w.columns >= 8 * width)
    gated = len(sides) > 2 or sides[-1] == 2 * sides[0] if sides else opened == 2 * closed
    return BlockShape(
        tuple(weights),
        closed,
        min(sides, default=0),
        gated,
        tuple(linears.values()),
        row_parallel=tuple(path in closing for path in linears),
        head_norms="q_norm" in norms,
        post_norms="post_feedforward_layernorm" in norms and "input_layernorm" in norms,
        saved_inputs=frozenset(saved_inputs),
        trained_norms=any(norms.values()),
        adapter_width=adapters,
    )


def _heads(layers: list[nn.Module], config: Any, width: int, heads: int) -> tuple[int, int]:
    """The width of a head and the number of key-value heads."""
    head_width, kv_heads = max(1, width // heads), heads
    for layer in layers:
        linears = {path: s for path, s in _linears(layer).items() if ATTENTION.search(path)}
        closing = [sizes[0] for path, sizes in linears.items() if _closes(path, *sizes, width)]
        if len(closing) == 1 and closing[0] >= heads:
            head_width = closing[0] // heads
            keys_and_values = sum(outputs for _, outputs in linears.values()) - width - closing[0]
            kv_heads = min(heads, max(1, keys_and_values // (2 * head_width)))
            break
    stated = setting(config, "num_key_value_heads")
    return head_width, stated or kv_heads


def ends_of(
    model: nn.Module, layers: list[nn.Module], vocab: int
) -> tuple[tuple[Weight, ...], tuple[Weight, ...], Weight | None]:
    """What goes on the first stage, what goes on the last, and what both need."""
    in_blocks = {id(parameter) for layer in layers for parameter in layer.parameters()}
    embedding: dict[int, Weight] = {}
    head: dict[int, Weight] = {}
    tied, past_blocks = None, False
    # Embeddings come first, so that an output layer that is tied to one is seen as the copy.
    for module in sorted(model.modules(), key=lambda each: not isinstance(each, nn.Embedding)):
        for parameter in module.parameters(recurse=False):
            key = id(parameter)
            if key in in_blocks:
                past_blocks = True
            elif key in embedding and isinstance(module, nn.Linear):
                tied = embedding[key]
            elif key not in embedding and key not in head:
                split: Split = "vocabulary" if parameter.shape[:1] == (vocab,) else None
                if isinstance(module, nn.Embedding) and any(w.split for w in embedding.values()):
                    split = None  # a table of positions that happens to be as long
                elif parameter.ndim < 2 and not isinstance(module, nn.Linear):
                    split = None  # a norm that happens to be as wide
                late = past_blocks and not isinstance(module, nn.Embedding)
                (head if late else embedding)[key] = weight_of(parameter, split)
    return tuple(embedding.values()), tuple(head.values()), tied
