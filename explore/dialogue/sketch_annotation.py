"""Writes a story's sketch in causal order, and measures it against a true one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from explore.judge.client import Judge, check_names, read_text, text_field
from explore.questions.similarity import Similarity
from explore.stories.sketch import reads_back
from explore.stories.story import LINKS, STATES, Sketch, State, Story, Track

_CAUSES = {effect: cause.replace("&", " and ") for cause, effect in LINKS.items()}
_ASKED = {"belief": "believe", "emotion": "feel", "intention": "intend to do", "action": "do"}
_LONGEST = {"sentence": 300, "short": 100, "influence": 300, "change": 300}

# One state in one scenario, by field.
Cell = dict[str, str]


class UnwrittenError(Exception):
    """Names the state that failed every attempt."""


@dataclass(frozen=True)
class Agreement:
    """One state in one scenario. `alike_elsewhere` is the share of other scenarios that it is like."""

    state: State
    nearest: float
    chance: float
    alike: bool
    alike_elsewhere: float


async def write_sketch(judge: Judge) -> Sketch:
    """Each call sees the story and every state before its own."""
    cells: dict[State, list[Cell]] = {state: [] for state in STATES}
    for number in range(1, len(judge.story.scenarios) + 1):
        for state in STATES:
            wanted = dict(_fields(judge.story.main_character, state, number))
            schema: dict[str, object] = {name: text_field(_LONGEST[name]) for name in wanted}
            task = _task(judge.story.main_character, state, number, cells, wanted)
            if (cell := await judge.fill(task, schema, partial(_read, list(wanted)))) is None:
                raise UnwrittenError(f"the {state} in scenario {number}")
            cells[state].append(cell)

    def column(state: State, name: str) -> tuple[str, ...]:
        return tuple(cell[name] for cell in cells[state] if name in cell)

    return Sketch(
        {
            state: Track(column(state, "short"), column(state, "sentence"), column(state, "change"))
            for state in STATES
        },
        {state: column(state, "influence") for state in _CAUSES},
    )


def agreement(story: Story, true: Sketch, written: Sketch) -> Iterator[Agreement]:
    """By shared words. `nearest` is 1 if, of the true states, it is closest to its own scenario's."""
    similarity = Similarity(story.main_character)
    for state in STATES:
        truths, owns = (
            list(map(" ".join, zip(each.tracks[state].short, each.tracks[state].long, strict=True)))
            for each in (true, written)
        )
        for at, own in enumerate(owns):
            overlaps = [similarity.overlap(own, each) for each in truths]
            nearest = (overlaps[at] == max(overlaps)) / overlaps.count(max(overlaps))
            alike = [similarity.alike(own, each) for each in truths]
            yield Agreement(state, nearest, 1 / len(truths), alike[at], fmean(alike[:at] + alike[at + 1 :]))


def _fields(name: str, state: State, number: int) -> Iterator[tuple[str, str]]:
    yield "sentence", f"the {state}, in one sentence that starts with {name}"
    yield "short", "the same in two to eight words"
    if state in _CAUSES:
        yield "influence", f"one sentence on how the {_CAUSES[state]} led to it"
    if number > 1:
        yield "change", f"why it changed since scenario {number - 1}, or why it did not, in a few words"


def _task(name: str, state: State, number: int, cells: dict[State, list[Cell]], wanted: Cell) -> str:
    known = [
        f"Scenario {at}, {each}: {cells[each][at - 1]['sentence']}"
        for at in range(1, number + 1)
        for each in STATES
        if len(cells[each]) >= at
    ]
    asked = f"In scenario {number}, what does {name} {_ASKED[state]}? Reply in JSON, with these fields:"
    fields = (f'"{field}": {meaning}' for field, meaning in wanted.items())
    return "\n".join((*([f"{name}'s states so far:", *known, ""] if known else []), asked, *fields))


def _read(names: Sequence[str], fields: Any) -> Cell:
    check_names(fields, names)
    cell = {name: read_text(fields[name], _LONGEST[name]) for name in names}
    if not all(reads_back(cell[name]) for name in ("short", "change") if name in cell):
        raise ValueError("holds marks that mean something in a sketch")
    return cell
