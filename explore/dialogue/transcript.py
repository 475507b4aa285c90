"""Reads a plain `Name: line` transcript as a story."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from explore.core.errors import DataError
from explore.stories.json_fields import plain_text
from explore.stories.story import Scenario, Story, Turn
from explore.system.files import MEGABYTE, read_text

log = logging.getLogger(__name__)

SUFFIXES = (".txt", ".md")

_LARGEST = 4 * MEGABYTE
# A name is up to three words. It may be bold, follow a bullet or a time, and have an aside in brackets.
_NAME = r"[^\W\d][\w.'\u2019-]*(?: [\w.'\u2019-]+){0,2}"
_LEAD = r"(?:[-*>\u2022] )?(?:[\[(]?\d[\d:,./ -]*(?:[apAP][mM])?[\])]?[ -]+)?"
_ASIDE = r"(?: ?([(\[][^()\[\]]{1,80}[)\]]))?"
_TURN = re.compile(rf"{_LEAD}\**({_NAME})\**{_ASIDE}\** ?(?:(?<!\d):|:(?!\d)|\uff1a)(?!//)\** ?(.*)")
_BREAK = re.compile(r"[-=*_]{3,}|[#* ]*(?:scenario|scene) ?\d+\**(?: ?[:.-]\** ?(.*))?", re.IGNORECASE)
_DIRECTION = re.compile(r"\(.*\)|\[.*\]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PARTICLES = {"de", "del", "der", "van", "von", "bin", "al", "da", "la"}
_TURNS_IN_A_SCENARIO = 2


@dataclass
class _Part:
    background: list[str] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)


def read_transcript(path: Path, character: str | None, most_scenarios: int) -> Story:
    """Without breaks of its own it is cut evenly. The main character is by default whoever says most."""
    scenarios = transcript_parts(path)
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


def transcript_parts(path: Path) -> list[Scenario]:
    """A line with no name is background before a part's first turn, and otherwise goes on from the last."""
    parts, spellings = [_Part()], dict[str, str]()
    text = plain_text(_COLOUR.sub("", read_text(path, _LARGEST)))
    for number, written in enumerate(text.splitlines(), 1):
        turns, line = parts[-1].turns, " ".join(written.split())
        if heading := _BREAK.fullmatch(line):
            parts.append(_Part([heading[1]] if heading[1] else []))
        elif (match := _TURN.fullmatch(line)) and _is_name(match[1]):
            said = " ".join(filter(None, match.groups()[1:]))
            turns.append(Turn(spellings.setdefault(match[1].casefold(), match[1]), said))
        elif line and not turns:
            parts[-1].background.append(line)
        elif line and _DIRECTION.fullmatch(line):
            turns.append(Turn("", line))
        elif line:
            if ":" in line and any(name in line.partition(":")[0].casefold().split() for name in spellings):
                log.warning("%s: line %d is read as more of the turn before it.", path, number)
            turns.append(Turn(turns[-1].speaker, f"{turns.pop().line} {line}".strip()))
    if not spellings:
        raise DataError(str(path), "", "has no line of the form 'Name: what they say'")
    if not parts[0].turns and len(parts) > 1:
        parts[1].background[:0] = parts[0].background
        del parts[0]
    return [
        Scenario(" ".join(each.background), tuple(each.turns))
        for each in parts
        if each.turns or each.background
    ]


def _is_name(text: str) -> bool:
    """`The truth is` opens a sentence."""
    return not any(word.islower() and word not in _PARTICLES for word in text.split()[1:])


def _cut(whole: Scenario, most: int) -> list[Scenario]:
    turns = whole.dialogue
    count = max(1, min(most, len(turns) // _TURNS_IN_A_SCENARIO))
    edges = pairwise(len(turns) * at // count for at in range(count + 1))
    return [Scenario("" if start else whole.background, turns[start:end]) for start, end in edges]
