"""Runs one job for each chat or story with one model. Replies are stored, so a rerun resumes.

Jobs are closures, which cannot be sent to Ray, so they get settings that name no executor.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from explore.core.progress import Progress
from explore.models.protocol import Model
from explore.runner.stage import StageSpec, open_stage
from explore.runner.worker import Worker, open_worker
from explore.runs.run import Run
from explore.settings.schema import ModelSettings, Settings

R = TypeVar("R")
Job = Callable[[Model], Awaitable[R]]


@dataclass(frozen=True)
class JobRunner:
    run: Run
    settings: Settings
    progress: Progress

    async def map(
        self, name: str, model: ModelSettings, jobs: Mapping[str, Job[R]], per_model: bool = False
    ) -> dict[str, R]:
        async def do(worker: Worker, job: str) -> R:
            with worker.asking(self.run, stage.name, job) as cached:
                return await jobs[job](cached)

        fixed = {"the system prompt": model.system_prompt, "the scoring": model.scoring}
        recorded, settings = self.settings.model_dump(mode="json"), Settings(target=model)
        spec = StageSpec(name, fixed, recorded=recorded, per_model=per_model)
        async with open_stage(
            self.run, spec, partial(open_worker, "target"), settings, self.progress
        ) as stage:
            return await stage.map(list(jobs), do, unit="dialogues")
