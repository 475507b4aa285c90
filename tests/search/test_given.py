"""Hardening a table's questions, whose stories have no sketch."""

import csv
import json
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest

from explore.prompts.render import render_story
from explore.questions.pools import NO_FEEDBACK, GivenPools, JudgeFeedback
from explore.questions.types import questions_of
from explore.runs.lineage import carried_over
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.corpus import EXAMPLES, find_trials_to_search, load_story_to_search
from explore.stories.story import GivenQuestion, GivenSet, Story
from explore.train.mix import gather_examples
from tests.cli.support import config, explore, read_items
from tests.fake_vllm import FakeVllm, refusal
from tests.scripted import TableJudge

TABLE = EXAMPLES / "questions.csv"
STORIES = [load_story_to_search(trial) for trial in find_trials_to_search(TABLE, {})]
KEYS = {(story.id, each.id): each for story in STORIES for each in story.given.questions}


class Misled:
    """Prefers what the judge wrote, then a neighbour's answer, then the right one."""

    def logits(self, prompt):
        right = {each.answer for each in KEYS.values() if prompt.question.endswith(each.text)}
        answers = {each.answer for each in KEYS.values()}
        pulls = [
            6 * ("Zeppelin" in each) + 4 * (each in answers) - (each in right) for each in prompt.options
        ]
        return np.array(pulls) - np.arange(len(pulls)) / 100


@pytest.fixture
def table(tmp_path):
    return shutil.copy(TABLE, tmp_path / "own.csv")


@pytest.fixture
def search(table, run):
    with FakeVllm(Misled()) as target:

        def search(*flags, table=table, run=run, **expected):
            return explore("search", table, "--target", target.url, "--run", run, *flags, **expected)

        yield search


@pytest.fixture
def judge_server():
    with TableJudge(STORIES) as fake:
        yield fake


def rewrite(table, change):
    rows = list(csv.reader(table.read_text().splitlines()))
    change(rows)
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_a_pool_has_its_own_options_and_others_that_are_unlike_the_answer():
    own = GivenQuestion("1", "Where?", "the red tin", ("the red jar", "a shelf"))
    other = GivenQuestion("2", "And where then?", "in the tin", ("A shelf.", "a drawer"))
    unlike = GivenQuestion("3", "Who saw it?", "Wren", ("Bodo", "nobody"))
    story = Story("s", "unknown", "", STORIES[0].scenarios, None, GivenSet("story", (own, other, unlike)))

    def pool(feedback):
        found = GivenPools(story, story.given, feedback, False).of(questions_of(story)[0])
        return [(each.text, each.kind) for each in found.distractors]

    assert pool(NO_FEEDBACK) == [
        ("the red jar", "given"),
        ("a shelf", "given"),
        ("a drawer", "other_question"),
    ]
    written = {"1": [("a tin that is red",), ("None of the above",), ("Both",), ("a basket",)]}
    assert pool(JudgeFeedback(written, {"1": {"a shelf"}})) == [
        ("the red jar", "given"),
        ("a basket", "written"),
        ("a drawer", "other_question"),
    ]


def test_every_question_keeps_its_key_and_its_size_and_gets_harder(search, run):
    printed = search("--budget", 40).stdout
    assert "--write-distractors" in printed and "Left out" not in printed
    items = read_items(run)
    assert {(each["story"], each["id"]) for each in items} == KEYS.keys()
    for item in items:
        given = KEYS[item["story"], item["id"]]
        assert item["options"]["abcd".index(item["answer"])] == given.answer and len(item["options"]) == 4
        assert (item["type"], item["source"]) == (given.groups[0], "story")
    rows = json.loads(explore("report", run, "--json").stdout)["tables"]["by_group"]
    whole = {row["items"]: row["accuracy"]["mean"] for row in rows if row["group"] == "all"}
    assert whole["ordinary"] == 1 and whole["kept"] < 0.2
    assert {row["group"] for row in rows} >= {"false belief", "emotion"}


def test_a_judge_passes_its_gate_repairs_and_writes_for_the_next_search(search, judge, judge_server, run):
    search("--budget", 40)
    judge_server.also_right, judge_server.unsupported = {("1", "the tin")}, {"3"}
    printed = judge("--planted", 10, "--write-distractors", 2).stdout
    assert "The judge passed" in printed and "did not pass" not in printed
    assert len(Run(run).gate().plants) == 30
    first = {each["id"]: each for each in read_items(run)}
    assert "3" not in first and "the tin" not in first["1"]["options"]
    assert {each["status"] for each in first.values()} <= {"verified", "adjudicated"}

    search("--budget", 40, "--after", run, run=(second := run.with_name("second")))
    judge("--planted", 10, *config(run.parent, "judge: {rationales: true}"), run=second)
    items = read_items(second)
    assert len(items) == 19 and sum("written" in each["kinds"] for each in items) > len(items) / 2
    assert all(each["accuracy"] == 0 and each["rationale"] for each in items)
    explore("export", second, "--format", "hf", "--out", run.with_name("hub"))
    card = run.with_name("hub").joinpath("README.md").read_text()
    assert "`written` are model-written" in card and "DynToM" not in card
    explore("export", second, "--format", "training", "--out", run.with_name("rows.jsonl"))
    rows = map(json.loads, run.with_name("rows.jsonl").read_text().splitlines())
    assert {name for row in rows for name in row["questions"]} == {each["id"] for each in items}
    explore("review", second, "--out", run.with_name("review.html"))
    assert "Ordinary items are the table's own" in " ".join(explore("report", second).stdout.split())


@pytest.mark.parametrize("manner", ["agreeing", "refusing"])
def test_a_judge_that_does_not_read_fails(search, judge, judge_server, manner):
    search("--budget", 20)
    judge_server.manner = manner
    assert "not clearly better than chance" in judge("--planted", 10, status=1).stderr


def test_a_judges_findings_follow_rows_that_move_and_not_those_that_change(search, judge, table, run):
    search("--budget", 20)
    judge("--planted", 10, "--write-distractors", 2)

    def change(rows):
        rows[1][0], rows[2][0] = rows[2][0], rows[1][0]
        rows[3][2] += " Why?"
        rows[1:] = rows[:0:-1]

    rewrite(table, change)
    assert "has changed since" in search("--budget", 20, status=1).stderr
    said = search("--budget", 40, "--after", run, run=(second := run.with_name("second"))).stderr
    items = [item for result in Run(second).results.values() for item in result.kept]
    pools = {item.id: {option.kind for option in (*item.options, *item.spares)} for item in items}
    assert {name for name, kinds in pools.items() if "written" not in kinds} == {"3"}
    assert any("written" in each["kinds"] for each in read_items(second))
    assert "for 19 of the 20 questions" in " ".join(said.split())


def trained_on(run, *flags):
    """The sources of each question's rows."""
    explore("export", run, "--format", "training", "--out", file := run.with_name("rows.jsonl"), *flags)
    found = defaultdict(set)
    for line in file.read_text().splitlines():
        row = json.loads(line)
        found[row["questions"][0]].add(row["sources"][0])
    return found


def test_training_follows_the_newest_table(search, table, run):
    search("--budget", 30)
    explore("judge", run, "--judge", "none")
    first = {each["id"]: each for each in read_items(run)}
    edited = next(name for name in sorted(first.keys() - {"1", "5", "6"}) if "given" in first[name]["kinds"])
    removed = first[edited]["options"][first[edited]["kinds"].index("given")]

    def change(rows):
        rows[1][7] = "C"
        rows[int(edited)] = ["the moon" if cell == removed else cell for cell in rows[int(edited)]]
        del rows[5:7]
        rows[1:] = [[f"q{name}", *rest] for name, *rest in rows[:0:-1]]

    rewrite(table, change)
    search("--budget", 20, "--after", run, run=(second := run.with_name("second")))
    explore("judge", second, "--judge", "none")
    stories = list(gather_examples([Run(second), Run(run)], Settings()))
    assert [each.story for each in stories] == [each.story for each in Run(second).results.values()]
    for each in stories:
        assert all(each.story.given.named(e.id).answer == e.answer for e in each.examples)
    assert sum(e.source == "published" for each in stories for e in each.examples) == 18
    carried = {
        verdict.item.id
        for story in (each.story for each in stories)
        for _, judgement in carried_over(story, story.given, [Run(run)])
        for verdict in judgement.verdicts
    }
    assert carried == {f"q{name}" for name in first.keys() - {"1", edited, "5", "6"}}


def test_an_earlier_runs_items_are_trained_on_under_their_new_ids(search, judge, table, run):
    search("--budget", 20)
    judge("--planted", 10)
    rewrite(table, lambda rows: [row.__setitem__(0, f"q{row[0]}") for row in rows[1:]])
    second = run.with_name("second")
    search("--budget", 20, "--keep", 1, "--after", run, run=second)
    explore("judge", second, "--judge", "none")
    found = trained_on(second, *config(run.parent, "train: {mix: {learned: true}}"))
    assert found.keys() == {f"q{name}" for _, name in KEYS}
    assert any("earlier" in sources for sources in found.values())


def test_a_ruling_holds_when_two_stories_differ_only_in_punctuation(search, table, run):
    rewrite(table, lambda rows: rows[2].__setitem__(1, rows[2][1].replace(",", "", 1)))
    stories = [load_story_to_search(trial) for trial in find_trials_to_search(table, {})]
    assert len(stories) == len(STORIES) + 1
    search("--budget", 20)
    with TableJudge(stories) as judge:
        judge.unsupported = {"1"}
        explore("judge", run, "--judge", judge.url, "--planted", 10, "--override-gate")
    assert "1" not in trained_on(run)


def test_a_judge_that_no_planted_item_fits_is_stopped(search, judge, judge_server):
    search("--budget", 20)
    too_long = refusal(400, "This model's maximum context length is 9 tokens.")
    openings = [story.scenarios[0].background[:30] for story in STORIES]
    judge_server.fault = lambda body: any(each in body["prompt"][0] for each in openings) and too_long
    assert "could not be tested" in judge("--planted", 4, status=1).stderr
    judge_server.manner, judge_server.fault = "refusing", lambda body: False
    assert "not clearly better than chance" in judge("--planted", 4, status=1).stderr


def test_a_table_too_small_for_any_judge_to_pass_is_told_what_it_needs(search, judge, judge_server):
    search("--budget", 20, "--limit", 2)
    refused = " ".join(judge(status=1).stderr.split())
    assert "Even a perfect judge" in refused and "Search more stories" in refused
    assert not judge_server.requests


def test_what_a_judge_changes_is_named_and_voids_earlier_answers(search, judge, judge_server, table, run):
    rewrite(table, lambda rows: rows.__delitem__(slice(2, None, 2)))
    search("--budget", 20)
    with FakeVllm(Misled()) as model:
        explore("infer", run, "--model", model.url, "--out", answers := run.with_name("answers.json"))
    judge_server.also_right, judge_server.unsupported = {("1", KEYS["story1", "1"].distractors[0])}, {"3"}
    judge("--planted", 10)
    reported = " ".join(explore("report", run).stdout.split())
    assert "another chance: 1 question (story1 1)" in reported
    assert "a reviewer: 1 question (story2 3)" in reported
    assert all(f"of 9 {name} items" in reported for name in ("kept", "unsearched", "ordinary"))
    refused = explore("score", answers, "--answers", run, status=1).stderr
    assert "1 of the stories, story1 first" in " ".join(refused.split())


@pytest.mark.parametrize("last", ["None of the above", "None of these", "Neither"])
def test_questions_that_cannot_be_reordered_are_left_out_and_named(search, table, run, tmp_path, last):
    def change(rows):
        rows[1][3:8] = ["the jar", "the tin", "the sink", last, "A"]
        rows[2][2:8] = ["How much is left?", "5", "-5", "0.5", "50", "A"]
        rows[3][3:8] = ["disappointed", "terrified", "", "", "A"]

    rewrite(table, change)
    warned = " ".join(search("--budget", 20).stdout.split())
    assert "'None of the above' or a question that letters them: 1 question (story1 1)" in warned
    assert re.search(r"with two options.*: 1 question \(story2 3\)", warned)
    items = {each["id"]: each for each in read_items(run)}
    assert {"1", "3"}.isdisjoint(items) and set(items["2"]["options"]) == {"5", "-5", "0.5", "50"}


def test_a_number_of_options_resizes_every_question_and_says_so(search, table, run, tmp_path):
    def change(rows):
        rows[1][3:8] = ["the jar", "the tin", "", "", "B"]
        rows[2][2] = "Where is the plum?"

    rewrite(table, change)
    printed = search("--budget", 20, *config(tmp_path, "search: {options: 3}")).stdout
    assert [len(each["options"]) for each in read_items(run)] == [3] * 20
    assert "another chance: 20 questions" in " ".join(printed.split())


def test_an_export_keeps_groups_and_none_is_mistaken_for_the_total(search, table, run):
    def change(rows):
        rows[1][8], rows[2][8] = "all", ""

    rewrite(table, change)
    search("--budget", 20)
    assert [each["groups"] for each in sorted(read_items(run), key=lambda each: int(each["id"]))[:2]] == [
        ["type: all"],
        ["other"],
    ]


def test_models_are_compared_by_the_tables_own_types(search, run):
    search("--budget", 20)
    with FakeVllm(Misled()) as other:
        said = explore("compare", run, "--model", other.url).stdout
    assert "second order" in said and "given" not in said


@pytest.mark.parametrize(("form", "name"), [("items", "own.csv"), ("training", "own.jsonl")])
def test_an_export_replaces_only_an_export(search, table, run, tmp_path, form, name):
    search("--budget", 20)
    explore("judge", run, "--judge", "none")
    (out := tmp_path / name).write_bytes(own := table.read_bytes())
    for _ in range(2):
        explore("export", run, "--format", form, "--out", out)
    assert [each.read_bytes() for each in tmp_path.glob("own*.old*")] == [own]


def test_with_nothing_to_choose_no_prompt_is_spent_on_choosing(search, table, run):
    rewrite(table, lambda rows: rows.__delitem__(slice(2, None, 2)))
    search()
    assert {result.prompts for result in Run(run).results.values()} == {1 + 4 + 4}


def test_other_columns_and_ids_that_look_like_markup(search, table, run):
    def change(rows):
        rows[0][1], rows[1][0] = "tale", "[/bold]"

    rewrite(table, change)
    search("--budget", 20, "--columns", "story=tale")
    assert "[/bold]" in explore("show", run, "story1").stdout
    assert render_story(Run(run).results["story1"].story).startswith("Wren")


def test_a_cell_is_worded_as_infer_words_it(table):
    def change(rows):
        rows[1][2:4] = ["Where\u00a0will Wren\nlook for the plum?", "the\njar"]

    rewrite(table, change)
    assert load_story_to_search(find_trials_to_search(table, {})[0]) == STORIES[0]


def test_a_table_with_no_answers_is_refused(search, table):
    rewrite(table, lambda rows: [row.pop(7) for row in rows])
    assert "has no answer to search against" in " ".join(search(status=1).stderr.split())


def test_a_set_for_evaluation_is_hardened_but_never_trained_on(search, dyntom, run):
    search("--budget", 20, "--limit", 12, table=dyntom.parent / "tombench")
    explore("export", run, "--format", "hf", "--out", hub := run.with_name("hub"))
    assert [file.name for file in (hub / "data").iterdir()] == ["test.jsonl"]
    assert re.search("evaluation only.*ToMBench's.*MIT", (hub / "README.md").read_text(), re.DOTALL)
    search("--budget", 20, table=hub, run=(again := run.with_name("again")))
    for each in (run, again):
        assert "evaluation only" in " ".join(explore("train", each, status=1).stderr.split())
        assert "explore train" not in explore("judge", each, "--judge", "none").stdout
        refused = explore("export", each, "--format", "training", "--out", run.with_name("rows"), status=1)
        assert "evaluation only" in " ".join(refused.stderr.split())
    for kind in ("lm-eval", "inspect", "dyntom"):
        explore("export", run, "--format", kind, "--out", out := run.with_name(kind))
        assert "Do not train on them" in (out / "NOTICE.md").read_text()
