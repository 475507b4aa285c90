import textwrap

import pytest

from explore.core.errors import DataError
from explore.dialogue.transcript import read_transcript

PARAGRAPHS = [
    "Mrs. Orla baked a cake for her mother. She left it by the window. The day was warm.",
    'When Orla came back, the plate was empty. "Who ate it?" she asked. She suspected Otto at once.',
    "Otto opened the oven and showed her the cake. Orla laughed, and said that she was sorry.",
]


def read(tmp_path, text, character=None):
    (file := tmp_path / "cake.md").write_bytes(text.encode())
    return read_transcript(file, character, 5)


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(PARAGRAPHS),
        "\r\n".join(PARAGRAPHS),
        "The missing cake\n\n" + "\n\n".join(PARAGRAPHS),
        "The Missing Cake\n" + "\n".join(PARAGRAPHS),
        "---\ntitle: The cake\ntags:\n  - food\ndate: 2020\n---\n" + "\n\n".join(PARAGRAPHS),
        "\n\n* * *\n\n".join(PARAGRAPHS),
        "".join(f"Chapter {at}: The cake\n{each}\n" for at, each in enumerate(PARAGRAPHS, 1)),
        "\ufeff# The cake\n\n" + "\n---\n".join(PARAGRAPHS),
        "\n\n".join(textwrap.fill(each, 30) for each in PARAGRAPHS),
        "".join(f"Scene {at}\n{each}\n" for at, each in enumerate(PARAGRAPHS, 1)),
    ],
)
def test_prose_is_cut_at_its_paragraphs_and_is_about_the_commonest_name(tmp_path, text):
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
    with pytest.raises(DataError, match="names nobody twice"):
        read(tmp_path, "She came in. She sat down. The rain fell. The tea was cold.")
    with pytest.raises(DataError, match="never names Ida"):
        read(tmp_path, "\n".join(PARAGRAPHS), "Ida")


@pytest.mark.parametrize("note", ["Written in 2020. All rights reserved.", "Source - an old book"])
def test_a_note_after_a_break_is_not_taken_for_a_scene(tmp_path, note):
    with pytest.raises(DataError, match="may be a note"):
        read(tmp_path, "\n\n".join([*PARAGRAPHS, "---", note]))


@pytest.mark.parametrize("name", ["Bill", "Will", "Rose"])
def test_a_name_may_also_be_a_word_and_a_place_is_nobody(tmp_path, name):
    text = (
        f"{name} went to Leeds. In Leeds the {name.lower()} was lost. {name} asked Otto at Leeds station. "
        f"Otto was from Leeds. {name} left."
    )
    assert read(tmp_path, text).main_character == name


def test_a_time_does_not_make_a_transcript(tmp_path):
    text = "\n".join(f"At 9:{at}0, {each}" for at, each in enumerate(PARAGRAPHS))
    assert len(read(tmp_path, text).scenarios) == 3


def test_a_play_with_long_speeches_is_not_taken_for_prose(tmp_path):
    speeches = (f"{name}. {each}" for name, each in zip(("IDA", "OTTO", "IDA"), PARAGRAPHS, strict=True))
    with pytest.raises(DataError, match="Name: what they say"):
        read(tmp_path, "\n".join(textwrap.fill(each, 30) for each in speeches))


def test_no_sentence_is_left_out_in_silence(tmp_path, caplog):
    told = [*PARAGRAPHS, "#1 on her list was the bank."]
    story = read(tmp_path, "\n\n".join(["Orla hid the key while Otto watched", *told]))
    assert [each.background for each in story.scenarios] == told
    assert "'Orla hid the key while Otto watched' is left out" in caplog.text


def test_a_first_scene_is_not_taken_for_front_matter(tmp_path):
    story = read(tmp_path, "---\nida: I hid the key.\nben: I did not see.\n" * 3)
    assert len(story.scenarios) == 3


def test_a_transcripts_header_has_no_speakers(tmp_path):
    story = read(tmp_path, "Title: Cake\n**Date:** 3 May\n\n" + "Ida: Where is it?\nOtto: I hid it.\n" * 2)
    assert story.scenarios[0].background == "Title: Cake **Date:** 3 May"
    assert {turn.speaker for each in story.scenarios for turn in each.dialogue} == {"Ida", "Otto"}


def test_an_interviews_subject_is_a_speaker(tmp_path):
    story = read(tmp_path, "Subject: I hid the cake.\nOfficer: Where?\n" * 2)
    assert story.main_character == "Subject" and not story.scenarios[0].background
