import re
from collections import Counter
from dataclasses import replace

import pytest

from explore.questions.composing import (
    MOST_STEPS,
    WORDINGS,
    Anchor,
    Composer,
    Reference,
    find_anchors,
    list_wordings,
    pick_own_wording,
)
from explore.questions.similarity import TWIN_STATES, ParaphraseFilter, shorten_name
from explore.questions.types import TYPES, questions_of
from explore.search.candidates import list_candidates
from explore.settings.schema import SearchSettings
from explore.stories.story import Scenario, Turn

NUMBERS = {"one": 1, "two": 2, "just": 1, "right": 1}


def forms(story):
    questions = questions_of(story, TYPES)
    composer = Composer(ParaphraseFilter(story), questions)
    return [(question, reference) for question in questions for reference in composer.references(question)]


def anchors(story):
    return find_anchors(ParaphraseFilter(story))


def with_dialogue(story, *scenarios):
    told = (Scenario("It rains.", tuple(Turn(*line.split(": ", 1)) for line in lines)) for lines in scenarios)
    return replace(story, scenarios=tuple(told))


def read_as_a_person_would(text, story):
    """The scenario that a lead-in means, from its words and the story's alone."""
    speaker, deed = re.search(r"(?:in which|where) (.+?) ((?:says|asks|opens|uses).*)", text).groups()

    def has(scenario):
        lines = " ".join(turn.line for turn in scenario.dialogue if turn.speaker == speaker)
        if deed.startswith("says"):
            return deed.split('"')[1] in lines
        if deed.startswith("uses"):
            return deed.split('"')[1] in re.findall(r"\w+", lines.lower())
        return "?" in lines if deed.startswith("asks") else scenario.dialogue[0].speaker == speaker

    numbers = [number for number, scenario in enumerate(story.scenarios, 1) if has(scenario)]
    frame = re.sub(r'"[^"]*"', "", text)
    if end := re.search(r"the (first|last) ", frame):
        numbers = [numbers[0 if end[1] == "first" else -1]]
    [start] = numbers
    if move := re.search(r"(?:go|count) (back|forward) (\w+)", frame):
        return start + NUMBERS[move[2]] * (1 if move[1] == "forward" else -1)
    if move := re.search(r"(just|right|two) (?:scenarios? )?(before|after)", frame):
        return start + NUMBERS[move[1]] * (1 if move[2] == "after" else -1)
    return start


def test_every_wording_leads_to_a_scenario_that_the_question_is_about(stories):
    kinds = Counter()
    for story in stories:
        for question, reference in forms(story):
            kinds.update([reference.anchor.kind, reference.steps, question.type])
            assert reference.scenario in TYPES[question.type].scenarios(question)
            for wording in range(WORDINGS) if reference.anchor.kind != "state" else ():
                assert read_as_a_person_would(reference.lead_in(wording), story) == reference.scenario
    steps = range(-MOST_STEPS, MOST_STEPS + 1)
    assert set(kinds) == {"quote", "state", "first", "last", *steps, *TYPES} - {"type_d_how"}


def test_no_text_stands_for_two_questions_and_none_gives_the_number_that_it_hides(stories):
    for story in stories:
        meant = {}
        for question, reference in forms(story):
            texts = list_wordings(question, story.main_character, reference)
            assert len(set(texts)) == WORDINGS
            for text in texts:
                assert meant.setdefault(text, question.id) == question.id
                assert f"scenario {reference.scenario}" not in text
                assert question.type == "type_d_whether" or not re.search(r"scenario \d", text)


def test_a_plain_question_is_kept_in_its_published_words(story):
    for question in questions_of(story):
        texts = list_wordings(question, story.main_character)
        assert texts[pick_own_wording(story.id, None)] == question.text and len(set(texts)) == WORDINGS


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("type_a_what_2", "What is the main belief of Ada in this scenario?"),
        ("type_d_why_1", "Why does the belief of Ada change from the preceding scenario to this one?"),
        ("type_d_why_2", "Why does the belief of Ada change from this scenario to the next?"),
        (
            "type_d_whether_2",
            "Does the main belief of Ada change from this scenario to scenario 3? If so, from what to what?",
        ),
    ],
)
def test_a_reference_stands_for_the_scenario_that_it_finds(story, name, expected):
    question = next(asked for asked in questions_of(story) if asked.id == name)
    reference = Reference(Anchor("quote", 3, 'Bo says, "Use {0} braces."'), -1)
    lead_in = 'Consider the scenario just before the one in which Bo says, "Use {0} braces."'
    assert list_wordings(question, "Ada", reference)[0] == f"{lead_in} {expected}"


def test_an_anchor_never_tells_the_state_that_is_asked_about(stories):
    for question, reference in (form for story in stories for form in forms(story)):
        asked = TYPES[question.type].states(question)
        assert reference.anchor.state not in {*asked, *(TWIN_STATES.get(state, "") for state in asked)}


def test_an_anchor_that_echoes_any_scenarios_answer_serves_none(story):
    """Or the option that it echoes could be ruled out, or picked, without the story."""
    line = f"Ada: Yes, I feel {story.sketch.tracks['emotion'].short[0].lower()} about the zeppelin."
    story = with_dialogue(story, [line], *([["Bo: Fine."]] * (len(story.scenarios) - 1)))
    asked = {(q.type, q.state) for q, reference in forms(story) if "zeppelin" in reference.anchor.clause}
    assert ("type_a_what", "action") in asked and ("type_a_what", "emotion") not in asked


def test_a_line_that_comes_twice_or_nearly_so_is_no_anchor(story):
    story = with_dialogue(
        story,
        ["Ada: The ladder is behind the barn. Ask Dr. Lee about the rusty gate."],
        ["Bo: the ladder is behind the barn, I think."],
        ["Ada: We should paint the fence tomorrow."],
        ["Bo: Shall we paint the fence today?"],
        ['Ada: He said "leave the orchard alone" twice.'],
    )
    quoted = [anchor.clause for anchor in anchors(story) if anchor.kind == "quote"]
    assert quoted == ['Ada says, "Ask Dr. Lee about the rusty gate."']


def test_a_word_in_several_forms_or_a_speaker_under_two_labels_has_no_first_or_last(story):
    lines = [["Ada: The harvest failed."], ["Ada: A harvest!"], ["Bo: No."], ["Bo: So."], ["Ada: Yes."]]

    def words(*scenarios):
        offered = anchors(with_dialogue(story, *scenarios))
        return {(anchor.kind, anchor.scenario) for anchor in offered if "uses the word" in anchor.clause}

    assert words(*lines) == {("first", 1), ("last", 2)}
    assert not words(*lines[:4], ["Ada: Two harvests."])
    assert not words(*lines[:4], ["Ada Lind: Yes."])


@pytest.mark.parametrize("line", ["Ada: Hi. (folding the letter)", "Narrator: She folds the letter."])
def test_narration_is_not_speech(story, line):
    story = with_dialogue(story, [line], ["Ada: A letter!"], ["Ada: My letter."], ["Bo: So."], ["Bo: No."])
    assert not [anchor for anchor in anchors(story) if anchor.clause.startswith(("Ada", "Narrator"))]


@pytest.mark.parametrize("name", ["Dr. Lee", "Speaker 1", "Speaker One", "the manager", "Ada"])
def test_only_a_first_name_stands_for_a_whole_name(name):
    assert (shorten_name(name), shorten_name("Theo Lind")) == (name, "Theo")


def test_no_anchor_echoes_a_distractor_and_no_change_is_settled_by_its_number(stories, corpus_index):
    for story in stories:
        words = ParaphraseFilter(story).similarity.words
        for candidate in list_candidates(story, corpus_index, SearchSettings(), 0):
            question, (*wrong, key) = candidate.question, candidate.options.parts
            for reference in candidate.references if candidate.slots else ():
                anchor = words(reference.anchor.clause).meaning
                assert all(
                    (anchor & words(part).meaning).bit_count() < 2 for parts in wrong for part in parts
                )
                if question.type == "type_d_whether":
                    numbered = int(reference.scenario != question.scenario)
                    assert key[numbered] in {parts[numbered] for parts in wrong}


def test_an_anchor_that_a_judge_has_ruled_against_is_not_used(story):
    questions, barred = questions_of(story), anchors(story)[0]
    assert set(Composer(ParaphraseFilter(story), questions, {barred.clause}).anchors) <= set(
        anchors(story)
    ) - {barred}


@pytest.mark.parametrize(
    ("last", "numbers"),
    [
        ("Where is it, Bo?", [1, 3]),
        ("Take care, okay?", []),
        ("It is late, isn't it?", []),
        ("It is late, right? Where is it?", [1, 3]),
    ],
)
def test_a_tag_leaves_it_open_who_asks_a_question(story, last, numbers):
    story = with_dialogue(story, ["Ada: Why?"], ["Ada: No."], [f"Ada: {last}"], ["Ada: Go."], ["Ada: Yes."])
    assert [
        anchor.scenario for anchor in anchors(story) if anchor.clause == "Ada asks a question."
    ] == numbers


def test_another_characters_emotion_is_no_anchor(story):
    story = with_dialogue(story, ["Bo: I am jubilant."], *([["Bo: Fine."]] * 4))
    track = story.sketch.tracks["emotion"]
    tracks = story.sketch.tracks | {"emotion": replace(track, short=("Jubilant", *track.short[1:]))}
    story = replace(story, sketch=replace(story.sketch, tracks=tracks))
    assert not [anchor for anchor in anchors(story) if anchor.state == "emotion"]
