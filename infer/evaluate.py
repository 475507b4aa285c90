"""Scores questions that are in no test set, such as a round's own hard items or those of an audit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import groupby
from statistics import fmean

from explore.core.progress import Progress
from explore.core.stats import ClusteredMean
from explore.infer.scoring import Accuracy
from explore.models.protocol import Basis, Score, warn_of_inexact
from explore.prompts.render import Prompt, render_story
from explore.runner.pool import WorkerPool
from explore.runner.worker import Worker
from explore.runs.run import Run
from explore.runs.trials import as_question
from explore.stories.story import StoryQuestion

_BATCH = 32
_STAGE, _REPLIES = "infer/quiz", "replies"


def kept_eval_items(run: Run) -> list[StoryQuestion]:
    """Those that the searched model has figures for, to compare with."""
    return [
        (story, as_question(story, verdict.item))
        for judgement in run.judgements()
        for story in [run.result(judgement.story).story]
        for verdict in judgement.verdicts
        if verdict.accepted and verdict.item.is_measured
    ]


async def evaluate(
    items: Sequence[StoryQuestion], pool: WorkerPool[Worker], run: Run, progress: Progress
) -> list[bool]:
    """Whether the model is right on each. The caller has checked that `run`'s replies are this model's."""
    prompts = [Prompt(render_story(story), asked.question, asked.options) for story, asked in items]
    answers, bases = dict[Prompt, int | None](), Counter[Basis]()
    batches = {str(number): batch for number, batch in enumerate(_batches(prompts))}

    def take(name: str, scores: list[Score]) -> None:
        for prompt, score in zip(batches[name], scores, strict=True):
            answers[prompt] = score.answer
            bases[score.basis] += 1
            progress.finish_one()

    async def score(worker: Worker, name: str) -> list[Score]:
        return await worker.cached(replies(), count=progress.count).score(batches[name])

    progress.start(len(items), 0, "questions")
    run.unchecked(_STAGE).settle()
    with ExitStack() as closing:
        # Only once the pool's checks have begun, so that the log keeps its sizes.
        replies = cache(lambda: closing.enter_context(run.replies(_STAGE, _REPLIES)))
        await pool.work(list(batches), score, take, run.unchecked(_STAGE))
    warn_of_inexact(bases)
    return [asked.accepts(answers[prompt]) for (_, asked), prompt in zip(items, prompts, strict=True)]


def accuracy_of(items: Sequence[StoryQuestion], right: Sequence[bool]) -> Accuracy:
    marks = ClusteredMean((story.id, mark) for (story, _), mark in zip(items, right, strict=True))
    return Accuracy(marks.share(), fmean(asked.chance for _, asked in items))


def _batches(prompts: Sequence[Prompt]) -> Iterator[list[Prompt]]:
    for _, group in groupby(prompts, key=lambda prompt: prompt.context):
        members = list(group)
        yield from (members[start : start + _BATCH] for start in range(0, len(members), _BATCH))
