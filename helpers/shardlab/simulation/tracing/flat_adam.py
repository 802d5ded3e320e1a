"""ZeRO stages 0 to 2 on flat buffers, of which torch has no implementation with even shards."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import nn


class FlatBucket:
    """Parameters that are laid end to end, and that the same ranks have copies of."""

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        group: dist.ProcessGroup,
        zero: int,
        gradient_dtype: torch.dtype,
        optimizer_dtype: torch.dtype = torch.float32,
    ) -> None:
        self.parameters, self.group, self.zero = parameters, group, zero
        sizes = [parameter.numel() for parameter in parameters]
        ways = group.size() if zero else 1
        shard = -(-sum(sizes) // ways)
        self.sizes = [*sizes, shard * ways - sum(sizes)]
        self.own = slice(group.rank() * shard, (group.rank() + 1) * shard) if zero else slice(None)
        self.weights = parameters[0].new_zeros(shard * ways)
        self.gradients = torch.zeros(shard if zero == 2 else shard * ways, dtype=gradient_dtype)
        for parameter, place in zip(parameters, self.weights.split(self.sizes), strict=False):
            parameter.data = place.view_as(parameter).copy_(parameter.detach())
            parameter.register_post_accumulate_grad_hook(self._take)
        self.master = self.weights[self.own].to(optimizer_dtype)  # a copy only if the dtypes differ
        self.is_flat_to_adam = zero > 0 or optimizer_dtype != self.weights.dtype

    def gradient_of(self, parameter: torch.Tensor) -> torch.Tensor:
        index = [id(each) for each in self.parameters].index(id(parameter))
        return self.gradients.split(self.sizes)[index].view_as(parameter)

    @torch.no_grad()
    def _take(self, parameter: torch.Tensor) -> None:
        if self.zero < 2:
            assert parameter.grad is not None
            self.gradient_of(parameter).add_(parameter.grad)
            parameter.grad = None
        elif all(each.grad is not None for each in self.parameters):
            flat = self.gradients.new_zeros(len(self.weights))
            for each, place in zip(self.parameters, flat.split(self.sizes), strict=False):
                assert each.grad is not None
                place.copy_(each.grad.flatten())
                each.grad = None
            part = torch.empty_like(self.gradients)
            dist.reduce_scatter_single(part, flat, group=self.group)
            self.gradients += part


class FlatAdam:
    def __init__(self, buckets: Sequence[FlatBucket], replicas: int, lr: float = 1e-3) -> None:
        self.buckets, self.replicas = buckets, replicas
        self.adams = [
            torch.optim.Adam([b.master] if b.is_flat_to_adam else b.parameters, lr, fused=True)
            for b in buckets
        ]

    @torch.no_grad()
    def step(self) -> None:
        for bucket, adam in zip(self.buckets, self.adams, strict=True):
            gradients = bucket.gradients.div_(self.replicas)
            if bucket.zero == 0:
                dist.all_reduce(gradients, group=bucket.group)
            elif bucket.zero == 1:
                gradients = gradients[bucket.own]
                dist.reduce_scatter_single(gradients, bucket.gradients, group=bucket.group)
            if bucket.is_flat_to_adam:
                bucket.master.grad = gradients.to(bucket.master.dtype)
            else:
                for parameter in bucket.parameters:
                    parameter.grad = bucket.gradient_of(parameter)
            adam.step()
            adam.zero_grad()
            own = bucket.weights[bucket.own].copy_(bucket.master)
            if bucket.zero:
                dist.all_gather_single(bucket.weights, own, group=bucket.group)

    def zero_grad(self) -> None:
        for bucket in self.buckets:
            bucket.gradients.zero_()
