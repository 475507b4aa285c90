"""Has the verifier score stored conversations turn by turn. It runs after the model that wrote them."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from explore.core.progress import Progress
from explore.models.protocol import Basis, mean_mass, warn_of_inexact
from explore.prompts.traces import reviews_of
from explore.runner.stage import StageSpec, open_stage
from explore.runner.worker import Worker, open_worker
from explore.runs.run import Run
from explore.settings.schema import Settings

log = logging.getLogger(__name__)

_LEAST_MASS = 0.5


@dataclass(frozen=True)
class StoryTraces:
    """One story, and the user's turns of each trace about it."""

    context: str
    traces: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class StepScores:
    """`scores` has the probability of `+` after each turn. `mass` is the marks' share of the next token."""

    scores: list[tuple[float, ...]]
    mass: float | None
    prompts: int
    tokens: int
    bases: Counter[Basis]


async def score_steps(
    run: Run, stage: str, stories: Sequence[str], settings: Settings, progress: Progress
) -> dict[str, StepScores]:
    """Each story has a `StoryTraces` in the `stage`. Every verifier keeps its replies apart."""
    fixed = {"verifier.system_prompt": settings.verifier.system_prompt}
    spec = StageSpec(f"{stage}/verifier", fixed, "verifier", per_model=True, keeps_status=False)
    async with open_stage(run, spec, partial(open_worker, "verifier"), settings, progress) as own:
        step_scores = await own.map(stories, partial(_review, run.for_workers(), stage, own.name))
    masses = [each.mass for each in step_scores.values() if each.mass is not None]
    if masses and fmean(masses) < _LEAST_MASS:
        log.warning(
            "+ and - held only %.0f%% of the verifier's next token. Is it one that `explore verifier "
            "train` made?",
            100 * fmean(masses),
        )
    warn_of_inexact(sum((each.bases for each in step_scores.values()), Counter()))
    return step_scores


async def _review(run: Run, stage: str, own: str, worker: Worker, story: str) -> StepScores:
    traced = run.story_record(stage, story, StoryTraces)
    each = [reviews_of(traced.context, turns) for turns in traced.traces]
    # A beginning that traces share is asked about once, and comes just before what continues it.
    asked = sorted({review for reviews in each for review in reviews}, key=lambda review: review.turns)
    with worker.asking(run, own, story) as model:
        scores = await model.review(asked)
    p_right = {review: math.exp(score.logprobs[0]) for review, score in zip(asked, scores, strict=True)}
    return StepScores(
        [tuple(p_right[review] for review in reviews) for reviews in each],
        mean_mass(scores),
        len(scores),
        sum(score.tokens for score in scores),
        Counter(score.basis for score in scores),
    )
