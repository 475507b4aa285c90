"""What a story's replies say about each distractor's odds against the answer.

If options were independent, each would have a fixed strength, and an item's 1/p would be 1 plus the sum of
its distractors' odds. Every prompt measures all of its options' strengths, up to noise and letter bias.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from math import exp, isinf, log, log1p, sqrt
from operator import sub

import numpy as np

from explore.questions.question import LETTERS
from explore.search.drafts import Draft, Find, Picks
from explore.search.examiner import ANSWER, Reply

# Stands in for infinite odds, so that costs can still be subtracted.
_LARGEST_LOG_ODDS = 1e4
_SAFE_EXPONENT = 500
SPARES = 10
# Standard errors of a variance that are put down to luck.
_LUCK = 1.0
_FITTING_TURNS = 4
# A variance this small is rounding.
_NONE = 1e-9


def log_accuracy(log_odds: float) -> float:
    """The log of the answer's probability, from the log of its distractors' summed odds."""
    if log_odds < 0:
        return -log1p(exp(log_odds))
    return -min(log_odds, _LARGEST_LOG_ODDS) - log1p(exp(-log_odds))


def log_sum(values: Sequence[float]) -> float:
    top = max(values)
    if -_SAFE_EXPONENT < top < _SAFE_EXPONENT:
        return log(sum(map(exp, values)))
    return top if isinf(top) else top + log_sum([value - top for value in values])


class Findings:
    """One question's measurements. The lists run over its pool, with the answer last."""

    def __init__(self, draft: Draft) -> None:
        self.strengths = [0.0] * (len(draft.pool) + 1)
        self.counts = [0] * (len(draft.pool) + 1)
        # The log-odds seen each time that a full item was scored, by its sorted picks.
        self.scored: dict[Picks, list[float]] = {}
        self._surprises: dict[Picks, tuple[float, int]] | None = None

    @property
    def prompts(self) -> int:
        return self.counts[ANSWER]

    def predicted(self, picks: Picks) -> float:
        strengths = self.strengths
        return log_sum([strengths[at] for at in picks]) - strengths[ANSWER]

    def surprises(self) -> dict[Picks, tuple[float, int]]:
        """How far each scored item's log-odds lay above what its options add up to: a sum, and a count."""
        if self._surprises is None:
            self._surprises = {
                picks: (sum(seen) - len(seen) * self.predicted(picks), len(seen))
                for picks, seen in self.scored.items()
            }
        return self._surprises

    def strongest(self) -> list[int]:
        """The measured distractors, strongest first."""
        measured = compress(range(len(self.counts) - 1), self.counts)
        return sorted(measured, key=self.strengths.__getitem__, reverse=True)

    def unmeasured(self) -> list[int]:
        return [at for at, count in enumerate(self.counts[:ANSWER]) if not count] if 0 in self.counts else []

    def add(self, order: Sequence[int], values: Sequence[float]) -> tuple[float, int]:
        """Takes in one prompt. Returns its squared disagreement with earlier ones, and degrees of freedom."""
        strengths, counts, self._surprises = self.strengths, self.counts, None
        known, weights, gaps, squares = 0, 0.0, 0.0, 0.0
        for at, value in zip(order, values, strict=True):
            if count := counts[at]:
                weight, gap = count / (count + 1), value - strengths[at]
                known += 1
                weights += weight
                gaps += weight * gap
                squares += weight * gap * gap
        # Each prompt has a scale of its own, which the options that were seen before give away.
        offset = gaps / weights if known else 0.0
        for at, value in zip(order, values, strict=True):
            counts[at] = count = counts[at] + 1
            strengths[at] += (value - offset - strengths[at]) / count
        return max(0.0, squares - gaps * offset), max(0, known - 1)


class _Spread:
    """A pooled variance."""

    def __init__(self) -> None:
        self.squares, self.freedom = 0.0, 0

    def add(self, squares: float, freedom: int) -> None:
        self.squares += squares
        self.freedom += freedom

    @property
    def variance(self) -> float:
        return self.squares / max(1, self.freedom)


class Evidence:
    def __init__(self, replies: Sequence[Reply] = (), bias: Sequence[float] = ()) -> None:
        self._findings: dict[Draft, Findings] = {}
        self._items: dict[tuple[Draft, Picks], Findings] = {}
        self._replies: list[Reply] = []
        self._bias = bias or (0.0,) * len(LETTERS)
        self._calibrated = len(replies) if bias else 0
        self._in_any_company, self._in_same_company = _Spread(), _Spread()
        self.add(replies)

    def of(self, draft: Draft) -> Findings:
        if draft not in self._findings:
            self._findings[draft] = Findings(draft)
        return self._findings[draft]

    @property
    def noise(self) -> float:
        """How far one measurement of an option strays from its others, through order and company."""
        return sqrt(self._in_any_company.variance)

    @property
    def is_exact(self) -> bool:
        """Repeated measurements have agreed, as they do under cloze scoring."""
        return self._in_any_company.freedom > 0 and self._in_any_company.variance < _NONE

    @property
    def interaction(self) -> float:
        """The share of that variance which a mere reordering of the same options clearly does not explain."""
        total, same = self._in_any_company, self._in_same_company
        if total.variance < _NONE:
            return 0.0
        if not same.freedom:
            return 0.5
        return max(0.0, 1 - same.variance / total.variance * (1 + _LUCK * sqrt(2 / same.freedom)))

    def add(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            ask, findings = reply.ask, self.of(reply.ask.draft)
            values = list(map(sub, reply.score.logprobs, self._bias))
            self._in_any_company.add(*findings.add(ask.order, values))
            if ask.purpose == "score":
                key = (ask.draft, picks := tuple(sorted(ask.order)[1:]))
                item = self._items.get(key) or self._items.setdefault(key, Findings(ask.draft))
                self._in_same_company.add(*item.add(ask.order, values))
                answer = values.pop(ask.order.index(ANSWER))
                findings.scored.setdefault(picks, []).append(log_sum(values) - answer)
        self._replies += replies

    def p_correct(self, draft: Draft, picks: Picks) -> float:
        return exp(log_accuracy(self.of(draft).predicted(picks)))

    def with_spares(self, finds: Sequence[Find]) -> list[Find]:
        def spares(find: Find) -> Picks:
            return tuple(at for at in self.of(find.draft).strongest() if at not in find.picks)[:SPARES]

        return [replace(find, spares=spares(find)) for find in finds]

    def recalibrated(self, growth: float = 1.0) -> "Evidence":
        """The same replies with the target's letter bias taken out, unless it shows none, or that was done
        before and they have not grown by more than this factor since."""
        if self.is_exact or len(self._replies) <= growth * self._calibrated:
            return self
        return Evidence(self._replies, letter_bias(self._replies))


def letter_bias(replies: Sequence[Reply]) -> list[float]:
    """Options are shuffled, so a letter's mean lead within its prompts is bias, plus sampling error."""
    rows = [reply.score.logprobs for reply in replies]
    offered = np.arange(len(LETTERS)) < np.array(list(map(len, rows)))[:, None]
    values = np.zeros(offered.shape)
    values[offered] = list(chain.from_iterable(rows))
    counts = np.maximum(offered.sum(axis=0), 1)
    bias = np.zeros(len(LETTERS))
    # A short prompt's level holds the bias of its own few letters, so levels and bias are fitted in turns.
    for _ in range(_FITTING_TURNS):
        levels = ((values - bias) * offered).sum(axis=1) / offered.sum(axis=1)
        leads = (values - levels[:, None]) * offered
        bias = leads.sum(axis=0) / counts
    errors = (((leads - bias) * offered) ** 2).sum() / max(1, (counts - 1).sum()) / counts
    real = max(0.0, float(np.average(bias**2 - errors, weights=counts)))
    return list((bias * real / np.maximum(real + errors, _NONE)).tolist())
