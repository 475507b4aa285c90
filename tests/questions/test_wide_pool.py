from dataclasses import replace

import pytest

from explore.questions.blind_model import CorpusIndex
from explore.questions.pools import WidePools
from explore.questions.similarity import ParaphraseFilter, Similarity, plain
from explore.questions.types import questions_of
from explore.stories.corpus import find_trials, load_story
from tests.questions.test_published_pool import with_short


def pools(story, trials=()):
    builder = WidePools(ParaphraseFilter(story), CorpusIndex(trials).any_donors(story, 0), 0)
    return {question.id: builder.of(question) for question in questions_of(story)}


def texts(pool):
    return [option.text for option in pool]


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("Ann's hesitation", "Ann's initial hesitation", True),
        ("Confront Bo", "Confronts Bo.", True),
        ("Anxious", "Worried and tired", True),
        ("Ann feels joyful", "Happiness", True),
        ("Ann thanks Bo", "Ann distrusts Bo", False),
        ("Anxious", "Relieved", False),
        ("काम", "कोम", False),
        ("担心", "高兴", False),
    ],
)
def test_alike(first, second, alike):
    assert Similarity("Ann Lee Bo Ek").alike(first, second) is alike


def test_the_pool_has_every_kind_and_no_repeat(story, trials):
    by_id = pools(story, trials)
    assert {option.kind for pool in by_id.values() for option in pool} == {
        *("other_scenario", "other_state", "other_story"),
        *("no_change", "reversed", "reordered", "shortened"),
    }
    for question in questions_of(story):
        options = [question.answer, *texts(by_id[question.id])]
        assert len(set(map(plain, options))) == len(options) > 10


def test_the_answer_in_other_words_stays_out(story):
    story = with_short(story, "emotion", "Anxious", "Worried", "Proud", "Bored", "Tired")
    by_id = pools(story)
    assert "Worried" not in texts(by_id["type_a_what_6"])
    assert "Proud" in texts(by_id["type_a_what_6"])
    assert not {"No", "Yes, from Worried to Anxious"} & set(texts(by_id["type_d_whether_5"]))
    assert "Yes, from Anxious to Proud" not in texts(by_id["type_d_whether_6"])
    assert "Yes, from Proud to Worried" in texts(by_id["type_d_whether_6"])
    sequences = texts(by_id["type_d_how_2"])
    assert "Worried -> Anxious -> Proud -> Bored -> Tired" not in sequences
    assert "Anxious -> Proud -> Bored -> Tired" not in sequences
    assert "Anxious -> Worried -> Bored -> Tired" in sequences


def test_what_the_long_form_says_stays_out(story):
    story = with_short(story, "emotion", "Tense", "Lonely", "Proud", "Bored", "Tired")
    assert "Lonely" in texts(pools(story)["type_a_what_6"])
    track = story.sketch.tracks["emotion"]
    tracks = story.sketch.tracks | {
        "emotion": replace(track, long=("Tense and a bit lonely", *track.long[1:]))
    }
    story = replace(story, sketch=replace(story.sketch, tracks=tracks))
    assert "Lonely" not in texts(pools(story)["type_a_what_6"])


def test_other_stories_are_told_with_this_ones_names(story, stories, trials):
    foreign = " ".join(
        e.text for pool in pools(story, trials).values() for e in pool if e.kind == "other_story"
    )
    strangers = {turn.speaker for other in stories[1:] for turn in other.scenarios[0].dialogue}
    assert "Marit" in foreign and "Osric" in foreign
    assert not [name for name in strangers if name in foreign]


def test_no_dyntom_distractor_shares_most_of_the_answers_words(dyntom):
    trials = find_trials(dyntom, ["train"])
    for story in map(load_story, trials[::40]):
        by_id = pools(story, trials)
        for question in questions_of(story):
            if question.type not in ("type_d_whether", "type_d_how"):
                answer = set(plain(question.answer).split())
                for words in (set(plain(text).split()) for text in texts(by_id[question.id])):
                    assert len(words & answer) < 0.6 * len(words | answer)


def test_no_state_lends_its_reason_for_the_same_step(story, trials):
    same_step = {track.reasons[0] for track in story.sketch.tracks.values()}
    assert same_step.isdisjoint(texts(pools(story, trials)["type_d_why_1"]))
