"""Runs one job for each chat or story with one model. Replies are stored, so a rerun resumes."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from explore.crews.crew import local_crew
from explore.models.loading import open_model
from explore.models.protocol import Backend, Model
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress
from explore.runs.run import Run
from explore.settings import ModelSettings, Settings

R = TypeVar("R")
Job = Callable[[Model], Awaitable[R]]


@dataclass(frozen=True)
class _Worker:
    models: Sequence[Backend]


@dataclass(frozen=True)
class Desk:
    """The caller holds the run's lock."""

    run: Run
    settings: Settings
    progress: Progress

    async def work(
        self, stage: str, role: ModelSettings, jobs: Mapping[str, Job[R]], shared: bool
    ) -> dict[str, R]:
        """In a `shared` stage each model keeps its replies apart. Any other refuses a second model."""
        results: dict[str, R] = {}

        async def do(worker: _Worker, name: str) -> R:
            with self.run.replies(stage, name) as replies:
                return await jobs[name](Cached(Counted(worker.models[0], self.progress.count), replies))

        def take(name: str, result: R) -> None:
            results[name] = result
            self.progress.finish_one()

        async with open_model(role) as model:
            crew = await local_crew(_Worker([model]), self.progress)
            fixed = {"the system prompt": role.system_prompt, "the scoring": role.scoring}
            stage = self.run.stage_for(stage, model.identity, fixed) if shared else stage
            self.run.begin(stage, self.settings.model_dump(mode="json"), fixed, model.identity)
            self.progress.start(len(jobs), 0, "dialogues")
            with self.run.working(stage):
                await crew.work(list(jobs), do, take, self.run.unchecked(stage))
        return {name: results[name] for name in jobs}
