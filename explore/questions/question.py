"""A question and a distractor, of whatever type."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import msgspec

from explore.stories.json_fields import plain_key
from explore.stories.story import STATES, Sketch, State, Story

LETTERS = string.ascii_lowercase

# Those about stories that `explore worlds` builds.
WorldType = Literal["container", "room", "object_state", "topic", "fact", "memory"]
WORLD_TYPES: tuple[str, ...] = get_args(WorldType)

_ID = re.compile(r"type([a-z])(what|how|why|whether)(\d+)")
# The type or the state of a question that is not DynToM's.
OTHER = "other"

Kind = Literal[
    "other_scenario",
    "other_state",
    "no_change",
    "reversed",
    "reordered",
    "shortened",
    "other_story",
    "written",
    "recombined",
    "other_character",
    "given",
    "other_question",
]

# An option before it is worded: one state, reason or influence; two states for a change, and none for
# "No"; or the states of a sequence. Options are compared part by part.
Parts = tuple[str, ...]


def as_sequence(parts: Parts) -> str:
    return " -> ".join(parts)


@dataclass(frozen=True)
class Question:
    """`scenario` counts from 1. A change has the scenario it leads to; a whole sequence has none.

    `parts` are the answer's, and `word` makes an option's text of parts. `span` is the number of steps
    between scenarios that a change covers. DynToM itself asks only about one step.
    """

    id: str
    type: str
    state: State
    scenario: int | None
    text: str
    parts: Parts
    word: Callable[[Parts], str] = field(default=as_sequence, repr=False)
    span: int = 1

    @cached_property
    def answer(self) -> str:
        return self.word(self.parts)

    @property
    def at(self) -> int:
        """The scenario's index in the sketch."""
        return (self.scenario or 1) - 1

    @property
    def others(self) -> list[State]:
        """The states that it does not ask about."""
        return [state for state in STATES if state != self.state]


@dataclass(frozen=True)
class Claim:
    """Something that an option says of some scenarios, by their indexes. With none, it is of the whole story.

    The statement names no scenario, so that it can be put to others too.
    """

    statement: str
    scenarios: range = range(0)


def state_claim(character: str, state: State, text: str, at: int) -> Claim:
    return Claim(f"In this scenario, the {state} of {character} is: {text}", range(at, at + 1))


class Distractor(msgspec.Struct, frozen=True):
    """Only runs of the first search method have a `bracket`. A repair swaps within one where it can."""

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
