"""The chain of runs that `--after` makes, and what their judges learned."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from explore.core.errors import ExploreError
from explore.questions.question import Parts
from explore.questions.similarity import plain
from explore.questions.wide_pool import JudgeFeedback
from explore.runs.run import Run
from explore.runs.verdicts import Judgement
from explore.stories.story import Story


def link(run: Run, earlier: Run) -> str:
    """Relative, so that runs which are moved together still find each other."""
    return os.path.relpath(earlier.path.resolve(), run.path.resolve())


def earlier_runs(run: Run) -> list[Run]:
    """The newest first."""
    chain = [run]
    while after := chain[-1].search_settings().get("after"):
        path = Path(os.path.normpath(chain[-1].path.resolve() / after))
        if not path.is_dir() or any(path.resolve() == each.path.resolve() for each in chain):
            raise ExploreError(f"{chain[-1].path} came after the run at {path}. Put that run back there.")
        chain.append(Run.open(path))
    return chain[1:]


def feedback_for(story: Story, runs: Sequence[Run]) -> JudgeFeedback:
    written: dict[str, list[Parts]] = defaultdict(list)
    barred: dict[str, set[str]] = defaultdict(set)
    unsupported = set()
    for judgement in _judgements(story, runs):
        for question, options in judgement.written.items():
            written[question] += options
        for verdict in judgement.verdicts:
            barred[verdict.item.id].update(map(plain, verdict.barred))
            if verdict.denies_sketch:
                unsupported.add(verdict.item.id)
        upheld = {verdict.item.id for verdict in judgement.verdicts if verdict.accepted}
        for each in judgement.published:
            barred[each.id].update(map(plain, each.barred))
            if each.is_unsupported and each.id not in upheld:
                unsupported.add(each.id)
    return JudgeFeedback(dict(written), dict(barred), frozenset(unsupported))


def _judgements(story: Story, runs: Sequence[Run]) -> Iterator[Judgement]:
    for run in runs:
        judgement = run.judgement(story.id)
        # Another corpus may use the same id.
        if judgement and run.result(story.id).story.text_hash() == story.text_hash():
            yield judgement
