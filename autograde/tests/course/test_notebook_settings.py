"""A right answer keeps its marks whatever the student has set in torch, earlier in the notebook."""

import contextlib

import pytest
import torch
from course_files import ASSIGNMENTS, Session, cells_of, notebook_path, points, role

pytestmark = [pytest.mark.ranks, pytest.mark.spread, pytest.mark.usefixtures("kept_ranks")]
QUICK = "01", "02", "03", "07"


@contextlib.contextmanager
def for_precision():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def for_speed():
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_float32_matmul_precision("highest")


@contextlib.contextmanager
def for_debugging():
    torch.use_deterministic_algorithms(True)
    try:
        with torch.autograd.set_detect_anomaly(True):
            yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("settings", [for_precision, for_speed, for_debugging])
@pytest.mark.parametrize(
    "assignment",
    [pytest.param(a, marks=[] if a.startswith(QUICK) else pytest.mark.stress) for a in ASSIGNMENTS],
)
def test_the_solution_passes(assignment, settings):
    session, failures = Session(), {}
    for cell in cells_of(notebook_path("source", assignment)):
        if cell.cell_type == "code" and role(cell) in ("locked", "answer"):
            assert session.run(cell.id, cell.source) is None
        elif role(cell) == "test" and points(cell):
            with settings():
                if error := session.run(cell.id, cell.source):
                    failures[cell.id] = repr(error)[:300]
    assert not failures
