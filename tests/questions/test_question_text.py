from dataclasses import replace

import pytest

from explore.questions.composing import (
    MOST_STEPS,
    Anchor,
    Reference,
    find_quoted_scenario,
    list_wordings,
    read_question,
)
from explore.questions.types import TYPES, questions_of, type_of
from explore.stories.story import Scenario, Story, Turn

CLAUSES = [
    ("quote", 'Dr. Lee says, "What is the belief of room 3, or Ann\'s action in this one?"'),
    ("state", "Ann wants the next 2 days to change Tom's emotion."),
    ("first", "Mr. Howe asks a question."),
    ("last", 'Ann uses the word "intention".'),
]


def test_every_plain_wording_gives_its_state_and_scenarios(story):
    for question in questions_of(story, TYPES):
        for text in list_wordings(question, story.main_character):
            state, scenarios, lead_in = read_question(text)
            assert (state, lead_in) == (question.state, None)
            assert scenarios == type_of(question).scenarios(question) or question.scenario is None


@pytest.mark.parametrize(("kind", "clause"), CLAUSES)
def test_nothing_in_a_lead_in_is_taken_for_the_question(story, kind, clause):
    questions = {(asked.type, asked.state, asked.span): asked for asked in questions_of(story, TYPES)}
    for question in questions.values():
        named = type_of(question).scenarios(question)
        for place, referred in enumerate(named):
            left = tuple(n if n != referred and question.type == "type_d_whether" else None for n in named)
            for steps in range(-MOST_STEPS, MOST_STEPS + 1):
                reference = Reference(Anchor(kind, referred - steps, clause), steps)
                for text in list_wordings(question, "Dr. Ada Lee", reference):
                    assert read_question(text) == (question.state, left, (kind, steps, place)), text


def test_a_quote_leads_to_a_scenario_only_if_no_other_has_it():
    scenes = tuple(Scenario("", (Turn("Ann", line),)) for line in ("Well, it rains.", "Well, it's dry!"))
    story = Story("s", "Ann", "", scenes, None)
    quotes = ("It's dry.", "Well", "it snows", "rain")
    assert [find_quoted_scenario(f'Why say "{quote}"?', story) for quote in quotes] == [2, None, None, None]
    assert find_quoted_scenario('Why say "it rains"?', replace(story, scenarios=scenes[:1])) is None
