"""Gives each kind of example its share of the loss, whatever its length."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from explore.core.seeds import stream
from explore.settings.schema import Settings
from explore.train.mix import StoryExamples, times
from explore.train.shared_rows import Loss, SharedRow, Weights
from explore.train.terms import Terms
from explore.train.wording import Wording

# How a source that has both losses divides its share.
_PARTS: dict[Loss, float] = {"imitation": 0.4, "ranking": 0.6}


def row_weights(
    rows: Sequence[SharedRow], shares: Mapping[str, float] | None
) -> tuple[Weights, dict[str, float]]:
    """Also returns the shares that they reach.

    The average row weighs 1, so the loss has the size of a stock trainer's mean over tokens.
    """
    terms, by_loss = Terms(), Counter[tuple[str, Loss]]()
    for member in (member for row in rows for member in row.members):
        terms.add(member.source, sum(member.terms.values()))
        by_loss.update(member.terms)
    reached, losses = terms.shares(terms.weights(shares)), Counter(source for source, _ in by_loss)
    return {
        (source, loss): len(rows) * reached[source] * (_PARTS[loss] if losses[source] > 1 else 1) / count
        for (source, loss), count in by_loss.items()
    }, reached


async def in_shares(
    by_story: Sequence[StoryExamples], settings: Settings, wording: Wording
) -> list[StoryExamples]:
    """A stock trainer weighs all tokens alike, so examples are repeated or thinned out."""
    if (shares := settings.train.mix.loss_shares) is None:
        return list(by_story)
    terms = Terms()
    for example in (example for each in by_story for example in each.examples):
        terms.add(example.source, await wording.loss_tokens(example))
    kept = Counter(_resampled(by_story, terms.weights(shares), settings.seed))
    resampled = (
        replace(
            each, examples=tuple(e for at, e in enumerate(each.examples) for _ in range(kept[number, at]))
        )
        for number, each in enumerate(by_story)
    )
    return [each for each in resampled if each.examples]


def _resampled(
    by_story: Sequence[StoryExamples], weights: Mapping[str, float], seed: int
) -> Iterator[tuple[int, int]]:
    """The places of the story and of the example, once for each copy."""
    for source, weight in weights.items():
        places = [
            (number, at)
            for number, each in enumerate(by_story)
            for at, example in enumerate(each.examples)
            if example.source == source
        ]
        yield from times(places, weight, stream(seed, source, "shares"))
