"""The parts of an audit that need a model: the target without the story, and a second model with it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from explore.audit.exhibits import Exhibit, by_type
from explore.audit.solvers import Attempt, attempt
from explore.crews.worker import Worker, open_searched
from explore.models.loading import open_model, settled
from explore.progress import Progress
from explore.prompts import prompt_style
from explore.rounds.quiz import Problem, mark
from explore.runs.naming import default_path, first_free
from explore.runs.run import AUDIT, Run
from explore.settings import ModelSettings, Settings
from explore.stats import Estimate, Tally

WITHHELD = "target, story withheld"

Marked = Sequence[tuple[Exhibit, float]]


@dataclass(frozen=True)
class Sitter:
    """A model, and the folder for its replies. With `searched`, only that run's target is accepted."""

    settings: ModelSettings
    folder: Path
    searched: Run | None = None
    keep_scoring: bool = False

    async def marks(self, exhibits: Sequence[Exhibit], progress: Progress) -> tuple[str, list[bool]]:
        """The model's name, and whether it is right on each."""
        target = self.settings if self.searched else await settled(self.settings, self.keep_scoring)
        settings = Settings(target=target)
        fixed = {"system_prompt": target.system_prompt, "wording": prompt_style(target.scoring)}
        problems = [Problem(each.story, each.prompt, each.answer) for each in exhibits]
        async with open_searched(self.searched, settings) if self.searched else open_model(target) as model:
            run = first_free(self.folder / default_path(AUDIT, target, {}).name, AUDIT, model.identity)
            with run.locked():
                run.begin(AUDIT, target.model_dump(mode="json"), fixed, model.identity)
                return model.identity.name, await mark(problems, Worker([model], settings, progress), run)


@dataclass(frozen=True)
class Gap:
    """One model on ordinary and on hard items. `change` is the second accuracy less the first."""

    model: str
    ordinary: Estimate
    hard: Estimate
    change: Estimate


@dataclass(frozen=True)
class Transfer:
    """`carried` is the second model's loss as a share of the target's.

    It is None unless the target has a clear loss, and the second model some skill to lose. `chances` are
    those of the ordinary and the hard items.
    """

    target: Gap
    second: Gap
    carried: Estimate | None
    chances: tuple[float, float]


async def without_story(exhibits: Sequence[Exhibit], target: Sitter, progress: Progress) -> list[Attempt]:
    blind = [replace(each, prompt=replace(each.prompt, context="")) for each in exhibits]
    _, marks = await target.marks(blind, progress)
    right = dict(zip(exhibits, marks, strict=True))
    return [
        attempt(kind, WITHHELD, group, [right[each] for each in group])
        for kind, group in by_type(exhibits).items()
    ]


async def carried_over(ordinary: Marked, hard: Marked, second: Sitter, progress: Progress) -> Transfer:
    """`ordinary` and `hard` come with the target's marks."""
    exhibits = sorted({each: None for each, _ in (*ordinary, *hard)}, key=lambda each: each.story)
    other, marks = await second.marks(exhibits, progress)
    right = dict(zip(exhibits, marks, strict=True))
    first = [Tally((each.story, value) for each, value in group) for group in (hard, ordinary)]
    then = [Tally((each.story, right[each]) for each, _ in group) for group in (hard, ordinary)]
    easy, tough = (fmean(1 / len(each.options) for each, _ in group) for group in (ordinary, hard))
    target, second_gap = _gap("the target", *first), _gap(other, *then)
    is_telling = target.change.is_below(0) and second_gap.ordinary.is_above(easy)
    carried = Tally.jointly(_carried, *first, *then) if is_telling else None
    return Transfer(target, second_gap, carried, (easy, tough))


def _gap(name: str, hard: Tally, ordinary: Tally) -> Gap:
    change = Tally.jointly(operator.sub, hard, ordinary).within(-1, 1)
    return Gap(name, ordinary.share(), hard.share(), change)


def _carried(hard: float, ordinary: float, second_hard: float, second_ordinary: float) -> float:
    return (second_ordinary - second_hard) / max(1e-9, ordinary - hard)
