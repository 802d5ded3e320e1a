"""Lists what docs/architecture.md calls public, in whichever Shardlab is being imported."""

import argparse
import dataclasses
import importlib
import inspect
import pkgutil
from unittest import mock

PACKAGES = ("shardlab", "shardlab.checks", "shardlab.plan", "shardlab.plots")
MODULES = ("model", "plots.collectives", "plots.dropout", "plots.stages")
ENTRY_POINTS = (
    "shardgrade.cli:main",
    "shardlab.cli:main",
    "shardlab.ranks.kept:keep_ranks",
    "shardlab.ranks.server:preload",
    "shardlab.ranks.server:preload_launcher",
    "shardlab.ranks.starter:fork_server",
)


def names():
    """Each name as `module:name`, and each member of a class as `module:name.member`."""
    checks = importlib.import_module("shardlab.checks")
    below = pkgutil.iter_modules(checks.__path__, "shardlab.checks.")
    found = list(ENTRY_POINTS)
    for package in (*PACKAGES, *(each.name for each in below if each.ispkg)):
        found += [f"{package}:{name}" for name in importlib.import_module(package).__all__]
    for module in (importlib.import_module(f"shardlab.{name}") for name in MODULES):
        own = (k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__)
        found += [f"{module.__name__}:{name}" for name in own if not name.startswith("_")]
    for name in list(found):
        if inspect.isclass(kind := pkgutil.resolve_name(name)):
            found += [f"{name}.{member}" for member in vars(kind) if not member.startswith("_")]
    return sorted(found)


def parameters(name):
    """As in a signature, with the value of each default that is plain. None if it takes no call."""
    try:
        found = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    except (TypeError, ValueError):
        return None
    return [f"{each.kind.name} {each.name}{_default(each.default)}" for each in found]


def _default(value):
    if value is inspect.Parameter.empty:
        return ""
    is_plain = isinstance(value, str | int | float | tuple | None) or dataclasses.is_dataclass(
        value
    )
    return f"={value!r}" if is_plain else "=..."


def flags(program):
    """The arguments and options of each of a program's commands."""
    stop = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True)
    with stop as parse:
        parse.side_effect = StopIteration
        try:
            pkgutil.resolve_name(f"{program}.cli:main")([])
        except StopIteration:
            (commands,) = parse.call_args.args[0]._subparsers._group_actions
    return {
        f"{program} {name}": [
            word for a in parser._actions for word in a.option_strings or [a.dest]
        ]
        for name, parser in commands.choices.items()
    }


def settings():
    return sorted(pkgutil.resolve_name("shardgrade.settings:Shardgrade").class_own_traits())
