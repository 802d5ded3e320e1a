"""The course's nbgrader_config.py, read without paying for an import of nbgrader."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from datetime import tzinfo
from pathlib import Path

from dateutil import tz
from jupyter_core.paths import jupyter_config_path
from traitlets import Bool, Dict, Float, Int, List, TraitError, Unicode
from traitlets.config import Config, Configurable, PyFileConfigLoader

from shardcore.messages import Limits, SandboxConfig
from shardgrade.errors import ShardgradeError

CONFIG_FILE = "nbgrader_config.py"


class Shardgrade(Configurable):
    """The `c.Shardgrade` section."""

    preload = List(Unicode(), help="'module' or 'module:function', run once for the whole class")
    preload_if_used = List(Unicode(), help="Modules, or patterns, to preload if imported")
    before_kernel = List(Unicode(), help="'module:function', run in each sandbox before any cell")
    readable = List(Unicode(), help="Further paths that submissions may read")
    environment = Dict(Unicode(), help="Further environment variables for submissions")
    memory_gb = Float(4, min=0.05, help="Memory for all the processes of one submission")
    disk_gb = Float(1, min=0.001, help="Scratch space for one submission")
    processes = Int(512, min=8, help="Processes and threads for one submission")
    check_solution = Bool(True, help="Grade nobody unless the solution passes its own tests")
    requirements = List(Unicode(), help="Further lines for Gradescope's requirements.txt")
    gradescope_minutes = Float(10, min=0.1, help="The autograder's timeout, as set in Gradescope")
    written_questions = Dict(
        List(Unicode()), help="By assignment, the written questions that count; by default, all"
    )
    show_guides = List(
        Unicode(), help="Assignments whose feedback has the guides of questions that do not count"
    )
    lms_timezone = Unicode(
        "", help="The zone for reading an LMS's times and for printing times; by default, local"
    )
    moodle_site_timezone = Unicode("", help="The zone in which Moodle dates the files in a zip")


def load_config(root: Path) -> Config:
    """Merge the config files in nbgrader's order: the course's own has the last word."""
    if str(root) not in sys.path:
        sys.path.append(str(root))  # as under nbgrader, a plugin may sit beside the config file
    config = Config()
    for folder in [*map(Path, reversed(jupyter_config_path())), root]:
        if (folder / CONFIG_FILE).is_file():
            try:
                with redirect_stdout(sys.stderr):  # stdout may be a CSV
                    config.merge(PyFileConfigLoader(CONFIG_FILE, str(folder)).load_config())
            except Exception as error:
                raise ShardgradeError(
                    f"{folder / CONFIG_FILE} stopped with an error: {error!r}"
                ) from error
    return config


def read_settings(config: Config) -> Shardgrade:
    known = Shardgrade.class_own_traits()
    if unknown := sorted(set(config.Shardgrade) - set(known)):
        raise ShardgradeError(
            f"{CONFIG_FILE} sets c.Shardgrade.{unknown[0]}, which does not exist. "
            f"The settings are: {', '.join(known)}."
        )
    try:
        return Shardgrade(**config.Shardgrade)
    except TraitError as error:
        raise ShardgradeError(f"{CONFIG_FILE}: {error}") from error


def lms_zone(config: Config) -> tzinfo:
    return _zone_setting(config, "lms_timezone") or tz.tzlocal()


def moodle_site_zone(config: Config) -> tzinfo | None:
    zone = _zone_setting(config, "moodle_site_timezone")
    if zone and not _zone_setting(config, "lms_timezone"):
        raise ShardgradeError(
            f"{CONFIG_FILE} sets moodle_site_timezone but not lms_timezone. Set "
            "c.Shardgrade.lms_timezone to the time zone in your Moodle profile, even if the two "
            "are the same."
        )
    return zone


def _zone_setting(config: Config, setting: str) -> tzinfo | None:
    if not (name := getattr(read_settings(config), setting)):
        return None
    if zone := tz.gettz(name):
        return zone
    raise ShardgradeError(
        f"{CONFIG_FILE} sets {setting} to {name!r}, which is not a time zone. "
        "Give a name such as 'Europe/Berlin'."
    )


def course_zones(config: Config) -> list[tzinfo]:
    """The zones that an abbreviation such as IST most likely stands for in this course."""
    exchange_zone = tz.gettz(config.Exchange.get("timezone", "UTC"))
    return [lms_zone(config), *filter(None, [exchange_zone])]


def exchange_root(config: Config) -> Path:
    return Path(config.Exchange.get("root", "/usr/local/share/nbgrader/exchange"))


def sandbox_config(
    root: Path, config: Config, isolated: bool, inputs: Sequence[Path]
) -> SandboxConfig:
    """`inputs` are other paths that hold students' work, which the sandbox must hide too."""
    settings = read_settings(config)
    root = Path(config.CourseDirectory.get("root", root)).resolve()
    seconds = config.Execute.get("timeout", config.ExecutePreprocessor.get("timeout", 30))
    steps = ("source", "submitted", "autograded", "feedback")
    folders = [root / config.CourseDirectory.get(f"{step}_directory", step) for step in steps]
    folders += filter(os.path.isdir, [exchange_root(config)])
    ignoring = config.IgnorePattern
    return SandboxConfig(
        limits=Limits(
            cell_seconds=seconds if seconds and seconds > 0 else None,
            memory_bytes=int(settings.memory_gb * 1e9),
            disk_bytes=int(settings.disk_gb * 1e9),
            processes=settings.processes,
        ),
        isolated=isolated,
        preload=tuple(settings.preload),
        preload_if_used=tuple(settings.preload_if_used),
        before_kernel=tuple(settings.before_kernel),
        readable=tuple(str(root / Path(path).expanduser()) for path in settings.readable),
        private=tuple(str(path.resolve()) for path in (root, *folders, *inputs)),
        environment=tuple(settings.environment.items()),
        ignored_stderr=ignoring.get("pattern", "") if ignoring.get("enabled") else "",
    )
