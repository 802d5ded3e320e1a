"""Opening nbgrader's gradebook, and keeping its picture of an assignment up to date."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from nbgrader import api, utils
from nbgrader.dbutil import ALEMBIC_DIR
from sqlalchemy import Engine, create_engine, inspect, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import object_session, selectinload

from shardcore.notebooks.template import Assignment, Template
from shardgrade.course import Course
from shardgrade.errors import ShardgradeError

GRADES, COMMENTS, CELLS = api.Grade.__table__, api.Comment.__table__, api.BaseCell.__table__
NOTEBOOKS, ASSIGNMENTS = api.Notebook.__table__, api.Assignment.__table__
SUBMISSIONS = api.SubmittedAssignment.__table__
SUBMITTED_NOTEBOOKS = api.SubmittedNotebook.__table__
# nbgrader indexes none of these, so finding one student's rows would read the whole term's.
INDEXED = GRADES.c.notebook_id, COMMENTS.c.notebook_id, SUBMITTED_NOTEBOOKS.c.assignment_id


@contextmanager
def open_gradebook(course: Course) -> Iterator[api.Gradebook]:
    try:
        _stamp_if_new(course.layout.db_url)
        with api.Gradebook(
            course.layout.db_url, course.layout.course_id or "default_course"
        ) as book:
            _add_indexes(book.engine)
            yield book
    except (SQLAlchemyError, api.InvalidEntry) as error:
        raise ShardgradeError(
            f"The gradebook cannot be used: {getattr(error, 'orig', error)}\n"
            "What was recorded before is safe. Check the disk's free space and the file's "
            "permissions (for an old gradebook, run `nbgrader db upgrade`), and run this again."
        ) from error


@contextmanager
def locked_marks(course: Course, book: api.Gradebook) -> Iterator[None]:
    """Keep `shardgrade review` from saving a mark between a read of the marks and a write."""
    book.db.commit()  # which also forgets the rows that were read before
    with course.marks_lock():
        yield


def _stamp_if_new(url: str) -> None:
    """nbgrader would do this with an `alembic` command, which is slow and may not be on PATH."""
    engine = create_engine(url)
    with engine.begin() as connection:
        if set(inspect(connection).get_table_names()) <= {"alembic_version"}:
            from alembic.runtime.migration import MigrationContext  # slow to import
            from alembic.script import ScriptDirectory

            MigrationContext.configure(connection).stamp(ScriptDirectory(ALEMBIC_DIR), "head")
    engine.dispose()


def _add_indexes(engine: Engine) -> None:
    if engine.dialect.name == "sqlite":
        with engine.begin() as connection:
            for column in INDEXED:
                table = column.table.name
                connection.exec_driver_sql(
                    f"CREATE INDEX IF NOT EXISTS shardgrade_{table} ON {table} ({column.name})"
                )


def register(book: api.Gradebook, assignment: Assignment, discard_marks: bool = False) -> None:
    """Make the gradebook's cells those of source/, in one transaction.

    Unlike `nbgrader generate_assignment`, this may add and remove cells after grading has begun.
    """
    stored = book.update_or_create_assignment(assignment.name)
    templates = {template.name: template for template in assignment.templates}
    with book.db.no_autoflush:
        notebooks = {notebook.name: notebook for notebook in stored.notebooks}
        for name in templates.keys() - notebooks.keys():
            notebooks[name] = api.Notebook(name=name, assignment=stored)
            book.db.add(notebooks[name])
        gone = [
            cell
            for name, notebook in notebooks.items()
            for cell in _update_cells(book, notebook, templates.get(name))
        ]
    if not discard_marks and (marked := sorted({cell.name for cell in gone if _is_marked(cell)})):
        book.db.rollback()
        raise ShardgradeError(
            f"{assignment.name} no longer has the cell {', '.join(marked)}, which has marks or "
            "comments given by hand. Restore it, or add --discard-marks to delete them."
        )
    for cell in gone:
        _delete(book, [*_rows(cell), cell])
    for name in notebooks.keys() - templates.keys():
        _delete(book, [*notebooks[name].submissions, notebooks[name]])
    book.db.flush()
    book.db.expire_all()
    _complete_all(book, stored)
    book.db.commit()


def _complete_all(book: api.Gradebook, assignment: api.Assignment) -> None:
    notebooks = assignment.notebooks
    wanted = (
        len(notebooks),
        sum(len(each.grade_cells + each.task_cells) for each in notebooks),
        sum(len(each.solution_cells + each.task_cells) for each in notebooks),
    )
    grades, comments = (read_rows(book, assignment.name, each) for each in (GRADES, COMMENTS))
    for student, submission in submissions_of(book, assignment.name).items():
        if (len(submission.notebooks), len(grades[student]), len(comments[student])) != wanted:
            _complete(book, submission)


def _complete(book: api.Gradebook, submission: api.SubmittedAssignment) -> None:
    """Give a submission a row for every notebook, grade and comment that it should have."""
    with book.db.no_autoflush:
        submitted = {each.notebook.name: each for each in submission.notebooks}
        for notebook in submission.assignment.notebooks:
            row = submitted.get(notebook.name)
            if row is None:
                book.db.add(row := api.SubmittedNotebook(notebook=notebook, assignment=submission))
            present = {each.cell_id for each in row.grades}, {each.cell_id for each in row.comments}
            for cell in notebook.grade_cells + notebook.task_cells:
                if cell.id not in present[0]:
                    book.db.add(api.Grade(cell_id=cell.id, notebook=row))
            for cell in notebook.solution_cells + notebook.task_cells:
                if cell.id not in present[1]:
                    book.db.add(api.Comment(cell_id=cell.id, notebook=row))
    book.db.flush()


def find_submission(
    book: api.Gradebook, assignment: str, student: str
) -> api.SubmittedAssignment | None:
    try:
        return book.find_submission(assignment, student)
    except api.MissingEntry:
        return None


def ensure_submission(
    book: api.Gradebook, assignment: str, student: str
) -> api.SubmittedAssignment:
    """A new one is left uncommitted, for the caller to fill in."""
    if submission := find_submission(book, assignment, student):
        return submission
    submission = api.SubmittedAssignment(
        assignment=book.find_assignment(assignment),
        student=book.db.get(api.Student, student) or api.Student(id=student),
    )
    book.db.add(submission)
    _complete(book, submission)
    return submission


def submissions_of(book: api.Gradebook, assignment: str) -> dict[str, api.SubmittedAssignment]:
    """By student."""
    query = book.db.query(api.SubmittedAssignment).join(api.Assignment).filter_by(name=assignment)
    loaded = query.options(selectinload(api.SubmittedAssignment.notebooks))
    return {each.student_id: each for each in loaded}


def read_rows(book: api.Gradebook, assignment: str, table: Any) -> defaultdict[str, dict[str, Any]]:
    """The whole class's GRADES or COMMENTS, read-only, by student and then by "notebook/cell"."""
    tables = table.join(CELLS).join(NOTEBOOKS).join(ASSIGNMENTS)
    tables = tables.join(SUBMITTED_NOTEBOOKS, SUBMITTED_NOTEBOOKS.c.id == table.c.notebook_id)
    tables = tables.join(SUBMISSIONS, SUBMISSIONS.c.id == SUBMITTED_NOTEBOOKS.c.assignment_id)
    query = select(SUBMISSIONS.c.student_id, NOTEBOOKS.c.name + "/" + CELLS.c.name, table)
    query = query.select_from(tables).where(ASSIGNMENTS.c.name == assignment)
    book.db.flush()
    found: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for row in book.db.execute(query).all():
        found[row[0]][row[1]] = row
    return found


def grades_of(submission: api.SubmittedAssignment) -> dict[str, api.Grade]:
    """By "notebook/cell"."""
    return {k: v for row in submission.notebooks for k, v in _by_name(row, row.grades).items()}


def comments_of(submission: api.SubmittedAssignment) -> dict[str, api.Comment]:
    return {k: v for row in submission.notebooks for k, v in _by_name(row, row.comments).items()}


def hand_marks_digest(grades: Mapping[str, Any]) -> str:
    marks = sorted((key, grade.manual_score) for key, grade in grades.items())
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:16]


def _by_name(row: api.SubmittedNotebook, marks: list[Any]) -> dict[str, Any]:
    """Asking each grade or comment for its name would take a query of its own."""
    session = object_session(row)
    assert session is not None
    query = select(CELLS.c.id, CELLS.c.name).where(CELLS.c.notebook_id == row.notebook_id)
    names, notebook = {cell.id: cell.name for cell in session.execute(query)}, row.name
    return {f"{notebook}/{names.get(each.cell_id)}": each for each in marks}


def _update_cells(
    book: api.Gradebook, notebook: api.Notebook, template: Template | None
) -> list[Any]:
    """Add and update the notebook's cells. Return those that source/ no longer has."""
    rows = notebook.grade_cells + notebook.solution_cells + notebook.task_cells
    unclaimed = {(type(row), row.name): row for row in rows + notebook.source_cells}
    if template:
        notebook.kernelspec = json.dumps(template.metadata.get("kernelspec", {}))
        for kind, name, columns in _wanted_cells(template):
            row = unclaimed.pop((kind, name), None) or kind(name=name, notebook=notebook)
            book.db.add(row)
            for column, value in columns.items():
                setattr(row, column, value)
    return list(unclaimed.values())


def _wanted_cells(template: Template) -> Iterator[tuple[type, str, dict[str, Any]]]:
    for cell in template.cells:
        node = cell.node
        graded = {"max_score": cell.points, "cell_type": node.cell_type}
        if utils.is_grade(node):
            yield api.GradeCell, cell.name, graded
        if utils.is_task(node):
            yield api.TaskCell, cell.name, graded
        if utils.is_solution(node):
            yield api.SolutionCell, cell.name, {}
        if cell.points is not None or utils.is_solution(node) or utils.is_locked(node):
            checksum = node.metadata.nbgrader.get("checksum")
            source = {"source": node.source, "checksum": checksum, "locked": utils.is_locked(node)}
            yield api.SourceCell, cell.name, {"cell_type": node.cell_type, **source}


def _rows(cell: Any) -> list[Any]:
    return [*(getattr(cell, "grades", None) or ()), *(getattr(cell, "comments", None) or ())]


def _is_marked(cell: Any) -> bool:
    by_hand = ("manual_score", "extra_credit", "manual_comment")
    return any(getattr(row, key, None) not in (None, "") for row in _rows(cell) for key in by_hand)


def _delete(book: api.Gradebook, rows: Iterable[Any]) -> None:
    for row in rows:
        book.db.delete(row)
