"""What work on one story is done with, in whichever process: open models, and their stored replies."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Literal

from explore.errors import ModelError
from explore.models.loading import open_model
from explore.models.protocol import Backend, Model
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress
from explore.runs.run import Run
from explore.settings import Settings

Role = Literal["target", "judge", "verifier"]


@dataclass(frozen=True)
class Worker:
    """The stage's own model is first. A stage that needs more for every story adds it in a subclass."""

    models: Sequence[Backend]
    settings: Settings
    progress: Progress

    @contextmanager
    def asking(self, run: Run, stage: str, story: str) -> Iterator[Model]:
        """The stage's own model, which is asked only what the run has no reply to."""
        with run.replies(stage, story) as replies:
            yield Cached(Counted(self.models[0], self.progress.count), replies)


@asynccontextmanager
async def open_worker(role: Role, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(getattr(settings, role)) as model:
        yield Worker([model], settings, progress)


@asynccontextmanager
async def open_searched(run: Run, settings: Settings) -> AsyncIterator[Backend]:
    """The target, for a later stage. Its scores must compare with the search's."""
    async with open_model(settings.target) as target:
        if not Run.open(run.path).search_stage().model.matches(target.identity):
            raise ModelError(
                f"{settings.target.model} is not the model that was searched: it has other weights, "
                "precision or backend. Say where that model is with --target."
            )
        yield target
