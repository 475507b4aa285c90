"""Judges single stories of a run, in whichever process it finds itself."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from explore.errors import DataError, ModelError, PromptTooLongError
from explore.judge.asking import Judge
from explore.judge.plants import Plant
from explore.judge.repair import Repairer
from explore.judge.ruling import rule
from explore.judge.story import Hearing
from explore.models.loading import open_model
from explore.models.protocol import Backend
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress, together
from explore.runs.run import Run
from explore.runs.verdicts import Gate, PlantResult
from explore.settings import Settings
from explore.stories.story import Story

STAGE = "judge"


@dataclass(frozen=True)
class Bench:
    run: Run
    settings: Settings
    model: Backend
    target: Backend | None
    progress: Progress

    @property
    def models(self) -> Sequence[Backend]:
        return [self.model, self.target] if self.target else [self.model]

    async def try_on(self, story_id: str, plants: Mapping[str, Sequence[Plant]]) -> Gate:
        async def hear(plant: Plant) -> PlantResult:
            right = plant.is_met_by(await rule(judge, plant.case))
            return PlantResult(story_id, plant.case.question.id, plant.kind, right)

        with self._judge_of(plants[story_id][0].story) as judge:
            return Gate(tuple(await together(map(hear, plants[story_id]))), judge.usage)

    async def judge(self, story_id: str, trusted: bool) -> DataError | None:
        """A story that is too long for the judge comes back as that reason."""
        result, limits = self.run.result(story_id), self.settings.search.limits
        with self._judge_of(result.story) as judge, self.run.replies(f"{STAGE}/repairs", story_id) as replies:
            repairer = Repairer(Cached(self.target, replies), judge.context, limits) if self.target else None
            try:
                self.run.save_judgement(await Hearing(judge, repairer, trusted).of(result))
            except PromptTooLongError as error:
                return DataError("", "", f"{story_id}: {error}")
        return None

    @contextmanager
    def _judge_of(self, story: Story) -> Iterator[Judge]:
        with self.run.replies(STAGE, story.id) as replies:
            model = Cached(Counted(self.model, self.progress.count), replies)
            yield Judge(model, story, self.settings.judge, self.settings.seed)


@asynccontextmanager
async def open_bench(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[Bench]:
    async with open_model(settings.judge) as model, _target(run, settings) as target:
        yield Bench(run, settings, model, target, progress)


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
            if not Run.open(run.path).manifest().stages["search"].model.matches(target.identity):
                raise ModelError(f"{settings.target.model} has other weights, precision or backend.")
            opened = True
            yield target
    except ModelError as error:
        if opened:
            raise
        raise ModelError(
            f"Repaired items are scored by the model that was searched. {error} {remedy}"
        ) from None
