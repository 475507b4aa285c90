"""Searches a corpus into a run directory, resuming whatever is there."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from explore.errors import DataError, ExploreError, PromptTooLongError
from explore.models.loading import open_model
from explore.models.protocol import Backend
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress, work_through
from explore.prompts import prompt_style
from explore.questions.library import Library
from explore.runs.lineage import earlier_runs, lessons_for, link
from explore.runs.run import Run
from explore.search.drafts import Draft, drafts_of
from explore.search.story import search_story
from explore.settings import Settings
from explore.stories import corpus
from explore.stories.heldout import HeldOut, folders_beside
from explore.stories.story import Story

log = logging.getLogger(__name__)

STAGE = "search"
Job = tuple[Story, list[Draft]]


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
    target, after = settings.target, source.after and str(source.after.path.resolve())
    key = [str(source.stories.resolve()), after, target.model, target.served_name, settings.limit]
    digest = hashlib.sha256(json.dumps([*key, _fixed(settings)], sort_keys=True).encode()).hexdigest()
    return Path("runs") / f"{settings.search.strategy}-{digest[:8]}"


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
    async with open_model(settings.target) as model:
        with run.locked():
            resolved = {"stories": str(stories.resolve()), "after": fixed["after"]}
            run.begin(STAGE, resolved | settings.model_dump(mode="json"), fixed, model.identity)
            search = _Search(Library(trials), settings, run, earlier, model, progress)
            await search.run_all()
    if not run.story_ids():
        raise corpus.nothing_usable(stories, search.skipped)


def _fixed(settings: Settings) -> dict[str, Any]:
    search = settings.search.model_dump(mode="json") | {"keep": settings.search.kept}
    return {
        "seed": settings.seed,
        "target.scoring": settings.target.scoring,
        "target.system_prompt": settings.target.system_prompt,
        "the prompt's wording": prompt_style(settings.target.scoring),
        **{f"search.{name}": value for name, value in search.items()},
    }


def _earlier(after: Run | None) -> list[Run]:
    if after is None:
        return []
    if not after.status("judge").finished:
        raise ExploreError(f"--after needs a judged run. Finish `explore judge` on {after.path} first.")
    return [after, *earlier_runs(after)]


def _check_resumable(
    run: Run, fixed: dict[str, Any], limit: int | None, trials: Sequence[corpus.Trial]
) -> None:
    """The limit may grow, and stories may be added or mended, but what was searched must be unchanged."""
    before = run.check(STAGE, fixed)
    if before is None:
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

    def usable() -> Iterator[Story]:
        for trial in trials:
            try:
                yield corpus.load_story(trial, needs_sketch=True)
            except DataError as error:
                errors.append(error)

    HeldOut([*folders_beside(stories), *map(Path, settings.held_out)]).refuse(usable())
    if len(errors) == len(trials):
        raise corpus.nothing_usable(stories, errors)


@dataclass
class _Search:
    library: Library
    settings: Settings
    run: Run
    earlier: Sequence[Run]
    model: Backend
    progress: Progress
    skipped: list[DataError] = field(default_factory=list)

    @property
    def trials(self) -> Sequence[corpus.Trial]:
        return self.library.trials

    async def run_all(self) -> None:
        with self.run.working(STAGE, self.skipped):
            await work_through(self._jobs(), self._search, self.model.concurrency)

    def _jobs(self) -> Iterator[Job]:
        searched = set(self.run.story_ids())
        if searched:
            log.info("Resuming: %d stories are already searched.", len(searched))
        self.progress.start(self._total(), len(searched))
        waiting = (trial for trial in self.trials if trial.id not in searched)
        room = None if self.settings.limit is None else max(0, self.settings.limit - len(searched))
        yield from islice(self._usable(waiting), room)
        if room == 0:
            # Nothing is left to search, but the stories that were passed over must still be reported.
            last = max(at for at, trial in enumerate(self.trials) if trial.id in searched)
            list(self._usable(trial for trial in self.trials[:last] if trial.id not in searched))
        self.progress.total = self._total()

    def _usable(self, trials: Iterator[corpus.Trial]) -> Iterator[Job]:
        for story in corpus.sketched_stories(trials, self.skipped):
            lessons = lessons_for(story, self.earlier)
            drafts = drafts_of(story, self.library, self.settings.search, self.settings.seed, lessons)
            if any(draft.first_fill for draft in drafts):
                yield story, drafts
            else:
                cause = "has too few distractors; lower search.options, add stories or --allow-shortcuts"
                corpus.skip(DataError(story.id, "sketch", cause), self.skipped)
            self.progress.total = self._total()

    def _total(self) -> int:
        usable = len(self.trials) - len(self.skipped)
        return min(usable, self.settings.limit or usable)

    async def _search(self, job: Job) -> None:
        story, drafts = job
        settings, progress = self.settings, self.progress

        def count(prompts: int, tokens: int) -> None:
            progress.count(prompts, tokens)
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
