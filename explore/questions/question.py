"""The five types of DynToM question, with their published ids and wording."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import msgspec

from explore.questions.similarity import plain
from explore.stories.fields import plain_key
from explore.stories.story import LINKS, STATES, Sketch, State, Story

LETTERS = string.ascii_lowercase

QuestionType = Literal["type_a_what", "type_c_how", "type_d_why", "type_d_whether", "type_d_how"]
TYPES: tuple[QuestionType, ...] = get_args(QuestionType)
# Those about stories that `explore worlds` builds.
WorldType = Literal["container", "room", "object_state", "topic", "fact", "memory"]
ALL_TYPES: tuple[str, ...] = (*TYPES, *get_args(WorldType))

_ID = re.compile(r"type([a-z])(what|how|why|whether)(\d+)")

Kind = Literal[
    "other_scenario",
    "other_state",
    "no_change",
    "reversed",
    "reordered",
    "shortened",
    "other_story",
    "written",
]

# An option before it is worded: one state, reason or influence; two states for a change, and none for
# "No"; or the states of a sequence. Options are compared part by part.
Parts = tuple[str, ...]


@dataclass(frozen=True)
class Question:
    """`scenario` counts from 1. A change has the scenario it leads to; a whole sequence has none."""

    id: str
    type: QuestionType
    state: State
    scenario: int | None
    text: str
    parts: Parts

    @cached_property
    def answer(self) -> str:
        return self.word(self.parts)

    @property
    def at(self) -> int:
        """The scenario's index in the sketch."""
        return (self.scenario or 1) - 1

    def word(self, parts: Parts) -> str:
        if self.type == "type_d_whether":
            return f"Yes, from {parts[0]} to {parts[1]}" if parts else "No"
        return " -> ".join(parts)


class Distractor(msgspec.Struct, frozen=True):
    """Distractors of one `bracket` compare alike with the answer, so they can stand in for each other."""

    text: str
    kind: Kind
    bracket: int = 0


def question_id(name: str) -> str:
    """`Type A What 1` is `type_a_what_1`."""
    match = _ID.fullmatch(plain_key(name))
    return f"type_{match[1]}_{match[2]}_{match[3]}" if match else name.strip()


def sketch_of(story: Story) -> Sketch:
    if story.sketch is None:
        raise ValueError(f"{story.id} has no sketch")
    return story.sketch


def questions_of(story: Story) -> list[Question]:
    """Every question about the story, in the published order."""
    sketch, name = sketch_of(story), story.main_character
    return [
        *_sequences(sketch, name),
        *_changes(sketch, name),
        *_influences(sketch, name),
        *_states(sketch, name),
    ]


def _states(sketch: Sketch, name: str) -> Iterator[Question]:
    cells = [(state, *cell) for state in STATES for cell in enumerate(sketch.tracks[state].short, 1)]
    for number, (state, scenario, answer) in enumerate(cells, 1):
        text = f"What is the {state} of {name} in scenario {scenario}?"
        yield Question(f"type_a_what_{number}", "type_a_what", state, scenario, text, (answer,))


def _influences(sketch: Sketch, name: str) -> Iterator[Question]:
    cells = [
        (cause, to, *cell) for cause, to in LINKS.items() for cell in enumerate(sketch.influences[to], 1)
    ]
    for number, (cause, state, scenario, answer) in enumerate(cells, 1):
        text = f"In scenario {scenario}, how does the {cause} of {name} influence the {state} of {name}?"
        yield Question(f"type_c_how_{number}", "type_c_how", state, scenario, text, (answer,))


def _changes(sketch: Sketch, name: str) -> list[Question]:
    why, whether = [], []
    cells = [(state, end) for state in STATES for end in range(2, len(sketch.tracks[state].short) + 1)]
    for number, (state, end) in enumerate(cells, 1):
        track = sketch.tracks[state]
        step = f"the {state} of {name} change from scenario {end - 1} to scenario {end}?"
        before, after = track.short[end - 2 : end]
        change: Parts = () if plain(before) == plain(after) else (before, after)
        text = f"Whether {step} if yes, from what to what?"
        whether.append(Question(f"type_d_whether_{number}", "type_d_whether", state, end, text, change))
        if change:
            reason = (track.reasons[end - 2],)
            why.append(Question(f"type_d_why_{number}", "type_d_why", state, end, f"Why does {step}", reason))
    return why + whether


def _sequences(sketch: Sketch, name: str) -> Iterator[Question]:
    for number, state in enumerate(STATES, 1):
        sequence = sketch.tracks[state].short
        text = f"How does the {state} of {name} change across the {len(sequence)} scenarios?"
        yield Question(f"type_d_how_{number}", "type_d_how", state, None, text, sequence)
