"""Answers every question of a test set with one model. Replies are stored, so a rerun resumes."""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean

from explore.errors import DataError, ExploreError, PromptTooLongError
from explore.files import check_writable, write_json
from explore.infer.workflows import Answerer, Votes
from explore.models.loading import is_url, open_model
from explore.models.origin import read_origin
from explore.models.protocol import Backend, low_mass_warning
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress, work_through
from explore.prompts import Prompt, prompt_style, render_story
from explore.questions.question import LETTERS
from explore.questions.sheet import Entry, read_sheet
from explore.runs.run import Run, first_free
from explore.seeds import stream
from explore.settings import Settings
from explore.stories import corpus
from explore.stories.story import Story

log = logging.getLogger(__name__)

STAGE = "infer"
Paper = tuple[Story, list[Entry]]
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
    prompts: int = 0
    tokens: int = 0

    def count(self, prompts: int, tokens: int) -> None:
        self.prompts += prompts
        self.tokens += tokens


async def answer_exam(exam: Exam, settings: Settings, progress: Progress) -> Answers:
    """Of a workspace, only `test/` is read."""
    answers = Answers()
    papers = list(islice(papers_in(exam.stories, answers.skipped), settings.limit))
    if not papers:
        raise corpus.nothing_usable(exam.stories, answers.skipped)
    _check_out(exam)
    _warn_if_trained_on(papers, settings)
    fixed = {"target.scoring": settings.target.scoring, "target.system_prompt": settings.target.system_prompt}
    fixed["the prompt's wording"] = prompt_style(settings.target.scoring)
    async with open_model(settings.target) as model:
        run = exam.run or _default_run(exam.stories, settings, model)
        run.check(STAGE, fixed)
        with run.locked():
            run.begin(STAGE, settings.model_dump(mode="json"), fixed, model.identity)
            run.refuse_to_overwrite(exam.out)
            log.info("Replies are kept in %s", run.path)
            progress.start(len(papers), 0)
            sitting = _Sitting(run, model, settings, answers, progress)
            await work_through(iter(papers), sitting.answer, model.concurrency)
    answers.predictions = {story.id: answers.predictions[story.id] for story, _ in papers}
    if answers.letter_masses and (warning := low_mass_warning(fmean(answers.letter_masses))):
        log.warning("%s", warning)
    write_json(exam.out, answers.predictions)
    return answers


def papers_in(path: Path, skipped: list[DataError]) -> Iterator[Paper]:
    """Of a workspace, only `test/`."""
    for trial in corpus.find_trials(path, ["test"]):
        try:
            story, sheet = corpus.load_story(trial), trial.questions()
            if sheet is None:
                raise trial.story().error(f"has no {corpus.LETTERED_FILE}; `explore questions` can write one")
            yield story, read_sheet(sheet, None)
        except DataError as error:
            corpus.skip(error, skipped)


def _check_out(exam: Exam) -> None:
    """Now, and not after hours of answering."""
    corpus.refuse_to_overwrite_data(exam.out)
    if exam.out.exists() and exam.out.samefile(exam.stories):
        raise ExploreError(f"{exam.out} is the test set itself. Choose another --out.")
    check_writable(exam.out)


def _warn_if_trained_on(papers: list[Paper], settings: Settings) -> None:
    target = settings.target
    origin = read_origin(target.weights if is_url(target.model or "") else target.model)
    if origin and (seen := [story.id for story, _ in papers if story.text_hash() in origin.stories]):
        log.warning(
            "The model was trained on %d of these stories, such as %s, so its accuracy here is no test.",
            len(seen),
            seen[0],
        )


def _default_run(stories: Path, settings: Settings, model: Backend) -> Run:
    """New weights under an old name get a new folder, and never the old replies."""
    target = settings.target
    key = [
        str(stories.resolve()),
        target.model,
        target.weights,
        model.identity.name,
        target.scoring,
        target.system_prompt,
    ]
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:8]
    return first_free(Path("runs") / f"{STAGE}-{digest}", STAGE, model.identity)


@dataclass(frozen=True)
class _Sitting:
    run: Run
    model: Backend
    settings: Settings
    answers: Answers
    progress: Progress

    async def answer(self, paper: Paper) -> None:
        story, sheet = paper
        context, orders = render_story(story), [self._order(story, entry) for entry in sheet]
        prompts = [
            Prompt(context, entry.question, entry.reordered(order).options)
            for entry, order in zip(sheet, orders, strict=True)
        ]
        with self.run.replies(STAGE, story.id) as replies:
            model = Counted(Cached(Counted(self.model, self.progress.count), replies), self.answers.count)
            answerer = Answerer(
                model, self.settings.infer, self.settings.seed, self.answers.votes, self.answers.letter_masses
            )
            try:
                choices = await answerer.answer(prompts)
            except PromptTooLongError as error:
                raise PromptTooLongError(f"{story.id}: {error}") from None
        self.answers.predictions[story.id] = {
            entry.id: LETTERS[order[choice]]
            for entry, order, choice in zip(sheet, orders, choices, strict=True)
        }
        self.progress.finish_one()

    def _order(self, story: Story, entry: Entry) -> list[int]:
        """An unlettered sheet lists the answer first, which a model that likes `a` would profit from."""
        order = list(range(len(entry.options)))
        if not entry.lettered:
            stream(self.settings.seed, story.id, entry.id, "exam").shuffle(order)
        return order
