"""Finds the lines of a script that ask for a GPU, and says what each should be on the CPU.

It is used only after a script has failed for want of a GPU. It lists all the lines at once, so
that the user need not find them one run at a time.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardlab.calls.call import Site
from shardlab.run.sources import Source

MOST_LINES = 12
_ASKS_ABOUT_GPUS = re.compile(r"is_available|device_count|gpu|cuda", re.IGNORECASE)
_NAMES_A_GPU = re.compile(r"(?i:.*_)?(rank|RANK|gpu|gpu_id|device_id)")  # a number, to `.to(...)`
_ONLY_FOR_GPUS = re.compile(
    r"torch\.(cuda|accelerator)\.(set_device\w*|synchronize|reset_peak_memory_stats)"
)
_GIVES_THE_DEVICE = re.compile(r"torch\.(cuda|accelerator)\.current_device\w*")
_FOR_BOTH = """\
To keep one script for both this machine and a cluster, choose the device once, and then use
`device` (or `device.type`, for a mesh) everywhere:

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")"""


@dataclass(frozen=True)
class LineChange:
    path: Path
    line: int
    old: str
    new: str  # empty if the line should go

    def is_at(self, site: Site | None) -> bool:
        return site is not None and Path(site.filename) == self.path and site.line == self.line


def find_changes(sources: list[Source], first: Site | None = None) -> list[LineChange]:
    changes = [change for source in sources for change in changes_in(source)]
    return sorted(changes, key=lambda change: not change.is_at(first))


def advice(changes: list[LineChange]) -> str:
    heading = "The script asks for a GPU, and its ranks have none."
    if changes:
        return f"{heading} To run it on the CPU, change:\n\n{_listed(changes)}\n\n{_FOR_BOTH}"
    return (
        f"{heading} Look at the lines above, and at the\nsettings that they use. On the CPU, the "
        f'device is "cpu" and the backend is "gloo".\n\n{_FOR_BOTH}'
    )


def advice_after_leaving(sources: list[Source], site: Site) -> str:
    """Empty, unless the script left at `site` because of a test that is about GPUs."""
    trees = [source.tree for source in sources if source.path == Path(site.filename)]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.If | ast.Assert) and _is_gpu_check(node, site.line):
            text = (
                "The script ended at a check for GPUs, and its ranks have none. To run it on the "
                f"CPU,\nremove this check:\n\n  {Site(site.filename, node.lineno)}"
            )
            changes = find_changes(sources)
            return f"{text}\n\nAlso change:\n\n{_listed(changes)}" if changes else text
    return ""


def _is_gpu_check(node: ast.If | ast.Assert, line: int) -> bool:
    """Whether it is an `assert` on that line, or an `if` that leads straight to it, about GPUs."""
    ends = [node] if isinstance(node, ast.Assert) else [node.body[-1], *node.orelse[-1:]]
    is_there = any(end.lineno <= line <= (end.end_lineno or 0) for end in ends)
    return is_there and bool(_ASKS_ABOUT_GPUS.search(ast.unparse(node.test)))


def _listed(changes: list[LineChange]) -> str:
    entries = [
        f"  {change.path.name}, line {change.line}: {change.old.strip()}\n"
        + (f"    to: {change.new.strip()}" if change.new.strip() else "    remove this line")
        for change in changes[:MOST_LINES]
    ]
    if len(changes) > MOST_LINES:
        entries.append(f"  and {len(changes) - MOST_LINES} more like these")
    return "\n".join(entries)


def changes_in(source: Source) -> list[LineChange]:
    lines = source.text.split("\n")
    edits = defaultdict(list)
    for node, start, text in _edits(source.tree):
        if start is not None or node.lineno == node.end_lineno:
            begin = node.col_offset if start is None else start
            edits[node.end_lineno].append((begin, node.end_col_offset, text))
    changes = []
    for number, spans in sorted(edits.items()):
        line = lines[number - 1].encode()  # the parser's columns count bytes
        for begin, end, text in sorted(spans, reverse=True):
            before, after = line[:begin], line[end:]
            if not text and after.startswith(b","):  # a keyword argument goes with its comma
                after = after[1:].lstrip()
            elif not text and before.rstrip().endswith(b","):
                before = before.rstrip()[:-1]
            line = before + text.encode() + after
        new = "" if line.lstrip().startswith(b"#") else line.decode()
        if new != lines[number - 1]:
            changes.append(LineChange(source.path, number, lines[number - 1], new))
    return changes


def _edits(node: ast.AST) -> Iterator[tuple[Any, int | None, str]]:
    """A node, the column on its last line from which to replace it (None: all), and the text."""
    match node:
        case ast.If(test=test) | ast.IfExp(test=test) if _chooses_by_device(test):
            return  # the script has a branch for the CPU here
        case ast.Compare() | ast.Dict(keys=[ast.Constant("cuda" | "cpu"), *_]):
            return  # as in `device.type == "cuda"`, which asks for nothing
        case ast.Expr(ast.Call(func=func)) if _ONLY_FOR_GPUS.fullmatch(ast.unparse(func)):
            yield node, None, ""
        case ast.Call(func=func) if _GIVES_THE_DEVICE.fullmatch(ast.unparse(func)):
            yield node, None, '"cpu"'
        case ast.Call(func=ast.Attribute(attr="cuda", end_col_offset=int(end)) as func) if (
            func.end_lineno == node.end_lineno
        ):
            yield node, end - len("cuda"), "cpu()"
            yield from _edits(func)
        case ast.Call(func=func, args=[ast.Constant("cuda"), _]) if (
            ast.unparse(func) == "torch.device"
        ):
            yield node, None, 'torch.device("cpu")'
        case ast.Call(func=ast.Attribute(attr="to" | "device") as func, args=[first, *_]) if (
            _is_gpu_number(first)
        ):
            yield first, None, '"cpu"'
            yield from _edits(func)
        case ast.keyword(arg="device" | "map_location", value=value) if _is_gpu_number(value):
            yield value, None, '"cpu"'
        case ast.keyword(arg="device_ids" | "output_device"):
            yield node, None, ""
        case ast.Call(func=func) if ast.unparse(func).endswith("init_process_group"):
            for child in ast.iter_child_nodes(node):  # torch refuses the CPU as a `device_id`
                is_device = isinstance(child, ast.keyword) and child.arg == "device_id"
                yield from [(child, None, "")] if is_device else _edits(child)
        case ast.Call(func=func) if ast.unparse(func) == "torch.accelerator.current_accelerator":
            yield node, None, 'torch.device("cpu")'
        case ast.keyword(arg="device_id"):  # of FullyShardedDataParallel
            yield node, None, 'device_id=torch.device("cpu")'
        case ast.keyword(arg="help" | "choices"):
            return
        case ast.Constant(str(text)) if re.fullmatch(r"cuda(:\d+)?", text):
            yield node, None, '"cpu"'
        case ast.Constant(str(text)) if re.fullmatch(r"nccl|[\w:,]*cuda:nccl[\w:,]*", text):
            yield node, None, '"gloo"'
        case ast.JoinedStr([ast.Constant("cuda:"), _]):
            yield node, None, '"cpu"'
        case ast.Call(func=ast.Attribute(value=ast.Constant(str(text)), attr="format")) if (
            text.startswith("cuda:")
        ):
            yield node, None, '"cpu"'
        case ast.BinOp(left=ast.Constant("cuda:" | "cuda:%d" | "cuda:%s")):
            yield node, None, '"cpu"'
        case ast.JoinedStr():
            return  # Python 3.11 does not know the columns inside an f-string
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _edits(child)


def _chooses_by_device(test: ast.expr) -> bool:
    text = ast.unparse(test)
    return "is_available" in text or (isinstance(test, ast.Compare) and "cuda" in text)


def _is_gpu_number(node: ast.expr) -> bool:
    match node:
        case ast.Constant(int()):
            return True
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return bool(_NAMES_A_GPU.fullmatch(name))
    return False
