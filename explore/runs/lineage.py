"""The chain of runs that `--after` makes, and what their judges learned."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from explore.core.errors import ExploreError
from explore.questions.pools import JudgeFeedback
from explore.questions.question import Parts
from explore.questions.similarity import plain
from explore.runs.records import Item, StoryResult
from explore.runs.run import Run
from explore.runs.verdicts import Gate, Judgement
from explore.stories.story import GivenSet, Story

_GONE = ""


class JudgedStory(NamedTuple):
    result: StoryResult
    judgement: Judgement


def link(run: Run, earlier: Run) -> str:
    """The path is relative, so that runs which are moved together still find each other."""
    return os.path.relpath(earlier.path.resolve(), run.path.resolve())


def earlier_runs(run: Run) -> list[Run]:
    """The runs that this one came after, the newest first."""
    chain = [run]
    while after := chain[-1].search_settings().get("after"):
        path = Path(os.path.normpath(chain[-1].path.resolve() / after))
        if not path.is_dir() or any(path.resolve() == later.path.resolve() for later in chain):
            raise ExploreError(f"{chain[-1].path} came after the run at {path}. Put that run back there.")
        chain.append(Run.open(path))
    return chain[1:]


def feedback_for(story: Story, runs: Sequence[Run]) -> JudgeFeedback:
    written: dict[str, list[Parts]] = defaultdict(list)
    barred: dict[str, set[str]] = defaultdict(set)
    unsupported, anchors = set(), set()
    for (_, judgement), now in _find_judgements(story, runs):
        for question, options in judgement.written.items():
            written[now(question)] += options
        for verdict in judgement.verdicts:
            barred[now(verdict.item.id)].update(map(plain, verdict.barred))
            if verdict.denies_sketch:
                unsupported.add(now(verdict.item.id))
            if verdict.denies_anchor and verdict.item.reference:
                anchors.add(verdict.item.reference.anchor.clause)
        upheld = {verdict.item.id for verdict in judgement.verdicts if verdict.accepted}
        for published in judgement.published:
            barred[now(published.id)].update(map(plain, published.barred))
            if published.is_unsupported and published.id not in upheld:
                unsupported.add(now(published.id))
    written.pop(_GONE, None)
    barred.pop(_GONE, None)
    return JudgeFeedback(
        dict(written), dict(barred), frozenset(unsupported - {_GONE}), anchors=frozenset(anchors)
    )


def read_judged(run: Run, story_id: str) -> JudgedStory | None:
    judgement = run.judgement(story_id)
    return JudgedStory(run.results[story_id], _keep_trusted(judgement, run.gate())) if judgement else None


def carried_over(story: Story, given: GivenSet, runs: Sequence[Run]) -> Iterator[JudgedStory]:
    """Earlier runs' items and rationales, for the questions that a table still has, by their ids now."""
    for (result, judgement), now in _find_judgements(story, runs):
        carry = partial(_carry_item, given, now)
        verdicts = tuple(replace(old, item=item) for old in judgement.verdicts if (item := carry(old.item)))
        rationales = {now(name): text for name, text in judgement.rationales.items()}
        result = replace(result, edge=tuple(filter(None, map(carry, result.edge))))
        yield JudgedStory(result, Judgement(story.id, verdicts, rationales=rationales))


def _carry_item(given: GivenSet, now: Callable[[str], str], item: Item) -> Item | None:
    """The table's author may have taken an option out because it was right too."""
    if (name := now(item.id)) == _GONE:
        return None
    question, own = given.named(name), {option.text for option in item.options if option.kind == "given"}
    return replace(item, id=name) if own <= {question.answer, *question.distractors} else None


def _find_judgements(story: Story, runs: Sequence[Run]) -> Iterator[tuple[JudgedStory, Callable[[str], str]]]:
    """The story's judgements, each with a function that gives its questions' ids now.

    Another corpus may use the same ids. A table's stories are only numbered, so they are found by their text.
    """
    for run in runs:
        for name in run.ids_by_text.get(story.text_hash(), [story.id]) if story.given else [story.id]:
            if judged := read_judged(run, name):
                then = judged.result.story
                if then.text_hash() == story.text_hash() and bool(then.given) == bool(story.given):
                    yield judged, partial(_find_id_now, then, story)


def _keep_trusted(judgement: Judgement, gate: Gate | None) -> Judgement:
    """Drops the rulings that only an earlier gate allowed, so that they remove no question for good."""
    if gate is None or not gate.is_outdated:
        return judgement
    verdicts = (
        verdict
        if verdict.is_reviewed or gate.trusts(verdict.item.type)
        else replace(verdict, status="unverified", barred=())
        for verdict in judgement.verdicts
        if verdict.is_reviewed or verdict.accepted or gate.trusts(verdict.item.type)
    )
    published = tuple(verdict for verdict in judgement.published if gate.trusts(verdict.type))
    return replace(judgement, verdicts=tuple(verdicts), published=published)


def _find_id_now(then: Story, now: Story, name: str) -> str:
    """A table's question is the same as long as its words and its answer are."""
    if not (then.given and now.given):
        return name
    asked = then.given.named(name)
    same = [
        given.id for given in now.given.questions if (given.text, given.answer) == (asked.text, asked.answer)
    ]
    return name if name in same else next(iter(same), _GONE)
