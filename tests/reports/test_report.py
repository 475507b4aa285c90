import json
from collections import Counter
from statistics import fmean

import pytest

from explore.runs.run import Run
from tests.cli.support import config, explore, read_items

pytestmark = pytest.mark.slow


def report(run):
    return json.loads(explore("report", run, "--json").stdout)


def said(result, topic):
    return " ".join(result["findings"][topic])


def test_every_table_agrees_with_the_exported_items(search, judge, judge_server, run):
    search("--budget", 100)
    judge_server.unsupported = {item["id"].removesuffix("_composed") for item in read_items(run)[:3]}
    judge()
    items, tables = read_items(run), report(run)["tables"]
    assert len(items) < 60 == tables["verdicts"][-1]["count"]
    for key in ("type", "state", "scenario"):
        kept = {row[key]: row for row in tables[f"by_{key}"] if row["items"] == "kept" and row[key] != "all"}
        assert sum(row["count"] for row in kept.values()) == len(items)
        for name, row in ((name, row) for name, row in kept.items() if row["count"]):
            own = [
                i for i in items if name in (i[key], f"scenario {i[key]}", "whole story" * (i[key] is None))
            ]
            assert row["accuracy"]["mean"] == pytest.approx(fmean(item["accuracy"] for item in own))
            assert row["p_correct"]["mean"] == pytest.approx(fmean(item["p_correct"] for item in own))
    offered = Counter(kind for item in items for kind in item["kinds"] if kind != "answer")
    assert {row["kind"]: row["count"] for row in tables["distractors"]} == offered
    fooled = sum(row["count"] * row["chosen"]["mean"] for row in tables["distractors"])
    assert fooled == pytest.approx(sum(1 - item["accuracy"] for item in items))
    assert fooled == pytest.approx(sum(row["count"] * row["expected"] for row in tables["distractors"]))
    kept, unsearched = (
        [row for row in tables["by_type"] if row["items"] == name] for name in ("kept", "unsearched")
    )
    assert [row["count"] for row in kept] == [row["count"] for row in unsearched]


def test_findings_say_what_is_known_and_what_is_not(search, judge, run):
    search("--budget", 200)
    result = report(run)
    assert "are clearly harder" in said(result, "weak") and "No judge has checked" in said(result, "trust")
    assert "cannot rule out" in said(result, "trust")
    assert all(f"{count} items right" in said(result, "weak") for count in ("60 unsearched", "120 ordinary"))
    assert (result["rounds"], result["finished"]) == ([], True)
    judge()
    assert "The judge passed its test" in said(report(run), "trust")


def test_unsearched_items_are_not_called_harder(search, run):
    search("--budget", 100, "--strategy", "random")
    result = report(run)
    assert "not clearly harder" in said(result, "weak")


def test_a_weak_type_and_a_favourite_letter_are_found(search, run, server):
    strengths = server.target.strengths
    server.target.margin = 9
    server.target.strengths = lambda prompt: strengths(prompt) * (not prompt.question.startswith("Whether"))
    server.target.letter_bias[1] = 4
    search("--budget", 200)
    result = report(run)
    assert "does worst on is type_d_whether" in said(result, "weak")
    assert max(result["tables"]["letters"], key=lambda row: row["chosen"]["mean"])["letter"] == "b"


def test_one_story_supports_no_claim(server, corpus, run):
    explore("search", corpus / "trial9001", "--target", server.url, "--run", run)
    explore("judge", run, "--judge", "none")
    result = report(run)
    assert "needs two stories" in said(result, "weak") and "clearly" not in said(result, "weak")
    assert "No item of" not in said(result, "trust")
    assert "verdicts" not in result["tables"]


def test_a_type_with_no_distractors_is_named(search, run, tmp_path):
    search(*config(tmp_path, "search: {kind_limits: {reordered: 0, reversed: 0}}"), "--budget", 50)
    assert "No item of type_d_how" in said(report(run), "trust").replace("type_d_whether, ", "")


def test_more_options_are_not_taken_for_the_searchs_effect(search, run, tmp_path):
    search(
        *config(tmp_path, "search: {options: 20}"),
        "--budget",
        50,
        "--allow-shortcuts",
        "--strategy",
        "random",
    )
    result = report(run)
    *_, ordinary, unsearched, kept = (row["chance"] for row in result["tables"]["by_type"])
    assert kept == pytest.approx(unsearched, abs=0.005) and kept < ordinary / 2
    assert "not clearly harder" in said(result, "weak")


def test_a_small_audit_hides_no_shortcut(search, run):
    search("--budget", 100, "--allow-shortcuts")
    before = report(run)
    assert "shortcuts allowed" in before["subject"] and "type_d_how may have a shortcut" in said(
        before, "trust"
    )
    explore("audit", run, "--target", "none", "--items", 1)
    assert report(run)["findings"] == before["findings"]


def test_costs_match_what_was_spent(search, judge, run):
    search()
    judge()
    costs = {row["stage"]: row for row in report(run)["tables"]["costs"]}
    results = list(Run(run).results.values())
    assert 0.9 * sum(each.prompts for each in results) < costs["search"]["prompts"] <= 6 * 30
    assert (
        costs["all"]["tokens"]
        == costs["search"]["tokens"] + costs["judge"]["tokens"]
        > costs["search"]["tokens"]
    )


def test_a_run_can_be_read_while_it_is_being_written(search, run, tmp_path):
    search("--limit", 1)
    directory = Run(run)
    with directory.locked(), directory.working("search"):
        assert "has not finished" in report(run)["subject"]
        explore("audit", run)
        for file in (run / "search" / "stories").iterdir():
            file.unlink()
        assert "No story has been searched" in explore("report", run, "--html", tmp_path / "a.html").stdout


def test_the_page_never_replaces_the_runs_own_files(search, run):
    search("--limit", 1)
    for name in ("run.json", "search/status.json", "audit/audit.json"):
        assert "part of the run itself" in explore("report", run, "--html", run / name, status=1).stderr


def test_a_models_name_stays_text(search, run, tmp_path):
    search("--limit", 2)
    manifest = json.loads((run / "run.json").read_text())
    manifest["stages"]["search"]["model"]["name"] = "[red]<i>\x1b[2J"
    (run / "run.json").write_text(json.dumps(manifest))
    assert "[red]<i>\\x1b[2J" in explore("report", run, "--html", tmp_path / "a.html").stdout
    assert "[red]&lt;i&gt;" in (tmp_path / "a.html").read_text()
