"""Judges a run's kept items, resuming whatever is there."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from explore.errors import DataError, ExploreError, ModelError, PromptTooLongError
from explore.judge.asking import Judge
from explore.judge.plants import Plant, draw_plants
from explore.judge.repair import Repairer
from explore.judge.ruling import rule
from explore.judge.story import Hearing
from explore.models.identity import Identity
from explore.models.loading import open_model
from explore.models.protocol import Backend
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress, together, work_through
from explore.runs.run import Run, Stage
from explore.runs.verdicts import Gate, PlantResult, Usage, unjudged
from explore.seeds import stream
from explore.settings import NO_JUDGE, Settings
from explore.stories.corpus import nothing_usable, skip
from explore.stories.story import Story

log = logging.getLogger(__name__)

STAGE = "judge"
_NOBODY = Identity(NO_JUDGE, NO_JUDGE)
_FIXED = ("scoring", "system_prompt", "planted", "attempts", "repairs", "max_tokens", "rationales")


class GateError(ExploreError):
    """The judge did not do clearly better than chance on the planted items."""


@dataclass(frozen=True)
class Start:
    override_gate: bool = False
    afresh: bool = False


async def judge_run(run: Run, settings: Settings, start: Start, progress: Progress) -> None:
    if not run.status().finished:
        log.warning("The search has not finished. Judge again once it has, to cover the other stories.")
    story_ids = run.story_ids()[: settings.limit]
    if settings.judge.model in (None, NO_JUDGE):
        with _begun(run, settings, _NOBODY, start), run.working(STAGE):
            for story_id in story_ids:
                run.save_judgement(unjudged(run.result(story_id)))
        return
    async with open_model(settings.judge) as model, _target(run, settings) as target:
        judging = _Judging(run, settings, model, target, progress)
        with _begun(run, settings, model.identity, start), run.working(STAGE, judging.skipped):
            gate = run.gate() or await judging.try_judge()
            if gate.plants and not gate.passed and not start.override_gate:
                raise GateError(
                    "The judge is not clearly better than chance at telling planted faults from sound items. "
                    "Use a stronger --judge, or raise judge.planted if the interval is wide. --override-gate "
                    "goes on with this one, and marks what it accepts as unverified."
                )
            await judging.judge_all(story_ids, gate.passed)


@contextmanager
def _begun(run: Run, settings: Settings, judge: Identity, start: Start) -> Iterator[None]:
    fixed: dict[str, Any] = {"seed": settings.seed}
    fixed |= {f"judge.{name}": getattr(settings.judge, name) for name in (*_FIXED, "write_distractors")}
    with run.locked():
        before = run.manifest().stages.get(STAGE)
        differs = before is not None and (before.fixed != fixed or not before.model.matches(judge))
        # Trying another judge needs no flag while there is no verdict to lose.
        has_verdicts = before is not None and before.model != _NOBODY and bool(run.story_ids(STAGE))
        if start.afresh or (differs and not has_verdicts):
            run.set_aside(STAGE, keep_replies=before is not None and _is_same_judge(before, fixed, judge))
        run.begin(STAGE, settings.model_dump(mode="json"), fixed, judge)
        yield


def _is_same_judge(before: Stage, fixed: dict[str, Any], judge: Identity) -> bool:
    """A reply's key covers everything else that decides it."""
    names = ("judge.scoring", "judge.system_prompt")
    return before.model.matches(judge) and all(before.fixed[name] == fixed[name] for name in names)


@asynccontextmanager
async def _target(run: Run, settings: Settings) -> AsyncIterator[Backend | None]:
    """Opened at the start, so that a missing target stops the stage now and not at the first repair."""
    if not settings.judge.repairs:
        yield None
        return
    remedy = "Say where it is with --target, or set judge.repairs to 0 to reject such items instead."
    opened = False
    try:
        async with open_model(settings.target) as target:
            if not run.manifest().stages["search"].model.matches(target.identity):
                raise ModelError(f"{settings.target.model} has other weights, precision or backend.")
            opened = True
            yield target
    except ModelError as error:
        if opened:
            raise
        raise ModelError(
            f"Repaired items are scored by the model that was searched. {error} {remedy}"
        ) from None


@dataclass
class _Judging:
    run: Run
    settings: Settings
    model: Backend
    target: Backend | None
    progress: Progress
    skipped: list[DataError] = field(default_factory=list)

    async def try_judge(self) -> Gate:
        count, seed, ids = self.settings.judge.planted, self.settings.seed, self.run.story_ids()
        drawn = stream(seed, "plants").sample(ids, min(count, len(ids)))
        plants = draw_plants([self.run.result(story_id).story for story_id in drawn], count, seed)
        by_story: dict[str, list[Plant]] = defaultdict(list)
        for plant in plants:
            by_story[plant.story.id].append(plant)
        found: dict[str, Gate] = {}

        async def hear(story_id: str) -> None:
            found[story_id] = await self._try_on(by_story[story_id])

        self.progress.start(len(plants), 0, "planted items")
        await work_through(iter(by_story), hear, self.model.concurrency)
        results = tuple(result for story_id in by_story for result in found[story_id].plants)
        gate = Gate(results, sum((part.usage for part in found.values()), Usage()))
        self.run.save_gate(gate)
        return gate

    async def judge_all(self, story_ids: Sequence[str], trusted: bool) -> None:
        judged = set(self.run.story_ids(STAGE))
        waiting = [story_id for story_id in story_ids if story_id not in judged]
        if judged:
            log.info("Resuming: %d stories are already judged.", len(judged))
        self.progress.start(len(story_ids), len(story_ids) - len(waiting))

        async def judge(story_id: str) -> None:
            try:
                await self._judge(story_id, trusted)
            except PromptTooLongError as error:
                skip(DataError("", "", str(error)), self.skipped)
            self.progress.finish_one()

        await work_through(iter(waiting), judge, self.model.concurrency)
        if not self.run.story_ids(STAGE):
            raise nothing_usable(self.run.path, self.skipped)

    async def _try_on(self, plants: Sequence[Plant]) -> Gate:
        async def hear(plant: Plant) -> PlantResult:
            right = plant.is_met_by(await rule(judge, plant.case))
            self.progress.finish_one()
            return PlantResult(plant.story.id, plant.case.question.id, plant.kind, right)

        with self._judge_of(plants[0].story) as judge:
            return Gate(tuple(await together(map(hear, plants))), judge.usage)

    async def _judge(self, story_id: str, trusted: bool) -> None:
        result, limits = self.run.result(story_id), self.settings.search.limits
        with self._judge_of(result.story) as judge, self.run.replies(f"{STAGE}/repairs", story_id) as replies:
            repairer = Repairer(Cached(self.target, replies), judge.context, limits) if self.target else None
            self.run.save_judgement(await Hearing(judge, repairer, trusted).of(result))

    @contextmanager
    def _judge_of(self, story: Story) -> Iterator[Judge]:
        with self.run.replies(STAGE, story.id) as replies:
            model = Cached(Counted(self.model, self.progress.count), replies)
            try:
                yield Judge(model, story, self.settings.judge, self.settings.seed)
            except PromptTooLongError as error:
                raise PromptTooLongError(f"{story.id}: {error}") from None
