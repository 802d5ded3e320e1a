"""The marking page in Chromium, served by the real command."""

import contextlib
import itertools
import sys
import urllib.error
import urllib.request
from unittest import mock

import pytest
from in_browser import jupyter
from in_process import InProcessPool
from marked_class import MODEL, add_guide, hand_in, in_gradebook
from playwright.sync_api import expect
from tiny_course import FULL, TinyCourse

expect.set_options(timeout=30_000)
SCRIPT = '<img src=x onerror="document.title=1"> **bold**'


@contextlib.contextmanager
def review(course, scratch):
    command = [sys.executable, "-m", "shardgrade", "review", "hw"]
    with jupyter(command, course.root, scratch) as (url, token):
        yield url, token


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("review")
    course = add_guide(TinyCourse(scratch / "course"))
    with mock.patch("shardgrade.cli._start_pool", InProcessPool):
        hand_in(course, ada="Same.", bob="Same.", cyril="", dee=MODEL, eve=SCRIPT, fay="Other.")
    with review(course, scratch) as (url, token):
        yield course, url, token


@pytest.fixture
def unmarked(served):
    for student in "ada", "bob", "cyril", "dee", "eve", "fay":
        served[0].mark(student, None)
    return served[0]


@pytest.fixture
def marker(browser, served, unmarked):
    """Opens the page in a browser of its own."""
    with contextlib.ExitStack() as stack:
        yield lambda: open_page(stack.enter_context(browser.new_context()), *served[1:])


def open_page(context, url, token):
    page = context.new_page()
    page.set_default_timeout(30_000)
    page.goto(f"{url}?token={token}")
    expect(page.locator("#answer")).to_be_visible()
    return page


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def go_to(page, text):
    for _ in range(6):
        if text in page.inner_text("#answer"):
            return page
        press(page, "ArrowRight")
    raise AssertionError(f"No answer has {text!r}")


def saved(page):
    expect(page.locator("#status")).to_have_text("All saved")


@pytest.mark.browser
def test_only_the_token_opens_the_page_and_it_opens_nothing_else(served):
    _, url, token = served

    def status(path, data=None, **headers):
        try:
            with urllib.request.urlopen(urllib.request.Request(url + path, data, headers)) as reply:
                return "login" if "/login" in reply.url else reply.status
        except urllib.error.HTTPError as error:
            return error.code

    assert status("review/") == "login" and status("review/api/overview", b"{}") == 403
    allowed = {"Authorization": f"token {token}"}
    assert status("review/api/overview", b"{}", **allowed) == 200
    for path in "api/kernels", "api/contents", "api/terminals", "files/gradebook.db", "lab":
        assert status(path, **allowed) == 404


def test_answers_are_text_and_nameless_and_stand_beside_the_task(marker):
    page = marker()
    assert "Why does" in page.inner_text("#task") and page.inner_text("#model") == MODEL
    go_to(page, "**bold**")
    assert not page.locator("#answer *").count() and "token" not in page.url
    expect(page.locator("#context")).to_contain_text("sum(values)", use_inner_text=True)
    assert "copied from the model" in go_to(page, MODEL).inner_text("#notices")
    assert "cyril" not in go_to(page, "No answer").content()
    press(page, "n")
    assert page.inner_text("#names") == "cyril"


def test_identical_answers_are_marked_once_and_follow_the_rubric(marker, unmarked):
    page = go_to(marker(), "Same.")
    press(page, "1", "w", "c")
    page.keyboard.type("1 more step <b>")
    press(page, "Enter")
    press(go_to(page, "Other."), "a", "1", "Shift+Digit1", "Enter", "Enter", "Enter")
    saved(page)
    marks = {s: in_gradebook(unmarked, s) for s in ("ada", "bob", "fay", "dee", "eve")}
    assert marks["ada"] == marks["bob"] == (1.5, "1 more step <b>")
    assert marks["fay"] == (1, "1 more step <b>")
    assert marks["dee"] == marks["eve"] == (None, None)  # Enter alone gives no mark
    page.get_by_text("Edit rubric").click()
    for field, points in zip(page.get_by_label("Points").all(), ("1.5", "0.5"), strict=True):
        field.fill(points)
    page.get_by_text("Save the rubric").click()
    expect(page.locator("#notices")).to_contain_text("Marks that changed: 3")
    expect(go_to(page, "Same.").locator("#score")).to_have_value("1.75")
    assert in_gradebook(unmarked, "bob")[0] == 1.75
    press(page, "x", "s", "2", "Enter")
    saved(page)
    assert sorted(in_gradebook(unmarked, s)[0] for s in ("ada", "bob")) == [1.75, 2]


def test_nothing_is_lost_on_a_reload_or_while_the_server_is_away(marker, unmarked):
    page = go_to(marker(), "Other.")
    press(page, "h", "c", "A")
    page.reload()
    expect(page.locator("#comment")).to_have_value("A")
    assert page.input_value("#score") == "1" and in_gradebook(unmarked, "fay") == (None, None)
    page.route("**/api/*", lambda route: route.abort())
    press(page, "Enter")
    expect(page.locator("#status")).to_contain_text("Waiting to save 1 mark")
    context, url = page.context, page.url
    page.close()
    (page := context.new_page()).goto(url)
    saved(page)
    assert in_gradebook(unmarked, "fay") == (1, "A")


def test_two_markers_see_each_other_and_neither_overwrites_the_other(marker, unmarked):
    one, other = go_to(marker(), "Other."), go_to(marker(), "Other.")
    expect(other.locator("#notices")).to_contain_text("Another marker is reading")
    other.route("**/api/state", lambda route: route.abort())  # it does not hear of the first mark
    press(one, "a", "Enter")
    saved(one)
    press(other, "0", "Enter")
    other.unroute("**/api/state")
    other.locator("#attention").get_by_text("Show", exact=True).click()
    expect(other.locator("#notices")).to_contain_text("The gradebook now has 2")
    press(other, "Enter")
    assert "Choose which mark" in other.inner_text("#notices")
    assert in_gradebook(unmarked, "fay")[0] == 2
    press(other, "m")
    saved(other)
    assert in_gradebook(unmarked, "fay")[0] == 0


def test_a_rewritten_answer_and_a_late_identical_one_are_offered_their_marks(
    marker, unmarked, no_sandbox
):
    unmarked.mark("ada", 1.5, "As before.")
    unmarked.mark("fay", 1)
    hand_in(unmarked, fay="Other. Rewritten.")
    page = go_to(marker(), "Rewritten.")
    assert "rewritten after it was given 1" in page.inner_text("#notices")
    press(page, "k")
    for _ in range(6):
        if "An identical answer" not in page.inner_text("#notices"):
            press(page, "ArrowRight")
    press(page, "Enter")
    saved(page)
    assert in_gradebook(unmarked, "bob") == (1.5, "As before.")
    assert unmarked.term()["fay"]["hw"] == str(FULL + 1)


def test_half_marks_are_half_even_where_the_items_have_a_cap(course, browser, tmp_path):
    add_guide(course, "- 1 point each, up to 2: a; b; c; d; e; f.\n- 1 point: g.", points=3)
    hand_in(course, ada="Half right.")
    with review(course, tmp_path) as address, browser.new_context() as context:
        page = open_page(context, *address)
        press(page, "h", "Enter")
        saved(page)
    assert in_gradebook(course, "ada")[0] == 1.5


def keys_for(shares):
    """Start from the commonest share, and then correct the other items."""
    start = max(shares, key=shares.count)
    keys = [{0: "0", 0.5: "h", 1: "a"}[start]]
    for number, share in enumerate(shares):
        if share != start:  # pressing the share that an item has takes it away
            keys.append(("1234" if (share or start) == 1 else "qwer")[number])
    return [*keys, "Enter"]


@pytest.mark.stress
def test_300_answers_take_four_keys_each_while_the_grader_runs(course, browser, tmp_path):
    add_guide(course, "\n".join(f"- 1 point: item {n}." for n in range(4)), points=4)
    patterns = itertools.cycle(itertools.product([0, 0.5, 1], repeat=4))
    wanted = {f"s{number}": next(patterns) for number in range(300)}
    hand_in(course, **{student: f"{student} wrote this. " * 30 for student in wanted})
    with review(course, tmp_path) as address, browser.new_context() as context:
        page = open_page(context, *address)
        # From before the page's handler of each Enter to the next frame after it.
        page.evaluate("""() => { window.delays = []; addEventListener("keydown", ({key}) => {
            const start = performance.now();
            const record = () => delays.push(performance.now() - start);
            if (key === "Enter") requestAnimationFrame(record);
        }, true) }""")
        with course.start("grade", "hw", "--force", "--jobs", "1") as grader:
            for _ in wanted:  # with no wait: the next answer is there as soon as Enter is handled
                keys = keys_for(wanted[page.inner_text("#answer").split()[0]])
                assert len(keys) <= 4
                press(page, *keys)
            saved(page)
        assert grader.returncode == 0 and page.inner_text("#progress") == "300 of 300 marked"
        delays = sorted(page.evaluate("delays"))
        print(f"Next answer after {delays[len(delays) // 2]:.0f} ms; slowest {delays[-1]:.0f} ms")
    totals = {student: float(row["hw"]) for student, row in course.term().items()}
    assert totals == {student: FULL + sum(shares) for student, shares in wanted.items()}
