"""A model as LoRA trains it: frozen, with two thin matrices beside each linear layer of a block."""

import dataclasses

from shardlab.plan.inputs import PlanError
from shardlab.plan.reading.shape import BlockShape, Shape, Weight

# QLoRA's NF4: 4 bits, an 8-bit scale for every 64 weights, and an fp32 scale for every 256 scales.
FOUR_BIT_BYTES = 1 / 2 + 1 / 64 + 4 / (64 * 256)


def with_lora(shape: Shape, rank: int, packing: float = 1.0) -> Shape:
    """As peft's `target_modules="all-linear"`, which leaves the output layer and experts alone.

    `packing` shrinks the frozen matrices of those same linear layers, as quantising them does.
    """
    if shape.trained_parameters != shape.parameters:
        raise PlanError(f"{shape.name} has frozen parameters already. Plan it without lora.")
    adapted = {block: _adapted(block, rank, packing) for block in shape.kinds_of_block}
    return dataclasses.replace(
        shape,
        name=f"{shape.name} with LoRA of rank {rank}",
        embedding=_frozen(shape.embedding),
        blocks=tuple(adapted[block] for block in shape.blocks),
        head=_frozen(shape.head),
        tied=shape.tied and _frozen((shape.tied,))[0],
    )


def _frozen(weights: tuple[Weight, ...]) -> tuple[Weight, ...]:
    return tuple(dataclasses.replace(weight, trained=False) for weight in weights)


def _adapted(block: BlockShape, rank: int, packing: float) -> BlockShape:
    base = tuple(
        dataclasses.replace(weight, packing=packing)
        if weight.split and not weight.per_expert and weight in block.matrices
        else weight
        for weight in block.weights
    )
    pairs = ((Weight(rank, inputs), Weight(outputs, rank)) for inputs, outputs in block.linears)
    return dataclasses.replace(
        block,
        weights=(*_frozen(base), *(weight for pair in pairs for weight in pair)),
        trained_norms=False,
        adapter_width=rank * len(block.linears),
    )
