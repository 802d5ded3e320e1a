"""A script behaves under `shardlab run` as it does under torchrun."""

import gzip
import json
import os
import subprocess
import sys

import pytest
from run_scripts import COMMAND, write_script
from without_posix import without_posix

pytestmark = pytest.mark.ranks

TOTAL = "x = torch.tensor(dist.get_rank() + 1); dist.all_reduce(x); print(x.item())"


def test_each_usual_init_works_and_may_follow_a_destroy(run):
    result = run(f"""
        import datetime
        from torch.distributed.device_mesh import init_device_mesh
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        address = "tcp://{{MASTER_ADDR}}:{{MASTER_PORT}}".format(**os.environ)
        for init in (
            lambda: dist.init_process_group(),
            lambda: dist.init_process_group("gloo"),
            lambda: dist.init_process_group("gloo", init_method="env://"),
            lambda: dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=90)),
            lambda: dist.init_process_group(device_id=None),
            lambda: dist.init_process_group("gloo", address, rank=rank, world_size=size),
            lambda: init_device_mesh("cpu", (size,)),
        ):
            assert not dist.is_initialized()
            init()
            {TOTAL}
            dist.destroy_process_group()
    """)
    assert result == (0, "3\n" * 14, "")


def test_a_second_init_may_make_other_groups_under_the_same_names(run):
    body = """
        for members in [0, 1], [1, 2]:
            dist.init_process_group()
            group = dist.new_group(members)
            if dist.get_rank() in members:
                dist.barrier(group)
            dist.destroy_process_group()
    """
    assert run(body, ranks=3) == (0, "", "")


def test_ranks_listen_only_on_loopback_even_if_the_script_names_a_port(run):
    result = run("""
        import psutil
        os.environ.update(MASTER_ADDR="localhost", MASTER_PORT="0")
        dist.init_process_group()
        print({each.laddr.ip for each in psutil.Process().net_connections()})
    """)
    assert result.out == "{'127.0.0.1'}\n" * 2
    assert "chooses its own port, 0 (train.py, line 4" in result.err


def test_a_script_that_claims_another_world_size_is_told_so(run):
    result = run("dist.init_process_group(rank=int(os.environ['RANK']), world_size=8)")
    assert result.status == 1 and "sets world_size=8, but this process is rank 0 of 2" in result.err


@pytest.mark.parametrize(
    "leaving, status, words",
    [
        ("sys.exit()", 0, ""),
        ("os._exit(0)", 0, ""),
        ("sys.exit(3)", 3, "Rank 1 exited with status 3.\n  train.py, line 3"),
        ("sys.exit('no data')", 1, "no data\n"),
        ("os._exit(7)", 7, "Rank 1 exited with status 7."),
        ("1 / 0", 1, 'train.py", line 3, in <module>'),
        ("os.abort()", 1, "Rank 1 was killed by SIGABRT"),
    ],
)
def test_the_command_exits_as_the_failing_rank_did(run, leaving, status, words):
    result = run(f"if os.environ['RANK'] == '1':\n    {leaving}")
    assert result.status == status and words in result.err
    assert bool(result.err) == bool(status)


@pytest.mark.parametrize("ending", ["", "1 / 0"])
def test_nothing_that_python_would_write_as_it_exits_is_lost(run, tmp_path, ending):
    run(
        f"""
        import gzip, threading
        log, packed = open("log", "w"), gzip.open("log.gz", "wt")
        log.write("script ")
        packed.write("never closed")
        torch.kept_by_a_library = open("kept", "w")
        torch.kept_by_a_library.write("flushed")
        atexit.register(log.write, "handler")
        threading.Timer(0.2, log.write, ["thread "]).start()
        {ending}
        """,
        ranks=1,
    )
    assert (tmp_path / "log").read_text() == "script thread handler"
    assert gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"never closed"
    assert (tmp_path / "kept").read_text() == "flushed"


def test_an_exit_handler_may_make_collectives_and_does_not_hide_a_failure(run):
    body = "dist.init_process_group()\natexit.register(dist.barrier)\n"
    assert run(body) == (0, "", "")
    result = run(body + "1 / dist.get_rank()\ndist.all_reduce(torch.ones(1))")
    assert "RankError: Rank 0 raised ZeroDivisionError" in result.err


def test_an_exit_handler_that_waits_for_a_stuck_rank_lets_that_rank_save_its_work(run, tmp_path):
    result = run("""
        dist.init_process_group()
        if dist.get_rank() == 0:
            atexit.register(dist.barrier)
            1 / 0
        try:
            dist.all_reduce(torch.ones(1))
        finally:
            open("saved", "w").close()
    """)
    assert "RankError: Rank 0 raised ZeroDivisionError" in result.err
    assert (tmp_path / "saved").exists()


def test_an_exit_handler_may_wait_for_a_slow_rank_while_another_is_stuck(run, tmp_path):
    result = run(
        """
        import time
        dist.init_process_group()
        savers = dist.new_group([0, 1])
        def save():
            time.sleep(4 * dist.get_rank())
            dist.barrier(savers)
            open(f"saved-{dist.get_rank()}", "w").close()
        if dist.get_rank() < 2:
            atexit.register(save)
            1 / 0
        dist.all_reduce(torch.ones(1))
        """,
        ranks=3,
    )
    assert "ZeroDivisionError" in result.err
    assert sorted(each.name for each in tmp_path.glob("saved-*")) == ["saved-0", "saved-1"]


def test_all_output_arrives_whole_and_on_its_own_stream(run):
    result = run("""
        for number in range(2000):
            print(os.environ["RANK"], number, "x" * (5000 if number == 500 else 0))
        print("warned", file=sys.stderr)
    """)
    lines = [line.split() for line in result.out.splitlines()]
    for rank in "01":
        assert [int(line[1]) for line in lines if line[0] == rank] == list(range(2000))
    assert result.out.count("x") == 10_000 and result.err == "warned\n" * 2


def test_a_sibling_is_found_even_if_torch_has_imported_a_module_of_that_name(run, tmp_path):
    (tmp_path / "secrets.py").write_text("TOKEN = 'mine'")
    assert run("from secrets import TOKEN; print(TOKEN)", ranks=1).out == "mine\n"


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.stress)])
@pytest.mark.parametrize("options", [[], ["--measure"]])
def test_a_data_loader_may_have_workers(run, context, options):
    body = f"""
        class Squares(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, index): return torch.tensor(index) ** 2
        if __name__ == "__main__":
            dist.init_process_group()
            loader = torch.utils.data.DataLoader(
                Squares(), num_workers=1, persistent_workers=True,
                multiprocessing_context={context!r}
            )
            x = sum(loader)
            dist.all_reduce(x)
            print(x.item())
    """
    result = run(body, *options)
    assert (result.status, result.err) == (0, "") and result.out.startswith("28\n28\n")


def test_a_script_may_call_launch_as_under_torchrun(run):
    assert run("from shardlab import launch; print(launch(dist.get_rank))").out == "[0, 1]\n" * 2


def test_the_number_of_threads_is_the_users(run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert run("print(torch.get_num_threads())").out == "2\n2\n"


DESCRIBES_ITSELF = """
    import json, pickle, sibling
    class Config: ...
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    x = torch.randn(5) @ torch.randn(5, 3)
    dist.all_reduce(x)
    prefixes = ("RANK", "LOCAL_", "WORLD_", "GROUP_", "ROLE_", "MASTER_", "TORCHELASTIC_", "OMP_")
    names = {name for name in os.environ if name.startswith(prefixes)}
    names -= {"TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE"}
    its_own = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_USE_AGENT_STORE"}
    facts = dict(
        x=x.tolist(), argv=sys.argv, path=sys.path, name=__name__, file=__file__, spec=__spec__,
        sibling=sibling.__file__, pickled=type(pickle.loads(pickle.dumps(Config()))) is Config,
        threads=torch.get_num_threads(), folder=os.getcwd(),
        variables={name: name in its_own or os.environ[name] for name in names},
    )
    with open(f"{dist.get_rank()}.json", "w") as file:
        json.dump(facts, file)
    dist.destroy_process_group()
"""


def facts_under(command, folder, **variables):
    write_script(folder, DESCRIBES_ITSELF, "my code/train.py")
    (folder / "my code/sibling.py").touch()
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, timeout=300)
    files = [folder / f"{rank}.json" for rank in range(2)]
    facts = [json.loads(file.read_text()) for file in files]
    for file in files:
        file.unlink()
    return facts


OURS = [*COMMAND, "my code/train.py", "--ranks", "2", "--", "--lr", "a b", "--ranks"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


@pytest.mark.stress
def test_a_script_sees_and_computes_the_same_as_under_torchrun(tmp_path):
    theirs = facts_under([*TORCHRUN, "my code/train.py", "--lr", "a b", "--ranks"], tmp_path)
    assert facts_under(OURS, tmp_path) == theirs


def test_a_script_sees_the_same_on_the_path_of_macos_and_windows(tmp_path):
    forked = facts_under(OURS, tmp_path)
    assert forked[1]["argv"] == ["my code/train.py", "--lr", "a b", "--ranks"]
    assert forked[1]["path"][0] == str(tmp_path.resolve() / "my code")
    assert forked[1]["variables"]["LOCAL_RANK"] == forked[1]["variables"]["ROLE_RANK"] == "1"
    with without_posix(tmp_path / "simulation") as variables:
        spawned = facts_under(OURS, tmp_path, **variables)
    for facts in spawned:
        facts["path"].remove(str(tmp_path / "simulation"))
    assert spawned == forked
