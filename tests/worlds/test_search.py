import asyncio
import json
import re
import shutil
from collections import Counter
from statistics import fmean

import pytest

from explore.config.loading import load_settings
from explore.core.difficulty import DifficultyModel
from explore.core.errors import ExploreError
from explore.models.protocol import Score
from explore.runs.run import Run
from explore.train.stage import gather_data
from explore.worlds.questions import YES_OR_NO
from explore.worlds.stage import find_usable_settings, replay_result, search_world
from tests.cli.support import config, explore, exported, read_items
from tests.fake_vllm import CHECKS, refusal
from tests.simulated import SimulatedTarget

pytestmark = pytest.mark.slow

SETTING = """settings:
  - people: [Ann, Bo, No1, Zoë]
    rooms: {the kitchen: [box, bag], 101: [chest, urn]}
    objects: {apple: [{verb: peeled, state: peeled, visible: yes}], key: }
    topics: [the </script> fair]
"""


def found(target, **request):
    settings = load_settings(None, {f"worlds.{key}": value for key, value in request.items()})
    places = find_usable_settings(settings.worlds)
    return asyncio.run(search_world("world1", places, target, settings, DifficultyModel()))[0]


@pytest.mark.parametrize("strategy", ["astar", "filter", "random"])
@pytest.mark.parametrize("budget", [24, 37, 200])
def test_the_budget_holds_and_the_story_meets_the_request(strategy, budget):
    target = SimulatedTarget()
    request = {"people": 4, "rooms": 2, "actions": 4, "require": ["lie"], "order": 4}
    result = found(target, strategy=strategy, budget=budget, **request)
    sequence = replay_result(result)
    assert result.prompts == len(target.asked) <= budget
    assert strategy == "random" or result.prompts > budget - 12
    assert (sequence.keys, len(sequence.world.involved), len(sequence.world.used)) == (4, 4, 2)
    assert "which was a lie" in sequence.text() == result.story.scenarios[0].background
    assert any(item.needs_tom for item in result.kept)


def test_a_small_budget_keeps_fewer_questions_so_that_it_can_search():
    sizes = [
        len(found(SimulatedTarget(), strategy=name, budget=24).kept) for name in ("astar", "filter", "random")
    ]
    assert sizes == [4, 4, 6]


def test_a_target_that_always_says_no_or_a_scores_exactly_chance():
    class Fixed:
        async def score(self, prompts):
            return [Score((-9.0, 0.0) if each.options == YES_OR_NO else (0.0, -9.0)) for each in prompts]

    assert fmean(item.accuracy for item in found(Fixed()).kept) == 0.5


def test_a_run_is_shown_reported_audited_and_exported(worlds, server, run, tmp_path):
    assert "Searched 6 stories" in worlds().stdout
    items = read_items(run)
    assert len(server.prompts) <= 6 * 60 + CHECKS and len(items) == 36
    assert {(item["status"], len(item["options"])) for item in items} == {("proved", 2)}
    assert "So the answer is" in " ".join(explore("show", run, "world1", items[0]["id"]).stdout.split())
    report = json.loads(explore("report", run, "--json", "--html", tmp_path / "page.html").stdout)
    assert "whole stories" in report["subject"] and "the tracker" in report["findings"]["trust"][-2]
    needed = next(
        row for row in report["tables"]["by_tom"] if (row["tom"], row["items"]) == ("needed", "kept")
    )
    assert needed["count"] == sum(item["needs_tom"] for item in items)
    audit = json.loads(explore("audit", run, "--second", server.url, "--json").stdout)
    assert audit["withheld"] and audit["carry_over"]["second"]["unsearched"]["count"] == 36
    explore("export", run, "--format", "hf", "--out", tmp_path / "hf")
    assert "program-made" in (tmp_path / "hf" / "README.md").read_text()
    explore("export", run, "--format", "dyntom", "--out", tmp_path / "trials")
    server.requests.clear()
    explore(
        "infer",
        tmp_path / "trials",
        "--model",
        server.url,
        "--out",
        tmp_path / "a.json",
        "--run",
        tmp_path / "i",
    )
    assert any(Run(run).results["world1"].story.scenarios[0].background in text for text in server.prompts)
    assert "container" in explore("score", tmp_path / "a.json", "--answers", tmp_path / "trials").stdout


def test_no_story_blind_solver_beats_many_stories(worlds, run):
    worlds("--stories", 150, "--strategy", "random", "--rooms", 2, "--actions", 4)
    attempts = json.loads(explore("audit", run, "--target", "none", "--json").stdout)["attempts"]
    assert any(each["solver"].startswith("learned") for each in attempts)
    assert not [each for each in attempts if each["is_shortcut"]]
    by_place = {each["solver"]: each["accuracy"]["mean"] for each in attempts if "named" in each["type"]}
    assert by_place == {"named first": 0.5, "named last": 0.5}


def test_the_audit_finds_answers_that_are_always_named_last(tmp_path):
    ends = ("box,bag,b", "bag,box,a")
    rows = (f"Key {at} went from the box to the bag.,Where is it?,{ends[at % 2]}" for at in range(40))
    (file := tmp_path / "last.csv").write_text("\n".join(("story,question,a,b,answer", *rows)))
    attempts = json.loads(explore("audit", file, "--target", "none", "--json").stdout)["attempts"]
    assert [each["solver"] for each in attempts if each["is_shortcut"] and "named" in each["type"]] == [
        "named last"
    ]


def test_a_run_of_the_first_method_gets_no_more_stories(worlds, server, run):
    worlds("--stories", 2)
    manifest = json.loads((run / "run.json").read_text())
    manifest["stages"]["search"]["fixed"]["method"] = 1
    (run / "run.json").write_text(json.dumps(manifest))
    shutil.rmtree(run / "search" / "observed")
    assert "by another method" in " ".join(worlds("--stories", 3, status=1).stderr.split())
    assert len(Run(run).results) == 2 and len(read_items(run)) == 12


def test_a_request_that_gives_few_pairs_is_still_met():
    assert len(found(SimulatedTarget(), people=2, actions=2, kinds=["put"], twists=0, budget=48).kept) == 4


def test_a_run_resumes_grows_and_refuses_other_requests(worlds, search, judge, server, run, tmp_path):
    worlds(run=tmp_path / "calm")
    server.requests.clear()
    server.fault = lambda body: len(server.requests) > 15 and refusal(400, "stop")
    worlds("--stories", 4, status=1)
    server.fault = lambda body: False
    worlds()
    assert exported(run) == exported(tmp_path / "calm")
    assert "worlds.people was 3 and is now 4" in worlds("--people", 4, status=1).stderr
    assert "worlds search" in search(status=1).stderr and "ready for" in judge(status=1).stderr
    search(run=tmp_path / "dyntom")
    assert "it is a search of" in worlds(run=tmp_path / "dyntom", status=1).stderr


def test_a_users_settings_are_used_as_written(worlds, run, tmp_path):
    (file := tmp_path / "my settings.yaml").write_text(SETTING, "utf-16")
    worlds("--settings", file, "--people", 4, "--rooms", 2)
    text = " ".join(result.story.scenarios[0].background for result in Run(run).results.values())
    assert all(each in text for each in ("Zoë", "the 101", "the kitchen")) and "the the" not in text
    file.write_text(SETTING.replace("urn", "jar"))
    assert "the settings' hash" in worlds("--settings", file, "--people", 4, "--rooms", 2, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("chest", "Box", "names 'box' twice"),
        ("No1", "No", "names 'No' twice"),
        ("[box, bag]", "[box]", "rooms > the kitchen: needs at least 2"),
        ("visible: yes", "visible: maybe", "visible: should be true or false"),
        ("topics", "topic", "topic: is unknown"),
        ("Ann, Bo, No1, Zoë", "Ann, Bo", "has enough for people 3"),
    ],
)
def test_a_bad_setting_is_refused_at_once(worlds, server, tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(SETTING.replace(old, new), "utf-8")
    assert message in worlds("--settings", tmp_path / "s.yaml", status=1).stderr
    assert not server.requests


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("{people: 6, steps: 6, kinds: [put]}", "cannot involve 6 people"),
        ("{rooms: 3, actions: 2}", "3 rooms need more key actions"),
        ("{kinds: [lie]}", "Add 'put'"),
        ("{kinds: [fly]}", "no key action 'fly'"),
        ("{kinds: [put, carry]}", "needs 2 rooms"),
        ("{people: 6, order: 6}", "Lower --order"),
        ("{questions: 40}", "at least 160"),
        ("{people: 2, actions: 1, kinds: [put], twists: 0}", "Hardly any random story"),
    ],
)
def test_an_impossible_request_is_refused_at_once(worlds, server, run, tmp_path, asked, message):
    assert message in worlds(*config(tmp_path, f"worlds: {asked}"), status=1).stderr
    assert not server.requests and not run.exists()


def training_rows(run, tmp_path, text):
    explore("export", run, "--format", "training", "--out", tmp_path / "data", *config(tmp_path, text))
    return [json.loads(line) for line in (tmp_path / "data" / "training_data.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 1])
def test_training_takes_the_set_share_that_needs_theory_of_mind(worlds, run, tmp_path, share):
    worlds("--stories", 30, "--kinds", "put,topic", "--strategy", "random")
    needs = {(item["story"], item["id"]): item["needs_tom"] for item in read_items(run)}
    rows = training_rows(run, tmp_path, f"train: {{mix: {{tom: {share}}}}}")
    direct = [needs[row["story"], row["questions"][0]] for row in rows if row["sources"] == ["worlds"]]
    assert len(direct) == len(needs) if share == 0.5 else fmean(direct) == pytest.approx(share, abs=0.02)
    assert len(direct) > 10
    words = Counter(
        re.search(rf"\n{row['output']}\. (.*)", row["input"])[1] for row in rows if len(row["output"]) == 1
    )
    assert words["Yes"] == words["No"]
    reasoned = [row["output"] for row in rows if row["sources"] == ["rationale"]]
    assert len(reasoned) == len(direct) and all("So the answer is" in each for each in reasoned)


def test_a_run_of_worlds_joins_another_runs_mix(worlds, search, run, tmp_path):
    worlds(run=tmp_path / "built")
    search()
    explore("judge", run, "--judge", "none")
    rows = training_rows(run, tmp_path, f"train: {{worlds: ['{tmp_path / 'built'}']}}")
    # Shares repeat or thin out rows, so it is questions that are counted.
    asked = {(row["sources"][0], row["story"], row["questions"][0]) for row in rows}
    sources = Counter(source for source, _, _ in asked)
    built = {source for source, story, _ in asked if story in Run(tmp_path / "built").results}
    assert sources["composed"] > 10 and sources["worlds"] > 10 and built == {"worlds", "rationale"}


@pytest.mark.model
def test_the_real_small_model_is_searched_and_asked_to_retell(run, tmp_path):
    done = explore(
        "worlds", "search", "--stories", 1, "--budget", 36, "--actions", 2, "--people", 2, "--run", run
    )
    assert "Searched 1 story" in done.stdout
    judge = "judge: {model: HuggingFaceTB/SmolLM2-135M-Instruct, attempts: 1, max_tokens: 16}"
    assert "were retold" in explore("worlds", "prose", run, *config(tmp_path, judge)).stdout


def test_training_has_other_words_for_each_story_unless_told_not_to(worlds, run, tmp_path):
    worlds("--kinds", "put")
    items = {(item["story"], item["id"]): item for item in read_items(run)}

    def as_searched(settings):
        rows = training_rows(run, tmp_path, settings)
        pairs = [(items[row["story"], row["questions"][0]], row["input"]) for row in rows]
        assert all(
            option in asked.partition("Question")[0] for item, asked in pairs for option in item["options"]
        )
        return [fmean(item[part] in asked for item, asked in pairs) for part in ("context", "question")]

    assert as_searched("train: {paraphrase: false}") == [1, 1]
    stories, questions = as_searched("train: {paraphrase: true}")
    assert stories == 0 and questions < 0.3


def test_a_model_trained_on_a_paraphrase_has_seen_the_story(worlds, run):
    worlds()
    taught = gather_data(Run(run), load_settings(None, {})).by_story
    assert {each.plain.text_hash() for each in taught} == {
        each.story.text_hash() for each in Run(run).results.values()
    }
    assert all(each.plain.text_hash() != each.story.text_hash() for each in taught)


def test_a_paraphrase_does_not_hide_a_held_out_story(worlds, run, tmp_path):
    worlds()
    explore("export", run, "--format", "dyntom", "--out", held := tmp_path / "held")
    next(held.iterdir()).rename(held / "trial77777")
    for other in held.glob("*world*"):
        shutil.rmtree(other)
    with pytest.raises(ExploreError, match="has the text of the held-out story"):
        gather_data(Run(run), load_settings(None, {"held_out": [str(held)]}))
