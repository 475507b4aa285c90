import asyncio
from dataclasses import dataclass

import numpy as np
import pytest

from explore.runs.records import Spread
from explore.search.candidates import list_candidates
from explore.search.estimates import OddsModel
from explore.search.experience import USUAL, learn_variances
from explore.search.story import search_story
from explore.settings.schema import SearchSettings
from tests.simulated import SimulatedTarget, generator


@dataclass
class Swayed(SimulatedTarget):
    """Has a like for each value of `key`, and little else."""

    key: object = None

    def strengths(self, prompt):
        question, reference = self.forms[prompt.context][prompt.question]
        keys = (self.key(question.id, reference, option) for option in prompt.options)
        return np.array([3 * generator(prompt.context, key).standard_normal() for key in keys])


def learned_from(stories, corpus_index, target):
    settings, wave = SearchSettings(types={"type_a_what": 1}, keep=4), []
    for _ in range(3):
        searches = [
            search_story(
                story, list_candidates(story, corpus_index, settings, 0), target, settings, 0, learned=wave
            )
            for story in stories[:3]
        ]
        wave = [asyncio.run(each).spreads for each in searches]
    return learn_variances("letter", wave)


@pytest.mark.parametrize(
    ("key", "largest"),
    [
        (lambda question, reference, option: option, "words"),
        (lambda question, reference, option: (question, option), "text in a question"),
        (lambda question, reference, option: (question, reference, option), "text in a form"),
    ],
)
def test_a_run_learns_what_sways_its_target(stories, corpus_index, key, largest):
    learned = learned_from(stories, corpus_index, Swayed(key=key, bias=0, noise=0.3).learn(*stories[:3]))
    assert max(learned, key=learned.get) == largest
    assert learned["order"] < USUAL["letter"]["order"] / 3


def test_only_a_reference_with_steps_is_expected_to_be_swayed_by_its_wording(story, corpus_index):
    candidates = list_candidates(story, corpus_index, SearchSettings(types={"type_a_what": 1}), 0)

    def noise(pull):
        model = OddsModel(
            [each for each in candidates if each.slots], USUAL["cloze"] | {"pull of a wording": pull}
        )
        return model.noise, [bool(found and found.steps) for _, found in model.effects.forms]

    (calm, steps), (swayed, _) = noise(0.01), noise(1)
    assert (swayed > calm).tolist() == steps and any(steps) and not all(steps)


def test_a_wave_with_no_replies_leaves_the_usual_variances():
    assert learn_variances("cloze", [{}, {}]) == pytest.approx(USUAL["cloze"])


def test_a_kind_that_was_never_seen_can_still_be():
    assert learn_variances("letter", [{"words": Spread(0, 1e9)}])["words"] == pytest.approx(0.009)
