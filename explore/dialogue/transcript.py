"""Reads a transcript, a chat export, subtitles or prose as a story."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from explore.core.errors import DataError, ExploreError
from explore.dialogue import prose
from explore.dialogue.layouts import LAYOUTS, PROSE, read_layout
from explore.dialogue.scenes import BREAK, cut_evenly
from explore.dialogue.scripts import IN_CAPITALS, NAMED, labelled_by
from explore.dialogue.turns import STAMPED, Line, Speakers, lines_of
from explore.stories.story import Scenario, Story
from explore.system.files import MEGABYTE, read_text

log = logging.getLogger(__name__)

SUFFIXES = (".txt", ".md", ".vtt", ".srt", ".sbv")

_LARGEST = 4 * MEGABYTE
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TURNS_IN_A_SCENARIO = 2


def read_transcript(
    path: Path, character: str | None, most_scenarios: int, layout: str | None = None
) -> Story:
    """Without breaks of its own it is cut evenly. The main speaker is by default whoever says most."""
    lines = lines_of(text := _text_of(path))
    if layout == PROSE or (layout is None and _is_prose(lines)):
        scenarios = prose.prose_scenarios(text, most_scenarios, str(path))
        name = prose.named_character(" ".join(part.background for part in scenarios), character, str(path))
        log.info("%s: prose in %d scenarios; the states of %s.", path, len(scenarios), name)
        return Story(path.stem, name, "", tuple(scenarios), None)
    scenarios = transcript_parts(path, layout)
    if len(scenarios) == 1:
        scenarios = _cut(scenarios[0], most_scenarios)
    if len(scenarios) < 2:
        raise DataError(str(path), "", "is too short for a change of mind; it needs four 'Name: line' turns")
    name = _main_speaker(scenarios, character, str(path))
    log.info("%s: %d scenarios; the states of %s.", path, len(scenarios), name)
    return Story(path.stem, name, "", tuple(scenarios), None)


def transcript_parts(path: Path, layout: str | None = None) -> list[Scenario]:
    """Its scenes. What comes before the first turn is the first one's background."""
    if layout not in (None, *LAYOUTS):
        raise ExploreError(f"--layout {layout} is not one of {', '.join(LAYOUTS)}, or for annotate {PROSE}.")
    name, parts = read_layout(lines_of(_text_of(path)), layout, str(path))
    scenarios, background = list[Scenario](), list[str]()
    for part in parts:
        background += part.background
        if (turns := tuple(turn for turn in part.turns if turn.line)) or (scenarios and background):
            scenarios.append(Scenario(" ".join(background), turns))
            background = []
    spoken = Counter(turn.speaker for scenario in scenarios for turn in scenario.dialogue if turn.speaker)
    if not spoken or (len(spoken) > 3 and max(spoken.values()) == 1):
        labels = f" Its labels are {', '.join(list(spoken)[:5])}." if spoken else ""
        cure = "Write its turns as 'Name: what they say', or give --layout prose if it is a story"
        raise DataError(str(path), "", f"has nobody who speaks twice.{labels} {cure}")
    log.info("%s: read as --layout %s, with the speakers %s.", path, name, "; ".join(spoken))
    return scenarios


def _text_of(path: Path) -> str:
    text = unicodedata.normalize("NFC", _COLOUR.sub("", read_text(path, _LARGEST)))
    text = re.sub(r"\r+\n?", "\n", text) if "\n" in text else text.replace("\r", "\n")
    return prose.without_front_matter(text) if path.suffix.lower() == ".md" else text


def _is_prose(lines: Sequence[Line]) -> bool:
    """One line may look like a turn."""
    labels, roles = (
        [match["name"] for line in lines if (match := labelled_by(form, line))]
        for form in (NAMED, IN_CAPITALS)
    )
    turns = sum(map(bool, map(Speakers(labels).named, labels))) + len(Speakers(roles).regulars)
    turns += sum(bool(STAMPED.search(line.text)) for line in lines)
    return turns < 2 and prose.is_prose([line.written for line in lines if not BREAK.fullmatch(line.text)])


def _main_speaker(scenarios: Sequence[Scenario], character: str | None, file: str) -> str:
    """`character` may be part of a name, if only one speaker has it."""
    said = Counter[str]()
    for turn in (turn for scenario in scenarios for turn in scenario.dialogue if turn.speaker):
        said[turn.speaker] += len(turn.line)
    if not character:
        return max(said, key=lambda name: (name.casefold() != "narrator", said[name]))
    wanted = set(re.findall(r"\w+", character.casefold()))
    named = [name for name in said if name.casefold() == character.strip().casefold()] or [
        name for name in said if wanted and wanted <= set(re.findall(r"\w+", name.casefold()))
    ]
    if len(named) != 1:
        count = "more than one" if named else "no"
        raise DataError(
            file, "", f"has {count} speaker {character}. Give one of {', '.join(said)} as --character"
        )
    return named[0]


def _cut(whole: Scenario, most: int) -> list[Scenario]:
    parts = cut_evenly(whole.dialogue, max(1, min(most, len(whole.dialogue) // _TURNS_IN_A_SCENARIO)))
    return [Scenario("" if at else whole.background, tuple(turns)) for at, turns in enumerate(parts)]
