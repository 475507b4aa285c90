"""Reads WebVTT, SubRip and SubViewer, as Zoom and Teams write them too."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from explore.dialogue.scenes import ENDED
from explore.dialogue.scripts import NAMED, check_one_turn, check_unnamed, turns_in
from explore.dialogue.turns import Line, MisfitError, Part, Speakers, paragraphs
from explore.stories.story import Turn

TIMING = re.compile(r"\d+:[\d:,.]+ ?--> ?\d+:\d.*|[\d:.]{9,12},[\d:.]{9,12}")
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^>]+)>")
_TAG = re.compile(r"</?[a-z\d][^>]*>|\{\\[^}]*\}")
_NEW_SPEAKER = re.compile(r"^(?:>>|[-\u2013]) ?")
_SOUND = re.compile(r"\(.*\)|\[.*\]|\u266a.*")


def read_subtitles(lines: Sequence[Line]) -> list[Part]:
    """A cue with no name may be anyone's, and so is nobody's unless it finishes a sentence."""
    spoken = list(_spoken_lines(lines))
    labels = {
        line: match for line, _ in spoken if (match := NAMED.fullmatch(_NEW_SPEAKER.sub("", line.text)))
    }
    said = turns_in(labels)
    speakers, part = Speakers(turn.speaker for turn in said.values()), Part()
    for line, voice in spoken:
        last, text = part.turns[-1] if part.turns else None, _NEW_SPEAKER.sub("", line.text)
        is_marked = text != line.text
        if voice:
            name = voice
        elif (turn := said.get(line)) and (name := speakers.named(turn.speaker) or ""):
            speakers.check(name, line, line.is_apart or is_marked)
            text = turn.line
        else:
            check_unnamed(replace(line, text=text), speakers)
            goes_on = last and (line.above or not ENDED.search(last.line)) and not _SOUND.fullmatch(text)
            name = last.speaker if last and goes_on and not is_marked else ""
        check_one_turn(text, line, speakers)
        if last and name == last.speaker:
            part.extend(text)
        else:
            part.turns.append(Turn(name, text))
    if 2 * sum(bool(turn.speaker) for turn in part.turns) <= len(part.turns):
        unnamed = next((line for line, voice in spoken if not (voice or line in labels)), lines[0])
        raise MisfitError(unnamed, "does not say who speaks, nor do most cues. Start each with 'Name: '")
    return [part]


def _spoken_lines(lines: Sequence[Line]) -> Iterator[tuple[Line, str]]:
    """The cues' lines, split where a voice begins, each with the voice that it is in."""
    for block in _cues(lines):
        voice, above = "", ""
        for line in block:
            for piece in re.split(r"(?=<v[ .])", line.text):
                if tag := _VOICE.match(piece):
                    voice = html.unescape(tag[1]).strip()
                if text := " ".join(html.unescape(_TAG.sub("", piece)).split()):
                    yield replace(line, text=text, above=above), voice
                    above = text
                voice = "" if "</v>" in piece else voice


def _cues(lines: Sequence[Line]) -> Iterator[list[Line]]:
    """The lines under each timing. Any other block must be one that WebVTT has for remarks or styles."""
    for block in paragraphs(lines):
        timings = [at for at, line in enumerate(block) if TIMING.fullmatch(line.text)]
        if timings in ([0], [1]):
            yield block[timings[0] + 1 :]
        elif timings:
            raise MisfitError(block[timings[-1]], "is a malformed cue. Put a blank line before each cue")
        elif not re.match(r"(?:WEBVTT|NOTE|STYLE|REGION)\b", block[0].text):
            raise MisfitError(block[0], "is in no cue, or in a malformed one. Mend or remove it")
