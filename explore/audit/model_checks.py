"""The parts of an audit that need a model: the target without the story, and a second model with it."""

import logging
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from explore.audit.items import AuditItem, by_type
from explore.audit.solvers import SolverResult, solver_result
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.core.stats import ClusteredMean, Estimate
from explore.infer.scoring import evaluate
from explore.models.backends import open_model, resolve_model
from explore.models.identity import read_trained_stories
from explore.prompts.render import Prompt, prompt_style
from explore.questions.composing import reword_question
from explore.runner.pool import Worker, open_searched
from explore.runner.resume import default_path
from explore.runner.stage import StageSpec, open_stage
from explore.runs.records import search_effect
from explore.runs.run import AUDIT, Run
from explore.settings.schema import ModelSettings, Settings
from explore.stories.story import ChoiceQuestion, Story

log = logging.getLogger(__name__)

WITHHELD = "target, story withheld"

ScoredItems = Sequence[tuple[AuditItem, float]]


@dataclass(frozen=True)
class AuditModel:
    """A model, and the folder for its replies. With `searched`, only that run's target is accepted."""

    settings: ModelSettings
    folder: Path
    searched: Run | None = None
    keep_scoring: bool = False

    async def unseen(self, items: Iterable[AuditItem]) -> list[AuditItem]:
        """Those whose stories the model was not trained on. A world and its baseline go together."""
        trained, listed = read_trained_stories(await self._settled()), list(items)
        if seen := {item.story for item in listed if item.story_hash in trained}:
            if all(item.story in seen for item in listed):
                raise ExploreError(
                    f"{self.settings.model} was trained on all of these stories, so they cannot test it. "
                    "Use a run or a folder of other stories."
                )
            log.info(
                "%s was trained on %d of the stories, so they are left out.", self.settings.model, len(seen)
            )
        return [item for item in listed if item.story not in seen]

    async def _settled(self) -> ModelSettings:
        return self.settings if self.searched else await resolve_model(self.settings, self.keep_scoring)

    async def marks(self, items: Sequence[AuditItem], progress: Progress) -> tuple[str, list[bool]]:
        """The model's name, and whether it is right on each."""
        target = await self._settled()
        prefix = self.folder / default_path(AUDIT, target, {}).name
        fixed = {"system_prompt": target.system_prompt, "wording": prompt_style(target.scoring)}
        spec = StageSpec(AUDIT, fixed, recorded=target.model_dump(mode="json"), keeps_status=False)
        async with open_stage(prefix, spec, self._open, Settings(target=target), progress) as stage:
            asked = [
                (
                    Story.of_text(item.story, item.prompt.context),
                    ChoiceQuestion(item.id, item.prompt.question, item.options, item.answer),
                )
                for item in items
            ]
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
    """One model on unsearched and on hard items. `change` leaves out the difference in chance."""

    model: str
    unsearched: Estimate
    hard: Estimate
    change: Estimate


@dataclass(frozen=True)
class CarryOver:
    """`carried` is the second model's loss as a share of the target's.

    It is None unless the target has a clear loss, and the second model some skill to lose. `chances` are
    those of the unsearched and the hard items.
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


async def missed_in_another_form(
    items: Sequence[AuditItem], target: AuditModel, progress: Progress
) -> list[AuditItem]:
    """Asks in another wording and order, so that the items' own form is left to measure them on."""
    _, marks = await target.marks(list(map(_in_another_form, items)), progress)
    return [item for item, is_right in zip(items, marks, strict=True) if not is_right]


def _in_another_form(item: AuditItem) -> AuditItem:
    order = shuffled(range(len(item.options)), stream(0, item.story, item.id, "another form"))
    options = tuple(item.options[at] for at in order)
    prompt = Prompt(item.prompt.context, reword_question(item.prompt.question), options)
    return replace(item, prompt=prompt, answer=order.index(item.answer))


async def marks_by_item(
    items: ScoredItems, model: AuditModel, progress: Progress
) -> tuple[str, dict[AuditItem, bool]]:
    """With the model's name. Each story is read once."""
    asked = sorted({each: None for each, _ in items}, key=lambda each: each.story)
    name, marks = await model.marks(asked, progress)
    return name, dict(zip(asked, marks, strict=True))


def carry_over_to(
    other: str, right: Mapping[AuditItem, bool], unsearched: ScoredItems, hard: ScoredItems
) -> CarryOver:
    """`unsearched` and `hard` come with the target's marks, and `right` has the other model's."""
    first = [ClusteredMean((each.story, value) for each, value in group) for group in (hard, unsearched)]
    then = [ClusteredMean((each.story, right[each]) for each, _ in group) for group in (hard, unsearched)]
    easy, tough = (fmean(1 / len(each.options) for each, _ in group) for group in (unsearched, hard))
    target, second_gap = _gap("the target", tough - easy, *first), _gap(other, tough - easy, *then)
    is_telling = target.change.is_below(0) and second_gap.unsearched.is_above(easy)
    carried = (
        ClusteredMean.jointly(partial(_carried, (tough, easy, tough, easy)), *first, *then)
        if is_telling
        else None
    )
    return CarryOver(target, second_gap, carried, (easy, tough))


def _gap(name: str, in_chance: float, hard: ClusteredMean, unsearched: ClusteredMean) -> Gap:
    return Gap(name, unsearched.share(), hard.share(), search_effect(hard, unsearched, in_chance))


def _carried(chances: Sequence[float], *accuracies: float) -> float:
    """The sets differ in chance, so each accuracy is scaled to run from 0 at chance to 1."""
    hard, unsearched, second_hard, second_unsearched = (
        (accuracy - chance) / (1 - chance) for accuracy, chance in zip(accuracies, chances, strict=True)
    )
    return (second_unsearched - second_hard) / max(1e-9, unsearched - hard)
