"""Searches a corpus into a run directory, resuming whatever is there."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from explore.errors import DataError, PromptTooLongError
from explore.models.loading import open_model
from explore.models.protocol import Backend
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress, work_through
from explore.runs.records import SearchStatus, Skip
from explore.runs.run import Run
from explore.search.drafts import Draft, drafts_of
from explore.search.story import search_story
from explore.settings import Settings
from explore.stories import corpus
from explore.stories.story import Story

log = logging.getLogger(__name__)

STAGE = "search"
Job = tuple[Story, list[Draft]]


def default_run(stories: Path, settings: Settings) -> Path:
    """The same command gets the same directory, and so resumes; any other gets its own."""
    target = settings.target
    key = [str(stories.resolve()), target.model, target.served_name, settings.limit, _fixed(settings)]
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{settings.search.strategy}-{digest[:8]}"


async def search_corpus(stories: Path, settings: Settings, run: Run, progress: Progress) -> None:
    """Of a workspace, only `train/` is read."""
    trials = corpus.find_trials(stories, ["train"])
    _check_resumable(run, settings, trials)
    _check_any_usable(stories, trials)
    async with open_model(settings.target) as model:
        with run.locked():
            resolved = {"stories": str(stories.resolve()), **settings.model_dump(mode="json")}
            run.begin(STAGE, resolved, _fixed(settings), model.identity)
            search = _Search(trials, settings, run, model, progress)
            await search.run_all()
    if not run.story_ids():
        raise corpus.nothing_usable(stories, search.skipped)


def _fixed(settings: Settings) -> dict[str, Any]:
    search = settings.search.model_dump(mode="json") | {"keep": settings.search.kept}
    return {
        "seed": settings.seed,
        "target.scoring": settings.target.scoring,
        "target.system_prompt": settings.target.system_prompt,
        **{f"search.{name}": value for name, value in search.items()},
    }


def _check_resumable(run: Run, settings: Settings, trials: Sequence[corpus.Trial]) -> None:
    """The limit may grow, and stories may be added or mended, but what was searched must be unchanged."""
    before = run.check(STAGE, _fixed(settings))
    if before is None:
        return
    limit = before.settings["limit"]
    if settings.limit is not None and (limit is None or settings.limit < limit):
        raise run.mismatch(f"limit was {limit or 'not set'} and is now {settings.limit}; it can only grow")
    by_id = {trial.id: trial for trial in trials}
    for result in run.results():
        trial = by_id.get(result.story.id)
        if trial is None or corpus.load_story(trial) != result.story:
            change = "is not among these stories" if trial is None else "has changed since"
            raise run.mismatch(
                f"it searched {result.story.id} of {before.settings['stories']}, which {change}"
            )


def _check_any_usable(stories: Path, trials: Sequence[corpus.Trial]) -> None:
    """Fails before a model is loaded, and with one message, on a folder such as valid/."""
    errors = []
    for trial in trials:
        try:
            corpus.load_story(trial, needs_sketch=True)
        except DataError as error:
            errors.append(error)
        else:
            return
    raise corpus.nothing_usable(stories, errors)


@dataclass
class _Search:
    trials: Sequence[corpus.Trial]
    settings: Settings
    run: Run
    model: Backend
    progress: Progress
    skipped: list[DataError] = field(default_factory=list)

    async def run_all(self) -> None:
        status, start = replace(self.run.status(), finished=False), time.monotonic()
        self.run.save_status(status)
        finished = False
        try:
            await work_through(self._jobs(), self._search, self.model.concurrency)
            finished = True
        finally:
            skips = tuple(Skip(error.file, error.field, error.cause) for error in self.skipped)
            self.run.save_status(SearchStatus(finished, status.seconds + time.monotonic() - start, skips))

    def _jobs(self) -> Iterator[Job]:
        searched = set(self.run.story_ids())
        if searched:
            log.info("Resuming: %d stories are already searched.", len(searched))
        self.progress.start(self._total(), len(searched))
        waiting = (trial for trial in self.trials if trial.id not in searched)
        room = None if self.settings.limit is None else max(0, self.settings.limit - len(searched))
        yield from islice(self._usable(waiting), room)
        self.progress.total = self._total()

    def _usable(self, trials: Iterator[corpus.Trial]) -> Iterator[Job]:
        for story in corpus.sketched_stories(trials, self.skipped):
            if drafts := drafts_of(story, self.trials, self.settings.search, self.settings.seed):
                yield story, drafts
            else:
                cause = "has too few distractors for any question; lower search.options or add stories"
                corpus.skip(DataError(story.id, "sketch", cause), self.skipped)
            self.progress.total = self._total()

    def _total(self) -> int:
        usable = len(self.trials) - len(self.skipped)
        return min(usable, self.settings.limit or usable)

    async def _search(self, job: Job) -> None:
        story, drafts = job
        settings, progress = self.settings, self.progress

        def count(prompts: int, tokens: int) -> None:
            progress.prompts += prompts
            progress.tokens += tokens
            progress.done += prompts / settings.search.budget

        with self.run.replies(STAGE, story.id) as replies:
            model = Counted(Cached(self.model, replies), count)
            try:
                result = await search_story(story, drafts, model, settings.search, settings.seed)
            except PromptTooLongError as error:
                raise PromptTooLongError(f"{story.id}: {error}") from None
        self.run.save_result(result)
        progress.finished += 1
        progress.done += 1 - result.prompts / settings.search.budget
