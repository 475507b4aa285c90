import asyncio
import random
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import pytest

from explore.prompts.render import render_story
from explore.search.candidates import list_candidates
from explore.search.estimates import OddsModel
from explore.search.experience import Learner, learn_variances
from explore.search.objective import Objective, Prompting
from explore.search.story import find_best_answered, search_story
from explore.search.strategies import STRATEGIES
from explore.settings.schema import SearchSettings
from tests.simulated import SimulatedTarget, meanings

WHAT = {"types": {"type_a_what": 1}}


@dataclass
class Misled(SimulatedTarget):
    """Is sure and right, unless the reference `misleads` it."""

    misleads: object = None

    def strengths(self, prompt):
        question, reference = self.forms[prompt.context][prompt.question]
        margin = -4 if reference and self.misleads(reference) else 6
        return np.array([margin * (option == question.answer) for option in prompt.options])


def search(story, corpus_index, target, scoring="letter", learner=None, **settings):
    settings, experience = SearchSettings(**settings), (learner or Learner()).experience
    candidates = list_candidates(story, corpus_index, settings, 0, experience=experience)
    found = search_story(story, candidates, target.learn(story), settings, 0, prompting=Prompting(scoring))
    return asyncio.run(found)


@pytest.mark.parametrize("scoring", ["letter", "cloze"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_reported_wording_chose_an_item(story, corpus_index, strategy, scoring):
    result = search(story, corpus_index, target := SimulatedTarget(), scoring, strategy=strategy)
    asked = Counter(prompt.question for prompt in target.asked)
    reported = Counter()
    for item in (*result.ordinary, *result.kept, *result.unsearched):
        reported[item.question] += len(item.choices)
        question, reference = meanings(story)[item.question]
        assert (question.id, reference, question.answer) == (item.id, item.reference, item.texts[item.answer])
    assert {text: asked[text] for text in reported} == reported
    assert any(item.reference for item in result.kept) and any(item.reference for item in result.unsearched)
    assert not any(item.reference for item in result.ordinary)


def test_the_best_answered_questions_are_found_in_wordings_that_are_not_reported(story, corpus_index):
    class KnowsActions(SimulatedTarget):
        def strengths(self, prompt):
            question, _ = self.forms[prompt.context][prompt.question]
            margin = 6 if question.state == "action" else -6
            return np.array([margin * (option == question.answer) for option in prompt.options])

    candidates, target = list_candidates(story, corpus_index, SearchSettings(**WHAT), 0), KnowsActions()
    best = asyncio.run(find_best_answered(story, candidates, target.learn(story), 2, 0))
    assert [each.question.state for each in best] == ["action"] * 2
    assert not {prompt.question for prompt in target.asked} & {each.question.text for each in candidates}


def test_one_setting_turns_composed_questions_off(story, corpus_index):
    search(story, corpus_index, target := SimulatedTarget(), composed=False)
    assert {meanings(story)[prompt.question][1] for prompt in target.asked} == {None}


def test_under_cloze_no_item_is_asked_twice_in_one_wording(story, corpus_index):
    search(story, corpus_index, target := SimulatedTarget(), "cloze", budget=300, keep=2, **WHAT)
    asked = Counter((prompt.question, frozenset(prompt.options)) for prompt in target.asked)
    assert sum(count > 1 for count in asked.values()) <= 4  # The kept and the unsearched items.


def test_astar_finds_the_steps_that_fool_the_target(stories, corpus_index):
    for story in stories:
        target = Misled(misleads=lambda reference: reference.steps == -2)
        result = search(story, corpus_index, target, keep=3, **WHAT)
        assert [item.reference.steps for item in result.kept] == [-2] * 3


@pytest.mark.parametrize("strategy", ["astar", "greedy"])
def test_one_misleading_anchor_does_not_fill_a_story(story, corpus_index, strategy):
    references = [reference for _, reference in meanings(story).values() if reference]
    [(anchor, _)] = Counter(reference.anchor for reference in references).most_common(1)
    target = Misled(misleads=lambda reference: reference.anchor == anchor)
    result = search(story, corpus_index, target, strategy=strategy, budget=400)
    assert len(result.kept) == 10
    assert sum(bool(item.reference) and item.reference.anchor == anchor for item in result.kept) == 3


def test_a_run_learns_which_steps_fool_its_target(stories, corpus_index):
    target = Misled(misleads=lambda reference: (reference.anchor.kind, reference.steps) == ("quote", -2))

    def accuracy(learner):
        """With too few prompts to find those steps afresh."""
        results = [
            search(story, corpus_index, target, learner=learner, budget=10, **WHAT) for story in stories[:3]
        ]
        return fmean(item.accuracy for result in results for item in result.kept)

    results = [
        search(story, corpus_index, target, strategy="greedy", budget=300, **WHAT) for story in stories[3:]
    ]
    (learner := Learner()).add([], [observation for result in results for observation in result.observed], [])
    assert accuracy(learner) == 0 and accuracy(None) > 0.5


def test_a_reference_that_misleads_about_one_state_is_expected_to_about_another(story, corpus_index):
    candidates = [
        each for each in list_candidates(story, corpus_index, SearchSettings(**WHAT), 0) if each.slots
    ]
    alike = [each for each in candidates if each.question.scenario == 3]
    found = next(each for each in alike[0].references if all(each in other.references for other in alike))
    target = Misled(misleads=found.__eq__).learn(story)
    objective = Objective(target, render_story(story), 100, random.Random(0))
    queries = [
        objective.shuffled(each, each.any(objective.rng).picks, "score", reference)
        for each in alike[1:]
        for reference in (found, None)
    ]
    odds_model = OddsModel(candidates, learn_variances("cloze"))
    odds_model.add(asyncio.run(objective.put(queries)))
    p_correct = {
        reference: odds_model.find_hardest(odds_model.effects.index((alike[0], reference)))[0]
        for reference in (None, *alike[0].references)
    }
    assert min(p_correct, key=p_correct.get) == found


def test_kept_items_do_not_all_leave_the_anchors_scenario(stories, corpus_index):
    """Steps are a little harder, so with no price a solver could rule the anchor's scenario out."""
    learner, steps = Learner(), []
    for story in stories * 3:
        result = search(story, corpus_index, SimulatedTarget(len(steps), margin=6), learner=learner, **WHAT)
        learner.add_results([result])
        steps += [(item.reference.steps == 0) - item.chance for item in result.kept if item.reference]
    assert abs(fmean(steps)) < 0.08
