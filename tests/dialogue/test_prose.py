import textwrap

import pytest

from explore.core.errors import DataError
from explore.dialogue.transcript import read_transcript

PARAGRAPHS = [
    "Mrs. Orla baked a cake for her mother. She left it by the window. The day was warm.",
    'When Orla came back, the plate was empty. "Who ate it?" she asked. She suspected Otto at once.',
    "Otto opened the oven and showed her the cake. Orla laughed, and said that she was sorry.",
]


def read(tmp_path, text, character="Orla", layout=None):
    (file := tmp_path / "cake.md").write_bytes(text.encode())
    return read_transcript(file, character, 5, layout)


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(PARAGRAPHS),
        "\r\n".join(PARAGRAPHS),
        "---\ntitle: The cake\ntags:\n  - food\ndate: 2020\n---\n" + "\n\n".join(PARAGRAPHS),
        "\n\n* * *\n\n".join(PARAGRAPHS),
        "\ufeff# The cake\n\n" + "\n---\n".join(PARAGRAPHS),
        "\n\n".join(textwrap.fill(each, 30) for each in PARAGRAPHS),
        "".join(f"Scene {at}\n{each}\n" for at, each in enumerate(PARAGRAPHS, 1)),
    ],
)
def test_prose_is_cut_at_its_paragraphs(tmp_path, text):
    story = read(tmp_path, text)
    assert [each.background for each in story.scenarios] == PARAGRAPHS and story.main_character == "Orla"


def test_one_paragraph_is_cut_between_sentences_and_loses_no_word(tmp_path):
    story = read(tmp_path, whole := " ".join(PARAGRAPHS), "otto")
    assert (
        story.scenarios[0].background == "Mrs. Orla baked a cake for her mother. She left it by the window."
    )
    assert " ".join(each.background for each in story.scenarios) == whole and story.main_character == "Otto"


@pytest.mark.parametrize(
    "turn", ["{} - {}", "{}\n{}", "[{}] {}", "{}\t{}", "{}> {}", "**{}** {}", "10:02 {} {}", "{}. {}"]
)
def test_a_transcript_in_an_unknown_layout_is_not_taken_for_prose(tmp_path, turn):
    said = ["Where is the cake?", "I ate it.", "It was for my mother.", "I only hid it.", "Where is it?"]
    with pytest.raises(DataError, match="Name: what they say"):
        read(tmp_path, "\n".join(turn.format(("Ida", "Otto")[at % 2], line) for at, line in enumerate(said)))


def test_prose_needs_someone_to_be_about(tmp_path):
    with pytest.raises(DataError, match="Say whose states to write, with --character"):
        read(tmp_path, "\n".join(PARAGRAPHS), None)
    with pytest.raises(DataError, match="never names Ida"):
        read(tmp_path, "\n".join(PARAGRAPHS), "Ida")


@pytest.mark.parametrize("note", ["Written in 2020. All rights reserved.", "Source - an old book"])
def test_a_note_after_a_break_is_not_taken_for_a_scene(tmp_path, note):
    with pytest.raises(DataError, match="may be a note"):
        read(tmp_path, "\n\n".join([*PARAGRAPHS, "---", note]))


def test_prose_that_looks_like_a_transcript_is_read_when_that_is_asked_for(tmp_path):
    told = [f"Monday: {paragraph}" for paragraph in PARAGRAPHS]
    assert [part.background for part in read(tmp_path, "\n".join(told), layout="prose").scenarios] == told


def test_a_time_does_not_make_a_transcript(tmp_path):
    text = "\n".join(f"At 9:{at}0, {each}" for at, each in enumerate(PARAGRAPHS))
    assert len(read(tmp_path, text).scenarios) == 3


def test_a_play_with_long_speeches_is_not_taken_for_prose(tmp_path):
    speeches = (f"{name}. {each}" for name, each in zip(("IDA", "OTTO", "IDA"), PARAGRAPHS, strict=True))
    with pytest.raises(DataError, match="too short"):
        read(tmp_path, "\n".join(textwrap.fill(each, 30) for each in speeches), None, "play")


@pytest.mark.parametrize("gap", ["\n", "\n\n", "\n\nChapter 1\n"])
def test_a_first_line_is_never_left_out_as_a_title(tmp_path, gap):
    told = [*PARAGRAPHS, "#1 on her list was the bank."]
    story = read(tmp_path, f"Orla hid the key while Otto watched{gap}" + "\n\n".join(told))
    assert " ".join(part.background for part in story.scenarios).split() == (
        " ".join(["Orla hid the key while Otto watched", *told]).split()
    )


def test_a_first_scene_is_not_taken_for_front_matter(tmp_path):
    story = read(tmp_path, "---\nida: I hid the key.\nben: I did not see.\n" * 3, None)
    assert len(story.scenarios) == 3


def test_a_transcripts_header_has_no_speakers(tmp_path):
    story = read(
        tmp_path, "Title: Cake\n**Date:** 3 May\n\n" + "Ida: Where is it?\nOtto: I hid it.\n" * 2, None
    )
    assert story.scenarios[0].background == "Title: Cake **Date:** 3 May"
    assert {turn.speaker for each in story.scenarios for turn in each.dialogue} == {"Ida", "Otto"}


@pytest.mark.parametrize("name", ["Subject", "Author"])
def test_an_interviews_subject_is_a_speaker(tmp_path, name):
    story = read(tmp_path, f"{name}: I hid the cake.\nOfficer: Where?\n" * 2, None)
    assert story.main_character == name and not story.scenarios[0].background
