"""The `shardgrade` command: how it starts, and how it fails."""

import argparse
import atexit
import gc
import io
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from traitlets.config import Config

from shardcore import container
from shardcore.errors import CommandError
from shardcore.messages import NoIsolation
from shardcore.terminal import quiet_on_closed_pipe
from shardgrade.arguments import parse_arguments
from shardgrade.commands import MODULES
from shardgrade.errors import ShardgradeError
from shardgrade.settings import load_config, sandbox_config

if TYPE_CHECKING:
    from shardgrade.execute.pools import Pool

NO_ISOLATION = """\
No submission was run, because this machine cannot isolate them in a sandbox ({reason}).
{remedy}
To grade work that you trust, such as your own, add --no-isolation.
Its code can then read and change all of your files."""
ON_LINUX = """\
Isolation needs Linux 5.14 or later, with user namespaces allowed. On Ubuntu 24.04, allow them:
    sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"""
ELSEWHERE = "Grade a class in WSL 2 or a Linux virtual machine, or on a cluster with --scheduler."


@quiet_on_closed_pipe
def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may lie outside the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parse_arguments(argv)
    gc.set_threshold(50_000)  # by default, Python searches nbgrader's modules for garbage too often
    try:
        return _run(options)
    except NoIsolation as error:
        is_linux = sys.platform == "linux" or options.scheduler
        message = NO_ISOLATION.format(reason=error, remedy=ON_LINUX if is_linux else ELSEWHERE)
    except CommandError as error:
        message = str(error)
    except BrokenPipeError:
        raise
    except OSError as error:
        message = (
            f"{error}\nThe results so far are saved. Fix this error, and run the command again."
        )
    except KeyboardInterrupt:
        print("\nshardgrade: Stopped. Run the same command to carry on.", file=sys.stderr)
        return 130
    print(f"shardgrade: {message}", file=sys.stderr)
    return 1


def _run(options: argparse.Namespace) -> int:
    atexit.register(gc.freeze)  # or Python's last collection spends 0.3 s on nbgrader's modules
    root = Path.cwd()
    config = load_config(root)
    with ExitStack() as stack:
        if options.command == "grade":
            options.pool = stack.enter_context(closing(_start_pool(root, config, options)))
        # Imported late: nbgrader takes seconds to load, which the pool spends warming up.
        # jsonschema can do without this checker of web addresses, which takes longest of all.
        sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
        from shardgrade.course import Course

        name = f"shardgrade.commands.{MODULES[options.command]}:{options.command}"
        return pkgutil.resolve_name(name)(Course(root, config), options)


def _start_pool(root: Path, config: Config, options: argparse.Namespace) -> "Pool":
    inputs = [options.path] if options.path else []
    recipe = sandbox_config(root, config, not options.no_isolation, inputs)
    if options.scheduler:
        try:
            from shardgrade.execute.cluster import DaskPool
        except ImportError:
            raise ShardgradeError("--scheduler needs Dask. Run: pip install distributed") from None
        return DaskPool(recipe, options.scheduler)
    from shardgrade.execute.pools import LocalPool

    return LocalPool(recipe, options.jobs or _default_jobs(recipe.limits.memory_bytes))


def _default_jobs(memory_bytes: int) -> int:
    """One more than the cores, or as many as fit in memory if every one reaches its limit.

    A submission often waits for its own processes, and the extra one uses the core meanwhile.
    """
    if sys.platform != "linux":  # which alone says how long others have kept a submission waiting
        return 1
    return max(1, min(container.cores() + 1, container.memory()[0] // memory_bytes))
