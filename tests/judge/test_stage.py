import json
import re
import shutil
import zlib
from dataclasses import replace

import pytest
import yaml

from explore import Results
from explore.config.loading import load_settings
from explore.judge.stage import draw_gate_stories
from explore.prompts.render import render_story_blocks
from explore.questions.question import Distractor
from explore.questions.question_file import make_published_questions
from explore.questions.types import TYPES, questions_of
from explore.runs.lineage import feedback_for
from explore.runs.manifest import METHOD_KEY
from explore.runs.run import Run
from explore.runs.trials import public_id
from explore.runs.verdicts import Judgement
from explore.train.mix import gather_examples
from tests.cli.support import config, explore, exported, read_items
from tests.fake_vllm import FakeVllm, is_about_story, refusal
from tests.simulated import SimulatedTarget

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def searched_once(stories, tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched") / "run"
    with FakeVllm(SimulatedTarget().learn(*stories)) as server:
        explore("search", "--target", server.url, "--run", folder, "--budget", 50)
    return folder, server.url


@pytest.fixture(autouse=True)
def searched(searched_once, server, run):
    """A copy, as if this test's server had been searched."""
    folder, url = searched_once
    manifest = shutil.copytree(folder, run) / "run.json"
    manifest.write_text(manifest.read_text().replace(url, server.url))


def verdicts(run):
    return [verdict for judgement in Run(run).judgements() for verdict in judgement.verdicts]


def said(done):
    return " ".join((done.stdout + done.stderr).split())


def first_item(run, kind="type_a_what"):
    return next(item for item in Run(run).results["trial9001"].kept if item.type == kind)


def verdict_on(run, item):
    return next(each for each in Run(run).judgement("trial9001").verdicts if each.item.id == item.id)


def a_distractor(item):
    return item.texts[item.answer - 1]


def written(judge_server):
    """The prompts that asked for long reasoning."""
    return [prompt for prompt in judge_server.prompts if "JSON object" in prompt and "also_right" in prompt]


def test_a_sound_judge_passes_and_reasons_only_on_a_few_items(judge, judge_server, run, tmp_path):
    done = judge(*config(tmp_path, "judge: {rationales: true}"))
    assert len(re.findall(r"(caught|passed) +4 +100\.0%", done.stdout)) == 18
    assert "The judge passed" in done.stdout and "Rationales: 30 kept." in done.stdout
    assert len(written(judge_server)) < 0.2 * (30 + 60)
    report = explore("report", run).stdout
    assert "6 stories." in report and "The judge passed" in report
    for item in read_items(run):
        assert item["status"] in ("verified", "adjudicated") and item["confidence"] > 0.5
        assert item["rationale"].endswith(item["options"][ord(item["answer"]) - ord("a")])
        blocks = render_story_blocks(Run(run).results[item["story"]].story)
        last = item["scenario"] or len(blocks) - 1
        asked = blocks[last - (item["type"] == "type_d_why") : last + 1]
        assert item["passages"][-1] in [line for block in asked for line in block.splitlines()[1:]]


def test_thresholds_that_pass_the_controls_pass_the_sound_kept_items_too(judge, run, tmp_path):
    judge(*config(tmp_path, "judge: {doubtful: 0, rationales: false}"))
    assert {(each.status, each.repairs) for each in verdicts(run)} == {("verified", 0)}
    assert min(each.confidence for each in verdicts(run)) > 0.9


def test_long_reasoning_decides_the_doubtful_items(judge, judge_server, run, tmp_path):
    judge(*config(tmp_path, "judge: {doubtful: 0.5}"))
    sureness = {
        status: [each.confidence for each in verdicts(run) if each.status == status]
        for status in ("adjudicated", "verified")
    }
    assert max(sureness["adjudicated"]) <= min(sureness["verified"])
    assert all(bool(each.reasons) == (each.status == "adjudicated") for each in verdicts(run))


def test_thresholds_come_from_stories_that_the_gate_does_not_test(
    judge, judge_server, run, stories, tmp_path
):
    by_claims = config(tmp_path, "judge: {doubtful: 0}")
    judge("--limit", 1, *by_claims)
    gate = Run(run).gate()
    tested = [story for story in stories if story.id in {plant.story for plant in gate.plants}]
    sound = judge_server.believes
    judge_server.believes = lambda passage, claim: (
        any(each.background in passage for story in tested for each in story.scenarios)
        or sound(passage, claim)
    )
    judge_server.models = [{"id": "other", "root": "/other"}]
    judge("--limit", 1, "--afresh", *by_claims, status=1)
    assert len(tested) == 3 and Run(run).gate().calibration == gate.calibration


def test_a_scenario_that_draws_a_yes_to_everything_hides_no_fault(
    judge, judge_server, run, stories, tmp_path
):
    def next_logits(text, usual=judge_server.next_logits):
        logits = usual(text)
        if "Does the story show" in text:
            logits[ord("Y")] += 16 * any(story.scenarios[1].background in text for story in stories)
        return logits

    judge_server.next_logits = next_logits
    judge("--limit", 1, *config(tmp_path, "judge: {doubtful: 0}"))
    gate = Run(run).gate()
    assert gate.share("wrong_key", "second_right").mean == 1 and gate.share("control").mean > 0.85


def test_a_distractor_from_another_scenario_is_caught_where_its_state_lasts(
    judge, judge_server, run, tmp_path
):
    lasting = {
        (result.story.id, item.id): (result.story.scenarios[item.scenario - 1].background, option.text)
        for result in Run(run).results.values()
        for item in result.kept
        for option in item.options
        if item.type == "type_a_what" and option.kind == "other_scenario"
    }
    by_claims = config(tmp_path, "judge: {doubtful: 0, repairs: 0, rationales: false}")
    judge(*by_claims)
    gate, sound = Run(run).gate(), judge_server.believes
    judge_server.believes = lambda passage, claim: (
        sound(passage, claim)
        or any(scenario in passage and claim.endswith(text) for scenario, text in lasting.values())
    )
    for each in ("stories", "replies"):
        shutil.rmtree(run / "judge" / each)
    Run(run).judged["none"] = Judgement("none", ())
    judge(*by_claims)
    causes = {(each.story, v.item.id): v.cause for each in Run(run).judgements() for v in each.verdicts}
    assert Run(run).gate() == gate and lasting and {causes[key] for key in lasting} == {"second_right"}


def test_a_stage_that_was_begun_by_another_method_is_refused(judge, judge_server, run):
    judge("--limit", 1)
    manifest = json.loads((run / "run.json").read_text())
    manifest["stages"]["judge"]["fixed"][METHOD_KEY] = 1
    (run / "run.json").write_text(json.dumps(manifest))
    judge_server.requests.clear()
    message = said(judge(status=1))
    assert "by another method" in message and "--afresh" in message and not judge_server.requests
    judge("--afresh")
    assert len(verdicts(run)) == 30 and all(verdict.confidence for verdict in verdicts(run))


def test_by_reasoning_alone_it_keeps_what_it_could_not_solve(judge, judge_server, run, tmp_path):
    assert "The judge passed" in judge(*config(tmp_path, "judge: {doubtful: 1}")).stdout
    assert not any("Claim: " in prompt for prompt in judge_server.prompts)
    for item in read_items(run):
        assert item["status"] == ("adjudicated" if item["type"] == "type_d_why" else "verified")


def test_a_type_that_the_judge_fails_is_left_as_it_was(judge, judge_server, run):
    judge_server.gullible = ("for this reason",)
    assert "did not pass for type_d_why, so" in " ".join(judge().stdout.split())
    kept = [item for result in Run(run).results.values() for item in result.kept]
    for verdict, item in zip(verdicts(run), kept, strict=True):
        assert (verdict.status == "unverified") == (item.type == "type_d_why") and verdict.item == item
    read = sum(item.type != "type_d_why" for item in kept)
    assert f"of {read} items." in " ".join(Results(run).report()["findings"]["trust"])


def test_claims_find_a_wrong_key_and_a_second_right_option(judge, judge_server, run, tmp_path):
    flags = config(tmp_path, "judge: {doubtful: 0}")
    judge("--limit", 1, *flags)
    shutil.rmtree(run / "judge" / "replies")
    shutil.rmtree(run / "judge" / "stories")
    Run(run).judged["none"] = Judgement(
        "none", ()
    )  # The thresholds stay, as the faults are not planted ones.
    item, wrong = first_item(run), first_item(run, "type_c_how")
    judge_server.also_right, judge_server.unsupported = {a_distractor(item)}, {wrong.id}
    judge("--limit", 1, *flags)
    mended, dropped = verdict_on(run, item), verdict_on(run, wrong)
    assert (mended.status, mended.barred) == ("verified", (a_distractor(item),))
    assert a_distractor(item) not in mended.item.texts and not written(judge_server)
    assert dropped.cause == "unsupported" and dropped.confidence < 0.01 and not dropped.passages


def test_published_rows_follow_the_judge(judge, judge_server, run, story, tmp_path):
    kept = {item.id for item in Run(run).results[story.id].kept}
    others = [each for each in make_published_questions(story, 0) if each.id not in kept]
    dropped, ambiguous = (next(each for each in others if name in each.id) for name in ("c_how", "why"))
    twin = ambiguous.options[ambiguous.answer - 1]
    judge_server.unsupported, judge_server.also_right = {dropped.id}, {twin}
    flags = config(tmp_path, "judge: {doubtful: 0}")
    assert "leaves out 1 as unsupported" in " ".join(
        judge("--published", "--limit", 1, *flags).stdout.split()
    )
    [found] = gather_examples([Run(run)], load_settings(None, {}))
    rows = {each.id: each for each in found.examples if each.source == "published"}
    assert dropped.id not in rows and len(rows) == len(questions_of(story)) - 1
    assert set(rows[ambiguous.id].distractors) == set(ambiguous.options) - {twin, ambiguous.right_option}


@pytest.mark.parametrize(
    ("text", "planted", "kept", "published"),
    [
        ("train: {mix: {learned: true, shares: {rationale: 0}}}", 4, 0, 0),
        ("{train: {mix: {learned: true}}, judge: {rationales: 0.4}}", 4, 12, 0),
        ("train: {mix: {learned: true}}", 4, 6, 12),
        ("train: {mix: {learned: true}}", 0, 0, 12),
        ("seed: 0", 4, 0, 12),
    ],
)
def test_only_the_rationales_that_training_takes_are_written(
    judge, judge_server, run, tmp_path, text, planted, kept, published
):
    settings = yaml.safe_load(text)
    settings.setdefault("train", {})["cutoff"] = 20_000  # This server's tokens are characters.
    judge("--planted", planted, *(flags := config(tmp_path, json.dumps(settings))))
    asked = sum("Work this answer out" in prompt for prompt in judge_server.prompts)
    out = tmp_path / "rows.jsonl"
    done = explore("export", run, "--format", "training", "--out", out, *flags)
    assert asked == out.read_text().count('"sources": ["rationale"]'), done.stdout
    assert asked - published == pytest.approx(kept, rel=0.5)


@pytest.mark.parametrize(("manner", "status"), [("agreeing", "unverified"), ("refusing", "rejected")])
def test_a_judge_that_cannot_tell_is_stopped(judge, judge_server, run, tmp_path, manner, status):
    judge_server.manner = manner
    assert "did not pass" in judge(status=1).stdout
    done = judge(*config(tmp_path, "judge: {doubtful: 1}"), status=1)
    assert Run(run).gate().balanced_accuracy().mean <= 0.5 and "--override-gate" in done.stderr
    assert not verdicts(run)
    assert "has not been judged" in explore("train", run, status=1).stderr
    explore("judge", run, "--override-gate")
    assert {verdict.status for verdict in verdicts(run)} == {status}


def raise_false_alarms(judge_server, types, share):
    """In long reasoning, it rules that share of the sound items of those types unsupported."""

    def decision(question, options, right, key, sound=judge_server.decision):
        is_alarm = question.type in types and zlib.crc32(question.text.encode()) / 2**32 < share
        judge_server.unsupported = {question.id} if is_alarm else set()
        return sound(question, options, right, key)

    judge_server.decision = decision


def test_a_judge_that_rejects_most_sound_items_removes_nothing(judge, judge_server, run, tmp_path):
    before = exported(run)
    raise_false_alarms(judge_server, TYPES, 0.7)
    done = judge("--planted", 12, *config(tmp_path, "judge: {doubtful: 1}"), status=1)
    gate = Run(run).gate()
    assert gate.beats_chance and "ruled against {} of {} sound".format(*gate.false_alarms) in said(done)
    assert exported(run) == before


def test_false_alarms_in_one_type_remove_nothing_of_it(judge, judge_server, run, tmp_path):
    raise_false_alarms(judge_server, ["type_a_what"], 0.6)
    judge("--planted", 20, *config(tmp_path, "judge: {doubtful: 1}"))
    assert Run(run).gate().by_type["type_a_what"].beats_chance
    for verdict in verdicts(run):
        assert verdict.accepted and (verdict.status == "unverified") == (verdict.item.type == "type_a_what")


def test_verdicts_that_only_the_earlier_gate_allowed_are_not_built_on(judge, judge_server, run, story):
    judge("--planted", 12, "--limit", 1)
    stored, judged = json.loads((file := run / "judge" / "gate.json").read_text()), Run(run)
    del stored["method"]
    file.write_text(json.dumps(stored))
    rejected = [replace(each, status="rejected", cause="unsupported") for each in verdicts(run)]
    judged.judged[story.id] = Judgement(story.id, tuple(rejected))
    assert len(feedback_for(story, [judged]).unsupported) == len(rejected)
    judge("--planted", 12, "--limit", 2)

    controls = [
        each for each in stored["plants"] if (each["kind"], each["type"]) == ("control", "type_c_how")
    ]
    for plant in controls[::2]:
        plant["right"] = False
    file.write_text(json.dumps(stored))
    others = {each.item.id for each in rejected if each.item.type != "type_c_how"}
    assert feedback_for(story, [judged]).unsupported == others and len(others) < len(rejected)
    assert "fails today's for type_c_how" in said(explore("report", run))
    judge_server.requests.clear()
    (run / "run.json").write_text((run / "run.json").read_text().replace('"method": 3', '"method": 1'))
    assert "--afresh" in judge("--planted", 12, status=1).stderr and not judge_server.requests
    judge("--planted", 12, "--afresh")
    assert all(verdict.accepted for verdict in verdicts(run))


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_too_few_planted_items_are_refused_before_any_prompt(judge, judge_server, run, flags):
    refused = said(judge("--planted", 3, *flags, status=1))
    assert "Even a perfect judge" in refused and "Set --planted to 4 or more" in refused
    assert not judge_server.requests and not (run / "judge").exists()


def test_training_is_not_offered_when_nothing_is_left(judge, judge_server, run, stories):
    assert "explore train" in judge("--planted", 0, "--limit", 1).stdout
    judge_server.manner, judge_server.models = "refusing", [{"id": "other", "root": "/other"}]
    printed = said(judge("--planted", 0, "--afresh"))
    assert "explore train" not in printed and "No judged item is left" in printed
    assert "rejected or repaired 30 items without passing the gate" in printed


def test_the_judges_section_and_the_table_of_costs_agree(judge, judge_server, run):
    judge_server.also_right = {a_distractor(first_item(run))}
    printed = said(judge())
    [cost] = [row for row in Results(run).report()["tables"]["costs"] if row["stage"] == "judge"]
    line = f"with {cost['prompts']:,} prompts and {cost['tokens']:,} tokens"
    assert "Repaired" in printed and line in printed and line in said(explore("report", run))


def test_a_copy_of_a_story_does_not_test_the_thresholds_that_it_set(run):
    searched = Run(run)
    for result in list(searched.results.values()):
        searched.results[f"{result.story.id} again"] = replace(
            result, story=replace(result.story, id=f"{result.story.id} again")
        )
    halves = draw_gate_stories(searched, load_settings(None, {}))
    texts = [result.story.text_hash() for half in halves for result in half]
    assert len(texts) == len(set(texts)) == 6


def test_skipping_the_gate_verifies_nothing(judge, run):
    assert "Warning" in judge("--planted", 0).stdout
    assert {verdict.status for verdict in verdicts(run)} == {"unverified"}


def test_with_no_judge_the_sketch_stands_until_one_is_named(judge, run):
    before = exported(run)
    assert "no judge" in explore("judge", run, "--judge", "none").stderr
    assert exported(run) == before
    judge()
    assert "unverified" not in {verdict.status for verdict in verdicts(run)}


def test_the_first_step_and_the_rationale_never_see_the_sketch(judge, judge_server, stories):
    judge("--planted", 0)
    hidden = {text for story in stories for track in story.sketch.tracks.values() for text in track.long}
    showing = {prompt for prompt in judge_server.prompts if any(text in prompt for text in hidden)}
    assert showing and all("By the sketch" in prompt for prompt in showing)


def test_a_second_right_option_is_replaced_and_scored_again(judge, judge_server, server, run):
    item = first_item(run, "type_d_how")
    judge_server.also_right = {a_distractor(item)}
    judge("--planted", 0)
    verdict = verdict_on(run, item)
    assert (verdict.accepted, verdict.repairs, verdict.barred) == (True, 1, (a_distractor(item),))
    [new] = set(verdict.item.texts) - set(item.texts)
    assert new in [spare.text for spare in item.spares] and len(verdict.item.texts) == len(item.texts)
    assert verdict.item.texts[verdict.item.answer] == item.texts[item.answer]
    assert sum(option.p for option in verdict.item.options) == pytest.approx(1)
    assert verdict.item.p_correct != item.p_correct and any(new in prompt for prompt in server.prompts)
    assert "Ruled right too" in explore("show", run, "trial9001", item.id).stdout


def test_a_repaired_item_is_scored_on_prompts_that_the_search_never_asked(judge, judge_server, server, run):
    def repair():
        server.requests.clear()
        judge("--planted", 0, "--limit", 1)
        return {prompt for prompt in server.prompts if item.question in prompt}

    item = first_item(run)
    judge_server.also_right = {a_distractor(item)}
    first = repair()
    with (run / "search" / "replies" / "trial9001.jsonl").open("ab") as searched:
        searched.write((run / "judge" / "repairs" / "replies" / "trial9001.jsonl").read_bytes())
    shutil.rmtree(run / "judge")
    second = repair()
    assert len(first) == len(second) == len(item.choices) and first.isdisjoint(second)


def test_an_option_with_no_spare_is_dropped(judge, judge_server, run):
    item = first_item(run, "type_d_whether")
    judge_server.also_right = {a_distractor(item)}
    judge("--planted", 0)
    mended = verdict_on(run, item).item
    assert verdict_on(run, item).accepted and not item.spares
    assert mended.texts == tuple(text for text in item.texts if text != a_distractor(item))
    assert mended.texts[mended.answer] == item.texts[item.answer]


def test_no_spare_comes_in_that_says_what_an_option_says(judge, judge_server, run):
    result, item = Run(run).results["trial9001"], first_item(run)
    twins = [Distractor(f"{text} at last", "other_scenario") for text in item.texts]
    kept = replace(item, spares=(*twins, Distractor("Wants a zeppelin", "other_scenario")))
    Run(run).results[result.story.id] = replace(result, kept=(kept,))
    judge_server.also_right = {a_distractor(item)}
    judge("--planted", 0)
    assert set(verdict_on(run, item).item.texts) - set(item.texts) == {"Wants a zeppelin"}


def test_repairs_are_bounded(judge, judge_server, run):
    item = first_item(run, "type_d_how")
    judge_server.also_right = {a_distractor(item), *(spare.text for spare in item.spares)}
    judge("--planted", 0)
    verdict = verdict_on(run, item)
    assert (verdict.cause, verdict.repairs, len(verdict.barred)) == ("second_right", 2, 3)
    assert ("trial9001", public_id(item)) not in {(each["story"], each["id"]) for each in read_items(run)}


def test_repairs_need_the_model_that_was_searched(judge, server, tmp_path):
    server.target.seed = 5
    assert "judge.repairs" in judge(status=1).stderr
    judge(*config(tmp_path, "judge: {repairs: 0}"))


@pytest.mark.parametrize(
    "reply",
    [
        "I think it is b.",
        '{"reasons": "x", "answer": "z", "also_right": []}',
        '{"reasons": "x", "answer": "", "also_right": []}',
        '{"reasons": "x", "answer": "a"}',
        '{"reasons": "x", "answer": "a", "answer": "b", "also_right": [], "supported": true}',
        '{"reasons": "x", "answer": "a", "also_right": [], "supported": true}' + " " * 3000,
        '{"reasons": "x", "answer": "a", "also_right": ["a", "b"], "supported": "false"}',
    ],
)
def test_unreadable_output_is_retried_then_recorded(judge, judge_server, run, reply):
    judge_server.write = lambda text, body: reply
    # Three attempts at each of five items, and at the other character's states.
    assert "not used: 18." in judge("--planted", 0, "--limit", 1).stdout
    assert {(verdict.status, verdict.cause) for verdict in verdicts(run)} == {("rejected", "unreadable")}


def test_a_retry_can_succeed_and_a_code_fence_is_read(judge, judge_server, run, tmp_path):
    def write(text, body):
        reply = judge_server.reply(text, body)
        return "Hm." if not body["temperature"] else f"```json\n{reply}\n```" if "JSON" in text else reply

    judge_server.write, judge_server.constraint = write, None
    assert "no structured output" in judge(*config(tmp_path, "judge: {rationales: true}")).stderr
    assert all(verdict.accepted and verdict.rationale for verdict in verdicts(run))


@pytest.mark.parametrize("field", ["structured_outputs", "guided_json"])
def test_structured_output_is_asked_for_as_the_server_takes_it(judge, judge_server, field):
    judge_server.constraint = field
    judge("--planted", 0, "--limit", 1)
    asked = [body for body in judge_server.requests if "JSON object" in body["prompt"][0]]
    assert asked and all(
        ("belief" if "one for each scenario" in body["prompt"][0] else "also_right")
        in json.dumps(body[field])
        and body["repetition_penalty"] == 1
        for body in asked
    )


@pytest.mark.parametrize(
    ("rationale", "fault"),
    [
        ("In scenario 1 the sketch says: {answer}", "mentions_sketch"),
        ("Scenario 1 shows nothing that she feels.", "misleads"),
        ("It is in scenario 1. It is plain. It is clear. It is sure. She feels this: {answer}", "no_states"),
        ("In scenario 1, {answer}" + " and on" * 900, "cut_off"),
    ],
)
def test_a_faulty_rationale_is_dropped_and_its_item_kept(
    judge, judge_server, run, tmp_path, rationale, fault
):
    """With one attempt, since among few options a guess would soon find the answer."""
    judge_server.rationale = rationale
    judge(*config(tmp_path, "judge: {attempts: 1, rationales: true}"))
    found = [verdict for verdict in verdicts(run) if verdict.rationale is None]
    assert len(found) >= 0.6 * len(verdicts(run)) > 0
    assert {(each.accepted, each.rationale_fault) for each in found} == {(True, fault)}


def test_an_interrupted_stage_repeats_nothing(judge, judge_server, run, tmp_path):
    whole = shutil.copytree(run, tmp_path / "whole")
    judge(run=whole)
    total = len(judge_server.requests)
    judge_server.requests.clear()
    judge_server.fault = lambda body: (
        len(judge_server.requests) > total - 20 and is_about_story(body) and refusal(404, "Gone.")
    )
    flags = config(tmp_path, "judge: {concurrency: 1}")
    assert "Gone." in judge(*flags, status=1).stderr
    assert 0 < len(verdicts(run)) < 30
    judge_server.fault = lambda body: False
    judge_server.requests.clear()
    judge()
    assert 0 < sum(map(is_about_story, judge_server.requests)) <= 20
    assert list(Run(run).judgements()) == list(Run(whole).judgements())


def test_other_settings_are_refused_and_afresh_loses_nothing(judge, judge_server, run):
    judge()
    assert "judge.planted was 4 and is now 5" in judge("--planted", 5, status=1).stderr
    asked = {prompt for prompt in judge_server.prompts if "Scenario " in prompt}
    judge_server.requests.clear()
    judge("--planted", 5, "--afresh")
    assert asked.isdisjoint(judge_server.prompts)
    assert len(list((run / "judge.old1" / "stories").iterdir())) == 6


def test_afresh_really_asks_a_judge_that_only_the_probes_cannot_tell_apart(judge, judge_server):
    judge()
    judge_server.models, judge_server.manner = [{"id": "other", "root": "/other"}], "refusing"
    assert "not clearly better than chance" in judge("--afresh", status=1).stderr
    judge_server.models, judge_server.manner = [{"id": "third", "root": "/third"}], "sound"
    judge()


def test_a_later_search_takes_the_judges_findings(judge, judge_server, search, server, run, tmp_path, story):
    item, dropped = first_item(run), first_item(run, "type_c_how")
    judge_server.also_right, judge_server.unsupported = {a_distractor(item)}, {dropped.id}
    assert "needs a judged run" in search("--after", run, run=tmp_path / "next", status=1).stderr
    assert "distractors for a later" in judge("--planted", 0, "--write-distractors", 3).stdout
    server.target.asked.clear()
    server.requests.clear()
    flags = ("--budget", 300, "--keep", 30, "--limit", 1, *config(tmp_path, "search: {composed: false}"))
    search("--after", run, *flags, run=tmp_path / "next")
    questions = {question.id: question for question in questions_of(story, TYPES)}
    asked = [
        prompt for prompt in server.prompts if questions[item.id].text in prompt and "Zeppelin" in prompt
    ]
    assert asked and not any(f". {a_distractor(item)}\n" in prompt for prompt in asked)
    assert not any(questions[dropped.id].text in prompt for prompt in server.prompts)
    later = read_items(tmp_path / "next")
    assert any("written" in each["kinds"] for each in later)
    assert all(each["options"].count(questions[each["id"]].answer) == 1 for each in later)


def test_a_later_search_offers_the_other_characters_states(judge, judge_server, search, run, tmp_path):
    judge_server.others = {
        "belief": "Marit hoards zeppelins.",
        "emotion": "Seasick",
        "action": "Osric juggles",
    }
    judge_server.others["intention"], judge_server.also_right = "Juggles", {"Seasick"}
    judge("--planted", 0, "--limit", 1)
    search("--after", run, "--budget", 400, "--keep", 40, "--limit", 1, run=tmp_path / "next")
    offered = {
        option
        for item in read_items(tmp_path / "next")
        for option, kind in zip(item["options"], item["kinds"], strict=True)
        if kind == "other_character"
    }
    # The feeling is mutual, the action names its owner, and the intention has an action's grammar.
    assert offered == {"Osric hoards zeppelins"}


def test_a_judge_that_defers_to_the_key_is_flagged(judge, judge_server, tmp_path):
    judge_server.write = lambda text, body: judge_server.reply(text, body).replace(
        '"supported": false', '"supported": true'
    )
    flags = config(tmp_path, "judge: {doubtful: 1}")
    assert "Warning: on 'Wrong keys caught'" in judge("--limit", 1, *flags).stdout


def test_a_story_too_long_for_the_judge_does_not_hold_up_the_rest(judge, judge_server, story):
    too_long = refusal(400, "This model's maximum context length is 9 tokens.")
    judge_server.fault = lambda body: story.scenarios[0].background in body["prompt"][0] and too_long
    done = judge("--planted", 0)
    assert "Judged 5 of 6" in done.stdout and "trial9001: A prompt is too long" in done.stdout
    judge_server.fault = lambda body: False
    assert "Judged 6 of 6" in judge("--planted", 0).stdout
