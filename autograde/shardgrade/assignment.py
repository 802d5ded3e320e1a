"""An assignment as nbgrader compiles it from source/, held in memory."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from nbconvert.exporters import NotebookExporter
from nbformat import NotebookNode
from nbformat.warnings import MissingIDFieldWarning
from nbgrader.converters import Autograde, GenerateAssignment
from nbgrader.nbgraderformat import SchemaTooOldError
from nbgrader.preprocessors import CheckCellMetadata, ClearHiddenTests, ClearSolutions, SaveCells
from traitlets.utils.importstring import import_item

from shardcore.notebooks.template import Assignment, Cell, Template, grade_id, role_of
from shardcore.terminal import command_line
from shardgrade.course import Course
from shardgrade.errors import ShardgradeError
from shardgrade.nbgrader_hooks import ClearUnusedAttachments, other_files, starter_files


def load_assignments(course: Course, names: Sequence[str] = ()) -> list[Assignment]:
    """Those named, or else all."""
    return [load_assignment(course, name) for name in names or _known(course)]


def _known(course: Course) -> list[str]:
    if known := course.assignments():
        return known
    raise ShardgradeError(
        f"{course.root} has no assignments in {course.layout.source_directory}/. "
        "Run shardgrade from the course's root."
    )


def load_assignment(course: Course, name: str) -> Assignment:
    known = _known(course)
    name = Path(name).name  # a shell completes it to source/01-memory/
    if name not in known:
        raise ShardgradeError(f"There is no assignment {name!r}. Choose from: {', '.join(known)}.")
    folder = course.folder("source", name)
    files = other_files(folder, course.layout.ignore)
    starters = starter_files(folder, files, course.config)
    editable = Autograde(course.layout, config=course.config).exclude_overwriting.get(name, [])
    return Assignment(
        name=name,
        templates=tuple(
            _compile(course, name, path) for path in sorted(folder.glob("[!.]*.ipynb"))
        ),
        files=files | starters,
        editable=frozenset(editable),
        solved={name: files[name] for name in starters},
    )


def require_editable(assignment: Assignment) -> None:
    """Otherwise the instructor's file would replace the one with the student's work in it."""
    if unlisted := sorted(assignment.solved.keys() - assignment.editable):
        listed = {assignment.name: sorted([*assignment.editable, *unlisted])}
        raise ShardgradeError(
            f"{assignment.name}/{unlisted[0]} has solution markers, but the grader would ignore "
            "each student's version of it. Remove the markers, or add this to nbgrader_config.py: "
            f"c.Autograde.exclude_overwriting.update({listed})"
        )


def require_gradable(assignment: Assignment) -> None:
    """`build` works for any kernel, but the grader runs cells in IPython."""
    require_editable(assignment)
    for template in assignment.templates:
        kernel = template.metadata.get("kernelspec", {})
        if not (language := kernel.get("language", "python")).lower().startswith("python"):
            raise ShardgradeError(
                f"{template.name}.ipynb uses the kernel {kernel.get('name')!r}, whose language is "
                f"{language}. shardgrade can run only Python notebooks. Grade this assignment "
                f"with: {command_line('nbgrader', 'autograde', assignment.name)}"
            )


def _compile(course: Course, assignment: str, path: Path) -> Template:
    """Run `nbgrader generate_assignment`'s steps, and keep the notebook at three points."""
    converter = GenerateAssignment(course.layout, config=copy.deepcopy(course.config))
    exporter = NotebookExporter(parent=converter, config=converter.config)
    stages: dict[str, NotebookNode] = {}

    def keep(stage: str) -> Callable[[NotebookNode, Any], tuple[NotebookNode, Any]]:
        return lambda notebook, resources: (
            copy.deepcopy(stages.setdefault(stage, notebook)),
            resources,
        )

    steps = [import_item(s) if isinstance(s, str) else s for s in converter.preprocessors]
    for index, step in enumerate(steps):
        if issubclass(step, ClearSolutions):
            exporter.register_preprocessor(keep("solved"), enabled=True)
        if issubclass(step, SaveCells | ClearHiddenTests):
            exporter.register_preprocessor(keep("master"), enabled=True)
        # nbgrader's second check of the metadata takes a third of the time, and finds nothing new.
        is_repeat = step is CheckCellMetadata and step in steps[:index]
        if not is_repeat and not issubclass(step, SaveCells):  # `record` writes the gradebook
            exporter.register_preprocessor(step)
    exporter.register_preprocessor(ClearUnusedAttachments)
    exporter.register_preprocessor(keep("released"), enabled=True)

    resources = {"nbgrader": {"assignment": assignment, "notebook": path.stem, "student": "."}}
    try:
        with chdir(course.root), warnings.catch_warnings():
            # nbformat would make up an id, a different one in each build.
            warnings.simplefilter("error", MissingIDFieldWarning)
            release, _ = exporter.from_filename(str(path), resources=resources)
    except MissingIDFieldWarning:
        raise ShardgradeError(f"A cell of {path} has no id. Save it once in JupyterLab.") from None
    except SchemaTooOldError:
        raise ShardgradeError(
            f"{path} is for an older nbgrader. Run: {command_line('nbgrader', 'update', path)}"
        ) from None
    except Exception as error:
        raise ShardgradeError(f"nbgrader cannot compile {path}: {error}") from error

    released = stages["released"]
    master = stages.get("master", released)
    cells = tuple(_cells(master, released, stages.get("solved", master)))
    return Template(path.stem, master.metadata, cells, release.encode())


def _cells(master: NotebookNode, released: NotebookNode, solved: NotebookNode) -> Iterator[Cell]:
    released_text = {grade_id(node): node.source for node in released.cells}
    solved_text = {grade_id(node): node.source for node in solved.cells}
    for index, node in enumerate(master.cells):
        if name := grade_id(node):
            yield Cell(name, role_of(node), node, released_text.get(name, ""), solved_text[name])
        else:
            name = node.get("id", f"cell-{index + 1}")
            yield Cell(name, role_of(node), node, node.source, node.source)
