"""Chat exports and subtitles. The texts are model-written."""

import json

import pytest

from explore.core.errors import DataError
from explore.dialogue.chats import is_chats, read_chats
from explore.dialogue.transcript import transcript_parts


def turns(tmp_path, text):
    (tmp_path / "talk.txt").write_text(text, encoding="utf-8")
    return [
        (turn.speaker, turn.line)
        for part in transcript_parts(tmp_path / "talk.txt")
        for turn in part.dialogue
    ]


@pytest.mark.parametrize(
    "name", ["Tomas \U0001f6b2", "+44 7700 900123", "\U0001f6b2", "my little brother", "Tomas (work)"]
)
@pytest.mark.parametrize(
    "when", ["14/03/2024, 18:00 - ", "[3/14/24, 6:00:10\u202fPM] ", "14.03.24, 18:00 - "]
)
def test_any_name_in_an_export_has_its_own_words(tmp_path, name, when):
    found = turns(tmp_path, f"{when}Ines: My bike?\n{when}{name}: No.\nInes: is what you said\n")
    assert found == [("Ines", "My bike?"), (name, "No. Ines: is what you said")]


@pytest.mark.parametrize("name", ["Tomas \U0001f6b2", "+44 7700 900123", "@tomas_r", "my little brother"])
def test_and_in_a_plain_transcript(tmp_path, name):
    assert turns(tmp_path, f"Ines: My bike?\n{name}: No.\n" * 3) == [("Ines", "My bike?"), (name, "No.")] * 3


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ("[14/03/2024, 18:02] Ines added Alma", "(Ines added Alma)"),
        ('[14/03/2024, 18:02] Ines renamed it to "Trip: day 2"', '(Ines renamed it to "Trip: day 2")'),
        ("\u200e[14/03/2024, 18:02:30] Tomas: \u200eimage omitted", "(Tomas: image omitted)"),
    ],
)
def test_notices_and_attachments_are_nobodys_words(tmp_path, line, notice):
    assert turns(tmp_path, f"[14/03/2024, 18:00] Ines: Hm.\n{line}") == [("Ines", "Hm."), ("", notice)]


@pytest.mark.parametrize(
    "text",
    [
        "WEBVTT\n\n1\n00:00:00.100 --> 00:00:00.900\nInes: Did you\n\n"
        "2\n00:00:01.100 --> 00:00:01.900\nmove it?\n\n"
        "3\n00:00:02.100 --> 00:00:02.900\nTomas: No & no.\n",
        "WEBVTT\n\nNOTE a remark\n\n00:00.100 --> 00:00.900\n<v Ines>Did you\nmove it?</v>\n\n"
        "00:01.100 --> 00:01.900\n<v Tomas>No &amp; no.</v>\n",
        "1\r\n00:00:00,100 --> 00:00:00,900\r\n- Ines: Did you <i>move</i> it?\r\n- Tomas: No & no.\r\n",
        "0:00:00.100,0:00:00.900\n>> Ines: Did you move it?\n\n0:00:01.100,0:00:01.900\n>> Tomas: No & no.\n",
    ],
    ids=["Zoom", "Teams", "SubRip", "SubViewer"],
)
def test_subtitles_give_their_turns(tmp_path, text):
    assert turns(tmp_path, text) == [("Ines", "Did you move it?"), ("Tomas", "No & no.")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "WEBVTT\n\n00:00.100 --> 00:00.900\nDid you move it?\n\n00:01.100 --> 00:01.900\nNo.\n",
            "who speaks",
        ),
        ("WEBVTT\n\n00:00.100 --> 00:00.900\nInes: So.\n\n1 --> 2\nTomas: No.\n", "malformed"),
        ("Ines: So.\nTomas Reh  10:31 AM\nNo.", "line 2: may or may not be Ines's"),
        ("Ines: So.\n[10:31] No.", "line 2"),
        ("Ines: So.\nTomas: Hm.\nInes to the others: No.", "line 3"),
        ("Ines: So.\n<tomas> No.", "line 2"),
    ],
)
def test_a_layout_that_is_not_understood_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        turns(tmp_path, text)


def test_esconvs_own_splits_are_chats(tmp_path):
    said = [("sys", "Hello."), ("usr", "I worry."), ("sys", "About what?")]
    dialog = [
        {"speaker": who, "text": text} | ({"strategy": "Question"} if who == "sys" else {})
        for who, text in said
    ]
    (file := tmp_path / "train.txt").write_text(json.dumps({"situation": "A move.", "dialog": dialog}) + "\n")
    [[exchange]] = read_chats(file, []).values()
    assert is_chats(file) and (exchange.reply.text, exchange.reply.strategies) == (
        "About what?",
        ("Question",),
    )
