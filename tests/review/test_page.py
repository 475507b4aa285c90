import csv
import json
import math
import re
import shutil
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


def write_again(page, run, tmp_path, *flags):
    """Another page in the same place, so that the browser gives it the same storage."""
    explore("review", run, "--out", tmp_path / "review.html", *flags)
    page.reload()
    page.wait_for_selector(".option")


def go_to(page, item, items):
    press(page, *["ArrowLeft"] * (int(page.input_value("#place")) - 1))
    for _ in items:
        if shown(page, items) == item:
            return
        press(page, "ArrowRight")
    raise AssertionError(f"{item['id']} is not on the page")


def download_and_import(page, run, tmp_path, *flags):
    download(page, file := tmp_path / "mine.csv")
    return explore("review", run, "--import", file, *flags).stdout


@pytest.mark.parametrize("flags", [(), ("--blind",)])
def test_two_runs_of_one_name_share_neither_decisions_nor_downloads(flags, items, browse, run, tmp_path):
    def file_name():
        with page.expect_download() as started:
            page.click("#download")
        return started.value.suggested_filename

    with browse(*flags) as page:
        press(page, "-", "-")
        progress, name = page.inner_text("#progress"), file_name()
        download(page, file := tmp_path / "first.csv")
        write_again(page, twin := shutil.copytree(run, tmp_path / "other" / run.name), tmp_path, *flags)
        assert page.inner_text("#progress").startswith("0 of") and not page.inner_text("#standing")
        assert page.locator(".answer").count() == (not flags)
        press(page, "a", "Enter", "Enter")
        assert file_name() != name
        write_again(page, run, tmp_path, *flags)
        assert page.inner_text("#progress") == progress
    assert "another run" in explore("review", twin, "--import", file, status=1).stderr
    assert read_items(twin) == items
    explore("review", run, "--import", file)


@pytest.mark.parametrize("is_written_again", [False, True])
def test_old_decisions_reverse_neither_a_colleague_nor_an_undo(
    is_written_again, items, browse, decide, run, tmp_path
):
    with browse() as page:
        disputed = shown(page, items)
        press(page, "Enter")
        download_and_import(page, run, tmp_path)
        undone = shown(page, items)
        press(page, "-")
        download_and_import(page, run, tmp_path)
        explore("review", run, "--undo")
        decide((disputed, "reject", ""), name="colleague.csv")
        new = shown(page, items)
        if is_written_again:
            write_again(page, run, tmp_path)
            go_to(page, undone, items)
            assert page.inner_text("#standing") == "Your decision: rejected, which was undone."
            go_to(page, disputed, items)
            assert "accepted, which the imported one overrules" in page.inner_text("#standing")
        go_to(page, new, items)
        press(page, "-")
        said = download_and_import(page, run, tmp_path)
        assert (now(run, disputed), now(run, undone), now(run, new)) == (None, undone, None)
        if is_written_again:
            go_to(page, disputed, items)
            press(page, disputed["answer"], "Enter")
            go_to(page, undone, items)
            press(page, "-")
            assert "rejected in colleague.csv, and now accepted" in download_and_import(page, run, tmp_path)
        else:
            assert "since been rejected in colleague.csv" in said and "it was undone" in said
            download_and_import(page, run, tmp_path, "--overrule")
        assert now(run, disputed)["status"] == "reviewed" and now(run, undone) is None


def test_a_change_of_mind_replaces_ones_own_import(items, browse, run, tmp_path):
    with browse() as page:
        item = shown(page, items)
        press(page, "Enter")
        download(page, first := tmp_path / "first.csv")
        explore("review", run, "--import", first)
        press(page, "ArrowLeft", "-")
        download_and_import(page, run, tmp_path)
    assert "need --overrule: 1" in explore("review", run, "--import", first).stdout
    assert now(run, item) is None


def test_the_page_shows_a_standing_rejection_and_enter_keeps_it(items, browse, decide, run, tmp_path):
    decide((items[0], "reject", ""))
    with browse() as page:
        assert re.match(r"1 of \d+ decided: 0 accepted, 1 rejected", page.inner_text("#progress"))
        own = shown(page, items)
        press(page, "-", "ArrowLeft", "Enter")
        go_to(page, items[0], items)
        assert page.inner_text("#standing") == "Imported decision: rejected."
        assert page.inner_text("#confirm") == "Keep rejected (Enter)"
        assert page.locator("[aria-checked=true]").count() == 0
        press(page, "Enter")
        assert "0 accepted, 2 rejected" in page.inner_text("#progress")
        download_and_import(page, run, tmp_path)
    assert now(run, items[0]) is None and now(run, own) is None


def test_a_blind_page_hides_a_standing_rejection_until_the_answer(items, browse, decide):
    decide(*((item, "reject", "") for item in items))
    with browse("--blind") as page:
        assert not page.inner_text("#standing") and page.inner_text("#progress").startswith("0 of")
        press(page, "a", "Enter")
        assert "Imported decision: rejected." in page.inner_text("#standing")
        press(page, "Enter", "ArrowLeft", "Escape")
        assert "0 accepted, 1 rejected" in page.inner_text("#progress")


def test_a_double_click_is_one_decision(items, browse):
    with browse() as page:
        for number in range(1, len(items)):
            page.dblclick("#confirm" if number % 3 else "#reject")
            assert page.inner_text("#progress").startswith(f"{number} of")
            assert page.input_value("#place") == str(number + 1)
            assert page.inner_text("#confirm") == f"Accept {shown(page, items)['answer']} (Enter)"


def test_a_double_click_on_a_blind_answer_decides_nothing(items, browse):
    with browse("--blind") as page:
        page.dblclick("#reject")
        assert page.inner_text("#standing") == "You answered: no clear answer."
        assert page.inner_text("#progress").startswith("0 of")


@pytest.mark.parametrize("flags", [(), ("--blind",)])
def test_a_key_that_names_no_option_is_refused(flags, items, browse):
    with browse(*flags) as page:
        item = shown(page, items)
        for key in ("z", "2"):
            press(page, "a", key, "Enter")
            assert page.is_visible("#refusal") and f"no option {key}" in page.inner_text("#refusal")
            assert shown(page, items) == item and not page.inner_text("#standing")
            assert page.inner_text("#progress").startswith("0 of")
        press(page, "b")
        assert page.is_hidden("#refusal") and page.inner_text("#confirm").endswith("b (Enter)")


def test_a_correction_from_another_run_never_picks_an_unrelated_option(items, search, browse, run, tmp_path):
    search("--seed", 1, run=(other := tmp_path / "other"))
    theirs = by_id(read_items(other))
    item = next(
        item for key, item in by_id(items).items() if theirs.get(key, item)["options"] != item["options"]
    )
    with browse() as page:
        go_to(page, item, items)
        press(page, other_letter(item), "Enter")
        [row] = download(page, file := tmp_path / "mine.csv")
    file.write_text(f"story,id,decision,answer\n{row['story']},{row['id']},{row['decision']},{row['answer']}")
    assert "a letter alone" in explore("review", other, "--import", file, status=1).stderr
    assert by_id(read_items(other)) == theirs


def test_ids_that_a_spreadsheet_would_change_come_back(search_ids, browse, run, tmp_path):
    search_ids()
    with browse() as page:
        press(page, "Enter", "Enter")
        rows = download(page, file := tmp_path / "mine.csv")
    assert {row["id"] for row in rows} == {"'007", "'-1"}
    assert "2 accepted" in explore("review", run, "--import", file).stdout
