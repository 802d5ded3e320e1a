import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from nbformat import from_dict
from nbgrader.utils import compute_checksum

from shardcore.notebooks.code import fingerprint
from shardlab import cli, compare, progress
from shardlab.student import material, passes, workspace

ROOT = Path(__file__).parents[3]
ASSIGNMENT = "assignments/01-memory/01-memory.ipynb"
ERROR = {"output_type": "error", "ename": "CheckFailed", "evalue": "", "traceback": []}


@pytest.fixture
def work(tmp_path):
    workspace.fill(tmp_path / "work")
    return tmp_path / "work"


def save(work, name, answer, outputs=()):
    notebook = json.loads((work / ASSIGNMENT).read_bytes())
    cells = {cell["id"]: cell for cell in notebook["cells"]}
    cells[name].update(source=answer, execution_count=1)
    for check in (cell for other, cell in cells.items() if other.startswith(f"{name}_")):
        if check["cell_type"] == "code":
            check.update(execution_count=2, outputs=list(outputs))
    (work / ASSIGNMENT).write_text(json.dumps(notebook))


def passed_after(*runs):
    """What a check that passes leaves in a kernel that has run these cells."""
    outputs = []
    shell = SimpleNamespace(
        history_manager=SimpleNamespace(input_hist_raw=runs),
        display_pub=SimpleNamespace(publish=lambda _, metadata: outputs.append(metadata)),
    )
    with mock.patch.object(passes, "notebook_shell", lambda: shell):
        passes.record_pass()
    return [{"output_type": "display_data", "data": {}, "metadata": each} for each in outputs]


def recorded_by_9b4005e(text):
    metadata = {"shardlab": {"checked": [fingerprint(text)]}}
    return [{"output_type": "display_data", "data": {}, "metadata": metadata}]


def first_row(folder):
    return progress(folder).rows[0][1:]


def test_a_new_folder_has_nothing_started(work):
    assert {row[2] for row in progress(work).rows} == {"not started"}


SAVED, OTHER = "def take_shard(full):\n    return 1", "def take_shard(full):\n    return None"
CHANGED = "changed since its checks passed"


@pytest.mark.parametrize(
    ("outputs", "count", "state"),
    [
        (passed_after(SAVED), "1 of 4", "passed"),
        (passed_after(OTHER, f"{SAVED}  \n", "full = 3", "not Python"), "1 of 4", "passed"),
        (passed_after(OTHER), "0 of 4", CHANGED),
        (passed_after(SAVED, OTHER), "0 of 4", CHANGED),
        (passed_after(SAVED, "take_shard = mended"), "0 of 4", CHANGED),
        ([*passed_after(SAVED), ERROR], "0 of 4", "failing"),
        (recorded_by_9b4005e(SAVED), "1 of 4", "passed"),
        (recorded_by_9b4005e(OTHER), "0 of 4", CHANGED),
        ([], "0 of 4", "checks not run yet"),
    ],
)
def test_a_pass_belongs_to_the_text_that_was_checked(work, outputs, count, state):
    save(work, "take_shard", SAVED, outputs)
    for folder in work, work / "lessons", work.parent:
        assert first_row(folder)[0] == count
        assert f"{state}: take_shard" in first_row(folder)[1]


USES_HELPER = "def take_shard(full):\n    return outer(full)"
HELPERS = "def inner(x):\n    return x\n\ndef outer(x):\n    return inner(x)"


def with_cell_above(work, name, text):
    notebook = json.loads((work / ASSIGNMENT).read_bytes())
    place = [cell["id"] for cell in notebook["cells"]].index(name)
    notebook["cells"].insert(place, {"cell_type": "code", "id": "mine", "source": text})
    (work / ASSIGNMENT).write_text(json.dumps(notebook))


@pytest.mark.parametrize(
    ("saved_helpers", "state"),
    [
        (HELPERS, "passed"),
        (f"# A comment.\n{HELPERS}\nfull = unused = 3", "passed"),
        (HELPERS.replace("return x", "return None"), CHANGED),
        (HELPERS.replace("def inner(x):", "def inner(x"), CHANGED),
        (f"{HELPERS}\ninner.__defaults__ = (1,)", CHANGED),
        ("", CHANGED),
    ],
)
def test_a_pass_belongs_to_the_helpers_that_the_answer_uses_too(work, saved_helpers, state):
    save(work, "take_shard", USES_HELPER, passed_after(HELPERS, USES_HELPER))
    with_cell_above(work, "take_shard", saved_helpers)
    assert f"{state}: take_shard" in first_row(work)[1]


def test_two_answers_may_define_the_same_helper(work):
    first = f"{HELPERS}\n{USES_HELPER}"
    second = first.replace("take_shard", "gather_full")
    for name, text in ("take_shard", first), ("gather_full", second):
        save(work, name, text, passed_after(first, second))
    assert "passed: take_shard, gather_full" in first_row(work)[1]


def test_a_pass_belongs_to_a_module_beside_the_notebook_too(work, monkeypatch):
    monkeypatch.chdir((work / ASSIGNMENT).parent)
    module, answer = (
        (work / ASSIGNMENT).with_name("mine.py"),
        f"from mine import outer\n{USES_HELPER}",
    )
    module.write_text(HELPERS)
    save(work, "take_shard", answer, passed_after(answer))
    assert "passed: take_shard" in first_row(work)[1]
    module.write_text("outer = None")
    assert f"{CHANGED}: take_shard" in first_row(work)[1]


def solve_and_run(path):
    """Saves the model answers, and what each check records in a run from top to bottom."""
    source = json.loads((ROOT / "source" / path.stem / path.name).read_bytes())
    solutions = {cell["id"]: cell["source"] for cell in source["cells"]}
    notebook, runs = json.loads(path.read_bytes()), []
    for cell in (each for each in notebook["cells"] if each["cell_type"] == "code"):
        marks = cell["metadata"].get("nbgrader", {})
        if marks.get("solution"):
            cell["source"] = solutions[cell["id"]]
        runs.append("".join(cell["source"]))
        if marks.get("grade") and not marks.get("solution"):
            cell["outputs"] = passed_after(*runs)
    path.write_text(json.dumps(notebook))


def test_every_assignment_that_is_solved_and_run_in_order_has_passed(work):
    for path in work.glob("assignments/[0-9]*/*.ipynb"):
        solve_and_run(path)
    said = str(progress(work))
    assert "passed: gpipe" in said and "not run yet" not in said and CHANGED not in said


@pytest.mark.parametrize(
    ("limit", "is_stale"), [("SPARE = -1", True), ("SPARE = 1  # microbatches", False)]
)
def test_a_corrected_locked_cell_undoes_the_passes_that_depend_on_it(
    work, tmp_path, monkeypatch, limit, is_stale
):
    path = work / "assignments/07-pipeline/07-pipeline.ipynb"
    solve_and_run(path)
    release = shutil.copytree(ROOT / "release", tmp_path / "release") / path.stem / path.name
    notebook = json.loads(release.read_bytes())
    [cell] = (each for each in notebook["cells"] if each["id"] == "run_schedule_limits")
    cell["source"] = limit
    cell["metadata"]["nbgrader"]["checksum"] = compute_checksum(from_dict(cell))
    release.write_text(json.dumps(notebook))
    with monkeypatch.context() as patch:
        patch.setattr(material, "material_root", lambda: tmp_path)
        workspace.fill(work)
        said = str(progress(work))
    assert "passed: gpipe" in said and ("checks not run yet: run_schedule" in said) == is_stale
    solve_and_run(path)  # the file is now newer than the installed course
    assert "not run yet" not in str(progress(work))


@pytest.mark.parametrize(("limit", "holds"), [("SPARE = 1", True), ("SPARE = -1", False)])
def test_a_pass_that_9b4005e_recorded_depends_on_the_locked_cells_too(tmp_path, limit, holds):
    record = passes.pass_in(recorded_by_9b4005e("SPARE = 1"))
    saved = passes.definitions([limit], tmp_path)
    assert passes.has_same_inputs(record, "check(SPARE)", [limit], saved) == holds


def test_an_answer_that_its_visible_check_only_reads_is_answered_and_not_passed(work):
    save(work, "adam_states", 'adam_states = "8 GB"', passed_after('adam_states = "8 GB"'))
    assert first_row(work)[1].startswith("answered: adam_states*;")
    assert first_row(work)[0] == "0 of 4" and first_row(work)[1].count("*") == 3
    assert "* Not in the count" in str(progress(work))


@pytest.mark.parametrize(("guess", "is_listed"), [(1, True), (2, False), (..., False)])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_missed_prediction_is_listed_by_its_section(work, guess, is_listed, is_damaged):
    lesson = work / "lessons/07-pipeline.ipynb"
    if is_damaged:  # the student then works in the new copy beside it
        lesson.write_text('{"cells": [')
        workspace.fill(work)
        lesson = work / "lessons/07-pipeline.new.ipynb"
    notebook = json.loads(lesson.read_bytes())
    _, metadata = compare(guess, 2)._repr_mimebundle_()
    [cell] = (cell for cell in notebook["cells"] if cell["id"] == "gpipe")
    cell["outputs"] = [{"output_type": "execute_result", "metadata": metadata}]
    lesson.write_text(json.dumps(notebook))
    row = ["lesson 07-pipeline", "", "missed a prediction in: Microbatches"]
    assert (row in progress(work).rows) == is_listed


def test_a_damaged_or_missing_notebook_is_named_and_the_rest_are_listed(work):
    (work / ASSIGNMENT).write_text('{"cells": [')
    (work / "lessons/04-zero.ipynb").write_text('{"cells": [')
    for name, row in ("01-memory", 0), ("04-zero", -1):
        assert f"{name}.ipynb is damaged: run `shardlab start " in progress(work).rows[row][2]
    (work / ASSIGNMENT).unlink()
    assert "missing" in first_row(work)[1]
    assert progress(work).rows[1][2] == "not started"


@pytest.mark.parametrize("place", [ASSIGNMENT, "lessons/01-memory.ipynb"])
def test_work_in_a_replacement_is_named_beside_the_restored_original(work, place):
    notebook = json.loads((work / place).read_bytes())
    notebook["cells"][-1]["source"] = "mine"
    (work / place).with_name("01-memory.new.ipynb").write_text(json.dumps(notebook))
    assert "01-memory.new.ipynb has work that is not in 01-memory.ipynb" in str(progress(work))


def test_a_folder_that_is_not_a_work_folder_is_explained(tmp_path, capsys):
    assert cli.main(["progress", str(tmp_path / "elsewhere")]) == 1
    assert "not a work folder" in capsys.readouterr().err


def test_a_reader_that_leaves_early_causes_no_traceback(work):
    command = [Path(sys.executable).with_name("shardlab"), "progress", work]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
