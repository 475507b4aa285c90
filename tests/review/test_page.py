import csv
import json
import math
import re
from contextlib import contextmanager

import pytest

from tests.browser import chromium, opened
from tests.cli.support import explore, read_items
from tests.reports.conftest import HOSTILE
from tests.review.conftest import by_id, now, other_letter

pytestmark = pytest.mark.browser


@pytest.fixture
def browse(run, tmp_path):
    @contextmanager
    def browse(*flags, **options):
        explore("review", run, "--out", file := tmp_path / "review.html", *flags)
        with chromium() as browser, opened(browser, file, ready=".option", **options) as page:
            yield page

    return browse


def shown(page, items):
    return by_id(items)[tuple(page.inner_text("#facts").split(" · ")[1:])]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def download(page, file):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(file)
    return list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))


def test_review_reload_download_import_export(items, browse, run, tmp_path):
    with browse() as page:
        accepted = shown(page, items)
        assert accepted["confidence"] == min(item["confidence"] for item in items)
        assert [line.strip() for line in page.locator("mark").all_inner_texts()] == accepted["passages"]
        assert page.locator(".option .typed").all_inner_texts() == accepted["options"]
        assert accepted["rationale"] in page.inner_text("#notes")
        asked = [text.split()[1] for text in page.locator(".asked").all_inner_texts()]
        assert asked[-1:] == ([str(accepted["scenario"])] if accepted["scenario"] else [])
        press(page, "Enter")
        rejected = shown(page, items)
        press(page, "-")
        corrected = shown(page, items)
        press(page, other_letter(corrected), "Enter")
        cleared = shown(page, items)
        press(page, "-", "ArrowLeft", "Escape")
        page.reload()
        page.wait_for_selector(".option")
        assert "1 accepted, 1 rejected, 1 corrected" in page.inner_text("#progress")
        assert shown(page, items) == cleared
        rows = download(page, file := tmp_path / "decisions.csv")
    assert [row["decision"] for row in rows] == ["accept", "reject", "correct"]
    explore("review", run, "--import", file)
    assert now(run, accepted)["status"] == "reviewed" and now(run, cleared) == cleared
    assert now(run, rejected) is None and now(run, corrected)["answer"] == other_letter(corrected)
    with browse() as page:
        assert shown(page, items) == cleared
        while shown(page, items) != corrected:
            press(page, "ArrowRight")
        assert page.inner_text("#confirm").startswith(f"Correct to {other_letter(corrected)}")
    explore("report", run, "--html", tmp_path / "report.html")
    with chromium() as browser, opened(browser, tmp_path / "report.html") as page:
        page.select_option("[name=status]", "corrected")
        page.wait_for_selector("#count:text-matches('^1 of')")
        assert "not measured" in page.inner_text(".facts")


def test_a_blind_review_hides_the_key_and_gives_the_reports_error_rate(items, browse, run, tmp_path):
    with browse("--blind", "--sample", 12) as page:
        for number in range(12):
            item = shown(page, items)
            press(page, "Enter", "ArrowRight")
            assert shown(page, items) == item
            assert page.locator(".answer, mark").count() == 0 and "%" not in page.inner_text("#options")
            assert not page.inner_text("#notes") and page.locator("[aria-checked=true]").count() == 0
            press(page, *(["-"] if number % 4 == 0 else [other_letter(item), "Enter"]))
            assert page.inner_text(".answer").startswith(item["answer"])
            press(page, "-" if number % 4 == 0 else "Enter")
        progress = page.inner_text("#progress")
        download(page, file := tmp_path / "decisions.csv")
    assert "Label error rate before review: 25.0%" in explore("review", run, "--import", file).stdout
    errors, disagreed = json.loads(explore("report", run, "--json").stdout)["tables"]["blind"]
    low, high = errors["share"]["interval"]
    assert re.search(rf"25.0% .*: {math.floor(100 * low)} to {math.ceil(100 * high)}\)", progress)
    assert disagreed["share"]["mean"] == 1


def test_text_stays_text_in_the_page_and_the_file(hostile, corpus, search, browse, run, tmp_path):
    (corpus / "trial9001").rename(corpus / "=1+1")
    search()
    items = read_items(run)
    with browse(width=375) as page:
        while shown(page, items)["story"] != "=1+1":
            press(page, "ArrowRight")
        item = shown(page, items)
        assert HOSTILE in page.text_content("#story") and "<b>[red]" in page.inner_text("#question")
        assert page.title().startswith("Review") and page.locator("img, b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        page.click("#confirm")
        [row] = download(page, file := tmp_path / "decisions.csv")
    assert (row["story"], row["question"]) == ("'=1+1", item["question"])
    explore("review", run, "--import", file)
    assert now(run, item)["status"] == "reviewed"
