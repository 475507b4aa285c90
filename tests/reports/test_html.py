from contextlib import contextmanager

import pytest

from tests.browser import chromium, opened
from tests.cli.support import config, explore, read_items
from tests.reports.conftest import HOSTILE

pytestmark = pytest.mark.browser


@pytest.fixture
def browse(run, tmp_path, monkeypatch):
    @contextmanager
    def browse(**options):
        monkeypatch.setattr("explore.reports.files._STORIES_IN_CHUNK", 2)
        explore("report", run, "--html", tmp_path / "report.html")
        with chromium() as browser, opened(browser, tmp_path / "report.html", **options) as page:
            yield page

    return browse


def listed(page, count):
    page.wait_for_selector(f"#count:text-matches('^{count} of')")
    return [tuple(facts.split(" · ")[:2]) for facts in page.locator(".facts").all_inner_texts()]


def ids(items):
    return [(item["story"], item["id"]) for item in items]


def test_filters_sorting_search_and_pages(search, judge, run, browse, tmp_path):
    search("--budget", 100)
    judge(*config(tmp_path, "judge: {rationales: true}"))
    items = sorted(read_items(run), key=lambda item: item["p_correct"])
    with browse() as page:
        assert listed(page, 60) == ids(items[:25])
        page.click("#next")
        page.click("#next")
        assert listed(page, 60) == ids(items[50:]) and page.is_disabled("#next")
        page.select_option("[name=sort]", "easiest")
        page.select_option("[name=type]", "type_d_why")
        wanted = [item for item in reversed(items) if item["type"] == "type_d_why"]
        assert listed(page, len(wanted)) == ids(wanted)
        page.select_option("[name=state]", wanted[0]["state"])
        page.select_option("[name=status]", wanted[0]["status"])
        wanted = [item for item in wanted if all(item[key] == wanted[0][key] for key in ("state", "status"))]
        assert listed(page, len(wanted)) == ids(wanted)
        page.fill("[name=text]", "no item says this")
        assert listed(page, 0) == []
        line = wanted[-1]["rationale"].splitlines()[0]
        page.fill("[name=text]", line.upper())
        wanted = [item for item in wanted if line in item["rationale"]]
        assert listed(page, len(wanted)) == ids(wanted)
        page.locator(".item summary").last.click()
        page.wait_for_selector(".option")
        assert page.locator(".option .typed").all_inner_texts() == wanted[-1]["options"]
        assert f"{wanted[-1]['p_correct']:.3f}" in page.inner_text(".option.answer")
        assert wanted[-1]["rationale"] in page.inner_text(".detail")


def test_markup_shows_as_typed(hostile, search, browse):
    search()
    with browse() as page:
        page.fill("[name=text]", "</script>")
        assert {story for story, _ in listed(page, 3)} == {"trial9001"}
        page.click(".item summary")
        assert HOSTILE in page.text_content(".story")
        assert "<b>[red]" in page.inner_text(".item summary")
        assert page.title().startswith("Hardness report") and page.locator("img, b").count() == 0


def test_the_page_fits_a_phone(search, judge, browse):
    search()
    judge()
    with browse(width=375) as page:
        page.click(".item summary")
        page.wait_for_selector(".option")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
