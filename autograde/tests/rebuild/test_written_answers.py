"""A written answer that is not all in its cell: what the marker reads, and what a mark is for."""

import html
import json

import pytest
from marked_class import answers, give, in_gradebook, open_desk
from nbformat.v4 import new_code_cell, new_markdown_cell
from tiny_course import FULL, RIGHT, cell, insert_after, source_notebook

from shardcore.notebooks.assemble import ELSEWHERE
from shardlab.student.merging import NOTICE

STUB, FIRST, MORE = "YOUR ANSWER HERE", RIGHT["why"], "And len<values> is 0."
QUESTION, HINT = "## Why\n\nWhy does `mean([])` fail?\nBe brief.", "Hint: try it."
NEXT_TO_IT = "why: this cell is blank, but the answer may be in another cell"
REWRITTEN = "why: the answer changed after it was marked by hand"


def write_source(course, question=QUESTION, locked=True):
    """As in this course, a hint and then a heading follow the answer."""
    source = source_notebook()
    source.cells[-2] = cell("ask-why", question, new_markdown_cell, locked=locked)
    source.cells += [
        cell("hint", HINT, new_markdown_cell, locked=True),
        cell("end", "## The end", new_markdown_cell, locked=True),
    ]
    course.write_source(source)


@pytest.fixture
def course(course):
    write_source(course)
    return course


def with_prose(work, after, text=MORE):
    return insert_after(work, after, dict(new_markdown_cell(text)))


def without(work, *names):
    return work | {"cells": [each for each in work["cells"] if each["id"] not in names]}


def read_by_the_marker(course):
    with open_desk(course) as desk:
        return {student: each["text"] for student, each in answers(desk).items()}


def mark(course, *students):
    with open_desk(course) as desk:
        for student in students:
            give(desk, student, score=1.5, comment="Good.")


def test_the_marker_reads_the_rest_of_an_answer_wherever_it_is_in_its_section(course):
    handed_in = {
        "below": with_prose(course.work(), "why"),
        "below-the-hint": with_prose(course.work(), "hint"),
        "in-the-hint": course.work(hint=f"{HINT}\n\n{MORE}"),
        "later-cells-deleted": without(with_prose(course.work(), "why"), "hint", "end"),
    }
    for student, work in handed_in.items():
        course.submit(student, work)
    assert {row["status"] for row in course.grade().values()} == {"graded"}
    assert read_by_the_marker(course) == dict.fromkeys(handed_in, f"{FIRST}\n\n{MORE}")


def test_the_marker_reads_the_text_that_a_flag_on_a_blank_answer_points_to(course):
    handed_in = {
        "above": with_prose(course.work(why=STUB), "ask-why"),
        "below-the-hint": with_prose(course.work(why=STUB), "hint"),
        "in-a-code-cell": insert_after(course.work(why=STUB), "why", MORE),
        "in-a-string": insert_after(course.work(why=STUB), "why", f'"""{MORE}"""'),
        "after-the-question": course.work(why=STUB, **{"ask-why": f"{QUESTION} {MORE}"}),
        "inside-the-question": course.work(
            why="", **{"ask-why": QUESTION.replace("?\n", f"?\n{MORE}\n")}
        ),
    }
    for student, work in handed_in.items():
        course.submit(student, work)
    rows, read = course.grade(), read_by_the_marker(course)
    for student in handed_in:
        assert NEXT_TO_IT in rows[student]["note"], student
        assert read[student].lstrip('"').startswith(MORE), student
    assert {row["hw"] for row in course.term().values()} == {"not yet marked"}
    mark(course, *handed_in)
    assert {row["status"] for row in course.rows().values()} == {"graded"}
    assert {row["hw"] for row in course.term().values()} == {str(FULL + 1.5)}


def test_feedback_quotes_all_the_prose_that_was_marked(course):
    handed_in = {
        "continued": with_prose(course.work(), "why"),
        "beside": with_prose(course.work(why=STUB), "hint"),
        "scratch-code": insert_after(course.work(why=STUB), "why", "mean([1])"),
        "printed": insert_after(course.work(why=STUB), "why", f'print("{MORE}")'),
        "skipped": course.work(why=STUB),
        "excused": course.work(why=STUB),
    }
    for student, work in handed_in.items():
        course.submit(student, work)
    course.grade()
    mark(course, "continued", "beside", "printed", "excused")
    course.must("feedback", "hw")
    pages = {student: html.unescape(course.page(student)) for student in handed_in}
    assert f">{FIRST}\n\n{MORE}</pre>" in pages["continued"]
    assert f">{MORE}</pre>" in pages["beside"]
    assert MORE in pages["printed"]
    assert [name for name, page in pages.items() if "answer blank" in page] == ["skipped"]


def test_prose_between_a_test_and_a_blank_answer_is_flagged_and_shown(course):
    course.write_source(without(source_notebook(), "ask-why"))
    course.submit("ada", with_prose(course.work(why=STUB), "mean-partial"))
    assert NEXT_TO_IT in course.grade()["ada"]["note"]
    assert read_by_the_marker(course) == {"ada": MORE}
    course.must("feedback", "hw")
    assert MORE in html.unescape(course.page("ada"))


@pytest.mark.parametrize("locked", [True, False])
def test_a_blank_answer_waits_for_the_marker_wherever_the_students_text_is(course, locked):
    write_source(course, locked=locked)

    def blank(**changes):
        return course.work(why=STUB, **changes)

    notice = dict(new_markdown_cell(MORE, id=NOTICE, metadata={NOTICE: "another text's hash"}))
    handed_in = {
        "in-an-update-notice": insert_after(blank(), "title", notice),
        "in-a-line": blank(**{"ask-why": QUESTION.replace("does", f"does {MORE}")}),
        "over-the-question": blank(**{"ask-why": MORE}),
        "in-another-locked-cell": blank(end=f"## The end\n{MORE}"),
        "in-an-unlocked-cell": blank(title=f"# Two small functions\n{MORE}"),
        "printed": insert_after(blank(), "why", f'print("{MORE}")'),
        "printed-at-the-end": insert_after(blank(), "end", f'print("{MORE}")'),
        "computed-at-the-end": insert_after(
            blank(), "end", f'n = 1 + 1\nprint(f"{{n}}: {MORE} So.")'
        ),
        "any-code-beside-it": insert_after(blank(), "why", f"mean([1])  # {MORE}"),
        "under-a-heading": with_prose(blank(), "end", f"## Answer to why\n{MORE}"),
        "at-the-top": insert_after(with_prose(blank(), "title"), "why", "mean([1])"),
    }
    for student, work in handed_in.items():
        course.submit(student, work)
    rows, read = course.grade(), read_by_the_marker(course)
    for student in handed_in:
        assert NEXT_TO_IT in rows[student]["note"], student
        assert MORE in read[student], student
    assert {row["hw"] for row in course.term().values()} == {"not yet marked"}


def test_code_that_a_merge_has_quoted_is_not_taken_for_an_answer(course):
    quoted = new_markdown_cell("*Your version:*\n\n```python\nimport os\n```", id="yours-title")
    course.submit("ada", insert_after(course.work(why=STUB), "title", dict(quoted)))
    assert course.grade()["ada"]["note"] == ""


def test_prose_in_another_questions_section_is_shown_under_a_blank_answer_too(course):
    source = source_notebook()
    source.cells.append(cell("code", "1", solution=True, grade=True, points=1))
    source.cells.append(cell("how", "So.", new_markdown_cell, solution=True, grade=True, points=1))
    source.cells.insert(-2, new_code_cell("# Try it here", id="free"))
    course.write_source(source)
    course.submit("ada", with_prose(course.work(why=STUB, how="Thus."), "how"))
    course.submit("bob", course.work(how=STUB, free=f"# {MORE}"))
    rows = course.grade()
    assert rows["ada"]["note"].endswith("to mark by hand: code, how, why")
    assert rows["bob"]["note"].startswith("code: this cell is blank, but the answer may be in")
    assert rows["bob"]["note"].endswith("to mark by hand: code, how, why")
    assert read_by_the_marker(course)["ada"] == f"{ELSEWHERE}\n\n{MORE}\n\nThus."


def test_a_blank_answer_waits_with_no_flag_if_another_written_answer_may_hold_it(course):
    source = source_notebook()
    source.cells.append(cell("how", "So.", new_markdown_cell, solution=True, grade=True, points=1))
    course.write_source(source)
    course.submit("ada", course.work(why=STUB, how=f"Thus. And as to why: {MORE}"))
    course.submit("bob", course.work(why=STUB, how=STUB))
    rows = course.grade()
    assert (rows["ada"]["status"], rows["ada"]["note"]) == ("graded", "to mark by hand: how, why")
    assert MORE in read_by_the_marker(course)["ada"] and rows["bob"]["note"] == ""


def test_a_sentence_that_was_added_in_a_comment_is_shown_under_a_blank_answer(course):
    source, comment = source_notebook(), "Why: the rounding errors add up."
    source.cells.insert(1, new_code_cell("size = 1  # this one is yours to change", id="free"))
    course.write_source(source)
    course.submit("ada", course.work(why=STUB, free=f"size = 1\n# {comment}"))
    course.submit("cy", course.work(why=STUB, mean=f"{RIGHT['mean']}\n# {comment}"))
    course.submit("bob", course.work(why=STUB, free="size = 2  # this one is yours to change"))
    rows = course.grade()
    read = read_by_the_marker(course)
    assert comment in read["ada"] and comment in read["cy"] and rows["bob"]["note"] == ""


def test_the_marker_reads_no_question_as_an_answer_in_a_source_without_cell_ids(course):
    source = source_notebook()
    source.nbformat_minor = 4
    source.cells.append(new_markdown_cell("Now hand it in."))
    for each in source.cells:
        del each["id"]
    course.write_source(source)
    work = course.work({})
    work["cells"].insert(1, dict(new_markdown_cell(MORE)))
    course.submit("ada", work)
    course.grade()
    assert read_by_the_marker(course) == {"ada": f"{ELSEWHERE}\n\n{MORE}"}


def test_a_skipped_question_gets_0_at_once_even_after_its_text_is_corrected(course):
    notice = dict(new_markdown_cell("This notebook has been updated.", id=NOTICE))
    handed_in = {
        "skipped": course.work(why=STUB),
        "code-elsewhere": insert_after(course.work(why=STUB), "mean", "print(mean([1]))", ""),
        "empty-cell": insert_after(course.work(why=STUB), "why", " "),
        "updated": insert_after(course.work(why=STUB), "title", notice),
    }
    for student, work in handed_in.items():
        course.submit(student, work)
    for question in QUESTION, QUESTION.removesuffix("\nBe brief."), "## Why\n\nExplain the error.":
        write_source(course, question)
        assert {row["note"] for row in course.grade("--force").values()} == {""}
    source = source_notebook()
    source.cells[-2] = cell("ask-why", QUESTION, new_markdown_cell, locked=True)
    course.write_source(source)  # without the hint
    assert {row["note"] for row in course.grade("--force").values()} == {""}


def test_cutting_text_from_an_unlocked_question_changes_no_answer(course):
    write_source(course, locked=False)
    course.submit("ada", course.work())
    course.grade()
    mark(course, "ada")
    write_source(course, QUESTION.removesuffix("\nBe brief."), locked=False)
    assert course.grade("--force")["ada"]["status"] == "graded"
    assert read_by_the_marker(course) == {"ada": FIRST}


def test_two_copies_that_differ_only_in_the_rest_of_an_answer_are_held(course):
    copies = {f"{text}.ipynb": with_prose(course.work(), "why", text) for text in ("Old", "New")}
    course.submit("ada", copies)
    assert "different answers" in course.grade()["ada"]["note"]


def as_an_earlier_release_stored_it(course):
    """Its digests covered only the answer's own cell."""
    for path in course.root.glob("autograded/*/hw/shardgrade.json"):
        receipt = json.loads(path.read_bytes())
        digests = {key: each.partition("+")[0] for key, each in receipt["answer_digests"].items()}
        path.write_text(json.dumps(receipt | {"answer_digests": digests}))


@pytest.mark.parametrize("is_from_an_earlier_release", [False, True])
def test_a_mark_is_kept_and_needs_checking_only_if_the_rest_of_its_answer_changes(
    course, is_from_an_earlier_release
):
    continued, alone = with_prose(course.work(), "why"), course.work()
    attempts = {
        "same": (continued, continued),
        "other-code": (continued, with_prose(course.work(double="double = (2).__mul__"), "why")),
        "changed": (continued, with_prose(course.work(), "why", "Or not.")),
        "added": (alone, continued),
        "removed": (continued, alone),
    }
    for student, (first, _) in attempts.items():
        course.submit(student, first)
    course.grade()
    mark(course, *attempts)
    if is_from_an_earlier_release:
        as_an_earlier_release_stored_it(course)
    for student, (_, second) in attempts.items():
        course.submit(student, second)
    for _ in range(2):
        rows = course.grade("--force")
        stale = {student for student, row in rows.items() if REWRITTEN in row["note"]}
        assert stale == {"changed", "added", "removed"}
        assert {in_gradebook(course, student) for student in attempts} == {(1.5, "Good.")}
        assert course.term()["same"]["hw"] == str(FULL + 1.5)
