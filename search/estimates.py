"""What a story's replies say about the odds of each distractor against each answer.

A real reader mostly likes or dislikes an option's words, whichever scenario it is asked about. So a text has
one strength for all the questions of a type, like texts have like strengths, and one prompt tells of many
questions. Each question's answer gets a margin of its own, each letter a bias, and each prompt noise. All are
Gaussian, so the estimates and their errors have a closed form.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import pi

import numpy as np

from explore.core.rounding import DECIMALS
from explore.questions.choices import ANSWER
from explore.questions.features import Floats, likeness
from explore.questions.question import LETTERS
from explore.search.calibration import Observations, calibrate
from explore.search.candidates import Candidate
from explore.search.objective import QueryResult

# Variances, as shares of that between one prompt's log-probabilities. benchmarks/fit_target.py measured them
# on the reference model. Only the noise is estimated again in each story.
_SHARED, _OWN, _MARGIN, _COMMON_MARGIN, _BIAS, _NOISE = 0.29, 0.07, 0.09, 0.2, 0.1, 0.38
# In units of that standard deviation: an answer's usual margin, and the pull of a blind guess's logarithm.
_USUAL_MARGIN, _GUESS = 0.45, 0.11
_LEAST_GUESS = 1e-3
_USUAL_VARIANCE = 17.0
_LEAST = 1e-6
_GROWTH_TO_REFIT = 1.5
# The variance of a standard Gumbel variable. Noise of that kind makes a softmax of a hard choice.
_GUMBEL = pi**2 / 6
_LARGEST_EXPONENT = 500


@dataclass(frozen=True)
class QuestionOdds:
    """Each distractor's log-odds against the answer, and its standard error.

    `noise` is the variance that a fresh order adds to each option.
    """

    log_odds: Floats
    errors: Floats
    noise: float

    def odds(self, optimism: float = 0) -> Floats:
        """On an average fresh order, if each is `optimism` standard errors stronger than it looks."""
        unknown = 0 if optimism else float(self.errors @ self.errors) / len(self.errors) / 2
        temperature = (1 + (self.noise + unknown) / _GUMBEL) ** 0.5
        exponents: Floats = (self.log_odds + optimism * self.errors) / temperature
        odds: Floats = np.exp(exponents.clip(max=_LARGEST_EXPONENT))
        return odds


class _TypeModel:
    """One type of question. The unknowns are a strength for each text, then a margin for each question."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        parts = {
            text: each
            for asked in candidates
            for text, each in zip(asked.options.texts, asked.options.parts, strict=True)
        }
        index, count = {text: at for at, text in enumerate(parts)}, len(parts)
        size = count + len(candidates)
        self.places = {
            candidate: np.array([index[text] for text in candidate.options.texts]) for candidate in candidates
        }
        self.margins = {candidate: count + at for at, candidate in enumerate(candidates)}
        prior = np.zeros((size, size))
        prior[:count, :count] = _SHARED * likeness(list(parts.values())) + _OWN * np.eye(count)
        prior[count:, count:] = _MARGIN * np.eye(len(candidates)) + _COMMON_MARGIN
        self.prior, self.covariance, self.mean = prior, prior, np.zeros(size)

    def design(self, candidate: Candidate, order: Sequence[int]) -> Floats:
        """Which unknowns add up to each option's score."""
        rows = np.zeros((len(order), len(self.mean)))
        rows[np.arange(len(order)), self.places[candidate][list(order)]] = 1
        rows[order.index(ANSWER), self.margins[candidate]] = 1
        return rows

    def forget(self) -> None:
        self.covariance, self.mean = self.prior, np.zeros(len(self.mean))

    def update(self, design: Floats, values: Floats, noise: float) -> None:
        """A Kalman step. Only differences within a prompt mean anything, so its mean is taken out."""
        design = design - design.mean(axis=0)
        moved = design @ self.covariance
        gain = np.linalg.solve(moved @ design.T + noise * np.eye(len(design)), moved)
        self.mean = self.mean + (values - values.mean() - design @ self.mean) @ gain
        self.covariance = self.covariance - moved.T @ gain


class OddsModel:
    def __init__(self, candidates: Iterable[Candidate], replies: Sequence[QueryResult] = ()) -> None:
        by_type = defaultdict(list)
        for candidate in candidates:
            by_type[candidate.question.type].append(candidate)
        self._groups = {kind: _TypeModel(group) for kind, group in by_type.items()}
        self._expected = {
            candidate: _expected(candidate) for group in by_type.values() for candidate in group
        }
        self._replies: list[QueryResult] = []
        self._asked: set[tuple[Candidate, tuple[int, ...]]] = set()
        self._fitted = 0
        # All else is in units of `_scale`, as targets differ widely in how sure of themselves they are.
        self._scale, self.noise, self.bias = _USUAL_VARIANCE**0.5, _NOISE, np.zeros(len(LETTERS))
        self._estimates: dict[Candidate, QuestionOdds] = {}
        self.add(replies)

    def of(self, candidate: Candidate) -> QuestionOdds:
        """The same object until the question's estimate changes."""
        if candidate not in self._estimates:
            self._estimates[candidate] = self._estimate(candidate)
        return self._estimates[candidate]

    def add(self, replies: Sequence[QueryResult]) -> None:
        # A few options have few orders. The same prompt again is no new measurement.
        fresh = {(each.query.candidate, each.query.order): each for each in replies}
        replies = [reply for key, reply in fresh.items() if key not in self._asked]
        self._asked.update(fresh)
        self._replies += replies
        if len(self._replies) > _GROWTH_TO_REFIT * self._fitted:
            self._refit()
        else:
            self._update(replies)

    def _estimate(self, candidate: Candidate) -> QuestionOdds:
        group, expected = self._groups[candidate.question.type], self._expected[candidate]
        places, margin = group.places[candidate], group.margins[candidate]
        others, answer, covariance = places[:ANSWER], places[ANSWER], group.covariance
        with_answer = covariance[answer] + covariance[margin]
        variances = (
            covariance[others, others] - 2 * with_answer[others] + with_answer[answer] + with_answer[margin]
        )
        means = (
            group.mean[others]
            + expected[:ANSWER]
            - group.mean[answer]
            - group.mean[margin]
            - expected[ANSWER]
        )
        noise = self.noise + float(self.bias[: candidate.slots + 1].var())
        log_odds, errors = (self._scale * each for each in (means, variances.clip(0) ** 0.5))
        return QuestionOdds(log_odds.round(DECIMALS), errors.round(DECIMALS), self._scale**2 * noise)

    def _update(self, replies: Sequence[QueryResult]) -> None:
        for reply in replies:
            candidate, order = reply.query.candidate, reply.query.order
            group = self._groups[candidate.question.type]
            group.update(
                group.design(candidate, order), self._unexplained(reply) - self.bias[: len(order)], self.noise
            )
        changed = {reply.query.candidate.question.type for reply in replies}
        self._estimates = {
            asked: each for asked, each in self._estimates.items() if asked.question.type not in changed
        }

    def _unexplained(self, reply: QueryResult) -> Floats:
        order = list(reply.query.order)
        values: Floats = (
            np.array(reply.score.logprobs) / self._scale - self._expected[reply.query.candidate][order]
        )
        return values

    def _refit(self) -> None:
        """Estimates the scale, the bias and the noise afresh, and with them all else."""
        replies, self._fitted = self._replies, len(self._replies)
        # Each item counts once, or the few that are asked most would set the scale.
        items = {
            (each.query.candidate, frozenset(each.query.order)): each.score.logprobs for each in replies
        }.values()
        squares = sum(len(values) * float(np.var(values)) for values in items)
        self._scale = max(_LEAST, squares / sum(len(values) - 1 for values in items)) ** 0.5
        self.bias, self.noise = calibrate([self._block(kind) for kind in self._groups], _BIAS, _NOISE)
        for group in self._groups.values():
            group.forget()
        self._estimates = {}
        self._update(replies)

    def _block(self, kind: str) -> Observations:
        group = self._groups[kind]
        block = Observations(group.prior)
        for reply in self._replies:
            if reply.query.candidate.question.type == kind:
                block.add(group.design(reply.query.candidate, reply.query.order), self._unexplained(reply))
        return block


def _expected(candidate: Candidate) -> Floats:
    """Before any prompt. A reader is drawn to the options that a blind guess favours."""
    guesses = np.array(candidate.pool.guesses or [1.0] * len(candidate.options.texts))
    values: Floats = _GUESS * np.log(guesses + _LEAST_GUESS)
    values[ANSWER] += _USUAL_MARGIN
    return values
