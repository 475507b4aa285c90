import random
from collections import Counter
from dataclasses import replace

import pytest

from explore.judge.claims import Evidence, PlantedEvidence, calibrate, margin
from explore.judge.gate import draw_gate_items
from explore.judge.writing import find_rationale_fault
from explore.models.protocol import Completion
from explore.questions.types import questions_of
from explore.runs.records import StoryResult
from explore.runs.verdicts import Gate, GateItemResult

STORY = "Scenario 1\nAna shows her new sketch to Ben.\nBen: I have never liked drawings of horses."


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("In scenario 1 Ben is blunt.", None),
        ('Ben says "I have never liked drawings of horses", which hurts.', None),
        ('In scenario 1 Ben says "I have never... drawings of horses."', None),
        ("In scenario 1 she shows her new sketch, a choice a friend might regret.", None),
        ("According to the sketch, she is hurt in scenario 1.", "mentions_sketch"),
        ("The given answer fits scenario 1.", "mentions_sketch"),
        ("We are told so in scenario 1.", "mentions_sketch"),
        ("Scenario 1 does not support this answer.", "misleads"),
        ("Scenario 1 points to option c.", "names_option"),
        ("See scenario 1.\nAnswer: hurt", "names_option"),
        ('In scenario 1 Ben says "I adore all your work".', "false_quote"),
        ("Scenario 7 shows it.", "false_quote"),
        ("She is simply hurt.", "no_citation"),
        ("", "no_citation"),
    ],
)
def test_rationale_checks(text, fault):
    assert find_rationale_fault(Completion(text, True), STORY, 2, "How does Ana feel? Hurt") == fault


def test_plants_are_what_they_claim(stories):
    plants = draw_gate_items([StoryResult(story, (), (), 0, 0, None) for story in stories], 12, 0)
    counts = Counter((plant.kind, plant.case.question.type, plant.story.id) for plant in plants)
    assert list(counts.values()) == [2] * 3 * 5 * len(stories)
    for plant in plants:
        case = plant.case
        truth = next(each.answer for each in questions_of(plant.story) if each.id == case.question.id)
        assert len(set(case.options)) == len(case.options) and truth in case.options
        assert (case.options[case.answer] != truth) == (plant.kind == "wrong_key")
        assert (plant.twin is not None) == (plant.kind == "second_right")


def gate(caught, passed, stories=1):
    rights = [("wrong_key", at < caught) for at in range(60)] + [("control", at < passed) for at in range(30)]
    return Gate(tuple(GateItemResult(str(at % stories), "q", *each) for at, each in enumerate(rights)))


@pytest.mark.parametrize("stories", [1, 30])
def test_the_gate_needs_an_interval_above_a_half(stories):
    assert gate(48, 24, stories).passed and not gate(60, 20, stories).passed
    assert not any(gate(*counts, stories).passed for counts in ((60, 0), (0, 30), (33, 17), (60, 1)))
    assert gate(48, 15, stories).balanced_accuracy().mean == pytest.approx(0.65)


@pytest.mark.parametrize(("middle", "spread"), [(0, 1), (25, 1), (-3, 0.1)])
def test_thresholds_follow_a_judge_that_leans_one_way(middle, spread):
    rng = random.Random(0)

    def planted(kind):
        key, rival = (
            rng.gauss(middle + 2 * spread * (1 if is_true else -1), spread)
            for is_true in (kind != "wrong_key", kind != "control")
        )
        return PlantedEvidence("t", kind, Evidence(key, {1: rival}), 1 if kind == "second_right" else None)

    seen, unseen = ([*map(planted, ("control", "wrong_key", "second_right") * 100)] for _ in range(2))
    found = calibrate([*seen, replace(seen[0], type="controls only")], 0.1)
    [thresholds] = found.thresholds.values()
    assert (thresholds.key, thresholds.distractor) == pytest.approx((middle, middle), abs=spread)
    margins = [margin(each.evidence, thresholds) for each in unseen]
    assert sum((at > 0) == (each.kind == "control") for at, each in zip(margins, unseen, strict=True)) > 280
    assert 15 < sum(abs(each) < found.band for each in margins) < 45


def test_a_type_is_trusted_only_if_the_whole_gate_passes():
    def plants(name, is_right):
        kinds = ("control", "wrong_key") * 20
        return [GateItemResult(str(at), "q", kind, is_right, name) for at, kind in enumerate(kinds)]

    assert not Gate((*plants("good", True), *plants("bad", False))).trusts("good")
    a_third_rejected = (*plants("good", True), *plants("fine", True), *plants("bad", False))
    assert Gate(a_third_rejected).beats_chance and not Gate(a_third_rejected).trusts("good")
    found = Gate((*a_third_rejected, *plants("sound", True)))
    assert [found.trusts(name) for name in ("good", "bad", "untested")] == [True, False, False]
    missed = [GateItemResult(str(at), "q", "second_right", False, "good") for at in range(10)]
    blind_to_one = Gate((*plants("good", True), *missed))
    assert blind_to_one.by_type["good"].passed and not blind_to_one.trusts("good")
    assert gate(48, 24).trusts("any type of an older run")
