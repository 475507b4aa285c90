"""Learns during a run what kinds of question the target gets wrong. Both searches are steered by it."""

from collections.abc import Iterable
from dataclasses import dataclass
from zlib import crc32

import numpy as np

Features = tuple[int, ...]

_BUCKETS = 512
# A question has many features, so a feature's first few answers must not move it far.
_RIDGE = 20.0
EVEN = 0.5


@dataclass(frozen=True)
class Observation:
    features: Features
    p_correct: float


def hash_features(names: Iterable[str]) -> Features:
    return tuple(sorted({crc32(name.encode()) % _BUCKETS for name in names}))


class DifficultyModel:
    """A ridge regression of `p_correct` on hashed features. With no observations it predicts `EVEN`."""

    def __init__(self) -> None:
        self._gram, self._moments = _RIDGE * np.eye(_BUCKETS), np.zeros(_BUCKETS)
        self._weights = [0.0] * _BUCKETS

    def learn(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            self._gram[np.ix_(observation.features, observation.features)] += 1
            self._moments[list(observation.features)] += observation.p_correct - EVEN
        # The last digits depend on the processor, and must not break ties.
        self._weights = np.linalg.solve(self._gram, self._moments).round(6).tolist()

    def predict(self, features: Features) -> float:
        return EVEN + sum(map(self._weights.__getitem__, features))
