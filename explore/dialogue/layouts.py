"""Who says what in a messenger's export, or in subtitles."""

import html
import io
import re
from collections.abc import Callable, Iterator

import webvtt
from webvtt.errors import MalformedCaptionError, MalformedFileError

from explore.core.errors import DataError
from explore.stories.story import Turn

# iOS puts the first before an attachment or a notice. The others surround phone numbers and mentions.
_NOT_SAID = "\u200e"
_MARKS = dict.fromkeys(map(ord, "\u200e\u200f\u202a\u202b\u202c\u2068\u2069"))
_WHEN = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}\.?,? (?:\S{1,4} ?)?\d\d?[:.]\d\d(?:[:.]\d\d)?(?: ?[ap]\.? ?m\.?)?"
_MESSAGE = re.compile(rf"{_NOT_SAID}?(?:\[{_WHEN}\]|{_WHEN}(?: [-\u2013]|:)) ?(.*)", re.IGNORECASE)
# A notice may quote a colon, as one of a new subject does.
_NOTICE = re.compile(r'["\u201c\u201e\u00ab]| (?:added|changed|created|joined|left|pinned|removed)\b')
_SUBTITLES = {
    "vtt": re.compile(r"WEBVTT"),
    "srt": re.compile(r"\d+\s*\n\s*[\d:,.]+\s*-->"),
    "sbv": re.compile(r"[\d:.]{9,12},[\d:.]{9,12}\n"),
}
_VOICE = re.compile(r"<v(?:\.[\w.]+)? ([^>]+)>")
_NEW_SPEAKER = re.compile(r"^(?:>>|[-\u2013]) ?")
_ENDED = re.compile(r"""[.!?\u2026\u3002]["'\u201d)]*$""")


def messenger_turns(text: str) -> list[Turn] | None:
    """None unless it starts as WhatsApp's exports do. A line with no date continues a message."""
    lines = list(filter(None, (" ".join(line.split()) for line in text.splitlines())))
    if not lines or not _MESSAGE.fullmatch(lines[0]):
        return None
    turns: list[Turn] = []
    for line in lines:
        if match := _MESSAGE.fullmatch(line):
            turns.append(_message(match[1]))
        else:
            turns.append(Turn(turns[-1].speaker, f"{turns.pop().line} {line.translate(_MARKS)}".strip()))
    return turns


def _message(body: str) -> Turn:
    name, colon, said = f"{body} ".partition(": ")
    if not colon or said.startswith(_NOT_SAID) or _NOTICE.search(name):
        return Turn("", f"({body.translate(_MARKS)})")
    return Turn(name.translate(_MARKS).removeprefix("~").strip(), said.translate(_MARKS).strip())


def subtitle_turns(text: str, file: str, turn_in: Callable[[str], Turn | None]) -> list[Turn] | None:
    """None unless it is WebVTT, SubRip or SubViewer. `turn_in` reads a line that starts with a name."""
    if (kind := next((name for name, start in _SUBTITLES.items() if start.match(text)), None)) is None:
        return None
    try:
        captions = webvtt.from_buffer(
            io.StringIO("\n".join(map(str.rstrip, text.split("\n")))), format=kind
        ).captions
    except (MalformedCaptionError, MalformedFileError) as error:
        raise DataError(file, "", f"is not valid as subtitles ({error})") from error
    if kind != "sbv" and len(captions) < len(re.findall(r"\d\s*-->\s*\d", text)):
        raise DataError(file, "", "has a cue that is empty or malformed; mend or remove it")
    turns: list[Turn] = []
    for caption in captions:
        for turn, is_new in _cue_turns(caption, turn_in):
            # A cue with no name may be anyone's, unless it finishes a sentence.
            goes_on = turns and not turn.speaker and not (is_new and _ENDED.search(turns[-1].line))
            if goes_on or (turns and turn.speaker and turn.speaker == turns[-1].speaker):
                turn = Turn(turns[-1].speaker, f"{turns.pop().line} {turn.line}")
            turns.append(turn)
    if 2 * sum(bool(turn.speaker) for turn in turns) <= len(turns):
        raise DataError(file, "", "mostly does not say who speaks. Start each cue with 'Name: '")
    return turns


def _cue_turns(caption: webvtt.Caption, turn_in: Callable[[str], Turn | None]) -> Iterator[tuple[Turn, bool]]:
    """Each line, and whether another speaker could have begun with it."""
    for at, (raw, plain) in enumerate(
        zip(caption.raw_text.split("\n"), caption.text.split("\n"), strict=True)
    ):
        line = _NEW_SPEAKER.sub("", written := " ".join(html.unescape(plain).split()))
        if voice := _VOICE.search(raw):
            yield Turn(" ".join(html.unescape(voice[1]).split()), line), True
        elif line:
            yield turn_in(line) or Turn("", line), not at or line != written
