from collections import defaultdict
from dataclasses import replace

import pytest

from explore.config.loading import load_settings
from explore.questions.pools import NO_FEEDBACK
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import TYPES, questions_of
from explore.runs.lineage import JudgedStory
from explore.runs.verdicts import Judgement, Verdict
from explore.train.mix import make_plain_examples, mix_story
from tests.search.test_story import search


def test_keys_that_fail_the_word_test_are_trained_on(stories):
    """Leaving them out measured worse, since a published test set has such keys too."""
    flagged, trained = set(), set()
    for story, found in zip(stories, make_plain_examples(stories, load_settings(None, {})), strict=True):
        words = ParaphraseFilter(story)
        flagged |= {(story.id, q.id) for q in questions_of(story) if TYPES[q.type].is_unsupported(words, q)}
        trained |= {(story.id, example.id) for example in found.examples}
    assert flagged and flagged <= trained


@pytest.fixture(scope="module")
def result(stories, corpus_index):
    return search(stories[0], corpus_index)[0]


def mixed(result, is_tuned, status, **flags):
    """Gives each source's examples."""
    verdicts = tuple(Verdict(item, status, rationale="She says so.") for item in result.kept)
    found = JudgedStory(replace(result, target_is_tuned=is_tuned), Judgement(result.story.id, verdicts))
    by_source = defaultdict(list)
    settings = load_settings(None, {"target.scoring": "letter", **flags})
    for example in mix_story(result.story, [found], [], NO_FEEDBACK, settings).examples:
        by_source[example.source].append(example)
    return by_source


@pytest.mark.parametrize(
    ("is_tuned", "learned", "status", "sources"),
    [
        (False, None, "unverified", "composed"),
        (False, None, "verified", "composed"),
        (False, None, "reviewed", "composed rationale hard"),
        (False, True, "verified", "edge rationale hard"),
        (True, None, "unverified", "edge"),
        (True, None, "adjudicated", "edge rationale hard"),
        (True, False, "verified", "composed"),
    ],
)
def test_the_items_depend_on_the_target_and_on_the_judge(result, is_tuned, learned, status, sources):
    found = mixed(result, is_tuned, status, **{"train.mix.learned": learned})
    assert found.keys() == {"published", *sources.split()}
    assert len(found["published"]) == len(questions_of(result.story))


def test_no_reply_of_an_untuned_model_chooses_what_it_trains_on(result):
    examples = mixed(result, False, "verified")["composed"]
    assert [each.question for each in examples] == [
        each.question for each in result.unsearched if each.reference
    ]
    assert not any(example.lure for example in examples)


def test_every_searched_item_has_its_strongest_distractor_as_lure(result):
    found = mixed(result, True, "verified", **{"target.scoring": "cloze"})
    for source, items in (("hard", result.kept), ("edge", result.edge)):
        by_question = {item.question: item for item in items}
        for example in found[source]:
            wrong = [option for option in by_question[example.question].options if option.kind != "answer"]
            assert example.lure == max(wrong, key=lambda option: option.p).text
    assert len(found["hard"]) == len(result.kept) and found["edge"]
