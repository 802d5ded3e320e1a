"""Reads each layer's attention: how wide it is, how far back it looks, or that it has none."""

import re
from typing import Any, NamedTuple

from torch import nn

from shardlab.plan.inputs import PlanError
from shardlab.plan.reading.settings import setting
from shardlab.plan.reading.unsupported import GIVE_A_COUNT

ATTENTION = re.compile(r"att(n|ention|$|\.)(?!.*(norm|ln))", re.IGNORECASE)
OUTPUT = re.compile(r"(^|\.)(o|wo|out|o_proj|out_proj|c_proj|dense|out_lin|attention_out|Wo)$")

# What a config's list of layer types may say. Any other type is refused.
_FULL = {"full_attention", "attention", "global", "hybrid"}
_WINDOWED = {"sliding_attention", "chunked_attention", "hybrid_sliding", "local"}
_NO_SOFTMAX = {"linear_attention", "mamba", "conv", "recurrent", "mlp", "moe"}
_WINDOWS = ("sliding_window", "sliding_window_size", "window_size", "attention_window_size")


class LayerAttention(NamedTuple):
    """`width` is heads × head width, averaged over keys and values. It is 0 without a softmax."""

    width: int
    window: int | None


def read_attention(
    layers: list[nn.Module], linears: list[dict[str, tuple[int, int]]], config: Any, name: str
) -> list[LayerAttention]:
    """`linears` has the (inputs, outputs) of each layer's linear layers, by their paths."""
    found = []
    for layer, own, kind in zip(layers, linears, _layer_types(config, len(layers)), strict=True):
        if kind not in _FULL | _WINDOWED | _NO_SOFTMAX:
            raise PlanError(
                f'{name} has layers of the type "{kind}", which the planner does not model. '
                + GIVE_A_COUNT
            )
        width = 0 if kind in _NO_SOFTMAX else _width(layer, own)
        if not width and kind not in _NO_SOFTMAX and _attention_modules(layer):
            raise PlanError(
                f"The planner cannot find the width of the attention layers of {name}. "
                + GIVE_A_COUNT
            )
        found.append(LayerAttention(width, _window(config, kind, name) if width else None))
    return found


def _layer_types(config: Any, count: int) -> list[str]:
    for key in "layer_types", "attention_layers", "layers_block_type":
        if (kinds := getattr(config, key, None)) and len(kinds) == count:
            everywhere = key == "layers_block_type" and setting(config, *_WINDOWS)
            return ["local" if everywhere and kind in _FULL else kind for kind in kinds]
    # Without a list, a window applies to every layer, as in Mistral.
    return ["local" if setting(config, "sliding_window") else "global"] * count


def _window(config: Any, kind: str, name: str) -> int | None:
    if kind in _FULL:
        return None
    names = ("attention_chunk_size",) if kind == "chunked_attention" else _WINDOWS
    if not (window := setting(config, *names)):
        raise PlanError(f'{name} has layers of the type "{kind}", but no "{names[0]}". Add it.')
    return int(window)


def _attention_modules(layer: nn.Module) -> list[nn.Module]:
    return [module for module in layer.modules() if "Attention" in type(module).__name__]


def _width(layer: nn.Module, linears: dict[str, tuple[int, int]]) -> int:
    """The values are what the output projection takes in. Keys may be wider, as in DeepSeek."""
    outputs = [
        n for path, (n, _) in linears.items() if ATTENTION.search(path) and OUTPUT.search(path)
    ]
    for module in _attention_modules(layer):
        keys = setting(module, "qk_head_dim", "q_head_dim", "head_dim")
        if keys and (values := setting(module, "v_head_dim")):
            return sum(outputs) * (keys + values) // (2 * values)
    return sum(outputs)
