"""Searches a corpus into a run directory, resuming whatever is there."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from explore.crews.crew import Crew, open_crew
from explore.errors import DataError, ExploreError
from explore.progress import Progress
from explore.runs.lineage import earlier_runs, link
from explore.runs.naming import default_path
from explore.runs.run import Run
from explore.search.worker import STAGE, Brief, Searcher
from explore.settings import Settings, dotted, prompting
from explore.stories import corpus
from explore.stories.heldout import HeldOut, folders_beside
from explore.stories.story import Story

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """The stories to search, and the earlier run whose judge's findings apply to them.

    The search starts at the story with the index `start`, and goes round, so that a limit can take new ones.
    """

    stories: Path
    after: Run | None = None
    start: int = 0


def default_run(source: Source, settings: Settings) -> Path:
    """The same command gets the same directory, and so resumes; any other gets its own."""
    places = (source.stories.resolve(), source.after and source.after.path.resolve())
    return default_path(settings.search.strategy, settings.target, _fixed(settings), places, settings.limit)


async def search_corpus(source: Source, settings: Settings, run: Run, progress: Progress) -> None:
    """Of a workspace, only `train/` is read."""
    stories = source.stories
    trials = corpus.find_trials(stories, ["train"])
    start = source.start % len(trials)
    trials = trials[start:] + trials[:start]
    earlier = _earlier(source.after)
    fixed = _fixed(settings) | {"after": source.after and link(run, source.after)}
    _check_resumable(run, fixed, settings.limit, trials)
    _check_stories(stories, trials, settings)
    brief = Brief(stories.absolute(), run.for_workers(), [each.for_workers() for each in earlier])
    search = _Search([trial.id for trial in trials], settings.limit, run, progress)
    async with open_crew(brief.open, settings, progress) as crew:
        with run.locked():
            resolved = {"stories": str(stories.resolve()), "after": fixed["after"]}
            run.begin(STAGE, resolved | settings.model_dump(mode="json"), fixed, crew.identity)
            with run.working(STAGE, search.skipped):
                await search.run_all(crew)
    if not run.story_ids():
        raise corpus.nothing_usable(stories, search.skipped)


def _fixed(settings: Settings) -> dict[str, Any]:
    search = dict(dotted(settings.search, "search.")) | {"search.keep": settings.search.kept}
    return {"seed": settings.seed, **prompting(settings.target), **search}


def _earlier(after: Run | None) -> list[Run]:
    if after is None:
        return []
    if after.is_of_worlds():
        raise ExploreError(
            f"{after.path} has no judge's findings. To train on it too, list it in train.worlds."
        )
    if not after.status("judge").finished:
        raise ExploreError(f"--after needs a judged run. Finish `explore judge` on {after.path} first.")
    return [after, *earlier_runs(after)]


def _check_resumable(
    run: Run, fixed: dict[str, Any], limit: int | None, trials: Sequence[corpus.Trial]
) -> None:
    """The limit may grow, and stories may be added or mended, but what was searched must be unchanged."""
    if run.is_of_worlds():
        raise run.mismatch(STAGE, "it was made by `explore worlds search`")
    if (before := run.check(STAGE, fixed)) is None:
        return
    earlier = before.settings["limit"]
    if limit is not None and (earlier is None or limit < earlier):
        raise run.mismatch(STAGE, f"limit was {earlier or 'not set'} and is now {limit}; it can only grow")
    by_id = {trial.id: trial for trial in trials}
    for result in run.results():
        trial = by_id.get(result.story.id)
        if trial is None or corpus.load_story(trial) != result.story:
            change = "is not among these stories" if trial is None else "has changed since"
            raise run.mismatch(
                STAGE, f"it searched {result.story.id} of {before.settings['stories']}, which {change}"
            )


def _check_stories(stories: Path, trials: Sequence[corpus.Trial], settings: Settings) -> None:
    """Fails before a model is loaded: on a held-out story, or if no story is usable, as in valid/."""
    errors: list[DataError] = []
    firsts: dict[int, str] = {}
    copies: list[str] = []

    def usable() -> Iterator[Story]:
        for trial in trials:
            try:
                yield (story := corpus.load_story(trial, needs_sketch=True))
            except DataError as error:
                errors.append(error)
            else:
                if (first := firsts.setdefault(hash(story.scenarios), story.id)) != story.id:
                    copies.append(f"{story.id} of {first}")

    HeldOut([*folders_beside(stories), *map(Path, settings.held_out)]).refuse(usable())
    if len(errors) == len(trials):
        raise corpus.nothing_usable(stories, errors)
    if copies:
        log.warning("Copies count as stories of their own. There are %d, such as %s.", len(copies), copies[0])


@dataclass
class _Search:
    story_ids: list[str]
    limit: int | None
    run: Run
    progress: Progress
    skipped: list[DataError] = field(default_factory=list)

    async def run_all(self, crew: Crew[Searcher]) -> None:
        """The limit counts usable stories, so for each that is skipped another is taken."""
        searched, unchecked = set(self.run.story_ids()), self.run.unchecked(STAGE)
        if searched:
            log.info("Resuming: %d stories are already searched.", len(searched))
        self.progress.start(self._total(), len(searched))
        waiting = (each for each in self.story_ids if each not in searched)
        while batch := list(islice(waiting, max(0, self._total() - self.progress.finished))):
            await crew.work(batch, Searcher.search, self._take, unchecked)
        # No more are to be searched, but those that an earlier start passed over must still be reported.
        place = {each: at for at, each in enumerate(self.story_ids)}
        last = max(map(place.__getitem__, searched), default=0)
        passed_over = [each for each in waiting if place[each] < last]
        await crew.work(passed_over, Searcher.vet, lambda _, error: self._skip(error), unchecked)

    def _take(self, _: str, error: DataError | None) -> None:
        if error is None:
            self.progress.finish_one()
        self._skip(error)

    def _skip(self, error: DataError | None) -> None:
        if error:
            corpus.skip(error, self.skipped)
            self.progress.total = self._total()

    def _total(self) -> int:
        usable = len(self.story_ids) - len(self.skipped)
        return min(usable, self.limit or usable)
