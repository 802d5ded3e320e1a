"""Reading a cell's code without running it."""

import ast
import functools
import hashlib
import re
import symtable
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

IMPORTS = (ast.Import, ast.ImportFrom)


def parse(source: str) -> ast.Module:
    """The cell's statements without its magics, or none if it does not parse."""
    with warnings.catch_warnings(action="ignore"):
        for text in (
            source,
            re.sub(r"(?m)^([ \t]*)(?:[%!?].*|[\w.]+\?+[ \t]*)$", r"\1pass", source),
        ):
            try:
                return ast.parse(text)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                continue
    return ast.Module([], [])


@functools.lru_cache(maxsize=1024)
def defined_names(source: str) -> frozenset[str]:
    """The functions, classes and variables that the cell defines at its top level."""
    names = set()
    for statement in parse(source).body:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.Assign() | ast.AnnAssign():
                stored = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
                names.update(node.id for node in stored if isinstance(node.ctx, ast.Store))
    return frozenset(names)


@dataclass(frozen=True)
class GlobalNames:
    bound: frozenset[str] = frozenset()  # by any statement at the top level, such as a loop
    read: frozenset[str] = frozenset()  # at any depth


@functools.lru_cache(maxsize=256)
def global_names(source: str) -> GlobalNames:
    try:
        with warnings.catch_warnings(action="ignore"):
            top = symtable.symtable(ast.unparse(parse(source)), "<cell>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return GlobalNames()
    scopes = [top]
    for scope in scopes:
        scopes += scope.get_children()
    symbols = (symbol for scope in scopes for symbol in scope.get_symbols())
    return GlobalNames(
        bound=frozenset(
            each.get_name()
            for each in top.get_symbols()
            if each.is_assigned() or each.is_imported()
        ),
        read=frozenset(
            each.get_name() for each in symbols if each.is_global() and each.is_referenced()
        ),
    )


def statements(source: str) -> list[str]:
    """The cell's top-level statements, without comments and in one spelling."""
    try:
        return [ast.unparse(node) for node in parse(source).body]
    except RecursionError:
        return []


def is_only_text(source: str) -> bool:
    """Whether a cell has only comments and literals, which it may print, or is not Python."""

    def is_text(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Name("print" | "display" | "Markdown"), arguments):
                return all(map(is_text, arguments))
            case ast.Expr(value) | ast.Assign(value=ast.Constant(str()) as value):
                return is_text(value)
        return isinstance(node, ast.Constant | ast.JoinedStr)

    return all(map(is_text, parse(source).body))


def has_a_sentence(source: str) -> bool:
    """Whether one string in the code has at least five words, as when it prints an answer."""
    strings = (node.value for node in ast.walk(parse(source)) if isinstance(node, ast.Constant))
    return any(isinstance(each, str) and len(each.split()) >= 5 for each in strings)


def new_comments(original: str, edited: str) -> str:
    """The text of the comments that were added to a cell, if it has at least five words in all."""
    known = set(re.findall("#.*", original))
    added = (each.lstrip("# ") for each in re.findall("#.*", edited) if each not in known)
    text = "\n".join(added)
    return text if len(text.split()) >= 5 else ""


def import_lines(source: str) -> list[str]:
    """The top-level imports, with any `try` that guards nothing else."""
    return [
        ast.unparse(node)
        for node in parse(source).body
        if all(
            isinstance(each, IMPORTS) for each in (node.body if type(node) is ast.Try else [node])
        )
    ]


def imported_modules(sources: Iterable[str]) -> set[str]:
    """With the packages above each, and `a.b` for `from a import b`, as that may be a module."""
    names: set[str] = set()
    for source in sources:
        names |= _imports(source)
    return {name.rsplit(".", up)[0] for name in names for up in range(name.count(".") + 1)}


@functools.lru_cache(maxsize=1024)
def _imports(source: str) -> frozenset[str]:
    names: set[str] = set()
    nodes: list[ast.AST] = [parse(source)]
    for node in nodes:  # `ast.walk` would also visit every expression, which holds no import
        nodes += (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
        if isinstance(node, ast.Import):
            names.update(each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.update(f"{node.module}.{each.name}" for each in node.names)
    return frozenset(names)


def imported_packages(sources: Iterable[str]) -> set[str]:
    return {name for name in imported_modules(sources) if "." not in name}


def same_text(one: str, other: str) -> bool:
    """Equal but for spacing, which editors change as they please."""
    return one.split() == other.split()


def fingerprint(text: str) -> str:
    """The same for texts that differ only in the spaces at their ends and at their lines' ends."""
    tidy = "\n".join(line.rstrip() for line in text.strip().splitlines())
    return hashlib.sha256(tidy.encode(errors="replace")).hexdigest()[:10]
