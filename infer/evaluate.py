"""Scores questions that are in no test set, such as a round's own hard items or those of an audit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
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

_BATCH = 32
_STAGE, _REPLIES = "infer/quiz", "replies"


@dataclass(frozen=True)
class EvalItem:
    """Items of one `group`, such as a story, are not independent."""

    group: str
    prompt: Prompt
    answer: int


def kept_eval_items(run: Run) -> list[EvalItem]:
    """Those that the searched model has figures for, to compare with."""
    return [
        EvalItem(each.story, Prompt(context, verdict.item.question, verdict.item.texts), verdict.item.answer)
        for each in run.judgements()
        for context in [render_story(run.result(each.story).story)]
        for verdict in each.verdicts
        if verdict.accepted and verdict.item.is_measured
    ]


async def evaluate(
    items: Sequence[EvalItem], pool: WorkerPool[Worker], run: Run, progress: Progress
) -> list[bool]:
    """Whether the model is right on each. The caller has checked that `run`'s replies are this model's."""
    right, bases = dict[EvalItem, bool](), Counter[Basis]()
    batches = {str(number): batch for number, batch in enumerate(_batches(items))}

    def take(name: str, scores: list[Score]) -> None:
        for item, score in zip(batches[name], scores, strict=True):
            options = item.prompt.options
            right[item] = score.answer is not None and options[score.answer] == options[item.answer]
            bases[score.basis] += 1
            progress.finish_one()

    async def score(worker: Worker, name: str) -> list[Score]:
        model = worker.cached(replies(), count=progress.count)
        return await model.score([each.prompt for each in batches[name]])

    progress.start(len(items), 0, "questions")
    run.unchecked(_STAGE).settle()
    with ExitStack() as closing:
        # Only once the pool's checks have begun, so that the log keeps its sizes.
        replies = cache(lambda: closing.enter_context(run.replies(_STAGE, _REPLIES)))
        await pool.work(list(batches), score, take, run.unchecked(_STAGE))
    warn_of_inexact(bases)
    return [right[item] for item in items]


def accuracy_of(items: Sequence[EvalItem], right: Sequence[bool]) -> Accuracy:
    marks = ClusteredMean((item.group, each) for item, each in zip(items, right, strict=True))
    return Accuracy(marks.share(), fmean(1 / len(item.prompt.options) for item in items))


def _batches(items: Sequence[EvalItem]) -> Iterator[list[EvalItem]]:
    for _, group in groupby(items, key=lambda item: item.prompt.context):
        members = list(group)
        yield from (members[start : start + _BATCH] for start in range(0, len(members), _BATCH))
