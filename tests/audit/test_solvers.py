import random

import pytest

from explore.audit.exhibits import Exhibit
from explore.audit.options import letter_balance, twins
from explore.audit.rules import RULES, Blind, credit
from explore.audit.solvers import attempts
from explore.prompts import Prompt

WORDS = [f"{first}{second}x" for first in "bcdfghjklm" for second in "aeiou"]


def exhibit(options, answer=0, story="s", question="What?", lettered=True):
    return Exhibit(
        story, "q", "other", Prompt("", question, tuple(options)), answer, frozenset({"ann"}), lettered
    )


def items(mark=str, count=300):
    rng, made = random.Random(0), []
    for number in range(count):
        options, answer = [" ".join(rng.sample(WORDS, 3)) for _ in range(4)], rng.randrange(4)
        options[answer] = mark(options[answer])
        made.append(exhibit(options, answer, f"s{number // 5}"))
    return made


def found(exhibits):
    return {each.solver for each in attempts(exhibits) if each.is_shortcut}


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
    assert [credit(scores, 0) for scores in ([1, 1, 1, 1], [2, 2, 0], [0, 1])] == [0.25, 0.5, 0]


def test_a_chain_is_linked_through_states_that_hold_the_word_to():
    states = ["to hide it", "to talk to Ann", "to go to bed", "to rest"]
    options = [f"Yes, from {states[at]} to {states[at + 1]}" for at in (2, 0, 1)]
    item = exhibit([*options, "No"], question="Whether it changes from scenario 2 to scenario 3?")
    assert credit(RULES["chain position"](Blind(item)), 2) == 1


def test_a_favoured_letter_is_found_except_on_unlettered_sheets():
    for lettered, expected in ((True, ["b"]), (False, [])):
        exhibits = [exhibit(each.options, 1, each.story, lettered=lettered) for each in items()]
        assert [each.solver for each in letter_balance(exhibits) if each.is_shortcut] == expected


def test_twins_are_counted():
    [counted] = twins(
        [
            exhibit(["Calm", "Tense", "tense."]),
            exhibit(["Ann's hesitation", "Ann's initial hesitation", "Rain"], story="t"),
            exhibit(["Calm -> Tense", "Tense -> Calm"]),
            exhibit(["Calm", "Tense"]),
        ]
    )
    assert (counted.duplicate.mean, counted.near.mean, counted.of_answer.mean) == (0.25, 0.25, 0.25)
    assert counted.examples == ("t q",)
