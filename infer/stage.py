"""Answers every question of a test set with one model. Replies are stored, so a rerun resumes."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from explore.core.errors import DataError, ExploreError, skip
from explore.core.progress import Progress
from explore.infer.answer_key import AnswerNotes, mostly_fell_back, read_predictions, save_notes
from explore.infer.best_of_n import (
    CANDIDATES_FILE,
    Candidates,
    StepScores,
    candidates_beside,
    chosen_letter,
    score_steps,
    settle_example,
    turns_of,
)
from explore.infer.workflows import (
    STAGE,
    WORKFLOWS,
    InferWorker,
    StoryPredictions,
    StoryQuestions,
    Votes,
    open_infer_worker,
    read_story_questions,
)
from explore.models.backends import find_model_name
from explore.models.identity import read_trained_stories
from explore.models.protocol import Basis, low_mass_warning, warn_of_inexact
from explore.runner.resume import default_path
from explore.runner.stage import StageSpec, open_stage
from explore.runs.run import Run
from explore.runs.trials import find_test_trials
from explore.settings.schema import ModelSettings, Rule, Settings, VerifierSettings, prompting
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

Predictions = dict[str, dict[str, str]]
VerifierOpener = Callable[[], Awaitable[VerifierSettings]]


@dataclass(frozen=True)
class InferJob:
    """With no `run`, replies are kept in a folder under runs/.

    `trials` that are given take the place of reading `stories`.
    `open_verifier` is for one that can be reached only once the traces are written.
    """

    stories: Path
    out: Path
    run: Run | None = None
    open_verifier: VerifierOpener | None = None
    trials: Sequence[corpus.Trial] = ()


@dataclass
class Answers:
    """`fell_back` has, by story, the questions that `direct` answered since no sample did."""

    predictions: Predictions = field(default_factory=dict)
    fell_back: dict[str, list[str]] = field(default_factory=dict)
    trained_on: set[str] = field(default_factory=set)
    skipped: list[DataError] = field(default_factory=list)
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)
    bases: Counter[Basis] = field(default_factory=Counter)
    candidates: dict[str, list[Candidates]] = field(default_factory=dict)
    prompts: int = 0
    tokens: int = 0

    @property
    def questions(self) -> int:
        return sum(map(len, self.predictions.values()))

    @property
    def fallbacks(self) -> int:
        return sum(map(len, self.fell_back.values()))

    def check(self, out: Path) -> None:
        """Raises if `out`, though it was written, is not the workflow's answers to the whole test set."""
        if self.skipped:
            stories = "1 story" if len(self.skipped) == 1 else f"{len(self.skipped):,} stories"
            raise ExploreError(
                f"{out} lacks {stories} that could not be read. Mend and rerun; "
                f"stored replies are reused. The first: {self.skipped[0]}"
            )
        if mostly_fell_back(self.fallbacks, self.questions):
            raise ExploreError(
                f"The workflow failed: {self.fallbacks:,} of the {self.questions:,} answers in {out} are "
                "those of direct, as no sample gave one. If the samples were cut off, raise infer.max_tokens "
                "for reason or infer.step_tokens for best-of-n. Otherwise use another model or workflow."
            )

    def add(self, story: str, predicted: StoryPredictions) -> None:
        self.predictions[story], self.fell_back[story] = predicted.letters, predicted.fell_back
        if predicted.candidates:
            self.candidates[story] = predicted.candidates
        self.votes += predicted.votes
        self.letter_masses += predicted.letter_masses
        self.bases += predicted.bases
        self.prompts += predicted.prompts
        self.tokens += predicted.tokens

    def decide(self, story: str, step_scores: StepScores, rule: Rule) -> None:
        """Gives the story's candidates their scores, and picks among them."""
        scores, direct = iter(step_scores.scores), self.predictions[story]
        pools = [
            replace(each, step_scores=tuple(islice(scores, len(each.answers))))
            for each in self.candidates[story]
        ]
        self.candidates[story] = pools
        self.predictions[story] = {
            str(each.id): chosen_letter(each, rule) or direct[str(each.id)] for each in pools
        }
        self.votes += Votes(len(step_scores.scores), step_scores.scores.count(()))
        self.prompts += step_scores.prompts
        self.tokens += step_scores.tokens

    def vote(self) -> None:
        """With no verifier. The candidates are dropped, since equal scores would pass for a verifier's."""
        for story, pools in self.candidates.items():
            equal: list[tuple[float, ...]] = [
                (1.0,) * len(turns) for each in pools for turns in turns_of(each)
            ]
            self.decide(story, StepScores(equal, None, 0, 0, Counter()), "majority")
        self.candidates = {}


async def answer_questions(job: InferJob, settings: Settings, progress: Progress) -> Answers:
    """Of a workspace, only `test/` is read."""
    answers = Answers()
    readable = story_questions_in(job.stories, answers.skipped, settings.columns, job.trials)
    hashes = {story.id: story.text_hash() for story, _ in islice(readable, settings.limit)}
    if not hashes:
        raise corpus.nothing_usable_error(job.stories, answers.skipped)
    _check_out(job)
    answers.trained_on = _trained_on(hashes, settings.target, "model")
    has_traces = WORKFLOWS[settings.infer.workflow].writes_traces
    if is_verified := has_traces and settings.uses_verifier:
        check_writable(candidates_beside(job.out))
    run = await _answer_stories(job, list(hashes), settings, answers, progress)
    if is_verified:
        if job.open_verifier:
            settings = settings.replace(verifier=await job.open_verifier())
        answers.trained_on |= _trained_on(hashes, settings.verifier, "verifier")
        with run.locked():
            log.info("Scoring the traces with %s.", settings.verifier.model)
            step_scores = await score_steps(run, STAGE, list(hashes), settings, progress)
            for story in hashes:
                answers.decide(story, step_scores[story], settings.infer.rule)
            pools = [each for story in hashes for each in answers.candidates[story]]
            write_lines(run.path / CANDIDATES_FILE, pools)
            write_lines_output(candidates_beside(job.out), pools)
    elif has_traces:
        answers.vote()
        for earlier in (candidates_beside(job.out), run.path / CANDIDATES_FILE):
            if earlier.exists():
                move_aside(earlier)
    if answers.letter_masses and (warning := low_mass_warning(fmean(answers.letter_masses))):
        log.warning("%s", warning)
    warn_of_inexact(answers.bases)
    _write_predictions(job, settings, answers)
    return answers


def _write_predictions(job: InferJob, settings: Settings, answers: Answers) -> None:
    trials = job.trials or find_test_trials(job.stories, settings.columns)
    names = {trial.id: corpus.name_in_answers(trial) for trial in trials if trial.id in answers.predictions}
    answers.predictions = {name: answers.predictions[story] for story, name in names.items()}
    loses_answers = job.out.exists() and _has_others(job.out, answers.predictions)
    write_json_output(job.out, answers.predictions, keep=loses_answers or None)
    places = [(name, question) for story, name in names.items() for question in answers.fell_back[story]]
    trained_on = [name for story, name in names.items() if story in answers.trained_on]
    workflow = settings.infer.workflow if answers.votes.samples else None
    save_notes(job.out, AnswerNotes(workflow, places, trained_on))


def _trained_on(hashes: Mapping[str, str], model: ModelSettings, role: str) -> set[str]:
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
        found = await stage.map(stories, answer)
    for story, predicted in found.items():
        answers.add(story, predicted)
    return stage.run


def story_questions_in(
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


def _has_others(file: Path, predictions: Predictions) -> bool:
    """Whether it holds an answer that these lack, as another model's file or a fuller one does."""
    answered = {
        ((corpus.story_id(story), name), letter)
        for story, letters in predictions.items()
        for name, letter in letters.items()
    }
    try:
        return not read_predictions(file).items() <= answered
    except DataError:
        return file.stat().st_size > 0


def _check_out(job: InferJob) -> None:
    """Now, and not after hours of answering."""
    corpus.refuse_to_overwrite_data(job.out)
    if job.out.exists() and job.out.samefile(job.stories):
        raise ExploreError(f"{job.out} is the test set itself. Choose another --out.")
    check_writable(job.out)
