import json
import shutil
from dataclasses import replace
from itertools import permutations

import openpyxl
import pytest

from explore.config.loading import load_settings
from explore.review.page import identify_run
from explore.runs.lineage import feedback_for
from explore.runs.run import Run
from explore.runs.verdicts import PublishedVerdict
from explore.train.mix import gather_examples
from tests.cli.support import explore, exported, read_items
from tests.review.conftest import HERE, now, other_letter

BLIND = "version,story,id,decision,answer,blind_answer"
PLAIN = "story,id,decision,answer"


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


def test_training_never_teaches_a_key_that_was_overruled(plain_items, decide, run, tmp_path):
    rejected, corrected = plain_items[:2]
    before = training_rows(run, tmp_path / "before.jsonl")
    assert {source for source, _ in replies_to(before, corrected)} == {"published"}
    decide((rejected, "reject", ""), (corrected, "correct", letter := other_letter(corrected)))
    rows = training_rows(run, tmp_path / "after.jsonl")
    assert set(replies_to(rows, corrected)) == {("hard", corrected["options"][ord(letter) - 97])}
    assert not list(replies_to(rows, rejected))
    story = Run(run).results[rejected["story"]].story
    assert feedback_for(story, [Run(run)]).unsupported == {rejected["id"], corrected["id"]}


@pytest.mark.parametrize("fault", ["unsupported", "second_right"])
def test_a_reviewer_overrules_the_judge(fault, search, plain, judge, judge_server, decide, run, tmp_path):
    search(*plain)
    item = read_items(run)[0]
    if fault == "unsupported":
        judge_server.unsupported.add(item["id"])
    else:
        judge_server.also_right.add(item["options"][ord(other_letter(item)) - 97])
    (config := tmp_path / "config.yaml").write_text("judge: {repairs: 0, doubtful: 1}")
    judge("--config", config, "--planted", 0)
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
def test_a_later_runs_decision_overrules_an_earlier_runs(decision, plain_items, decide, run, tmp_path):
    item = plain_items[0]
    decide((item, "accept", ""))
    earlier = shutil.copytree(run, tmp_path / "earlier")
    decide((item, decision, letter := other_letter(item)))
    found = next(gather_examples([Run(run), Run(earlier)], load_settings(None, {"target.scoring": "letter"})))
    taught = [each.answer for each in found.examples if each.id == item["id"]]
    assert taught == [item["options"][ord(letter) - 97]] * (decision == "correct")


def test_to_accept_an_item_leaves_what_was_barred_from_its_published_form(plain_items, decide, run):
    item, stored = plain_items[0], Run(run)
    published = PublishedVerdict(item["id"], item["type"], is_unsupported=True, barred=("Also right",))
    stored.judged[item["story"]] = replace(stored.judgement(item["story"]), published=(published,))
    decide((item, "accept", "", item["version"]), header="story,id,decision,answer,version")
    feedback = feedback_for(stored.results[item["story"]].story, [Run(run)])
    assert feedback.bars(item["id"], "Also right") and not feedback.unsupported


def test_reports_leave_out_corrected_scores_and_rate_only_blind_reviews(items, decide, run):
    judged = report(run)["tables"]["verdicts"]
    rows = [(each, "accept", "", each["answer"]) for each in items[:6]]
    rows += [(items[6], "accept", "", other_letter(items[6])), (items[7], "reject", "", "unclear")]
    rows += [(items[8], "correct", other_letter(items[8]), "")]
    decide(*rows, header=BLIND)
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
        ["Notes", "ID", "Story", "Decision", "Answer", "Version"],
        ['"one, two; three"', first["id"].upper(), first["story"].title(), " Reject ", "", ""],
        [""] * 6,
        ["", second["id"], second["story"], "CORRECT", other_letter(second).upper() + ".", second["version"]],
        ["", items[2]["id"], items[2]["story"], "", items[2]["answer"], ""],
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
        ((item, "correct", item["answer"]), "is the key already"),
        ((item | {"version": "v00000000"}, "accept", ""), "other options"),
        ((item, "accept", '"'), "not valid CSV"),
    ):
        said = decide(good, row, status=1).stderr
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


def test_a_workbook_and_exported_lines_are_read(items, run, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Checked on Monday"])
    sheet = book.create_sheet("Decisions")
    for row in (["My review"], ["Story", "ID", "Decision"], [items[0]["story"], items[0]["id"], "Reject"]):
        sheet.append(row)
    book.save(tmp_path / "sheet.xlsx")
    explore("review", run, "--import", tmp_path / "sheet.xlsx")
    changed = items[1] | {"decision": "correct", "answer": other_letter(items[1])}
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, (changed, items[2]))))
    assert "no decision: 1" in explore("review", run, "--import", tmp_path / "items.jsonl").stdout
    assert now(run, items[0]) is None and now(run, items[1])["answer"] == changed["answer"]


def test_decisions_in_two_sheets_are_refused_with_a_cure_that_works(items, run, tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Rater 2")):
        sheet.append(["story", "id", "decision"])
    book.save(tmp_path / "two.xlsx")
    said = explore("review", run, "--import", tmp_path / "two.xlsx", status=1).stderr
    assert "'Rater 2'. Save each" in said and "--columns" not in said


def test_a_column_that_is_not_read_may_not_say_otherwise(items, decide, run):
    item, before = items[0], exported(run)
    key, other = item["answer"], other_letter(item)
    for heading, cells, kind in (
        ("new_answer", ("correct", key, other), "answer"),
        ("Corrected answer", ("accept", "", "A new option"), "answer"),
        ("correction", ("accept", key, other), "answer"),
        ("Final decision", ("accept", "", "drop"), "decision"),
        ("decision_2", ("", "", "reject"), "decision"),
        ("Bea", ("accept", "", "Rejected"), "decision"),
    ):
        said = decide((item, *cells), header=f"version,{PLAIN},{heading}", status=1).stderr
        assert heading in said and f"may be another {kind}" in said
    assert exported(run) == before
    header = f"version,{PLAIN},decision_2,new_answer,old_answer,answer notes,Final decision"
    decide((item, "correct", other, "Corrected", other, key, "Plain enough", ""), header=header)
    assert now(run, item)["answer"] == other


def test_an_exported_item_may_not_be_edited(items, run, tmp_path):
    def decide(row, **expected):
        (tmp_path / "items.jsonl").write_text(json.dumps(row))
        return explore("review", run, "--import", tmp_path / "items.jsonl", **expected)

    item, before = items[0] | {"decision": "accept"}, exported(run)
    options, correction = item["options"], {"decision": "correct", "answer": other_letter(item)}
    for edit in (
        {"question": "Where is it really?"},
        {"options": ["The moon", *options[1:]]},
        {"options": options[:-1]},
        {"options": options[::-1]} | correction,
        {"options": " | ".join(options[::-1])},
        {"Option A": options[1]},
    ):
        assert "cannot edit an item" in decide(item | edit, status=1).stderr
    assert exported(run) == before
    decide(item | correction | {"options": " | ".join(options), "A": options[0]})
    assert "already stood: 1" in decide(now(run, item) | {"decision": "accept"}).stdout
    decide(item | {"decision": "correct"})
    assert now(run, item)["answer"] == item["answer"]


def test_joined_files_are_each_read_by_their_own_header(items, run, tmp_path):
    headers = ("story,id,note,version,decision", "decision,id,story", "id,a note,x,y,story,decision")
    lines = []
    for header, item in zip(headers, items, strict=False):
        cells = item | {"decision": "reject"}
        lines += [f"\ufeff{header}", ",".join(cells.get(name, "") for name in header.split(","))]
    (tmp_path / "joined.csv").write_text("\n".join(lines), encoding="utf-8")
    explore("review", run, "--import", tmp_path / "joined.csv")
    assert read_items(run) == items[3:]


def test_a_decision_above_the_header_is_no_title(items, run, tmp_path):
    first, second = (f"{item['story']},{item['id']},reject," for item in items[:2])
    (tmp_path / "sorted.csv").write_text(f"{first}\n{PLAIN}\n{second}")
    said = explore("review", run, "--import", tmp_path / "sorted.csv", status=1).stderr
    assert "above every decision" in said


def test_ids_are_found_as_the_page_and_a_spreadsheet_write_them(search_ids, run):
    assert search_ids().keys() == {"007", "-1"}
    assert "2 rejected" in explore("review", run, "--import", HERE / "review-ids-decisions.csv").stdout
    assert [verdict.cause for verdict in Run(run).judgement("story1").verdicts] == ["reviewer"] * 2


def test_an_id_that_two_items_fit_is_refused_until_it_is_plain(search_ids, decide, run):
    seven = search_ids(("\n-1,", "\n7,"))["7"]
    said = decide((seven, "reject", ""), header=PLAIN, status=1).stderr
    assert "story1 007" in said and "story1 7" in said
    assert "no kept item '07'" in decide((seven | {"id": "07"}, "reject", ""), status=1).stderr
    for item, header in ((seven, f"version,{PLAIN}"), (seven | {"id": "'7"}, PLAIN)):
        decide((item, "reject", ""), header=header)
        assert [item["id"] for item in read_items(run)] == ["007"]
        explore("review", run, "--undo")


def test_a_correction_names_the_options_text_or_the_items_version(items, decide, run):
    item = next(item for item in items if "," not in "".join(item["options"]))
    before, letter = exported(run), other_letter(item)
    text, key = item["options"][ord(letter) - 97], item["options"][ord(item["answer"]) - 97]
    for cells, cause in (
        ((letter, "", ""), "a letter alone"),
        (("Another run's option", "", ""), "is not one of the item's options"),
        ((letter, "Another run's option", ""), "is not one of the item's options"),
        ((letter, key, ""), "clear one"),
        ((text, "", "Another question?"), "is not the item's"),
    ):
        header = f"{PLAIN},answer_text,question"
        assert cause in decide((item, "correct", *cells), header=header, status=1).stderr
    assert exported(run) == before
    for cells in ((text.upper(), ""), ("", text), (letter, text)):
        decide((item, "correct", *cells), header=f"{PLAIN},answer_text")
        assert now(run, item)["answer"] == letter
        explore("review", run, "--undo")
    header = f"{PLAIN},blind_answer"
    assert "`version`" in decide((item, "accept", "", letter), header=header, status=1).stderr


def test_to_overrule_the_judge_needs_the_items_version(search, judge, judge_server, decide, run):
    search()
    item = read_items(run)[0]
    judge_server.also_right.add(item["options"][ord(other_letter(item)) - 97])
    judge()
    assert "`version`" in decide((item, "accept", ""), header=PLAIN, status=1).stderr


def test_a_file_that_was_overruled_does_not_come_back_unasked(items, decide, run):
    mine = (items[0], "accept", ""), (items[1], "reject", "")
    decide(mine[0])
    said = decide((items[0], "reject", ""), name="colleague.csv").stdout
    assert f"{items[0]['id']}: accepted in decisions.csv, and now rejected" in said
    assert "since been rejected in colleague.csv" in decide(*mine).stdout
    assert now(run, items[0]) is None and now(run, items[1]) is None
    decide(*mine, flags=["--overrule"])
    assert now(run, items[0])["status"] == "reviewed"


def stamped(item, decision, hour, blind=""):
    answer = item["answer"] if decision == "accept" else "reject"
    return item, decision, "", blind, f"{answer} at 2020-01-01T{hour:02}:00:00.000Z"


@pytest.mark.parametrize("hours", list(permutations((9, 10))))
def test_the_newer_decision_stands_and_the_blind_one_counts_in_either_order(hours, items, decide, run):
    rows = {9: stamped(items[0], "accept", 9, "unclear"), 10: stamped(items[0], "reject", 10)}
    for hour in hours:
        decide(rows[hour], header=f"{BLIND},page_stamp")
    assert now(run, items[0]) is None
    assert [(row["count"], row["share"]["mean"]) for row in report(run)["tables"]["blind"]] == [
        (1, 0),
        (1, 1),
    ]


def test_a_row_that_was_edited_is_newer_than_the_pages(items, decide, run):
    downloaded, header = stamped(items[0], "accept", 9), f"{BLIND},page_stamp"
    decide((items[0], "reject", *downloaded[2:]), header=header)
    assert "need --overrule: 1" in decide(downloaded, header=header).stdout
    assert now(run, items[0]) is None
    assert "page_stamp" in decide((*downloaded[:-1], "Monday"), header=header, status=1).stderr


def test_an_answer_after_an_open_review_is_no_first_answer(items, decide, run):
    decide((items[0], "accept", ""))
    rows = (items[0], "accept", "", items[0]["answer"]), (items[1], "accept", "", "unclear")
    assert "leaves out 1 item" in " ".join(decide(*rows, header=BLIND).stdout.split())
    assert [(row["count"], row["share"]["mean"]) for row in report(run)["tables"]["blind"]] == [
        (2, 0),
        (1, 1),
    ]


def test_a_runs_id_follows_a_move_but_not_a_copy(items, run, tmp_path):
    first = identify_run(Run(run))
    assert identify_run(Run(shutil.copytree(run, tmp_path / "copy" / run.name))) != first
    assert identify_run(Run(run.rename(tmp_path / "moved"))) == first
    assert identify_run(Run(shutil.copytree(tmp_path / "moved", run))) != first


def test_a_typed_row_may_end_at_its_decision(items, decide, run):
    assert "has 2 cells" in decide((items[0], "reject"), (items[1],), header=PLAIN, status=1).stderr
    decide((items[0], "Reject."), header=PLAIN)
    assert now(run, items[0]) is None


def test_after_a_review_kept_items_have_one_accuracy(items, search, judge, decide, run, tmp_path):
    def figure(items):
        return f"{sum(item['p_correct'] for item in items) / len(items):.3f}"

    def kept_lines(text):
        return [line for line in text.splitlines() if " kept" in line]

    standing = sorted(items, key=lambda item: item["p_correct"])[len(items) // 2 :]
    assert figure(items) != figure(standing) and figure(items) in explore("report", run).stdout
    decide(*((item, "reject", "") for item in items if item not in standing))
    reported = explore("report", run).stdout
    assert figure(standing) in reported and "The judge's figures are from before" in " ".join(
        reported.split()
    )
    for text in (reported, search().stdout, judge().stdout):
        assert not [line for line in kept_lines(text) if figure(items) in line]
