"""Has the verifier score stored conversations turn by turn. It runs after the model that wrote them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from explore.crews.crew import open_crew
from explore.crews.worker import Worker, open_worker
from explore.models.protocol import mean_mass
from explore.progress import Progress
from explore.runs.run import Run
from explore.settings import Settings
from explore.traces import reviews_of

log = logging.getLogger(__name__)

_LEAST_MASS = 0.5


@dataclass(frozen=True)
class Submission:
    """One story, and the user's turns of each trace about it."""

    context: str
    traces: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Reviewed:
    """`scores` has the probability of `+` after each turn. `mass` is the marks' share of the next token."""

    scores: list[tuple[float, ...]]
    mass: float | None
    prompts: int
    tokens: int


async def review_stories(
    run: Run, stage: str, stories: Sequence[str], settings: Settings, progress: Progress
) -> dict[str, Reviewed]:
    """Each story has a `Submission` in the `stage`. Every verifier keeps its replies apart."""
    async with open_crew(partial(open_worker, "verifier"), settings, progress) as crew:
        fixed = {"verifier.system_prompt": settings.verifier.system_prompt}
        own = run.stage_for(f"{stage}/verifier", crew.identity, fixed)
        run.begin(own, settings.model_dump(mode="json"), fixed, crew.identity)
        progress.start(len(stories), 0)
        task = partial(_review, run.for_workers(), stage, own)
        reviewed = await crew.results(stories, task, run.unchecked(own))
    masses = [each.mass for each in reviewed.values() if each.mass is not None]
    if masses and fmean(masses) < _LEAST_MASS:
        log.warning(
            "+ and - held only %.0f%% of the verifier's next token. Is it one that `explore verifier "
            "train` made?",
            100 * fmean(masses),
        )
    return reviewed


async def _review(run: Run, stage: str, own: str, worker: Worker, story: str) -> Reviewed:
    submission = run.story_record(stage, story, Submission)
    each = [reviews_of(submission.context, turns) for turns in submission.traces]
    # A beginning that traces share is asked about once, and comes just before what continues it.
    asked = sorted({review for reviews in each for review in reviews}, key=lambda review: review.turns)
    with worker.asking(run, own, story) as model:
        scores = await model.review(asked)
    p_right = {review: math.exp(score.logprobs[0]) for review, score in zip(asked, scores, strict=True)}
    return Reviewed(
        [tuple(p_right[review] for review in reviews) for reviews in each],
        mean_mass(scores),
        len(scores),
        sum(score.tokens for score in scores),
    )
