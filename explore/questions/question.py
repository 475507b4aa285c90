"""Questions and distractors of whatever type, and the rules of placing and grammar that hide the answer."""

import random
import re
import string
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

import msgspec

from explore.stories.json_fields import plain_key
from explore.stories.story import STATES, Sketch, State, Story

LETTERS = string.ascii_lowercase

# The types of question about the stories that `explore worlds` builds.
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
_KINDS: tuple[Kind, ...] = get_args(Kind)

# An option before it is worded: one state, reason or influence; two states for a change, and none for
# "No"; or the states of a sequence. Options are compared part by part.
Parts = tuple[str, ...]

# "Offers help" and "Gently probes", but not "Discuss", "Focus" or "Apply insights".
_THIRD_PERSON = r"(?:\w+[^p]ly )?[\w-]+[^su\W]s\b"
_NOUN_OF_FEELING = (
    r"(?:\w+(?:ion|ness|ie?ty|ment|ce|ief|ude|ism|iasm|thy)"
    r"|concern|hope|joy|pride|guilt|fear|anger|worry|shock|surprise|betrayal)\b"
)
# How a state's values may begin.
_OPENINGS: dict[State, tuple[str, ...]] = {
    "emotion": (_NOUN_OF_FEELING,),
    "intention": (_THIRD_PERSON, "to ", "(?:intend|want|plan|aim|hope|mean|decide)s to "),
    "action": (_THIRD_PERSON,),
}
_SHORT_CLAUSE = re.compile(
    r"\S+ (?:is|are|was|were|has|have|can|may|might|will|should|\w+[^su\W]s|\w+ed) \S+"
)


def _word_sequence(parts: Parts) -> str:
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
    word: Callable[[Parts], str] = field(default=_word_sequence, repr=False)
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
        """The states that the question does not ask about."""
        return [state for state in STATES if state != self.state]


@dataclass(frozen=True)
class Claim:
    """Something that an option says of some scenarios, by their indexes. With none, it is of the whole story.

    The statement names no scenario, so that it can be put to others too.
    """

    statement: str
    scenarios: range = range(0)


class Distractor(msgspec.Struct, frozen=True):
    text: str
    kind: Kind


def claim_state(character: str, state: State, text: str, at: int) -> Claim:
    return Claim(f"In this scenario, the {state} of {character} is: {text}", range(at, at + 1))


def question_id(name: str) -> str:
    """`Type A What 1` is `type_a_what_1`."""
    match = _ID.fullmatch(plain_key(name))
    return f"type_{match[1]}_{match[2]}_{match[3]}" if match else name.strip()


def sketch_of(story: Story) -> Sketch:
    if story.sketch is None:
        raise ValueError(f"{story.id} has no sketch")
    return story.sketch


def count_room(limits: Mapping[Kind, float], slots: int) -> dict[Kind, int]:
    """Gives the most distractors of each kind that an item may have. `limits` are shares."""
    return dict.fromkeys(_KINDS, slots) | {kind: int(share * slots) for kind, share in limits.items()}


def spread_places(option_counts: Sequence[int], rng: random.Random) -> list[int]:
    """Draws a place in each list of options. Each is uniform, and together they are spread evenly."""
    offset, count = rng.random(), len(option_counts)
    turns = rng.sample(range(count), count)
    return [int((turn + offset) / count * size) for turn, size in zip(turns, option_counts, strict=True)]


def is_fragment(state: State, text: str) -> bool:
    """A belief such as "Personal issues" says nothing of whom or what, and so fits many scenarios."""
    return state == "belief" and len(text.split()) <= 3 and not _SHORT_CLAUSE.fullmatch(text)


def have_one_form(state: State, first: str, second: str) -> bool:
    """Two values of a state may differ in form, as "Offer help" and "Offers help", or "Relief" and "Sad"."""
    return all(
        bool(re.match(opening, first.lower())) == bool(re.match(opening, second.lower()))
        for opening in _OPENINGS.get(state, ())
    )


def style_like(answer: str, text: str, names: Collection[str]) -> str:
    """Gives the text the answer's capital and final full stop, or their lack. A name keeps its capital."""
    first = re.split(r"\W", text)[0]
    if answer[:1].isupper():
        text = text[:1].upper() + text[1:]
    elif answer[:1].islower() and first not in names and first[1:].islower():
        text = text[0].lower() + text[1:]
    if answer.endswith("."):
        return text if text.endswith((".", "?", "!", '"')) else f"{text}."
    return text.removesuffix(".")
