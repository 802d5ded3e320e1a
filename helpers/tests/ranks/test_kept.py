"""Under the grader, checks take turns on the same ranks. No verdict may depend on that."""

import os
import signal
import time

import psutil
import pytest
import torch
import torch.distributed as dist

from shardlab import DeadlockError, MismatchError, RankError, launch, simulate
from shardlab.checks import on_ranks
from shardlab.ranks import kept, starter
from shardlab.ranks.notebook_side import pool

pytestmark = [pytest.mark.ranks, pytest.mark.usefixtures("kept_ranks")]
needs_a_server = pytest.mark.skipif(starter.start_method("cpu") != "fork", reason="it forks")


def run(fn, *args, size=2, exercise="one"):
    return kept.launch_on_kept(exercise, fn, *args, world_size=size, timeout=30)


def in_a_cell(body):
    """A function as a notebook would define it."""
    names = {"__name__": "__main__", "torch": torch, "dist": dist, "os": os}
    exec("def work():\n" + "".join(f"    {line}\n" for line in body.splitlines()), names)
    return names["work"]


total = in_a_cell("""\
dist.all_reduce(x := torch.ones(1))
print("summed")
return x.item(), os.getpid()""")


def test_checks_share_ranks_and_each_hears_only_its_own_output(capsys):
    first = run(total)
    assert capsys.readouterr().out == "[rank 0] summed\n[rank 1] summed\n"
    assert run(total, size=3)[0][0] == 3
    capsys.readouterr()
    assert run(total, exercise="another") == first
    assert capsys.readouterr().out == "[rank 0] summed\n[rank 1] summed\n"


def test_a_launch_and_an_instructors_own_check_still_get_new_processes():
    pids = run(os.getpid)
    others = launch(os.getpid, world_size=2) + on_ranks("one", os.getpid, world_size=2)
    assert len({*pids, *others}) == 6


def test_the_checks_take_over_the_ranks_of_a_launch_if_none_were_waiting():
    first, second = launch(os.getpid, world_size=2), launch(os.getpid, world_size=2)
    assert not set(first) & set(second)
    assert not any(map(psutil.pid_exists, second))
    assert run(os.getpid) == first


def test_what_a_students_own_launch_leaves_unnoticed_cannot_fail_a_right_answer():
    launch(in_a_cell("torch.unnoticed = 1"), world_size=2)
    assert run(in_a_cell("assert not hasattr(torch, 'unnoticed')")) == [None, None]


def test_the_checks_never_take_over_a_rank_that_was_simulated():
    [simulated] = simulate(os.getpid, world_size=2).values()
    assert simulated not in run(os.getpid)


@needs_a_server
def test_no_fork_is_kept_outside_the_grader(monkeypatch):
    monkeypatch.setattr(kept.pool, "serves_a_grader", False)
    assert not set(run(os.getpid)) & set(run(os.getpid))


def test_each_check_gets_new_random_numbers_variables_and_surroundings(tmp_path, monkeypatch):
    count = in_a_cell("global calls\ncalls = globals().get('calls', 0) + 1\nreturn calls")
    assert run(count) == run(count) == [1, 1]
    pids = run(in_a_cell("torch.manual_seed(0)\nreturn os.getpid()"))
    monkeypatch.chdir(tmp_path)
    look = in_a_cell("return os.getpid(), torch.initial_seed(), os.getcwd()")
    for pid, (now, seed, folder) in zip(pids, run(look), strict=True):
        assert (now, folder) == (pid, str(tmp_path))
        assert seed != 0


LEFTOVERS = {
    "a dtype": "torch.set_default_dtype(torch.float64)",
    "a device": "torch.set_default_device('meta')",
    "no gradients": "torch.set_grad_enabled(False)",
    "a tensor": "torch.spare = torch.zeros(3)",
    "a hook": "torch.nn.modules.module.register_module_forward_hook(lambda *_: None)",
    "a patch": "torch.special.erf = lambda x: x",
    "a class": "class Cache:\n    def get(self): ...\ntorch.cache = Cache",
    "a variable": "os.environ['LEFT'] = '1'",
    "a thread": "import threading, time\nthreading.Timer(60, time.time).start()",
    "a process": "os.posix_spawn('/bin/sleep', ['sleep', '60'], {})",
    "a group": "torch.group = dist.group.WORLD",
}


@pytest.mark.parametrize("body", LEFTOVERS.values(), ids=LEFTOVERS)
def test_what_one_rank_leaves_behind_ends_that_rank(body):
    pids = run(os.getpid)
    indented = body.replace("\n", "\n    ")
    assert run(in_a_cell(f"if dist.get_rank():\n    {indented}\nreturn os.getpid()")) == pids
    assert list(map(psutil.pid_exists, pids)) == [True, False]


def test_each_check_gets_new_groups_on_the_same_ranks():
    make_one = in_a_cell("dist.barrier(g := dist.new_group())\nreturn os.getpid(), g.group_name")
    assert len({tuple(run(make_one)) for _ in range(9)}) == 1


def test_a_leftover_that_goes_unnoticed_cannot_fail_a_right_answer(capsys):
    run(in_a_cell("torch.unnoticed = 1"))
    right = in_a_cell("print(hasattr(torch, 'unnoticed'))\nassert not hasattr(torch, 'unnoticed')")
    assert run(right, exercise="another") == [None, None]
    assert "True" not in capsys.readouterr().out


def test_an_answer_that_failed_once_has_to_pass_twice(tmp_path):
    def passes_the_second_time():
        with open(tmp_path / "tries", "a") as tries:
            tries.write(".")
            assert tries.tell() == 2

    run(os.getpid, size=1)
    with pytest.raises(RankError, match="AssertionError"):
        run(passes_the_second_time, size=1)
    assert (tmp_path / "tries").read_text() == "..."


def test_a_wrong_answer_is_heard_once_and_is_not_tried_twice_again(tmp_path, capsys):
    def wrong():
        with open(tmp_path / "tries", "a") as tries:
            tries.write(".")
        print("about to fail")
        raise ValueError("a slip")

    for tries in "..", "...":
        run(os.getpid, size=1, exercise="another")
        with pytest.raises(RankError, match="a slip"):
            run(wrong, size=1)
        assert (tmp_path / "tries").read_text() == tries
        assert capsys.readouterr().out == "[rank 0] about to fail\n"


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("dist.send(torch.ones(1), 1 - dist.get_rank())", DeadlockError),
        (
            "dist.all_reduce(torch.ones(1, dtype=[torch.float32, torch.int32][dist.get_rank()]))",
            MismatchError,
        ),
    ],
)
def test_a_mistake_on_used_ranks_is_named_and_the_next_check_is_unharmed(body, error):
    pids = run(os.getpid)
    with pytest.raises(error):
        run(in_a_cell(body))
    assert not any(map(psutil.pid_exists, pids))
    assert run(total, exercise="another")[0][0] == 2


def test_a_rank_that_was_killed_while_idle_is_replaced():
    pids = run(os.getpid)
    os.kill(pids[1], signal.SIGKILL)
    assert [value for value, _ in run(total)] == [2, 2]


def soon(condition):
    until = time.monotonic() + 20
    while not condition() and time.monotonic() < until:
        time.sleep(0.01)
    return condition()


def states(pids):
    return {each.status() for each in psutil.process_iter() if each.pid in pids}


@needs_a_server
def test_idle_ranks_are_not_stopped_and_do_not_outlive_a_server_that_is_killed():
    """A stopped process is only ended by a hang-up signal, which `nohup` makes it ignore."""
    ignore = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        [(server, first), _] = run(lambda: (os.getppid(), os.getpid()))
        os.kill(server, signal.SIGKILL)  # the next server inherits the setting
        assert soon(lambda: states([first]) <= {psutil.STATUS_ZOMBIE})
        [(server, first, action), (_, second, _)] = run(
            lambda: (os.getppid(), os.getpid(), signal.getsignal(signal.SIGHUP))
        )
    finally:
        signal.signal(signal.SIGHUP, ignore)
    assert action == signal.SIG_IGN
    assert soon(lambda: states([first, second]) == {psutil.STATUS_SLEEPING})
    os.kill(server, signal.SIGKILL)
    assert soon(lambda: states([first, second]) <= {psutil.STATUS_ZOMBIE})
    assert [value for value, _ in run(total)] == [2, 2]


def test_ranks_serve_a_launch_of_any_size_and_only_so_many_wait(monkeypatch):
    monkeypatch.setattr(pool, "MOST_IDLE", 2)
    one, three = run(os.getpid, size=1), run(os.getpid, size=3)
    assert three[:1] == one
    assert list(map(psutil.pid_exists, three)) == [True, True, False]


def test_many_checks_leak_no_file_and_no_thread():
    def counts():
        return psutil.Process().num_fds(), psutil.Process().num_threads()

    pids, here, there = run(os.getpid), counts(), run(counts)[0]
    for _ in range(20):
        assert run(os.getpid) == pids
    assert run(counts)[0] == there
    assert all(now <= before + 4 for now, before in zip(counts(), here, strict=True))
