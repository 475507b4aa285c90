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
from explore.rounds.arm import Arm
from explore.rounds.estimate import Speeds, build_estimator
from explore.rounds.play import check_game, check_programs, fixed_settings, play
from explore.rounds.preflight import PlayInputs, read_inputs
from explore.rounds.record import DIRECT, STAGE, PlayRun
from explore.rounds.round import PlayJob
from explore.rounds.schedule import Schedule
from explore.rounds.submission import restore_handed_in
from explore.runner.stage import check_settings
from explore.runs.run import Run
from explore.settings.schema import PROMPTS_PER_KEPT_ITEM, Settings
from explore.stories import corpus
from explore.system.files import find_unused_path, new_folder, read_record, write_json, write_record
from explore.system.processes import visible_gpus

log = logging.getLogger(__name__)

_RESULT = "rehearsal.json"
# A job with fewer times the rehearsal's stories is its own rehearsal.
_WORTH_REHEARSING = 4
_PLANTED_ON_A_CPU = 2
# Speeds are in the estimator's own tokens, so raise this whenever it counts the same work otherwise.
_COUNTING = 5


@dataclass(frozen=True)
class Rehearsal:
    gpus: int
    stories: int
    speeds: Speeds
    style: Style | None
    letter_mass: float | None
    counting: int = 1


async def rehearse(job: PlayJob, settings: Settings, progress: Progress) -> Rehearsal:
    """A rehearsal that was cut short is resumed. One that ended, or had other settings, is moved aside."""
    read_inputs(job.workspace, settings)
    game, small = rehearsal_game(job.game), _scale_down(settings)
    folder, gpus = game.run.path.parent, len(visible_gpus())
    if folder.exists() and not _can_resume(game, small):
        log.info("Moved the earlier rehearsal to %s.", folder.rename(find_unused_path(Path(f"{folder}.old"))))
    if not (workspace := folder / "workspace").exists():
        _sample_workspace(job.workspace, workspace, small, questions=40 if gpus else 5)
    try:
        starting = await play(PlayJob(workspace, game, job.afresh, is_rehearsal=True), small, progress)
    finally:
        restore_handed_in(settings)
    estimator = await build_estimator(Schedule(game, small, read_inputs(workspace, small)), gpus)
    speeds = replace(estimator.measure_speeds(game, None, starting), basis="measured in a rehearsal")
    for work in estimator.final():
        if work.kind != DIRECT:
            speeds.rates[work.kind] = work.tokens / game.run.status(f"{STAGE}/{work.kind}").seconds
    searched = game.folder(Arm(1))
    masses = [result.letter_mass for result in searched.results.values() if result.letter_mass is not None]
    style, mass = searched.search_stage().model.style, fmean(masses) if masses else None
    rehearsal = Rehearsal(gpus, len(searched.results), speeds, style, mass, _COUNTING)
    write_record(folder / _RESULT, rehearsal)
    shutil.rmtree(searched.training.model)
    return rehearsal


async def find_speeds(job: PlayJob, settings: Settings, progress: Progress) -> Speeds | None:
    """Returns a rehearsal's speeds, for the game to plan with. It rehearses if that is worth the time."""
    if job.end is None or not rehearses_first(job, settings, read_inputs(job.workspace, settings)):
        return read_rehearsed_speeds(job.game)
    await check_programs((await check_game(job, settings))[0], job.game)
    log.info("Rehearsing first, to measure this machine.")
    try:
        return (await rehearse(job, settings, progress)).speeds
    except ExploreError as error:
        log.warning("%s\nThe rehearsal failed. The game begins anyway, so that there is a submission.", error)
        return None


def rehearses_first(job: PlayJob, settings: Settings, inputs: PlayInputs) -> bool:
    """A large job with a time limit begins with a rehearsal, unless it has had one."""
    needs_the_user = is_served(settings.target.model) and not settings.serve.manage
    if job.end is None or needs_the_user or job.game.run.exists() or read_rehearsed_speeds(job.game):
        return False
    stories = len(Schedule(job.game, settings, inputs).stories)
    return settings.play.rounds > 0 and stories >= _WORTH_REHEARSING * _count_stories(settings)


def rehearsal_game(game: PlayRun) -> PlayRun:
    return PlayRun(Run(Path(f"{game.run.path.resolve()}-rehearsal", "game")))


def read_rehearsed_speeds(game: PlayRun) -> Speeds | None:
    """The last rehearsal's speeds hold if it had as many GPUs and counted tokens as this version does."""
    if not (file := rehearsal_game(game).run.path.with_name(_RESULT)).exists():
        return None
    last = read_record(file, Rehearsal)
    return last.speeds if (last.gpus, last.counting) == (len(visible_gpus()), _COUNTING) else None


def _count_stories(settings: Settings) -> int:
    return settings.play.rehearsal_stories or (16 if visible_gpus() else 2)


def _can_resume(game: PlayRun, settings: Settings) -> bool:
    try:
        check_settings(game.run, STAGE, fixed_settings(settings))
    except ExploreError:
        return False
    return not game.run.path.with_name(_RESULT).exists()


def _scale_down(settings: Settings) -> Settings:
    """On GPUs each story gets its whole budget, and the judge its whole gate."""
    stories = _count_stories(settings)
    small = settings.replace_in("play", time_limit=None, deadline=None, out=None, transfer=None, prune=False)
    small = small.replace_in("play", rounds=1, sft_first=False, control=False, plain_sft=False, fill=False)
    small = small.replace_in("play", forgetting_questions=stories)
    # Its one round stands for the later ones too, whose rows have searched items and rationales.
    small = small.replace_in("train", mix=small.train.mix.replace(learned=True))
    small = small.replace_in("worlds", stories=min(settings.worlds.stories, stories))
    small = small.replace_in("verifier", stories=min(settings.verifier.stories, 2 + stories))
    if not visible_gpus():
        small = small.replace_in("search", budget=PROMPTS_PER_KEPT_ITEM, keep=1)
        small = small.replace_in("judge", planted=min(settings.judge.planted, _PLANTED_ON_A_CPU))
        small = small.replace_in("play", override_gate=True)
    return small.replace(limit=stories)


def _sample_workspace(source: Path, out: Path, settings: Settings, questions: int) -> None:
    """All training stories stay, since distractors are drawn from them."""
    with new_folder(out) as folder:
        (folder / "train").symlink_to(os.path.relpath((source / "train").resolve(), out))
        for split in ("valid", "test"):
            trials = corpus.find_trials(source / split)[: max(1, _count_stories(settings) // 2)]
            names = corpus.name_trial_folders(trial.id for trial in trials)
            for trial in trials:
                asked, rng = read_story_questions(trial)[1], stream(settings.seed, trial.id, "rehearsal")
                drawn = [question.shuffled(rng) for question in rng.sample(asked, min(questions, len(asked)))]
                write_json(folder / split / names[trial.id] / corpus.STORY_FILE, trial.story().value)
                write_json(folder / split / names[trial.id] / corpus.LETTERED_FILE, encode_questions(drawn))
