"""A script gets the warnings of silent mistakes that a launch gets."""

import pytest


@pytest.mark.ranks
def test_replicas_that_differ_are_named_and_the_script_still_succeeds(run):
    result = run("""
        dist.init_process_group()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        model.module(torch.ones(2) + dist.get_rank()).sum().backward()
        torch.optim.SGD(model.parameters()).step()
        dist.destroy_process_group()
    """)
    assert result.status == 0
    assert "replicas on ranks 0 and 1" in result.err and "train.py, line 5" in result.err


@pytest.mark.ranks
def test_torch_compile_does_not_try_to_trace_the_watching_of_a_call(run):
    result = run("""
        @torch.compile(backend="eager")
        def total(x):
            dist.all_reduce(x, async_op=True).wait()
            return x + 1

        dist.init_process_group()
        print(total(torch.ones(())).item())
    """)
    assert result.out.split() == ["3.0", "3.0"]
    assert "getprofile" not in result.err and "perf_counter" not in result.err
