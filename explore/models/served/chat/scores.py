"""Makes a score of what a chat server gives: a list of its likeliest tokens, or only the reply's text."""

import math
import sys
from collections.abc import Sequence

from explore.models.protocol import Score
from explore.models.served.chat.client import TopTokens

# What the listed tokens leave over is known no better than this.
_LEAST_REST = 1e-6
# Keeps an answer that was not listed behind the best one that was.
_BEHIND = 0.999
_NEGLIGIBLE = 0.01
# Of each answer that the model did not give. A logarithm needs more than nothing.
_NOT_GIVEN = 1e-5


def from_list(top: TopTokens, spellings: Sequence[Sequence[str]], tokens: int) -> Score:
    """`spellings` has each answer's tokens. An answer with none listed gets the most that they could have."""
    found = [[math.exp(top.logprobs[text]) for text in texts if text in top.logprobs] for texts in spellings]
    if not (mass := sum(map(sum, found))):
        return _unanswered(len(spellings), tokens)
    missing, best = (
        [len(texts) - len(each) for texts, each in zip(spellings, found, strict=True)],
        max(map(sum, found)),
    )
    shares = [
        sum(each) or min(_most(top, count), best) * _BEHIND
        for each, count in zip(found, missing, strict=True)
    ]
    is_exact = all(found) and _most(top, sum(missing)) <= _NEGLIGIBLE * mass
    logprobs = tuple(math.log(share / sum(shares)) for share in shares)
    return Score(logprobs, min(1.0, mass), tokens, "exact" if is_exact else "bounded")


def from_marks(top: TopTokens, marks: Sequence[str], tokens: int) -> Score:
    """In whichever spelling the model prefers here. Marks that it was not about to give say nothing."""
    spelled = (
        [[space + case(mark)] for mark in marks]
        for space in ("", " ")
        for case in (str, str.lower, str.upper)
    )
    score = max((from_list(top, each, tokens) for each in spelled), key=lambda each: each.mass or 0)
    return score if (score.mass or 0) >= _NEGLIGIBLE else _unanswered(len(marks), tokens)


def from_choice(choice: int | None, count: int, tokens: int) -> Score:
    if choice is None:
        return _unanswered(count, tokens)
    shares = (1 - _NOT_GIVEN * (count - 1) if at == choice else _NOT_GIVEN for at in range(count))
    return Score(tuple(map(math.log, shares)), None, tokens, "sampled")


def _most(top: TopTokens, count: int) -> float:
    """The probability that so many tokens outside the list could have."""
    listed = list(map(math.exp, top.logprobs.values()))
    return min(count * max(min(listed), sys.float_info.min), max(1 - sum(listed), _LEAST_REST))


def _unanswered(count: int, tokens: int) -> Score:
    """Even odds, so that silence favours no option. It still counts as a wrong answer."""
    return Score((-math.log(count),) * count, None, tokens, "unanswered")
