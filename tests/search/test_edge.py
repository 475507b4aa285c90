"""The second set that a search yields. Targets are SIMULATED."""

import asyncio
from collections import Counter
from statistics import fmean

from explore.search.candidates import list_candidates
from explore.search.story import search_story
from explore.settings.schema import SearchSettings
from tests.fitted import FittedTarget


def search(story, corpus_index, **given):
    """Gives the result, and the true `p_correct` of an item."""
    settings = SearchSettings(budget=200, **given)
    candidates = list_candidates(story, corpus_index, settings, 0)
    target = FittedTarget(story, candidates, 0)

    def truth(item):
        wrong = [text for at, text in enumerate(item.texts) if at != item.answer]
        return target.truth(item.question, [item.texts[item.answer], *wrong])[1]

    return asyncio.run(search_story(story, candidates, target, settings, 0)), truth


def count_composable(items):
    """A story has so few questions about a whole sequence that the kept items may leave none."""
    return Counter(item.type for item in items if item.type != "type_d_how")


def test_the_edge_follows_its_setting_and_changes_nothing_else(stories, corpus_index):
    low, high = ([search(story, corpus_index, edge=edge) for story in stories[:3]] for edge in (0.2, 0.7))
    for (one, _), (other, _) in zip(low, high, strict=True):
        assert (one.kept, one.unsearched, one.prompts) == (other.kept, other.unsearched, other.prompts)
        assert count_composable(one.edge) == count_composable(one.kept)

    def mean(searches, name):
        return fmean(truth(item) for result, truth in searches for item in getattr(result, name))

    assert mean(low, "kept") < mean(low, "edge") < mean(high, "edge") - 0.1


def test_edge_items_have_estimates_and_are_never_called_measured(story, corpus_index):
    result, _ = search(story, corpus_index)
    assert result.is_searched and len({item.answer for item in result.edge}) > 1
    assert not {item.question for item in result.kept} & {
        item.question for item in search(story, corpus_index, edge=0)[0].edge
    }
    for item in result.edge:
        assert not item.is_measured and abs(item.p_correct - item.p_search) < 1e-3
        assert abs(sum(option.p for option in item.options) - 1) < 1e-2


def test_under_random_no_reply_chooses_them(story, corpus_index):
    result, _ = search(story, corpus_index, strategy="random")
    assert not result.is_searched and count_composable(result.edge) == count_composable(result.kept)
    assert not any(option.p for item in result.edge for option in item.options)
