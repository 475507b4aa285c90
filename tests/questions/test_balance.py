import random
from statistics import fmean

import numpy as np
import pytest

from explore.questions.choices import Balance, ItemChoices, compute_leads
from explore.questions.features import Options, StoryWords
from explore.questions.pools import Pool
from explore.questions.question import Distractor, Question

STORY = StoryWords(frozenset(), (frozenset(),))


def choices(rng, price, mark):
    answer, *wrong = ("".join(rng.choices("bcdfghk", k=rng.randint(4, 40))) for _ in range(9))
    question = Question("q", "type_a_what", "belief", 1, "What?", (mark(answer),))
    pool = Pool(tuple(Distractor(text, "other_scenario") for text in wrong), (1.0,) * 9)
    return ItemChoices(question, pool, 3, {}, STORY, price)


def kept_by(odds, balanced, mark=lambda answer: answer):
    """Of four questions, the hardest for a target that gives each distractor these odds."""
    rng, balance, kept = random.Random(0), Balance(), []
    for _ in range(150):
        rivals = [choices(rng, balance.prices.get("type_a_what"), mark) for _ in range(4)]
        hardest = [(*rival.hardest(np.array(odds(rival.options.texts))), rival) for rival in rivals]
        _, pick, best = min(hardest, key=lambda row: row[0] + row[1].charge)
        kept.append(best.kept(pick.picks))
        if balanced:
            balance.add(kept[-1:])
    return [item.options.texts for item in kept]


@pytest.mark.slow
def test_a_targets_taste_for_long_options_does_not_mark_the_answer():
    def shortest(balanced):
        items = kept_by(lambda texts: [len(text) / len(texts[-1]) for text in texts[:-1]], balanced)
        return fmean(min(texts[::-1], key=len) == texts[0] for texts in items)

    assert shortest(balanced=False) > 0.9
    assert shortest(balanced=True) == pytest.approx(0.25, abs=0.08)


def test_a_word_that_marks_the_answer_is_learned():
    balance, rng = Balance(), random.Random(0)
    marked = [choices(rng, None, lambda answer: f"{answer} indeed") for _ in range(10)]
    balance.add(item.kept((0, 1, 2)) for item in marked)
    price = balance.prices["type_a_what"]

    def leads(*texts):
        return compute_leads(Options("What?", texts, STORY), (1, 1, 1), price, np.array([[0, 1, 2]]))[0]

    differing = leads("indeed", "hardly", "always") - leads("hardly", "indeed", "always")
    assert np.count_nonzero(differing) and differing[-1] == pytest.approx(2)


def test_leads_cancel_when_each_option_is_the_answer_in_turn():
    options = Options("Why?", ["a storm", "the long flood", "the long wait", "rain"], STORY)
    sets = np.array([np.roll(np.arange(4), -at) for at in range(4)])
    leads = compute_leads(options, (0.1, 0.2, 0.3, 0.4), None, sets)
    assert np.abs(leads).max() > 0.5
    assert leads.sum(axis=0) == pytest.approx(0)


def test_items_that_allow_shortcuts_set_no_price():
    priced = choices(random.Random(0), None, str)
    free = ItemChoices(priced.question, Pool(priced.pool.distractors), 3, {}, STORY, None)
    balance = Balance()
    balance.add([free.kept((0, 1, 2))])
    assert not balance.prices
