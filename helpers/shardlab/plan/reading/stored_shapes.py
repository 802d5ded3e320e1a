"""The shapes of the built-in models, as they were read from transformers.

After a change to `presets.py` or to how models are read, run scripts/store_shapes.py.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

from shardlab.plan.reading.shape import BlockShape, Shape, Weight

PATH = Path(__file__).with_name("stored_shapes.json")


def stored_shape(key: str, name: str) -> Shape | None:
    if not (data := json.loads(PATH.read_text(encoding="utf-8")).get(key)):
        return None
    kinds = [_block(block) for block in data.pop("kinds_of_block")]
    restored = {
        "name": name,
        "blocks": tuple(kinds[kind] for kind in data["blocks"]),
        "embedding": _weights(data["embedding"]),
        "head": _weights(data["head"]),
        "tied": data["tied"] and Weight(*data["tied"]),
        "notes": tuple(data["notes"]),
    }
    return Shape(**data | restored)


def _weights(rows: list[list[Any]]) -> tuple[Weight, ...]:
    return tuple(Weight(*row) for row in rows)


def _block(data: dict[str, Any]) -> BlockShape:
    restored: dict[str, Any] = {
        "weights": _weights(data["weights"]),
        "linears": tuple(map(tuple, data["linears"])),
        "row_parallel": tuple(data["row_parallel"]),
        "saved_inputs": frozenset(data["saved_inputs"]),
    }
    return BlockShape(**data | restored)


def as_json(shape: Shape) -> str:
    """Each kind of block is written once, and `blocks` lists which kind each layer is."""

    def plain(value: Any) -> Any:
        if isinstance(value, Weight):
            return dataclasses.astuple(value)
        return sorted(value) if isinstance(value, frozenset) else _fields(value)

    kinds = shape.kinds_of_block
    data = _fields(shape) | {
        "kinds_of_block": kinds,
        "blocks": list(map(kinds.index, shape.blocks)),
    }
    return json.dumps(data, default=plain)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
