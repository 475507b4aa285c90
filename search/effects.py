"""Says what adds up to the target's score for an option, in every form of every question of a story.

A score is a sum of effects, each of which is shared by some options. So one prompt tells of many: a reader
that likes a text likes it in every scenario, and one that a reference leads astray is led astray whatever it
is then asked.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from explore.core.difficulty import EVEN
from explore.questions.choices import ANSWER
from explore.questions.composing import MOST_STEPS, Reference
from explore.questions.features import Floats, place_words
from explore.search.candidates import Candidate

Indexes = NDArray[np.intp]

# An answer's usual margin, what a forecast adds to it, and the pull of a blind guess's logarithm. All are in
# standard deviations of one prompt's scores.
_USUAL_MARGIN, _FORECAST, _GUESS = 0.8, 2.5, 0.11
_LEAST_GUESS = 1e-3


class Form(NamedTuple):
    """A question, with the reference that finds its scenario. With none it gives the number."""

    candidate: Candidate
    reference: Reference | None


class Effects:
    """A *row* is one option in one form. A form's rows are its pool's distractors, and then its answer."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.candidates = candidates
        self.forms = [Form(each, reference) for each in candidates for reference in (None, *each.references)]
        counts = [1 + len(candidate.references) for candidate in candidates]
        ends = list(accumulate(counts, initial=0))
        self.forms_of = dict(zip(candidates, map(range, ends, ends[1:]), strict=True))
        self.owners = np.repeat(np.arange(len(candidates)), counts)
        sizes = np.array([len(candidate.options.texts) for candidate in candidates])
        self.first_rows = _starts(sizes[self.owners])
        self.answer_rows = self.first_rows[1:] - 1
        self.form_of_row = np.repeat(np.arange(len(self.forms)), sizes[self.owners])
        self.option_of_row = np.arange(self.first_rows[-1]) - self.first_rows[self.form_of_row]
        self.is_answer = np.diff(self.form_of_row, append=-1) != 0
        self.types = numbered(candidate.question.type for candidate in candidates)[self.owners]
        self.takes_steps = np.array([bool(found and found.steps) for _, found in self.forms])
        # An option of a question is the same *cell* in all the question's forms.
        self._cells = _starts(sizes)[self.owners[self.form_of_row]] + self.option_of_row

    def index(self, candidate: Candidate, reference: Reference | None) -> int:
        return self.forms_of[candidate][(None, *candidate.references).index(reference)]

    def rows(self, form: int, order: Iterable[int]) -> list[int]:
        first, answer = int(self.first_rows[form]), int(self.answer_rows[form])
        return [answer if at == ANSWER else first + at for at in order]

    def expected(self) -> Floats:
        """Each row's score before any prompt. A reader is drawn to the options that a blind guess favours."""
        guesses = [
            guess for each in self.candidates for guess in each.pool.guesses or [1] * len(each.options.texts)
        ]
        scores: Floats = _GUESS * np.log(np.array(guesses) + _LEAST_GUESS)[self._cells]
        forecasts = np.array([candidate.forecast(reference) for candidate, reference in self.forms])
        scores[self.answer_rows] += _USUAL_MARGIN + _FORECAST * (forecasts - EVEN)
        return scores

    def columns(self) -> dict[str, sparse.csr_array]:
        """For each kind of effect, what each of its unknowns adds to each row's score."""
        keyed = {name: indicators(keys) for name, keys in self._keys.items()}
        return keyed | {"words": self._words()[self._cells]}

    @cached_property
    def pulls(self) -> Indexes:
        """For each row, a number that it shares with all the options of one scenario under one reference.

        It is -1 where no step is taken. Without steps, wordings hardly differ in where they lead a reader.
        """
        keys, rows = self._keys, np.arange(len(self._cells))
        anchors, steps = keys["pull of an anchor"], keys["pull of the steps"]
        pulls = np.where(anchors < 0, rows, len(rows) + anchors * (steps.max() + 1) + steps)
        return np.where(self.takes_steps[self.form_of_row], pulls, -1)

    @cached_property
    def _keys(self) -> dict[str, Indexes]:
        """For each kind of effect, which one each row has. It is -1 where the row has none."""
        form, cells = self.form_of_row, self._cells
        return {
            "text in a question": cells,
            "text in a form": np.arange(len(form)),
            "margin of a type": np.where(self.is_answer, self.types[form], -1),
            "margin of a form": np.where(self.is_answer, form, -1),
            **self._keys_of_pulls(),
        }

    def _keys_of_pulls(self) -> dict[str, Indexes]:
        """A reference draws the reader to some scenario, and so to whichever option is true of that."""
        numbers: dict[Hashable, int] = defaultdict(lambda: len(numbers))
        described = [
            (numbers[found.anchor], found.anchor.scenario, found.steps, candidate.end_found(found))
            if found
            else (-1, 0, 0, 0)
            for candidate, found in self.forms
        ]
        anchors, anchor_scenarios, steps, ends = np.array(described)[self.form_of_row].T
        homes = self._homes()[self._cells, ends]
        width, turn = 2 * (homes.max() + MOST_STEPS) + 1, steps + MOST_STEPS
        keys = {
            "pull of an anchor": anchors * width + homes,
            "place of an anchor": anchors * width + homes - steps + MOST_STEPS,
            "pull of the steps": turn * width + homes - anchor_scenarios + width // 2,
        }
        return {name: np.where((anchors >= 0) & (homes > 0), key, -1) for name, key in keys.items()}

    def _homes(self) -> Indexes:
        """For each cell, the first and the last scenario of the question that it answers, or zeros."""
        named = (each.scenarios_of(text) or (0,) for each in self.candidates for text in each.options.texts)
        return np.array([(scenarios[0], scenarios[-1]) for scenarios in named])

    def _words(self) -> sparse.csr_array:
        """A row of length 1 for each cell, so that like texts have like strengths."""
        known: dict[Hashable, list[tuple[str, int, str]]] = {}
        cells = []
        for candidate in self.candidates:
            kind = candidate.question.type
            for parts in candidate.options.parts:
                if (kind, parts) not in known:
                    known[kind, parts] = [(kind, *word) for word in sorted(place_words(parts))]
                cells.append(known[kind, parts])
        sizes = np.array(list(map(len, cells)))
        columns = numbered(word for words in cells for word in words)
        return sparse.csr_array((np.repeat(sizes**-0.5, sizes), columns, _starts(sizes)))


def indicators(keys: Indexes) -> sparse.csr_array:
    """A column for each key, with a 1 in the rows that have it. A key of -1 is none."""
    has = keys >= 0
    parts = (np.ones(has.sum()), keys[has], _starts(has.astype(int)))
    return sparse.csr_array(parts, shape=(len(keys), keys.max(initial=0) + 1))


def _starts(sizes: Indexes) -> Indexes:
    """Where each run of these sizes begins, and then where the last ends."""
    return np.append(0, sizes.cumsum())


def numbered(values: Iterable[Hashable]) -> Indexes:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], int)
