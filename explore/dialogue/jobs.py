"""Runs one job for each chat or story with one model. Replies are stored, so a rerun resumes."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from explore.crews.crew import local_crew
from explore.crews.worker import Worker
from explore.models.loading import open_model
from explore.models.protocol import Model
from explore.progress import Progress
from explore.runs.run import Run
from explore.settings import ModelSettings, Settings

R = TypeVar("R")
Job = Callable[[Model], Awaitable[R]]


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

        async def do(worker: Worker, name: str) -> R:
            with worker.asking(self.run, stage, name) as model:
                return await jobs[name](model)

        async with open_model(role) as model:
            crew = await local_crew(Worker([model], self.settings, self.progress))
            fixed = {"the system prompt": role.system_prompt, "the scoring": role.scoring}
            stage = self.run.stage_for(stage, model.identity, fixed) if shared else stage
            self.run.begin(stage, self.settings.model_dump(mode="json"), fixed, model.identity)
            self.progress.start(len(jobs), 0, "dialogues")
            with self.run.working(stage):
                return await crew.results(list(jobs), do, self.run.unchecked(stage))
