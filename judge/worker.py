"""Judges single stories of a run, in whichever process it finds itself."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from explore.core.errors import DataError, ModelError, PromptTooLongError
from explore.core.progress import Progress
from explore.judge.claims import Checker, ClaimReader, PlantedEvidence
from explore.judge.gate import GateItem, by_telling
from explore.judge.story import JudgingPolicy, Repairer, StoryJudge
from explore.judge.verification import Judge, JudgeInput
from explore.models.backends import open_model
from explore.questions.similarity import ParaphraseFilter
from explore.runner.pool import Worker, open_searched
from explore.runs.run import Run
from explore.runs.verdicts import Calibration, Gate, Usage
from explore.settings.schema import Settings
from explore.stories.story import Story

T = TypeVar("T")
_Method = Callable[[Sequence[JudgeInput]], Awaitable[list[T]]]

STAGE = "judge"
_WHY_THE_TARGET = (
    "Repaired items are scored by the model that was searched, which --target can name. To reject such items "
    "instead, set judge.repairs to 0."
)


@dataclass(frozen=True)
class JudgeWorker(Worker):
    """After the judge comes the target, if there are to be repairs."""

    run: Run

    async def read_planted(
        self, story_id: str, items: Mapping[str, Sequence[GateItem]]
    ) -> tuple[list[PlantedEvidence], Usage]:
        """Here and in the gate, a story that is too long for the judge gives nothing."""
        found, usage = await self._ask(items[story_id], lambda judge: ClaimReader(judge).evidence)
        return [PlantedEvidence(i.case.type, i.kind, evidence, i.twin) for i, evidence in found], usage

    async def run_gate(
        self, story_id: str, items: Mapping[str, Sequence[GateItem]], calibration: Calibration
    ) -> Gate:
        found, usage = await self._ask(items[story_id], lambda judge: Checker(judge, calibration).decide)
        return Gate(tuple(item.result(item.is_met_by(decision)) for item, decision in found), usage)

    async def _ask(
        self, items: Sequence[GateItem], method: Callable[[Judge], _Method[T]]
    ) -> tuple[list[tuple[GateItem, T]], Usage]:
        found, usage = list[tuple[GateItem, T]](), Usage()
        for story, own in by_telling(items):
            with self._judge_of(story) as judge:
                try:
                    found += zip(own, await method(judge)([item.case for item in own]), strict=True)
                except PromptTooLongError:
                    return [], usage + judge.usage
            usage += judge.usage
        return found, usage

    async def judge(self, story_id: str, policy: JudgingPolicy) -> DataError | None:
        """A story that is too long for the judge comes back as that reason."""
        result, limits = self.run.results[story_id], self.settings.search.limits
        with (
            self._judge_of(result.story) as judge,
            self.run.replies(f"{STAGE}/repairs", story_id) as replies,
            self.run.replies("search", story_id) as searched,
        ):
            repairer = None
            if self.settings.judge.repairs:
                target, paraphrases = self.cached(replies, 1), ParaphraseFilter(result.story)
                repairer = Repairer(target, judge.context, limits, paraphrases, searched)
            try:
                self.run.judged[story_id] = await StoryJudge(judge, repairer, policy).of(result.kept)
            except PromptTooLongError as error:
                return DataError("", "", f"{story_id}: {error}")
        return None

    @contextmanager
    def _judge_of(self, story: Story) -> Iterator[Judge]:
        with self.asking(self.run, STAGE, story.id) as model:
            yield Judge(model, story, self.settings.judge, self.settings.seed)


@asynccontextmanager
async def open_judge_worker(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[JudgeWorker]:
    """The target is opened now, so that a missing one stops the stage before the first repair."""
    async with AsyncExitStack() as stack:
        models = [await stack.enter_async_context(open_model(settings.judge))]
        if settings.judge.repairs:
            try:
                models.append(await stack.enter_async_context(open_searched(run, settings)))
            except ModelError as error:
                raise ModelError(f"{error} {_WHY_THE_TARGET}") from None
        yield JudgeWorker(models, settings, progress, run)
