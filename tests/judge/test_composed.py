"""The judge on composed items, whose references most of these tests choose."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from explore.config.loading import load_settings
from explore.judge.cost import estimate_judging
from explore.judge.gate import draw_gate_items
from explore.judge.verification import find_state_anchor, make_anchor_case
from explore.judge.writing import find_rationale_fault, finds_scenario
from explore.models.protocol import Completion
from explore.prompts.render import render_story
from explore.questions.composing import Anchor, Reference, list_wordings
from explore.questions.question import Distractor
from explore.questions.types import TYPES, questions_of
from explore.runs.lineage import feedback_for
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.runs.trials import public_id
from explore.runs.verdicts import STATE_ANCHOR, Judgement
from tests.cli.support import config, explore
from tests.fake_vllm import FakeVllm
from tests.scripted import ANCHOR_CLAIM, composer_of
from tests.simulated import SimulatedTarget

BY_CLAIMS, BY_REASONING = "judge: {doubtful: 0}", "judge: {doubtful: 1}"
# The bundled stories' state anchors are mostly actions, which no question about an action may use.
FEELINGS = "search: {states: {belief: 1, emotion: 1}}"


def composed(result):
    """Every item that can take a reference gets one, by a state where there is one."""
    story, composer = result.story, composer_of(result.story)
    questions = {question.id: question for question in questions_of(story, TYPES)}

    def of(item):
        references = composer.references(questions[item.id])
        reference = min(references, key=lambda found: not found.anchor.state, default=None)
        text = list_wordings(questions[item.id], story.main_character, reference)[0]
        return replace(item, question=text, reference=reference)

    return replace(result, kept=tuple(map(of, result.kept)))


@pytest.fixture(scope="module")
def searched_once(stories, tmp_path_factory):
    folder = tmp_path_factory.mktemp("composed") / "run"
    with FakeVllm(SimulatedTarget().learn(*stories)) as server:
        explore(
            "search",
            "--target",
            server.url,
            "--run",
            folder,
            "--budget",
            50,
            *config(folder.parent, FEELINGS),
        )
    for result in Run(folder).results.values():
        Run(folder).results[result.story.id] = composed(result)
    return folder, server.url


@pytest.fixture
def searched(searched_once, server, run):
    folder, url = searched_once
    manifest = shutil.copytree(folder, run) / "run.json"
    manifest.write_text(manifest.read_text().replace(url, server.url))
    return Run(run)


@pytest.fixture
def item(searched, story):
    return next(filter(find_state_anchor, searched.results[story.id].kept))


def verdicts(run):
    return [verdict for judgement in run.judgements() for verdict in judgement.verdicts]


def verdict_on(run, item):
    return next(verdict for verdict in verdicts(run) if verdict.item.question == item.question)


@pytest.mark.slow
@pytest.mark.parametrize("method", [BY_CLAIMS, BY_REASONING])
@pytest.mark.parametrize("fault", ["elsewhere", "twice", "nowhere"])
def test_a_bad_anchor_rejects_its_items_and_nothing_else(
    judge, judge_server, searched, item, story, tmp_path, method, fault
):
    judge("--limit", 1, *config(tmp_path, method))
    assert searched.gate().trusts(STATE_ANCHOR) and not feedback_for(story, [searched]).anchors
    assert {verdict.status for verdict in verdicts(searched)} <= {"verified", "adjudicated"}
    anchor, other = find_state_anchor(item), find_state_anchor(item).scenario % 5 + 1
    places = {"elsewhere": [other], "twice": [anchor.scenario, other], "nowhere": []}[fault]
    judge_server.anchor_places = {anchor.clause: places}
    for folder in ("stories", "replies"):
        shutil.rmtree(searched.path / "judge" / folder)
    searched.judged["none"] = Judgement("none", ())  # The thresholds stay.
    judge("--limit", 1, *config(tmp_path, method))
    for verdict in searched.judgement(story.id).verdicts:
        assert verdict.cause == ("bad_anchor" if find_state_anchor(verdict.item) == anchor else None)
    feedback = feedback_for(story, [searched])
    assert feedback.anchors == {anchor.clause}
    assert not feedback.unsupported and not any(feedback.barred.values())
    assert "bad anchor" in explore("show", searched.path, story.id, public_id(item)).stdout
    explore("review", searched.path, "--out", tmp_path / "review.html")


@pytest.mark.slow
def test_a_judge_that_cannot_tell_anchors_verifies_no_item_that_has_one(judge, judge_server, searched):
    sound = judge_server.believes
    judge_server.believes = lambda passage, claim: (
        bool(ANCHOR_CLAIM.fullmatch(claim)) or sound(passage, claim)
    )
    judge_server.anchor_decision = lambda *asked: {}
    assert f"did not pass for {STATE_ANCHOR}, so" in " ".join(judge("--limit", 2).stdout.split())
    found = {
        (bool(find_state_anchor(v.item)), v.status == "unverified", v.accepted) for v in verdicts(searched)
    }
    assert found == {(True, True, True), (False, False, True)}


@pytest.mark.slow
def test_the_judge_reads_the_question_as_asked(judge, judge_server, searched, item, story):
    judge_server.unsupported = {item.id}
    judge("--planted", 0, "--limit", 1)
    plain = next(question.text for question in questions_of(story, TYPES) if question.id == item.id)
    solving, ruling = (prompt for prompt in judge_server.prompts if f"Question: {item.question}" in prompt)
    assert plain not in solving and plain in ruling
    feedback = feedback_for(story, [searched])
    assert (feedback.unsupported, feedback.anchors) == ({item.id}, set())


@pytest.mark.slow
@pytest.mark.parametrize("is_found", [True, False])
def test_a_rationale_must_find_the_scenario(judge, judge_server, searched, is_found):
    judge_server.rationale = "Scenario 1 aside, it is plain to see what she feels: {answer}"
    judge_server.finding *= is_found
    judge("--planted", 0, "--limit", 1, *config(searched.path.parent, "judge: {rationales: true}"))
    for verdict in verdicts(searched):
        reference = verdict.item.reference
        is_lost = reference and not is_found and (reference.scenario, reference.steps) != (1, 0)
        assert verdict.rationale_fault == ("no_scenario" if is_lost else None)
    asked = [prompt for prompt in judge_server.prompts if "find the scenario in one or two" in prompt]
    for item in (verdict.item for verdict in verdicts(searched)):
        assert any(f"Question: {item.question}" in prompt for prompt in asked) == bool(item.reference)


@pytest.mark.slow
def test_a_repaired_item_is_measured_on_its_own_text(judge, judge_server, server, searched, item, story):
    spared = replace(item, spares=(Distractor("Wants a zeppelin", "other_scenario"),))
    searched.results[story.id] = replace(searched.results[story.id], kept=(spared,))
    judge_server.also_right = {item.texts[item.answer - 1]}
    judge("--planted", 0, "--limit", 1)
    mended = verdict_on(searched, item)
    assert (mended.repairs, mended.item.reference) == (1, item.reference)
    assert sum(f"Question: {item.question}" in prompt for prompt in server.prompts) == len(item.choices)


@pytest.mark.slow
def test_the_cost_counts_the_claims_about_anchors(judge, judge_server, searched):
    flags = {
        "judge.model": judge_server.url,
        "judge.planted": 4,
        "judge.doubtful": 0,
        "judge.rationales": False,
    }
    costs = estimate_judging(searched, load_settings(None, flags), afresh=False)
    judge(*config(searched.path.parent, "judge: {doubtful: 0, rationales: false}"))
    asked = sum("Claim: " in prompt or "one for each scenario" in prompt for prompt in judge_server.prompts)
    assert sum(cost.prompts for cost in costs.values()) == asked


@pytest.mark.slow
def test_a_search_is_judged_trained_on_and_searched_again(search, judge, judge_server, server, run, tmp_path):
    flags = ("--budget", 100, *config(tmp_path, FEELINGS))
    search(*flags)
    result = next(result for result in Run(run).results.values() if any(map(find_state_anchor, result.kept)))
    story, kept, bad = result.story, result.kept, next(filter(None, map(find_state_anchor, result.kept)))
    judge_server.anchor_places = {bad.clause: [bad.scenario % 5 + 1]}
    judge()

    (data := tmp_path / "data").mkdir()
    flags = config(data, "train: {cutoff: 20000, mix: {learned: true}}")
    explore("export", run, "--format", "training", "--out", data, *flags)
    rows = list(map(json.loads, (data / "training_data.jsonl").read_text().splitlines()))
    rows = [row for row in rows if row["story"] == story.id]
    asked = {(row["sources"][0], re.search("Question: (.*)", row["input"])[1]) for row in rows}
    sound = [item for item in kept if find_state_anchor(item) != bad]
    assert any(item.reference for item in sound)
    assert {text for source, text in asked if source == "hard"} == {item.question for item in sound}
    assert {text for source, text in asked if source == "published"} == {q.text for q in questions_of(story)}

    assert any(bad.clause in prompt for prompt in server.prompts)
    server.requests.clear()
    search("--after", run, *flags, run=tmp_path / "next")
    assert server.prompts and not any(bad.clause in prompt for prompt in server.prompts)


@pytest.mark.slow
def test_planted_anchors_are_what_they_claim(searched, judge_server):
    plants = [
        plant for plant in draw_gate_items(list(searched.results.values()), 8, 0) if plant.case.anchor_claims
    ]
    assert Counter(plant.kind for plant in plants) == {"control": 8, "wrong_key": 8, "second_right": 8}
    for plant in plants:
        true_in = {
            number - 1 for number in judge_server.places_in(render_story(plant.story), plant.case.question.id)
        }
        if plant.kind == "wrong_key":
            assert len(true_in) == 1 and plant.case.answer not in true_in
            state = plant.case.question.state
            told = plant.story.sketch.tracks[state].long[true_in.pop()]
            assert plant.case.sketch.tracks[state].long[plant.case.answer] == told
        else:
            assert true_in == {plant.case.answer, plant.twin} - {None}


def test_a_run_of_plain_items_has_no_planted_anchors(story):
    plants = draw_gate_items([StoryResult(story, (), (), 0, 0, None)], 1, 0)
    assert plants and STATE_ANCHOR not in {plant.case.type for plant in plants}


def test_a_belief_may_last_beyond_the_scenario_that_it_marks(story):
    anchor = Anchor("state", 3, "Marit first believes that it rains.", "belief")
    claims = make_anchor_case(story, anchor).anchor_claims
    assert list(map(len, claims)) == [1, 1, 1, 0, 0]
    assert claims[0][0].statement == "In this scenario, Marit believes that it rains."
    assert all(make_anchor_case(story, structs.replace(anchor, clause="Marit feels glad.")).anchor_claims)


@pytest.mark.parametrize(
    ("text", "is_found"),
    [
        ('Ben says, "I have never liked horses." in Scenario 2. Two after that is scenario 4.', True),
        ("The line and the answer are in scenarios 2 and 4.", True),
        ("In scenario 4 she is hurt.", False),
        ("The line is in scenario 2, where she has 4 horses.", False),
    ],
)
def test_a_rationale_that_finds_the_scenario_passes_the_other_checks(text, is_found):
    reference = Reference(Anchor("quote", 2, 'Ben says, "I have never liked horses."'), 2)
    assert (
        find_rationale_fault(
            Completion(text, True), "Ben: I have never liked horses.", 5, reference.lead_in(0)
        )
        is None
    )
    assert finds_scenario(text, reference) == is_found
