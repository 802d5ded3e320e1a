"""Simulated ranks start in a real process group, which each of them then leaves."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist

from shardlab import simulate


@pytest.mark.stress
def test_no_rank_leaves_the_group_while_another_is_still_joining_it():
    """Two simulations at once share the cores, which widens the gap between their ranks."""

    def run(_):
        return simulate(lambda: dist.get_rank(), world_size=64, ranks=[3, 40])

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(600))) == [{3: 3, 40: 40}] * 600
