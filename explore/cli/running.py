"""What the commands that do long work have in common."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

import typer

from explore.cli import console
from explore.cli.signals import INTERRUPTED, stopping_with
from explore.config.loading import load_settings
from explore.core.errors import ExploreError, ModelError, TokenLimitError
from explore.core.progress import Progress
from explore.models.backends import is_served, settled
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.corpus import EXAMPLES
from explore.stories.task import task_at

T = TypeVar("T")

TOKENS_SPENT = 4
_STOPPED = "Stopped. What was finished is saved; rerun the command to resume."


def stories_or_examples(stories: Path | None) -> Path:
    if stories is None:
        console.note("Using the bundled stories, which are model-written.")
        return EXAMPLES
    return task.workspace if (task := task_at(stories)) else stories


def open_game(
    place: Path | None, run: Path | None, config: str | None, flags: Mapping[str, object]
) -> tuple[Path, Settings, Run]:
    """The workspace, the settings and the run directory, for `play` and `doctor` alike."""
    from explore.rounds.play import default_game, with_begun_mix
    from explore.rounds.task import task_settings

    task, workspace = place and task_at(place), stories_or_examples(place)
    settings = task_settings(task, config, flags) if task else load_settings(config, flags)
    if task and run:
        task.refuse_read_only(run)
    game = Run(run or default_game(workspace, settings))
    if (begun := with_begun_mix(settings, game)) is not settings:
        console.note(f"This game keeps its mix, with train.mix.published {begun.train.mix.published:g}.")
    return workspace, begun, game


def settle_writer(settings: Settings) -> Settings:
    """For a target that only writes, so that a server will do whatever scoring it was tuned for."""
    return settle_target(settings, keep_scoring=is_served(settings.target.model))


def settle_target(settings: Settings, keep_scoring: bool) -> Settings:
    return settings.model_copy(update={"target": run_stage(lambda _: settled(settings.target, keep_scoring))})


def settle_verifier(settings: Settings) -> Settings:
    """It is used only after all the sampling, so a wrong name is looked for now."""
    from explore.train.base_model import load_base

    if settings.verifier.model is None:
        raise ExploreError(
            "best-of-n needs --verifier MODEL, which `explore verifier train` makes, or --rule majority."
        )
    if not is_served(settings.verifier.model):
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
        raise typer.Exit(INTERRUPTED) from None
    except TokenLimitError as error:
        console.note(str(error), "yellow")
        raise typer.Exit(TOKENS_SPENT) from None


async def _stoppable(work: Coroutine[Any, Any, T]) -> T:
    """A signal cancels the work. An exception raised at a random place would skip clean-up."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    with stopping_with(lambda: loop.call_soon_threadsafe(task.cancel)):
        return await task
