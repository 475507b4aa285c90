"""What the search and the training store. Later stages and reports read only these.

The most numerous records are msgspec structs, which are several times quicker to make than dataclasses.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

import msgspec

from explore.core.difficulty import Observation
from explore.core.errors import DataError
from explore.models.protocol import Basis, Score
from explore.questions.composing import Reference
from explore.questions.question import Distractor, Kind
from explore.stories.story import State, Story

Purpose = Literal["ordinary", "unsearched", "probe", "score", "confirm"]
Exclusion = Literal["trained_on", "unconfirmed"]
# Stands for a choice where a chat model named no option.
NO_ANSWER = -1


class Option(msgspec.Struct, frozen=True):
    """`p` is the target's probability of it, averaged over the item's fresh orders."""

    text: str
    kind: Kind | Literal["answer", "alternative", "old_answer"]
    p: float


class QueryRecord(msgspec.Struct, frozen=True):
    """One prompt spent on an item's question. `number` is its place among the story's prompts."""

    number: int
    purpose: Purpose
    option_count: int
    p_correct: float
    choice: str


@dataclass(frozen=True)
class Item:
    """A question with its options, measured on orders that played no part in choosing it.

    `choices` holds the index of the option that the target put first on each such order, and
    `letters` the place where that option stood.
    `p_search` is the estimate that the item was chosen by, which selection makes too low.
    `spares` are distractors that were left out, the strongest first where they were measured.
    `leads` say how far the item, as it was kept, favours each shortcut; see `questions/choices.py`.
    A composed question finds its scenario by a `reference`, and has the id of the one that gives the number.
    An item of `explore worlds` has the `order` of its belief, and whether it needs theory of mind.
    """

    id: str
    type: str
    state: State | Literal["knowledge", "fact", "other"]
    scenario: int | None
    question: str
    options: tuple[Option, ...]
    answer: int
    choices: tuple[int, ...]
    p_search: float | None = None
    steps: tuple[QueryRecord, ...] = ()
    spares: tuple[Distractor, ...] = ()
    letters: tuple[int, ...] = ()
    order: int | None = None
    needs_tom: bool | None = None
    leads: tuple[float, ...] = ()
    reference: Reference | None = None

    def measured(self, seen: Sequence[tuple[Sequence[int], Score]]) -> "Item":
        """A copy with the target's view of it. Each score comes with the order that its options had."""
        options = tuple(
            msgspec.structs.replace(option, p=fmean(score.p(order.index(at)) for order, score in seen))
            for at, option in enumerate(self.options)
        )
        choices = tuple(NO_ANSWER if score.answer is None else order[score.answer] for order, score in seen)
        letters = tuple(NO_ANSWER if score.answer is None else score.answer for _, score in seen)
        return replace(self, options=options, choices=choices, letters=letters, p_search=None)

    def corrected(self, answer: int) -> "Item":
        """A copy with another key, and with none of the figures that were measured against the old one."""
        options = [msgspec.structs.replace(option, p=0.0) for option in self.options]
        options[self.answer] = msgspec.structs.replace(options[self.answer], kind="old_answer")
        options[answer] = msgspec.structs.replace(options[answer], kind="answer")
        unmeasured = replace(self, choices=(), letters=(), steps=(), leads=(), p_search=None)
        return replace(unmeasured, options=tuple(options), answer=answer)

    def groups(self, story: Story) -> tuple[str, ...]:
        """What it is reported under: its table's own groups, or else its type."""
        return story.groups_of(self.id) or (self.type,)

    @property
    def version(self) -> str:
        """A hash of the question and options. Its first letter keeps spreadsheets from reading a number."""
        return "v" + hashlib.sha256(msgspec.json.encode([self.question, self.texts])).hexdigest()[:8]

    @property
    def is_measured(self) -> bool:
        """An item that is not measured has no probabilities and no accuracy."""
        return bool(self.choices)

    @property
    def p_correct(self) -> float:
        return self.options[self.answer].p

    @property
    def chance(self) -> float:
        return 1 / len(self.options)

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(option.text for option in self.options)

    @property
    def accuracy(self) -> float:
        return self.choices.count(self.answer) / len(self.choices)


@dataclass(frozen=True)
class Paraphrase:
    """A built story in other words, with its kept questions by their ids.

    Those that have new `rationales` are asked of the `counterfactual` instead, with the same answer.
    """

    text: str
    questions: dict[str, str]
    counterfactual: str = ""
    rationales: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Spread:
    """The sum of squares of a story's estimates for one kind of effect, and their degrees of freedom."""

    squares: float
    freedom: float


@dataclass(frozen=True)
class StoryResult:
    """`unsearched` items are the baseline: they come from the same pools as the `kept`, under the same
    quotas, and no reply chose them. `ordinary` items are random ones in the published style.

    In `explore worlds` the baseline is about an `ordinary_story`, and `script` has the setting and the
    actions. `inexact` counts the prompts whose scores are not exact. The target may have been `trained_on`
    the story. It `is_unconfirmed` if its items were scored by the very replies that chose them. From what was
    `observed`, later stories learn which steps fool it, and from the `spreads`, what else sways it.

    `edge` items are for training alone. They are not measured, so their probabilities are estimates.
    """

    story: Story
    kept: tuple[Item, ...]
    ordinary: tuple[Item, ...]
    prompts: int
    tokens: int
    letter_mass: float | None
    ordinary_story: Story | None = None
    script: dict[str, Any] | None = None
    inexact: dict[Basis, int] = field(default_factory=dict)
    paraphrase: Paraphrase | None = None
    unsearched: tuple[Item, ...] = ()
    trained_on: bool = False
    observed: tuple[Observation, ...] = ()
    spreads: dict[str, Spread] = field(default_factory=dict)
    is_unconfirmed: bool = False
    edge: tuple[Item, ...] = ()
    target_is_tuned: bool = False

    @property
    def is_searched(self) -> bool:
        """Whether the target's replies chose the items, as they do not under the strategy `random`."""
        return any(item.p_search is not None for item in self.kept)

    @property
    def exclusion(self) -> Exclusion | None:
        """The reason why no hardness figure counts this story, if there is one."""
        if self.trained_on:
            return "trained_on"
        return "unconfirmed" if self.is_unconfirmed else None

    def unsearched_beside(self, measured: Sequence[Item]) -> list[Item]:
        """Each kept item has an unsearched partner, which leaves with it if it is rejected or corrected."""
        standing = {item.id for item in measured}
        gone = {place for place, item in enumerate(self.kept) if item.id not in standing}
        return [item for place, item in enumerate(self.unsearched) if place not in gone]

    def ordinary_beside(self, measured: Sequence[Item]) -> Sequence[Item]:
        """A table has the same questions on both sides, so one that is rejected or corrected leaves both."""
        if not self.story.given:
            return self.ordinary
        gone = {item.id for item in self.kept} - {item.id for item in measured}
        return [item for item in self.ordinary if item.id not in gone]


@dataclass(frozen=True)
class Prose:
    """A story step by step. `retold` marks the judge's steps, and `items` are measured on this text."""

    story: str
    steps: tuple[str, ...]
    retold: tuple[bool, ...]
    items: tuple[Item, ...]

    @property
    def text(self) -> str:
        return " ".join(self.steps)


@dataclass(frozen=True)
class Skip:
    file: str
    field: str
    cause: str

    @classmethod
    def of(cls, error: DataError) -> "Skip":
        return cls(error.file, error.field, error.cause)


@dataclass(frozen=True)
class StageStatus:
    """`seconds` adds up every start of the stage that ended in an orderly way."""

    finished: bool = False
    seconds: float = 0.0
    skipped: tuple[Skip, ...] = ()
