"""What a story's replies say about the odds of each distractor against its answer, in every form.

All the effects of `effects.py` are Gaussian, as are the noise of a wording, that of an order and the bias
of a letter. So the estimates are those of a ridge regression.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import pi

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from explore.questions.choices import PricedPicks
from explore.questions.composing import WORDINGS
from explore.questions.features import Floats
from explore.runs.records import Spread
from explore.search.candidates import Candidate
from explore.search.effects import Effects, Indexes, indicators, numbered
from explore.search.objective import QueryResult

_USUAL_VARIANCE, _LEAST_VARIANCE = 17.0, 1e-6
# With this many degrees of freedom, a type's own variance or a story's own noise counts as much as the usual.
_OWN_SCALE, _OWN_NOISE = 8, 12
_PULL = "pull of a wording"
_NOISES = ("wording", _PULL, "order", "letter")
# The spreads come from a story's first prompts, as their cost grows with the cube of the number.
_PROMPTS_FOR_SPREADS = 60
# What a measurement says of one effect is blurred by all the others.
_BLUR = 0.3
_TOLERANCE, _DIGITS = 1e-2, 4
# The variance of a standard Gumbel variable. Noise of that kind makes a softmax of a hard choice.
_GUMBEL = pi**2 / 6
_LARGEST_EXPONENT = 500


class Measurements:
    """The scores so far, one for each option of each prompt."""

    def __init__(self, effects: Effects, replies: Sequence[QueryResult], forms: Sequence[int]) -> None:
        sizes = [len(reply.query.order) for reply in replies]
        asked = zip(forms, replies, strict=True)
        self.rows = np.array([row for at, reply in asked for row in effects.rows(at, reply.query.order)], int)
        self.prompts = np.repeat(np.arange(len(sizes)), sizes)
        wordings = np.array([reply.query.wording for reply in replies], int)[self.prompts]
        pulls = effects.pulls[self.rows]
        # For each kind of noise but that of an order, the measurements that share it. -1 has none.
        self.groups = {
            "wording": _ranks(self.rows * WORDINGS + wordings),
            _PULL: np.where(pulls < 0, -1, _ranks(pulls * WORDINGS + wordings)),
            "letter": np.array([letter for size in sizes for letter in range(size)], int),
        }
        self._sizes = np.array(sizes)
        scores = self.centred(np.array([value for reply in replies for value in reply.score.logprobs]))
        self.scales = self._scales(effects, scores)
        self.scores = scores / self.scales[effects.form_of_row[self.rows]]
        self._items = numbered(frozenset(each.query.order) for each in replies)[self.prompts]

    def noise(self, usual: Floats) -> float:
        """The variance between the replies to one item, as a multiple of each measurement's `usual` one."""
        repeats = _ranks(self._items * (self.rows.max(initial=0) + 1) + self.rows)
        counts = np.bincount(repeats)[repeats]
        squares = ((self.scores - _totals(repeats, self.scores) / counts) ** 2 / usual).sum()
        freedom = ((1 - 1 / counts) * (1 - 1 / self._sizes[self.prompts])).sum()
        return float(squares + _OWN_NOISE) / float(freedom + _OWN_NOISE)

    def centred(self, values: Floats) -> Floats:
        """Only differences within a prompt mean anything."""
        means: Floats = np.bincount(self.prompts, values) / self._sizes
        return values - means[self.prompts]

    def contrasts(self) -> sparse.csr_array:
        """Turns scores into their differences from the next of the same prompt."""
        firsts = np.flatnonzero(self.prompts[:-1] == self.prompts[1:])
        identity = sparse.eye_array(len(self.rows), format="csr")
        return identity[firsts] - identity[firsts + 1]

    def _scales(self, effects: Effects, scores: Floats) -> Floats:
        """For each form, its type's standard deviation. Targets differ widely in how sure they are."""
        if not len(scores):
            return np.full(len(effects.forms), _USUAL_VARIANCE**0.5)
        # Each row counts once, or the few that are asked most would set the scale.
        weights = 1 / np.bincount(self.rows)[self.rows]
        types, count = effects.types[effects.form_of_row[self.rows]], effects.types.max() + 1
        squares = np.bincount(types, weights * scores**2, count)
        freedom = np.bincount(types, weights * (1 - 1 / self._sizes[self.prompts]), count)
        usual = max(_LEAST_VARIANCE, squares.sum() / freedom.sum())
        scales: Floats = np.sqrt((squares + _OWN_SCALE * usual) / (freedom + _OWN_SCALE))[effects.types]
        return scales


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each row's log-odds against its form's answer, and the standard deviation of the change that one more
    probe would make to them. `noise` is, for each form, the variance of a score about its estimate."""

    effects: Effects
    log_odds: Floats
    changes: Floats
    noise: Floats
    _odds: dict[float, Floats] = field(default_factory=dict)

    def odds(self, optimism: float = 0) -> Floats:
        """On an average fresh prompt, if each distractor is `optimism` `changes` stronger than it looks.
        There is a row for each form, filled up with zeros."""
        if optimism not in self._odds:
            effects, forms = self.effects, self.effects.form_of_row
            temperatures = np.sqrt(1 + self.noise / _GUMBEL)[forms]
            exponents = (self.log_odds + optimism * self.changes) / temperatures
            odds = np.zeros((len(effects.forms), effects.option_of_row.max() + 1))
            # The last digits depend on the processor, and must not break ties.
            exponents = np.minimum(exponents, _LARGEST_EXPONENT).round(_DIGITS)
            odds[forms, effects.option_of_row] = np.exp(exponents) * ~effects.is_answer
            self._odds[optimism] = odds
        return self._odds[optimism]

    def hardest(self, form: int, optimism: float = 0) -> tuple[float, PricedPicks]:
        """The form's item with the least `p_correct` and charge together."""
        candidate, reference = self.effects.forms[form]
        odds = self.odds(optimism)[form, : len(candidate.pool.distractors)]
        return candidate.hardest(odds, reference)


class OddsModel:
    """`variances` are those of `variances.py`, for each kind of effect and of noise."""

    def __init__(self, candidates: Iterable[Candidate], variances: Mapping[str, float]) -> None:
        self.effects, self._variances = Effects(list(candidates)), variances
        self._columns, self._expected = self.effects.columns(), self.effects.expected()
        self._matrix = self._scaled(self._columns)
        self._squares = self._matrix.power(2)
        self._replies: dict[tuple[int, int, tuple[int, ...]], QueryResult] = {}
        self._weights: Floats = np.zeros(0)
        self.add([])

    def add(self, replies: Sequence[QueryResult]) -> None:
        for reply in replies:
            query = reply.query
            form = self.effects.index(query.candidate, query.reference)
            # A few options have few orders. The same prompt again is no new measurement.
            self._replies.setdefault((form, query.wording, query.order), reply)
        effects, seen = self.effects, self._measurements()
        usual = sum(self._variances[name] for name in _NOISES) - self._variances[_PULL] * ~effects.takes_steps
        factor = seen.noise(usual[effects.form_of_row[seen.rows]])
        noises = {name: factor * self._variances[name] for name in _NOISES}
        means, (variances, next_variances) = self._means(seen, noises), self._uncertainties(seen, noises)
        forms, changes = effects.form_of_row, variances - next_variances
        answers, scales = effects.answer_rows[forms], seen.scales[forms]
        self.estimates = Estimates(
            effects,
            scales * (means - means[answers]),
            scales * np.sqrt(changes + changes[answers]),
            seen.scales**2 * (factor * usual + np.bincount(forms, variances) / np.bincount(forms)),
        )

    def spreads(self) -> dict[str, Spread]:
        """What the replies tell of each kind's variance."""
        if not self._replies:
            return {}
        seen = self._measurements(_PROMPTS_FOR_SPREADS)
        columns = {name: each[seen.rows] for name, each in self._columns.items()}
        groups = seen.groups | {"order": np.arange(len(seen.rows))}
        columns |= {name: indicators(keys) for name, keys in groups.items()}
        design, contrasts = self._scaled(columns), seen.contrasts()
        design = contrasts @ design
        precision = np.linalg.inv((design @ design.T).toarray())
        effects = design.T @ (precision @ (contrasts @ (seen.scores - self._expected[seen.rows])))
        freedom = design.multiply(precision @ design).sum(axis=0)
        starts = np.cumsum([0, *(each.shape[1] for each in columns.values())])[:-1]
        sums = zip(
            columns, np.add.reduceat(effects**2, starts), np.add.reduceat(freedom, starts), strict=True
        )
        # The last digits depend on the processor, and must not steer later stories.
        return {
            name: Spread(float(f"{self._variances[name] * squares:.3g}"), float(f"{degrees:.3g}"))
            for name, squares, degrees in sums
        }

    def least_costs(self, optimism: float = 0) -> Floats:
        """For each form, a bound on what `hardest` finds: the strongest distractors, at the least charge."""
        strongest = np.sort(self.estimates.odds(optimism), axis=1)
        costs: Floats = 1 / (1 + (strongest * self._is_filled).sum(axis=1)) + self._least_charges
        return costs

    @cached_property
    def _is_filled(self) -> Floats:
        slots = np.array([candidate.slots for candidate in self.effects.candidates])[self.effects.owners]
        return (np.arange(self.effects.option_of_row.max(), -1, -1) < slots[:, None]).astype(float)

    @cached_property
    def _least_charges(self) -> Floats:
        return np.array([candidate.least_charge(reference) for candidate, reference in self.effects.forms])

    def _scaled(self, columns: Mapping[str, sparse.csr_array]) -> sparse.csr_array:
        """Turns independent standard normal unknowns into scores, less what is expected."""
        return sparse.hstack([self._variances[name] ** 0.5 * each for name, each in columns.items()], "csr")

    def _measurements(self, most: int | None = None) -> Measurements:
        forms = [form for form, _, _ in self._replies]
        return Measurements(self.effects, list(self._replies.values())[:most], forms[:most])

    def _means(self, seen: Measurements, noises: Mapping[str, float]) -> Floats:
        """Solves for a weight on each measurement, starting from the last solution."""
        if not (count := len(seen.rows)):
            return self._expected
        design = self._matrix[seen.rows]
        transposed = design.T

        def covariance(weights: Floats) -> Floats:
            shared = design @ (transposed @ weights)
            for name, groups in seen.groups.items():
                shared += noises[name] * _totals(groups, weights)
            return seen.centred(shared) + noises["order"] * weights

        surprises = seen.scores - seen.centred(self._expected[seen.rows])
        start = np.pad(self._weights, (0, count - len(self._weights)))
        operator = LinearOperator((count, count), covariance, dtype=float)
        self._weights = cg(operator, surprises, start, rtol=_TOLERANCE)[0]
        means: Floats = self._expected + self._matrix @ (transposed @ self._weights)
        return means

    def _uncertainties(self, seen: Measurements, noises: Mapping[str, float]) -> tuple[Floats, Floats]:
        """Each row's variance now, and after one more probe of it.

        Each effect is taken by itself. The exact variances would cost more than the rest of a search.
        """
        wording, order = noises["wording"] + noises[_PULL] * (self.effects.pulls >= 0), noises["order"]
        counts = np.bincount(seen.rows, minlength=len(self._expected))
        evidence = self._squares.T @ ((counts > 0) / (_BLUR + wording + order))
        indirect = 1 / (self._squares @ (1 / (1 + evidence)))

        def after(probes: Indexes) -> Floats:
            variances: Floats = 1 / (
                indirect + probes / (order + wording * np.maximum(1, probes / (WORDINGS - 1)))
            )
            return variances

        return after(counts), after(counts + 1)


def _ranks(keys: Indexes) -> Indexes:
    return np.unique(keys, return_inverse=True)[1]


def _totals(groups: Indexes, values: Floats) -> Floats:
    """Each value's group's total, or 0 in the group -1."""
    return np.where(groups < 0, 0.0, np.bincount(groups + 1, values)[groups + 1])
