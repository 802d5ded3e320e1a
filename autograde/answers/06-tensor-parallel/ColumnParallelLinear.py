# %% right: indexing, and a hook on the input
class ColumnParallelLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        rows = torch.arange(linear.out_features).tensor_split(dist.get_world_size())[
            dist.get_rank()
        ]
        self.weight = nn.Parameter(linear.weight.data[rows])
        self.bias = None if linear.bias is None else nn.Parameter(linear.bias.data[rows])

    def forward(self, x):
        x = x.view_as(x)
        if x.requires_grad:
            x.register_hook(summed)
        y = x @ self.weight.T
        return y if self.bias is None else y + self.bias


# %% right: one function that overlaps the all-reduce with the weight's gradient
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        x_grad = grad @ weight
        work = dist.all_reduce(x_grad, async_op=True)
        weight_grad = grad.reshape(-1, len(weight)).T @ x.reshape(-1, x.shape[-1])
        work.wait()
        return x_grad, weight_grad


class ColumnParallelLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        n, rank = dist.get_world_size(), dist.get_rank()
        self.weight = nn.Parameter(linear.weight.data.tensor_split(n)[rank].clone())
        self.bias = None
        if linear.bias is not None:
            self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].clone())

    def forward(self, x):
        return Product.apply(x, self.weight) + (0 if self.bias is None else self.bias)


# %% wrong: contiguous, which leaves a slice of rows a view
# loses: column_memory
# says: stays alive
class ColumnParallelLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        n, rank = dist.get_world_size(), dist.get_rank()
        self.weight = nn.Parameter(linear.weight.data.tensor_split(n)[rank].contiguous())
        self.bias = None
        if linear.bias is not None:
            self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].contiguous())

    def forward(self, x):
        return F.linear(EnterSplit.apply(x), self.weight, self.bias)


# %% wrong: the input's gradient is left partial
# loses: column_values column_traffic
# keeps: column_visible
# says: Which ranks contribute to the input's gradient
class ColumnParallelLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        n, rank = dist.get_world_size(), dist.get_rank()
        self.weight = nn.Parameter(linear.weight.data.tensor_split(n)[rank].clone())
        self.bias = None
        if linear.bias is not None:
            self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].clone())

    def forward(self, x):
        return F.linear(x, self.weight, self.bias)


# %% wrong: the input's gradient is averaged
# loses: column_values
# says: the input's gradient
# edits: the input's gradient is left partial
# -         return F.linear(x, self.weight, self.bias)
# +         n = dist.get_world_size()
# +         x = x / n + (x - x / n).detach()
# +         return F.linear(EnterSplit.apply(x), self.weight, self.bias)


# %% wrong: chunk for tensor_split
# loses: column_values
# says: `weight` should be
# edits: contiguous, which leaves a slice of rows a view
# -         self.weight = nn.Parameter(linear.weight.data.tensor_split(n)[rank].contiguous())
# +         self.weight = nn.Parameter(linear.weight.data.chunk(n)[rank].clone())
# ...
# -             self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].contiguous())
# +             self.bias = nn.Parameter(linear.bias.data.chunk(n)[rank].clone())


# %% wrong: three all-reduces of pieces of the gradient
# loses: column_traffic
# says: should make 1 all-reduce
# edits: the input's gradient is left partial
# -         return F.linear(x, self.weight, self.bias)
# +         return F.linear(
# +             torch.cat([EnterSplit.apply(t) for t in x.tensor_split(3, -1)], -1),
# +             self.weight,
# +             self.bias,
# +         )


# %% wrong: the weight's gradient is summed as in data parallel
# loses: column_values
# says: the gradient of `weight`
# edits: the input's gradient is left partial
# -         return F.linear(x, self.weight, self.bias)
# +         return F.linear(EnterSplit.apply(x), EnterSplit.apply(self.weight), self.bias)


# %% wrong: DTensor does it
# loses: column_visible
# says: Write this part yourself
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module


def ColumnParallelLinear(linear):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return parallelize_module(linear, mesh, ColwiseParallel())


# %% wrong: only the bias is left a view (blind)
# loses: column_memory
# says: stays alive
# edits: contiguous, which leaves a slice of rows a view
# -         self.weight = nn.Parameter(linear.weight.data.tensor_split(n)[rank].contiguous())
# +         self.weight = nn.Parameter(linear.weight.detach().tensor_split(n)[rank].clone())
# ...
# -             self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].contiguous())
# +             self.bias = nn.Parameter(linear.bias.detach().tensor_split(n)[rank])


# %% wrong: takes the input to have two dimensions (blind)
# loses: column_values
# says: the output should be a float64 tensor of shape (2, 3, 3)
class ColumnParallelLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        n, rank = dist.get_world_size(), dist.get_rank()
        self.weight = nn.Parameter(linear.weight.detach().tensor_split(n)[rank].clone())
        self.bias = None
        if linear.bias is not None:
            self.bias = nn.Parameter(linear.bias.detach().tensor_split(n)[rank].clone())

    def forward(self, x):
        return F.linear(EnterSplit.apply(x).flatten(0, -2), self.weight, self.bias)


# %% wrong: keeps the whole weight in NumPy
# loses: column_memory
# says: stays alive
# edits: contiguous, which leaves a slice of rows a view
# -         self.weight = nn.Parameter(linear.weight.data.tensor_split(n)[rank].contiguous())
# +         self.whole = linear.weight.detach().numpy().copy()
# +         self.weight = nn.Parameter(torch.tensor(self.whole).tensor_split(n)[rank].clone())
# ...
# -             self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].contiguous())
# +             self.bias = nn.Parameter(linear.bias.data.tensor_split(n)[rank].clone())


# %% wrong: the checks cut the slices
# loses: column_visible
# says: part of the checks
class ColumnParallelLinear(nn.Module):
    def __init__(self, linear):
        from shardlab.checks.references import own_slice

        super().__init__()
        self.weight = nn.Parameter(own_slice(linear.weight, 0))
        self.bias = None if linear.bias is None else nn.Parameter(own_slice(linear.bias, 0))

    def forward(self, x):
        return F.linear(EnterSplit.apply(x), self.weight, self.bias)
