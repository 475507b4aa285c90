import asyncio
import math
import random
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations, product
from statistics import fmean

import numpy as np
import pytest

from explore.prompts.render import render_story
from explore.questions.pools import Pool
from explore.search.candidates import allot, list_candidates
from explore.search.estimates import OddsModel
from explore.search.experience import learn_variances
from explore.search.objective import Objective
from explore.search.story import search_story
from explore.search.strategies import STRATEGIES
from explore.settings.schema import SearchSettings
from tests.fitted import FittedTarget
from tests.questions.test_published_pool import with_short
from tests.simulated import SimulatedTarget


def search(story, corpus_index, target=None, seed=0, **settings):
    settings, target = SearchSettings(**settings), (target or SimulatedTarget()).learn(story)
    candidates = list_candidates(story, corpus_index, settings, seed)
    return asyncio.run(search_story(story, candidates, target, settings, seed)), target


def texts(item):
    return [option.text for option in item.options]


def regret(story, corpus_index, seed, shortcut_proof):
    """How much easier A*'s items are than the hardest, for a target with no noise."""
    rng = random.Random(seed)
    settings = SearchSettings(
        budget=400,
        keep=2,
        composed=False,
        types={"type_a_what": 1},
        options=rng.randint(3, 4),
        shortcut_proof=shortcut_proof,
    )
    candidates = rng.sample(
        [each for each in list_candidates(story, corpus_index, settings, seed) if each.slots], 6
    )
    target = FittedTarget(story, candidates, seed, noise=0)

    def best(candidate):
        return min(
            target.truth(candidate.question.text, [candidate.options.texts[at] for at in (-1, *picks)], 1)[1]
            for picks in combinations(range(len(candidate.pool.distractors)), candidate.slots)
            if candidate._fill_slots(picks)
        )

    result = asyncio.run(search_story(story, candidates, target, settings, seed))
    found, least = (
        sorted(each)[:2] for each in ([item.p_correct for item in result.kept], map(best, candidates))
    )
    assert result.prompts < 400
    return max(np.subtract(found, least))


@pytest.mark.parametrize("seed", range(8))
def test_astar_comes_close_to_exhaustive_enumeration(story, corpus_index, seed):
    assert regret(story, corpus_index, seed, shortcut_proof=True) < 0.03


@pytest.mark.slow
def test_astar_mostly_finds_the_best_of_fifty_distractors(story, corpus_index):
    """Hope is finite, so one that is far stronger than anything like it can go unmeasured."""
    assert sum(regret(story, corpus_index, seed, shortcut_proof=False) < 0.03 for seed in range(8)) >= 7


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("budget", "keep"), [(10, 1), (19, 1), (30, 3), (100, 10), (137, 4), (700, 70)])
def test_the_budget_is_a_ceiling_and_is_enough(story, corpus_index, strategy, budget, keep):
    result, target = search(
        story, corpus_index, strategy=strategy, budget=budget, keep=keep, shortcut_proof=keep < 70
    )
    assert result.prompts == len(target.asked) <= budget
    assert len({item.id for item in result.kept}) == keep
    assert result.ordinary


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_uneven_quotas_are_filled_on_the_least_budget(stories, corpus_index, strategy):
    shares = {"types": {"type_d_why": 6, "type_d_how": 1}, "states": {"belief": 3, "emotion": 1, "action": 1}}
    for story in stories:
        result, _ = search(story, corpus_index, strategy=strategy, budget=70, keep=7, **shares)
        assert len(result.kept) == 7
        assert "intention" not in {item.state for item in result.kept}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("shortcut_proof", [True, False])
def test_items_keep_to_quotas_option_counts_and_rules(story, corpus_index, strategy, shortcut_proof):
    result, _ = search(story, corpus_index, strategy=strategy, budget=100, shortcut_proof=shortcut_proof)
    assert set(Counter(item.type for item in result.kept).values()) == {2}
    assert set(Counter(item.type for item in result.ordinary).values()) == {2}
    candidates = {
        candidate.question.id: candidate
        for candidate in list_candidates(story, corpus_index, SearchSettings(), 0)
    }
    for item in result.kept:
        kinds = Counter(option.kind for option in item.options)
        assert 3 <= len(set(texts(item))) == len(item.options) <= len(candidates[item.id].published) + 1
        assert texts(item)[item.answer] == candidates[item.id].question.answer
        assert kinds["answer"] == 1
        if shortcut_proof:
            pool = candidates[item.id].pool
            picks = [at for at, each in enumerate(pool.distractors) if each.text in item.texts]
            assert len(picks) == len(item.options) - 1 and pool.alike.isdisjoint(combinations(picks, 2))
        else:
            assert kinds["other_story"] <= (len(item.options) - 1) / 2
        assert sum(option.p for option in item.options) == pytest.approx(1)


def test_a_kind_can_be_switched_off(story, corpus_index):
    result, _ = search(story, corpus_index, kind_limits={"other_state": 0})
    assert "other_state" not in {option.kind for item in result.kept for option in item.options}


def test_shares_hold_on_average(story, corpus_index):
    settings = SearchSettings(types={"type_a_what": 3, "type_c_how": 1})
    candidates = list_candidates(story, corpus_index, settings, 0)
    first = [
        allot(candidates, 1, settings, random.Random(seed))[0].candidates[0].question.type
        for seed in range(1000)
    ]
    assert first.count("type_a_what") == pytest.approx(750, abs=45)


@pytest.mark.parametrize("strategy", ["astar", "filter"])
def test_reported_figures_come_from_orders_that_selection_never_saw(story, corpus_index, strategy):
    result, target = search(story, corpus_index, strategy=strategy, budget=400, keep=5, options=3)
    for item in result.kept:
        asked = {purpose: set() for purpose in ("probe", "score", "confirm")}
        for step in item.steps:
            asked[step.purpose].add(target.asked[step.number - 1])
        assert asked["score"] and len(asked["confirm"]) == 3
        assert not asked["confirm"] & (asked["score"] | asked["probe"])
        assert item.p_correct == pytest.approx(
            fmean(s.p_correct for s in item.steps if s.purpose == "confirm")
        )


@pytest.mark.slow
def test_letter_bias_is_not_mistaken_for_hardness(story, corpus_index):
    """The target knows nothing, and loves one letter. Its true accuracy on any item is chance."""
    places, ratios = Counter(), []
    for seed in range(30):
        target = SimulatedTarget(noise=0)
        target.letter_bias[3] = 30
        target.strengths = lambda prompt: 0
        five_options = {"types": {"type_a_what": 1}, "options": 5, "shortcut_proof": False}
        result, _ = search(story, corpus_index, target, seed, **five_options)
        places.update(item.answer for item in result.kept)
        ratios += [item.accuracy for item in result.kept]
    assert fmean(ratios) == pytest.approx(0.2, abs=0.04)
    assert places == dict.fromkeys(range(5), 60)


def probed(story, corpus_index, target, candidates=None, times=3):
    every = [each for each in list_candidates(story, corpus_index, SearchSettings(), 0) if each.slots]
    objective = Objective(target.learn(story), render_story(story), 1000, random.Random(0))
    chosen = [each for each in every if candidates is None or each.question.id in candidates] * times
    queries = [objective.shuffled(each, each.any(objective.rng).picks, "score") for each in chosen]
    odds_model = OddsModel(every, learn_variances("letter"))
    odds_model.add(asyncio.run(objective.put(queries)))
    return {
        (candidate.question.id, reference): np.log(odds[: len(candidate.pool.distractors)])
        for (candidate, reference), odds in zip(odds_model.effects.forms, odds_model.odds(), strict=True)
    }


def test_letter_bias_is_taken_out(story, corpus_index):
    target = SimulatedTarget(bias=2, noise=0.1)
    target.strengths = lambda prompt: 0
    log_odds = probed(story, corpus_index, target)
    assert np.abs(np.concatenate([each for (_, found), each in log_odds.items() if not found])).mean() < 0.3


def test_a_prompt_tells_of_questions_that_were_not_asked(story, corpus_index):
    states = list_candidates(story, corpus_index, SearchSettings(types={"type_a_what": 1}), 0)
    asked, keyed, _ = next(
        trio
        for trio in permutations([each for each in states if each.slots], 3)
        if len({each.question.state for each in trio}) == 1
        and trio[1].question.answer in trio[0].options.texts
    )
    target, hated = SimulatedTarget(bias=0, noise=0.1), keyed.question.answer
    others = [each for each in states if each.slots and each.question.state == asked.question.state]
    target.strengths = lambda prompt: np.array([-8.0 * (each == hated) for each in prompt.options])
    before, after = (probed(story, corpus_index, target, [asked.question.id], times) for times in (0, 6))
    gains = {each: (after[key] - before[key]).mean() for each in others for key in [(each.question.id, None)]}
    assert gains[keyed] > max(gains[each] for each in others if each not in (asked, keyed)) + 0.25


@pytest.mark.slow
def test_astar_beats_filtering_on_the_fitted_target(stories, corpus_index):
    def hardness(strategy):
        values, settings = [], SearchSettings(strategy=strategy, budget=100)
        for story, seed in product(stories, range(2)):
            target = FittedTarget(
                story, candidates := list_candidates(story, corpus_index, settings, seed), seed
            )
            for item in asyncio.run(search_story(story, candidates, target, settings, seed)).kept:
                answer_first = sorted(item.texts, key=lambda text: text != item.texts[item.answer])
                values.append(target.truth(item.question, answer_first)[1])
        return fmean(values)

    assert hardness("astar") < hardness("filter") < hardness("random")


def test_extreme_scores_do_not_overflow(story, corpus_index):
    target = SimulatedTarget(margin=-2000, bias=0, noise=0)
    result, _ = search(story, corpus_index, target, budget=300)
    assert [item.p_correct for item in result.kept] == [0] * 10
    assert all(math.isfinite(item.p_search) for item in result.kept)


def test_only_the_story_reaches_the_target(story, corpus_index):
    _, target = search(story, corpus_index)
    assert {prompt.context for prompt in target.asked} == {render_story(replace(story, sketch=None))}


def test_ordinary_items_follow_the_kept_types_but_use_every_question(story, corpus_index):
    settings = SearchSettings()
    candidates = list_candidates(story, corpus_index, settings, 0)
    usable = [
        candidate for candidate in candidates if candidate.slots and candidate.question.type == "type_d_why"
    ][:2]
    candidates = [
        candidate if candidate in usable else replace(candidate, pool=Pool()) for candidate in candidates
    ]
    result = asyncio.run(search_story(story, candidates, SimulatedTarget().learn(story), settings, 0))
    assert [item.type for item in (*result.kept, *result.ordinary)] == ["type_d_why"] * 12


def test_a_change_has_no_stray_full_stop_except_in_an_ordinary_item(story, corpus_index):
    for state, track in story.sketch.tracks.items():
        story = with_short(story, state, *(f"{each}." for each in track.short))
    result, _ = search(story, corpus_index, types={"type_d_whether": 1}, keep=4, strategy="random")
    assert result.kept and any(item.reference for item in (*result.kept, *result.unsearched))
    for item in (*result.kept, *result.unsearched):
        assert all(text.startswith("Yes, from ") and "." not in text for text in item.texts)
    assert result.ordinary and all(". to " in item.texts[item.answer] for item in result.ordinary)
