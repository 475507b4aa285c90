"""Reads all that a game needs from the user, so that a fault shows at the start and not after two days."""

import hashlib
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean

from explore.errors import DataError, ExploreError
from explore.infer.key import read_key
from explore.infer.stage import papers_in
from explore.prompts import render_story
from explore.rounds.forgetting import read_problems
from explore.rounds.quiz import Problem
from explore.seeds import stream
from explore.settings import Settings
from explore.stories import corpus
from explore.stories.heldout import HeldOut, folders_beside
from explore.train.worlds import world_runs
from explore.worlds.stage import usable_settings


@dataclass(frozen=True)
class Inputs:
    """`valid_stories` counts those that are used, and `given_worlds` the stories of `train.worlds`.

    Lengths are means, in characters.
    """

    train_stories: int
    valid_stories: int
    test_stories: int
    given_worlds: int
    valid_questions: int
    test_questions: int
    valid_hash: str
    story_length: float
    question_length: float
    forgetting: list[Problem]
    skipped: list[DataError]


def read_inputs(workspace: Path, settings: Settings) -> Inputs:
    if missing := [f"{name}/" for name in ("train", "valid", "test") if not (workspace / name).is_dir()]:
        raise ExploreError(
            f"{workspace} has no {' or '.join(missing)}. Make a workspace with `explore split`."
        )
    if settings.play.worlds:
        usable_settings(settings.worlds)
    given_worlds = sum(len(run.story_ids()) for run in world_runs((), settings))
    skipped: list[DataError] = []
    stories = list(corpus.sketched_stories(corpus.find_trials(workspace, ["train"]), skipped))
    if not stories:
        raise corpus.nothing_usable(workspace, skipped)
    HeldOut([*folders_beside(workspace), *map(Path, settings.held_out)]).refuse(stories)
    faults: list[DataError] = []
    valid = list(islice(papers_in(workspace / "valid", faults), settings.play.valid_stories))
    test = list(papers_in(workspace / "test", faults))
    if faults:
        raise ExploreError(
            f"Every valid and test story must be readable. Mend or remove this one: {faults[0]}"
        )
    read_key(workspace / "valid", ())
    entries = [entry for _, sheet in valid for entry in sheet]
    rows = [
        (story.text_hash(), [(e.id, e.question, e.options, e.answer) for e in sheet])
        for story, sheet in valid
    ]
    return Inputs(
        train_stories=len(stories),
        valid_stories=len(valid),
        test_stories=len(test),
        given_worlds=given_worlds,
        valid_questions=len(entries),
        test_questions=sum(len(sheet) for _, sheet in test),
        valid_hash=digest(rows),
        story_length=fmean(len(render_story(story)) for story in stories),
        question_length=fmean(len(entry.question) + sum(map(len, entry.options)) for entry in entries),
        forgetting=_forgetting(settings),
        skipped=skipped,
    )


def digest(rows: object) -> str:
    return hashlib.sha256(repr(rows).encode()).hexdigest()[:16]


def _forgetting(settings: Settings) -> list[Problem]:
    """A random sample, since MMLU is ordered by subject."""
    play = settings.play
    problems = read_problems(Path(play.forgetting)) if play.forgetting else []
    return stream(settings.seed, "forgetting").sample(problems, min(len(problems), play.forgetting_questions))
