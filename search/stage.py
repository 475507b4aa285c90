"""Searches a corpus into a run directory, resuming whatever is there, or estimates what that would take."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from explore.core.errors import DataError, ExploreError, skip
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.models.identity import read_trained_stories
from explore.models.protocol import Score
from explore.prompts.render import Prompt, render_options, render_story
from explore.questions.blind_model import CorpusIndex
from explore.runner.cost import Cost, mean_cost, sample_evenly
from explore.runner.stage import (
    OpenStage,
    StageSpec,
    check_executor,
    check_settings,
    default_path,
    open_stage,
    resume_error,
)
from explore.runs.lineage import earlier_runs, feedback_for, link
from explore.runs.manifest import ANNOTATED, METHOD_KEY, STORIES, TABLE, RunKind
from explore.runs.records import StoryResult
from explore.runs.run import SOURCE, Run
from explore.search.candidates import list_candidates
from explore.search.experience import Learner, split_waves
from explore.search.objective import Prompting
from explore.search.story import search_story
from explore.search.worker import STAGE, SearchWorker, open_search_worker
from explore.settings.schema import Settings, dotted, prompting
from explore.stories import corpus
from explore.stories.dyntom import LoadedTrial
from explore.stories.story import Story

log = logging.getLogger(__name__)

# Raise it whenever the same replies would give other items.
METHOD = 8


@dataclass(frozen=True)
class SearchJob:
    """A job names the stories to search, and the earlier run whose judge's findings apply to them.

    The search starts at the story with the index `start`, and goes round, so that a limit can take new ones.
    With `from_plain`, as in the demo, it takes only the questions that the target answers best by number.
    The trials in `more` follow the others.
    """

    stories: Path
    after: Run | None = None
    start: int = 0
    from_plain: bool = False
    more: Path | None = None


class SearchPlan(NamedTuple):
    """A plan has the stories in order, the copies, the earlier runs, and what a resume may not change."""

    trials: list[corpus.Trial]
    copies: list[DataError]
    earlier: list[Run]
    fixed: dict[str, Any]


async def search_corpus(job: SearchJob, settings: Settings, run: Run, progress: Progress) -> None:
    """Of a workspace, only `train/` is read."""
    trained = read_trained_stories(settings.target)
    trials, copies, earlier, fixed = check_search(job, settings, run)
    if job.after:
        _say_what_carries_over(trials[: settings.limit], earlier)
        if job.after.search_stage().fixed[METHOD_KEY] != METHOD:
            log.warning("%s was searched by another method, so its figures do not compare.", job.after.path)
    earlier = [judged.for_workers() for judged in earlier]
    make_worker = partial(
        SearchWorker, run=run.for_workers(), earlier=earlier, trained=trained, from_plain=job.from_plain
    )
    paths = [path.absolute() for path in (job.stories, job.more) if path]
    opener = partial(open_search_worker, paths, make_worker)
    recorded = {"stories": str(job.stories.resolve()), "after": fixed["after"]}
    kind = _find_kind(job.stories, trials)
    spec = StageSpec(STAGE, fixed, recorded=recorded | settings.model_dump(mode="json"), kind=kind)
    async with open_stage(run, spec, opener, settings, progress) as stage:
        if style := stage.pool.identity.style:
            log.info("System prompt: %s", style.system_prompt(settings.target.system_prompt) or "none")
        await _search_in_waves(stage, [trial.id for trial in trials], settings.limit)
        for error in copies:
            skip(error, stage.skipped)
    if not run.results:
        raise corpus.nothing_usable_error(job.stories, stage.skipped)


def check_search(job: SearchJob, settings: Settings, run: Run) -> SearchPlan:
    """Refuses all that needs no model to see, and writes nothing."""
    check_executor(settings)
    unseen, seen = _split_trials(job, settings)
    trials = unseen + seen
    earlier = _list_earlier_runs(job.after) if job.after else []
    fixed = _list_fixed(settings) | {"after": job.after and link(run, job.after), METHOD_KEY: METHOD}
    _check_resumable(run, fixed, settings.limit, trials)
    copies = _check_stories(job.stories, trials, settings)
    if seen:
        _say_what_is_unseen(len(unseen), len(seen), settings.limit)
    originals = [trial for trial in trials if trial.id not in copies]
    return SearchPlan(originals, list(copies.values()), earlier, fixed)


def default_run(job: SearchJob, settings: Settings) -> Path:
    """The same command gets the same directory, and so resumes; any other gets its own."""
    fixed = _list_fixed(settings)
    places = (job.stories.resolve(), job.after and job.after.path.resolve())
    return default_path(settings.search.strategy, settings.target, fixed, places, settings.limit)


async def estimate_search(job: SearchJob, settings: Settings, run: Run) -> dict[str, Cost]:
    """Refuses what the search would, and estimates the cost of the stories that `run` still lacks."""
    trials = check_search(job, settings, run).trials
    wanted = [story.id for story in islice(_load_usable(job.stories, trials), settings.limit)]
    waiting = [story_id for story_id in wanted if story_id not in run.results]
    cost, _ = await search_sample(waiting, CorpusIndex(trials), settings)
    return {f"Searching {len(waiting):,} of {len(wanted):,} stories": cost * len(waiting)}


async def search_sample(
    story_ids: Sequence[str], index: CorpusIndex, settings: Settings
) -> tuple[Cost, list[StoryResult]]:
    """Returns the mean cost of a story, and results whose items are typical in all but their scores."""
    search, seed, prompting = settings.search, settings.seed, Prompting(settings.target.scoring)
    costs, results = [], []
    for story in map(index.story, sample_evenly(story_ids)):
        candidates = list_candidates(story, index, search, seed)
        counter = _PromptCounter(stream(seed, story.id, "cost"))
        if any(candidate.slots for candidate in candidates):
            results.append(await search_story(story, candidates, counter, search, seed, prompting=prompting))
        costs.append(Cost.of(render_story(story), counter.tasks))
    return mean_cost(costs), results


@dataclass
class _PromptCounter:
    rng: random.Random
    tasks: list[str] = field(default_factory=list)

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        self.tasks += map(render_options, prompts)
        logits = ([self.rng.gauss() for _ in prompt.options] for prompt in prompts)
        return [Score.of(values, tokens=0, are_logprobs=False) for values in logits]


def _split_trials(job: SearchJob, settings: Settings) -> tuple[list[corpus.Trial], list[corpus.Trial]]:
    """Splits the stories into those that the target was not trained on, which come first, and the rest."""
    trials = corpus.find_trials_to_search(job.stories, settings.columns)
    start, trained = job.start % len(trials), read_trained_stories(settings.target)
    unseen, seen = list[corpus.Trial](), list[corpus.Trial]()
    more = corpus.find_trials_to_search(job.more, settings.columns) if job.more else []
    for trial in (*trials[start:], *trials[:start], *more):
        try:
            is_seen = bool(trained) and corpus.load_story(trial).text_hash() in trained
        except DataError:
            is_seen = False
        (seen if is_seen else unseen).append(trial)
    return unseen, seen


def _load_usable(stories: Path, trials: Sequence[corpus.Trial]) -> Iterator[Story]:
    """Fails at its end if no story is usable, as in valid/."""
    errors = []
    for trial in trials:
        try:
            yield corpus.load_story_to_search(trial)
        except DataError as error:
            errors.append(error)
    if len(errors) == len(trials):
        raise corpus.nothing_usable_error(stories, errors)


def _list_fixed(settings: Settings) -> dict[str, Any]:
    search = dict(dotted(settings.search, "search.")) | {"search.keep": settings.search.kept}
    return {"seed": settings.seed, **prompting(settings.target), **search}


def _find_kind(stories: Path, trials: Sequence[corpus.Trial]) -> RunKind:
    if _is_table(trials[0]):
        return TABLE
    return ANNOTATED if Run(stories).stage(SOURCE) else STORIES


def _is_table(trial: corpus.Trial) -> TypeGuard[LoadedTrial]:
    return isinstance(trial, LoadedTrial) and bool(trial.source)


def _list_earlier_runs(after: Run) -> list[Run]:
    if after.kind.is_proved:
        remedy = "To train on it too, list it in train.worlds."
        raise ExploreError(f"{after.path} has no judge's findings. {remedy}")
    if not after.status("judge").finished:
        remedy = f"Finish `explore judge` on {after.path} first; --judge none will do."
        raise ExploreError(f"--after needs a judged run. {remedy}")
    return [after, *earlier_runs(after)]


def _check_resumable(
    run: Run, fixed: dict[str, Any], limit: int | None, trials: Sequence[corpus.Trial]
) -> None:
    """The limit may grow, and stories may be added or mended, but what was searched must be unchanged."""
    if run.kind.is_proved:
        raise resume_error(run, STAGE, "it was made by `explore worlds search`")
    if (before := check_settings(run, STAGE, fixed)) is None:
        return
    old_limit = before.settings["limit"]
    if limit is not None and (old_limit is None or limit < old_limit):
        change = f"limit was {old_limit or 'not set'} and is now {limit}; it can only grow"
        raise resume_error(run, STAGE, change)
    by_id = {trial.id: trial for trial in trials}
    for result in run.results.values():
        trial = by_id.get(result.story.id)
        if trial is None or corpus.load_story_to_search(trial) != result.story:
            change = "is not among these stories" if trial is None else "has changed since"
            searched = f"{result.story.id} of {before.settings['stories']}"
            raise resume_error(run, STAGE, f"it searched {searched}, which {change}")


def _check_stories(stories: Path, trials: Sequence[corpus.Trial], settings: Settings) -> dict[str, DataError]:
    """Refuses held-out stories, and returns the copies, which would make every interval too narrow."""
    firsts: dict[int, str] = {}
    copies: dict[str, DataError] = {}

    def note_copy(story: Story) -> Story:
        if (first := firsts.setdefault(hash((story.scenarios, story.given)), story.id)) != story.id:
            copies[story.id] = DataError(story.id, "", f"is a copy of {first}")
        return story

    held_out = corpus.HeldOut([*corpus.find_held_out_folders(stories), *map(Path, settings.held_out)])
    held_out.refuse(map(note_copy, _load_usable(stories, trials)))
    return copies


def _say_what_is_unseen(unseen: int, seen: int, limit: int | None) -> None:
    said = "By its explore.json, the target was trained on %d of these %d stories. The other %d come first."
    if limit is None or limit > unseen:
        said += " The rest give items, but no hardness figure counts them."
    log.info(said, seen, unseen + seen, unseen)


def _say_what_carries_over(trials: Sequence[corpus.Trial], earlier: Sequence[Run]) -> None:
    """A table's rows may have been edited since they were judged."""
    reached = total = 0
    for trial in filter(_is_table, trials):
        with suppress(DataError):
            written = feedback_for(corpus.load_story_to_search(trial), earlier).written
            reached += sum(map(bool, written.values()))
            total += len(trial.content[1])
    if total:
        log.info("An earlier judge has written distractors for %d of the %d questions.", reached, total)


async def _search_in_waves(
    stage: OpenStage[SearchWorker], story_ids: Sequence[str], limit: int | None
) -> None:
    """The limit counts usable stories, so for each that is skipped another is taken."""
    run, progress, searched = stage.run, stage.progress, set(stage.run.results)

    def count_wanted() -> int:
        usable = len(story_ids) - len(stage.skipped)
        return min(usable, limit or usable)

    def take(_: str, error: DataError | None, was_searched: bool = True) -> None:
        if error:
            skip(error, stage.skipped)
            progress.total = count_wanted()
        elif was_searched:
            progress.finish_one()

    if searched:
        log.info("Resuming: %d stories are already searched.", len(searched))
    progress.start(count_wanted(), len(searched))
    learner, untried = Learner(), set[str]()
    for wave in split_waves(story_ids):
        waiting = (story for story in wave if story not in searched)
        while batch := list(islice(waiting, max(0, count_wanted() - progress.finished))):
            await stage.work(batch, partial(SearchWorker.search, experience=learner.experience), take)
        untried.update(waiting)
        if count_wanted() > progress.finished:
            learner.add_results([run.results[story] for story in wave if story in run.results])
    # No more are to be searched, but those that an earlier start passed over must still be reported.
    last = max((at for at, story in enumerate(story_ids) if story in searched), default=0)
    passed_over = [story for story in story_ids[:last] if story in untried]
    await stage.work(passed_over, SearchWorker.vet, partial(take, was_searched=False))
