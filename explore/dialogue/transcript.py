"""Reads a transcript, a chat export, subtitles or prose as a story.

Reads a story that is told in sentences, and not in turns.

The layouts of transcripts, and the choice of the one that accounts for all of a file's lines.
"""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from explore.core.errors import DataError, ExploreError
from explore.dialogue import messages, scripts
from explore.dialogue.messages import TIMING, read_subtitles
from explore.dialogue.scripts import IN_CAPITALS, NAMED, labelled_by
from explore.dialogue.turns import (
    BREAK,
    ENDED,
    STAMPED,
    Line,
    MisfitError,
    Part,
    Speakers,
    cut_evenly,
    lines_of,
)
from explore.stories.story import Scenario, Story
from explore.system.reading import MEGABYTE, read_text

log = logging.getLogger(__name__)

_SENTENCE = re.compile(
    r"""\S.*?(?:(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?\u2026]["'\u201d\u2019)]*(?= [^a-z])|$)"""
)
# What a transcript in an unknown layout starts its lines with, as in "Ida - " or "[Ida]".
_LABEL = re.compile(
    r"[\[<(*_]+[^\]>)*_]{1,40}[\]>)*_]|\S+(?: \S+){0,2}?(?=\t| ?[-\u2013\u2014>|=]+ |:(?!\d))"
)
# A play's "Ida. Where is it?" A wrapped line of prose may start like that too, but not in capitals.
_ROLE = re.compile(r"(?!(?i:Mrs?|Ms|Dr|Prof|St)\b)[A-Z][^\W\d_]+(?: [A-Z]{2,})*\.(?= )")
_HEADING = re.compile(r"\s*#+(?:\s|$)")
_USUAL_KEY = re.compile(r"^(?:title|author|date|tags|layout|description|source):", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\s*---\s*\n(?:[a-z][\w-]*:.*\n(?:[ -]+ .*\n)*)+---\s*\n")
_WORDS_IN_A_LABEL, _SENTENCES_IN_A_SCENARIO, _FEWEST_PARAGRAPHS = 3, 2, 3
_SMALLEST_PART = 0.2


def without_front_matter(text: str) -> str:
    """It leaves the lines empty, so that the others keep their numbers."""
    match = _FRONT_MATTER.match(text)
    # A first scene between two breaks has the same form, if its speakers are in lower case.
    if not (match and _USUAL_KEY.search(match[0])):
        return text
    return "\n" * match[0].count("\n") + text[match.end() :]


def is_prose(lines: Sequence[str]) -> bool:
    """It must end sentences, and no label, or line as short as a name, may keep coming."""
    told = [line for line in map(str.strip, lines) if line and not _HEADING.match(line)]
    labels = [match[0] for line in told if (match := _LABEL.match(line))]
    labels += [line for line in told if len(line.split()) <= _WORDS_IN_A_LABEL and not ENDED.search(line)]
    roles = [match[0] for line in told if (match := _ROLE.match(line))]
    labels += filter(str.isupper, roles)
    ends = sum(bool(ENDED.search(each)) for each in _sentences(" ".join(told)))
    is_labelled = len(set(labels)) < len(labels) or 2 * max(len(labels), len(roles)) > len(told)
    return ends >= 2 * _SENTENCES_IN_A_SCENARIO and not is_labelled


def prose_scenarios(text: str, most: int, file: str) -> list[Scenario]:
    """Without breaks, it is cut at paragraphs or sentences. Only Markdown's headings are left out."""
    parts: list[list[str]] = [[]]
    for line in text.splitlines():
        if heading := BREAK.fullmatch(line.strip()):
            parts.append([heading[1] or ""])
        else:
            parts[-1].append(line)
    found = list(filter(None, map(_paragraphs, parts)))
    if found[1:] and not any(map(ENDED.search, found[0])):
        found[:2] = [found[0] + found[1]]  # A title is no scene.
    _refuse_notes([" ".join(each) for each in found], file)
    if len(found) == 1:
        pieces, least = found[0], 1
        if len(pieces) < _FEWEST_PARAGRAPHS:
            pieces, least = _sentences(" ".join(pieces)), _SENTENCES_IN_A_SCENARIO
        found = [list(each) for each in cut_evenly(pieces, max(1, min(most, len(pieces) // least)))]
    return [Scenario(" ".join(each), ()) for each in found]


def _refuse_notes(parts: Sequence[str], file: str) -> None:
    """A lone break may only set off a credit or a footnote."""
    for part in parts:
        is_slight = len(parts) == 2 and len(part) < _SMALLEST_PART * max(map(len, parts))
        if len(parts) > 1 and (is_slight or not any(map(ENDED.search, _sentences(part)))):
            cure = "Remove it, or the break beside it"
            raise DataError(file, "", f"has a part that may be a note and not a scene, {part[:40]!r}. {cure}")


def named_character(text: str, character: str | None, file: str) -> str:
    """As the text writes it. No count of names can tell whom a story is about, as when "I" tell it."""
    if not character:
        raise DataError(
            file, "", "is prose, which has no speakers. Say whose states to write, with --character"
        )
    if found := re.search(rf"(?<!\w){re.escape(character.strip())}(?!\w)", text, re.IGNORECASE):
        return found[0]
    raise DataError(file, "", f"never names {character}, who is given as --character")


def _paragraphs(lines: Sequence[str]) -> list[str]:
    """A line that stops within a sentence was only wrapped. Headings are left out."""
    found, is_open = list[str](), False
    for line in (" ".join(each.split()) for each in lines if not _HEADING.match(each)):
        if line:
            found.append(f"{found.pop()} {line}" if is_open else line)
            is_open = not ENDED.search(line)
    return found


def _sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text)


PROSE = "prose"


@dataclass(frozen=True)
class Layout:
    """`opening` is the form of a line that opens a turn."""

    opening: re.Pattern[str]
    reader: Callable[[re.Pattern[str], Sequence[Line]], list[Part]]


_SPOKEN, _NARRATED = (partial(scripts.read_script, is_narrated=flag) for flag in (False, True))
LAYOUTS = {
    "named": Layout(scripts.NAMED, _SPOKEN),
    "narrated": Layout(scripts.NAMED, _NARRATED),
    "play": Layout(scripts.IN_CAPITALS, _SPOKEN),
    "screenplay": Layout(scripts.IN_CAPITALS, _NARRATED),
    "whatsapp": Layout(messages.WHATSAPP, lambda _, lines: messages.read_whatsapp(lines)),
    "time-name": Layout(messages.TIME_FIRST, messages.read_messages),
    "name-time": Layout(messages.NAME_FIRST, messages.read_messages),
    "zoom-chat": Layout(messages.ZOOM_CHAT, messages.read_messages),
    "subtitles": Layout(TIMING, lambda _, lines: read_subtitles(lines)),
}


def read_layout(lines: Sequence[Line], chosen: str | None, file: str) -> tuple[str, list[Part]]:
    """The layout's name and what it reads. Layouts that fit alike must read alike, unless one is `chosen`."""
    if not lines:
        raise DataError(file, "", "is empty")
    readings, misfits = {}, {}
    for name in _likeliest(lines, chosen, file):
        try:
            readings[name] = LAYOUTS[name].reader(LAYOUTS[name].opening, lines)
        except MisfitError as misfit:
            misfits[name] = misfit
    if not readings:
        name, first = next(iter(misfits.items()))
        raise DataError(file, f"line {first.line.number}", f"{first}. The file was read as --layout {name}")
    (name, parts), *others = readings.items()
    for other, reading in others:
        if reading != parts:
            raise _two_readings({name: parts, other: reading}, lines, file)
    return name, parts


def _likeliest(lines: Sequence[Line], chosen: str | None, file: str) -> list[str]:
    """Those whose form opens the most lines. A cue may hold several turns, so timings outweigh those."""
    joined = messages.with_times_joined(lines)
    counts = {
        name: sum(
            bool(layout.opening.fullmatch(line.text)) for line in (joined if name == "name-time" else lines)
        )
        for name, layout in LAYOUTS.items()
        if chosen in (name, None)
    }
    if counts.get("subtitles"):
        return ["subtitles"]
    if not (most := max(counts.values())):
        cause = (
            f"has no line that opens a turn as --layout {chosen} has it"
            if chosen
            else "has no line of the form 'Name: what they say', or of another known layout. Write its turns "
            "so, or give --layout prose if it is a story"
        )
        raise DataError(file, f"line {lines[0].number}", cause)
    return [name for name, count in counts.items() if count == most]


def _two_readings(readings: dict[str, list[Part]], lines: Sequence[Line], file: str) -> DataError:
    one, other = (
        [(turn.speaker, word) for part in parts for turn in part.turns for word in turn.line.split()]
        for parts in readings.values()
    )
    differences = ((at, pair) for at, pair in enumerate(zip_longest(one, other)) if len(set(pair)) > 1)
    at, pair = next(differences, (0, (None, None)))
    words = [word for _, word in one[at:]]
    line = next((line for line in lines if words[: len(line.text.split())] == line.text.split()), lines[0])
    whose = (f"{said[0]}'s" if said and said[0] else "nobody's" for said in pair)
    choices = ", and ".join(
        f"{owner} under --layout {name}" for owner, name in zip(whose, readings, strict=True)
    )
    return DataError(file, f"line {line.number}", f"{line.text[:60]!r} is {choices}. Choose one")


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
        scenarios = prose_scenarios(text, most_scenarios, str(path))
        name = named_character(" ".join(part.background for part in scenarios), character, str(path))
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
    return without_front_matter(text) if path.suffix.lower() == ".md" else text


def _is_prose(lines: Sequence[Line]) -> bool:
    """One line may look like a turn."""
    labels, roles = (
        [match["name"] for line in lines if (match := labelled_by(form, line))]
        for form in (NAMED, IN_CAPITALS)
    )
    turns = sum(map(bool, map(Speakers(labels).named, labels))) + len(Speakers(roles).regulars)
    turns += sum(bool(STAMPED.search(line.text)) for line in lines)
    return turns < 2 and is_prose([line.written for line in lines if not BREAK.fullmatch(line.text)])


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
