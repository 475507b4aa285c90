"""Reads a transcript, a chat export, subtitles or prose as a story, in the layout that fits all its lines."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import TypeVar

from explore.core.errors import DataError, ExploreError
from explore.dialogue import messages, turns
from explore.dialogue.turns import (
    BREAK,
    ENDED,
    IN_CAPITALS,
    NAMED,
    STAMPED,
    Line,
    MisfitError,
    Part,
    Speakers,
)
from explore.stories.story import Scenario, Story
from explore.system.reading import MEGABYTE, read_text

log = logging.getLogger(__name__)

T = TypeVar("T")

SUFFIXES = (".txt", ".md", ".vtt", ".srt", ".sbv")
PROSE = "prose"
# A layout has the form of a line that opens a turn, and a reader.
LAYOUTS: dict[str, tuple[re.Pattern[str], Callable[[Sequence[Line]], list[Part]]]] = {
    "named": (NAMED, partial(turns.read_script, NAMED, is_narrated=False)),
    "narrated": (NAMED, partial(turns.read_script, NAMED, is_narrated=True)),
    "play": (IN_CAPITALS, partial(turns.read_script, IN_CAPITALS, is_narrated=False)),
    "screenplay": (IN_CAPITALS, partial(turns.read_script, IN_CAPITALS, is_narrated=True)),
    "whatsapp": (messages.WHATSAPP, messages.read_whatsapp),
    "time-name": (messages.TIME_FIRST, partial(messages.read_messages, messages.TIME_FIRST)),
    "name-time": (messages.NAME_FIRST, partial(messages.read_messages, messages.NAME_FIRST)),
    "zoom-chat": (messages.ZOOM_CHAT, partial(messages.read_messages, messages.ZOOM_CHAT)),
    "subtitles": (messages.TIMING, messages.read_subtitles),
}

_LARGEST = 4 * MEGABYTE
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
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
_TURNS_IN_A_SCENARIO = 2


def read_transcript(
    path: Path, character: str | None, most_scenarios: int, layout: str | None = None
) -> Story:
    """A text without breaks of its own is cut evenly. The main speaker is by default whoever says most."""
    text, file = _read_clean_text(path), str(path)
    if layout == PROSE or (layout is None and _is_prose(turns.split_lines(text))):
        scenarios = [Scenario(" ".join(part), ()) for part in _split_prose(text, most_scenarios, file)]
        name = _find_character(" ".join(part.background for part in scenarios), character, file)
        log.info("%s: prose in %d scenarios; the states of %s.", path, len(scenarios), name)
        return Story(path.stem, name, "", tuple(scenarios), None)
    scenarios = read_scenes(path, layout)
    if len(scenarios) == 1:
        [whole] = scenarios
        parts = _cut_evenly(whole.dialogue, most_scenarios, _TURNS_IN_A_SCENARIO)
        scenarios = [Scenario("" if at else whole.background, tuple(part)) for at, part in enumerate(parts)]
    if len(scenarios) < 2:
        raise DataError(file, "", "is too short for a change of mind; it needs four 'Name: line' turns")
    name = _find_main_speaker(scenarios, character, file)
    log.info("%s: %d scenarios; the states of %s.", path, len(scenarios), name)
    return Story(path.stem, name, "", tuple(scenarios), None)


def read_scenes(path: Path, layout: str | None = None) -> list[Scenario]:
    """What comes before the first turn is the first scene's background."""
    if layout not in (None, *LAYOUTS):
        raise ExploreError(f"--layout {layout} is not one of {', '.join(LAYOUTS)}, or for annotate {PROSE}.")
    name, parts = _read_layout(turns.split_lines(_read_clean_text(path)), layout, str(path))
    scenarios, background = list[Scenario](), list[str]()
    for part in parts:
        background += part.background
        if (dialogue := tuple(turn for turn in part.turns if turn.line)) or (scenarios and background):
            scenarios.append(Scenario(" ".join(background), dialogue))
            background = []
    spoken = Counter(turn.speaker for scenario in scenarios for turn in scenario.dialogue if turn.speaker)
    if not spoken or (len(spoken) > 3 and max(spoken.values()) == 1):
        labels = f" Its labels are {', '.join(list(spoken)[:5])}." if spoken else ""
        cure = "Write its turns as 'Name: what they say', or give --layout prose if it is a story"
        raise DataError(str(path), "", f"has nobody who speaks twice.{labels} {cure}")
    log.info("%s: read as --layout %s, with the speakers %s.", path, name, "; ".join(spoken))
    return scenarios


def _read_clean_text(path: Path) -> str:
    text = unicodedata.normalize("NFC", _COLOUR.sub("", read_text(path, _LARGEST)))
    text = re.sub(r"\r+\n?", "\n", text) if "\n" in text else text.replace("\r", "\n")
    # A first scene between two breaks has the form of front matter, if its speakers are in lower case.
    if path.suffix.lower() == ".md" and (front := _FRONT_MATTER.match(text)) and _USUAL_KEY.search(front[0]):
        return "\n" * front[0].count("\n") + text[front.end() :]  # The other lines keep their numbers.
    return text


def _read_layout(lines: Sequence[Line], chosen: str | None, file: str) -> tuple[str, list[Part]]:
    """Returns the layout's name and what it reads. Layouts that fit alike must read alike."""
    if not lines:
        raise DataError(file, "", "is empty")
    readings, refusals = {}, []
    for name in _find_likeliest_layouts(lines, chosen, file):
        _, read = LAYOUTS[name]
        try:
            readings[name] = read(lines)
        except MisfitError as misfit:
            cause = f"{misfit}. The file was read as --layout {name}"
            refusals.append(DataError(file, f"line {misfit.line.number}", cause))
    if not readings:
        raise refusals[0]
    (name, parts), *others = readings.items()
    for other, reading in others:
        if reading != parts:
            raise _describe_ambiguity({name: parts, other: reading}, lines, file)
    return name, parts


def _find_likeliest_layouts(lines: Sequence[Line], chosen: str | None, file: str) -> list[str]:
    """Their form opens the most lines. A cue may hold several turns, so any timing decides for subtitles."""
    counts = {}
    for name in [chosen] if chosen else LAYOUTS:
        opening, _ = LAYOUTS[name]
        joined = messages.join_times(lines) if opening is messages.NAME_FIRST else lines
        counts[name] = sum(bool(opening.fullmatch(line.text)) for line in joined)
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


def _describe_ambiguity(readings: dict[str, list[Part]], lines: Sequence[Line], file: str) -> DataError:
    """Names the first line that two layouts give to different speakers."""
    first, second = (
        [(turn.speaker, word) for part in parts for turn in part.turns for word in turn.line.split()]
        for parts in readings.values()
    )
    differences = ((at, pair) for at, pair in enumerate(zip_longest(first, second)) if len(set(pair)) > 1)
    at, pair = next(differences, (0, (None, None)))
    words = [word for _, word in first[at:]]
    line = next((line for line in lines if words[: len(line.text.split())] == line.text.split()), lines[0])
    owners = (f"{said[0]}'s" if said and said[0] else "nobody's" for said in pair)
    choices = (f"{owner} under --layout {name}" for owner, name in zip(owners, readings, strict=True))
    choice = ", and ".join(choices)
    return DataError(file, f"line {line.number}", f"{line.text[:60]!r} is {choice}. Choose one")


def _find_main_speaker(scenarios: Sequence[Scenario], character: str | None, file: str) -> str:
    """`character` may be part of a name, if only one speaker has it."""
    said = Counter[str]()
    for turn in (turn for scenario in scenarios for turn in scenario.dialogue if turn.speaker):
        said[turn.speaker] += len(turn.line)
    if not character:
        return max(said, key=lambda name: (name.casefold() != "narrator", said[name]))
    wanted = set(re.findall(r"\w+", character.casefold()))
    exact = [name for name in said if name.casefold() == character.strip().casefold()]
    named = exact or [name for name in said if wanted and wanted <= set(re.findall(r"\w+", name.casefold()))]
    if len(named) != 1:
        cause = f"has {'more than one' if named else 'no'} speaker {character}"
        raise DataError(file, "", f"{cause}. Give one of {', '.join(said)} as --character")
    return named[0]


def _is_prose(lines: Sequence[Line]) -> bool:
    """Prose ends its sentences, and no label or line as short as a name keeps coming. One line may look
    like a turn."""
    names = [match["name"] for match in turns.match_labels(NAMED, lines).values()]
    cast = Speakers(match["name"] for match in turns.match_labels(IN_CAPITALS, lines).values())
    stamped = [line for line in lines if STAMPED.search(line.text)]
    if sum(map(bool, map(Speakers(names).find, names))) + len(cast.regulars) + len(stamped) > 1:
        return False
    written = (line.written.strip() for line in lines if not BREAK.fullmatch(line.text))
    told = [line for line in written if not _HEADING.match(line)]
    labels = [match[0] for line in told if (match := _LABEL.match(line))]
    labels += [line for line in told if len(line.split()) <= _WORDS_IN_A_LABEL and not ENDED.search(line)]
    roles = [match[0] for line in told if (match := _ROLE.match(line))]
    labels += filter(str.isupper, roles)
    ends = sum(bool(ENDED.search(sentence)) for sentence in _SENTENCE.findall(" ".join(told)))
    is_labelled = len(set(labels)) < len(labels) or 2 * max(len(labels), len(roles)) > len(told)
    return ends >= 2 * _SENTENCES_IN_A_SCENARIO and not is_labelled


def _split_prose(text: str, most: int, file: str) -> Sequence[Sequence[str]]:
    """Cuts prose at its breaks, or else at paragraphs or sentences. Only Markdown's headings are left out."""
    parts: list[list[str]] = [[]]
    for line in text.splitlines():
        if heading := BREAK.fullmatch(line.strip()):
            parts.append([])
            line = heading[1] or ""
        if (words := " ".join(line.split())) and not _HEADING.match(line):
            is_wrapped = parts[-1] and not ENDED.search(parts[-1][-1])
            parts[-1].append(f"{parts[-1].pop()} {words}" if is_wrapped else words)
    parts = list(filter(None, parts))
    if parts[1:] and not any(map(ENDED.search, parts[0])):
        parts[:2] = [parts[0] + parts[1]]  # A title is no scene.
    texts = list(map(" ".join, parts))
    if len(parts) == 1:
        if len(parts[0]) >= _FEWEST_PARAGRAPHS:
            return _cut_evenly(parts[0], most, 1)
        return _cut_evenly(_SENTENCE.findall(texts[0]), most, _SENTENCES_IN_A_SCENARIO)
    for part in texts:
        # A lone break may only set off a credit or a footnote.
        is_slight = len(texts) == 2 and len(part) < _SMALLEST_PART * max(map(len, texts))
        if is_slight or not any(map(ENDED.search, _SENTENCE.findall(part))):
            cure = "Remove it, or the break beside it"
            raise DataError(file, "", f"has a part that may be a note and not a scene, {part[:40]!r}. {cure}")
    return parts


def _find_character(text: str, character: str | None, file: str) -> str:
    """Spells the name as the text does. No count of names can tell whom a first-person story is about."""
    if not character:
        cause = "is prose, which has no speakers. Say whose states to write, with --character"
        raise DataError(file, "", cause)
    if match := re.search(rf"(?<!\w){re.escape(character.strip())}(?!\w)", text, re.IGNORECASE):
        return match[0]
    raise DataError(file, "", f"never names {character}, who is given as --character")


def _cut_evenly(pieces: Sequence[T], most_parts: int, fewest_pieces: int) -> list[Sequence[T]]:
    count = max(1, min(most_parts, len(pieces) // fewest_pieces))
    edges = pairwise(len(pieces) * at // count for at in range(count + 1))
    return [pieces[start:end] for start, end in edges]
