"""The checks that need a model: the target without the story, and other models beside the target."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from explore.audit.items import AuditItem, ItemAccuracies, TargetMarks, draw_sample, group_by_type, read_run
from explore.audit.solvers import SolverResult, rate_solver
from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.core.stats import ClusteredMean, Estimate, search_effect
from explore.infer.scoring import evaluate
from explore.models.backends import open_model, resolve_model
from explore.models.identity import read_trained_stories
from explore.prompts.render import Prompt, prompt_style
from explore.questions.composing import reword_question
from explore.runner.pool import Worker, open_searched
from explore.runner.stage import StageSpec, default_path, open_stage
from explore.runs.run import AUDIT, Run
from explore.settings.schema import ModelSettings, Settings
from explore.stories.story import ChoiceQuestion, Story

log = logging.getLogger(__name__)

_TARGET = "the target"

ScoredItems = Sequence[tuple[AuditItem, float]]


@dataclass(frozen=True)
class AuditModel:
    """A model, and the folder for its replies. With `searched`, only that run's target is accepted."""

    settings: ModelSettings
    folder: Path
    searched: Run | None = None
    keep_scoring: bool = False

    @classmethod
    def from_name(cls, name: str, scoring: str | None, folder: Path) -> "AuditModel":
        settings = load_settings(None, {"target.model": name, "target.scoring": scoring})
        return cls(settings.target, folder, keep_scoring=bool(scoring))

    async def drop_seen(self, items: Sequence[AuditItem]) -> list[AuditItem]:
        """Leaves out the stories that the model was trained on. A world and its baseline go together."""
        name, trained = self.settings.model, read_trained_stories(await self._resolve())
        if seen := {item.story for item in items if item.story_hash in trained}:
            if all(item.story in seen for item in items):
                raise ExploreError(
                    f"{name} was trained on all of these stories, so they cannot test it. "
                    "Use a run or a folder of other stories."
                )
            log.info("%s was trained on %d of the stories, so they are left out.", name, len(seen))
        return [item for item in items if item.story not in seen]

    async def ask(self, items: Sequence[AuditItem], progress: Progress) -> tuple[str, list[bool]]:
        """Returns the model's name, and whether it is right on each item."""
        target = await self._resolve()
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

    async def _resolve(self) -> ModelSettings:
        return self.settings if self.searched else await resolve_model(self.settings, self.keep_scoring)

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


@dataclass(frozen=True)
class Compared:
    """`marks` are on the kept items. The target has no `carry_over`."""

    name: str
    marks: ItemAccuracies
    carry_over: CarryOver | None = None


async def ask_without_story(
    items: Sequence[AuditItem], target: AuditModel, progress: Progress
) -> tuple[SolverResult, ...]:
    _, marks = await target.ask([item.without_story() for item in items], progress)
    right = dict(zip(items, marks, strict=True))
    return tuple(
        rate_solver(kind, "target, story withheld", group, [right[item] for item in group])
        for kind, group in group_by_type(items).items()
    )


def read_marks_by_group(run: Run) -> TargetMarks:
    """A table's items all have one type, so their first group takes its place."""
    _, marks = read_run(run)
    if not marks.kept:
        raise ExploreError(
            f"The target has no score that counts on any item of {run.path}. `explore report` says why."
        )
    if not run.kind.has_own_questions:
        return marks
    stories = {result.story.id: result.story for result in run.results.values()}
    kept, unsearched = (
        {replace(item, type=stories[item.story].groups_of(item.id)[0]): mark for item, mark in part.items()}
        for part in marks
    )
    return TargetMarks(kept, unsearched)


async def compare_models(
    marks: TargetMarks, models: Sequence[AuditModel], sample: int, seed: int, progress: Progress
) -> list[Compared]:
    """Asks `sample` items of each type, but none of a story that any of the models was trained on."""
    unseen = [*marks.kept, *marks.unsearched]
    for model in models:
        unseen = await model.drop_seen(unseen)
    stories = {item.story for item in unseen}

    def draw(part: ItemAccuracies) -> ScoredItems:
        items = [item for item in part if item.story in stories]
        return [(item, part[item]) for item in draw_sample(items, sample, seed)]

    return await _ask_others(models, draw(marks.unsearched), draw(marks.kept), progress)


async def compare_in_folder(
    items: Sequence[AuditItem], target: AuditModel, second: AuditModel, seed: int, progress: Progress
) -> list[Compared]:
    """The hard items are those that the target misses, and the baseline is a like sample."""
    items = await second.drop_seen(await target.drop_seen(items))
    # They are chosen in another wording and order, so that their own form is left to measure them on.
    _, reworded = await target.ask(list(map(_reword_item, items)), progress)
    missed = [item for item, is_right in zip(items, reworded, strict=True) if not is_right]
    _, right = await target.ask(items, progress)
    marks = dict(zip(items, map(float, right), strict=True))
    unsearched = [(item, marks[item]) for item in _draw_matching(missed, items, seed)]
    return await _ask_others([second], unsearched, [(item, marks[item]) for item in missed], progress)


def measure_carry_over(
    other: str, right: Mapping[AuditItem, bool], unsearched: ScoredItems, hard: ScoredItems
) -> CarryOver:
    """`unsearched` and `hard` come with the target's marks, and `right` has the other model's."""
    first = [ClusteredMean((item.story, mark) for item, mark in group) for group in (hard, unsearched)]
    then = [ClusteredMean((item.story, right[item]) for item, _ in group) for group in (hard, unsearched)]
    easy, tough = (fmean(item.chance for item, _ in group) for group in (unsearched, hard))
    target, second = (
        Gap(name, on_unsearched.share(), on_hard.share(), search_effect(on_hard, on_unsearched, tough - easy))
        for name, (on_hard, on_unsearched) in ((_TARGET, first), (other, then))
    )
    carried = None
    if target.change.is_below(0) and second.unsearched.is_above(easy):
        carried = ClusteredMean.jointly(partial(_divide_losses, (tough, easy, tough, easy)), *first, *then)
    return CarryOver(target, second, carried, (easy, tough))


async def _ask_others(
    models: Sequence[AuditModel], unsearched: ScoredItems, hard: ScoredItems, progress: Progress
) -> list[Compared]:
    """The target comes first in the result. The items are asked by story, so that each is read once."""
    compared = [Compared(_TARGET, dict(hard))]
    if not hard:
        log.warning("No hard item is left to ask about, so there is no hardness to carry over.")
        return compared
    asked = sorted(dict([*unsearched, *hard]), key=lambda item: item.story)
    for number, model in enumerate(models, 1):
        name, marks = await model.ask(asked, progress)
        name = f"{name} ({number})" if any(earlier.name == name for earlier in compared) else name
        right = dict(zip(asked, marks, strict=True))
        carry_over = measure_carry_over(name, right, unsearched, hard) if unsearched else None
        compared.append(Compared(name, {item: float(right[item]) for item, _ in hard}, carry_over))
    return compared


def _draw_matching(chosen: Sequence[AuditItem], items: Sequence[AuditItem], seed: int) -> list[AuditItem]:
    """Draws as many as were chosen of each type and number of options, so that chance is the same."""
    rng, forms = stream(seed, "baseline"), defaultdict[tuple[str, int], list[AuditItem]](list)
    for item in shuffled(items, rng):
        forms[item.type, len(item.options)].append(item)
    return [forms[item.type, len(item.options)].pop() for item in chosen]


def _reword_item(item: AuditItem) -> AuditItem:
    order = shuffled(range(len(item.options)), stream(0, item.story, item.id, "another form"))
    options = tuple(item.options[at] for at in order)
    prompt = Prompt(item.prompt.context, reword_question(item.prompt.question), options)
    return replace(item, prompt=prompt, answer=order.index(item.answer))


def _divide_losses(chances: Sequence[float], *accuracies: float) -> float:
    """The sets differ in chance, so each accuracy is scaled to run from 0 at chance to 1."""
    hard, unsearched, second_hard, second_unsearched = (
        (accuracy - chance) / (1 - chance) for accuracy, chance in zip(accuracies, chances, strict=True)
    )
    return (second_unsearched - second_hard) / max(1e-9, unsearched - hard)
