"""What a story's replies say about each distractor's odds against the answer.

If options were independent, each would have a fixed strength, and an item's 1/p would be 1 plus the sum of
its distractors' odds. Every prompt measures all of its options' strengths, up to noise and letter bias.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from explore.questions.question import LETTERS
from explore.search.drafts import Draft, Find, Picks
from explore.search.examiner import ANSWER, Reply

# Stands in for infinite odds, so that costs can still be subtracted.
_LARGEST_LOG_ODDS = 1e4
SPARES = 10
_FITTING_TURNS = 4
# A variance this small is rounding.
_NONE = 1e-9


def log_accuracy(log_odds: float) -> float:
    """The log of the answer's probability, from the log of its distractors' summed odds."""
    log_odds = min(log_odds, _LARGEST_LOG_ODDS)
    return -max(log_odds, 0) - math.log1p(math.exp(-abs(log_odds)))


def log_sum(values: Sequence[float]) -> float:
    top = max(values, default=-math.inf)
    return top if math.isinf(top) else top + math.log(sum([math.exp(value - top) for value in values]))


class Findings:
    """One question's measurements. The lists run over its pool, with the answer last."""

    def __init__(self, draft: Draft) -> None:
        self.strengths = [0.0] * (len(draft.pool) + 1)
        self.counts = [0] * (len(draft.pool) + 1)
        # The log-odds seen each time that a full item was scored, by its sorted picks.
        self.scored: dict[Picks, list[float]] = {}

    @property
    def prompts(self) -> int:
        return self.counts[ANSWER]

    def log_odds(self, at: int) -> float:
        return self.strengths[at] - self.strengths[ANSWER]

    def predicted(self, picks: Picks) -> float:
        return log_sum([self.strengths[at] for at in picks]) - self.strengths[ANSWER]

    def strongest(self) -> list[int]:
        """The measured distractors, strongest first."""
        measured = [at for at, count in enumerate(self.counts[:ANSWER]) if count]
        return sorted(measured, key=self.strengths.__getitem__, reverse=True)

    def unmeasured(self) -> list[int]:
        return [at for at, count in enumerate(self.counts[:ANSWER]) if not count]

    def add(self, order: Sequence[int], values: Sequence[float]) -> tuple[float, int]:
        """Takes in one prompt. Returns its squared disagreement with earlier ones, and degrees of freedom."""
        strengths, counts = self.strengths, self.counts
        known = [
            (counts[at] / (counts[at] + 1), value - strengths[at])
            for at, value in zip(order, values, strict=True)
            if counts[at]
        ]
        # Each prompt has a scale of its own, which the options that were seen before give away.
        offset = sum([w * gap for w, gap in known]) / sum([w for w, _ in known]) if known else 0.0
        for at, value in zip(order, values, strict=True):
            counts[at] += 1
            strengths[at] += (value - offset - strengths[at]) / counts[at]
        return sum([w * (gap - offset) ** 2 for w, gap in known]), max(0, len(known) - 1)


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
    def __init__(self, replies: Sequence[Reply] = (), bias: Sequence[float] = (0.0,) * len(LETTERS)) -> None:
        self._findings: dict[Draft, Findings] = {}
        self._items: dict[tuple[Draft, Picks], Findings] = {}
        self._replies: list[Reply] = []
        self._bias = bias
        self._in_any_company, self._in_same_company = _Spread(), _Spread()
        self.add(replies)

    def of(self, draft: Draft) -> Findings:
        if draft not in self._findings:
            self._findings[draft] = Findings(draft)
        return self._findings[draft]

    @property
    def noise(self) -> float:
        """How far one measurement of an option strays from its others, through order and company."""
        return math.sqrt(self._in_any_company.variance)

    @property
    def is_exact(self) -> bool:
        """Repeated measurements have agreed, as they do under cloze scoring."""
        return self._in_any_company.freedom > 0 and self._in_any_company.variance < _NONE

    @property
    def interaction(self) -> float:
        """The share of that variance which a mere reordering of the same options does not explain."""
        total, same = self._in_any_company, self._in_same_company
        if total.variance < _NONE:
            return 0.0
        return max(0.0, 1 - same.variance / total.variance) if same.freedom else 0.5

    def add(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            ask, findings = reply.ask, self.of(reply.ask.draft)
            values = [value - bias for value, bias in zip(reply.score.logprobs, self._bias, strict=False)]
            self._in_any_company.add(*findings.add(ask.order, values))
            if ask.purpose == "score":
                picks = tuple(sorted(at for at in ask.order if at != ANSWER))
                item = self._items.setdefault((ask.draft, picks), Findings(ask.draft))
                self._in_same_company.add(*item.add(ask.order, values))
                answer = values.pop(ask.order.index(ANSWER))
                findings.scored.setdefault(picks, []).append(log_sum(values) - answer)
        self._replies += replies

    def p_correct(self, draft: Draft, picks: Picks) -> float:
        return math.exp(log_accuracy(self.of(draft).predicted(picks)))

    def with_spares(self, finds: Sequence[Find]) -> list[Find]:
        def spares(find: Find) -> Picks:
            return tuple(at for at in self.of(find.draft).strongest() if at not in find.picks)[:SPARES]

        return [replace(find, spares=spares(find)) for find in finds]

    def recalibrated(self) -> "Evidence":
        """The same replies with the target's letter bias taken out, unless it shows none."""
        if self.is_exact:
            return self
        return Evidence(self._replies, letter_bias(self._replies))


def letter_bias(replies: Sequence[Reply]) -> list[float]:
    """Options are shuffled, so a letter's mean lead within its prompts is bias, plus sampling error."""
    values, offered = np.zeros((2, len(replies), len(LETTERS)))
    for row, reply in enumerate(replies):
        count = len(reply.score.logprobs)
        values[row, :count], offered[row, :count] = reply.score.logprobs, 1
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
