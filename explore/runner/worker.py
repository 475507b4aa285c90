"""What work on one story is done with, in whichever process: open models, and their stored replies."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from explore.core.errors import ModelError
from explore.core.progress import Progress
from explore.models.allowance import Allowance
from explore.models.backends import open_model
from explore.models.identity import Identity, as_begun
from explore.models.protocol import Backend, Model
from explore.models.wrappers import Cached, Counted, Replies
from explore.runs.run import Run
from explore.settings.schema import Settings

Role = Literal["target", "judge", "verifier"]


@dataclass(frozen=True)
class Worker:
    """The stage's own model is first. A stage that needs more for every story adds it in a subclass."""

    models: Sequence[Backend]
    settings: Settings
    progress: Progress

    @cached_property
    def allowance(self) -> Allowance | None:
        thought_tokens = max(model.identity.route.thought_tokens for model in self.models)
        return Allowance(limit, thought_tokens) if (limit := self.settings.token_limit) else None

    def cached(self, replies: Replies, at: int = 0, count: Callable[[int, int], None] | None = None) -> Model:
        """One of its models, which is asked only what `replies` lack. `count` is told of just those."""
        model = self.models[at]
        is_by_chat = model.identity.route.api == "chat"
        return Cached(Counted(model, count) if count else model, replies, self.allowance, singly=is_by_chat)

    @contextmanager
    def asking(self, run: Run, stage: str, story: str) -> Iterator[Model]:
        """The stage's own model, which is asked only what the run has no reply to."""
        with run.replies(stage, story) as replies:
            yield self.cached(replies, count=self.progress.count)


def resuming(settings: Settings, role: Role, begun: Identity | None) -> Settings:
    """For opening that model as a stage did when it began. The stage goes on recording `settings`."""
    return settings.model_copy(update={role: as_begun(getattr(settings, role), begun)})


@asynccontextmanager
async def open_worker(role: Role, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(getattr(settings, role)) as model:
        yield Worker([model], settings, progress)


@asynccontextmanager
async def open_searched(run: Run, settings: Settings) -> AsyncIterator[Backend]:
    """The target, for a later stage. Its scores must compare with the search's."""
    searched = Run.open(run.path).search_stage().model
    async with open_model(as_begun(settings.target, searched)) as target:
        if changes := searched.style_changes(target.identity):
            raise ModelError(f"The target's {'; '.join(changes)}. Leave that as it was in the search.")
        if not searched.matches(target.identity):
            raise ModelError(
                f"{settings.target.model} is not the model that was searched: it has other weights, "
                "precision or backend. Say where that model is with --target."
            )
        yield target
