"""Chat exports and subtitles. The texts are model-written."""

import json

import pytest

from explore.core.errors import DataError
from explore.dialogue.chats import is_chats, read_chats
from explore.dialogue.transcript import read_scenes

TWO = "Ines: So.\nTomas: No.\n" * 2
SAID = ["Have you seen the van keys?", "They were on the hook at 9:00", "The hook is empty :(", "ok"] * 2
RULE = "=" * 62
# What stands above the turns, a turn, and what stands below them.
FORMS = {
    "plain": ("", "{name}: {said}\n", ""),
    "interview": ("Interviewer: Jo Reh\nDate: 2 May 2025\n\n", "{name}: {said}\n\n", "[End of recording]"),
    "numbered": ("# The keys\n\n", "{at}. **{name}:** {said}\n", ""),
    "words below": ("", "{name}:\n{said}\n\n", ""),
    "timed": ("", "[00:0{at}:10] {name}: {said}\n", ""),
    "Rev": ("", "{name} (00:0{at}):\n{said}\n\n", ""),
    "Meet": ("Stand-up - Transcript\n", "00:0{at}:00\n\n{name}: {said}\n", ""),
    "Discord's export": (
        f"{RULE}\nGuild: Depot\nChannel: drivers\n{RULE}\n\n",
        "[5/2/2025 9:1{at} AM] {name}\n{said}\n\n{{Reactions}}\nthumbsup (2)\n\n",
        f"{RULE}\nExported 8 message(s)\n{RULE}\n",
    ),
    "Discord, copied": ("", "{name} \u2014 Today at 9:1{at} AM\n{said}\n", ""),
    "Slack": ("", "{name}  9:1{at} AM\n{said}\n:eyes:\n2\n3 replies\n", ""),
    "Slack, on two lines": ("", "{name}\n  9:1{at} AM\n{said}\n\n", ""),
    "Slack, with a status": ("Today\n", "{name}\n:house:  9:1{at} AM\n{said}\n9:20\n", "Yesterday"),
    "Slack's apps": ("", "{name}\nAPP  9:1{at} AM\n{said}\n", ""),
    "Slack, in brackets": ("", "{name} [9:1{at} AM]\n{said}\n", ""),
    "Teams' chat": ("", "[Yesterday 9:1{at} AM] {name}\n    {said}\n", ""),
    "Teams' transcript": (
        "Stand-up\nMay 2, 2025, 9:10AM\n4m 10s\n\nJo Reh started transcription\n\n",
        "{name}   0:0{at}\n{said}\n\n",
        "Jo Reh stopped transcription",
    ),
    "Teams' subtitles": (
        "WEBVTT\n\n",
        "a1/{at}-0\n00:00:0{at}.000 --> 00:00:0{at}.900\n<v {name}>{said}</v>\n\n",
        "",
    ),
    "Telegram": ("", "{name}, [02.05.2025 09:1{at}]\n{said}\n\n", ""),
    "WhatsApp": ("Chat with the depot\n", "02/05/2025, 09:1{at} - {name}: {said}\n", ""),
    "WhatsApp, copied": ("", "[09:1{at}, 02/05/2025] {name}: {said}\n", ""),
    "Zoom's captions": ("", "[{name}] 09:10:0{at}\n{said}\n\n", ""),
    "Zoom's chat": ("", "09:10:0{at} From {name} to Everyone:\n\t{said}\n", ""),
    "Zoom's older chat": ("", "09:10:0{at}\t From  {name} : {said}\n", ""),
    "Zoom's subtitles": ("WEBVTT\n\n", "{at}\n00:00:0{at}.000 --> 00:00:0{at}.900\n{name}: {said}\n\n", ""),
}


def turns(tmp_path, text, layout=None):
    (tmp_path / "talk.txt").write_text(text, encoding="utf-8")
    return [
        (turn.speaker, turn.line)
        for part in read_scenes(tmp_path / "talk.txt", layout)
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
        ("Ines: So.\nTomas Reh  10:31 AM\nNo.", "line 2: .* may or may not open a turn"),
        ("Ines: So.\n[10:31] No.", "line 2"),
        ("Ines: So.\nTomas: Hm.\nInes to the others: No.", "line 3"),
        ("Ines: So.\n<tomas> No.", "line 2"),
        ("\n\n" + TWO + "Tomas - It is gone.", "line 7"),
        (TWO + "Tomas It is gone.", "line 5"),
        (TWO + "the man at the door: It is gone.", "line 5"),
        (TWO + "Note: this part was hard to hear.", "line 5"),
        (TWO + "Ines: I went to\nParis: it rained.", "line 6: .* speaks nowhere else"),
        (TWO + "Oven: too warm.\nFridge: too obvious.", "line 5: .* speaks nowhere else"),
        (TWO + "First: You owe me.\nSecond: Say sorry.", "line 5: .* join it"),
        ((TWO + "\nReason: It was late.\n") * 2, "line 6: .* join it"),
        ("Ines  9:10 AM\nSo.\nNew\nTomas  9:11 AM\nNo.\n" * 2, "line 3: .* divider"),
        ("Ines  9:10 AM\nSo.\nMay 2nd, 2025\nTomas  9:11 AM\nNo.\n" * 2, "line 3: .* divider"),
        (TWO + "Ines: Well? Tomas: Gone.", "line 5: .* second turn"),
        (TWO + "Ines to Tomas: Go.\n" * 2, "line 5: .* one name throughout"),
        (TWO + "---\nTyped up by the clerk.", "line 6: .* may be a note"),
        (" \n", "is empty"),
        (TWO + "- Who is there?", "line 5"),
        ("Ines: Ines Reh\nTomas: Tomas Lund\n\n" + TWO, "line 1: .* a heading or a turn"),
        ("[2025-05-02 09:10] <ines> so\n" * 2, "line 2: .* has no words"),
        ("Depot: North\n" + TWO, "line 1: .* a heading or a turn"),
        ("Pia Lund: Hello.\n" + "PL: So.\nTomas: No.\n" * 2, "line 1: .* PL's"),
        ("Q1: Where?\nA1: Here.\nQ2: When?\nA2: Now.", "nobody who speaks twice"),
        ("Ines  10:31\nWhen?\nTomas  10:32\nSoon.\n" * 2 + "Lunch 12:30\nOr later.", "line 9"),
        ("[9:10 AM] Ines\nSo.\n[9:11 AM] Tomas\nNo.\n" * 2 + "Alma  9:12 AM\nYes.", "line 9"),
        ("[9:10 AM] Ines\nSo.\n[9:11 AM] Tomas\nNo.\n" * 2 + "Ines: Yes.", "line 9"),
        ("14/03/2024, 18:00 - Ines: So.\n" * 2 + "14 Mar 2024, 18:01 - Tomas: No.", "line 3: .* its date"),
        ("1\n00:00:01,000 --> 00:00:02,000\nInes: So.\n\nTomas: No.\n", "line 5: .* in no cue"),
    ],
)
def test_a_layout_that_is_not_understood_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        turns(tmp_path, text)


@pytest.mark.parametrize(
    "name",
    [
        "Okafor, Dele",
        "dele",
        "dele_o#0042",
        "Speaker 2",
        "Dr. Dele van der Okafor",
        "Dele (Depot)",
        "\u5fb7\u52d2",
    ],
)
@pytest.mark.parametrize("form", FORMS)
def test_each_app_gives_each_speaker_their_own_words(tmp_path, form, name):
    above, turn, below = FORMS[form]
    expected = [((name, "Pia Lund")[at % 2], said) for at, said in enumerate(SAID)]
    text = "".join(turn.format(at=at, name=who, said=said) for at, (who, said) in enumerate(expected))
    assert [turn for turn in turns(tmp_path, above + text + below) if turn[0]] == expected


@pytest.mark.parametrize("form", ["{}. {}\n", "{}.\n{}\n\n", "     {}\n  {}\n\n"])
def test_a_play_has_speakers_directions_and_scenes(tmp_path, form):
    scene = (
        form.format("IDA", "Where is\nthe cake?")
        + "[Enter Otto, with\na plate.]\n\n"
        + form.format("OTTO", "Gone.")
    )
    text = "THE CAKE\n\nCAST\nIDA. A baker.\n\nACT I\n\n"
    text += f"SCENE I. A kitchen.\n\n{scene}\nSCENE II.\n\n{scene}\nCURTAIN"
    said = [("IDA", "Where is the cake?"), ("", "[Enter Otto, with a plate.]"), ("OTTO", "Gone.")]
    assert turns(tmp_path, text) == [*said, *said, ("", "CURTAIN")]
    assert [part.background for part in read_scenes(tmp_path / "talk.txt")] == [
        "THE CAKE CAST IDA. A baker. A kitchen.",
        "",
    ]


@pytest.mark.parametrize(("gap", "line"), [("\n", "The door shuts."), ("", "Ines leaves the room.")])
def test_a_line_that_may_be_speech_or_narration_needs_a_layout(tmp_path, gap, line):
    text = TWO + gap + line
    choice = f"line {5 + len(gap)}: .* Tomas's under --layout named, and nobody's under --layout narrated"
    with pytest.raises(DataError, match=choice):
        turns(tmp_path, text)
    assert turns(tmp_path, text, "named")[-1] == ("Tomas", f"No. {line}")
    assert turns(tmp_path, text, "narrated")[-2:] == [("Tomas", "No."), ("", line)]


def test_a_dash_or_a_second_voice_in_a_cue_is_another_speaker(tmp_path):
    cues = ("<v Ines>So.</v> <v Tomas>No.</v>", "- Ines: But you\n- Never.")
    text = "WEBVTT\n\n" + "".join(f"00:00.100 --> 00:00.900\n{cue}\n\n" for cue in cues)
    assert turns(tmp_path, text) == [("Ines", "So."), ("Tomas", "No."), ("Ines", "But you"), ("", "Never.")]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        (TWO + "Waiter: Your bill.", ("Waiter", "Your bill.")),
        (TWO + "\nAlma: ok", ("Alma", "ok")),
        (TWO.lower() + "alma: ok", ("alma", "ok")),
        ("[Scene: Kitchen.]\n" + TWO, ("Tomas", "No.")),
        ("Ines  9:10 AM\nOld or new?\nTomas  9:11 AM\nNew\n" * 2, ("Tomas", "New")),
        ("Ines  9:10 AM\nSo.\n" * 2 + "Polly\nAPP  9:12 AM\nNew poll", ("Polly", "New poll")),
        ("1\n00:00:00,000 --> 00:00:00,900\n[SPEAKER_00]: Where?\n", ("SPEAKER_00", "Where?")),
    ],
)
def test_a_line_with_one_reading_is_read(tmp_path, text, last):
    assert turns(tmp_path, text)[-1] == last


@pytest.mark.parametrize(
    ("heading", "aside"),
    [
        ("to Bea(Direct Message):\n\t", "privately to Bea"),
        ("to  Bea (Privately) : ", "privately to Bea"),
        ('to Bea(direct message):\n\tReplying to "So."\n\t', "privately to Bea"),
        ("To Hosts and panelists:\n\t", "to Hosts and panelists"),
    ],
)
def test_a_direct_message_keeps_whom_it_was_for(tmp_path, heading, aside):
    text = f"09:10:10 From Otto {heading}I ate it.\n09:10:20 From Otto to Everyone:\n\tNo idea."
    assert turns(tmp_path, text)[-2:] == [("Otto", f"({aside}) I ate it."), ("Otto", "No idea.")]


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
