"""Reads the judge's verdicts on narrow claims: one token each, on a passage that many of them share.

A model says yes to whatever sounds likely, and more readily of some scenarios than of others. So a claim is
put to every scenario, and each scenario's own bias is taken off.

Sets the thresholds of support, on planted items of stories that the gate does not test.

Decides on a story's items: by the support for their claims or, where that leaves doubt, by reasoning.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp

from explore.core.progress import together
from explore.judge.verification import Decision, Judge, JudgeInput, rule
from explore.prompts.render import Prompt, render_story, render_story_blocks
from explore.questions.features import split_options
from explore.questions.question import LETTERS, Claim, Question
from explore.questions.types import TYPES, questions_of, type_of
from explore.runs.verdicts import Calibration, GateItemKind, Thresholds
from explore.stories.story import Story

_VERDICT = "Does the story show that the claim is true? Answer Yes or No.\nClaim: {}"
_PASSAGE = "Which line of the story best shows that the claim is true?\nClaim: {}"
# Planted faults are mostly true of another scenario, and so lose a no and a yes. This puts a claim that is
# true nowhere about as low, and on the same side of the thresholds. A faint no means little.
_WEIGHT_OF_NO, _FAINT_NO = 2, -2.0
# A key that is true everywhere has no lead, and must be on the same side as one that has a large one.
_CLEAR_LEAD = 3.0


@dataclass(frozen=True)
class Evidence:
    """The support for an item's key, and for each distractor by its place, in log-odds.

    A distractor that claims nothing of its own is wrong by its form, and has none. `is_whole` is false if
    the judge said neither yes nor no to one of the claims.
    """

    key: float
    distractors: dict[int, float]
    is_whole: bool = True


class StoryClaims:
    """What is asked about one story's items."""

    def __init__(self, story: Story) -> None:
        self._story, self._count = story, len(story.scenarios)
        self._blocks = render_story_blocks(story)[-self._count :]
        self._questions = questions_of(story, TYPES)

    def of(self, case: JudgeInput) -> list[tuple[Claim, ...]]:
        """Each option's."""
        kind, name = type_of(case.question), self._story.main_character
        return list(case.anchor_claims) or [
            kind.claims(case.question, text, parts, name)
            for text, parts in zip(case.options, split_options(case.options), strict=True)
        ]

    def reference(self, question: Question) -> list[Claim]:
        """One claim for each place, from the answers to like questions, or none if a place has none.

        Each place has one that is true of it, so they differ only by the judge's bias.
        """
        kind, name = type_of(question), self._story.main_character
        alike = (
            each for each in self._questions if (each.type, each.state) == (question.type, question.state)
        )
        claims = (claim for each in alike for claim in kind.claims(each, each.answer, each.parts, name))
        found = list({claim.scenarios: claim for claim in claims if claim.scenarios}.values())
        places = {each.scenarios for claim in found for each in self.everywhere(claim)}
        return found if len(found) == len(places) else []

    def wanted(self, cases: Iterable[JudgeInput]) -> list[Claim]:
        """Every claim that these items need, in every place, once each."""
        groups = (group for case in cases for group in (*self.of(case), self.reference(case.question)))
        return list(
            dict.fromkeys(each for group in groups for claim in group for each in self.everywhere(claim))
        )

    def everywhere(self, claim: Claim) -> list[Claim]:
        if not (span := len(claim.scenarios)):
            return [claim]
        return [replace(claim, scenarios=range(at, at + span)) for at in range(self._count - span + 1)]

    def query(self, claim: Claim) -> tuple[str, str]:
        """The passage, and the question about it."""
        return self._passage(claim), _VERDICT.format(claim.statement)

    def passage_prompts(self, case: JudgeInput) -> dict[Claim, Prompt]:
        """For each claim of the key, a choice among the lines that might support it."""
        return {
            claim: Prompt(self._passage(claim), _PASSAGE.format(claim.statement), lines)
            for claim in self.of(case)[case.answer]
            if 1 < len(lines := self._lines(claim)) <= len(LETTERS)
        }

    def _passage(self, claim: Claim) -> str:
        return "\n\n".join(self._blocks[at] for at in claim.scenarios) or render_story(self._story)

    def _lines(self, claim: Claim) -> tuple[str, ...]:
        """Less each scenario's heading."""
        blocks = [self._blocks[at].splitlines()[self._count > 1 :] for at in claim.scenarios]
        return tuple(dict.fromkeys(line for lines in blocks for line in lines if line.strip()))


class ClaimReader:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._claims = judge, StoryClaims(judge.story)
        self._log_odds: dict[Claim, float | None] = {}

    async def evidence(self, cases: Sequence[JudgeInput]) -> list[Evidence]:
        """Of many items at once, so that each passage is read once."""
        new = [claim for claim in self._claims.wanted(cases) if claim not in self._log_odds]
        found = await self._judge.log_odds(list(map(self._claims.query, new)))
        self._log_odds.update(zip(new, found, strict=True))
        return list(map(self._evidence, cases))

    async def passages(self, cases: Sequence[JudgeInput]) -> list[tuple[str, ...]]:
        """For each item, the line that best supports each claim of its key."""
        by_item = list(map(self._claims.passage_prompts, cases))
        prompts = {claim: prompt for each in by_item for claim, prompt in each.items()}
        scores = zip(prompts, await self._judge.score(list(prompts.values())), strict=True)
        best = {claim: prompts[claim].options[s.choice] for claim, s in scores if s.basis != "unanswered"}
        return [tuple(best[claim] for claim in each if claim in best) for each in by_item]

    def _evidence(self, case: JudgeInput) -> Evidence:
        """What a distractor shares with the key is left out."""
        claims = self._claims.of(case)
        key, bias = claims[case.answer], self._bias(case.question)
        own = {at: [claim for claim in each if claim not in key] for at, each in enumerate(claims)}
        distractors = {
            at: _all_of(self._support(claim, bias, _lead_of_rival) for claim in each)
            for at, each in own.items()
            if each
        }
        is_whole = all(self._log_odds[claim] is not None for each in claims for claim in each)
        return Evidence(
            _all_of(self._support(claim, bias, _lead_of_key) for claim in key), distractors, is_whole
        )

    def _bias(self, question: Question) -> dict[range, float]:
        """By place. A median, since a state that lasts gives a place more than one true claim."""
        found = defaultdict(list)
        for claim in self._claims.reference(question):
            for each in self._claims.everywhere(claim):
                found[each.scenarios].append(self._log_odds[each] or 0.0)
        return {place: median(values) for place, values in found.items()}

    def _support(
        self, claim: Claim, bias: Mapping[range, float], lead: Callable[[Sequence[float]], float]
    ) -> float:
        """Its lead over the other places, since how firm a yes is says more of the wording."""
        here = self._log_odds[claim] or 0.0
        unbiased = {
            each: (self._log_odds[each] or 0.0) - bias.get(each.scenarios, 0.0)
            for each in self._claims.everywhere(claim)
        }
        own = unbiased.pop(claim)
        if not unbiased:
            return here
        return min(lead([each - own for each in unbiased.values()]), _WEIGHT_OF_NO * (here - _FAINT_NO))


def _lead_of_key(others: Sequence[float]) -> float:
    """Over their mean odds. `others` are the claim's log-odds in the other places, less those in its own."""
    return min(_CLEAR_LEAD, -float(logsumexp(others, b=1 / len(others))))


def _lead_of_rival(others: Sequence[float]) -> float:
    """A tie counts in full. A state that lasts is right in two places, and a planted one in one."""
    return min(0.0, -max(others))


def _all_of(supports: Iterable[float]) -> float:
    """Doubts add up, and no claim makes up for another."""
    each = list(supports)
    return sum(min(0.0, support) for support in each) or min(each)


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
