"""Reads all that a game needs from the user, so that a fault shows at the start and not after two days."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from operator import attrgetter
from pathlib import Path
from statistics import fmean

from explore.core.errors import DataError, ExploreError
from explore.core.seeds import stream
from explore.infer.answer_key import read_key
from explore.infer.scoring import Key
from explore.infer.stage import read_test_set
from explore.infer.workflows import StoryQuestions
from explore.models.backends import is_served
from explore.prompts.render import Prompt, estimate_token_count, render_options, render_story
from explore.questions.types import questions_of
from explore.rounds.record import FORGETTING, TEST, TRANSFER, VALID
from explore.runner.cost import Cost
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.choice_rows import read_choice_rows, read_question_rows
from explore.stories.columns import ColumnNames
from explore.stories.dyntom import LoadedTrial
from explore.stories.story import ChoiceQuestion, Story, StoryQuestion
from explore.train.base_model import load_base
from explore.train.proved import find_proved_runs
from explore.worlds.stage import find_usable_settings


@dataclass(frozen=True)
class EvalSet:
    """Questions that a game's models answer. If they are a sample of the file, `trials` holds them."""

    path: Path
    stories: list[StoryQuestions]
    digest: str
    trials: Sequence[LoadedTrial] = ()

    @classmethod
    def read(cls, path: Path, columns: ColumnNames | None = None, limit: int | None = None) -> "EvalSet":
        faults: list[DataError] = []
        stories = list(islice(read_test_set(path, faults, columns), limit))
        if faults:
            raise ExploreError(
                f"Every story that a game tests on must be readable. Mend or remove this one: {faults[0]}"
            )
        shown = attrgetter("id", "question", "options", "answer")
        rows = [(story.text_hash(), list(map(shown, questions))) for story, questions in stories]
        return cls(path, stories, _digest(rows))

    def read_key(self, columns: ColumnNames) -> Key:
        if self.trials:
            return {(story.id, asked.id): asked for story, questions in self.stories for asked in questions}
        key = read_key(self.path, (), columns)
        answered = set(list(dict.fromkeys(story for story, _ in key))[: len(self.stories)])
        return {place: truth for place, truth in key.items() if place[0] in answered}

    @cached_property
    def cost(self) -> Cost:
        """The cost of asking each question once."""
        return sum((Cost.of(render_story(story), _as_tasks(asked)) for story, asked in self.stories), Cost())

    @cached_property
    def question_tokens(self) -> int:
        return estimate_token_count(*(task for _, asked in self.stories for task in _as_tasks(asked)))


@dataclass(frozen=True)
class PlayInputs:
    """`tests` has valid and test, and any transfer and forgetting sets. `stories` are the usable `trials`.

    `story_tokens` is a training story's mean. `given_worlds` counts the stories of `train.worlds`.
    """

    trials: Sequence[corpus.Trial]
    stories: list[Story]
    skipped: list[DataError]
    story_tokens: float
    published_questions: int
    given_worlds: int
    tests: dict[str, EvalSet]

    @property
    def questions_hash(self) -> str:
        return self.tests[VALID].digest + self.tests[TEST].digest

    @property
    def fixed(self) -> dict[str, str | None]:
        """The hashes that a resumed game may not change."""
        digests = {name: test.digest for name, test in self.tests.items()}
        return {
            "the valid questions' hash": digests[VALID],
            "the forgetting file's hash": digests.get(FORGETTING, _digest([])),
            "the transfer set's hash": digests.get(TRANSFER),
        }


def read_inputs(workspace: Path, settings: Settings) -> PlayInputs:
    _check_usable(workspace, settings)
    play, given_worlds = settings.play, sum(len(run.results) for run in find_proved_runs((), settings))
    trials, skipped = corpus.find_trials(workspace, ["train"]), list[DataError]()
    if not (stories := list(corpus.load_sketched_stories(trials, skipped))):
        raise corpus.nothing_usable_error(workspace, skipped)
    held_out = map(Path, filter(None, (*settings.held_out, play.transfer)))
    corpus.HeldOut([*corpus.find_held_out_folders(workspace), *held_out], settings.columns).refuse(stories)
    firsts: dict[str, Story] = {}  # The search skips copies too.
    stories = [story for story in stories if firsts.setdefault(story.text_hash(), story) is story]
    tests = {VALID: EvalSet.read(workspace / VALID, limit=play.valid_stories)}
    if play.transfer:
        tests[TRANSFER] = EvalSet.read(Path(play.transfer), settings.columns)
    if play.forgetting:
        tests[FORGETTING] = _sample_forgetting(Path(play.forgetting), settings)
    for test in tests.values():
        test.read_key(settings.columns)
    return PlayInputs(
        trials=trials,
        stories=stories,
        skipped=skipped,
        story_tokens=fmean(estimate_token_count(render_story(story)) for story in stories),
        published_questions=sum(len(questions_of(story)) for story in stories),
        given_worlds=given_worlds,
        tests=tests | {TEST: EvalSet.read(workspace / TEST)},
    )


def _check_usable(workspace: Path, settings: Settings) -> None:
    if missing := [f"{name}/" for name in ("train", "valid", "test") if not (workspace / name).is_dir()]:
        raise ExploreError(
            f"{workspace} has no {' or '.join(missing)}. Make a workspace with `explore split`."
        )
    if settings.tunes_verifier and is_served(settings.target.model) and not settings.serve.manage:
        raise ExploreError(
            "A game's best-of-n tunes a verifier, and serves it in the target's place. Let the game start "
            "the servers (serve.manage), name a verifier.model of your own, or set infer.rule to majority."
        )
    if "best-of-n" in settings.play.workflows and (named := settings.verifier.model) and not is_served(named):
        load_base(named)
    if settings.play.worlds:
        find_usable_settings(settings.worlds)


def read_eval_items(path: Path, columns: ColumnNames | None = None) -> list[StoryQuestion]:
    """Reads a multiple-choice file such as MMLU, which needs no stories."""
    items, given = [], columns or {}
    rows = read_question_rows(path, given, needs_story=False)
    for at, row in enumerate(read_choice_rows(rows, given, needs_story=False)):
        if (asked := row.asked).answer is None:
            raise DataError(str(path), "", "has no answers. Name their column with --columns answer=NAME")
        asked = asked if asked.lettered else asked.shuffled(stream(0, str(at), "forgetting"))
        items.append((Story.of_text(row.story or str(at), row.story), asked))
    return items


def _sample_forgetting(path: Path, settings: Settings) -> EvalSet:
    """The sample is random, since MMLU is ordered by subject. Questions that share a story stay together."""
    items = read_eval_items(path, settings.columns)
    count = min(len(items), settings.play.forgetting_questions)
    items = stream(settings.seed, "forgetting").sample(items, count)
    by_story: dict[str, StoryQuestions] = {}
    for at, (story, asked) in enumerate(items):
        _, questions = by_story.setdefault(story.id, (replace(story, id=f"forgetting{at}"), []))
        questions.append(replace(asked, id=f"question{at}", lettered=True))
    stories = list(by_story.values())
    trials = [LoadedTrial(story.id, story.id, str(path), (story, asked)) for story, asked in stories]
    rows = [(render_story(story) + asked.question, asked.options, asked.answer) for story, asked in items]
    return EvalSet(path, stories, _digest(rows), trials)


def _as_tasks(questions: Sequence[ChoiceQuestion]) -> list[str]:
    return [render_options(Prompt("", asked.question, asked.options)) for asked in questions]


def _digest(rows: object) -> str:
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]
