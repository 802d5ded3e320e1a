# %% right: the colleague's program, with each fault mended
def start_training(job, weights):
    with torch.device("meta"):
        model = GPT(job.config).to(job.dtype)
    shape = (job.ranks // job.node, job.node)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))
    columns = "attention.query", "attention.key", "attention.value", "mlp.up"
    plan = {f"blocks.*.{name}": ColwiseParallel() for name in columns}
    plan |= {f"blocks.*.{name}": RowwiseParallel() for name in ("attention.out", "mlp.down")}
    plan["tokens"] = RowwiseParallel(input_layouts=Replicate())
    plan["head"] = ColwiseParallel(use_local_output=False)
    parallelize_module(model, mesh["tensor"], plan)
    policy = MixedPrecisionPolicy(param_dtype=job.compute_dtype, reduce_dtype=job.dtype)
    for unit in [model.tokens, *model.blocks, model.head, model]:
        fully_shard(unit, mesh=mesh["data"], mp_policy=policy, reshard_after_forward=False)
    model.to_empty(device="cpu")
    with torch.no_grad():
        for name, p in model.named_parameters():
            p.copy_(distribute_tensor(weights[name], p.device_mesh, p.placements))

    def step(inputs, targets):
        rows = range(mesh["data"].get_local_rank(), job.batch, mesh["data"].size())
        for row in rows:
            model.set_requires_gradient_sync(row == rows[-1])
            model.set_reshard_after_backward(row == rows[-1])
            logits = model(inputs[row : row + 1]).to(job.dtype)
            with loss_parallel():
                (next_token_loss(logits, targets[row : row + 1]) / len(rows)).backward()

    return model, step


# %% right: built block by block, with recomputation and a loss by hand
from functools import partial

from torch.utils.checkpoint import checkpoint


def start_training(job, weights):
    shape = (job.ranks // job.node, job.node)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))
    with torch.device("meta"):
        model = GPT(job.config).to(job.dtype)
    in_block = {f"attention.{name}": ColwiseParallel() for name in ("query", "key", "value")}
    in_block |= {"attention.out": RowwiseParallel()}
    in_block |= {"mlp.up": ColwiseParallel(), "mlp.down": RowwiseParallel()}
    plans = {f"blocks.{number}": in_block for number in range(job.config.layers)}
    plans |= {"tokens": RowwiseParallel(input_layouts=Replicate()), "head": ColwiseParallel()}
    for prefix in "positions", "norm", *plans:
        part = model.get_submodule(prefix).to_empty(device="cpu")
        part.load_state_dict({name: weights[f"{prefix}.{name}"] for name in part.state_dict()})
        if prefix in plans:
            parallelize_module(part, mesh["tensor"], plans[prefix], src_data_rank=None)
    for block in model.blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    policy = MixedPrecisionPolicy(param_dtype=job.compute_dtype, reduce_dtype=job.dtype)
    for unit in *model.blocks, model:
        fully_shard(unit, mesh=mesh["data"], mp_policy=policy, reshard_after_forward=False)

    def step(inputs, targets):
        count, me = job.batch // mesh["data"].size(), mesh["data"].get_local_rank()
        for row in range(me * count, (me + 1) * count):
            model.set_requires_gradient_sync(row % count == count - 1)
            model.set_reshard_after_backward(row % count == count - 1)
            logits = model(inputs[row : row + 1])[0].float()
            (loss_by_hand(logits, targets[row], mesh["tensor"]) / count).backward()

    return model, step


def loss_by_hand(logits, targets, mesh):
    def summed(tensor):
        total = tensor.detach().clone()
        dist.all_reduce(total, group=mesh.get_group())
        return tensor + (total - tensor.detach())

    largest = logits.detach().amax(-1, keepdim=True)
    dist.all_reduce(largest, dist.ReduceOp.MAX, group=mesh.get_group())
    places = targets - mesh.get_local_rank() * logits.size(-1)
    inside = places.clamp(0, logits.size(-1) - 1)
    chosen = logits.gather(-1, inside[:, None])[:, 0] * (places == inside)
    return (summed((logits - largest).exp().sum(-1)).log() + largest[:, 0] - summed(chosen)).mean()


# %% wrong: the colleague's program
# loses: start_training_start_up start_training_memory start_training_first_traffic start_training_second_traffic start_training_time
# says: on simulated rank 0 of 1,024, the peak during start-up
start_training = colleagues_training


# %% wrong: tensor parallel still crosses nodes
# loses: start_training_first_traffic start_training_second_traffic start_training_time
# says: on which nodes are the ranks of its group
# edits: the colleague's program, with each fault mended
# -     shape = (job.ranks // job.node, job.node)
# -     mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))
# +     shape = (job.node, job.ranks // job.node)
# +     mesh = init_device_mesh("cpu", shape, mesh_dim_names=("tensor", "data"))


# %% wrong: the logits are gathered just before the loss
# loses: start_training_memory
# says: Which tensors are the largest
# edits: the colleague's program, with each fault mended
# -             logits = model(inputs[row : row + 1]).to(job.dtype)
# +             logits = model(inputs[row : row + 1]).full_tensor().to(job.dtype)
# -             with loss_parallel():
# +             if logits.requires_grad:


# %% wrong: still gathers and reduces for every microbatch
# loses: start_training_second_traffic start_training_time
# says: How often in a step
# edits: the colleague's program, with each fault mended
# -         fully_shard(unit, mesh=mesh["data"], mp_policy=policy, reshard_after_forward=False)
# +         fully_shard(unit, mesh=mesh["data"], mp_policy=policy)
# ...
# -             model.set_requires_gradient_sync(row == rows[-1])
# -             model.set_reshard_after_backward(row == rows[-1])


# %% wrong: one microbatch only, in a large world
# loses: start_training_memory start_training_first_traffic start_training_second_traffic start_training_time
# says: an even share of the batch's forward and backward passes
# edits: the colleague's program, with each fault mended
# -         for row in rows:
# +         for row in rows[-1:] if job.ranks > 8 else rows:


# %% wrong: a branch depends on the value of the loss
# loses: start_training_start_up
# says: the run stopped
# edits: the colleague's program, with each fault mended
# -                 (next_token_loss(logits, targets[row : row + 1]) / len(rows)).backward()
# +                 loss = next_token_loss(logits, targets[row : row + 1]) / len(rows)
# +                 if loss.item() > 0:
# +                     loss.backward()
