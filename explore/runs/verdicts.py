"""What the judge stores. Later stages and reports read only these."""

from dataclasses import dataclass, field
from typing import Literal

from explore.core.stats import ClusteredMean, Estimate, newcombe
from explore.questions.question import Parts
from explore.runs.records import Item, StoryResult

Status = Literal["verified", "adjudicated", "unverified", "rejected", "proved"]
Cause = Literal["unsupported", "second_right", "unreadable"]
RationaleFault = Literal[
    "cut_off", "no_citation", "false_quote", "mentions_sketch", "names_option", "misleads"
]
GateItemKind = Literal["wrong_key", "second_right", "control"]
FAULTS: tuple[GateItemKind, ...] = ("wrong_key", "second_right")

# With fewer stories an interval by story is too wide for any judge to pass.
FEWEST_GATE_STORIES = 5


@dataclass(frozen=True)
class Verdict:
    """`item` is as it stands after any repair. `barred` are the distractors that were ruled right."""

    item: Item
    status: Status
    cause: Cause | None = None
    reasons: str = ""
    barred: tuple[str, ...] = ()
    repairs: int = 0
    rationale: str | None = None
    rationale_fault: RationaleFault | None = None

    @property
    def accepted(self) -> bool:
        return self.status != "rejected"


@dataclass(frozen=True)
class Usage:
    """The judge's calls and tokens. `unreadable` counts the replies that were cut off or malformed."""

    calls: int = 0
    tokens: int = 0
    unreadable: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.calls + other.calls, self.tokens + other.tokens, self.unreadable + other.unreadable)


@dataclass(frozen=True)
class Judgement:
    """One story's verdicts. `written` holds the judge's own distractors, by question id.

    `rationales` are those of published-style questions.
    """

    story: str
    verdicts: tuple[Verdict, ...]
    written: dict[str, tuple[Parts, ...]] = field(default_factory=dict)
    usage: Usage = Usage()
    rationales: dict[str, str] = field(default_factory=dict)


def unjudged(result: StoryResult) -> Judgement:
    """With no judge, the sketch's answers stand."""
    return Judgement(result.story.id, tuple(Verdict(item, "unverified") for item in result.kept))


@dataclass(frozen=True)
class GateItemResult:
    """`right` says that a fault was caught, or that a control was passed."""

    story: str
    question: str
    kind: GateItemKind
    right: bool


@dataclass(frozen=True)
class Gate:
    """How the judge did on planted faults and sound controls."""

    plants: tuple[GateItemResult, ...] = ()
    usage: Usage = Usage()

    @property
    def by_story(self) -> bool:
        return len({plant.story for plant in self.plants}) >= FEWEST_GATE_STORIES

    @property
    def passed(self) -> bool:
        return self.can_tell(*FAULTS)

    def can_tell(self, *faults: GateItemKind) -> bool:
        balanced = self.balanced_accuracy(*faults)
        return balanced is not None and balanced.interval is not None and balanced.interval[0] > 0.5

    def share(self, *kinds: GateItemKind) -> Estimate | None:
        by_story = self.by_story
        right = ClusteredMean(
            (plant.story if by_story else str(at), plant.right)
            for at, plant in enumerate(self.plants)
            if plant.kind in kinds
        )
        return right.share() if right else None

    def balanced_accuracy(self, *faults: GateItemKind) -> Estimate | None:
        """The mean of two shares, with Newcombe's way of combining their intervals."""
        caught, passed = self.share(*faults or FAULTS), self.share("control")
        if caught is None or passed is None:
            return None
        mean, interval = _halfway(caught.mean, passed.mean), None
        if caught.interval and passed.interval:
            interval = newcombe(_halfway, caught, passed)
        return Estimate(mean, interval, len(self.plants), len({plant.story for plant in self.plants}))


def _halfway(one: float, other: float) -> float:
    return (one + other) / 2
