import json
import shutil
from dataclasses import replace

import pytest

from explore.config.loading import load_settings
from explore.runs.lineage import feedback_for
from explore.runs.run import Run
from explore.runs.verdicts import PublishedVerdict
from explore.train.mix import gather
from tests.cli.support import explore, exported, read_items
from tests.review.conftest import now, other_letter


def report(run):
    return json.loads(explore("report", run, "--json").stdout)


def training_rows(run, out):
    explore("export", run, "--format", "training", "--out", out)
    return [json.loads(line) for line in out.read_text().splitlines()]


def replies_to(rows, item):
    """The text of each option that is taught as the answer to this question, with the row's source."""
    for row in (row for row in rows if row["story"] == item["story"]):
        turns = [*row.get("history", []), (row["input"], row["output"])]
        for (asked, reply), question, source in zip(turns, row["questions"], row["sources"], strict=True):
            if question == item["id"]:
                letter = reply.strip().rstrip(".")[-1]
                yield source, asked.split(f"\n{letter}. ")[-1].splitlines()[0]


def test_exports_follow_the_decisions_and_undo_restores_them(items, decide, run):
    first, second, third, *rest = items
    before = exported(run)
    said = decide((first, "accept", ""), (second, "reject", ""), (third, "correct", other_letter(third)))
    assert "1 accepted, 1 rejected, 1 corrected" in said.stdout
    accepted, corrected, *others = read_items(run)
    assert (accepted, others) == (first | {"status": "reviewed"}, rest)
    stale = dict.fromkeys(("p_correct", "accuracy", "probabilities", "rationale", "confidence")) | {
        "passages": []
    }
    changes = {"answer": other_letter(third), "status": "corrected", "orders": 0, "kinds": corrected["kinds"]}
    assert third["rationale"] and corrected == third | stale | changes
    assert corrected["kinds"][ord(corrected["answer"]) - 97] == "answer"
    assert corrected["kinds"][ord(third["answer"]) - 97] == "old_answer"
    between = exported(run)
    assert "Earlier decisions that they replace: 1" in decide((second, "accept", "")).stdout
    assert now(run, second)["status"] == "reviewed"
    for state in (between, before):
        explore("review", run, "--undo")
        assert exported(run) == state
    assert "no import to undo" in explore("review", run, "--undo", status=1).stderr


def test_the_same_file_twice_is_one_import(items, decide, run):
    before = exported(run)
    decide((items[0], "correct", other_letter(items[0])))
    assert "already stood: 1" in decide((items[0], "correct", other_letter(items[0]))).stdout
    explore("review", run, "--undo")
    assert exported(run) == before


def test_to_accept_a_corrected_item_keeps_its_new_key_unless_the_old_is_named(items, decide, run):
    item = items[0]
    decide((item, "correct", other_letter(item)))
    decide((item, "accept", ""))
    assert now(run, item)["answer"] == other_letter(item)
    decide((item, "accept", item["answer"]))
    assert now(run, item) == item | {"status": "reviewed"}


def test_training_never_teaches_a_key_that_was_overruled(items, decide, run, tmp_path):
    rejected, corrected = items[:2]
    before = training_rows(run, tmp_path / "before.jsonl")
    assert {source for source, _ in replies_to(before, corrected)} >= {"hard", "published"}
    decide((rejected, "reject", ""), (corrected, "correct", letter := other_letter(corrected)))
    rows = training_rows(run, tmp_path / "after.jsonl")
    assert set(replies_to(rows, corrected)) == {("hard", corrected["options"][ord(letter) - 97])}
    assert not list(replies_to(rows, rejected))
    story = Run(run).result(rejected["story"]).story
    assert feedback_for(story, [Run(run)]).unsupported == {rejected["id"], corrected["id"]}


@pytest.mark.parametrize("fault", ["unsupported", "second_right"])
def test_a_reviewer_overrules_the_judge(fault, search, judge, judge_server, decide, run, tmp_path):
    search()
    item = read_items(run)[0]
    if fault == "unsupported":
        judge_server.unsupported.add(item["id"])
    else:
        judge_server.also_right.add(item["options"][ord(other_letter(item)) - 97])
    (config := tmp_path / "config.yaml").write_text("judge: {repairs: 0, doubtful: 1}")
    judge("--config", config)
    assert now(run, item) is None
    decide((item, "accept", ""))
    assert now(run, item) == item | {"status": "reviewed"}
    assert {"hard", "published"} == {
        each for each, _ in replies_to(training_rows(run, tmp_path / "a.jsonl"), item)
    }


def test_a_decision_holds_for_the_options_that_were_seen(search, judge, judge_server, decide, run):
    search()
    item = read_items(run)[0]
    decide((item, "correct", letter := other_letter(item)))
    assert now(run, item)["status"] == "corrected"
    judge_server.also_right.add(item["options"][ord(letter) - 97])
    judge()
    assert (now(run, item)["options"], now(run, item)["answer"]) == (item["options"], letter)
    explore("review", run, "--undo")
    assert (now(run, item) or {}).get("options") != item["options"]


@pytest.mark.parametrize("decision", ["reject", "correct"])
def test_a_later_runs_decision_overrules_an_earlier_runs(decision, items, decide, run, tmp_path):
    item = items[0]
    decide((item, "accept", ""))
    earlier = shutil.copytree(run, tmp_path / "earlier")
    decide((item, decision, letter := other_letter(item)))
    found = next(gather([Run(run), Run(earlier)], load_settings(None, {"target.scoring": "letter"})))
    taught = [each.answer for each in found.examples if each.id == item["id"]]
    assert taught == [item["options"][ord(letter) - 97]] * (decision == "correct")


def test_to_accept_an_item_leaves_what_was_barred_from_its_published_form(items, decide, run):
    item, stored = items[0], Run(run)
    published = PublishedVerdict(item["id"], item["type"], is_unsupported=True, barred=("Also right",))
    stored.save_judgement(replace(stored.judgement(item["story"]), published=(published,)))
    decide((item, "accept", "", item["version"]), header="story,id,decision,answer,version")
    feedback = feedback_for(stored.result(item["story"]).story, [Run(run)])
    assert feedback.bars(item["id"], "Also right") and not feedback.unsupported


def test_reports_leave_out_corrected_scores_and_rate_only_blind_reviews(items, decide, run):
    judged = report(run)["tables"]["verdicts"]
    rows = [(each, "accept", "", each["answer"]) for each in items[:6]]
    rows += [(items[6], "accept", "", other_letter(items[6])), (items[7], "reject", "", "unclear")]
    rows += [(items[8], "correct", other_letter(items[8]), "")]
    decide(*rows, header="story,id,decision,answer,blind_answer")
    tables = report(run)["tables"]
    assert [(row["count"], row["share"]["mean"]) for row in tables["blind"]] == [(8, 1 / 8), (8, 2 / 8)]
    decide((items[7], "accept", ""))
    assert report(run)["tables"]["blind"] == tables["blind"] and tables["verdicts"] == judged
    left = items[:7] + items[9:]
    [kept] = [
        row for grid in tables.values() for row in grid if {"all", "kept"} <= set(map(str, row.values()))
    ][:1]
    assert kept["count"] == len(left)
    assert kept["p_correct"]["mean"] == pytest.approx(sum(each["p_correct"] for each in left) / len(left))


def test_every_reader_copes_when_all_items_are_corrected(items, decide, run, tmp_path):
    decide(*((each, "correct", other_letter(each)) for each in items))
    assert f"{len(items)} corrected" in explore("report", run, "--html", tmp_path / "report.html").stdout
    assert "corrected" in explore("show", run, items[0]["story"]).stdout
    assert "A reviewer corrected it" in explore("show", run, items[0]["story"], items[0]["id"]).stdout
    explore("audit", run)
    explore("export", run, "--format", "hf", "--out", tmp_path / "hf")
    card = (tmp_path / "hf" / "README.md").read_text()
    assert (
        f"{len(items)} multiple-choice questions about 6 stories" in card
        and "no check by a person" not in card
    )


def test_files_from_spreadsheets(items, run, tmp_path):
    first, second = items[:2]
    rows = [
        ["Notes", "ID", "Story", "Decision", "Answer"],
        ['"one, two; three"', first["id"].upper(), first["story"].title(), " Reject ", ""],
        [""] * 5,
        ["", second["id"], second["story"], "CORRECT", other_letter(second).upper() + "."],
        ["", items[2]["id"], items[2]["story"], "", items[2]["answer"]],
    ]
    for mark, encoding in ((",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16"), ("|", "utf-8")):
        text = "\r\n".join(("My review", "", *map(mark.join, rows)))
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        assert "no decision: 1" in explore("review", run, "--import", tmp_path / "sheet.csv").stdout
        assert now(run, first) is None and now(run, second)["answer"] == other_letter(second)
        explore("review", run, "--undo")


def test_a_bad_row_is_named_and_nothing_changes(items, decide, run):
    before, good, item = exported(run), (items[0], "reject", ""), items[1]
    for row, cause in (
        ((item | {"id": "type_a_what_99"}, "accept", ""), "no kept item 'type_a_what_99'"),
        ((item | {"story": "trial1"}, "accept", ""), "story 'trial1'"),
        ((items[0], "accept", ""), "another decision on line 2"),
        ((item, "maybe", ""), "'maybe' is not accept"),
        ((item, "correct", ""), "give the right option's letter"),
        ((item, "correct", "z"), "'z' is not one of"),
        ((item, "correct", "ab"), "'ab' is not one of"),
        ((item, "accept", other_letter(item)), "write correct"),
        ((item, "accept", "", "v00000000"), "other options"),
        ((item, "accept", '"'), "not valid CSV"),
    ):
        said = decide(good, row, header="story,id,decision,answer,version", status=1).stderr
        assert "line 3" in said and cause in said
    assert "names the columns" in decide(good, header="story,id,verdict", status=1).stderr
    assert "two columns" in decide(good, header="story,id,decision,Decision", status=1).stderr
    assert "no decision" in decide((item, "", ""), status=1).stderr
    assert exported(run) == before


def test_the_page_never_replaces_a_file_of_the_run(items, decide, run):
    decide((items[0], "reject", ""))
    for name in ("run.json", "review/import1.json"):
        assert "part of the run" in explore("review", run, "--out", run / name, status=1).stderr
    assert "--blind" in explore("review", run, "--sample", 5, status=2).stderr
    assert "one at a time" in explore("review", run, "--undo", "--blind", status=2).stderr
