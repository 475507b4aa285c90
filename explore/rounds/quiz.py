"""Puts loose questions to a round's model: the hard items that it was tuned on, and the forgetting check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from explore.crews.crew import local_crew
from explore.crews.worker import Worker
from explore.infer.scoring import Accuracy
from explore.models.protocol import Score
from explore.prompts import Prompt, render_story
from explore.runs.run import Run
from explore.stats import Tally

_BATCH = 32
_STAGE, _REPLIES = "infer/quiz", "replies"


@dataclass(frozen=True)
class Problem:
    """Problems of one `group`, such as a story, are not independent."""

    group: str
    prompt: Prompt
    answer: int


def hard_problems(run: Run) -> list[Problem]:
    return [
        Problem(each.story, Prompt(context, verdict.item.question, verdict.item.texts), verdict.item.answer)
        for each in run.judgements()
        for context in [render_story(run.result(each.story).story)]
        for verdict in each.verdicts
        if verdict.accepted
    ]


async def mark(problems: Sequence[Problem], worker: Worker, run: Run) -> list[bool]:
    """The caller has checked that `run`'s stored replies are this model's."""
    right: dict[Problem, bool] = {}
    progress = worker.progress
    batches = {str(number): batch for number, batch in enumerate(_batches(problems))}

    def take(name: str, scores: list[Score]) -> None:
        for problem, score in zip(batches[name], scores, strict=True):
            right[problem] = score.choice == problem.answer
            progress.finish_one()

    progress.start(len(problems), 0, "questions")
    crew = await local_crew(worker)
    with worker.asking(run, _STAGE, _REPLIES) as cached:
        await crew.work(
            list(batches),
            lambda _, name: cached.score([each.prompt for each in batches[name]]),
            take,
            run.unchecked(_STAGE),
        )
    return [right[problem] for problem in problems]


def accuracy_of(problems: Sequence[Problem], right: Sequence[bool]) -> Accuracy:
    tally = Tally((problem.group, each) for problem, each in zip(problems, right, strict=True))
    return Accuracy(tally.share(), fmean(1 / len(problem.prompt.options) for problem in problems))


def _batches(problems: Sequence[Problem]) -> Iterator[list[Problem]]:
    for _, group in groupby(problems, key=lambda problem: problem.prompt.context):
        members = list(group)
        yield from (members[start : start + _BATCH] for start in range(0, len(members), _BATCH))
