"""A whole game on a few stories and questions, which finds faults early and measures the machine."""

import logging
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.infer.workflows import read_story_questions
from explore.models.backends import is_served
from explore.models.chat import Style
from explore.questions.question_file import encode_questions
from explore.rounds.estimate import (
    Speeds,
    build_estimator,
    guessed_speeds,
    shown_speeds,
    workflow_rates,
)
from explore.rounds.play import PlayJob, check_game, check_programs, fixed_settings, play
from explore.rounds.preflight import PlayInputs, read_inputs
from explore.rounds.record import STAGE, Arm, PlayRun
from explore.rounds.submission import restore_handed_in
from explore.runner.resume import check_settings
from explore.runs.run import Run
from explore.settings.schema import PROMPTS_PER_KEPT_ITEM, Settings
from explore.stories import corpus
from explore.stories.corpus import name_trial_folders
from explore.system.files import find_unused_path, new_folder, read_record, write_json, write_record
from explore.system.processes import visible_gpus

log = logging.getLogger(__name__)

_RESULT = "rehearsal.json"
# A job with fewer times the rehearsal's stories is its own rehearsal.
_WORTH_REHEARSING = 4
_PLANTED_ON_A_CPU = 2
# Speeds are in the estimator's own tokens, so raise this whenever it counts the same work otherwise.
_COUNTING = 3


@dataclass(frozen=True)
class Rehearsal:
    gpus: int
    stories: int
    speeds: Speeds
    style: Style | None
    letter_mass: float | None
    counting: int = 1


def _folder_of(run: Run) -> Path:
    return run.path.resolve().with_name(f"{run.path.resolve().name}-rehearsal")


def rehearsal_game(run: Run) -> PlayRun:
    return PlayRun(Run(_folder_of(run) / "game"))


def measured_speeds(run: Run) -> Speeds | None:
    """The last rehearsal's speeds, if it had as many GPUs and counted tokens as this version does."""
    file = _folder_of(run) / _RESULT
    rehearsal = read_record(file, Rehearsal) if file.exists() else None
    is_like = rehearsal and (rehearsal.gpus, rehearsal.counting) == (len(visible_gpus()), _COUNTING)
    return rehearsal.speeds if rehearsal and is_like else None


def rehearses_first(job: PlayJob, settings: Settings, inputs: PlayInputs) -> bool:
    """A large job with a time limit begins with a rehearsal, unless it has had one."""
    needs_the_user = is_served(settings.target.model) and not settings.serve.manage
    if job.end is None or needs_the_user or job.run.exists() or measured_speeds(job.run):
        return False
    stories = len(inputs.story_ids[: settings.limit])
    return settings.play.rounds > 0 and stories >= _WORTH_REHEARSING * _stories(settings)


async def speeds_to_plan_with(job: PlayJob, settings: Settings, progress: Progress) -> Speeds | None:
    if speeds := measured_speeds(job.run):
        return speeds
    if job.end is None or not rehearses_first(job, settings, read_inputs(job.workspace, settings)):
        return None
    await check_programs((await check_game(job, settings))[0], PlayRun(job.run))
    log.info("Rehearsing first, to measure this machine.")
    try:
        return (await rehearse(job, settings, progress)).speeds
    except ExploreError as error:
        log.warning("%s\nThe rehearsal failed. The game begins anyway, so that there is a submission.", error)
        return None


async def rehearse(job: PlayJob, settings: Settings, progress: Progress) -> Rehearsal:
    """One that was cut short is resumed. An earlier one that ended, or had other settings, is moved aside."""
    read_inputs(job.workspace, settings)
    folder, gpus = _folder_of(job.run), len(visible_gpus())
    small, game, workspace = _scaled_down(settings, gpus), rehearsal_game(job.run), folder / "workspace"
    if folder.exists() and not _can_resume(game, small):
        log.info("Moved the earlier rehearsal to %s.", folder.rename(find_unused_path(Path(f"{folder}.old"))))
    if not workspace.exists():
        _sample_workspace(job.workspace, workspace, small, questions=40 if gpus else 5)
    try:
        starting = await play(PlayJob(workspace, game.run, job.afresh, is_rehearsal=True), small, progress)
    finally:
        restore_handed_in(settings)
    estimator = await build_estimator(small, read_inputs(workspace, small), gpus)
    speeds = shown_speeds(game, estimator, guessed_speeds(small, gpus), starting)
    rates = speeds.rates | dict(workflow_rates(game, estimator))
    searched = game.folder(Arm(1))
    masses = [each.letter_mass for each in searched.results.values() if each.letter_mass is not None]
    rehearsal = Rehearsal(
        gpus,
        len(searched.results),
        replace(speeds, rates=rates, basis="measured in a rehearsal"),
        searched.search_stage().model.style,
        fmean(masses) if masses else None,
        _COUNTING,
    )
    write_record(folder / _RESULT, rehearsal)
    shutil.rmtree(searched.training.model)
    return rehearsal


def _stories(settings: Settings) -> int:
    return settings.play.rehearsal_stories or (16 if visible_gpus() else 2)


def _scaled_down(settings: Settings, gpus: int) -> Settings:
    """On GPUs each story gets its whole budget, and the judge its whole gate."""
    whole = {"time_limit": None, "deadline": None, "out": None, "prune": False, "transfer": None}
    whole |= {"control": False, "plain_sft": False}
    small = settings.replace_in("play", rounds=1, forgetting_questions=_stories(settings), **whole)
    small = small.replace_in("worlds", stories=min(settings.worlds.stories, _stories(settings)))
    small = small.replace_in("verifier", stories=min(settings.verifier.stories, 2 + _stories(settings)))
    if not gpus:
        small = small.replace_in("search", budget=PROMPTS_PER_KEPT_ITEM, keep=1)
        small = small.replace_in("judge", planted=min(settings.judge.planted, _PLANTED_ON_A_CPU))
        small = small.replace_in("play", override_gate=True)
    return small.replace(limit=_stories(settings))


def _can_resume(game: PlayRun, settings: Settings) -> bool:
    try:
        check_settings(game.run, STAGE, fixed_settings(settings))
    except ExploreError:
        return False
    return not (game.run.path.parent / _RESULT).exists()


def _sample_workspace(source: Path, out: Path, settings: Settings, questions: int) -> None:
    """All training stories stay, since distractors are drawn from them."""
    with new_folder(out) as folder:
        (folder / "train").symlink_to(os.path.relpath((source / "train").resolve(), out))
        for split in ("valid", "test"):
            trials = corpus.find_trials(source / split)[: max(1, _stories(settings) // 2)]
            names = name_trial_folders(trial.id for trial in trials)
            for trial in trials:
                asked, rng = read_story_questions(trial)[1], stream(settings.seed, trial.id, "rehearsal")
                drawn = [each.shuffled(rng) for each in rng.sample(asked, min(questions, len(asked)))]
                write_json(folder / split / names[trial.id] / corpus.STORY_FILE, trial.story().value)
                write_json(folder / split / names[trial.id] / corpus.LETTERED_FILE, encode_questions(drawn))
