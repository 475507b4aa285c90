"""Reads a transcript, a chat export, subtitles or prose as a story."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from explore.core.errors import DataError
from explore.dialogue import prose
from explore.dialogue.layouts import messenger_turns, subtitle_turns
from explore.dialogue.scenes import BREAK, cut_evenly
from explore.stories.json_fields import plain_text
from explore.stories.story import Scenario, Story, Turn
from explore.system.files import MEGABYTE, read_text

log = logging.getLogger(__name__)

SUFFIXES = (".txt", ".md", ".vtt", ".srt", ".sbv")

_LARGEST = 4 * MEGABYTE
# A name is a phone number, or up to four words with any symbols. It may be bold, follow a bullet or a time,
# and have an aside in brackets.
_WORD = r"""[^\s:\uff1a*,;!?"\u201c\u201d(){}\[\]<>]"""
_NAME = rf"\+\d[\d ()-]{{5,20}}\d|(?![\d>#\u2022-]){_WORD}{{1,40}}(?: {_WORD}{{1,40}}){{0,3}}"
_LEAD = r"(?:[-*>\u2022] )?(?:[\[(]?\d[\d:,./ -]*(?:[apAP][mM])?[\])]?[ -]+)?"
_ASIDE = r"(?: ?([(\[][^()\[\]]{1,80}[)\]]))?"
_TURN = re.compile(rf"{_LEAD}\**({_NAME})\**{_ASIDE}\** ?(?:(?<!\d):|:(?!\d)|\uff1a)(?!//)\** ?(.*)")
_DIRECTION = re.compile(r"\(.*\)|\[.*\]")
# A time that opens a line, or that ends a short one, as under a name in a chat that was copied.
_STAMPED = re.compile(
    r"^[\[(]?[\d./, -]*\d:\d\d|^(?:\S+ ){1,5}[\[(]?\d\d?:\d\d(?::\d\d)?(?: ?[apAP][mM])?[\])]?$|^<[^>]+> "
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_HEADER = re.compile(r"(?i)\W*(?:title|date|time|place|location|setting|participants|duration)\W*:")
_PARTICLES = {"de", "del", "der", "van", "von", "bin", "al", "da", "la"}
_TURNS_IN_A_SCENARIO, _USES_OF_A_NAME = 2, 3


@dataclass
class _Part:
    background: list[str] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)


def read_transcript(path: Path, character: str | None, most_scenarios: int) -> Story:
    """Without breaks of its own it is cut evenly. The main character is by default whoever says most."""
    if _is_prose(text := _text_of(path)):
        return _prose_story(path, text, character, most_scenarios)
    scenarios = _parts_in(text, path)
    if len(scenarios) == 1:
        scenarios = _cut(scenarios[0], most_scenarios)
    if len(scenarios) < 2:
        raise DataError(str(path), "", "is too short for a change of mind; it needs four 'Name: line' turns")
    words = Counter[str]()
    for turn in (turn for scenario in scenarios for turn in scenario.dialogue if turn.speaker):
        words[turn.speaker] += len(turn.line)
    named = [
        name for name, _ in words.most_common() if name.casefold() == (character or name).strip().casefold()
    ]
    if not named:
        raise DataError(
            str(path), "", f"has no speaker {character}. Give one of {', '.join(words)} as --character"
        )
    log.info(
        "%s: %d scenarios; the states of %s, among %s.", path, len(scenarios), named[0], ", ".join(words)
    )
    return Story(path.stem, named[0], "", tuple(scenarios), None)


def _text_of(path: Path) -> str:
    text = plain_text(_COLOUR.sub("", read_text(path, _LARGEST))).replace("\r", "\n")
    return prose.without_front_matter(text) if path.suffix.lower() == ".md" else text


def _is_prose(text: str) -> bool:
    """One line may look like a turn, as `Title: The Plum` does."""
    lines, turn_in = (
        [each for each in text.splitlines() if not BREAK.fullmatch(each.strip())],
        _TurnReader(text),
    )
    spaced = [" ".join(each.split()) for each in lines]
    return sum(bool(turn_in(each) or _STAMPED.search(each)) for each in spaced) < 2 and prose.is_prose(lines)


def _prose_story(path: Path, text: str, character: str | None, most_scenarios: int) -> Story:
    scenarios = prose.prose_scenarios(text, most_scenarios, str(path))
    name = prose.main_character(" ".join(each.background for each in scenarios), character, str(path))
    log.info("%s: prose in %d scenarios; the states of %s.", path, len(scenarios), name)
    return Story(path.stem, name, "", tuple(scenarios), None)


def transcript_parts(path: Path) -> list[Scenario]:
    return _parts_in(_text_of(path), path)


def _parts_in(text: str, path: Path) -> list[Scenario]:
    turn_in = _TurnReader(text)
    if turns := messenger_turns(text) or subtitle_turns(text, str(path), turn_in):
        turn_in.spellings |= {each.speaker: each.speaker for each in turns if each.speaker}
    parts = [_Part([], turns)] if turns else _plain_parts(text, str(path), turn_in)
    if not turn_in.spellings:
        raise DataError(
            str(path), "", "has no line of the form 'Name: what they say', and is not plainly prose"
        )
    if not parts[0].turns and len(parts) > 1:
        parts[1].background[:0] = parts[0].background
        del parts[0]
    return [
        Scenario(" ".join(each.background), tuple(each.turns))
        for each in parts
        if each.turns or each.background
    ]


class _TurnReader:
    """Reads a line that starts with a name. `spellings` has each name as it was first written."""

    def __init__(self, text: str) -> None:
        self.spellings: dict[str, str] = {}
        found = (_TURN.fullmatch(" ".join(line.split())) for line in text.splitlines())
        self._uses = Counter(match[1].casefold() for match in found if match)

    def __call__(self, line: str) -> Turn | None:
        if not (match := _TURN.fullmatch(line)) or not self._is_name(name := match[1]):
            return None
        return Turn(
            self.spellings.setdefault(name.casefold(), name), " ".join(filter(None, match.groups()[1:]))
        )

    def _is_name(self, text: str) -> bool:
        """`The truth is` opens a sentence, but `my sister` is a name if it keeps coming."""
        is_title = not any(word.islower() and word not in _PARTICLES for word in text.split()[1:])
        return is_title or self._uses[text.casefold()] >= _USES_OF_A_NAME


def _plain_parts(text: str, file: str, turn_in: _TurnReader) -> list[_Part]:
    """A line with no name is background before a part's first turn, and otherwise goes on from the last."""
    parts = [_Part()]
    for number, written in enumerate(text.splitlines(), 1):
        turns, line = parts[-1].turns, " ".join(written.split())
        if heading := BREAK.fullmatch(line):
            parts.append(_Part([heading[1]] if heading[1] else []))
        elif not turns and _HEADER.match(line):
            parts[-1].background.append(line)
        elif turn := turn_in(line):
            turns.append(turn)
        elif line and not turns:
            parts[-1].background.append(line)
        elif line and _DIRECTION.fullmatch(line):
            turns.append(Turn("", line))
        elif line and _may_change_speaker(line, turn_in.spellings):
            cure = "Write it as 'Name: what they say', put it in brackets, or join it to the line before"
            raise DataError(
                file, f"line {number}", f"may or may not be {turns[-1].speaker or 'anyone'}'s. {cure}"
            )
        elif line:
            turns.append(Turn(turns[-1].speaker, f"{turns.pop().line} {line}".strip()))
    return parts


def _may_change_speaker(line: str, names: Collection[str]) -> bool:
    label, colon, _ = line.casefold().partition(": ")
    is_named = label in names or (bool(colon) and any(name in label.split() for name in names))
    return is_named or _STAMPED.search(line) is not None


def _cut(whole: Scenario, most: int) -> list[Scenario]:
    parts = cut_evenly(whole.dialogue, max(1, min(most, len(whole.dialogue) // _TURNS_IN_A_SCENARIO)))
    return [Scenario("" if at else whole.background, tuple(turns)) for at, turns in enumerate(parts)]
