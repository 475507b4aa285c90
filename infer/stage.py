"""Answers every question of a test set with one model. Replies are stored, so a rerun resumes."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from explore.core.errors import DataError, ExploreError, skip
from explore.core.progress import Progress
from explore.infer.answer_key import AnswerNotes, read_predictions, save_notes
from explore.infer.best_of_n import CANDIDATES_FILE, candidates_beside, score_steps, settle_example
from explore.infer.workflows import (
    BY_TYPE,
    STAGE,
    WORKFLOWS,
    Answers,
    InferWorker,
    StoryQuestions,
    open_infer_worker,
    read_story_questions,
)
from explore.models.backends import find_model_name
from explore.models.identity import read_trained_stories
from explore.models.protocol import low_mass_warning, warn_of_inexact
from explore.runner.stage import StageSpec, default_path, open_stage
from explore.runs.run import Run
from explore.runs.trials import find_test_trials
from explore.settings.schema import ModelSettings, Settings, VerifierSettings, prompting
from explore.stories import corpus
from explore.stories.columns import ColumnNames
from explore.system.files import (
    check_writable,
    move_aside,
    write_json_output,
    write_lines,
    write_lines_output,
)

log = logging.getLogger(__name__)

VerifierOpener = Callable[[], Awaitable[VerifierSettings]]


@dataclass(frozen=True)
class InferJob:
    stories: Path
    out: Path
    run: Run | None = None  # With none, replies are kept in a folder under runs/.
    open_verifier: VerifierOpener | None = None  # Such a verifier is reached only after the sampling.
    trials: Sequence[corpus.Trial] = ()  # If given, they take the place of reading `stories`.


async def answer_questions(job: InferJob, settings: Settings, progress: Progress) -> Answers:
    """Of a workspace, only `test/` is read."""
    answers = Answers()
    readable = read_test_set(job.stories, answers.skipped, settings.columns, job.trials)
    hashes = {story.id: story.text_hash() for story, _ in islice(readable, settings.limit)}
    if not hashes:
        raise corpus.nothing_usable_error(job.stories, answers.skipped)
    # The outputs are checked now, and not after hours of answering.
    corpus.refuse_to_overwrite_data(job.out)
    if job.out.exists() and job.out.samefile(job.stories):
        raise ExploreError(f"{job.out} is the test set itself. Choose another --out.")
    check_writable(job.out)
    answers.trained_on = _find_trained_on(hashes, settings.target, "model")
    has_traces = WORKFLOWS[settings.infer.workflow].writes_traces
    if is_verified := has_traces and settings.uses_verifier:
        check_writable(candidates_beside(job.out))
    run = await _answer_stories(job, list(hashes), settings, answers, progress)
    if is_verified:
        if job.open_verifier:
            settings = settings.replace(verifier=await job.open_verifier())
        answers.trained_on |= _find_trained_on(hashes, settings.verifier, "verifier")
        await _decide_by_verifier(run, job.out, settings, answers, progress)
    elif has_traces:
        _decide_by_majority(run, job.out, answers)
    if answers.letter_masses and (warning := low_mass_warning(fmean(answers.letter_masses))):
        log.warning("%s", warning)
    warn_of_inexact(answers.bases)
    _write_predictions(job, settings, answers)
    return answers


async def _decide_by_verifier(
    run: Run, out: Path, settings: Settings, answers: Answers, progress: Progress
) -> None:
    with run.locked():
        log.info("Scoring the traces with %s.", settings.verifier.model)
        by_story = await score_steps(run, STAGE, list(answers.candidates), settings, progress)
        for story, steps in by_story.items():
            answers.decide(story, steps.scores, settings.infer.rule)
            answers.count(steps.prompts, steps.tokens)
        pools = [pool for own in answers.candidates.values() for pool in own]
        write_lines(run.path / CANDIDATES_FILE, pools)
        write_lines_output(candidates_beside(out), pools)


def _decide_by_majority(run: Run, out: Path, answers: Answers) -> None:
    """The candidates are dropped, since their equal scores would pass for a verifier's."""
    for story, pools in answers.candidates.items():
        traces = (turns for pool in pools for turns in pool.render_turns())
        answers.decide(story, [(1.0,) * len(turns) for turns in traces], "majority")
    answers.candidates = {}
    for earlier in (candidates_beside(out), run.path / CANDIDATES_FILE):
        if earlier.exists():
            move_aside(earlier)


def _write_predictions(job: InferJob, settings: Settings, answers: Answers) -> None:
    trials = job.trials or find_test_trials(job.stories, settings.columns)
    names = {trial.id: corpus.name_in_answers(trial) for trial in trials if trial.id in answers.predictions}
    answers.predictions = {name: answers.predictions[story] for story, name in names.items()}
    loses_answers = job.out.exists() and _has_other_answers(job.out, answers.predictions)
    write_json_output(job.out, answers.predictions, keep=loses_answers or None)
    places = [(name, question) for story, name in names.items() for question in answers.fell_back[story]]
    trained_on = [name for story, name in names.items() if story in answers.trained_on]
    workflow = BY_TYPE if settings.infer.by_type else settings.infer.workflow
    save_notes(job.out, AnswerNotes(workflow if answers.votes.samples else None, places, trained_on))


def _find_trained_on(hashes: Mapping[str, str], model: ModelSettings, role: str) -> set[str]:
    trained = read_trained_stories(model)
    if seen := {story for story, text in hashes.items() if text in trained}:
        log.warning("The %s was trained on %d of these stories, which score reports apart.", role, len(seen))
    return seen


async def _answer_stories(
    job: InferJob, stories: list[str], settings: Settings, answers: Answers, progress: Progress
) -> Run:
    # New weights under an old name get a new folder, and never the old replies.
    place = job.run or default_path(
        STAGE, settings.target, {}, job.stories.resolve(), await find_model_name(settings.target)
    )
    spec = StageSpec(STAGE, prompting(settings.target), keeps_status=False)
    opener = partial(open_infer_worker, job.stories.absolute(), job.trials)
    async with open_stage(place, spec, opener, settings, progress) as stage:
        stage.run.refuse_to_overwrite(job.out)
        log.info("Replies are kept in %s", stage.run.path)
        writes_traces = WORKFLOWS[settings.infer.workflow].writes_traces
        with_example = writes_traces and settle_example(stage.run, STAGE, settings)
        answer = partial(InferWorker.answer, run=stage.run.for_workers(), with_example=with_example)
        for story_answers in (await stage.map(stories, answer)).values():
            answers.add(story_answers)
    return stage.run


def read_test_set(
    path: Path,
    skipped: list[DataError],
    columns: ColumnNames | None = None,
    given: Sequence[corpus.Trial] = (),
) -> Iterator[StoryQuestions]:
    """Of a workspace, only `test/` is read. Trials that are `given` take the place of the path's."""
    for trial in given or find_test_trials(path, columns or {}):
        try:
            yield read_story_questions(trial)
        except DataError as error:
            skip(error, skipped)


def _has_other_answers(file: Path, predictions: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether the file holds an answer that these lack, as another model's file or a fuller one does."""
    answered = {
        ((corpus.story_id(story), name), letter)
        for story, letters in predictions.items()
        for name, letter in letters.items()
    }
    try:
        return not read_predictions(file).items() <= answered
    except DataError:
        return file.stat().st_size > 0
