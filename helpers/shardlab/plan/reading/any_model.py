"""Turns any way of naming a model into its `Shape`. Imports torch only if it has to."""

import numbers
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shardlab.plan.inputs import PlanError, parse_count, whole
from shardlab.plan.reading.config_files import find_config
from shardlab.plan.reading.presets import COURSE_GPT, preset_name
from shardlab.plan.reading.shape import Shape, typical_shape
from shardlab.plan.reading.stored_shapes import stored_shape

if TYPE_CHECKING:
    from torch import nn


def read_model(model: Any) -> Shape:
    """The shape of a model, without downloading its weights or running code that comes with it.

    `model` is a count (`7e9`, "7B"), the path of a config.json or its folder, a model's name,
    a config as a dict, a `GPTConfig`, or a whole, unsharded torch module.
    """
    if isinstance(model, Shape):
        return model
    if (count := stated_count(model)) is not None:
        return typical_shape(count, model.strip() if isinstance(model, str) else "model")
    if shape := _built_in(model):
        return shape
    return shape_by_building(model)


def shape_by_building(model: Any) -> Shape:
    module = meta_model(model)

    from shardlab.plan.reading.blocks import is_read_by_names
    from shardlab.plan.reading.from_forward import shape_by_watching
    from shardlab.plan.reading.from_module import shape_of

    shape = (shape_of if is_read_by_names(module) else shape_by_watching)(module, _name(model))
    if not shape.trained_parameters:
        raise PlanError(f"All of {shape.name} is frozen. Set requires_grad on what should train.")
    return shape


def count_parameters(model: Any) -> int:
    """The parameters of any model that `read_model` takes. Tied ones count once."""
    if isinstance(model, Shape):
        return model.parameters
    if (count := stated_count(model)) is not None:
        return count
    if shape := _built_in(model):
        return shape.parameters
    return sum(parameter.numel() for parameter in meta_model(model).parameters())


def _built_in(model: Any) -> Shape | None:
    """A stored shape, which saves the seconds that importing torch and transformers takes."""
    if not isinstance(model, str) or os.path.exists(os.path.join(model.strip(), "config.json")):
        return None
    return stored_shape(preset_name(model), _name(model))


def stated_count(model: Any) -> int | None:
    """The number, if the model is given as one. A folder called 7B with a config is a folder."""
    if isinstance(model, str) and not os.path.exists(os.path.join(model, "config.json")):
        count: Any = parse_count(model)
    else:
        count = model if isinstance(model, numbers.Real) else None
    return None if count is None else whole("The parameter count", count, 10**14)


def meta_model(model: Any) -> "nn.Module":
    """The module itself, or one built on the meta device."""
    is_course_gpt = isinstance(model, str) and preset_name(model) == COURSE_GPT
    if isinstance(model, str | os.PathLike | Mapping) and not is_course_gpt:
        config = dict(model) if isinstance(model, Mapping) else find_config(model)

        from shardlab.plan.reading.building import build

        return build(config, _name(model))

    import torch

    from shardlab.model import GPT, GPTConfig

    if isinstance(model, torch.nn.Module):
        return model
    if is_course_gpt or isinstance(model, GPTConfig):
        with torch.device("meta"):
            return GPT(None if is_course_gpt else model)
    if hasattr(model, "model_type") and hasattr(model, "to_dict"):  # a transformers config
        return meta_model(model.to_dict())
    raise PlanError(
        f"Cannot read a model from a {type(model).__name__}. Give a parameter count, a name, "
        "the path of a config.json, a GPTConfig or a torch module."
    )


def without_weights(model: Any) -> Any:
    """The same model, in a form that is quick to send to another process."""
    if isinstance(model, str | os.PathLike | Mapping):
        return model

    from shardlab.plan.reading.copies import copy_to

    return copy_to(meta_model(model), "meta")


def _name(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return str(model).strip()
    return (
        "the config" if isinstance(model, Mapping) else type(model).__name__.removesuffix("Config")
    )
