import torch

from shardlab.checks.pipeline import parse, problems


def test_a_notebooks_lower_precision_does_not_reach_the_reference(monkeypatch):
    monkeypatch.setattr(problems, "fresh_seed", lambda: 5)
    schedule = parse(*["F0 F1 B0 B1"] * 3)
    plain = problems.solve(schedule, tokens=True)
    # Like `set_float32_matmul_precision("medium")`, which acts only on some processors.
    with torch.autocast("cpu", torch.bfloat16):
        lowered = problems.solve(schedule, tokens=True)
    assert plain.loss.dtype == torch.float32
    for part in "arriving", "loss", "gradients":
        torch.testing.assert_close(getattr(lowered, part), getattr(plain, part), rtol=0, atol=0)
