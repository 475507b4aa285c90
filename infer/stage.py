"""Answers every question of a test set with one model. Replies are stored, so a rerun resumes."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from explore.crews.crew import open_crew
from explore.errors import DataError, ExploreError
from explore.files import check_writable, move_aside, write_json, write_keeping, write_lines
from explore.infer.candidates import CANDIDATES_FILE, Candidates, candidates_beside
from explore.infer.key import read_predictions
from explore.infer.reviewing import Reviewed, review_stories
from explore.infer.tracing import chosen_letter
from explore.infer.worker import STAGE, Paper, Script, Sitting, open_sitting, read_paper
from explore.infer.workflows import Votes
from explore.models.identity import Identity
from explore.models.origin import warn_if_trained_on
from explore.models.protocol import low_mass_warning
from explore.progress import Progress
from explore.runs.naming import default_path, first_free
from explore.runs.run import Run
from explore.settings import Rule, Settings, prompting
from explore.stories import corpus

log = logging.getLogger(__name__)

Predictions = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Exam:
    """With no `run`, replies are kept in a folder under runs/."""

    stories: Path
    out: Path
    run: Run | None = None


@dataclass
class Answers:
    predictions: Predictions = field(default_factory=dict)
    skipped: list[DataError] = field(default_factory=list)
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)
    candidates: dict[str, list[Candidates]] = field(default_factory=dict)
    prompts: int = 0
    tokens: int = 0

    def add(self, story: str, script: Script) -> None:
        self.predictions[story] = script.letters
        if script.candidates:
            self.candidates[story] = script.candidates
        self.votes += script.votes
        self.letter_masses += script.letter_masses
        self.prompts += script.prompts
        self.tokens += script.tokens

    def decide(self, story: str, reviewed: Reviewed, rule: Rule) -> None:
        """Gives the story's candidates their scores, and picks among them."""
        scores, direct = iter(reviewed.scores), self.predictions[story]
        pools = [
            replace(each, step_scores=tuple(islice(scores, len(each.answers))))
            for each in self.candidates[story]
        ]
        self.candidates[story] = pools
        self.predictions[story] = {
            str(each.id): chosen_letter(each, rule) or direct[str(each.id)] for each in pools
        }
        self.votes += Votes(len(reviewed.scores), reviewed.scores.count(()), len(direct))
        self.prompts += reviewed.prompts
        self.tokens += reviewed.tokens


async def answer_exam(exam: Exam, settings: Settings, progress: Progress) -> Answers:
    """Of a workspace, only `test/` is read."""
    answers = Answers()
    papers = islice(papers_in(exam.stories, answers.skipped), settings.limit)
    hashes = {story.id: story.text_hash() for story, _ in papers}
    if not hashes:
        raise corpus.nothing_usable(exam.stories, answers.skipped)
    _check_out(exam)
    warn_if_trained_on(hashes, settings.target, "model")
    if is_verified := settings.infer.workflow == "best-of-n":
        warn_if_trained_on(hashes, settings.verifier, "verifier")
        check_writable(candidates_beside(exam.out))
    run = await _sit(exam, list(hashes), settings, answers, progress)
    if is_verified:
        with run.locked():
            log.info("Scoring the traces with %s.", settings.verifier.model)
            reviewed = await review_stories(run, STAGE, list(hashes), settings, progress)
            for story in hashes:
                answers.decide(story, reviewed[story], settings.infer.rule)
            pools = [each for story in hashes for each in answers.candidates[story]]
            write_lines(run.path / CANDIDATES_FILE, pools)
            write_keeping(candidates_beside(exam.out), pools)
    answers.predictions = {story: answers.predictions[story] for story in hashes}
    if answers.letter_masses and (warning := low_mass_warning(fmean(answers.letter_masses))):
        log.warning("%s", warning)
    if exam.out.exists() and _has_others(exam.out, answers.predictions):
        move_aside(exam.out)
    write_json(exam.out, answers.predictions)
    return answers


async def _sit(
    exam: Exam, stories: list[str], settings: Settings, answers: Answers, progress: Progress
) -> Run:
    fixed = prompting(settings.target)

    def take(story: str, script: Script) -> None:
        answers.add(story, script)
        progress.finish_one()

    async with open_crew(partial(open_sitting, exam.stories.absolute()), settings, progress) as crew:
        run = exam.run or _default_run(exam.stories, settings, crew.identity)
        run.check(STAGE, fixed)
        with run.locked():
            run.begin(STAGE, settings.model_dump(mode="json"), fixed, crew.identity)
            run.refuse_to_overwrite(exam.out)
            log.info("Replies are kept in %s", run.path)
            progress.start(len(stories), 0)
            task = partial(Sitting.answer, run=run.for_workers())
            await crew.work(stories, task, take, run.unchecked(STAGE))
    return run


def papers_in(path: Path, skipped: list[DataError]) -> Iterator[Paper]:
    """Of a workspace, only `test/`."""
    for trial in corpus.find_trials(path, ["test"]):
        try:
            yield read_paper(trial)
        except DataError as error:
            corpus.skip(error, skipped)


def _has_others(file: Path, predictions: Predictions) -> bool:
    """Whether it holds more than answers to these questions, as after a lower limit or for another set."""
    answered = {(corpus.story_id(story), name) for story, each in predictions.items() for name in each}
    try:
        return not read_predictions(file).keys() <= answered
    except DataError:
        return file.stat().st_size > 0


def _check_out(exam: Exam) -> None:
    """Now, and not after hours of answering."""
    corpus.refuse_to_overwrite_data(exam.out)
    if exam.out.exists() and exam.out.samefile(exam.stories):
        raise ExploreError(f"{exam.out} is the test set itself. Choose another --out.")
    check_writable(exam.out)


def _default_run(stories: Path, settings: Settings, model: Identity) -> Run:
    """New weights under an old name get a new folder, and never the old replies."""
    prefix = default_path(STAGE, settings.target, {}, stories.resolve(), model.name)
    return first_free(prefix, STAGE, model)
