"""Decides on a story's items: by the support for their claims or, where that leaves doubt, by reasoning."""

from collections.abc import Sequence
from dataclasses import replace

from scipy.special import expit

from explore.core.progress import together
from explore.judge.calibration import margin
from explore.judge.claims import ClaimReader, Evidence
from explore.judge.client import Judge
from explore.judge.verification import Decision, JudgeInput, rule
from explore.runs.verdicts import Calibration, Thresholds


class Checker:
    """An item whose type has no thresholds, or whose claims got no verdict, is always reasoned about."""

    def __init__(self, judge: Judge, calibration: Calibration) -> None:
        self.judge, self.reader, self._calibration = judge, ClaimReader(judge), calibration

    async def decide(self, cases: Sequence[JudgeInput]) -> list[Decision]:
        at_hand = {at: case for at, case in enumerate(cases) if self._thresholds(case)}
        evidence = dict(zip(at_hand, await self.reader.evidence(list(at_hand.values())), strict=True))
        return await together(self._decide(case, evidence.get(at)) for at, case in enumerate(cases))

    def _thresholds(self, case: JudgeInput) -> Thresholds | None:
        return self._calibration.thresholds.get(case.type)

    async def _decide(self, case: JudgeInput, evidence: Evidence | None) -> Decision:
        if evidence is None or not evidence.is_whole or (thresholds := self._thresholds(case)) is None:
            return await rule(self.judge, case)
        distance = margin(evidence, thresholds)
        decision = _by_claims(evidence, thresholds)
        if abs(distance) < self._calibration.band:
            reasoned = await rule(self.judge, case)
            if reasoned.outcome != "unreadable":
                decision = replace(reasoned, outcome="adjudicated") if reasoned.is_accepted else reasoned
        return replace(decision, confidence=float(expit(self._calibration.slope * distance)))


def _by_claims(evidence: Evidence, thresholds: Thresholds) -> Decision:
    right = frozenset(at for at, support in evidence.distractors.items() if support > thresholds.distractor)
    if evidence.key < thresholds.key:
        return Decision("unsupported", also_right=right)
    return Decision("second_right" if right else "verified", also_right=right)
