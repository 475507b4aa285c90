import gzip
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from explore.questions.question_file import make_published_questions
from explore.questions.similarity import plain
from explore.questions.types import published_distractors, questions_of
from explore.stories.corpus import find_trials, load_story


def with_short(story, state, *short):
    track = replace(story.sketch.tracks[state], short=short)
    return replace(story, sketch=replace(story.sketch, tracks=story.sketch.tracks | {state: track}))


def test_counts_of_questions_and_options(story):
    counts = Counter(
        (entry.id.rpartition("_")[0], len(entry.options)) for entry in make_published_questions(story, 0)
    )
    assert counts == {
        ("type_a_what", 8): 20,
        ("type_c_how", 6): 12,
        ("type_c_how", 7): 3,
        ("type_d_why", 16): 16,
        ("type_d_whether", 5): 16,
        ("type_d_how", 8): 4,
    }


def test_repeated_states_give_no_repeated_option(story):
    story = with_short(story, "emotion", "Calm", "Tense", "calm.", "Tense", "Glad")
    for entry in make_published_questions(story, 0):
        assert len(set(map(plain, entry.options))) == len(entry.options)


def test_a_state_that_stays_is_answered_no_and_has_no_why(story):
    questions = {q.id: q for q in questions_of(with_short(story, "belief", "A1", "A1", "B2", "C3", "D4"))}
    assert questions["type_d_whether_1"].answer == "No"
    assert "type_d_why_1" not in questions
    assert questions["type_d_why_2"].text.endswith("from scenario 2 to scenario 3?")


def test_options_equal_those_of_the_reference_stories(dyntom):
    for trial in find_trials(dyntom, ["reference"]):
        story, published = load_story(trial), trial.questions().value
        questions = questions_of(story)
        assert [question.id for question in questions] == list(published)
        for question in questions:
            if question.type != "type_d_how":
                ours = {question.answer, *(wrong.text for wrong in published_distractors(story, question, 0))}
                assert ours == set(published[question.id]["options"])


def mended(row):
    """The published answer less its known faults, worked out from its text alone."""
    answer, story = row["answer"], row["story"]
    if row["id"].startswith("type_d_why"):
        return re.sub(r"^(rio \d(->(scenario )?\d)?|5): ", "", answer, flags=re.IGNORECASE)
    if story == "trial949" and not row["id"].startswith("type_c"):
        return None  # Remarks follow its arrows; checked by its words below.
    if story == "trial972":
        answer = re.sub(r"(^|^Yes, from |-> to |-> -> )(?!Yes, from )((?!->).)+->(?=\w)", r"\1", answer)
    separator = " to " if "whether" in row["id"] else " -> "
    return re.sub(rf" ?->(?={separator}|$)", "", answer)


@pytest.mark.slow
def test_every_published_training_question_matches(dyntom):
    stories = map(load_story, find_trials(dyntom, ["train"]))
    ours = {(story.id, question.id): question for story in stories for question in questions_of(story)}
    with gzip.open(dyntom / "train_published.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    assert len(rows) == len(ours) == 57_276
    for row in rows:
        question = ours[row["story"], row["id"]]
        assert question.text == row["question"]
        if (expected := mended(row)) is None:
            assert plain(question.answer) == plain(row["answer"])
        else:
            assert question.answer == expected
        assert question.type == "type_c_how" or not any("->" in part for part in question.parts)
