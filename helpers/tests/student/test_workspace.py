import json
import os
import shutil
import time
from pathlib import Path
from unittest import mock

import nbformat
import pytest

from shardlab import cli
from shardlab.student import lab, material, merging, record, workspace

LESSON, ASSIGNMENT = "lessons/01.ipynb", "assignments/01/01.ipynb"
OUTPUT = {"output_type": "stream", "name": "stdout", "text": "42"}
LOCKED, SOLUTION = {"locked": True, "grade_id": "check"}, {"solution": True, "grade_id": "answer"}


def code(name, text, **metadata):
    return nbformat.v4.new_code_cell(text, id=name, metadata=metadata)


def prose(name, text):
    return nbformat.v4.new_markdown_cell(text, id=name)


def save(path, cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    before = json.loads(path.read_bytes()) if path.exists() else nbformat.v4.new_notebook()
    path.write_text(json.dumps(before | {"cells": cells}))


def read(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    return notebook.cells


def texts(path):
    return [cell.source for cell in read(path)]


def edit(path, **changes):
    cells = read(path)
    for cell in cells:
        cell.update(changes.get(cell.id, {}))
    save(path, cells)


@pytest.fixture
def course(tmp_path, monkeypatch):
    root = tmp_path / "checkout"
    guess = code("guess", "sent = 3 * 4", tags=["prediction"])
    save(root / "course/01.ipynb", [prose("title", "# One"), guess, code("run", "go(1)")])
    answer, check = code("answer", "stub", nbgrader=SOLUTION), code("check", "a", nbgrader=LOCKED)
    save(root / "release/01/01.ipynb", [prose("task", "## Task"), answer, check])
    monkeypatch.setattr(material, "material_root", lambda: root)
    return root


@pytest.fixture
def work(course, tmp_path):
    start(tmp_path / "work")
    return tmp_path / "work"


def start(folder):
    return cli.main(["start", str(folder), "--no-open"])


def test_the_real_course_is_handed_out_without_solutions(tmp_path):
    assert start(tmp_path / "my work") == 0
    files = list(tmp_path.rglob("*.ipynb"))
    assert tmp_path / "my work/lessons/01-memory.ipynb" in files
    assert tmp_path / "my work/assignments/01-memory/01-memory.ipynb" in files
    assert not any(b"BEGIN SOLUTION" in path.read_bytes() for path in files)


def test_a_lesson_arrives_with_its_predictions_blank(work):
    assert texts(work / LESSON) == ["# One", "sent = ...", "go(1)"]


def test_an_untouched_file_is_updated_and_a_deleted_one_comes_back(course, work):
    edit(course / "course/01.ipynb", run={"source": "go(2)"})
    (work / ASSIGNMENT).unlink()
    start(work)
    assert texts(work / LESSON)[-1] == "go(2)"
    assert texts(work / ASSIGNMENT) == ["## Task", "stub", "a"]


def test_opening_and_running_is_no_edit_and_only_a_corrected_cell_loses_its_output(course, work):
    edit(work / LESSON, guess={"outputs": [OUTPUT]}, run={"outputs": [OUTPUT]})
    edit(course / "course/01.ipynb", run={"source": "go(2)"})
    start(work)
    assert texts(work / LESSON) == ["# One", "sent = ...", "go(2)"]
    assert [len(cell.outputs) for cell in read(work / LESSON)[1:]] == [1, 0]
    assert not (work / workspace.BACKUPS).exists()


def test_an_import_that_was_added_to_a_locked_cell_still_runs_after_a_merge(course, work):
    edit(work / ASSIGNMENT, check={"source": "import os\na"})
    for text in "Do it.", "Do it now.":
        edit(course / "release/01/01.ipynb", task={"source": f"## Task\n{text}"})
        start(work)
        run = [cell.source for cell in read(work / ASSIGNMENT) if cell.cell_type == "code"]
        assert run == ["stub", "a", "import os"]


def test_a_correction_is_merged_around_the_students_work_after_a_backup(course, work, capsys):
    task, answer, check = read(work / ASSIGNMENT)
    answer.source = "mine"
    save(work / ASSIGNMENT, [code("top", "import os"), task, answer, code("x", "scratch"), check])
    before = (work / ASSIGNMENT).read_bytes()
    start(work)
    assert (work / ASSIGNMENT).read_bytes() == before
    edit(course / "release/01/01.ipynb", answer={"source": "new stub"}, check={"source": "b"})
    start(work), start(work)
    notice, *rest = texts(work / ASSIGNMENT)
    assert rest == ["import os", "## Task", rest[2], "mine", "scratch", "b"]
    assert rest[2].endswith("```python\nnew stub\n```")
    [backup] = work.glob(f"backups/*/{ASSIGNMENT}")
    assert backup.read_bytes() == before
    assert "- Task" in notice and backup.relative_to(work).as_posix() in notice
    assert capsys.readouterr().out.count(f"Updated {ASSIGNMENT}") == 1

    edit(course / "release/01/01.ipynb", check={"source": "c"})
    start(work)
    assert texts(work / ASSIGNMENT)[1:] == [*rest[:-1], "c"]
    assert len(list(work.glob(f"backups/*/{ASSIGNMENT}"))) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("- Task", "- Task\n\nmy notes"),
        ("- Task", "- Task\n> my notes"),
        ("- Task", "- Task\n> - my notes"),  # JupyterLab continues the list after Enter
        ("- Task", "- Task: my notes"),
        ("from the top.", "from the top. My notes."),
    ],
)
def test_what_a_student_writes_in_the_notice_of_a_merge_survives_the_next(course, work, old, new):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    written = texts(work / ASSIGNMENT)[0].replace(old, new)
    edit(work / ASSIGNMENT, **{merging.NOTICE: {"source": written}})
    for correction in "cd":
        edit(course / "release/01/01.ipynb", check={"source": correction})
        start(work)
        assert texts(work / ASSIGNMENT)[1:] == [written, "## Task", "mine", correction]


def test_an_earlier_releases_notice_has_no_hash_and_so_stays(course, work):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    notice = texts(work / ASSIGNMENT)[0]
    edit(work / ASSIGNMENT, **{merging.NOTICE: {"metadata": {}}})
    edit(course / "release/01/01.ipynb", check={"source": "c"})
    start(work)
    assert texts(work / ASSIGNMENT)[1:] == [notice, "## Task", "mine", "c"]


def test_a_numbered_section_starts_no_list_inside_the_notices_list(course, work):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    edit(course / "release/01/01.ipynb", task={"source": "## 1. gpipe"})
    start(work)
    assert texts(work / ASSIGNMENT)[0].endswith("\n> - Section 1: gpipe")


def test_a_note_in_the_notices_list_is_backed_up_even_if_it_is_the_only_work(course, work):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    written = texts(work / ASSIGNMENT)[0] + "\n> - my notes"
    edit(work / ASSIGNMENT, answer={"source": "stub"}, **{merging.NOTICE: {"source": written}})
    edit(course / "release/01/01.ipynb", check={"source": "c"})
    start(work)
    assert any(written in texts(backup) for backup in work.glob(f"backups/*/{ASSIGNMENT}"))


def test_an_edit_stays_unless_that_cell_is_corrected_and_then_follows_it_as_text(course, work):
    edit(work / LESSON, guess={"source": "sent = 9"}, run={"source": "go('```')"})
    edit(course / "course/01.ipynb", title={"source": "# Uno"})
    start(work)
    assert texts(work / LESSON)[1:] == ["# Uno", "sent = 9", "go('```')"]
    edit(course / "course/01.ipynb", run={"source": "go(2)"})
    start(work)
    *_, guess, corrected, mine = read(work / LESSON)
    assert (guess.source, corrected.source, mine.cell_type) == ("sent = 9", "go(2)", "markdown")
    assert "````python\ngo('```')\n````" in mine.source


def test_a_cell_that_the_course_drops_goes_unless_the_student_wrote_in_it(course, work):
    edit(work / LESSON, guess={"source": "sent = 9"})
    save(course / "course/01.ipynb", [prose("title", "# One"), code("new", "other()")])
    start(work)
    assert texts(work / LESSON)[1:] == ["# One", "sent = 9", "other()"]


@pytest.mark.parametrize("how", ["no ids", "new ids", "a pasted copy", "utf-16", "cp1252"])
def test_an_answer_is_found_however_the_notebook_was_saved(course, work, how):
    cells = read(work / ASSIGNMENT)
    cells[1].source = "mine, café"
    if how == "a pasted copy":
        cells.insert(2, code("answer", "a draft", nbgrader=SOLUTION))
    for number, cell in enumerate(cells):
        if how == "no ids":
            del cell["id"]
        elif how == "new ids":
            cell.id = f"cell-{number}"
    save(work / ASSIGNMENT, cells)
    if how in ("utf-16", "cp1252"):
        notebook = json.loads((work / ASSIGNMENT).read_bytes())
        (work / ASSIGNMENT).write_text(json.dumps(notebook, ensure_ascii=False), how)
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    merged = read(work / ASSIGNMENT)[1:]
    drafts = ["a draft"] * (how == "a pasted copy")
    assert [cell.source for cell in merged] == ["## Task", "mine, café", *drafts, "b"]
    assert [c.id for c in merged if c.metadata.get("nbgrader") == SOLUTION] == ["answer"]


def test_a_file_that_cannot_be_merged_is_kept_and_the_new_one_is_put_beside_it(course, work):
    (work / LESSON).write_text('{"cells": [')
    edit(course / "course/01.ipynb", run={"source": "go(2)"})
    start(work)
    assert (work / LESSON).read_text() == '{"cells": ['
    assert texts(work / "lessons/01.new.ipynb")[-1] == "go(2)"


@pytest.mark.parametrize("is_deleted", [False, True])
def test_work_in_the_copy_beside_a_damaged_file_is_merged_with_later_corrections(
    course, work, is_deleted
):
    beside = work / "assignments/01/01.new.ipynb"
    (work / ASSIGNMENT).write_text('{"cells": [')
    start(work)
    edit(beside, answer={"source": "mine"})
    if is_deleted:
        (work / ASSIGNMENT).unlink()
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    assert texts(beside)[1:] == ["## Task", "mine", "b"]
    assert workspace.usable_copy(work / ASSIGNMENT) == beside


def checkpoint_of(path):
    (path.parent / ".ipynb_checkpoints").mkdir(exist_ok=True)
    return shutil.copy(path, path.parent / f".ipynb_checkpoints/{path.stem}-checkpoint.ipynb")


def test_a_damaged_notebook_is_replaced_from_its_checkpoint_and_corrected(course, work, capsys):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    saved_at = time.mktime((2026, 3, 4, 15, 6, 0, 0, 0, -1))
    os.utime(checkpoint_of(work / ASSIGNMENT), (saved_at, saved_at))
    (work / ASSIGNMENT).write_text('{"cells": [')
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    beside = work / "assignments/01/01.new.ipynb"
    assert texts(beside)[1:] == ["## Task", "mine", "b"]
    assert "checkpoint of 2026-03-04 at 15:06" in capsys.readouterr().out
    edit(beside, answer={"source": "better"})
    start(work)
    assert "better" in texts(beside) and "checkpoint" not in capsys.readouterr().out


def test_the_work_in_a_deleted_notebooks_checkpoint_is_backed_up_and_named(work, capsys):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    for place in ASSIGNMENT, LESSON:  # the lesson has no work in it
        checkpoint_of(work / place)
        (work / place).unlink()
    start(work)
    [backup] = work.glob("backups/**/*.ipynb")
    assert "mine" in texts(backup) and "mine" not in texts(work / ASSIGNMENT)
    assert backup.relative_to(work).as_posix() in capsys.readouterr().out


@pytest.mark.parametrize("deletes_the_original", [False, True])
@pytest.mark.parametrize("newer", ["first", "second"])
def test_a_deleted_replacements_checkpoint_is_not_lost(work, deletes_the_original, newer):
    replacement = work / "assignments/01/01.new.ipynb"
    edit(work / ASSIGNMENT, answer={"source": "first"})
    checkpoints = {"first": checkpoint_of(work / ASSIGNMENT)}
    (work / ASSIGNMENT).write_text("")
    start(work)
    edit(replacement, answer={"source": "second"})
    checkpoints["second"] = checkpoint_of(replacement)
    for text, path in checkpoints.items():
        os.utime(path, (1e9 + (text == newer),) * 2)
    replacement.unlink()
    if deletes_the_original:
        (work / ASSIGNMENT).unlink()
    start(work)
    in_use = workspace.usable_copy(work / ASSIGNMENT)
    visible = {text for each in [in_use, *work.glob("backups/**/*.ipynb")] for text in texts(each)}
    checkpoint_of(in_use)
    hidden = {text for each in checkpoints.values() for text in texts(each)}
    assert newer in visible and {"first", "second"} <= visible | hidden


def test_a_second_damage_does_not_hide_newer_work_in_the_checkpoint(course, work, capsys):
    intact = (work / ASSIGNMENT).read_bytes()
    (work / ASSIGNMENT).write_text("")
    start(work)
    os.utime(work / "assignments/01/01.new.ipynb", (1e9, 1e9))
    (work / ASSIGNMENT).write_bytes(intact)
    edit(work / ASSIGNMENT, answer={"source": "later"})
    checkpoint_of(work / ASSIGNMENT)
    (work / ASSIGNMENT).write_text("")
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    assert "01-checkpoint.ipynb is newer than 01.new.ipynb" in capsys.readouterr().out


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_without_an_intact_checkpoint_the_replacement_is_said_to_be_blank(
    work, capsys, has_checkpoint
):
    (work / ASSIGNMENT).write_text("")
    if has_checkpoint:
        checkpoint_of(work / ASSIGNMENT)
    start(work)
    said = capsys.readouterr().out
    assert "It is blank" in said and "keep the damaged file" in said
    assert texts(work / "assignments/01/01.new.ipynb") == ["## Task", "stub", "a"]


def test_a_damaged_replacement_is_never_recommended_and_may_be_deleted(work, capsys):
    first, second = (work / f"assignments/01/01{end}.ipynb" for end in (".new", ".new.new"))
    checkpoint_of(work / ASSIGNMENT)
    (work / ASSIGNMENT).write_text('{"cells": [')
    start(work), capsys.readouterr()
    edit(first, answer={"source": "mine"})
    checkpoint_of(first)
    first.write_text('{"cells": [')
    start(work)
    [_, note] = capsys.readouterr().out.splitlines()
    assert "01.new.ipynb is damaged. Work in 01.new.new.ipynb" in note and "mine" in texts(second)
    first.unlink()
    start(work)
    assert not first.exists() and workspace.usable_copy(work / ASSIGNMENT) == second


@pytest.mark.parametrize(("place", "cell"), [(ASSIGNMENT, "answer"), (LESSON, "guess")])
def test_work_in_a_replacement_is_named_while_the_restored_original_lacks_it(
    course, work, capsys, place, cell
):
    def is_named():
        start(work)
        return "01.new.ipynb has work that is not in 01.ipynb" in capsys.readouterr().out

    intact = (work / place).read_bytes()
    (work / place).write_text('{"cells": [')
    start(work)
    (work / place).write_bytes(intact)
    edit(work / place, **{cell: {"source": "first"}})
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    assert not is_named()
    edit((work / place).with_name("01.new.ipynb"), **{cell: {"source": "second"}})
    assert is_named()
    edit(work / place, **{cell: {"source": "second"}})
    assert not is_named()


def test_edits_to_the_new_copy_of_a_data_file_are_kept_too(course, work):
    for version in "123":
        (course / "release/01/data.txt").write_text(version)
        start(work)
        [untouched] = (f for f in work.glob("assignments/01/data*") if f.read_text() == version)
        untouched.write_text(f"mine {version}")
    start(work)
    kept = {file.read_text() for file in work.glob("assignments/01/data*")}
    assert kept == {"mine 1", "mine 2", "mine 3"}


@pytest.mark.parametrize("has_stamp", [True, False])
@pytest.mark.parametrize("corrected", ["check", "answer"])
def test_a_correction_that_an_older_copy_was_saved_over_comes_again_and_once(
    course, work, corrected, has_stamp
):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    in_the_tab = json.loads((work / ASSIGNMENT).read_bytes())
    if not has_stamp:
        in_the_tab["metadata"].clear()
    edit(course / "release/01/01.ipynb", **{corrected: {"source": "corrected text"}})
    start(work)
    (work / ASSIGNMENT).write_text(json.dumps(in_the_tab))
    start(work), start(work)
    merged = texts(work / ASSIGNMENT)[1:]
    assert "mine" in merged and sum("corrected text" in text for text in merged) == 1


def test_a_corrected_prediction_keeps_the_guess_and_gains_its_new_names(course, work):
    edit(work / LESSON, guess={"source": "sent = 9"})
    edit(course / "course/01.ipynb", guess={"source": "sent = 12  # in bytes\nheld = 5"})
    start(work)
    _, _, note, guess, _ = texts(work / LESSON)
    assert "sent = ...  # in bytes" in note and guess == "sent = 9\nheld = ..."


def test_a_new_exercise_does_not_take_the_students_scratch_cell_for_its_answer(course, work):
    save(work / ASSIGNMENT, [*read(work / ASSIGNMENT), code("x", "scratch")])
    added = code("more", "new stub", nbgrader={"solution": True, "grade_id": "more"})
    save(course / "release/01/01.ipynb", [*read(course / "release/01/01.ipynb"), added])
    start(work)
    assert texts(work / ASSIGNMENT)[-2:] == ["scratch", "new stub"]


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_notebook_that_is_newer_than_the_installed_course_is_not_taken_back(
    course, work, capsys, is_answered
):
    release = course / "release/01/01.ipynb"
    installed = json.loads(release.read_bytes())
    newer = installed | {"metadata": {"shardcore": {"edition": 2}}}
    release.write_text(json.dumps(newer))
    edit(release, check={"source": "newer"})
    start(work)
    if is_answered:
        edit(work / ASSIGNMENT, answer={"source": "mine"})
    before = (work / ASSIGNMENT).read_bytes()
    release.write_text(json.dumps(installed | {"metadata": {"shardcore": {"edition": 1}}}))
    start(work)
    assert (work / ASSIGNMENT).read_bytes() == before
    assert "is newer than the installed course" in capsys.readouterr().out


def test_a_cell_that_the_student_deleted_stays_deleted_until_there_is_a_correction(work):
    save(work / LESSON, read(work / LESSON)[1:])
    start(work)
    assert texts(work / LESSON) == ["sent = ...", "go(1)"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_merge_keeps_a_link_and_leaves_the_file_and_its_backup_private(course, work, tmp_path):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    synced = (work / ASSIGNMENT).rename(tmp_path / "synced.ipynb")
    synced.chmod(0o600)
    (work / ASSIGNMENT).symlink_to(synced)
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    start(work)
    assert (work / ASSIGNMENT).is_symlink() and texts(synced)[-2:] == ["mine", "b"]
    [backup] = work.glob(f"backups/*/{ASSIGNMENT}")
    assert synced.stat().st_mode & 0o777 == backup.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("damaged", [b"", b"[]", b'{"files": 3}', b"\xff\xfe"])
def test_a_damaged_record_loses_no_edit(work, damaged):
    edit(work / LESSON, guess={"source": "sent = 9"})
    (work / record.RECORD).write_bytes(damaged)
    assert start(work) == 0
    assert texts(work / LESSON) == ["# One", "sent = 9", "go(1)"]


@pytest.mark.parametrize("has_exchange", [True, False])
def test_assignment_list_is_shown_only_with_an_exchange(tmp_path, has_exchange):
    lab.lab_environment(tmp_path, has_exchange)
    page = json.loads((tmp_path / ".jupyter/labconfig/page_config.json").read_text())
    assert "@jupyter/nbgrader:formgrader" in page["disabledExtensions"]
    assert "@jupyter/nbgrader:validate-assignment" in page["disabledExtensions"]
    assert ("@jupyter/nbgrader:assignment-list" in page["disabledExtensions"]) != has_exchange


def test_a_file_in_the_folders_place_is_explained(tmp_path, capsys):
    (tmp_path / "work").write_text("notes")
    assert start(tmp_path / "work") == 1
    assert "Choose a folder" in capsys.readouterr().err
    assert (tmp_path / "work").read_text() == "notes"


def test_jupyterlab_opens_in_the_folder_at_the_first_page(tmp_path, monkeypatch):
    started = []
    monkeypatch.chdir(tmp_path)
    for name in "PATH", "JUPYTER_CONFIG_PATH":
        monkeypatch.setenv(name, os.environ.get(name, ""))
    monkeypatch.setattr(os, "execv", lambda _, command: started.extend([os.getcwd(), *command]))
    cli.main(["start", "work", "--port=8890"])
    assert started[0] == str(tmp_path / "work")
    assert "--LabApp.default_url=/lab/tree/lessons/00-start-here.ipynb" in started
    assert started[-1] == "--port=8890"


def test_a_merge_reads_the_students_file_once_so_the_backup_is_what_was_merged(course, work):
    edit(work / ASSIGNMENT, answer={"source": "mine"})
    edit(course / "release/01/01.ipynb", check={"source": "b"})
    read_bytes, find_version = Path.read_bytes, record.starting_version
    with (
        mock.patch.object(Path, "read_bytes", autospec=True, side_effect=read_bytes) as reading,
        mock.patch.object(workspace, "starting_version", side_effect=find_version) as finding,
    ):
        start(work)
    assert texts(work / ASSIGNMENT)[-2:] == ["mine", "b"]
    assert reading.call_args_list.count(mock.call(work / ASSIGNMENT)) == finding.call_count == 1
