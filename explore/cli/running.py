"""What the commands that do long work have in common."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import typer

from explore.cli import console
from explore.errors import ExploreError, ModelError
from explore.models.loading import is_url, settled
from explore.progress import Progress
from explore.settings import Settings
from explore.stories.corpus import EXAMPLES

T = TypeVar("T")

_INTERRUPTED = 130
_STOPPED = "Stopped. What was finished is saved; rerun the command to resume."


def stories_or_examples(stories: Path | None) -> Path:
    if stories is None:
        console.note("Using the bundled stories, which are model-written.")
    return stories or EXAMPLES


def settle_target(settings: Settings, keep_scoring: bool) -> Settings:
    return settings.model_copy(update={"target": run_stage(lambda _: settled(settings.target, keep_scoring))})


def settle_verifier(settings: Settings) -> Settings:
    """It is used only after all the sampling, so a wrong name is looked for now."""
    from explore.train.base import load_base

    if settings.verifier.model is None:
        raise ExploreError("best-of-n needs --verifier MODEL. `explore verifier train` makes one.")
    if not is_url(settings.verifier.model):
        try:
            load_base(settings.verifier.model)
        except ModelError:
            raise ModelError(
                f"--verifier {settings.verifier.model} is no model's folder, hub name or URL."
            ) from None
    verifier = run_stage(lambda _: settled(settings.verifier, keep_scoring=True))
    return settings.model_copy(update={"verifier": verifier})


def run_stage(stage: Callable[[Progress], Coroutine[Any, Any, T]], when_stopped: str = _STOPPED) -> T:
    try:
        with console.watching() as progress:
            return asyncio.run(_stoppable(stage(progress)))
    except (KeyboardInterrupt, asyncio.CancelledError):
        console.note(when_stopped, "yellow")
        raise typer.Exit(_INTERRUPTED) from None


async def _stoppable(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM cancels the work, as Ctrl-C does. An exception raised at a random place would skip clean-up."""
    loop, task, before = (
        asyncio.get_running_loop(),
        asyncio.ensure_future(work),
        signal.getsignal(signal.SIGTERM),
    )
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        return await task
    finally:
        loop.remove_signal_handler(signal.SIGTERM)
        signal.signal(signal.SIGTERM, before)
