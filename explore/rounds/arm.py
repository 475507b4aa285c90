"""Names the models of a game, and says how each kind's settings differ."""

from dataclasses import dataclass
from string import digits
from typing import Literal, cast

from explore.settings.schema import PROMPTS_PER_KEPT_ITEM, Settings

ArmKind = Literal["round", "plain", "control", "sft", "final", "stretch", "average"]
CLOSING: tuple[ArmKind, ...] = ("stretch", "average")
# The arms whose names have no number.
_UNNUMBERED: dict[ArmKind, int] = {"sft": 0, "control": 1}
# A stretch draws other option orders than any round has.
_STRETCH_SEEDS = 1000


@dataclass(frozen=True)
class Arm:
    """One model of a game; see `schedule.py`.

    A round has two baselines: `plain` trains on published-style questions, and `control` on unsearched items.
    `sft` is plain SFT on all stories, and `final` is the training that follows the last round. The closing
    arms, `stretch` and `average`, belong to no round, and `round` only numbers them.
    """

    round: int
    kind: ArmKind = "round"

    @classmethod
    def of(cls, label: int | str) -> "Arm":
        if isinstance(label, int):
            return cls(label)
        kind = cast(ArmKind, label.rstrip(digits))
        return cls(int(label.removeprefix(kind) or _UNNUMBERED[kind]), kind)

    @property
    def name(self) -> str:
        """The name of its folder."""
        return self.kind if _UNNUMBERED.get(self.kind) == self.round else f"{self.kind}{self.round}"

    @property
    def label(self) -> int | str:
        """The name that records and reports give it."""
        return self.round if self.kind == "round" else self.name

    @property
    def is_baseline(self) -> bool:
        return self.kind in ("plain", "control")

    @property
    def is_closing(self) -> bool:
        return self.kind in CLOSING

    @property
    def takes_all_stories(self) -> bool:
        """Whether it trains on the whole game's stories, and not on a round's."""
        return self.kind in ("sft", "final", *CLOSING)

    @property
    def finds_items(self) -> bool:
        return self.round > 0 and self.kind in ("round", "control")

    def adapt(self, settings: Settings) -> Settings:
        """Each round draws afresh. A control differs from its round only in not searching."""
        rounds_before = self.round if self.takes_all_stories else self.round - 1
        settings = settings.replace(seed=settings.seed + rounds_before)
        if self.kind == "stretch":
            settings = settings.replace(seed=settings.seed + _STRETCH_SEEDS)
            return settings.replace_in("train", arguments=settings.train.arguments | {"num_train_epochs": 1})
        if self.kind != "control":
            return settings
        kept, budget = settings.search.kept, PROMPTS_PER_KEPT_ITEM * settings.search.kept
        settings = settings.replace_in("search", strategy="random", keep=kept, budget=budget)
        return settings.replace_in("worlds", strategy="random")


UNTOUCHED, SFT = Arm(0), Arm(0, "sft")
