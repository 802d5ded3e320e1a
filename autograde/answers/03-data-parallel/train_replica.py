# %% right: no DDP, with every Nth example and the loss sent beside the gradients
def train_replica(model, batches, loss_fn, lr):
    me, n = dist.get_rank(), dist.get_world_size()
    params, curve = list(model.parameters()), []
    for x, y in batches:
        value = loss_fn(model(x[me::n]), y[me::n]) / n
        grads = torch.autograd.grad(value, params)
        flat = torch.cat([value.detach().view(1), *(g.flatten() for g in grads)])
        dist.all_reduce(flat)
        curve.append(flat[0])
        for p, g in zip(params, flat[1:].split([p.numel() for p in params]), strict=True):
            p.data -= lr * g.view_as(p)
    return curve


# %% right: the given program, mended with the older name of the option
def train_replica(model, batches, loss_fn, lr):
    ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=lr)
    rank, size, losses = dist.get_rank(), dist.get_world_size(), []
    for inputs, targets in batches:
        share = len(inputs) // size
        mine = slice(rank * share, (rank + 1) * share)
        loss = loss_fn(ddp(inputs[mine]), targets[mine])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach().clone())
        losses.append(total.item() / size)
    return losses


# %% wrong: the slices still overlap
# loses: train_replica_weights
# keeps: train_replica_losses train_replica_traffic
# says: each example of a batch exactly once
# edits: the given program, mended with the older name of the option
# -     ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
# +     ddp = nn.parallel.DistributedDataParallel(model, forward_sync_buffers=False)
# ...
# -         mine = slice(rank * share, (rank + 1) * share)
# +         mine = slice(rank, rank + share)


# %% wrong: the given program
# loses: train_replica_weights train_replica_losses train_replica_traffic
# says: the other ranks already have
def train_replica(model, batches, loss_fn, lr):
    return given_train_replica(model, batches, loss_fn, lr)


# %% wrong: still broadcasts the buffers
# loses: train_replica_traffic
# keeps: train_replica_weights train_replica_losses
# says: the other ranks already have
# edits: the given program, mended with the older name of the option
# -     ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
# +     ddp = nn.parallel.DistributedDataParallel(model)


# %% wrong: still reports the rank's own loss
# loses: train_replica_losses
# keeps: train_replica_weights train_replica_traffic
# says: Which examples does one rank's loss cover
# edits: the given program, mended with the older name of the option
# -     ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
# +     ddp = nn.parallel.DistributedDataParallel(model, forward_sync_buffers=False)
# ...
# -         dist.all_reduce(total := loss.detach().clone())
# -         losses.append(total.item() / size)
# +         losses.append(loss.item())


# %% wrong: reports the sum of the losses
# loses: train_replica_losses
# says: Which examples does one rank's loss cover
# edits: the given program, mended with the older name of the option
# -     ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
# +     ddp = nn.parallel.DistributedDataParallel(model, forward_sync_buffers=False)
# ...
# -         losses.append(total.item() / size)
# +         losses.append(total.item())


# %% wrong: every rank trains on the whole batch
# loses: train_replica_weights train_replica_losses train_replica_traffic
# says: Which examples of each batch
def train_replica(model, batches, loss_fn, lr):
    ddp = nn.parallel.DistributedDataParallel(model, forward_sync_buffers=False)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=lr)
    size, losses = dist.get_world_size(), []
    for inputs, targets in batches:
        loss = loss_fn(ddp(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach().clone())
        losses.append(total.item() / size)
    return losses


# %% wrong: drops DDP along with its traffic
# loses: train_replica_traffic
# says: too few to produce the right result
# edits: the given program, mended with the older name of the option
# -     ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
# +     ddp = model


# %% wrong: never clears the gradients
# loses: train_replica_weights
# keeps: train_replica_losses
# says: start with cleared gradients
# edits: the given program, mended with the older name of the option
# -     ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
# +     ddp = nn.parallel.DistributedDataParallel(model, forward_sync_buffers=False)
# ...
# -         optimizer.zero_grad()
