from collections import Counter
from dataclasses import replace

import pytest

from tests.cli.support import explore
from tests.composed import compose, kept_items
from tests.reports.test_html import browse, listed  # noqa: F401
from tests.reports.test_report import report, said

pytestmark = pytest.mark.slow

STEPS = {-2: "2 steps before", -1: "1 step before", 0: "no step", 1: "1 step after", 2: "2 steps after"}


def fooled_by_going_back(item):
    """It is always wrong after a step back, wrong once on a plain item, and otherwise right."""
    wrong = (item.answer + 1) % len(item.options)
    if not item.reference:
        return replace(item, choices=(wrong, item.answer))
    return replace(item, choices=(wrong if item.reference.steps < 0 else item.answer,) * 2)


def test_the_report_says_which_steps_fool_the_target(search, run):
    search("--keep", 20, "--budget", 200, "--strategy", "random")
    results = list(compose(run, fooled_by_going_back).results.values())
    found = report(run)
    tables, back = found["tables"], {}
    shares = {row["reference"]: row for row in tables["reference_shares"]}
    for name in ("kept", "unsearched"):
        items = [item for result in results for item in getattr(result, name)]
        steps = Counter(STEPS[item.reference.steps] for item in items if item.reference)
        rows = [row for row in tables["by_steps"] if row["items"] == name and row["count"]]
        assert {row["steps"]: row["count"] for row in rows} == steps
        for row in rows:
            is_back = row["steps"].endswith("before")
            assert row["accuracy"]["mean"] == (not is_back)
            assert shares[row["steps"]][name]["mean"] == pytest.approx(row["count"] / steps.total())
        ways = {row["way"]: row["count"] for row in tables["by_way"] if row["items"] == name}
        assert ways["by number"] == sum(bool(item.scenario and not item.reference) for item in items)
        assert ways["by quote"] == sum(i.reference.anchor.kind == "quote" for i in items if i.reference)
        assert sum(ways.values()) == sum(item.scenario is not None for item in items)
        back[name] = steps["1 step before"] + steps["2 steps before"]
    total = tables["missed"][-1]
    assert (total["type"], total["missed"]) == ("all", back["kept"])
    assert f"every confirming prompt for {back['kept']} of {total['count']} kept items." in said(
        found, "weak"
    )
    assert (
        " before, at 0.0%" in said(found, "weak").partition("kind of step that it does worst on is")[2][:30]
    )
    assert {row["without"] for row in tables["solvers"] if "quoted" in row["solver"]} == {"steps"}


def test_show_says_where_a_reference_leads(search, run):
    search("--limit", 1, "--keep", 10, "--budget", 100, "--strategy", "random")
    (story, name), item = next(
        pair for pair in kept_items(compose(run)).items() if pair[1].reference and pair[1].reference.steps
    )
    table = explore("show", run, story).stdout
    assert name in table and f"via {item.reference.anchor.scenario}" in table
    shown = " ".join(explore("show", run, story, name).stdout.split())
    assert f"finds scenario {item.reference.anchor.scenario} by " in shown and item.question in shown
    assert f"leads to scenario {item.reference.scenario}, {STEPS[item.reference.steps]} it." in shown


@pytest.mark.browser
def test_the_browser_filters_by_steps(search, run, browse):  # noqa: F811
    search("--limit", 2, "--keep", 10, "--budget", 100, "--strategy", "random")
    items = {key: item for key, item in kept_items(compose(run)).items() if item.reference}
    steps = next(item.reference.steps for item in items.values() if item.reference.steps)
    wanted = {key for key, item in items.items() if item.reference.steps == steps}
    with browse() as page:
        page.select_option("[name=steps]", STEPS[steps])
        assert set(found := listed(page, len(wanted))) == wanted
        page.click(".item summary")
        assert f"leads to scenario {items[found[0]].reference.scenario}," in page.inner_text(".detail")
