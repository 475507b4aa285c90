"""Searches a corpus into a run directory, resuming whatever is there."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from explore.core.errors import DataError, ExploreError, skip
from explore.core.progress import Progress
from explore.models.identity import read_trained_stories
from explore.runner.resume import check_settings, default_path, resume_error
from explore.runner.stage import OpenStage, StageSpec, check_executor, open_stage
from explore.runs.lineage import earlier_runs, feedback_for, link
from explore.runs.manifest import ANNOTATED, METHOD_KEY, STORIES, TABLE, RunKind
from explore.runs.run import SOURCE, Run
from explore.search.waves import Learner, waves_of
from explore.search.worker import STAGE, SearchWorker, open_search_worker
from explore.settings.schema import Settings, dotted, prompting
from explore.stories import corpus
from explore.stories.corpus import HeldOut, find_held_out_folders
from explore.stories.dyntom import LoadedTrial
from explore.stories.story import Story

log = logging.getLogger(__name__)

# Raise it whenever the same replies would give other items.
METHOD = 7


@dataclass(frozen=True)
class SearchJob:
    """The stories to search, and the earlier run whose judge's findings apply to them.

    The search starts at the story with the index `start`, and goes round, so that a limit can take new ones.
    With `from_plain`, as in the demo, it takes only the questions that the target answers best by number.
    """

    stories: Path
    after: Run | None = None
    start: int = 0
    from_plain: bool = False


def default_run(job: SearchJob, settings: Settings) -> Path:
    """The same command gets the same directory, and so resumes; any other gets its own."""
    places = (job.stories.resolve(), job.after and job.after.path.resolve())
    return default_path(settings.search.strategy, settings.target, _fixed(settings), places, settings.limit)


async def search_corpus(job: SearchJob, settings: Settings, run: Run, progress: Progress) -> None:
    """Of a workspace, only `train/` is read."""
    stories = job.stories
    trained = read_trained_stories(settings.target)
    trials, copies, earlier, fixed = check_search(job, settings, run)
    if earlier:
        _say_what_carries_over(trials[: settings.limit], earlier)
    if job.after and job.after.search_stage().fixed[METHOD_KEY] != METHOD:
        log.warning("%s was searched by another method, so its figures do not compare.", job.after.path)
    opener = partial(
        open_search_worker,
        stories.absolute(),
        run.for_workers(),
        [each.for_workers() for each in earlier],
        trained,
        job.from_plain,
    )
    recorded = {
        "stories": str(stories.resolve()),
        "after": fixed["after"],
        **settings.model_dump(mode="json"),
    }
    spec = StageSpec(STAGE, fixed, recorded=recorded, kind=_find_kind(stories, trials))
    async with open_stage(run, spec, opener, settings, progress) as stage:
        if style := stage.pool.identity.style:
            log.info("System prompt: %s", style.system_prompt(settings.target.system_prompt) or "none")
        await search_in_waves(stage, [trial.id for trial in trials], settings.limit)
        for error in copies:
            skip(error, stage.skipped)
    if not run.results:
        raise corpus.nothing_usable_error(stories, stage.skipped)


class SearchPlan(NamedTuple):
    """The stories in order, those left out as copies, the earlier runs, and what a resume may not change."""

    trials: list[corpus.Trial]
    copies: list[DataError]
    earlier: list[Run]
    fixed: dict[str, Any]


def check_search(job: SearchJob, settings: Settings, run: Run) -> SearchPlan:
    """Refuses all that needs no model to see, and writes nothing."""
    check_executor(settings)
    trials, unseen = trials_in_order(job, settings)
    earlier = _earlier(job.after)
    fixed = _fixed(settings) | {"after": job.after and link(run, job.after), METHOD_KEY: METHOD}
    _check_resumable(run, fixed, settings.limit, trials)
    copies = _check_stories(job.stories, trials, settings)
    if unseen < len(trials):
        _say_what_is_unseen(unseen, len(trials), settings.limit)
    return SearchPlan(
        [trial for trial in trials if trial.id not in copies], list(copies.values()), earlier, fixed
    )


def trials_in_order(job: SearchJob, settings: Settings) -> tuple[list[corpus.Trial], int]:
    """The stories that the target was not trained on come first. Returns their number too."""
    trials = corpus.find_trials_to_search(job.stories, settings.columns)
    start, trained = job.start % len(trials), read_trained_stories(settings.target)
    unseen, seen = list[corpus.Trial](), list[corpus.Trial]()
    for trial in trials[start:] + trials[:start]:
        (seen if trained and _text_hash(trial) in trained else unseen).append(trial)
    return unseen + seen, len(unseen)


def _text_hash(trial: corpus.Trial) -> str | None:
    try:
        return corpus.load_story(trial).text_hash()
    except DataError:
        return None


def _say_what_is_unseen(unseen: int, stories: int, limit: int | None) -> None:
    rest = " The rest give items, but no hardness figure counts them." if (limit or stories) > unseen else ""
    log.info(
        "By its explore.json, the target was trained on %d of these %d stories. The other %d come first.%s",
        stories - unseen,
        stories,
        unseen,
        rest,
    )


def _fixed(settings: Settings) -> dict[str, Any]:
    search = dict(dotted(settings.search, "search.")) | {"search.keep": settings.search.kept}
    return {"seed": settings.seed, **prompting(settings.target), **search}


def _find_kind(stories: Path, trials: Sequence[corpus.Trial]) -> RunKind:
    if isinstance(trials[0], LoadedTrial) and trials[0].source:
        return TABLE
    return ANNOTATED if Run(stories).stage(SOURCE) else STORIES


def _earlier(after: Run | None) -> list[Run]:
    if after is None:
        return []
    if after.kind.is_proved:
        raise ExploreError(
            f"{after.path} has no judge's findings. To train on it too, list it in train.worlds."
        )
    if not after.status("judge").finished:
        raise ExploreError(
            f"--after needs a judged run. Finish `explore judge` on {after.path} first; --judge none will do."
        )
    return [after, *earlier_runs(after)]


def _check_resumable(
    run: Run, fixed: dict[str, Any], limit: int | None, trials: Sequence[corpus.Trial]
) -> None:
    """The limit may grow, and stories may be added or mended, but what was searched must be unchanged."""
    if run.kind.is_proved:
        raise resume_error(run, STAGE, "it was made by `explore worlds search`")
    if (before := check_settings(run, STAGE, fixed)) is None:
        return
    earlier = before.settings["limit"]
    if limit is not None and (earlier is None or limit < earlier):
        raise resume_error(
            run, STAGE, f"limit was {earlier or 'not set'} and is now {limit}; it can only grow"
        )
    by_id = {trial.id: trial for trial in trials}
    for result in run.results.values():
        trial = by_id.get(result.story.id)
        if trial is None or corpus.load_story_to_search(trial) != result.story:
            change = "is not among these stories" if trial is None else "has changed since"
            raise resume_error(
                run, STAGE, f"it searched {result.story.id} of {before.settings['stories']}, which {change}"
            )


def _check_stories(stories: Path, trials: Sequence[corpus.Trial], settings: Settings) -> dict[str, DataError]:
    """Fails before a model is loaded: on a held-out story, or if no story is usable, as in valid/.

    Returns the copies of other stories, which would make every interval too narrow.
    """
    errors: list[DataError] = []
    firsts: dict[int, str] = {}
    copies: dict[str, DataError] = {}

    def usable() -> Iterator[Story]:
        for trial in trials:
            try:
                yield (story := corpus.load_story_to_search(trial))
            except DataError as error:
                errors.append(error)
            else:
                first = firsts.setdefault(hash((story.scenarios, story.given)), story.id)
                if first != story.id:
                    copies[story.id] = DataError(story.id, "", f"is a copy of {first}")

    HeldOut([*find_held_out_folders(stories), *map(Path, settings.held_out)]).refuse(usable())
    if len(errors) == len(trials):
        raise corpus.nothing_usable_error(stories, errors)
    return copies


def _say_what_carries_over(trials: Sequence[corpus.Trial], earlier: Sequence[Run]) -> None:
    """A table's rows may have been edited since they were judged."""
    reached = total = 0
    for trial in trials:
        if isinstance(trial, LoadedTrial) and trial.source:
            with suppress(DataError):
                written = feedback_for(corpus.load_story_to_search(trial), earlier).written
                reached, total = reached + sum(map(bool, written.values())), total + len(trial.content[1])
    if total:
        log.info("An earlier judge has written distractors for %d of the %d questions.", reached, total)


async def search_in_waves(
    stage: OpenStage[SearchWorker], story_ids: Sequence[str], limit: int | None
) -> None:
    """The limit counts usable stories, so for each that is skipped another is taken."""
    run, progress, searched = stage.run, stage.progress, set(stage.run.results)

    def wanted() -> int:
        usable = len(story_ids) - len(stage.skipped)
        return min(usable, limit or usable)

    def take(_: str, error: DataError | None, was_searched: bool = True) -> None:
        if error:
            skip(error, stage.skipped)
            progress.total = wanted()
        elif was_searched:
            progress.finish_one()

    if searched:
        log.info("Resuming: %d stories are already searched.", len(searched))
    progress.start(wanted(), len(searched))
    learner, untried = Learner(), list[str]()
    for wave in waves_of(story_ids):
        waiting = (each for each in wave if each not in searched)
        while batch := list(islice(waiting, max(0, wanted() - progress.finished))):
            await stage.work(batch, partial(SearchWorker.search, experience=learner.experience), take)
        untried += waiting
        if wanted() > progress.finished:
            learner.add_results([run.results[each] for each in wave if each in run.results])
    # No more are to be searched, but those that an earlier start passed over must still be reported.
    place = {each: at for at, each in enumerate(story_ids)}
    last = max(map(place.__getitem__, searched), default=0)
    passed_over = [each for each in untried if place[each] < last]
    await stage.work(passed_over, SearchWorker.vet, partial(take, was_searched=False))
