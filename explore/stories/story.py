"""A story and a question about it, whichever way their file spelled them."""

import hashlib
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import msgspec

State = Literal["belief", "emotion", "intention", "action"]
STATES: tuple[State, ...] = get_args(State)

# How one state leads to the next, as DynToM names the cause, with the state it leads to.
LINKS: dict[str, State] = {"belief": "emotion", "belief&emotion": "intention", "intention": "action"}
# The standalone script takes NAMES_OTHERS and GIVES_LETTERS as text, so they must compile on Python 3.9.
_LETTER = r"(?:options? |choices? |answers? )?\(?[a-z]\)?"
# As in "Both a and b", "A, B or C", "Same as (b)", "None of the above", "Both 1 and 2" and "b".
NAMES_OTHERS = re.compile(
    r"(?i)\b(?:all|none|both|neither|either|any) of (?:the )?(?:options? |answers? )?"
    r"(?:above|below|preceding|previous|foregoing)\b"
    r"|^[(\[]?[a-h][)\].]?$|^(?:both|either|neither) \(?\d\)? (?:and|n?or) \(?\d\)?\.?$|\bas above\b"
    r"|\b(?:first|second|third|last|previous|next)(?: two| three)? (?:options?|choices)\W*$"
    r"|\ball the above\b|\b(?:options?|choices?) \(?[a-z]\)?(?:$|[.,]| (?:and|or|is)\b)|\bas \([a-z]\)"
    rf"|^(?:both |either |neither |only |all of )?{_LETTER}(?:,? ?(?:,|&|\+|and |n?or ) ?{_LETTER})+"
    r"(?: only| are(?: both| all)? (?:true|correct|right))?\.?$"
)
# A question such as "Where? (a) the hook (b) the mat", or "Why is option b wrong?".
GIVES_LETTERS = re.compile(
    r"(?is)(?<![^\s(\[])a[)\]].*[\s(\[]b[)\]]|[?:]\s+a[.:]\s.*\sb[.:]\s|\boption \(?(?:[b-h]\b|a(?! \w))"
)
_COUNTS_OTHERS = re.compile(
    r"(?i)(?:both|neither|either|other|something else|(?:all|none|both|neither|either|any) of "
    r"(?:these|those|them|the (?:others?|options|answers|choices))\b.*)\.?"
)


class Turn(msgspec.Struct, frozen=True):
    """A line of dialogue. The speaker is empty where the file gives running text."""

    speaker: str
    line: str


@dataclass(frozen=True)
class Scenario:
    background: str
    dialogue: tuple[Turn, ...]

    def words(self) -> str:
        """Returns its text without case, spacing and punctuation."""
        parts = (self.background, *(f"{turn.speaker} {turn.line}" for turn in self.dialogue))
        return " ".join(re.findall(r"\w+", " ".join(parts).casefold()))


@dataclass(frozen=True)
class Track:
    """One mental state through the story: its two wordings by scenario, and why each step happens."""

    short: tuple[str, ...]
    long: tuple[str, ...]
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class Sketch:
    """The ground truth. It gives the answers away, so it never goes into a target's prompt.

    `influences` holds one sentence a scenario, under the state that is influenced.
    """

    tracks: dict[State, Track]
    influences: dict[State, tuple[str, ...]]


@dataclass(frozen=True)
class ChoiceQuestion:
    """A question as it is put to a model. `answer` indexes the options, and is None in a test set.

    `groups` are what its set reports it under, if that is not the type in its id. It is not `lettered`
    if its file always has the answer in one place, and then it must be shuffled before it is asked.
    """

    id: str
    question: str
    options: tuple[str, ...]
    answer: int | None
    lettered: bool = True
    # Unset, it is left out of what is stored, whose hash earlier runs have recorded.
    groups: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET

    @property
    def right_option(self) -> str:
        return self.options[self.key]

    @property
    def key(self) -> int:
        """The answer, for a question that must have one."""
        if self.answer is None:
            raise ValueError(f"{self.id} has no answer")
        return self.answer

    @property
    def chance(self) -> float:
        return self.options.count(self.right_option) / len(self.options)

    def accepts(self, place: int | None) -> bool:
        """An option that has the key's very text is as right as the key."""
        if place is None or not 0 <= place < len(self.options):
            return place == self.key
        return self.options[place] == self.right_option

    def reordered(self, order: list[int]) -> "ChoiceQuestion":
        answer = None if self.answer is None else order.index(self.answer)
        return replace(self, options=tuple(self.options[at] for at in order), answer=answer)

    def shuffled(self, rng: random.Random) -> "ChoiceQuestion":
        return self.reordered(rng.sample(range(len(self.options)), len(self.options)))

    def answer_first(self) -> "ChoiceQuestion":
        return self.reordered(sorted(range(len(self.options)), key=lambda at: at != self.answer))


@dataclass(frozen=True)
class GivenQuestion:
    """A table's question as a run stores it, with no order of options."""

    id: str
    text: str
    answer: str
    distractors: tuple[str, ...]
    groups: tuple[str, ...] = ()

    @classmethod
    def of(cls, asked: ChoiceQuestion) -> "GivenQuestion":
        answer, *distractors = asked.answer_first().options
        return cls(asked.id, asked.question, answer, tuple(distractors), asked.groups or ())


@dataclass(frozen=True)
class GivenSet:
    """The questions that came with a story, in place of a sketch. `source` is a name in `CHOICE_SETS`."""

    source: str
    questions: tuple[GivenQuestion, ...]

    def named(self, name: str) -> GivenQuestion:
        return next(question for question in self.questions if question.id == name)


@dataclass(frozen=True)
class Story:
    """`writer` is the model that wrote it for `explore stories`."""

    id: str
    main_character: str
    characters: str
    scenarios: tuple[Scenario, ...]
    sketch: Sketch | None
    # Unset, these are left out of what is stored, whose hash earlier runs have recorded.
    given: GivenSet | msgspec.UnsetType = msgspec.UNSET
    writer: str | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def of_text(cls, story_id: str, text: str) -> "Story":
        return cls(story_id, "unknown", "", (Scenario(text, ()),), None)

    def groups_of(self, question_id: str) -> tuple[str, ...]:
        """Returns a table question's groups. A question that has none is in `other`, as in a score."""
        return (self.given.named(question_id).groups or ("other",)) if self.given else ()

    def text_hash(self) -> str:
        """The hash is equal for two copies of a story, whatever their ids, spacing, case and turn format."""
        return hashlib.sha256(" ".join(map(Scenario.words, self.scenarios)).encode()).hexdigest()


StoryQuestion = tuple[Story, ChoiceQuestion]


def names_others(options: Sequence[str], question: str = "") -> bool:
    """Tells whether an option would mean something else in another order."""
    return any(map(NAMES_OTHERS.search, options)) or bool(GIVES_LETTERS.search(question))


def depends_on_others(options: Sequence[str], question: str = "") -> bool:
    """Tells whether an option would mean something else beside other options."""
    return names_others(options, question) or any(map(_COUNTS_OTHERS.fullmatch, options))
