from collections import Counter

import pytest

from explore.judge.gate import draw_gate_items
from explore.judge.rationale import fault_in
from explore.models.protocol import Completion
from explore.questions.types import questions_of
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
    assert fault_in(Completion(text, True), STORY, 2, "How does Ana feel? Hurt") == fault


def test_plants_are_what_they_claim(stories):
    plants = draw_gate_items(stories, 30, 0)
    assert set(Counter((plant.kind, plant.story.id) for plant in plants).values()) == {5}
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
    assert gate(48, 24, stories).passed
    assert not any(gate(*counts, stories).passed for counts in ((60, 0), (0, 30), (33, 17), (60, 1)))
    assert gate(48, 15, stories).balanced_accuracy().mean == pytest.approx(0.65)
