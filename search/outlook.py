"""Reads one question's findings with a given amount of hope, to say how hard its items could be."""

from collections.abc import Sequence
from math import inf, isinf, sqrt
from typing import NamedTuple

from explore.search.drafts import Draft, Picks
from explore.search.evidence import Evidence, Findings, log_sum
from explore.search.examiner import ANSWER

# Hope for something that has been measured stops at this many standard errors.
_MOST_DOUBT = 3.0
# An item takes the best of many unmeasured distractors, so they get more hope than one alone would.
_BEST_OF_MANY = 0.5


def hopeful(values: Sequence[float], hope: float) -> float:
    """What one more value from the same source could be: `hope` standard deviations above their mean."""
    if isinf(hope):
        return inf
    mean = sum(values) / len(values)
    return mean + hope * sqrt(sum([(value - mean) ** 2 for value in values]) / len(values))


class Mood(NamedTuple):
    """With `hope` None, measurements are taken as they are and unmeasured distractors are left out.

    `doubt` is the hope for what has been measured once, in log-odds.
    """

    hope: float | None
    doubt: float
    interaction: float

    @classmethod
    def of(cls, evidence: Evidence, hope: float | None) -> "Mood":
        return cls(hope, min(hope or 0, _MOST_DOUBT) * evidence.noise, evidence.interaction)


class Outlook:
    def __init__(self, draft: Draft, findings: Findings, mood: Mood) -> None:
        self._rule, self._mood = draft.rule, mood
        strengths, counts, doubt = findings.strengths[:ANSWER], findings.counts[:ANSWER], mood.doubt
        unknown = -inf
        if mood.hope is not None and 0 in counts:
            unknown = hopeful([strengths[at] for at in findings.strongest()], mood.hope + _BEST_OF_MANY)
        self._strengths = [
            each + doubt / sqrt(count) if count else unknown
            for each, count in zip(strengths, counts, strict=True)
        ]
        self.ranking = sorted(range(len(counts)), key=self._strengths.__getitem__, reverse=True)
        if unknown == -inf:
            del self.ranking[len(counts) - counts.count(0) :]
        # Where options interact, whole items score differently from what their odds add up to.
        self._surprises = findings.surprises() if mood.interaction else {}
        totals, seen = zip((0.0, 0), *self._surprises.values(), strict=True)
        self._shift = self._credible(sum(totals), sum(seen))
        self._level = self._shift + doubt / sqrt(findings.prompts) - findings.strengths[ANSWER]
        self._new_luck = self._luck(0)
        self._fills: dict[tuple[Picks, frozenset[int]], Picks] = {}
        self._log_odds: dict[Picks, float] = {}

    def best_fill(self, chosen: Picks = (), barred: frozenset[int] = frozenset()) -> Picks:
        """`chosen`, and then the strongest distractors that are left; empty if too few are."""
        if (picks := self._fills.get((chosen, barred))) is None:
            preferred = self.ranking
            if gone := barred.union(chosen):
                preferred = [*chosen, *[at for at in preferred if at not in gone]]
            picks = self._fills[chosen, barred] = self._rule.fill(preferred)
        return picks

    def log_odds(self, picks: Picks) -> float:
        """The log of these distractors' summed odds against the answer."""
        if not self._surprises:
            return self.log_odds_if_new(picks)
        total, count = self._surprises.get(tuple(sorted(picks)), (0.0, 0))
        surprise = self._credible(total - count * self._shift, count)
        return self._summed(picks) + surprise + self._luck(count)

    def log_odds_if_new(self, picks: Picks) -> float:
        """As if they had never been scored together."""
        return self._summed(picks) + self._new_luck

    def _summed(self, picks: Picks) -> float:
        if (value := self._log_odds.get(picks)) is None:
            strengths = self._strengths
            value = self._log_odds[picks] = log_sum([strengths[at] for at in picks]) + self._level
        return value

    def _luck(self, orders: int) -> float:
        """Hope that a set is a lucky one fades as it, and the question's other sets, are tried."""
        return self._mood.doubt * sqrt(self._mood.interaction / (1 + len(self._surprises) + orders))

    def _credible(self, total: float, count: int) -> float:
        """The mean of some surprises, shrunk as far as it may be noise."""
        share = self._mood.interaction
        return share * total / (share * count + 1 - share) if count else 0.0
