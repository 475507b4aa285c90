"""The public Python functions. `explore` itself exports them."""

import asyncio
import json
import os
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.export.formats import item_rows
from explore.models.backends import settled
from explore.reports.report import build_report
from explore.rounds.record import searched_run
from explore.runs.run import Run
from explore.search.stage import SearchJob, default_run, search_corpus
from explore.stories.corpus import EXAMPLES

T = TypeVar("T")
Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Results:
    """A run directory, read afresh at each call. `open_run` makes one."""

    path: Path

    def items(self) -> list[dict[str, Any]]:
        """The kept items, as `explore export --format items` writes them."""
        return list(item_rows(searched_run(Run.open(self.path))))

    def report(self) -> dict[str, Any]:
        """What `explore report --json` prints."""
        report: dict[str, Any] = json.loads(json.dumps(build_report(Run.open(self.path)).as_json()))
        return report


def open_run(path: Place) -> Results:
    """A run that a search or the command line made, finished or not."""
    return Results(Run.open(Path(path)).path.absolute())


def search_stories(
    stories: Place | None = None,
    *,
    budget: int | None = None,
    keep: int | None = None,
    strategy: str | None = None,
    target: Place | None = None,
    scoring: str | None = None,
    run: Place | None = None,
    config: Place | None = None,
    seed: int | None = None,
    limit: int | None = None,
) -> Results:
    """Does what `explore search` does with these flags. Call it again to resume."""
    flags: dict[str, object] = {"search.budget": budget, "search.keep": keep, "search.strategy": strategy}
    flags |= {"target.model": target and os.fspath(target), "target.scoring": scoring}
    flags |= {"seed": seed, "limit": limit}
    given = load_settings(os.fspath(config) if config else None, flags)
    source = SearchJob(EXAMPLES if stories is None else Path(stories))

    async def search() -> Path:
        settings = given.model_copy(update={"target": await settled(given.target, scoring is not None)})
        directory = Run(Path(run or default_run(source, settings)))
        await search_corpus(source, settings, directory, Progress())
        return directory.path

    return open_run(_wait_for(search()))


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """On a thread with a loop of its own, since a notebook's is running already. An interrupt cancels it."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(work)

    def finish() -> T:
        with runner:
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(finish).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # It may have just ended.
                loop.call_soon_threadsafe(task.cancel)
            raise
