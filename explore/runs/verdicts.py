"""What the judge stores. Later stages and reports read only these."""

from dataclasses import dataclass, field
from functools import cached_property
from operator import add
from typing import Literal

from explore.core.stats import ClusteredMean, Estimate, newcombe_interval
from explore.questions.question import Parts
from explore.runs.records import Item, StoryResult

Status = Literal["verified", "adjudicated", "unverified", "rejected", "proved", "reviewed", "corrected"]
Cause = Literal["unsupported", "second_right", "bad_anchor", "unreadable", "reviewer"]
RationaleFault = Literal[
    "cut_off",
    "no_citation",
    "false_quote",
    "mentions_sketch",
    "names_option",
    "no_scenario",
    "no_states",
    "misleads",
]
GateItemKind = Literal["wrong_key", "second_right", "control"]
FAULTS: tuple[GateItemKind, ...] = ("wrong_key", "second_right")
# The gate tests the judge on these as it does on a type of question.
STATE_ANCHOR = "state_anchor"

# With fewer stories an interval by story is too wide for any judge to pass.
FEWEST_GATE_STORIES = 5
# Raise it whenever the same replies would give other thresholds, or another outcome of the gate.
GATE_METHOD = 2


@dataclass(frozen=True)
class Verdict:
    """`item` is as it stands after any repair. `barred` are the distractors that were ruled right.

    `confidence` is the judge's that the item is sound, and `passages` are the lines that support its key.
    `anchor_failed` and `key_failed` keep the judge's finding when a reviewer changes the `cause`.
    """

    item: Item
    status: Status
    cause: Cause | None = None
    reasons: str = ""
    barred: tuple[str, ...] = ()
    repairs: int = 0
    rationale: str | None = None
    rationale_fault: RationaleFault | None = None
    confidence: float | None = None
    passages: tuple[str, ...] = ()
    anchor_failed: bool = False
    key_failed: bool = False

    @property
    def accepted(self) -> bool:
        return self.status != "rejected"

    @property
    def is_verified(self) -> bool:
        """Whether a judge that passed its gate, a reviewer or a tracker has upheld the item."""
        return self.status not in ("rejected", "unverified")

    @property
    def is_reviewed(self) -> bool:
        return self.status in ("reviewed", "corrected") or self.cause == "reviewer"

    @property
    def explanation(self) -> str:
        sure = "" if self.confidence is None else f"Confidence that it is sound: {self.confidence:.0%}."
        said = f"{sure} {self.reasons}".strip()
        return f"The judge had said: {said}" if self.is_reviewed and said else said

    @property
    def denies_sketch(self) -> bool:
        """Whether the sketch's answer is not to be used, with these options or any others.

        A reviewer who rejects a composed item may be rejecting only its reference.
        """
        if self.cause == "reviewer":
            return self.key_failed or not self.item.reference
        return self.cause == "unsupported" or (self.status == "corrected" and not self.anchor_failed)

    @property
    def denies_anchor(self) -> bool:
        """A reviewer gives no reason, so the fault may lie in the anchor as well as in the answer."""
        return self.cause in ("bad_anchor", "reviewer") or self.status == "corrected"


@dataclass(frozen=True)
class PublishedVerdict:
    """A verdict on a published-style question. Training leaves out `barred`, or all if unsupported."""

    id: str
    type: str
    is_unsupported: bool
    barred: tuple[str, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Usage:
    """What the judge was asked, repeats included. `unreadable` counts cut off or malformed replies."""

    calls: int = 0
    tokens: int = 0
    unreadable: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, vars(self).values(), vars(other).values()))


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
    published: tuple[PublishedVerdict, ...] = ()


def unjudged(result: StoryResult) -> Judgement:
    """With no judge, the sketch's answers stand."""
    return Judgement(result.story.id, tuple(Verdict(item, "unverified") for item in result.kept))


@dataclass(frozen=True)
class GateItemResult:
    """`right` says that a fault was caught, or that a control was passed. Its `type` may be unknown."""

    story: str
    question: str
    kind: GateItemKind
    right: bool
    type: str | None = None


@dataclass(frozen=True)
class Thresholds:
    """The least support that a key needs, and the most that a distractor may have."""

    key: float
    distractor: float


@dataclass(frozen=True)
class Calibration:
    """`thresholds` are by type. An item within `band` of one is doubtful. `slope` scales that distance to
    the log-odds of its confidence."""

    thresholds: dict[str, Thresholds] = field(default_factory=dict)
    band: float = 0.0
    slope: float = 1.0


@dataclass(frozen=True)
class Gate:
    """How the judge did on planted faults and sound controls. Any gate is held to today's test.

    `method` is the one that its run's verdicts were given under. Method 1 had no limit on false alarms.
    """

    plants: tuple[GateItemResult, ...] = ()
    usage: Usage = Usage()
    calibration: Calibration = field(default_factory=Calibration)
    method: int = 1

    @cached_property
    def by_type(self) -> dict[str, "Gate"]:
        types = dict.fromkeys(plant.type for plant in self.plants if plant.type)
        return {name: Gate(tuple(plant for plant in self.plants if plant.type == name)) for name in types}

    def trusts(self, question_type: str) -> bool:
        """It must pass as a whole too, since one type in five may pass by luck."""
        return self._catches(question_type) and self.passed and self.by_type.get(question_type, self).passed

    def _catches(self, question_type: str) -> bool:
        """Whether it passes the test without its limit on false alarms."""
        if not self.by_type:
            return self.beats_chance
        if not self.beats_chance or (own := self.by_type.get(question_type)) is None:
            return False
        return own.beats_chance and all(
            caught.mean >= 0.5 for fault in FAULTS if (caught := own.share(fault))
        )

    @property
    def is_outdated(self) -> bool:
        """Whether an earlier method let this judge rule on items that today's test keeps from it."""
        types = self.by_type or [""]
        return self.method == 1 and any(self._catches(name) and not self.trusts(name) for name in types)

    @property
    def by_story(self) -> bool:
        return len({plant.story for plant in self.plants}) >= FEWEST_GATE_STORIES

    @cached_property
    def passed(self) -> bool:
        return self.beats_chance and self.spares_sound_items

    @cached_property
    def beats_chance(self) -> bool:
        return self.can_tell(*FAULTS)

    @property
    def false_alarms(self) -> tuple[int, int]:
        """The controls that the judge ruled against, and the number of controls."""
        passed = [plant.right for plant in self.plants if plant.kind == "control"]
        return passed.count(False), len(passed)

    @property
    def spares_sound_items(self) -> bool:
        """This goes by Laplace's estimate, since a bad judge often passes three controls in four by luck."""
        alarms, controls = self.false_alarms
        return 3 * (alarms + 1) < controls + 2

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
            interval = newcombe_interval(_halfway, caught, passed)
        return Estimate(mean, interval, len(self.plants), len({plant.story for plant in self.plants}))


def _halfway(one: float, other: float) -> float:
    return (one + other) / 2
