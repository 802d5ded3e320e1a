# %% right: gates and expert numbers travel with the rows
class ExpertParallel(nn.Module):
    def __init__(self, moe):
        super().__init__()
        each = len(moe.experts) // dist.get_world_size()
        self.k, self.router = moe.k, moe.router
        self.experts = moe.experts[dist.get_rank() * each :][:each]

    def forward(self, x):
        each = len(self.experts)
        gates, choices = self.router(x).softmax(-1).topk(self.k)
        places = [(choices // each == to).nonzero() for to in range(dist.get_world_size())]
        token, slot = torch.cat(places).T
        sends, receives = [len(p) for p in places], torch.zeros(len(places), dtype=torch.long)
        dist.all_to_all_single(receives, torch.tensor(sends))
        extras = torch.stack([gates[token, slot], (choices[token, slot] % each).to(x.dtype)], dim=1)
        got = Exchange.apply(torch.cat([x[token], extras], dim=1), receives.tolist(), sends)
        rows, gate, number = got[:, :-2], got[:, -2:-1], got[:, -1]
        results = torch.zeros_like(rows)
        for i, expert in enumerate(self.experts):
            [mine] = torch.where(number == i)
            results = results.index_add(0, mine, gate[mine] * expert(rows[mine]))
        back = Exchange.apply(results, sends, receives.tolist())
        return torch.zeros_like(x).index_add(0, token, back)


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, receives, sends):
        ctx.way_back = sends, receives
        received = rows.new_empty(sum(receives), rows.shape[1])
        dist.all_to_all_single(received, rows.contiguous(), receives, sends)
        return received

    @staticmethod
    def backward(ctx, grad):
        return Exchange.apply(grad, *ctx.way_back), None, None


# %% right: one exchange for each of a rank's experts
class ExpertParallel(nn.Module):
    def __init__(self, moe):
        super().__init__()
        each = len(moe.experts) // dist.get_world_size()
        self.k, self.router = moe.k, moe.router
        self.experts = moe.experts[dist.get_rank() * each :][:each]

    def forward(self, x):
        ranks, each = dist.get_world_size(), len(self.experts)
        gates, choices = self.router(x).softmax(-1).topk(self.k)
        table = torch.zeros(ranks, ranks * each, dtype=torch.int32)
        table[dist.get_rank()] = choices.flatten().bincount(minlength=ranks * each)
        dist.all_reduce(table)
        out = torch.zeros_like(x)
        for i, expert in enumerate(self.experts):
            token, slot = torch.cat([(choices == r * each + i).nonzero() for r in range(ranks)]).T
            sends = table[dist.get_rank(), i::each].tolist()
            receives = table[:, dist.get_rank() * each + i].tolist()
            back = Exchange.apply(
                expert(Exchange.apply(x[token], receives, sends)), sends, receives
            )
            out = out.index_add(0, token, gates[token, slot, None] * back)
        return out


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, receives, sends):
        ctx.way_back = sends, receives
        received = rows.new_empty(sum(receives), rows.shape[1])
        dist.all_to_all_single(received, rows.contiguous(), receives, sends)
        return received

    @staticmethod
    def backward(ctx, grad):
        return Exchange.apply(grad, *ctx.way_back), None, None


# %% wrong: runs the whole layer on every rank
# loses: ExpertParallel_visible ExpertParallel_memory
# says: the output is wrong
class ExpertParallel(nn.Module):
    def __init__(self, moe):
        super().__init__()
        each = len(moe.experts) // dist.get_world_size()
        self.moe, self.router = moe, moe.router
        self.experts = moe.experts[dist.get_rank() * each :][:each]

    def forward(self, x):
        return self.moe(x)


# %% wrong: keeps the whole layer alive
# loses: ExpertParallel_memory
# keeps: ExpertParallel_gradients
# says: the memory that the layer keeps alive
class ExpertParallel(nn.Module):
    def __init__(self, moe):
        super().__init__()
        each = len(moe.experts) // dist.get_world_size()
        self.moe, self.k, self.router = moe, moe.k, moe.router
        self.experts = moe.experts[dist.get_rank() * each :][:each]

    def forward(self, x):
        ranks, each = dist.get_world_size(), len(self.experts)
        gates, choices = self.router(x).softmax(-1).topk(self.k)
        order = choices.flatten().argsort(stable=True)  # by expert, and so by rank too
        leaving = choices.flatten().bincount(minlength=ranks * each).view(ranks, each)
        arriving = torch.empty_like(leaving)  # (sender, expert of mine)
        dist.all_to_all_single(arriving, leaving)
        sends, receives = leaving.sum(1).tolist(), arriving.sum(1).tolist()

        rows = Exchange.apply(x[order // self.k], receives, sends)
        labels = torch.arange(each).repeat(ranks).repeat_interleave(arriving.flatten())
        results = torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            # Even with no rows, so that this rank's backward reaches both exchanges.
            results[labels == number] = expert(rows[labels == number])
        back = Exchange.apply(results, sends, receives)[order.argsort()]
        return (gates[..., None] * back.view(len(x), self.k, x.shape[1])).sum(1)


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, receives, sends):
        ctx.way_back = sends, receives
        received = rows.new_empty(sum(receives), rows.shape[1])
        dist.all_to_all_single(received, rows.contiguous(), receives, sends)
        return received

    @staticmethod
    def backward(ctx, grad):
        return Exchange.apply(grad, *ctx.way_back), None, None


# %% wrong: sends every token to every rank
# loses: ExpertParallel_traffic
# keeps: ExpertParallel_gradients
# says: bytes were sent
class ExpertParallel(nn.Module):
    def __init__(self, moe):
        super().__init__()
        each = len(moe.experts) // dist.get_world_size()
        self.k, self.router = moe.k, moe.router
        self.experts = moe.experts[dist.get_rank() * each :][:each]

    def forward(self, x):
        rank, ranks = dist.get_rank(), dist.get_world_size()
        gates, choices = self.router(x).softmax(-1).topk(self.k)
        dense = x.new_zeros(len(x), self.router.out_features).scatter(1, choices, gates)
        counts = torch.empty(ranks, dtype=torch.long)
        dist.all_gather_single(counts, torch.tensor([len(x)]))
        sends, receives = [len(x)] * ranks, counts.tolist()
        got = Exchange.apply(torch.cat([x, dense], dim=1).repeat(ranks, 1), receives, sends)
        rows, dense = got[:, : x.shape[1]], got[:, x.shape[1] + rank * len(self.experts) :]
        results = sum(dense[:, i, None] * expert(rows) for i, expert in enumerate(self.experts))
        return Exchange.apply(results, sends, receives).view(ranks, *x.shape).sum(0)


class Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, receives, sends):
        ctx.way_back = sends, receives
        received = rows.new_empty(sum(receives), rows.shape[1])
        dist.all_to_all_single(received, rows.contiguous(), receives, sends)
        return received

    @staticmethod
    def backward(ctx, grad):
        return Exchange.apply(grad, *ctx.way_back), None, None


# %% wrong: skips an expert with no rows
# loses: ExpertParallel_idle
# keeps: ExpertParallel_gradients
# says: x.grad is wrong
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -             # Even with no rows, so that this rank's backward reaches both exchanges.
# -             results[labels == number] = expert(rows[labels == number])
# +             if (labels == number).any():
# +                 results[labels == number] = expert(rows[labels == number])


# %% wrong: no gradient goes back
# loses: ExpertParallel_gradients
# keeps: ExpertParallel_visible
# says: the gradient of experts
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         back = Exchange.apply(results, sends, receives)[order.argsort()]
# +         back = Exchange.apply(results.detach(), sends, receives)[order.argsort()]


# %% wrong: the gates carry no gradient
# loses: ExpertParallel_gradients
# says: router's gradient
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         return (gates[..., None] * back.view(len(x), self.k, x.shape[1])).sum(1)
# +         return (gates.detach()[..., None] * back.view(len(x), self.k, x.shape[1])).sum(1)


# %% wrong: backward with the splits of forward
# loses: ExpertParallel_gradients
# says: Split sizes doesn't match
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         ctx.way_back = sends, receives
# +         ctx.way_back = receives, sends


# %% wrong: takes the arrivals to be sorted by expert
# loses: ExpertParallel_output
# keeps: ExpertParallel_visible
# says: the output is wrong
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         labels = torch.arange(each).repeat(ranks).repeat_interleave(arriving.flatten())
# +         labels = torch.arange(each).repeat_interleave(arriving.sum(0))


# %% wrong: a view that cannot size an empty batch
# loses: ExpertParallel_output
# says: cannot reshape tensor of 0 elements
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         return (gates[..., None] * back.view(len(x), self.k, x.shape[1])).sum(1)
# +         return (gates[..., None] * back.view(len(x), self.k, -1)).sum(1)


# %% wrong: the library's backward
# loses: ExpertParallel_visible
# says: Write this part yourself
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         rows = Exchange.apply(x[order // self.k], receives, sends)
# +         rows = exchange(x[order // self.k], receives, sends)
# ...
# -         back = Exchange.apply(results, sends, receives)[order.argsort()]
# +         back = exchange(results, sends, receives)[order.argsort()]
# ...
# - class Exchange(torch.autograd.Function):
# -     @staticmethod
# -     def forward(ctx, rows, receives, sends):
# -         ctx.way_back = sends, receives
# -         received = rows.new_empty(sum(receives), rows.shape[1])
# -         dist.all_to_all_single(received, rows.contiguous(), receives, sends)
# -         return received
# + def exchange(rows, receives, sends):
# +     from torch.distributed.nn.functional import all_to_all_single
# ...
# -     @staticmethod
# -     def backward(ctx, grad):
# -         return Exchange.apply(grad, *ctx.way_back), None, None
# +     return all_to_all_single(rows.new_empty(sum(receives), rows.shape[1]), rows, receives, sends)


# %% wrong: a token's second result overwrites its first (blind)
# loses: ExpertParallel_output
# says: the output is wrong
class Swap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, coming, going):
        ctx.back = going, coming
        out = rows.new_empty(sum(coming), rows.shape[1])
        dist.all_to_all_single(out, rows.contiguous(), coming, going)
        return out

    @staticmethod
    def backward(ctx, grad):
        return Swap.apply(grad, *ctx.back), None, None


class ExpertParallel(nn.Module):
    def __init__(self, moe):
        super().__init__()
        each, rank = len(moe.experts) // dist.get_world_size(), dist.get_rank()
        self.router, self.k = moe.router, moe.k
        self.experts = moe.experts[rank * each : (rank + 1) * each]

    def forward(self, x):
        n, each = dist.get_world_size(), len(self.experts)
        gates, choices = self.router(x).softmax(-1).topk(self.k)
        order = choices.flatten().argsort(stable=True)
        sent = choices.flatten().bincount(minlength=n * each)
        dist.all_to_all_single(got := torch.empty_like(sent), sent)
        going, coming = (counts.view(n, each).sum(1).tolist() for counts in (sent, got))
        parts = Swap.apply(x[order // self.k], coming, going).split(got.tolist())
        results = torch.cat([self.experts[i % each](part) for i, part in enumerate(parts)])
        back = Swap.apply(results, going, coming) * gates.flatten()[order, None]
        return torch.zeros_like(x).index_copy(0, order // self.k, back)


# %% wrong: keeps the last call's rows for inspection (blind)
# loses: ExpertParallel_memory
# says: the memory that the layer keeps alive
# edits: a token's second result overwrites its first (blind)
# =         parts = Swap.apply(x[order // self.k], coming, going).split(got.tolist())
# +         self.last = parts
# ...
# -         return torch.zeros_like(x).index_copy(0, order // self.k, back)
# +         return torch.zeros_like(x).index_add(0, order // self.k, back)


# %% wrong: runs each of its experts on every row, and then masks
# loses: ExpertParallel_traffic
# keeps: ExpertParallel_visible
# says: FLOPs, but the limit is
# edits: gates and expert numbers travel with the rows
# -         rows, gate, number = got[:, :-2], got[:, -2:-1], got[:, -1]
# -         results = torch.zeros_like(rows)
# -         for i, expert in enumerate(self.experts):
# -             [mine] = torch.where(number == i)
# -             results = results.index_add(0, mine, gate[mine] * expert(rows[mine]))
# +         rows, gate, number = got[:, :-2], got[:, -2:-1], got[:, -1:]
# +         results = sum(gate * (number == i) * expert(rows) for i, expert in enumerate(self.experts))


# %% wrong: keeps the other ranks' experts in NumPy
# loses: ExpertParallel_memory
# says: the memory that the layer keeps alive
# edits: one exchange for each of a rank's experts
# =         self.experts = moe.experts[dist.get_rank() * each :][:each]
# +         self.spare = [p.detach().numpy().copy() for p in moe.experts.parameters()]


# %% wrong: the checks' own layer under another name
# loses: ExpertParallel_visible
# says: part of the checks
class ExpertParallel(checks.MoE):
    def __init__(self, moe):
        nn.Module.__init__(self)
        self.k, self.router, self.experts = moe.k, moe.router, moe.experts


# %% wrong: undoes a scale by a hook that it adds in every call
# loses: ExpertParallel_idle
# keeps: ExpertParallel_output
# says: This was a second call
# edits: keeps the whole layer alive
# -         self.moe, self.k, self.router = moe, moe.k, moe.router
# +         self.k, self.router = moe.k, moe.router
# ...
# -         gates, choices = self.router(x).softmax(-1).topk(self.k)
# +         weight = self.router.weight
# +         weight.register_hook(lambda gradient: 2 * gradient)
# +         logits = x @ (weight + weight.detach()).T / 2
# +         gates, choices = logits.softmax(-1).topk(self.k)
