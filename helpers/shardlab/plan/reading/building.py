"""Builds the model that a config describes, with transformers' own code and no weights."""

import contextlib
import copy
import itertools
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from shardlab.plan.inputs import PlanError, did_you_mean, whole
from shardlab.plan.reading.settings import EXPERTS, EXPERTS_PER_TOKEN, setting

# The sizes that decide a plan, under transformers' standard names, and the most that makes sense.
_SIZES = {
    "vocab_size": 10**8,
    "hidden_size": 10**6,
    "intermediate_size": 10**7,
    "num_hidden_layers": 2_000,
    "num_attention_heads": 10**5,
    "num_key_value_heads": 10**5,
    "num_local_experts": 10**5,
    "num_experts_per_tok": 10**5,
    "max_position_embeddings": 10**9,
}
# The same limits, for the names that other families give to a depth or to their experts.
_OTHER_SIZES = {r"(.*_)?(layers?|blocks|depth)": 2_000, r"(n|num)_.*experts": 10**5}
_DEEPEST = 16  # objects within objects
_MOST_TENSORS = 100_000
# What older programs called a size. transformers would ignore it, and take its own default.
_OLDER_NAMES = {
    "num_key_value_heads": ("n_kv_heads", "n_kv_head", "num_kv_heads", "n_head_kv", "kv_n_heads"),
    "max_position_embeddings": ("n_ctx", "n_positions", "max_seq_len", "max_sequence_length"),
    "intermediate_size": ("ffn_dim", "ffn_hidden_size", "hidden_dim", "n_inner", "d_ff"),
    "num_local_experts": ("num_experts", "n_experts"),
}
_REQUIRED = list(_SIZES)[:5]
# Only transformers writes these, so a config that has one comes from a model that it built.
_SIGNS_OF_SAVING = ("architectures", "transformers_version")
# These choose code or kernels to load, and change no shape.
_IGNORED = ("auto_map", "quantization_config", "attn_implementation", "_attn_implementation")


def build(stated: dict[str, Any], name: str) -> nn.Module:
    """The model on the meta device. Code that comes with a model is never run."""
    _check_limits(stated, name)
    kind, quantisation = _config_class(stated, name), stated.get("quantization_config")
    with _quietly():
        stated = _checked(_with_floats(stated), kind, name)
        try:
            config = kind.from_dict(copy.deepcopy(stated))
            notes = _check_defaults(config, stated, name)
            with torch.device("meta"), _counting_tensors(name):
                model = _model(config)
            model.planner_notes = notes
            if stated.get("tie_word_embeddings") is False:
                _untie(model)
            if quantisation:
                model.config.quantization_config = quantisation
            return model
        except PlanError:
            raise
        except Exception as error:  # each architecture fails in a way of its own
            cause = " ".join(str(error).split())
            raise PlanError(
                f"transformers cannot build a {kind.model_type} model from {name} "
                f"({type(error).__name__}: {cause}). Compare it with the model's original config."
            ) from None


def _check_limits(value: Any, name: str, key: str = "", depth: int = 0) -> None:
    """At every depth, and before anything is built: a config decides how long that takes."""
    if depth > _DEEPEST:
        raise PlanError(f"{name} is nested over {_DEEPEST} deep, so it is not a model's config.")
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            _check_limits(inner, name, str(inner_key), depth + 1)
    elif isinstance(value, list):
        for inner in value:
            _check_limits(inner, name, key, depth + 1)
    elif isinstance(value := _typed(value, None, True), int) and abs(value) > 2_000:
        others = (most for like, most in _OTHER_SIZES.items() if re.fullmatch(like, key))
        if most := _SIZES.get(key) or next(others, None):
            whole(f'"{key}" in {name}', value, most)
        elif abs(value) > sys.float_info.max:
            raise PlanError(f'"{key}" in {name} has hundreds of digits. Correct it.')


def _with_floats(value: Any) -> Any:
    """JSON has no infinity, so transformers saves one as {"__float__": "Infinity"}."""
    if isinstance(value, list):
        return [_with_floats(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"__float__"} and value["__float__"] in ("Infinity", "-Infinity", "NaN"):
        return float(value["__float__"])
    return {key: _with_floats(inner) for key, inner in value.items()}


def _counting_tensors(name: str) -> Any:
    """A last limit, for sizes under names that we do not know."""
    counts = itertools.count(1)

    def count(*_: Any) -> None:
        if next(counts) > _MOST_TENSORS:
            raise PlanError(
                f"{name} has over {_MOST_TENSORS:,} tensors, which is the planner's limit."
            )

    return register_module_parameter_registration_hook(count)


def _untie(model: Any) -> None:
    """transformers' T5 ties its output layer whatever the config says, until weights are loaded."""
    output = model.get_output_embeddings()
    if output is not None and output.weight is model.get_input_embeddings().weight:
        output.weight = nn.Parameter(torch.empty_like(output.weight))


def _config_class(stated: dict[str, Any], name: str) -> Any:
    family = stated.get("model_type")
    if not isinstance(family, str):
        adapter = stated.get("base_model_name_or_path")
        fix = f"It describes an adapter: plan {adapter} instead." if adapter else ""
        raise PlanError(
            f'{name} has no "model_type", so it is not a model\'s config.json. '
            + (fix or 'Give that file, or add the family, as in "model_type": "llama".')
        )
    if (plain := family.strip()) in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[plain]
    if "auto_map" in stated:
        raise PlanError(
            f"{name} is a {family!r} model, which needs code from its own repository, and the "
            "planner never runs that. Give its parameter count instead, such as 7B."
        )
    raise PlanError(
        f"{name} has model_type {family!r}, which transformers {transformers.__version__} does not "
        f"know.{did_you_mean(family, transformers.CONFIG_MAPPING.keys())} "
        "Upgrade transformers, or give the parameter count instead, such as 7B."
    )


def _checked(stated: dict[str, Any], kind: Any, name: str) -> dict[str, Any]:
    """The config with each value in the type that transformers expects, and its sizes sensible."""
    aliases = kind.attribute_map
    limits = _SIZES | {aliases[key]: most for key, most in _SIZES.items() if key in aliases}
    checked = {}
    for key, value in stated.items():
        if key in _IGNORED:
            continue
        checked[key] = value = _typed(value, getattr(kind, key, None), _is_size(key, limits))
        if key in limits and value is not None and not isinstance(value, list):
            is_optional = key not in _REQUIRED and key in _SIZES and "head" not in key
            if not (is_optional and value in (0, -1)):  # as some configs say "none"
                whole(f'"{key}" in {name}', value, limits[key])
    return checked | {"model_type": kind.model_type}


def _is_size(key: str, limits: dict[str, int]) -> bool:
    return key in limits or bool(re.search(r"^(n|num)_|_(size|dim|window|rank)$", key))


def _typed(value: Any, default: Any, is_size: bool) -> Any:
    """Undoes what other programs do to JSON: 4096.0 or "4096" for 4096, and 0 for 0.0."""
    if was_text := isinstance(value, str) and not isinstance(default, str):
        if value.strip().lower() in ("true", "false"):
            return value.strip().lower() == "true"
        if re.fullmatch(r"\s*-?\d+(\.\d+)?([eE][-+]?\d+)?\s*", value):
            value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if isinstance(default, bool) and value in (0, 1):
        return bool(value)
    if isinstance(default, float) and not is_size:
        return float(value)
    is_count = is_size or isinstance(default, int) or was_text
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value


def _check_defaults(
    config: Any, stated: dict[str, Any], name: str, trusted: bool = False
) -> tuple[str, ...]:
    """transformers silently fills in a missing size, usually with that of some other model.

    When it saves a multimodal model, though, it may leave out the language model's sizes that equal
    the defaults. Such a part is `trusted`, and the result has a note that lists what was filled in.
    """
    filled = {}
    for standard in (*_REQUIRED, *EXPERTS, *EXPERTS_PER_TOKEN):
        key = config.attribute_map.get(standard, standard)
        default = getattr(type(config), key, None)
        spellings = {key, *(alias for alias, real in config.attribute_map.items() if real == key)}
        is_used = isinstance(default, int) and default and setting(config, key) == default
        if is_used and spellings.isdisjoint(stated):
            filled[key] = f'"{key}" = {default:,}'
            if not trusted:
                raise PlanError(
                    f'{name} does not give "{key}", and transformers would assume {default:,}. '
                    "Add it to the config."
                )
    listed = ", ".join(filled.values())
    notes = (f"These sizes are transformers' defaults, not the config's: {listed}.",) * bool(filled)
    _refuse_older_names(config, stated, name)
    text = config.get_text_config()
    for key, inner in stated.items():
        if isinstance(inner, dict) and getattr(config, key, None) is text:
            is_saved = any(stated.get(sign) for sign in _SIGNS_OF_SAVING)
            notes += _check_defaults(text, inner, f'"{key}" in {name}', is_saved)
    heads, kv_heads = setting(config, "num_attention_heads"), setting(config, "num_key_value_heads")
    if kv_heads and heads % kv_heads:
        raise PlanError(
            f"In {name}, {heads} attention heads cannot share {kv_heads} key-value heads evenly. "
            'Check "num_attention_heads" and "num_key_value_heads".'
        )
    return notes


def _refuse_older_names(config: Any, stated: dict[str, Any], name: str) -> None:
    for standard, older_names in _OLDER_NAMES.items():
        key, used = config.attribute_map.get(standard, standard), setting(config, standard)
        if not used or key in stated or standard in stated:
            continue
        for older in older_names:
            if not hasattr(type(config), older) and stated.get(older) not in (None, used):
                raise PlanError(
                    f'{name} gives "{older}", which transformers ignores here, and it would '
                    f'assume {used:,}. Rename it to "{key}".'
                )


def _model(config: Any) -> Any:
    """The class that the config names, or else the family's language model."""
    for architecture in config.architectures or ():
        named: Any = getattr(transformers, architecture, None)
        if getattr(named, "config_class", None) is type(config):
            return named(config)
    mappings = [
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.MODEL_MAPPING,
    ]
    found: Any = next(mapping[type(config)] for mapping in mappings if type(config) in mapping)
    found = found[0] if isinstance(found, tuple) else found
    text = config.get_text_config()  # Llama 4's language model takes only its own part
    return found(text if found.config_class is type(text) else config)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """transformers' warnings are about generating text and loading weights."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        transformers.logging.set_verbosity(level)
