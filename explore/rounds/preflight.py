"""Reads all that a game needs from the user, so that a fault shows at the start and not after two days.

Reads a multiple-choice file of the user's, such as MMLU, to watch what tuning costs elsewhere.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import fmean

from explore.core.errors import DataError, ExploreError
from explore.core.seeds import stream
from explore.infer.answer_key import read_key
from explore.infer.stage import story_questions_in
from explore.infer.workflows import StoryQuestions
from explore.models.backends import is_served
from explore.prompts.render import render_story
from explore.questions.types import questions_of
from explore.search.cost import mean_prompt_tokens, task_tokens
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.choice_rows import question_rows, read_choice_rows
from explore.stories.columns import ColumnNames
from explore.stories.corpus import HeldOut, folders_beside
from explore.stories.story import ChoiceQuestion, Story, StoryQuestion
from explore.train.base_model import load_base
from explore.train.worlds import world_runs
from explore.worlds.stage import usable_settings


def read_eval_items(path: Path, columns: ColumnNames | None = None) -> list[StoryQuestion]:
    """It needs no story. Questions that share one share an interval."""
    items, given = [], columns or {}
    rows = question_rows(path, given, needs_story=False)
    for at, row in enumerate(read_choice_rows(rows, given, needs_story=False)):
        if (asked := row.asked).answer is None:
            raise DataError(str(path), "", "has no answers. Name their column with --columns answer=NAME")
        asked = asked if asked.lettered else asked.shuffled(stream(0, str(at), "forgetting"))
        items.append((Story.of_text(row.story or str(at), row.story), asked))
    return items


_SAMPLED = 8


@dataclass(frozen=True)
class PlayInputs:
    """`valid_stories` counts those that are used, and `given_worlds` the stories of `train.worlds`.

    Lengths are in characters: a story's mean, and the whole transfer set's. `question_tokens` and
    `search_tokens` are the means of a valid question and of a search's prompt, after the story. The second is
    worked out only on demand, since it needs an index of the corpus.
    `published_questions` are those that the training stories give. `tested_stories` has ids by text hash.
    """

    train_stories: int
    valid_stories: int
    test_stories: int
    given_worlds: int
    valid_questions: int
    test_questions: int
    valid_hash: str
    test_hash: str
    story_length: float
    question_tokens: float
    search_tokens: Callable[[], float]
    forgetting: list[StoryQuestion]
    skipped: list[DataError]
    published_questions: int
    transfer_questions: int
    transfer_length: int
    transfer_hash: str | None
    tested_stories: dict[str, str]

    @property
    def questions_hash(self) -> str:
        return self.valid_hash + self.test_hash


def read_inputs(workspace: Path, settings: Settings) -> PlayInputs:
    _check_usable(workspace, settings)
    given_worlds = sum(len(run.story_ids()) for run in world_runs((), settings))
    skipped: list[DataError] = []
    stories = list(corpus.sketched_stories(trials := corpus.find_trials(workspace, ["train"]), skipped))
    if not stories:
        raise corpus.nothing_usable(workspace, skipped)
    held_out = filter(None, (*settings.held_out, settings.play.transfer))
    HeldOut([*folders_beside(workspace), *map(Path, held_out)], settings.columns).refuse(stories)
    faults: list[DataError] = []
    valid = list(islice(story_questions_in(workspace / "valid", faults), settings.play.valid_stories))
    test = list(story_questions_in(workspace / "test", faults))
    transfer = (
        list(story_questions_in(Path(given), faults, settings.columns))
        if (given := settings.play.transfer)
        else []
    )
    if faults:
        raise ExploreError(
            f"Every valid{', transfer' if given else ''} and test story "
            f"must be readable. Mend or remove this one: {faults[0]}"
        )
    read_key(workspace / "valid", ())
    if given:
        read_key(Path(given), (), settings.columns)
    entries = [entry for _, questions in valid for entry in questions]
    return PlayInputs(
        train_stories=len(stories),
        valid_stories=len(valid),
        test_stories=len(test),
        given_worlds=given_worlds,
        valid_questions=len(entries),
        test_questions=sum(len(questions) for _, questions in test),
        valid_hash=_questions_hash(valid),
        test_hash=_questions_hash(test),
        story_length=fmean(len(render_story(story)) for story in stories),
        question_tokens=fmean(task_tokens(entry.question, entry.options, settings) for entry in entries),
        search_tokens=cache(partial(mean_prompt_tokens, trials, stories[:_SAMPLED], settings)),
        forgetting=_forgetting(settings),
        skipped=skipped,
        published_questions=sum(len(questions_of(story)) for story in stories),
        transfer_questions=sum(len(questions) for _, questions in transfer),
        transfer_length=sum(len(render_story(story)) + sum(map(_length, each)) for story, each in transfer),
        transfer_hash=_questions_hash(transfer) if given else None,
        tested_stories={story.text_hash(): story.id for story, _ in (*valid, *test, *transfer)},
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
        usable_settings(settings.worlds)


def _length(entry: ChoiceQuestion) -> int:
    return len(entry.question) + sum(map(len, entry.options))


def digest(rows: object) -> str:
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


def _questions_hash(stories: list[StoryQuestions]) -> str:
    return digest(
        [
            (story.text_hash(), [(e.id, e.question, e.options, e.answer) for e in questions])
            for story, questions in stories
        ]
    )


def _forgetting(settings: Settings) -> list[StoryQuestion]:
    """A random sample, since MMLU is ordered by subject."""
    play = settings.play
    problems = read_eval_items(Path(play.forgetting), settings.columns) if play.forgetting else []
    return stream(settings.seed, "forgetting").sample(problems, min(len(problems), play.forgetting_questions))
