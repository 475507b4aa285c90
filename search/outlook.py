"""Reads one question's findings with a given amount of hope, to say how hard its items could be."""

import math
from collections.abc import Sequence
from statistics import fmean

from explore.search.drafts import Draft, Picks
from explore.search.evidence import Evidence, log_sum

# Hope for something that has been measured stops at this many standard errors.
_MOST_DOUBT = 3.0
# An item takes the best of many unmeasured distractors, so they get more hope than one alone would.
_BEST_OF_MANY = 0.5


def hopeful(values: Sequence[float], hope: float) -> float:
    """What one more value from the same source could be: `hope` standard deviations above their mean."""
    if math.isinf(hope):
        return math.inf
    mean = fmean(values)
    return mean + hope * math.sqrt(fmean([(value - mean) ** 2 for value in values]))


class Outlook:
    """With `hope` None, measurements are taken as they are and unmeasured distractors are left out."""

    def __init__(self, draft: Draft, evidence: Evidence, hope: float | None) -> None:
        findings = evidence.of(draft)
        self._draft, self._prompts = draft, findings.prompts
        self._interaction = evidence.interaction
        self._doubt = min(hope or 0, _MOST_DOUBT) * evidence.noise
        measured = {at: findings.log_odds(at) for at in findings.strongest()}
        self._odds = {
            at: odds + self._doubt / math.sqrt(findings.counts[at]) for at, odds in measured.items()
        }
        if hope is not None and (unmeasured := findings.unmeasured()):
            self._odds |= dict.fromkeys(unmeasured, hopeful(list(measured.values()), hope + _BEST_OF_MANY))
        self.ranking = sorted(self._odds, key=self._odds.__getitem__, reverse=True)
        # Where options interact, whole items score differently from what their odds add up to.
        self._surprises = {
            picks: [each - findings.predicted(picks) for each in seen]
            for picks, seen in findings.scored.items()
        }
        self._shift = self._credible([each for seen in self._surprises.values() for each in seen])
        self._fills: dict[tuple[Picks, frozenset[int]], Picks] = {}

    def best_fill(self, chosen: Picks = (), barred: frozenset[int] = frozenset()) -> Picks:
        """`chosen`, and then the strongest distractors that are left; empty if too few are."""
        if (chosen, barred) not in self._fills:
            left = (at for at in self.ranking if at not in barred)
            self._fills[chosen, barred] = self._draft.fill(left, chosen) or ()
        return self._fills[chosen, barred]

    def log_odds(self, picks: Picks) -> float:
        """The log of these distractors' summed odds against the answer."""
        surprises = self._surprises.get(tuple(sorted(picks)), [])
        expected = log_sum([self._odds[at] for at in picks]) + self._shift
        own_surprise = self._credible([each - self._shift for each in surprises])
        answer_doubt = 1 / math.sqrt(self._prompts)
        # Hope that this set is a lucky one fades as more of the question's sets are tried.
        set_doubt = math.sqrt(self._interaction / (1 + len(self._surprises) + len(surprises)))
        return expected + own_surprise + self._doubt * (answer_doubt + set_doubt)

    def _credible(self, surprises: Sequence[float]) -> float:
        """Their mean, shrunk as far as it may be noise: to nothing where options do not interact."""
        share = self._interaction
        return share * sum(surprises) / (share * len(surprises) + 1 - share) if surprises else 0.0
