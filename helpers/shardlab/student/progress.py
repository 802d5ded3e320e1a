"""Which exercises a student has passed so far, read from the outputs saved in their notebooks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardcore.notebooks.assemble import Entry, assemble
from shardcore.notebooks.matching import Match, match
from shardcore.notebooks.reading import StudentNotebook
from shardcore.notebooks.template import released_template
from shardlab.student.exercises import VisibleExercise, exercises_in
from shardlab.student.material import ASSIGNMENTS, LESSONS, assignments_near, notebooks
from shardlab.student.notebook_cells import with_headings
from shardlab.student.passes import definitions, has_same_inputs, pass_in, still_holds
from shardlab.student.record import Record
from shardlab.student.replacements import how_to_recover, read_if_intact, unused_work, usable_copy
from shardlab.tables import Table

PASSED = "passed"
FOOTNOTE = "* Not in the count: it is marked after you hand in."


def progress(folder: str | Path = ".") -> Table:
    """For the work folder that holds `folder`: a row for each assignment, and lesson to review.

    Nothing is run: this is what the visible checks said when the notebook was last saved.
    """
    assignments = assignments_near(Path(folder).expanduser())
    work = assignments.parent
    record = Record.read(work)
    damaged = f"is damaged: {how_to_recover(work)}"
    rows: list[list[str]] = []

    def warn_of_unused_work(label: str, path: Path) -> None:
        known = record.versions(path.relative_to(work).as_posix())
        rows.extend([label, "", f"warning: {each}"] for each in unused_work(path, known))

    for name, release in notebooks(ASSIGNMENTS, record.exchange).items():
        path = assignments / release.parent.name / release.name
        saved = usable_copy(path)
        if notebook := read_if_intact(saved):
            count, states = _summary(release, notebook, saved.parent)
            rows.append([name, count, states if saved == path else f"in {saved.name}, {states}"])
        elif saved.exists():
            rows.append([name, "?", f"{saved.name} {damaged}"])
        else:
            advice = "missing or renamed: run `shardlab start` for a new copy"
            rows.append([name, "?", "not fetched" if record.exchange else advice])
        warn_of_unused_work(name, path)
    if any("*" in states for *_, states in rows):
        rows.append(["", "", FOOTNOTE])
    for name in notebooks(LESSONS):
        path = work / LESSONS / f"{name}.ipynb"
        if (saved := usable_copy(path)).exists() and not read_if_intact(saved):
            rows.append([f"lesson {name}", "", f"{saved.name} {damaged}"])
        warn_of_unused_work(f"lesson {name}", path)
        predictions = saved_predictions(work, name)
        if missed := {heading: None for heading, outcome in predictions if outcome == "missed"}:
            rows.append([f"lesson {name}", "", f"missed a prediction in: {'; '.join(missed)}"])
    return Table(["assignment", "passed", "exercises"], rows, align_left=(0, 2))


def saved_predictions(folder: Path, lesson: str) -> Iterator[tuple[str, str]]:
    """The heading above each prediction in a work folder's lesson, and what `compare` saved."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        saved = usable_copy(folder / LESSONS / f"{lesson}.ipynb")
        for heading, cell in with_headings(json.loads(saved.read_bytes())["cells"]):
            for output in cell.get("outputs", []):
                if outcome := output.get("metadata", {}).get("shardlab", {}).get("prediction"):
                    yield heading, outcome


def _summary(release: Path, notebook: StudentNotebook, folder: Path) -> tuple[str, str]:
    template = released_template(release.stem, release.read_bytes())
    exercises = exercises_in(template)
    by_state: dict[str, list[str]] = {PASSED: []}
    scored = sum(bool(each.scored_checks) for each in exercises)
    try:
        matched = match(template, notebook.cells)
        entries = assemble(matched).entries
        for each in exercises:
            label = f"{each.name}*" if scored and not each.scored_checks else each.name
            by_state.setdefault(_state(each, matched, entries, folder), []).append(label)
    except OSError as error:
        return "?", f"{error.filename} cannot be read: {error.strerror}"
    except (TypeError, AttributeError):
        return "?", "a saved output cannot be read: clear the outputs, run the cells and save"
    if scored:
        count = f"{len(by_state[PASSED])} of {scored}"
    else:  # as in a quiz, where nothing can pass yet
        count = f"{len(by_state.get('answered', []))} of {len(exercises)} answered"
    states = {state: names for state, names in by_state.items() if names}
    if set(states) == {"not started"}:
        return count, "not started"
    return count, "; ".join(f"{state}: {', '.join(names)}" for state, names in states.items())


def _state(
    exercise: VisibleExercise, matched: Match, entries: tuple[Entry, ...], folder: Path
) -> str:
    places = {entry.name: place for place, entry in enumerate(entries)}
    answer = entries[places[exercise.name]]
    if answer.is_untouched:
        return "not started" if matched.copies_of(exercise.name) else "cell missing"
    outputs = {
        name: [output for cell in matched.copies_of(name)[-1:] for output in cell.outputs]
        for name in (exercise.name, *exercise.checks)
    }
    if any(each.get("output_type") == "error" for saved in outputs.values() for each in saved):
        return "failing"
    records = {name: pass_in(outputs[name]) for name in exercise.scored_checks}
    if not records:  # only a person or a hidden test can mark it
        return "answered"
    state = PASSED
    for name, record in records.items():
        *before, check = entries[: places[name] + 1]
        above = [_text(each, matched) for each in before if each.is_run and not each.is_test]
        saved = definitions(above, folder) if record else {}
        if record and not still_holds(record, answer.text, saved):
            return "changed since its checks passed"
        if not (record and has_same_inputs(record, _text(check, matched), above, saved)):
            state = "checks not run yet"
    return state


def _text(entry: Entry, matched: Match) -> str:
    """A locked cell as it was handed out in this file, which may be newer than the course."""
    copies = [] if entry.is_students else matched.copies_of(entry.name)
    return next((each.text for each in copies if each.is_as_released), entry.text)
