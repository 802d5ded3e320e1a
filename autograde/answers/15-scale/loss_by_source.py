# %% right: bincount, and a call for each total
def loss_by_source(losses, tokens, sources, count):
    total = torch.bincount(sources, losses, minlength=count).double()
    seen = torch.bincount(sources, tokens.double(), minlength=count).double()
    dist.all_reduce(total)
    dist.all_reduce(seen)
    return total / seen


# %% right: masks, a reduce to rank 0, and a broadcast of the means
def loss_by_source(losses, tokens, sources, count):
    total = torch.stack([losses[sources == source].sum() for source in range(count)])
    seen = torch.tensor([int(tokens[sources == source].sum()) for source in range(count)])
    dist.reduce(total, 0)
    dist.reduce(seen, 0)
    means = torch.where(seen > 0, total / seen, math.nan)
    dist.broadcast(means, 0)
    return means


# %% wrong: the colleague's function
# loses: loss_by_source_values loss_by_source_bytes loss_by_source_calls
# says: on simulated rank 0 of 1,024, your code made 40 calls
loss_by_source = colleagues_report


# %% wrong: gathers each rank's totals to rank 0, which is cheap on four ranks
# loses: loss_by_source_bytes
# keeps: loss_by_source_values
# says: grows with the number of ranks
# edits: bincount, and a call for each total
# -     dist.all_reduce(total)
# +     parts = [torch.empty_like(total) for _ in range(dist.get_world_size())]
# +     dist.gather(total, parts if dist.get_rank() == 0 else None, 0)
# +     total = torch.stack(parts).sum(0)
# +     dist.broadcast(total, 0)


# %% wrong: a call for each source
# loses: loss_by_source_calls
# keeps: loss_by_source_bytes
# says: however small its tensor is
# edits: bincount, and a call for each total
# -     dist.all_reduce(total)
# +     for source in range(count):
# +         dist.all_reduce(total[source : source + 1])


# %% wrong: a mean of the ranks' means
# loses: loss_by_source_values
# says: count equally
# edits: bincount, and a call for each total
# -     dist.all_reduce(total)
# +     total, seen = (total / seen).nan_to_num(), (seen > 0).double()
# +     dist.all_reduce(total)


# %% wrong: a loss of 0 for a source with no tokens
# loses: loss_by_source_values
# says: should get nan
# edits: bincount, and a call for each total
# -     return total / seen
# +     return total / seen.clamp(min=1)


# %% wrong: no calls in a large world
# loses: loss_by_source_bytes loss_by_source_calls
# says: cannot have brought every rank's losses
# edits: bincount, and a call for each total
# -     dist.all_reduce(total)
# +     if dist.get_world_size() > 8:
# +         return total / seen
# +     dist.all_reduce(total)
