"""A failed check must not tell a student that values are right before it has compared them."""

import pytest
import torch

from shardlab.checks import CheckFailed
from shardlab.checks.data_parallel import ReplicaRun, check_training_weights
from shardlab.checks.experts import ServingCase, ServingLimits, check_serving

pytestmark = pytest.mark.ranks


def test_a_replica_that_neither_trains_nor_communicates_is_not_called_right():
    def train_replica(model, batches, loss_fn, lr):
        return [loss_fn(model(inputs[:2]), targets[:2]).item() for inputs, targets in batches]

    with pytest.raises(CheckFailed, match="carried only 0 bytes") as caught:
        check_training_weights(train_replica, {2: [ReplicaRun(share=2)]})
    assert "are right" not in str(caught.value)


def test_a_wrong_result_that_overwrites_its_argument_is_not_called_right():
    case, limits = ServingCase(ranks=2, experts=2, k=1, tokens=4), ServingLimits(1, 1, 1)
    with pytest.raises(CheckFailed, match="changed one of its arguments") as caught:
        check_serving(lambda x, *_: torch.zero_(x), [case], limits)
    assert "is right" not in str(caught.value)
