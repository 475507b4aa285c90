"""Makes a score of what a chat server gives: a list of its likeliest tokens, or only the reply's text."""

import math
from collections.abc import Sequence

import numpy as np

from explore.models.protocol import Score
from explore.models.served.chat.client import TopTokens

# What the listed tokens leave over is known no better than this.
_LEAST_REST = 1e-6
# Keeps a token that was not listed behind the last one that was.
_BEHIND = 1e-3
# Of each answer that the model did not give. A logarithm needs more than nothing.
_NOT_GIVEN = 1e-5


def from_list(top: TopTokens, spellings: Sequence[Sequence[str]], tokens: int) -> Score:
    """An answer that is not listed gets the most that it could have. `spellings` has each answer's tokens."""
    found = [[top.logprobs[text] for text in texts if text in top.logprobs] for texts in spellings]
    if not any(found):
        return _unanswered(len(spellings), tokens)
    sums = [float(np.logaddexp.reduce(values)) if values else None for values in found]
    listed = [value for value in sums if value is not None]
    bound, mass = _bound(top), min(1.0, sum(map(math.exp, listed)))
    values = np.array([bound if value is None else value for value in sums])
    logprobs = tuple((values - np.logaddexp.reduce(values)).tolist())
    return Score(logprobs, mass, tokens, "exact" if len(listed) == len(sums) else "bounded")


def from_choice(choice: int | None, count: int, tokens: int) -> Score:
    if choice is None:
        return _unanswered(count, tokens)
    shares = (1 - _NOT_GIVEN * (count - 1) if at == choice else _NOT_GIVEN for at in range(count))
    return Score(tuple(map(math.log, shares)), None, tokens, "sampled")


def _bound(top: TopTokens) -> float:
    rest = 1 - sum(map(math.exp, top.logprobs.values()))
    return min(*top.logprobs.values(), math.log(max(rest, _LEAST_REST))) - _BEHIND


def _unanswered(count: int, tokens: int) -> Score:
    """A guess, so that a model's silence makes no item look hard."""
    return Score((-math.log(count),) * count, None, tokens, "unanswered")
