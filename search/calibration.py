"""Estimates a target's letter bias and noise from one story's replies, along with the strengths."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from explore.questions.features import Floats
from explore.questions.question import LETTERS

# How many measurements the usual noise counts for.
_WEIGHT_OF_USUAL = 6
_TURNS = 2


class Observations:
    """The normal equations of some prompts. The unknowns are strengths, with this `prior`, and biases."""

    def __init__(self, prior: Floats) -> None:
        self.prior = prior
        self._designs: list[Floats] = []
        self._values: list[Floats] = []
        self.freedom = 0

    def add(self, design: Floats, values: Floats) -> None:
        """`design` has had its mean taken out."""
        self._designs.append(design)
        self._values.append(values - values.sum() / len(values))
        self.freedom += len(values) - 1

    def products(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The prior, and the products of strengths and of the rest, for the strengths that were measured."""
        design, letters = np.concatenate(self._designs), [_letters(len(each)) for each in self._values]
        seen = np.flatnonzero(design.any(axis=0))
        strengths, rest = (
            design[:, seen],
            np.column_stack([np.concatenate(letters), np.concatenate(self._values)]),
        )
        return self.prior[np.ix_(seen, seen)], strengths.T @ strengths, strengths.T @ rest, rest.T @ rest


@cache
def _letters(count: int) -> Floats:
    letters = np.eye(count, len(LETTERS))
    centred: Floats = letters - letters.mean(axis=0)
    return centred


def calibrate(
    blocks: Sequence[Observations], bias_variance: float, usual_noise: float
) -> tuple[Floats, float]:
    """Each letter's bias, and the variance of the noise, by MacKay's rule for the evidence."""
    products = [block.products() for block in blocks if block.freedom]
    freedom, noise = sum(block.freedom for block in blocks), usual_noise
    for _ in range(_TURNS):
        bias, squares, used = _fit(products, bias_variance, noise)
        noise = (squares + _WEIGHT_OF_USUAL * usual_noise) / (max(0.0, freedom - used) + _WEIGHT_OF_USUAL)
    return bias, noise


def _fit(
    products: Sequence[tuple[Floats, Floats, Floats, Floats]], bias_variance: float, noise: float
) -> tuple[Floats, float, float]:
    """The bias, the squared residuals, and the degrees of freedom that the fit has used."""
    size = len(LETTERS) + 1
    reduced, residual, used = np.zeros((size, size)), np.zeros((size, size)), 0.0
    for prior, square, cross, rest in products:
        inverse = np.linalg.solve(prior @ square + noise * np.eye(len(prior)), prior)
        fitted = inverse @ cross
        reduced += rest - cross.T @ fitted
        residual += rest - 2 * cross.T @ fitted + fitted.T @ square @ fitted
        used += float((inverse * square).sum())
    inverse = np.linalg.inv(reduced[:-1, :-1] + noise / bias_variance * np.eye(size - 1))
    bias = inverse @ reduced[:-1, -1]
    weights = np.append(-bias, 1)
    return bias, float(weights @ residual @ weights), used + float((inverse * reduced[:-1, :-1]).sum())
