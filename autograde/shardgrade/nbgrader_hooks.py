"""What a course's nbgrader_config.py names, to make nbgrader's own commands and buttons safe.

nbgrader builds a converter's exporter before it touches any file, so that is where these refuse.
Its `pre_convert_hook` runs after the old results are deleted, and its errors are ignored.
Before it builds the exporter it looks for notebooks, and stops if there are none, as for work from
a zip. No setting reaches that step, so importing this module wraps it. It also wraps the step that
copies an assignment's other files to the release, for the same reason.
"""

from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote

from nbconvert.exporters import NotebookExporter
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell
from nbgrader.converters import Autograde, GenerateAssignment, NbGraderException
from nbgrader.converters.base import BaseConverter
from nbgrader.plugins import ExportPlugin
from nbgrader.preprocessors import ClearSolutions, NbGraderPreprocessor
from nbgrader.utils import find_all_files
from traitlets.config import Config

from shardcore.files import write_files
from shardcore.terminal import command_line
from shardcore.text import decode
from shardgrade.errors import ShardgradeError


class AutogradeOnlyFromTerminal(NotebookExporter):
    """Refuses formgrader's Autograde button. `nbgrader autograde` still runs when it is typed."""

    def __init__(self, parent: BaseConverter, **options: Any) -> None:
        from nbgrader.apps import NbGraderAPI

        if isinstance(parent.parent, NbGraderAPI):
            _refuse(parent, "Autograde would run this student's code outside the sandbox", "grade")
        super().__init__(parent=parent, **options)


class RefuseFeedback(NotebookExporter):
    def __init__(self, parent: BaseConverter, **options: Any) -> None:
        _refuse(parent, "nbgrader's feedback would show students the hidden tests", "feedback")


_find_notebooks = BaseConverter.init_notebooks


def _refuse_or_find_notebooks(converter: BaseConverter) -> None:
    if issubclass(converter.exporter_class, (AutogradeOnlyFromTerminal, RefuseFeedback)):
        converter.exporter_class(parent=converter, config=converter.config)
    _find_notebooks(converter)


BaseConverter.init_notebooks = _refuse_or_find_notebooks


def _refuse(converter: BaseConverter, danger: str, command: str) -> NoReturn:
    instead = command_line("shardgrade", command, converter.coursedir.assignment_id)
    message = f"{danger}.\nNothing was changed. In a terminal, run: {instead}"
    converter.log.error(message)
    raise NbGraderException(message)


class RefuseExport(ExportPlugin):
    def export(self, gradebook: object) -> None:
        raise SystemExit(
            "nbgrader export would give 0 to work that is held or not yet marked, so nothing was "
            "written. For all the marks, run: shardgrade term > grades.csv"
        )


class ClearUnusedAttachments(NbGraderPreprocessor):
    """A pasted picture is stored beside its cell's text, so clearing a solution leaves it there."""

    def preprocess_cell(
        self, cell: NotebookNode, resources: Any, index: int
    ) -> tuple[NotebookNode, Any]:
        for name in list(cell.get("attachments", ())):
            if f"attachment:{unquote(name)}" not in unquote(cell.source):
                del cell["attachments"][name]
                if not cell["attachments"]:
                    del cell["attachments"]
        return cell, resources


def other_files(folder: Path, ignored: list[str]) -> dict[str, bytes]:
    """Everything in an assignment's folder but its notebooks."""
    paths = sorted(map(Path, find_all_files(str(folder), [*ignored, "*.ipynb"])))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def starter_files(folder: Path, files: dict[str, bytes], config: Config) -> dict[str, bytes]:
    """The students' version of each file that has solution markers.

    In a file that students do not edit, only a Python comment counts as a marker.
    """
    editable = Autograde(config=config).exclude_overwriting.get(folder.name, [])
    clear, starters = ClearSolutions(config=config), {}
    for name in (name for name in files if name in editable or name.endswith(".py")):
        read = decode(files[name])
        marked = [each for each in read.text.splitlines() if clear.begin_solution_delimeter in each]
        if any(name in editable or line.lstrip().startswith("#") for line in marked):
            cell = (new_code_cell if name.endswith(".py") else new_markdown_cell)(read.text)
            try:
                clear._replace_solution_region(cell, "python")
            except RuntimeError as error:
                raise ShardgradeError(
                    f"{folder / name}: {error}. End each solution with a line that says "
                    f"{clear.end_solution_delimeter}."
                ) from None
            starters[name] = read.encode(cell.source)
    return starters


def _copy_starter_files(converter: GenerateAssignment, assignment: str, student: str) -> None:
    source = Path(converter._format_source(assignment, student))
    files = other_files(source, converter.coursedir.ignore)
    starters = starter_files(source, files, converter.config)
    _copy_files(converter, assignment, student)
    release = Path(converter._format_dest(assignment, student))
    write_files({release / name: data for name, data in starters.items()})


_copy_files = GenerateAssignment.init_assignment
GenerateAssignment.init_assignment = _copy_starter_files
