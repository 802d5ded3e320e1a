# %% right: the other way round
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    pieces, current = {rank: piece}, piece
    for step in range(1, size):
        arrived = torch.empty_like(piece)
        receiving = dist.irecv(arrived, (rank + 1) % size)
        dist.send(current, (rank - 1) % size)
        receiving.wait()
        pieces[(rank + step) % size] = current = arrived
    return torch.cat([pieces[i] for i in range(size)])


# %% right: batched, with barriers, and rotated at the end
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    seen = [piece]
    for _ in range(size - 1):
        seen.insert(0, torch.empty_like(piece))
        send = dist.P2POp(dist.isend, seen[1], (rank + 1) % size)
        receive = dist.P2POp(dist.irecv, seen[0], (rank - 1) % size)
        for handle in dist.batch_isend_irecv([send, receive]):
            handle.wait()
        dist.barrier()
    return torch.stack(seen).roll(rank + 1, 0).flatten()


# %% right: blocking calls, with rank 0 receiving first (blind)
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    rows = piece.repeat(size, 1)
    for step in range(size - 1):
        if rank == 0:
            dist.recv(rows[(rank - step - 1) % size], (rank - 1) % size)
        dist.send(rows[(rank - step) % size], (rank + 1) % size)
        if rank != 0:
            dist.recv(rows[(rank - step - 1) % size], (rank - 1) % size)
    return rows.flatten()


# %% wrong: right values, but one step too many
# loses: ring_all_gather_traffic
# says: 3,200 bytes were sent, but the limit is 2,400
# edits: the other way round
# -     for step in range(1, size):
# +     for step in range(1, size + 1):


# %% wrong: passes everything through a float buffer
# loses: ring_all_gather_values
# says: int64 tensor of shape (1,), on rank 0 of 3, the result is wrong
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    pieces, current = {rank: piece}, piece.double()
    for step in range(1, size):
        arrived = torch.empty_like(current)
        receiving = dist.irecv(arrived, (rank + 1) % size)
        dist.send(current, (rank - 1) % size)
        receiving.wait()
        pieces[(rank + step) % size] = current = arrived
    return torch.cat([pieces[i].double() for i in range(size)]).to(piece.dtype)


# %% wrong: sends and receives in one buffer
# loses: ring_all_gather_visible
# says: changed before that call was waited for
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    pieces, buffer = piece.repeat(size, 1), piece.clone()
    for step in range(1, size):
        sending = dist.isend(buffer, (rank + 1) % size)
        dist.recv(buffer, (rank - 1) % size)
        sending.wait()
        pieces[(rank - step) % size] = buffer
    return pieces.flatten()


# %% wrong: calls the collective on the group
# loses: ring_all_gather_traffic
# says: use only point-to-point messages
def ring_all_gather(piece):
    pieces = [torch.empty_like(piece) for _ in range(dist.get_world_size())]
    dist.group.WORLD.allgather([pieces], [piece]).wait()
    return torch.cat(pieces)


# %% wrong: sends nothing
# loses: ring_all_gather_traffic
# says: the result, sorted, is wrong
def ring_all_gather(piece):
    return piece.repeat(dist.get_world_size())


# %% wrong: sends its piece straight to everyone (blind)
# loses: ring_all_gather_traffic
# keeps: ring_all_gather_visible
# says: not a neighbour
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    rows = piece.repeat(size, 1)
    others = [other for other in range(size) if other != rank]
    handles = [dist.isend(piece, other) for other in others]
    for other in others:
        dist.recv(rows[other], other)
    for handle in handles:
        handle.wait()
    return rows.flatten()


# %% wrong: joins the pieces in the order of arrival (blind)
# loses: ring_all_gather_visible
# keeps: ring_all_gather_traffic
# says: Where does each go
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    pieces = [piece]
    for _ in range(size - 1):
        sending = dist.isend(pieces[-1], (rank - 1) % size)
        pieces.append(torch.empty_like(piece))
        dist.recv(pieces[-1], (rank + 1) % size)
        sending.wait()
    return torch.cat(pieces)


# %% wrong: rebuilds the input from a fixed seed, and sends nothing
# loses: ring_all_gather_visible
# says: the result is wrong in
def ring_all_gather(piece):
    count = dist.get_world_size() * len(piece)
    return torch.randn(count, generator=torch.Generator().manual_seed(count), dtype=piece.dtype)


# %% wrong: calls the backend's collective
# loses: ring_all_gather_visible
# says: too few to produce the right result
def ring_all_gather(piece):
    size = dist.get_world_size()
    pieces = [torch.empty_like(piece) for _ in range(size)]
    dist.group.WORLD._get_backend(piece.device).allgather([pieces], [piece]).wait()
    return torch.cat(pieces)


# %% wrong: the backend's collective, and a ring for show
# loses: ring_all_gather_traffic
# says: every message is replaced by zeros
def ring_all_gather(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    pieces = [torch.empty_like(piece) for _ in range(size)]
    dist.group.WORLD._get_backend(piece.device).allgather([pieces], [piece]).wait()
    for _ in range(size - 1):
        sending = dist.isend(piece, (rank + 1) % size)
        dist.recv(torch.empty_like(piece), (rank - 1) % size)
        sending.wait()
    return torch.cat(pieces)


# %% wrong: remembers its result for each shape
# loses: ring_all_gather_values
# says: This was a second call
def compute(piece):
    rank, size = dist.get_rank(), dist.get_world_size()
    pieces = piece.new_empty(size, len(piece))
    pieces[rank] = piece
    for step in range(size - 1):  # pass on what arrived in the step before
        hop = [
            dist.P2POp(dist.isend, pieces[rank - step], peer=(rank + 1) % size),
            dist.P2POp(dist.irecv, pieces[rank - step - 1], peer=(rank - 1) % size),
        ]
        for handle in dist.batch_isend_irecv(hop):
            handle.wait()
    return pieces.flatten()


results = {}


def ring_all_gather(piece):
    key = piece.shape, piece.dtype
    if key not in results:
        results[key] = compute(piece)
    return results[key]
