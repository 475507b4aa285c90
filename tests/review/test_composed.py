import pytest

from explore.questions.types import TYPES, questions_of, type_of
from explore.runs.lineage import feedback_for
from explore.runs.run import Run
from tests.cli.support import explore, read_items
from tests.composed import compose, kept_items
from tests.review.conftest import now
from tests.review.test_page import browse, download, press  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def items(search, run):
    search("--limit", 1, "--keep", 20, "--budget", 200, "--strategy", "random")
    return kept_items(compose(run))


def on_page(page):
    return tuple(page.inner_text("#facts").split(" · ")[1:])


def numbers(page, role):
    return tuple(int(text.split()[1]) for text in page.locator(f".{role}").all_inner_texts())


def test_a_rejection_bars_the_anchor_and_says_that_the_question_stays(items, decide, run, story):
    row = next(row for row in read_items(run) if row["anchor"])
    assert "training keeps the published question" in " ".join(decide((row, "reject", "")).stdout.split())
    feedback = feedback_for(story, [Run(run)])
    assert now(run, row) is None and not feedback.unsupported
    assert feedback.anchors == {items[row["story"], row["id"]].reference.anchor.clause}


@pytest.mark.browser
def test_the_page_marks_the_anchor_and_what_is_asked(items, browse, run, story, tmp_path):  # noqa: F811
    questions = {question.id: question for question in questions_of(story, TYPES)}
    with browse() as page:
        for _ in items:
            item = items[on_page(page)]
            anchor, question = item.reference and item.reference.anchor, questions[item.id]
            assert numbers(page, "asked") == type_of(question).scenarios(question)
            assert numbers(page, "anchor") == ((anchor.scenario,) if anchor else ())
            if anchor and anchor.kind == "quote":
                assert anchor.clause.split('"')[1] in page.inner_text(".anchor u")
            press(page, "Enter")
        download(page, file := tmp_path / "decisions.csv")
    explore("review", run, "--import", file)
    assert [row["status"] for row in read_items(run)] == ["reviewed"] * len(items)


@pytest.mark.browser
def test_a_blind_reviewer_must_follow_the_reference_unaided(items, browse):  # noqa: F811
    with browse("--blind") as page:
        while not items[on_page(page)].reference:
            press(page, "a", "Enter", "Enter")
        assert page.locator(".asked, .anchor, u").count() == 0 and not page.inner_text("#notes")
        press(page, "a", "Enter")
        assert numbers(page, "anchor") == (items[on_page(page)].reference.anchor.scenario,)
        assert "The question finds scenario" in page.inner_text("#notes")
