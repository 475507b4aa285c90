from explore.config.loading import load_settings
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import TYPES, questions_of
from explore.train.mix import make_plain_examples


def test_keys_that_fail_the_word_test_are_trained_on(stories):
    """Leaving them out measured worse, since a published test set has such keys too."""
    flagged, trained = set(), set()
    for story, found in zip(stories, make_plain_examples(stories, load_settings(None, {})), strict=True):
        words = ParaphraseFilter(story)
        flagged |= {(story.id, q.id) for q in questions_of(story) if TYPES[q.type].is_unsupported(words, q)}
        trained |= {(story.id, example.id) for example in found.examples}
    assert flagged and flagged <= trained
