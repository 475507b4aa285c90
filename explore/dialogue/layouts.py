"""The layouts of transcripts, and the choice of the one that accounts for all of a file's lines."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from explore.core.errors import DataError
from explore.dialogue import messages, scripts, subtitles
from explore.dialogue.turns import Line, MisfitError, Part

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
    "subtitles": Layout(subtitles.TIMING, lambda _, lines: subtitles.read_subtitles(lines)),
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
