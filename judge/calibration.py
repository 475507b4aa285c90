"""Sets the thresholds of support, on planted items of stories that the gate does not test."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from explore.judge.claims import Evidence
from explore.runs.verdicts import Calibration, GateItemKind, Thresholds

Floats = NDArray[np.float64]

_GRID = 60
# Of a type's spread of support. Counting errors softly puts a threshold midway in a gap, and not at its edge.
_SOFTNESS = 0.1
_STEEPEST = 5.0
# Thresholds do worse on other stories. With 30 controls, this keeps about 19 pairs in 20 under a third there.
_MOST_FALSE_ALARMS = 1 / 7


@dataclass(frozen=True)
class PlantedEvidence:
    type: str
    kind: GateItemKind
    evidence: Evidence
    twin: int | None = None

    @property
    def rival(self) -> float:
        """The support that must reach the threshold to catch a twin, or stay under it to pass a control."""
        found = self.evidence.distractors
        if self.kind == "control":
            return max(found.values(), default=-math.inf)
        return -math.inf if self.twin is None else found.get(self.twin, -math.inf)


def margin(evidence: Evidence, thresholds: Thresholds) -> float:
    """How far the item is from being ruled against. Below 0, it is."""
    rival = max(evidence.distractors.values(), default=-math.inf)
    return min(evidence.key - thresholds.key, thresholds.distractor - rival)


def calibrate(planted: Iterable[PlantedEvidence], doubtful: float) -> Calibration:
    """A type with no control, or no fault, gets no thresholds."""
    by_type: dict[str, list[PlantedEvidence]] = defaultdict(list)
    for each in planted:
        by_type[each.type].append(each)
    usable = {name: items for name, items in by_type.items() if 0 < _is_sound(items).mean() < 1}
    if not usable:
        return Calibration()
    thresholds = {name: _thresholds(items) for name, items in usable.items()}
    items = [each for group in usable.values() for each in group]
    margins = np.array([margin(each.evidence, thresholds[each.type]) for each in items])
    band = float(np.quantile(np.abs(margins), doubtful)) if doubtful else 0.0
    return Calibration(thresholds, band, _slope(margins, _is_sound(items)))


def _is_sound(items: Sequence[PlantedEvidence]) -> NDArray[np.bool_]:
    return np.array([each.kind == "control" for each in items])


def _balancing(is_sound: NDArray[np.bool_]) -> Floats:
    return np.where(is_sound, 0.5 / int(is_sound.sum()), 0.5 / int((~is_sound).sum()))


def _thresholds(items: Sequence[PlantedEvidence]) -> Thresholds:
    """The pair with the best balanced accuracy, of those that rule against few enough controls."""
    keys, rivals = np.array([[each.evidence.key, each.rival] for each in items]).T
    seen = np.concatenate([keys, rivals[np.isfinite(rivals)]])
    width = _SOFTNESS * float(seen.std()) or 1.0
    grid = np.linspace(seen.min() - 3 * width, seen.max() + 3 * width, _GRID)
    supported = np.tanh((keys - grid[:, None]) / width) / 2 + 0.5
    alone = np.tanh((grid[:, None] - rivals) / width) / 2 + 0.5
    is_sound = _is_sound(items)
    gains = (supported * np.where(is_sound, 1, -1) * _balancing(is_sound)) @ alone.T
    passing = (keys[is_sound] >= grid[:, None]).astype(int) @ (rivals[is_sound] <= grid[:, None]).T
    controls = int(is_sound.sum())
    gains[controls - passing > round(_MOST_FALSE_ALARMS * controls)] = -math.inf
    key, distractor = np.unravel_index(gains.argmax(), gains.shape)
    return Thresholds(float(grid[key]), float(grid[distractor]))


def _slope(margins: Floats, is_sound: NDArray[np.bool_]) -> float:
    """That of the logistic curve from a margin to a confidence."""
    signed, weights = np.where(is_sound, margins, -margins), _balancing(is_sound)

    def loss(slope: float) -> float:
        return float(weights @ np.logaddexp(0, -slope * signed))

    return float(minimize_scalar(loss, bounds=(0, _STEEPEST), method="bounded").x)
