"""The `shardlab` command."""

import argparse
import importlib.util
import io
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from shardcore.terminal import quiet_on_closed_pipe
from shardlab.problems.exam import add_exam_command, run_exam
from shardlab.problems.practice import add_practice_command, run_practice
from shardlab.run.command import add_run_command, run_script, split_off_script_arguments
from shardlab.student.check.command import add_check_command, run_check
from shardlab.student.doctor import doctor
from shardlab.student.exchange import Exchange
from shardlab.student.lab import lab_environment, machine_may_have_an_exchange
from shardlab.student.material import WorkspaceError
from shardlab.student.progress import progress
from shardlab.student.record import Record
from shardlab.student.workspace import fill, first_page
from shardlab.supported import platform_problem


@quiet_on_closed_pipe
def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack × or ✓
        sys.stdout.reconfigure(errors="replace")
    parser = argparse.ArgumentParser(prog="shardlab", description="A course on PyTorch sharding.")
    commands = parser.add_subparsers(dest="command", required=True)
    start = commands.add_parser(
        "start",
        help="copy the course into a folder and open JupyterLab there",
        epilog="Other options, such as --port=8890 or --no-browser, go to JupyterLab.",
        allow_abbrev=False,
    )
    start.add_argument("folder", type=_path, metavar="DIR", help="your work folder")
    start.add_argument("--no-open", action="store_true", help="only copy")
    start.add_argument(
        "--exchange", metavar="DIR", type=_path, help="your class's nbgrader exchange"
    )
    start.add_argument("--course", metavar="ID", default="shardlab", help="its id in the exchange")
    passed = commands.add_parser("progress", help="list the exercises passed, and what to review")
    passed.add_argument("folder", type=_path, metavar="DIR", nargs="?", default=Path())
    commands.add_parser("doctor", help="try a two-rank run, and say what is wrong")
    add_check_command(commands)
    add_practice_command(commands)
    plan = commands.add_parser("plan", help="list the layouts in which a model fits")
    add_run_command(commands)
    add_exam_command(commands)
    ours, for_script = split_off_script_arguments(sys.argv[1:] if argv is None else argv)
    if "plan" in ours or not ours:  # the planner is slow to import, so other commands skip it
        from shardlab.plan.command.options import add_plan_options

        add_plan_options(plan)
    arguments, for_jupyter = parser.parse_known_args(ours)
    if arguments.command == "run":
        return run_script(arguments, for_script, unknown=for_jupyter)
    if for_jupyter and (arguments.command != "start" or arguments.no_open):
        parser.error(f"unrecognized arguments: {' '.join(for_jupyter)}")

    if arguments.command == "doctor":
        return 0 if doctor() else 1
    if arguments.command == "check":
        return run_check(arguments)
    if arguments.command == "plan":
        from shardlab.plan.command.answer import run_plan

        return run_plan(arguments)
    if arguments.command == "practice":
        return run_practice(arguments)
    if arguments.command == "exam":
        return run_exam(arguments)
    folder = arguments.folder
    try:
        if arguments.command == "progress":
            print(progress(folder))
            return 0
        root = arguments.exchange and arguments.exchange.resolve()
        exchange = Exchange(str(root), arguments.course) if root else None
        print("\n".join(fill(folder, exchange)), flush=True)
    except WorkspaceError as error:
        print(f"shardlab: {error}", file=sys.stderr)
        return 1
    if importlib.util.find_spec("torch") is None:
        problem = platform_problem() or "Run: pip install torch peft"
        print(f"shardlab: The lessons cannot run here without torch. {problem}", file=sys.stderr)
        return 0 if arguments.no_open else 1
    if not arguments.no_open:
        _open_lab(folder.resolve(), for_jupyter)
    return 0


def _path(typed: str) -> Path:
    try:
        return Path(typed).expanduser()
    except RuntimeError:  # in ~work, "work" is taken as a user's name
        raise argparse.ArgumentTypeError(
            f"{typed} names no user's home folder. Did you mean ~/{typed[1:]}?"
        ) from None


def _open_lab(folder: Path, options: list[str]) -> NoReturn:
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        options = ["--allow-root", *options]
    page = f"--LabApp.default_url=/lab/tree/{first_page().as_posix()}"
    # So that JupyterLab's terminals and `!` commands find this environment, activated or not.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    has_exchange = Record.read(folder).exchange is not None or machine_may_have_an_exchange()
    os.environ.update(lab_environment(folder, has_exchange))
    os.chdir(folder)
    command = [sys.executable, "-P", "-m", "jupyterlab", page, *options]
    if sys.platform == "win32":  # whose exec returns to the prompt, and splits a path at its spaces
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is for JupyterLab
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
