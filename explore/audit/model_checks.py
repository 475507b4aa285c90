"""The parts of an audit that need a model: the target without the story, and a second model with it."""

import operator
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from explore.audit.items import AuditItem, by_type
from explore.audit.solvers import SolverResult, solver_result
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean, Estimate
from explore.infer.evaluate import EvalItem, evaluate
from explore.models.backends import open_model, settled
from explore.prompts.render import prompt_style
from explore.runner.stage import StageSpec, open_stage
from explore.runner.worker import Worker, open_searched
from explore.runs.default_paths import default_path
from explore.runs.run import AUDIT, Run
from explore.settings.schema import ModelSettings, Settings

WITHHELD = "target, story withheld"

ScoredItems = Sequence[tuple[AuditItem, float]]


@dataclass(frozen=True)
class AuditModel:
    """A model, and the folder for its replies. With `searched`, only that run's target is accepted."""

    settings: ModelSettings
    folder: Path
    searched: Run | None = None
    keep_scoring: bool = False

    async def marks(self, items: Sequence[AuditItem], progress: Progress) -> tuple[str, list[bool]]:
        """The model's name, and whether it is right on each."""
        target = self.settings if self.searched else await settled(self.settings, self.keep_scoring)
        prefix = self.folder / default_path(AUDIT, target, {}).name
        fixed = {"system_prompt": target.system_prompt, "wording": prompt_style(target.scoring)}
        spec = StageSpec(AUDIT, fixed, recorded=target.model_dump(mode="json"), keeps_status=False)
        async with open_stage(prefix, spec, self._open, Settings(target=target), progress) as stage:
            asked = [EvalItem(each.story, each.prompt, each.answer) for each in items]
            return stage.pool.identity.name, await evaluate(asked, stage.pool, stage.run, progress)

    @asynccontextmanager
    async def _open(self, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
        """A searched target takes its style from the search, and never from an earlier audit."""
        searched, own = self.searched, Settings(target=self.settings)
        opening = open_searched(searched, own) if searched else open_model(settings.target)
        async with opening as model:
            yield Worker([model], settings, progress)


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


async def without_story(
    items: Sequence[AuditItem], target: AuditModel, progress: Progress
) -> list[SolverResult]:
    blind = [replace(each, prompt=replace(each.prompt, context="")) for each in items]
    _, marks = await target.marks(blind, progress)
    right = dict(zip(items, marks, strict=True))
    return [
        solver_result(kind, WITHHELD, group, [right[each] for each in group])
        for kind, group in by_type(items).items()
    ]


async def marks_by_item(
    items: ScoredItems, model: AuditModel, progress: Progress
) -> tuple[str, dict[AuditItem, bool]]:
    """With the model's name. Each story is read once."""
    asked = sorted({each: None for each, _ in items}, key=lambda each: each.story)
    name, marks = await model.marks(asked, progress)
    return name, dict(zip(asked, marks, strict=True))


def transfer_to(
    other: str, right: Mapping[AuditItem, bool], ordinary: ScoredItems, hard: ScoredItems
) -> Transfer:
    """`ordinary` and `hard` come with the target's marks, and `right` has the other model's."""
    first = [ClusteredMean((each.story, value) for each, value in group) for group in (hard, ordinary)]
    then = [ClusteredMean((each.story, right[each]) for each, _ in group) for group in (hard, ordinary)]
    easy, tough = (fmean(1 / len(each.options) for each, _ in group) for group in (ordinary, hard))
    target, second_gap = _gap("the target", *first), _gap(other, *then)
    is_telling = target.change.is_below(0) and second_gap.ordinary.is_above(easy)
    carried = (
        ClusteredMean.jointly(partial(_carried, (tough, easy, tough, easy)), *first, *then)
        if is_telling
        else None
    )
    return Transfer(target, second_gap, carried, (easy, tough))


def _gap(name: str, hard: ClusteredMean, ordinary: ClusteredMean) -> Gap:
    change = ClusteredMean.jointly(operator.sub, hard, ordinary).within(-1, 1)
    return Gap(name, ordinary.share(), hard.share(), change)


def _carried(chances: Sequence[float], *accuracies: float) -> float:
    """Hard items have fewer options, so each accuracy counts as its share of the way from chance to 1."""
    hard, ordinary, second_hard, second_ordinary = (
        (accuracy - chance) / (1 - chance) for accuracy, chance in zip(accuracies, chances, strict=True)
    )
    return (second_ordinary - second_hard) / max(1e-9, ordinary - hard)
