import asyncio
import math
import random
from collections import Counter
from dataclasses import replace
from itertools import combinations, pairwise
from statistics import fmean

import pytest

from explore.prompts import render_story
from explore.search.drafts import drafts_of
from explore.search.evidence import Evidence
from explore.search.examiner import Examiner
from explore.search.quotas import allot
from explore.search.space import first_probe
from explore.search.story import STRATEGIES, search_story
from explore.settings import SearchSettings
from tests.simulated import SimulatedTarget


def search(story, library, target=None, seed=0, **settings):
    settings, target = SearchSettings(**settings), (target or SimulatedTarget()).learn(story)
    drafts = drafts_of(story, library, settings, seed)
    return asyncio.run(search_story(story, drafts, target, settings, seed)), target


def texts(item):
    return [option.text for option in item.options]


@pytest.mark.parametrize("shortcut_proof", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_astar_equals_exhaustive_enumeration(story, library, seed, shortcut_proof):
    """With independent options and no noise, unbounded hope makes the heuristic admissible."""
    rng = random.Random(seed)
    settings = SearchSettings(
        budget=400, keep=2, types={"type_a_what": 1}, options=rng.randint(3, 5), shortcut_proof=shortcut_proof
    )
    drafts = rng.sample([each for each in drafts_of(story, library, settings, seed) if each.first_fill], 6)
    # Pools of 30 take two probes, so that A* has unmeasured distractors to reason about.
    size = 30 if settings.options == 3 else 9
    drafts = [
        replace(draft, pool=tuple(dict.fromkeys(draft.pool[:5] + draft.pool[5 - size :]))) for draft in drafts
    ]
    target, context = SimulatedTarget(seed, bias=0, noise=0).learn(story), render_story(story)

    def best(draft):
        return min(
            target.true_p(
                context,
                draft.question.text,
                [draft.question.answer, *(draft.pool[at].text for at in picks)],
                1,
            )
            for picks in combinations(range(len(draft.pool)), draft.slots)
            if draft.rule.fill(picks)
        )

    result = asyncio.run(search_story(story, drafts, target, settings, seed))
    assert sorted(item.p_correct for item in result.kept) == pytest.approx(sorted(map(best, drafts))[:2])


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(("budget", "keep"), [(10, 1), (19, 1), (30, 3), (100, 10), (137, 4), (700, 70)])
def test_the_budget_is_a_ceiling_and_is_enough(story, library, strategy, budget, keep):
    result, target = search(
        story, library, strategy=strategy, budget=budget, keep=keep, shortcut_proof=keep < 70
    )
    assert result.prompts == len(target.asked) <= budget
    assert len({item.id for item in result.kept}) == keep
    assert result.ordinary


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_uneven_quotas_are_filled_on_the_least_budget(stories, library, strategy):
    shares = {"types": {"type_d_why": 6, "type_d_how": 1}, "states": {"belief": 3, "emotion": 1, "action": 1}}
    for story in stories:
        result, _ = search(story, library, strategy=strategy, budget=70, keep=7, **shares)
        assert len(result.kept) == 7
        assert "intention" not in {item.state for item in result.kept}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("shortcut_proof", [True, False])
def test_items_keep_to_quotas_option_counts_and_rules(story, library, strategy, shortcut_proof):
    result, _ = search(story, library, strategy=strategy, budget=100, shortcut_proof=shortcut_proof)
    assert set(Counter(item.type for item in result.kept).values()) == {2}
    assert set(Counter(item.type for item in result.ordinary).values()) == {2}
    drafts = {draft.question.id: draft for draft in drafts_of(story, library, SearchSettings(), 0)}
    for item in result.kept:
        kinds = Counter(option.kind for option in item.options)
        assert len(set(texts(item))) == len(drafts[item.id].published) + 1
        assert texts(item)[item.answer] == drafts[item.id].question.answer
        assert kinds["answer"] == 1
        if shortcut_proof:
            example = drafts[item.id].pool[: len(item.options) - 1]
            brackets = [option.bracket for option in item.options if option.kind != "answer"]
            assert sorted(brackets) == sorted(each.bracket for each in example)
        else:
            assert kinds["other_story"] <= (len(item.options) - 1) / 2
        assert sum(option.p for option in item.options) == pytest.approx(1)


def test_a_kind_can_be_switched_off(story, library):
    result, _ = search(story, library, kind_limits={"other_state": 0})
    assert "other_state" not in {option.kind for item in result.kept for option in item.options}


def test_shares_hold_on_average(story, library):
    settings = SearchSettings(types={"type_a_what": 3, "type_c_how": 1})
    drafts = drafts_of(story, library, settings, 0)
    first = [
        allot(drafts, 1, settings, random.Random(seed))[0].drafts[0].question.type for seed in range(1000)
    ]
    assert first.count("type_a_what") == pytest.approx(750, abs=45)


@pytest.mark.parametrize("strategy", ["astar", "filter"])
def test_reported_figures_come_from_orders_that_selection_never_saw(story, library, strategy):
    result, target = search(story, library, strategy=strategy, budget=400, keep=5, options=3)
    for item in result.kept:
        asked = {purpose: set() for purpose in ("probe", "score", "confirm")}
        for step in item.steps:
            asked[step.purpose].add(target.asked[step.number - 1])
        assert asked["score"] and len(asked["confirm"]) == 3
        assert not asked["confirm"] & (asked["score"] | asked["probe"])
        assert item.p_correct == pytest.approx(
            fmean(s.p_correct for s in item.steps if s.purpose == "confirm")
        )


def test_letter_bias_is_not_mistaken_for_hardness(story, library):
    """The target knows nothing, and loves one letter. Its true accuracy on any item is chance."""
    places, ratios = Counter(), []
    for seed in range(30):
        target = SimulatedTarget(noise=0)
        target.letter_bias[3] = 30
        target.strengths = lambda prompt: 0
        result, _ = search(story, library, target, seed, types={"type_d_whether": 1})
        places.update(item.answer for item in result.kept)
        ratios += [item.accuracy for item in result.kept]
    assert fmean(ratios) == pytest.approx(0.2, abs=0.04)
    assert places == dict.fromkeys(range(5), 60)


def test_letter_bias_is_measured_and_taken_out(story, library):
    target = SimulatedTarget(bias=2, noise=0.1).learn(story)
    examiner = Examiner(target, render_story(story), 1000, random.Random(0))
    asks = [first_probe(examiner, draft) for draft in drafts_of(story, library, SearchSettings(), 0) * 3]
    evidence = Evidence(asyncio.run(examiner.put(asks)))
    assert evidence.noise > 1.5
    assert evidence.recalibrated().noise < 0.25


@pytest.mark.slow
def test_astar_beats_the_baselines_on_a_simulated_target(stories, library):
    def hardness(strategy):
        values = []
        for story in stories:
            result, target = search(
                story, library, SimulatedTarget(interaction=1), strategy=strategy, budget=200
            )
            values += [target.true_p(render_story(story), item.question, texts(item)) for item in result.kept]
        return fmean(values)

    assert hardness("astar") < hardness("greedy") < hardness("filter") < hardness("random")


def test_extreme_scores_do_not_overflow(story, library):
    target = SimulatedTarget(margin=-2000, bias=0, noise=0)
    result, _ = search(story, library, target, budget=300)
    assert [item.p_correct for item in result.kept] == [0] * 10
    assert all(math.isfinite(item.p_search) for item in result.kept)


def test_only_the_story_reaches_the_target(story, library):
    _, target = search(story, library)
    assert {prompt.context for prompt in target.asked} == {render_story(replace(story, sketch=None))}


def test_ordinary_items_follow_the_kept_types_but_use_every_question(story, library):
    settings = SearchSettings()
    drafts = drafts_of(story, library, settings, 0)
    usable = [draft for draft in drafts if draft.first_fill and draft.question.type == "type_d_why"][:2]
    drafts = [draft if draft in usable else replace(draft, pool=()) for draft in drafts]
    result = asyncio.run(search_story(story, drafts, SimulatedTarget().learn(story), settings, 0))
    assert [item.type for item in (*result.kept, *result.ordinary)] == ["type_d_why"] * 12


def test_milestones_fall_to_the_kept_items_hardness(story, library):
    result, _ = search(story, library, SimulatedTarget(bias=0, noise=0), budget=200, keep=5)
    curve = [each.p_correct for each in result.milestones]
    assert len(curve) > 2 and curve[0] > curve[-1]
    assert all(later <= earlier + 1e-9 for earlier, later in pairwise(curve))
    assert curve[-1] == pytest.approx(fmean(item.p_correct for item in result.kept))
    assert search(story, library, strategy="random")[0].milestones == ()
