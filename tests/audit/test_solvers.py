import random
from dataclasses import replace

import numpy as np
import pytest

from explore.audit.items import AuditItem
from explore.audit.solvers import (
    COMPOSED_RULES,
    QUESTION_BLIND,
    RULES,
    STEP_BLIND,
    count_letters,
    count_twins,
    try_solvers,
)
from explore.prompts.render import Prompt
from explore.questions.composing import Anchor, Reference
from explore.questions.features import StoryWords, rule_credits

WORDS = [f"{first}{second}x" for first in "bcdfghjklm" for second in "aeiou"]


def test_a_change_is_claimed_for_the_scenarios_that_its_question_names():
    item = an_item(
        ["Yes, from Calm to Proud", "Yes, from Sad to Bored"], question="From scenario 2 to scenario 5?"
    )
    assert {"calm 2", "proud 5"} <= set(item.unkeyed().claims[0])


def an_item(options, answer=0, story="s", question="What?", lettered=True):
    return AuditItem(
        story,
        "q",
        "other",
        Prompt("", question, tuple(options)),
        answer,
        StoryWords(frozenset({"ann"}), (frozenset(),)),
        story,
        lettered,
    )


def items(mark=str, count=300):
    rng, made = random.Random(0), []
    for number in range(count):
        options, answer = [" ".join(rng.sample(WORDS, 3)) for _ in range(4)], rng.randrange(4)
        options[answer] = mark(options[answer])
        made.append(an_item(options, answer, f"s{number // 5}"))
    return made


def found(audit_items):
    return {each.solver for each in try_solvers(audit_items) if each.is_shortcut}


def test_nothing_is_found_where_there_is_nothing():
    assert found(items()) == set()


@pytest.mark.parametrize(
    ("mark", "solvers"),
    [
        (lambda text: f"{text} zzz", {"longest", "learned from form"}),
        (lambda text: text[:7], {"shortest", "learned from form"}),
        (lambda text: f"Ann{text[3:]}", {"most names", "learned from form"}),
        (lambda text: f"zzz{text[3:]}", {"learned from words"}),
    ],
)
def test_a_planted_shortcut_is_found(mark, solvers):
    assert solvers <= found(items(mark))


def test_a_learner_never_sees_the_story_that_it_is_tested_on():
    repeated = [each for each in items()[::5] for _ in range(10)]
    assert found(repeated) == set()


def test_ties_are_worth_exactly_chance():
    assert [rule_credits(np.array(scores))[0] for scores in ([1, 1, 1, 1], [2, 2, 0], [0, 1])] == [
        0.25,
        0.5,
        0,
    ]


def test_a_chain_is_linked_through_states_that_hold_the_word_to():
    states = ["to hide it", "to talk to Ann", "to go to bed", "to rest"]
    options = [f"Yes, from {states[at]} to {states[at + 1]}" for at in (2, 0, 1)]
    item = an_item([*options, "No"], question="Whether it changes from scenario 2 to scenario 3?")
    assert picked("chain position", item) == [0, 0, 1, 0]


def picked(rule, item):
    options = item.unkeyed()
    return rule_credits((RULES | COMPOSED_RULES)[rule](options, options.all))[0].tolist()


def test_a_closed_chain_has_no_position():
    options = [f"Yes, from {first} to {second}" for first, second in ("AB", "BC", "CD", "DA")]
    assert picked("chain position", an_item(options, question="From scenario 2 to 3?")) == [0.25] * 4


def test_distractors_from_other_stories_are_found_without_the_question():
    def on_topic(item):
        return replace(item, words=StoryWords(frozenset(), (frozenset(item.options[item.answer].split()),)))

    solvers = found(list(map(on_topic, items())))
    assert {"most in the story", "learned from the story"} <= solvers
    assert solvers <= {*QUESTION_BLIND, "learned from the story"}


def test_a_change_that_the_story_tells_in_turn_is_found():
    story = StoryWords(frozenset(), tuple(frozenset([word]) for word in ("calm", "tens", "bore")))
    item = an_item(["Yes, from Calm to Bored", "Yes, from Tense to Calm", "Yes, from Tense to Bored"])
    assert picked("told one after the other", replace(item, words=story)) == [0, 0, 1]


def test_a_favoured_letter_is_found_except_on_unlettered_sheets():
    for lettered, expected in ((True, ["b"]), (False, [])):
        audit_items = [an_item(each.options, 1, each.story, lettered=lettered) for each in items()]
        assert [each.solver for each in count_letters(audit_items) if each.is_shortcut] == expected


def test_twins_are_counted():
    counted = count_twins(
        [
            an_item(["Calm", "Tense", "tense."]),
            an_item(["Ann's hesitation", "Ann's initial hesitation", "Rain"], story="t"),
            an_item(["Calm -> Tense", "Tense -> Calm"]),
            an_item(["Calm", "Tense"]),
        ]
    )
    assert (counted.duplicate.mean, counted.near.mean, counted.of_answer.mean) == (0.25, 0.25, 0.25)
    assert counted.examples == ("t q",)


def composed(item, steps, anchor=3, kind="state", clause="Ann waits 2 days."):
    """Each option is told in the scenario that has its place."""
    lead_in = Reference(Anchor(kind, anchor, clause), steps).lead_in(0)
    prompt = replace(item.prompt, question=f"{lead_in} In this scenario, what is Ann's belief?")
    told = StoryWords(frozenset(), tuple(frozenset(option.split()) for option in item.options))
    return replace(item, prompt=prompt, words=told, anchor=anchor)


def test_the_quoted_scenario_is_picked_or_avoided_whatever_the_steps():
    item = composed(an_item(WORDS[:5]), steps=1)
    assert picked("answers about the quoted scenario", item) == [0, 0, 1, 0, 0]
    assert picked("avoids the quoted scenario", item) == [0.25, 0.25, 0, 0.25, 0.25]
    assert [picked(rule, replace(item, anchor=None)) for rule in STEP_BLIND] == [[0.2] * 5] * 2


def test_the_anchor_of_a_change_is_matched_with_the_state_that_it_stands_for():
    item = composed(an_item(["bax", "bex", "bix"]), steps=0, anchor=2)
    asked = "Find the scenario where Ann waits. Does the belief of Ann change from {} to {}?"
    changes = ("Yes, from bex to bix", "Yes, from bax to bex")
    for places, expected in (
        (("this scenario", "scenario 3"), [1, 0]),
        (("scenario 1", "this scenario"), [0, 1]),
    ):
        change = replace(item, prompt=Prompt("", asked.format(*places), changes))
        assert picked("answers about the quoted scenario", change) == expected


def test_a_set_that_never_or_always_takes_a_step_is_found():
    never = [composed(item, 0, anchor=item.answer + 1) for item in items()]
    always = [composed(item, 1, anchor=(item.answer - 1) % 4 + 1) for item in items(count=900)]
    assert found(never) == {"answers about the quoted scenario"}
    assert found(always) == {"avoids the quoted scenario"}


def test_options_that_echo_the_anchor_are_avoided():
    item = composed(an_item(WORDS[:3]), 1, kind="quote", clause=f'Ann says, "Oh, {WORDS[1]}!"')
    assert picked("avoids echoes of the question", item) == [0.5, 0, 0.5]


def test_the_learners_see_the_steps_and_not_the_hidden_scenario():
    def marked(item, number):
        """The longest option is right after a step forward, and the shortest after a step back."""
        steps, options = 1 if number % 2 else -1, list(item.options)
        right, wrong = ("latex longer", "ax") if steps > 0 else ("ax", "latex longer")
        options[item.answer], options[item.answer - 1] = right, wrong
        return replace(
            composed(an_item(options, item.answer, item.story), steps), words=item.words, anchor=None
        )

    results = try_solvers([marked(item, number) for number, item in enumerate(items())])
    accuracy = {result.solver: result.accuracy.mean for result in results}
    assert accuracy["longest"] == 0.5
    assert min(accuracy["learned from form"], accuracy["learned from words"]) > 0.95
    claims = [composed(an_item(["Calm", "Sad"]), 1, anchor).unkeyed().claims for anchor in (1, 2)]
    assert claims[0] == claims[1] and not any("2" in claim for claim in claims[0][0])


def test_a_chain_is_counted_from_the_number_that_is_left():
    options = [f"Yes, from {first} to {second}" for first, second in ("CD", "AB", "BC")]
    asked = 'Find the scenario where Ann says, "Take 1." Does it change from this scenario to scenario 3?'
    assert picked("chain position", an_item(options, question=asked)) == [0, 0, 1]
