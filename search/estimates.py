"""Estimates, from a story's replies, the odds of each distractor against its answer in every form.

The target's score for an option is a sum of effects, each of which is shared by some options. So one prompt
tells of many: a reader that likes a text likes it in every scenario, and one that a reference leads astray is
led astray whatever it is then asked. The effects are Gaussian, as are the noise of a wording, the noise of an
order and the bias of a letter. So the estimates are those of a ridge regression.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from math import pi

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from explore.core.difficulty import EVEN
from explore.questions.blind_model import Floats
from explore.questions.choices import ANSWER, PricedPicks
from explore.questions.composing import MOST_STEPS, WORDINGS
from explore.questions.features import place_words
from explore.runs.records import Spread
from explore.search.candidates import Candidate, Form
from explore.search.experience import route_of
from explore.search.objective import QueryResult

Indexes = NDArray[np.intp]

# An answer's usual margin, what a forecast adds to it, and the pull of a blind guess's logarithm are all in
# standard deviations of one prompt's scores.
_USUAL_MARGIN, _FORECAST, _GUESS = 0.8, 2.5, 0.11
_LEAST_GUESS = 1e-3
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
# This is the variance of a standard Gumbel variable. Noise of that kind makes a softmax of a hard choice.
_GUMBEL = pi**2 / 6
_LARGEST_EXPONENT = 500


class OddsModel:
    """Holds a story's estimates. The `variances` of the effects and noises are learned from wave to wave.

    The story's own replies then scale all the noises by one factor.
    """

    def __init__(self, candidates: Sequence[Candidate], variances: Mapping[str, float]) -> None:
        self.effects, self._variances = Effects(candidates), variances
        self._matrix = self._stack(self.effects.columns)
        self._squares = self._matrix.power(2)
        slots = np.array([candidate.slots for candidate, _ in self.effects.forms])
        self._is_filled = np.arange(self.effects.option_of_row.max(), -1, -1) < slots[:, None]
        self._replies: dict[tuple[int, int, tuple[int, ...]], tuple[int, QueryResult]] = {}
        self._weights: Floats = np.zeros(0)
        self._update_estimates()

    def add(self, replies: Sequence[QueryResult]) -> None:
        known = len(self._replies)
        for reply in replies:
            form = self.effects.index(reply.query.form)
            # A few options have few orders. The same prompt again is no new measurement.
            self._replies.setdefault((form, reply.query.wording, reply.query.order), (form, reply))
        if len(self._replies) > known:
            self._update_estimates()

    def odds(self, optimism: float = 0) -> Floats:
        """Gives the odds on an average fresh prompt. There is a row for each form, filled up with zeros.

        Each distractor is taken to be stronger by `optimism` times the usual change from one more probe.
        """
        if optimism not in self._odds:
            effects, forms = self.effects, self.effects.form_of_row
            temperatures = np.sqrt(1 + self.noise / _GUMBEL)[forms]
            exponents = (self._log_odds + optimism * self._changes) / temperatures
            # The last digits depend on the processor, and must not break ties.
            exponents = np.minimum(exponents, _LARGEST_EXPONENT).round(_DIGITS)
            self._odds[optimism] = np.zeros(self._is_filled.shape)
            self._odds[optimism][forms, effects.option_of_row] = np.exp(exponents) * ~effects.is_answer
        return self._odds[optimism]

    def find_hardest(self, form: int, optimism: float = 0) -> tuple[float, PricedPicks]:
        """Finds the form's item with the least `p_correct` plus charge."""
        candidate, reference = self.effects.forms[form]
        return candidate.hardest(self.odds(optimism)[form, : len(candidate.pool.distractors)], reference)

    def bound_costs(self, optimism: float = 0, aim: float = 0) -> Floats:
        """Bounds what `find_hardest` gives for each form: the strongest distractors, at the least charge.

        With an `aim`, the distance of `p_correct` from that counts, and the result is only a guide.
        """
        strongest = np.sort(self.odds(optimism), axis=1) * self._is_filled
        costs: Floats = abs(1 / (1 + strongest.sum(axis=1)) - aim) + self._least_charges
        return costs

    def odds_of(self, form: Form) -> Floats:
        candidate, _ = form
        odds: Floats = self.odds()[self.effects.index(form), : len(candidate.pool.distractors)]
        return odds

    def rank_distractors(self, form: Form) -> list[int]:
        ranked: list[int] = np.argsort(-self.odds_of(form), kind="stable").tolist()
        return ranked

    def measure_spreads(self) -> dict[str, Spread]:
        """Sums up what the replies tell of each kind's variance, for the next wave."""
        if not self._replies:
            return {}
        seen = Measurements(self.effects, list(self._replies.values())[:_PROMPTS_FOR_SPREADS])
        columns = {name: matrix[seen.rows] for name, matrix in self.effects.columns.items()}
        groups = seen.groups | {"order": np.arange(len(seen.rows))}
        columns |= {name: _build_indicators(keys) for name, keys in groups.items()}
        # Contrasts turn each score into its difference from the next score of the same prompt.
        firsts = np.flatnonzero(seen.prompts[:-1] == seen.prompts[1:])
        identity = sparse.eye_array(len(seen.rows), format="csr")
        contrasts = identity[firsts] - identity[firsts + 1]
        design = contrasts @ self._stack(columns)
        precision = np.linalg.inv((design @ design.T).toarray())
        effects = design.T @ (precision @ (contrasts @ (seen.scores - self.effects.expected[seen.rows])))
        starts = np.cumsum([0, *(matrix.shape[1] for matrix in columns.values())])[:-1]
        squares = np.add.reduceat(effects**2, starts)
        freedom = np.add.reduceat(design.multiply(precision @ design).sum(axis=0), starts)
        # The last digits depend on the processor, and must not steer later stories.
        return {
            name: Spread(float(f"{self._variances[name] * squares[at]:.3g}"), float(f"{freedom[at]:.3g}"))
            for at, name in enumerate(columns)
        }

    @cached_property
    def _least_charges(self) -> Floats:
        return np.array([candidate.least_charge(reference) for candidate, reference in self.effects.forms])

    def _stack(self, columns: Mapping[str, sparse.csr_array]) -> sparse.csr_array:
        """The matrix turns independent standard normal unknowns into scores, minus what is expected."""
        return sparse.hstack([self._variances[name] ** 0.5 * columns[name] for name in columns], "csr")

    def _update_estimates(self) -> None:
        """Sets each row's log-odds against its answer, and each form's `noise`: a score's variance."""
        effects, seen = self.effects, Measurements(self.effects, list(self._replies.values()))
        usual = sum(self._variances[name] for name in _NOISES) - self._variances[_PULL] * ~effects.takes_steps
        factor = seen.compare_noise(usual[seen.forms])
        noises = {name: factor * self._variances[name] for name in _NOISES}
        means = self._solve_means(seen, noises)
        variances, next_variances = self._estimate_variances(seen, noises)
        forms, changes = effects.form_of_row, variances - next_variances
        answers, scales = effects.answer_rows[forms], seen.scales[forms]
        self._log_odds = scales * (means - means[answers])
        self._changes = scales * np.sqrt(changes + changes[answers])
        self.noise = seen.scales**2 * (factor * usual + np.bincount(forms, variances) / np.bincount(forms))
        self._odds: dict[float, Floats] = {}

    def _solve_means(self, seen: "Measurements", noises: Mapping[str, float]) -> Floats:
        """Solves for a weight on each measurement, starting from the last solution."""
        if not (count := len(seen.rows)):
            return self.effects.expected
        design = self._matrix[seen.rows]
        transposed = design.T

        def apply_covariance(weights: Floats) -> Floats:
            shared = design @ (transposed @ weights)
            for name, groups in seen.groups.items():
                shared += noises[name] * _sum_groups(groups, weights)
            return seen.centre(shared) + noises["order"] * weights

        surprises = seen.scores - seen.centre(self.effects.expected[seen.rows])
        start = np.pad(self._weights, (0, count - len(self._weights)))
        operator = LinearOperator((count, count), apply_covariance, dtype=float)
        self._weights = cg(operator, surprises, start, rtol=_TOLERANCE)[0]
        means: Floats = self.effects.expected + self._matrix @ (transposed @ self._weights)
        return means

    def _estimate_variances(self, seen: "Measurements", noises: Mapping[str, float]) -> list[Floats]:
        """Gives each row's variance now, and after one more probe of it.

        Each effect is taken by itself. The exact variances would cost more than the rest of a search.
        """
        takes_steps = self.effects.takes_steps[self.effects.form_of_row]
        wording, order = noises["wording"] + noises[_PULL] * takes_steps, noises["order"]
        counts = np.bincount(seen.rows, minlength=len(takes_steps))
        evidence = self._squares.T @ ((counts > 0) / (_BLUR + wording + order))
        indirect = 1 / (self._squares @ (1 / (1 + evidence)))
        return [
            1 / (indirect + probes / (order + wording * np.maximum(1, probes / (WORDINGS - 1))))
            for probes in (counts, counts + 1)
        ]


class Effects:
    """A *row* is one option in one form. A form's rows are its pool's distractors, and then its answer.

    `columns` say, for each kind of effect, what each of its unknowns adds to each row's score.
    """

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates = candidates
        self.forms: list[Form] = [
            (candidate, reference) for candidate in candidates for reference in (None, *candidate.references)
        ]
        counts = [1 + len(candidate.references) for candidate in candidates]
        ends = list(accumulate(counts, initial=0))
        self.forms_of = dict(zip(candidates, map(range, ends, ends[1:]), strict=True))
        owners = np.repeat(np.arange(len(candidates)), counts)
        self.types = _number_values(candidate.question.type for candidate in candidates)[owners]
        self.takes_steps = np.array([bool(reference and reference.steps) for _, reference in self.forms])

        sizes = np.array([len(candidate.options.texts) for candidate in candidates])
        self.first_rows = _find_starts(sizes[owners])
        self.answer_rows = self.first_rows[1:] - 1
        self.form_of_row = forms = np.repeat(np.arange(len(self.forms)), sizes[owners])
        rows = np.arange(len(forms))
        self.option_of_row = rows - self.first_rows[forms]
        self.is_answer = np.diff(forms, append=-1) != 0
        # An option of a question is the same *cell* in all the question's forms.
        cells = _find_starts(sizes)[owners[forms]] + self.option_of_row

        # A key says which effect of a kind each row has. It is -1 where the row has none.
        keys = {
            "text in a question": cells,
            "text in a form": rows,
            "margin of a type": np.where(self.is_answer, self.types[forms], -1),
            "margin of a form": np.where(self.is_answer, forms, -1),
            **self._key_pulls(cells),
        }
        self.columns = {name: _build_indicators(keys[name]) for name in keys}
        self.columns["words"] = self._weigh_words()[cells]
        self.expected = self._expect_scores(cells)
        # The options of one scenario under one reference share the pull of a wording. Without steps it
        # is -1, since wordings then hardly differ in where they lead a reader.
        anchors, steps = keys["pull of an anchor"], keys["pull of the steps"]
        pulls = np.where(anchors < 0, rows, len(rows) + anchors * (steps.max() + 1) + steps)
        self.pulls = np.where(self.takes_steps[forms], pulls, -1)

    def index(self, form: Form) -> int:
        candidate, _ = form
        return self.forms.index(form, self.forms_of[candidate].start)

    def _expect_scores(self, cells: Indexes) -> Floats:
        """Gives each row's score before any prompt. A reader is drawn to what a blind guess favours."""
        guesses = [
            candidate.pool.guesses or [1] * len(candidate.options.texts) for candidate in self._candidates
        ]
        scores: Floats = _GUESS * np.log(np.concatenate(guesses) + _LEAST_GUESS)[cells]
        forecasts = [
            candidate.forecasts.get(route_of(reference), EVEN) for candidate, reference in self.forms
        ]
        scores[self.answer_rows] += _USUAL_MARGIN + _FORECAST * (np.array(forecasts) - EVEN)
        return scores

    def _key_pulls(self, cells: Indexes) -> dict[str, Indexes]:
        """A reference draws the reader to some scenario, and so to whichever option is true of that."""
        # The first form has no reference, so every such form gets -1.
        anchors = _number_values(reference and reference.anchor for _, reference in self.forms) - 1
        described = [
            (reference.anchor.scenario, reference.steps, reference.scenario != candidate.first_scenario)
            if reference
            else (0, 0, 0)
            for candidate, reference in self.forms
        ]
        anchors, anchor_scenarios, steps, ends = np.column_stack([anchors, described])[self.form_of_row].T
        # A cell's home is the first or last scenario of the question that it answers, as the reference finds
        # the first or last scenario of its own question. It is 0 if the cell answers none.
        answered = [scenarios for candidate in self._candidates for scenarios in candidate.locate_options()]
        homes = np.array([(span[0], span[-1]) if span else (0, 0) for span in answered])[cells, ends]
        width, turn = 2 * (homes.max() + MOST_STEPS) + 1, steps + MOST_STEPS
        keys = {
            "pull of an anchor": anchors * width + homes,
            "place of an anchor": anchors * width + homes - steps + MOST_STEPS,
            "pull of the steps": turn * width + homes - anchor_scenarios + width // 2,
        }
        return {name: np.where((anchors >= 0) & (homes > 0), key, -1) for name, key in keys.items()}

    def _weigh_words(self) -> sparse.csr_array:
        """Gives each cell a vector of length 1 over the words, so that like texts have like strengths."""
        known: dict[Hashable, list[tuple[str, int, str]]] = {}
        cells = []
        for candidate in self._candidates:
            kind = candidate.question.type
            for parts in candidate.options.parts:
                if (kind, parts) not in known:
                    known[kind, parts] = [(kind, *word) for word in sorted(place_words(parts))]
                cells.append(known[kind, parts])
        sizes = np.array(list(map(len, cells)))
        columns = _number_values(word for words in cells for word in words)
        return sparse.csr_array((np.repeat(sizes**-0.5, sizes), columns, _find_starts(sizes)))


class Measurements:
    """Holds one score for each option of each prompt. Each reply comes with the index of its form."""

    def __init__(self, effects: Effects, replies: Sequence[tuple[int, QueryResult]]) -> None:
        orders = [reply.query.order for _, reply in replies]
        self._sizes = np.array(list(map(len, orders)), int)
        self.prompts = np.repeat(np.arange(len(orders)), self._sizes)
        self.forms = forms = np.array([form for form, _ in replies], int)[self.prompts]
        options = np.array([at for order in orders for at in order], int)
        answers, firsts = effects.answer_rows[forms], effects.first_rows[forms]
        self.rows = np.where(options == ANSWER, answers, firsts + options)
        wordings = np.array([reply.query.wording for _, reply in replies], int)[self.prompts]
        pulls = effects.pulls[self.rows]
        # For each kind of noise but an order's, a group's measurements share it. The group -1 has none.
        self.groups = {
            "wording": _rank_keys(self.rows * WORDINGS + wordings),
            _PULL: np.where(pulls < 0, -1, _rank_keys(pulls * WORDINGS + wordings)),
            "letter": np.array([letter for order in orders for letter in range(len(order))], int),
        }
        scores = self.centre(np.array([value for _, reply in replies for value in reply.score.logprobs]))
        self.scales = self._estimate_scales(effects.types, scores)
        self.scores = scores / self.scales[forms]
        self._items = _number_values(map(frozenset, orders))[self.prompts]

    def compare_noise(self, usual: Floats) -> float:
        """Gives the variance between one item's replies, as a multiple of each measurement's `usual` one."""
        repeats = _rank_keys(self._items * (self.rows.max(initial=0) + 1) + self.rows)
        counts = np.bincount(repeats)[repeats]
        squares = ((self.scores - _sum_groups(repeats, self.scores) / counts) ** 2 / usual).sum()
        freedom = ((1 - 1 / counts) * (1 - 1 / self._sizes[self.prompts])).sum()
        return float(squares + _OWN_NOISE) / float(freedom + _OWN_NOISE)

    def centre(self, values: Floats) -> Floats:
        """Only differences within a prompt mean anything."""
        means: Floats = np.bincount(self.prompts, values) / self._sizes
        return values - means[self.prompts]

    def _estimate_scales(self, types: Indexes, scores: Floats) -> Floats:
        """Gives each form its type's standard deviation. Targets differ widely in how sure they are."""
        if not len(scores):
            return np.full(len(types), _USUAL_VARIANCE**0.5)
        # Each row counts once, or the few that are asked most would set the scale.
        weights, count = 1 / np.bincount(self.rows)[self.rows], types.max() + 1
        squares = np.bincount(types[self.forms], weights * scores**2, count)
        freedom = np.bincount(types[self.forms], weights * (1 - 1 / self._sizes[self.prompts]), count)
        usual = max(_LEAST_VARIANCE, squares.sum() / freedom.sum())
        scales: Floats = np.sqrt((squares + _OWN_SCALE * usual) / (freedom + _OWN_SCALE))[types]
        return scales


def _build_indicators(keys: Indexes) -> sparse.csr_array:
    """Gives each key but -1 a column, with a 1 in the rows that have it."""
    has = keys >= 0
    parts = (np.ones(has.sum()), keys[has], _find_starts(has.astype(int)))
    return sparse.csr_array(parts, shape=(len(keys), keys.max(initial=0) + 1))


def _find_starts(sizes: Indexes) -> Indexes:
    """Finds where each run of these sizes begins, and then where the last ends."""
    return np.append(0, sizes.cumsum())


def _number_values(values: Iterable[Hashable]) -> Indexes:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], int)


def _rank_keys(keys: Indexes) -> Indexes:
    return np.unique(keys, return_inverse=True)[1]


def _sum_groups(groups: Indexes, values: Floats) -> Floats:
    """Gives each value its group's total, or 0 in the group -1."""
    return np.where(groups < 0, 0.0, np.bincount(groups + 1, values)[groups + 1])
