"""Refuses the architectures that the planner would otherwise read wrongly."""

import re
from typing import Any

from torch import nn

from shardlab.plan.inputs import PlanError
from shardlab.plan.reading.settings import setting
from shardlab.plan.reading.shape import BlockShape

GIVE_A_COUNT = "To see the memory of its states alone, give its parameter count instead."
# Settings that say how many times the same layers are run.
_REPEATS = re.compile(r".*(loops|loop_\w*(count|passes|iterations)|_cycles|ut_steps|recurrences)")
# Families whose layers do work that their weights and their config do not show.
_FAMILIES = {
    "cpmant": "prepends a prompt of its own to every sequence",
    "diffllama": "has differential attention layers",
    "jetmoe": "has experts inside its attention layers",
    "mllama_text_model": "has layers that attend to an image",
    "prophetnet": "predicts several tokens at once in its layers",
    "reformer": "has attention layers that hash their tokens",
    "trocr": "has layers that attend to an image",
    "whisper": "has layers that attend to audio",
    "xlnet": "has two streams of attention in its layers",
}


def require_plain_layers(layers: list[nn.Module], config: Any, name: str) -> None:
    if reason := _FAMILIES.get(getattr(config, "model_type", "")):
        raise PlanError(f"{name} {reason}, which the planner does not model. {GIVE_A_COUNT}")
    tensors = [id(p) for layer in layers for p in layer.parameters() if p.ndim > 1]
    repeats = (setting(config, key) for key in vars(config) if _REPEATS.fullmatch(key))
    is_short = len(layers) < setting(config, "num_hidden_layers")
    if is_short or len(set(tensors)) < len(tensors) or max(repeats, default=0) > 1:
        raise PlanError(
            f"{name} shares its layers: it runs the same weights several times, which the planner "
            "does not model. For an upper bound, plan a model of equal depth that shares nothing."
        )


def require_experts_read(layer: nn.Module, block: BlockShape, name: str) -> None:
    """Experts that were read as a dense MLP would multiply every token."""
    paths = (path for path, parameter in layer.named_parameters() if parameter.ndim > 1)
    routed = next((p for p in paths if re.search(r"(?<!shared_)experts\b|\brouter", p)), None)
    if routed and not block.expert_width and "altup" not in routed:
        raise PlanError(
            f"{name} has experts ({routed}), and the planner cannot find their number or their "
            f"size. {GIVE_A_COUNT}"
        )
