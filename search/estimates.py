"""What a story's replies say about the odds of each distractor against each answer.

A real reader mostly likes or dislikes an option's words, whichever scenario it is asked about. So a text has
one strength for all the questions of a type, like texts have like strengths, and one prompt tells of many
questions. Each question's answer gets a margin of its own, each letter a bias, and each prompt noise. All are
Gaussian, so the estimates and their errors have a closed form.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import pi
from statistics import fmean
from typing import NamedTuple

import numpy as np

from explore.core.rounding import DECIMALS
from explore.questions.choices import ANSWER, ChoiceTable, PricedPicks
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
# Larger steps take fewer calls of numpy, and more arithmetic.
_MEASUREMENTS_A_STEP = 8
# The variance of a standard Gumbel variable. Noise of that kind makes a softmax of a hard choice.
_GUMBEL = pi**2 / 6
_LARGEST_EXPONENT = 500


class TypeOdds:
    """Each distractor's log-odds against the answer, and its standard error, for one type of question.

    There is a row for each question, filled up with zeros. `noise` is the variance that a fresh order adds to
    each of its options.
    """

    def __init__(self, group: "_TypeModel", log_odds: Floats, errors: Floats, noise: Floats) -> None:
        self.log_odds, self.errors = log_odds, errors
        self._group, self._noise = group, noise
        self._hardest: dict[float, list[tuple[float, PricedPicks]]] = {}

    def odds(self, optimism: float) -> Floats:
        """On an average fresh order, if each is `optimism` standard errors stronger than it looks."""
        unknown = 0 if optimism else (self.errors**2).sum(axis=1) / self._group.sizes / 2
        temperature = np.sqrt(1 + (self._noise + unknown) / _GUMBEL)
        exponents = (self.log_odds + optimism * self.errors) / temperature[:, None]
        odds: Floats = np.exp(np.minimum(exponents, _LARGEST_EXPONENT))
        return odds

    def hardest(self, optimism: float) -> list[tuple[float, PricedPicks]]:
        if optimism not in self._hardest:
            self._hardest[optimism] = self._group.items.hardest(self.odds(optimism))
        return self._hardest[optimism]


class QuestionOdds(NamedTuple):
    """One question's row."""

    table: TypeOdds
    row: int
    size: int

    @property
    def log_odds(self) -> Floats:
        return self.table.log_odds[self.row, : self.size]

    def odds(self) -> Floats:
        return self.table.odds(0)[self.row, : self.size]

    def hardest(self, optimism: float = 0) -> tuple[float, PricedPicks]:
        return self.table.hardest(optimism)[self.row]


class _Measurement(NamedTuple):
    """One reply. `design` says which unknowns add up to each option's score, less their mean."""

    design: Floats
    logprobs: Floats
    expected: Floats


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
        self.rows = {candidate: row for row, candidate in enumerate(candidates)}
        self.sizes = np.array([len(each.pool.distractors) for each in candidates])
        self._slots = np.array([each.slots for each in candidates])
        # A row for each question, with the answer last. Between are more copies of the answer.
        self._places = np.empty((len(candidates), self.sizes.max() + 1), int)
        self._expected = np.zeros(self._places.shape)
        for row, candidate in enumerate(candidates):
            *others, answer = (index[text] for text in candidate.options.texts)
            self._places[row], own = answer, [*range(len(others)), ANSWER]
            self._places[row, : len(others)], self._expected[row, own] = others, _expected(candidate)
        self._is_real = np.arange(self.sizes.max()) < self.sizes[:, None]
        self._margins = np.arange(count, size)[:, None]
        self.measurements: list[_Measurement] = []
        prior = np.zeros((size, size))
        prior[:count, :count] = _SHARED * likeness(list(parts.values())) + _OWN * np.eye(count)
        prior[count:, count:] = _MARGIN * np.eye(len(candidates)) + _COMMON_MARGIN
        self.prior, self.covariance, self.mean, self._used = prior, prior, np.zeros(size), 0

    @cached_property
    def items(self) -> ChoiceTable:
        return ChoiceTable(list(self.rows))

    def measure(self, reply: QueryResult) -> None:
        """Only differences within a prompt mean anything, so its mean is taken out."""
        row, order = self.rows[reply.query.candidate], list(reply.query.order)
        design = np.zeros((len(order), len(self.mean)))
        design[np.arange(len(order)), self._places[row, order]] = 1
        design[order.index(ANSWER), self._margins[row]] = 1
        design -= design.sum(axis=0) / len(order)
        self.measurements.append(
            _Measurement(design, np.array(reply.score.logprobs), self._expected[row, order])
        )

    def forget(self) -> None:
        self.covariance, self.mean, self._used = self.prior, np.zeros(len(self.mean)), 0

    def update(self, scale: float, bias: Floats, noise: float) -> None:
        """Kalman steps, for the measurements that are new."""
        for start in range(self._used, len(self.measurements), _MEASUREMENTS_A_STEP):
            step = self.measurements[start : start + _MEASUREMENTS_A_STEP]
            values = [each.logprobs / scale - each.expected - bias[: len(each.logprobs)] for each in step]
            design = np.concatenate([each.design for each in step])
            surprise = np.concatenate([each - each.sum() / len(each) for each in values]) - design @ self.mean
            moved = design @ self.covariance
            gain = np.linalg.solve(moved @ design.T + noise * np.eye(len(design)), moved)
            self.mean, self.covariance = self.mean + surprise @ gain, self.covariance - moved.T @ gain
        self._used = len(self.measurements)

    def observations(self, scale: float) -> Observations:
        block = Observations(self.prior)
        for each in self.measurements:
            block.add(each.design, each.logprobs / scale - each.expected)
        return block

    def odds(self, scale: float, noises: Floats) -> TypeOdds:
        """`noises` are by the number of distractors in an item."""
        others, answers, margins = self._places[:, :ANSWER], self._places[:, ANSWER:], self._margins
        covariance, mean, expected = self.covariance, self.mean, self._expected
        own = covariance[answers, answers] + 2 * covariance[answers, margins] + covariance[margins, margins]
        variances = (
            covariance[others, others] - 2 * (covariance[answers, others] + covariance[margins, others]) + own
        )
        means = mean[others] + expected[:, :ANSWER] - mean[answers] - mean[margins] - expected[:, ANSWER:]
        log_odds, errors = (
            scale * self._is_real * each for each in (means, np.sqrt(np.maximum(variances, 0)))
        )
        return TypeOdds(
            self, log_odds.round(DECIMALS), errors.round(DECIMALS), scale**2 * noises[self._slots]
        )


class OddsModel:
    def __init__(self, candidates: Iterable[Candidate], replies: Sequence[QueryResult] = ()) -> None:
        by_type = defaultdict(list)
        for candidate in candidates:
            by_type[candidate.question.type].append(candidate)
        self._groups = {kind: _TypeModel(group) for kind, group in by_type.items()}
        self._replies: list[QueryResult] = []
        self._asked: set[tuple[Candidate, tuple[int, ...]]] = set()
        self._fitted = 0
        # All else is in units of `_scale`, as targets differ widely in how sure of themselves they are.
        self._scale, self.noise, self.bias = _USUAL_VARIANCE**0.5, _NOISE, np.zeros(len(LETTERS))
        self._noises = np.full(len(LETTERS), _NOISE)
        self._tables: dict[str, TypeOdds] = {}
        self.add(replies)

    def of(self, candidate: Candidate) -> QuestionOdds:
        row = self._groups[candidate.question.type].rows[candidate]
        return QuestionOdds(self.table(candidate.question.type), row, len(candidate.pool.distractors))

    def table(self, kind: str) -> TypeOdds:
        """The same object until the estimates of that type change."""
        if kind not in self._tables:
            self._tables[kind] = self._groups[kind].odds(self._scale, self._noises)
        return self._tables[kind]

    def add(self, replies: Sequence[QueryResult]) -> None:
        # A few options have few orders. The same prompt again is no new measurement.
        fresh = {(each.query.candidate, each.query.order): each for each in replies}
        replies = [reply for key, reply in fresh.items() if key not in self._asked]
        self._asked.update(fresh)
        self._replies += replies
        for reply in replies:
            self._groups[reply.query.candidate.question.type].measure(reply)
        changed = {reply.query.candidate.question.type for reply in replies}
        if len(self._replies) > _GROWTH_TO_REFIT * self._fitted:
            self._refit()
            changed = set(self._groups)
        for kind in changed:
            self._groups[kind].update(self._scale, self.bias, self.noise)
            self._tables.pop(kind, None)

    def _refit(self) -> None:
        """Estimates the scale, the bias and the noise afresh. All else must then be estimated again."""
        replies, self._fitted = self._replies, len(self._replies)
        # Each item counts once, or the few that are asked most would set the scale.
        items = {
            (each.query.candidate, frozenset(each.query.order)): each.score.logprobs for each in replies
        }.values()
        squares = sum(sum((value - mean) ** 2 for value in each) for each in items for mean in [fmean(each)])
        self._scale = max(_LEAST, squares / sum(len(values) - 1 for values in items)) ** 0.5
        blocks = [group.observations(self._scale) for group in self._groups.values()]
        self.bias, self.noise = calibrate(blocks, _BIAS, _NOISE)
        counts = np.arange(1, len(LETTERS) + 1)
        self._noises = self.noise + (self.bias**2).cumsum() / counts - (self.bias.cumsum() / counts) ** 2
        for group in self._groups.values():
            group.forget()


def _expected(candidate: Candidate) -> Floats:
    """Before any prompt. A reader is drawn to the options that a blind guess favours."""
    guesses = np.array(candidate.pool.guesses or [1.0] * len(candidate.options.texts))
    values: Floats = _GUESS * np.log(guesses + _LEAST_GUESS)
    values[ANSWER] += _USUAL_MARGIN
    return values
