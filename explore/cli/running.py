"""What the commands that do long work have in common."""

import asyncio
import shlex
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import typer

from explore.cli import console
from explore.cli.main import INTERRUPTED, stopping_with
from explore.core.errors import TokenLimitError
from explore.core.progress import Progress
from explore.models.backends import is_served, resolve_model
from explore.settings.schema import Settings

T = TypeVar("T")

TOKENS_SPENT = 4
_STOPPED = "Stopped. What was finished is saved; rerun the command to resume."


def resolve_writer(settings: Settings) -> Settings:
    """For a target that only writes, so that a server will do whatever scoring it was tuned for."""
    keep_scoring = is_served(settings.target.model)
    return settings.replace(target=run_stage(lambda _: resolve_model(settings.target, keep_scoring)))


def quote(path: Path) -> str:
    """The path as a command that is suggested must spell it."""
    return shlex.quote(str(path))


def run_stage(stage: Callable[[Progress], Coroutine[Any, Any, T]], when_stopped: str = _STOPPED) -> T:
    try:
        with console.watching() as progress:
            return asyncio.run(_stoppable(stage(progress)))
    except (KeyboardInterrupt, asyncio.CancelledError):
        console.note(when_stopped, "yellow")
        raise typer.Exit(INTERRUPTED) from None
    except TokenLimitError as error:
        console.note(str(error), "yellow")
        raise typer.Exit(TOKENS_SPENT) from None


async def _stoppable(work: Coroutine[Any, Any, T]) -> T:
    """A signal cancels the work. An exception raised at a random place would skip clean-up."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    with stopping_with(lambda: loop.call_soon_threadsafe(task.cancel)):
        return await task
