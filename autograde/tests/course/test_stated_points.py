"""The points that an assignment's text states are those of its graded cells."""

import re

import pytest
from course_files import ASSIGNMENTS, cells_of, notebook_path, points

every_assignment = pytest.mark.parametrize("assignment", ASSIGNMENTS)
HEADING = re.compile(r"^(#+ (?:(\d+)\. )?.*\((\d+) points?\b.*)$", re.MULTILINE)
TABLE = re.compile(r"^\|.*\| Points \|\n\|.*\n((?:\|.*\n?)+)", re.MULTILINE)


def tasks(assignment):
    """Each heading that states points, with its cell's text and the graded cells' sum below it."""
    found = []
    for cell in cells_of(notebook_path("source", assignment)):
        if cell.cell_type == "markdown" and (heading := HEADING.search(cell.source)):
            found.append({"heading": heading, "text": cell.source, "graded": 0})
        if points(cell):
            assert found, f"{cell.id} has points, but no heading above it states any"
            found[-1]["graded"] += points(cell)
    return found


def table_rows(text):
    """The first column and the points of each row, if the text has a table of points."""
    table = TABLE.search(text)
    rows = [line.split("|") for line in table[1].splitlines()] if table else []
    return [(row[1].strip(), int(row[-2])) for row in rows]


@every_assignment
def test_a_tasks_heading_and_its_own_table_state_the_points_of_its_cells(assignment):
    for task in tasks(assignment):
        title, _, stated = task["heading"].groups()
        why = f"The cells below {title!r} are worth {task['graded']} points"
        assert int(stated) == task["graded"], f"{why}. Correct the heading."
        if rows := table_rows(task["text"]):
            assert sum(each for _, each in rows) == task["graded"], f"{why}. Correct its table."


@every_assignment
def test_the_table_at_the_top_states_the_points_of_each_exercise(assignment):
    graded, number = {}, None
    for task in tasks(assignment):
        number = task["heading"][2] or number  # a heading with no number continues its exercise
        graded[number] = graded.get(number, 0) + task["graded"]
    rows = table_rows(cells_of(notebook_path("source", assignment))[0].source)
    stated = {name.partition(".")[0]: each for name, each in rows}
    assert stated == graded, "Correct the table of points in the notebook's first cell."
