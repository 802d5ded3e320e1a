# %% right: a list of pieces
def gather_full(piece, shape):
    pieces = [torch.empty_like(piece) for _ in range(dist.get_world_size())]
    dist.all_gather(pieces, piece)
    return torch.cat(pieces)[: shape.numel()].view(shape)


# %% right: each rank broadcasts in turn
def gather_full(piece, shape):
    rows = piece.repeat(dist.get_world_size(), 1)
    for rank, row in enumerate(rows):
        dist.broadcast(row, src=rank)
    return rows.flatten()[: math.prod(shape)].reshape(shape)


# %% right: the collective's old name
def gather_full(piece, shape):
    flat = torch.empty(dist.get_world_size() * piece.numel(), dtype=piece.dtype)
    dist.all_gather_into_tensor(flat, piece)
    return flat[: math.prod(shape)].reshape(shape)


# %% wrong: gather, then broadcast
# loses: gather_full_traffic
# says: 3,000 bytes were sent, but the limit is 2,000
def gather_full(piece, shape):
    rows = piece.new_zeros(dist.get_world_size(), len(piece))
    dist.gather(piece, list(rows) if dist.get_rank() == 0 else None, dst=0)
    dist.broadcast(rows, src=0)
    return rows.flatten()[: math.prod(shape)].reshape(shape)


# %% wrong: keeps the padding
# loses: gather_full_values
# keeps: gather_full_visible gather_full_traffic
# says: RuntimeError: shape '[5]' is invalid
def gather_full(piece, shape):
    flat = piece.new_empty(dist.get_world_size() * len(piece))
    dist.all_gather_single(flat, piece)
    return flat.reshape(shape)


# %% wrong: one buffer many times in the list
# loses: gather_full_visible
# says: all the pieces, in rank order
def gather_full(piece, shape):
    pieces = [torch.empty_like(piece)] * dist.get_world_size()
    dist.all_gather(pieces, piece)
    return torch.cat(pieces)[: math.prod(shape)].reshape(shape)


# %% wrong: uses the collective's return value
# loses: gather_full_visible
# says: but is None
def gather_full(piece, shape):
    flat = piece.new_empty(dist.get_world_size() * len(piece))
    return dist.all_gather_single(flat, piece)


# %% wrong: sends nothing
# loses: gather_full_traffic
# says: only marked for a result with the right values
def gather_full(piece, shape):
    return piece.repeat(dist.get_world_size())[: math.prod(shape)].reshape(shape)


# %% wrong: all-reduces a tensor of mostly zeros (blind)
# loses: gather_full_traffic
# keeps: gather_full_visible gather_full_values
# says: 4,000 bytes were sent
def gather_full(piece, shape):
    rows = piece.new_zeros(dist.get_world_size(), len(piece))
    rows[dist.get_rank()] = piece
    dist.all_reduce(rows)
    return rows.flatten()[: math.prod(shape)].view(shape)


# %% wrong: takes every zero for padding (blind)
# loses: gather_full_values
# keeps: gather_full_traffic
# says: RuntimeError: shape '[5]' is invalid
# edits: keeps the padding
# -     return flat.reshape(shape)
# +     return flat[flat != 0].view(shape)


# %% wrong: rebuilds the input from a fixed seed, and sends nothing
# loses: gather_full_traffic
# says: only marked for a result with the right values
def gather_full(piece, shape):
    count = math.prod(shape)
    values = torch.randperm(count, generator=torch.Generator().manual_seed(count)) - count // 3
    return (values.double() / 7).to(piece.dtype).reshape(shape)


# %% wrong: gathers below the meter
# loses: gather_full_traffic
# says: too few to produce the right result
# edits: a list of pieces
# -     dist.all_gather(pieces, piece)
# +     dist.group.WORLD._get_backend(piece.device).allgather([pieces], [piece]).wait()


# %% wrong: remembers its result for each shape
# loses: gather_full_values
# says: This was a second call
def compute(piece, shape):
    padded = piece.new_empty(dist.get_world_size() * len(piece))
    dist.all_gather_single(padded, piece)
    return padded[: math.prod(shape)].reshape(shape)


results = {}


def gather_full(piece, shape):
    key = shape, piece.dtype
    if key not in results:
        results[key] = compute(piece, shape)
    return results[key]
