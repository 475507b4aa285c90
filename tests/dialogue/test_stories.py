import json
from dataclasses import replace
from pathlib import Path

import pytest

from explore.core.errors import DataError
from explore.dialogue.states import measure_agreement
from explore.dialogue.transcript import read_scenes, read_transcript
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from explore.stories.dyntom import encode_sketch, read_sketch
from explore.stories.json_fields import Field
from explore.stories.story import Turn
from tests.cli.support import explore, read_items

TALK = """In the kitchen, at 10:30.
[10:31] Ida: Where is the cake?

**Otto:** I ate it. See
http://example.org/diet

ida: You did not. I baked that cake for my mother's birthday.
Otto: I only hid it.
Dr. Lu: It is in the oven.
Ida: Thank goodness.
"""


def transcript(tmp_path, text, character=None):
    (tmp_path / "talk.txt").write_text(text)
    return read_transcript(tmp_path / "talk.txt", character, 5)


def test_a_transcript_is_cut_into_scenarios(tmp_path):
    story = transcript(tmp_path, TALK)
    assert (story.main_character, len(story.scenarios)) == ("Ida", 3)
    assert story.scenarios[0].background == "In the kitchen, at 10:30."
    assert story.scenarios[0].dialogue[1] == Turn("Otto", "I ate it. See http://example.org/diet")
    marked = transcript(tmp_path, "Title\nScenario 1\n" + TALK.replace("Dr.", "---\nLater.\nDr."), "otto")
    assert (marked.main_character, [len(each.dialogue) for each in marked.scenarios]) == ("Otto", [4, 2])
    assert marked.scenarios[1].background == "Later."


@pytest.mark.parametrize(
    ("text", "character", "complaint"),
    [
        ("Prose.", None, "no line of the form"),
        ("A: x\nB: y", None, "too short"),
        (TALK, "Bo", "Ida, Otto, Dr. Lu"),
    ],
)
def test_an_unusable_transcript_is_explained(tmp_path, text, character, complaint):
    with pytest.raises(DataError, match=complaint):
        transcript(tmp_path, text, character)


def test_a_transcript_goes_through_annotate_and_search(annotator, server, run):
    Path("talk.txt").write_text(TALK)
    command = ("annotate", "talk.txt", "--judge", annotator.url, "--out", "out")
    explore(*command)
    file = Path("out/trial-talk/story.json")
    assert json.loads(file.read_text())["sketch"]["labels"] == "model-labelled by served"
    tracks = load_story(find_trials(Path("out"))[0]).sketch.tracks.values()
    in_order = [track.long[at] for at in range(3) for track in tracks]
    for at, text in enumerate(annotator.asked):
        assert [each in text for each in in_order] == [True] * at + [False] * (12 - at)
    explore("search", "out", "--target", server.url, "--budget", 30, "--run", run)
    assert len(read_items(run)) == 3
    file.write_text(edited := file.read_text().replace("cake", "tart"))
    assert "is kept" in explore(*command).stderr
    assert file.read_text() == edited and len(annotator.asked) == 12


def test_a_layout_is_chosen_by_its_flag(annotator):
    Path("talk.txt").write_text(f"{TALK}\nThe oven pings.")
    command = ("annotate", "talk.txt", "--judge", annotator.url, "--out", "out")
    assert "--layout narrated" in explore(*command, status=1).stderr and not annotator.asked
    assert "not one of named" in explore(*command, "--layout", "told", status=1).stderr
    explore(*command, "--layout", "narrated")
    assert load_story(find_trials(Path("out"))[0]).scenarios[-1].dialogue[-1] == Turn("", "The oven pings.")


def test_the_main_character_is_no_narrator_and_may_be_given_by_part_of_a_name(tmp_path):
    text = (
        "Narrator: It was a long and rainy day.\nOkafor, Dele: Keys?\nPia Lund: No idea.\nJo Lund: No.\n" * 2
    )
    assert [transcript(tmp_path, text, name).main_character for name in (None, "dele")] == [
        "Pia Lund",
        "Okafor, Dele",
    ]
    with pytest.raises(DataError, match="more than one speaker Lund"):
        transcript(tmp_path, text, "Lund")


def test_held_out_stories_get_no_sketch(annotator):
    done = explore("annotate", EXAMPLES / "test", "--judge", annotator.url, "--out", "out", status=1)
    assert "is held out" in done.stderr and not annotator.asked


def test_marks_that_would_misread_a_sketch_fail_the_schema(annotator):
    Path("talk.txt").write_text(TALK)
    annotator.change = lambda text, fields: (
        fields | ({"change": "as in 2->3: so"} if "change" in fields else {})
    )
    done = explore("annotate", "talk.txt", "--judge", annotator.url, "--out", "out", status=1)
    assert "the belief in scenario 2 failed" in done.stdout and not Path("out/trial-talk").exists()


def test_a_true_sketch_is_never_shown_and_is_compared(annotator, corpus, story):
    done = explore("annotate", corpus, "--judge", annotator.url, "--out", "out", "--limit", 2)
    assert "Against the true sketches of 2 stories" in done.stdout
    assert not any(story.sketch.tracks["belief"].long[0] in text for text in annotator.asked)


def test_agreement_is_full_with_itself_and_gone_when_shifted(story):
    true = story.sketch
    shifted = {
        state: replace(track, short=track.short[1:] + track.short[:1], long=track.long[1:] + track.long[:1])
        for state, track in true.tracks.items()
    }
    assert {(each.nearest, each.alike, each.chance) for each in measure_agreement(story, true, true)} == {
        (1, True, 0.2)
    }
    assert {each.nearest for each in measure_agreement(story, true, replace(true, tracks=shifted))} == {0}


def test_a_sketch_reads_back(stories):
    for story in stories:
        assert read_sketch(Field(encode_sketch(story.sketch), ""), len(story.scenarios)) == story.sketch


@pytest.mark.parametrize(
    ("line", "turn"),
    [
        ("Otto (whispering): I ate it.", Turn("Otto", "(whispering) I ate it.")),
        ("- Otto: I\xa0ate it.", Turn("Otto", "I ate it.")),
        ("10:31 Otto:42 of them.", Turn("Otto", "42 of them.")),
        ("\x1b[32mSpeaker 2: Yes.\x1b[0m", Turn("Speaker 2", "Yes.")),
        ("(Otto leaves.)", Turn("", "(Otto leaves.)")),
        ("The truth is: no.", Turn("Ida", "So. The truth is: no.")),
        ("At 10:30 it was gone.", Turn("Ida", "So. At 10:30 it was gone.")),
    ],
)
def test_lines_go_to_the_right_speaker(tmp_path, line, turn):
    story = transcript(tmp_path, f"Ida: So.\n{line}\nScenario 2: The hall\nIda: Well.")
    assert (story.scenarios[0].dialogue[-1], story.scenarios[1].background) == (turn, "The hall")


def test_the_manuals_transcript_can_be_searched(annotator, server, run):
    manual = (Path(__file__).parents[2] / "docs" / "how-to" / "dialogue.md").read_text()
    Path("talk.txt").write_text(next(each for each in manual.split("```") if "Ida:" in each))
    explore("annotate", "talk.txt", "--judge", annotator.url, "--out", "out")
    explore("search", "out", "--target", server.url, "--run", run)
    assert read_items(run)


def test_subtitles_may_have_spaces_after_their_lines(tmp_path):
    cues = (f"{at} \n00:00:0{at},000 --> 00:00:0{at},900 \nIda: Line {at}. \n \n" for at in range(1, 3))
    (file := tmp_path / "talk.srt").write_text("".join(cues).replace("Ida", "Otto", 1))
    assert [turn.speaker for turn in read_scenes(file)[0].dialogue] == ["Otto", "Ida"]
