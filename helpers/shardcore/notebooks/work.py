"""From a student's files to the notebooks and files that will be graded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from shardcore import packages
from shardcore.errors import Held
from shardcore.messages import NotebookJob, Trust
from shardcore.notebooks import file_names, tampering
from shardcore.notebooks.assemble import Rebuilt, assemble, blank, solution
from shardcore.notebooks.code import imported_packages
from shardcore.notebooks.matching import match
from shardcore.notebooks.reading import could_be_notebook, read_notebook
from shardcore.notebooks.template import Assignment
from shardcore.wording import some_of

MAX_NOTEBOOKS = 100
UNTOUCHED = "untouched: no answer was written, so it may be the wrong file"


@dataclass(frozen=True)
class HandedIn:
    files: dict[str, bytes]
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by name


@dataclass(frozen=True)
class Work:
    notebooks: tuple[Rebuilt, ...]  # one for each of the assignment's
    files: dict[str, bytes]
    trusts: tuple[Trust, ...]  # for each notebook
    flags: tuple[str, ...] = ()

    @property
    def jobs(self) -> list[NotebookJob]:
        beside = {f"{each.template.name}.ipynb": each.as_handed_out() for each in self.notebooks}
        return [
            NotebookJob(
                each.steps,
                self.files | beside,
                trust,
                each.template.asked_names if each.template.has_separate_names else None,
            )
            for each, trust in zip(self.notebooks, self.trusts, strict=True)
        ]


def libraries(assignment: Assignment) -> set[str]:
    """The packages that the instructor's notebooks and modules import."""
    files = [*assignment.files.items(), *assignment.solved.items()]
    modules = (data for name, data in files if name.endswith(".py"))
    return imported_packages(
        [*assignment.code, *(data.decode(errors="replace") for data in modules)]
    )


def model_work(assignment: Assignment) -> Work:
    files = assignment.files | assignment.solved
    return Work(tuple(map(solution, assignment.templates)), files, _trusts(assignment))


def _trusts(assignment: Assignment) -> tuple[Trust, ...]:
    return tuple(tampering.trust(assignment, each) for each in assignment.templates)


def rebuild(assignment: Assignment, contents: HandedIn) -> Work:
    """Raises Held unless it is clear what the student meant to hand in."""
    notebooks = {
        name: data for name, data in contents.files.items() if could_be_notebook(name, data)
    }
    if len(notebooks) > MAX_NOTEBOOKS:
        raise Held(f"it has {len(notebooks)} notebooks; the limit is {MAX_NOTEBOOKS}")
    damaged = list(contents.unreadable.values())
    unrelated = []
    versions: dict[str, dict[str, Rebuilt]] = {each.name: {} for each in assignment.templates}
    for name, data in notebooks.items():
        try:
            rebuilt = _recognise(assignment, name, data)
        except Held as held:
            damaged.append(str(held))
            continue
        if rebuilt:
            versions[rebuilt.template.name][name] = rebuilt
        else:
            unrelated.append(f"{name} is not the notebook for {assignment.name}")

    chosen = dict(_choose(assignment, found) for found in versions.values() if found)
    if not chosen:
        raise Held("; ".join(damaged + unrelated) or _no_notebook(contents))
    by_template = {rebuilt.template.name: rebuilt for rebuilt in chosen.values()}
    missing = [each for each in assignment.templates if each.name not in by_template]
    if damaged and (missing or not all(map(is_attempted, chosen.values()))):
        raise Held("; ".join(damaged))  # the damaged file may be the one with the work in it

    others = {name: data for name, data in contents.files.items() if name not in notebooks}
    home = PurePosixPath(next(iter(chosen))).parent
    files, file_flags = _files(assignment, others, home)
    unused = tuple(_unused_edits(assignment, others, files))
    flags = [*damaged, *file_flags, *(f"{each.name}.ipynb was not handed in" for each in missing)]
    for rebuilt in chosen.values():
        flags += [*rebuilt.flags, *tampering.signs(rebuilt)]
    has_cells = any(e.cell is None and e.is_code for each in chosen.values() for e in each.entries)
    is_blank = not has_cells and not any(map(is_attempted, chosen.values()))
    if is_blank and not any(_is_edited(assignment, k, files.get(k)) for k in assignment.editable):
        flags.append(UNTOUCHED)
    ordered = [by_template.get(each.name) or blank(each) for each in assignment.templates]
    ordered = [replace(each, left_out=(*each.left_out, *unused)) for each in ordered]
    return Work(tuple(ordered), files, _trusts(assignment), tuple(flags))


def _recognise(assignment: Assignment, name: str, data: bytes) -> Rebuilt | None:
    notebook = read_notebook(name, data)
    matches = [match(template, notebook.cells) for template in assignment.templates]
    best = max(
        (each for each in matches if each.is_this_notebook),
        key=lambda each: (each.likeness, file_names.same_title(name, each.template.name)),
        default=None,
    )
    return replace(assemble(best), python=notebook.python) if best else None


def _choose(assignment: Assignment, versions: dict[str, Rebuilt]) -> tuple[str, Rebuilt]:
    """The one version that has work in it. Which of two is the final one is not ours to guess."""
    attempts = {name: each for name, each in versions.items() if is_attempted(each)} or versions
    distinct = {answer_texts(each): name for name, each in attempts.items()}
    if len(distinct) > 1:
        listed = " and ".join(distinct.values())
        raise Held(
            f"{listed} have different answers. Hand in only one, or the instructor can choose one "
            f"with: shardgrade grade {assignment.name} FILE --student ID"
        )
    return max(attempts.items(), key=lambda item: len(item[1].entries))


def answer_texts(rebuilt: Rebuilt) -> tuple[tuple[str, ...], ...]:
    texts = ["" if entry.is_untouched else entry.text for entry in rebuilt.work]
    elsewhere = rebuilt.answered_elsewhere
    for name, added in rebuilt.beside_answers.items():
        texts.append("\n".join(each.text for each in added if each.is_prose or name in elsewhere))
    return tuple(tuple(filter(None, map(str.rstrip, text.splitlines()))) for text in texts)


def is_attempted(rebuilt: Rebuilt) -> bool:
    return not all(entry.is_untouched for entry in rebuilt.work)


def _no_notebook(contents: HandedIn) -> str:
    listed = some_of(contents.files)
    return f"it has no notebook, only {listed}" if listed else "it has no files"


def _files(
    assignment: Assignment, submitted: dict[str, bytes], home: PurePosixPath
) -> tuple[dict[str, bytes], list[str]]:
    """The instructor's files, and those of the student's that stand in for nothing of ours."""
    # An editable file with no solution markers may be the solution, so nobody is given ours.
    unmarked = assignment.editable - assignment.solved.keys()
    files = dict(assignment.files)
    ours = {_module(PurePosixPath(name)) for name in files if name.endswith(".py")}
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents}
    shadows = set()
    theirs = {}
    named = _original_names(submitted) | submitted
    versions = {n for each in assignment.editable for n in _namesakes(assignment, named, each)}
    for name, data in named.items():
        if not PurePosixPath(name).is_relative_to(home):
            continue
        path = PurePosixPath(name).relative_to(home)
        if str(path) in assignment.editable:
            theirs[str(path)] = data
        elif str(path) in folders or any(str(each) in files for each in (path, *path.parents)):
            continue
        elif _is_module(path) and (_module(path) in ours or packages.is_importable(_module(path))):
            shadows.update([] if name in versions else [path.parts[0]])
        elif len(name.encode()) <= 255:
            files[str(path)] = data
    flags = [
        f"{name} was ignored, because it would replace a module of the same name"
        for name in sorted(shadows)
    ]
    for wanted in sorted(assignment.editable):
        if _is_edited(assignment, wanted, theirs.get(wanted)):
            continue
        edited = _edited(assignment, submitted, wanted, _namesakes(assignment, submitted, wanted))
        if len(edited) == 1:
            state = "is unchanged" if wanted in theirs else "was not handed in"
            [(theirs[wanted], name)] = edited.items()
            flags.append(f"{home / wanted} {state}, so {name} was used in its place")
        elif wanted in theirs and wanted in unmarked:
            flags.append(f"{home / wanted} is the instructor's own version, with no change")
    return {name: data for name, data in files.items() if name not in unmarked} | theirs, flags


def _is_edited(assignment: Assignment, editable: str, data: bytes | None) -> bool:
    original = assignment.files.get(editable)
    return data is not None and (original is None or data.splitlines() != original.splitlines())


def _edited(
    assignment: Assignment, submitted: dict[str, bytes], editable: str, names: list[str]
) -> dict[bytes, str]:
    """One of the names for each version of an editable file that differs from the released one."""
    return {submitted[n]: n for n in names if _is_edited(assignment, editable, submitted[n])}


def _namesakes(
    assignment: Assignment, submitted: dict[str, bytes], editable: str, loosely: bool = False
) -> list[str]:
    """The files with its name, in any folder, but for those that are another of the course's.

    `loosely` adds those with more in their names, such as work_final.py for work.py.
    """

    def title(name: str) -> PurePosixPath:
        return PurePosixPath(file_names.before_renaming(PurePosixPath(name).name).casefold())

    def is_alike(found: PurePosixPath, wanted: PurePosixPath) -> bool:
        is_longer = wanted.stem in found.stem and wanted.suffix in found.suffixes
        return found == wanted or (loosely and is_longer)

    ours = assignment.files.keys() | assignment.editable

    def known_as(name: str) -> str:
        endings = (each for each in ours if f"/{name}".endswith(f"/{each}"))
        return max(endings, key=len, default=editable)

    return [n for n in submitted if is_alike(title(n), title(editable)) and known_as(n) == editable]


def _unused_edits(
    assignment: Assignment, submitted: dict[str, bytes], used: dict[str, bytes]
) -> Iterator[str]:
    """Why an editable file that is graded may not be the one that the student meant."""
    for wanted in sorted(assignment.editable):
        alike = _namesakes(assignment, submitted, wanted, loosely=True)
        versions = _edited(assignment, submitted, wanted, alike)
        if ignored := [name for data, name in versions.items() if data != used.get(wanted)]:
            yield (
                f"{wanted}: the grader did not use the version in {some_of(ignored)}. To use it, "
                f"the instructor can save it as {wanted} in a folder with the notebook, and run: "
                f"shardgrade grade {assignment.name} FOLDER --student ID"
            )
        elif not _namesakes(assignment, submitted, wanted):
            yield f"{wanted} was not handed in"


def _original_names(submitted: dict[str, bytes]) -> dict[str, bytes]:
    """A renamed file also goes by the name that the notebook knows, unless two files would."""
    originals = {name: file_names.before_renaming(name) for name in submitted}
    counts = Counter(originals.values())
    return {first: submitted[name] for name, first in originals.items() if counts[first] == 1}


def _module(path: PurePosixPath) -> str:
    return path.parts[0].partition(".")[0]


def _is_module(path: PurePosixPath) -> bool:
    return path.suffix in (".py", ".so")
