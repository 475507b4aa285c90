"""The rules by which best-of-n picks a trace."""

import math
import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from explore.prompts.traces import answer_form
from explore.settings.schema import Rule

RULES: tuple[Rule, ...] = get_args(Rule)

_WEIGHTED = "weighted-"
_TRACE_SCORES: dict[str, Callable[[Sequence[float]], float]] = {
    "majority": lambda _: 1.0,
    "avg": fmean,
    "last": lambda scores: scores[-1],
    "min": min,
    "prod": lambda scores: math.fsum(math.log(max(each, sys.float_info.min)) for each in scores),
}


class TraceAggregator:
    """One question's traces. One whose answer is None has no vote."""

    def __init__(self, answers: Sequence[str | None], step_scores: Sequence[Sequence[float]]) -> None:
        numbers: dict[str, int] = {}
        self._votes = np.array([answer is not None for answer in answers])
        self._answers = np.array(
            [numbers.setdefault(answer_form(each or ""), len(numbers)) for each in answers]
        )
        self._scores = {
            name: np.array(
                [
                    score(steps) if votes else 0.0
                    for steps, votes in zip(step_scores, self._votes, strict=True)
                ]
            )
            for name, score in _TRACE_SCORES.items()
        }

    def winners(self, rule: Rule, subsets: NDArray[np.intp]) -> NDArray[np.intp]:
        """A trace from each row: the first of tied ones, and one with no vote only if none has any."""
        rows, strength = np.arange(len(subsets)), self._scores[rule.removeprefix(_WEIGHTED)][subsets]
        if rule.endswith("prod"):  # Kept as logarithms, since a long trace's product can round to 0.
            strength = np.where(self._votes[subsets], strength, -sys.float_info.max)
            strength = np.exp(strength - strength.max(1, keepdims=True))
        if rule == "majority" or rule.startswith(_WEIGHTED):
            cells = self._answers[subsets] + rows[:, None] * (self._answers.max() + 1)
            strength = np.bincount(cells.ravel(), strength.ravel())[cells]
        best: NDArray[np.intp] = np.where(self._votes[subsets], strength, -1).argmax(1)
        return subsets[rows, best]

    def winner(self, rule: Rule) -> int:
        return int(self.winners(rule, np.arange(len(self._votes))[None])[0])
