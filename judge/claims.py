"""Decides on items by the judge's verdicts on narrow claims, and sets the thresholds for those verdicts.

A verdict is one token, on a passage that many claims share. A model says yes to whatever sounds likely, and
more readily of some scenarios than of others. So a claim is put to every scenario, and each scenario's own
bias is taken off.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from explore.core.progress import together
from explore.judge.verification import Decision, Judge, JudgeInput, reason_about
from explore.prompts.render import Prompt, StepQuery, render_story, render_story_blocks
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
_GRID = 60
# A share of a type's spread of support. Counting errors softly puts a threshold midway in a gap.
_SOFTNESS = 0.1
_STEEPEST = 5.0
# Thresholds do worse on other stories. With 30 controls, this keeps about 19 pairs in 20 under a third there.
_MOST_FALSE_ALARMS = 1 / 7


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
    """Lists and words the claims about one story's items."""

    def __init__(self, story: Story) -> None:
        self._story, self._count = story, len(story.scenarios)
        self._blocks = render_story_blocks(story)[-self._count :]
        self._questions = questions_of(story, TYPES)

    def list_by_option(self, case: JudgeInput) -> list[tuple[Claim, ...]]:
        kind, name = type_of(case.question), self._story.main_character
        return list(case.anchor_claims) or [
            kind.claims(case.question, text, parts, name)
            for text, parts in zip(case.options, split_options(case.options), strict=True)
        ]

    def list_references(self, question: Question) -> list[Claim]:
        """Puts one true claim of each place to every place, so that the places differ only by their bias.

        The claims are answers to like questions. If a place has none, nothing is listed.
        """
        kind, name = type_of(question), self._story.main_character
        alike = (q for q in self._questions if (q.type, q.state) == (question.type, question.state))
        claims = (claim for q in alike for claim in kind.claims(q, q.answer, q.parts, name))
        by_place = {claim.scenarios: claim for claim in claims if claim.scenarios}
        references = [moved for claim in by_place.values() for moved in self.put_everywhere(claim)]
        return references if len(by_place) == len({claim.scenarios for claim in references}) else []

    def list_needed(self, cases: Iterable[JudgeInput]) -> list[Claim]:
        """Lists every claim that these items need, in every place, without repeats."""
        needed = []
        for case in cases:
            for claims in self.list_by_option(case):
                needed += [moved for claim in claims for moved in self.put_everywhere(claim)]
            needed += self.list_references(case.question)
        return list(dict.fromkeys(needed))

    def put_everywhere(self, claim: Claim) -> list[Claim]:
        if not (span := len(claim.scenarios)):
            return [claim]
        return [replace(claim, scenarios=range(at, at + span)) for at in range(self._count - span + 1)]

    def make_query(self, claim: Claim) -> StepQuery:
        return StepQuery(self._render_passage(claim), (_VERDICT.format(claim.statement),), ("Yes", "No"))

    def make_passage_prompts(self, case: JudgeInput) -> dict[Claim, Prompt]:
        """Gives each claim of the key a choice among the lines that might support it."""
        prompts, heading_lines = {}, 1 if self._count > 1 else 0
        for claim in self.list_by_option(case)[case.answer]:
            lines = (line for at in claim.scenarios for line in self._blocks[at].splitlines()[heading_lines:])
            if 1 < len(shown := tuple(dict.fromkeys(filter(str.strip, lines)))) <= len(LETTERS):
                prompts[claim] = Prompt(self._render_passage(claim), _PASSAGE.format(claim.statement), shown)
        return prompts

    def _render_passage(self, claim: Claim) -> str:
        return "\n\n".join(self._blocks[at] for at in claim.scenarios) or render_story(self._story)


class Checker:
    """Decides on one story's items by their claims or, where those leave doubt, by reasoning."""

    def __init__(self, judge: Judge, calibration: Calibration) -> None:
        self._judge, self._calibration = judge, calibration
        self._claims = StoryClaims(judge.story)
        self._log_odds: dict[Claim, float | None] = {}

    async def decide(self, cases: Sequence[JudgeInput]) -> list[Decision]:
        """An item whose type has no thresholds, or whose claims got no verdict, is always reasoned about."""
        await self._ask_claims(case for case in cases if case.type in self._calibration.thresholds)
        return await together(map(self._decide, cases))

    async def read_evidence(self, cases: Sequence[JudgeInput]) -> list[Evidence]:
        await self._ask_claims(cases)
        return list(map(self._weigh_claims, cases))

    async def find_passages(self, cases: Iterable[JudgeInput]) -> dict[str, tuple[str, ...]]:
        """Finds the line that best supports each claim of a key, by question id."""
        by_id = {case.question.id: self._claims.make_passage_prompts(case) for case in cases}
        prompts = {claim: prompt for own in by_id.values() for claim, prompt in own.items()}
        scores = zip(prompts, await self._judge.score(list(prompts.values())), strict=True)
        best = {claim: prompts[claim].options[s.choice] for claim, s in scores if s.answer is not None}
        return {name: tuple(best[claim] for claim in own if claim in best) for name, own in by_id.items()}

    async def _ask_claims(self, cases: Iterable[JudgeInput]) -> None:
        """Takes many items at once, so that each passage is read once."""
        new = [claim for claim in self._claims.list_needed(cases) if claim not in self._log_odds]
        log_odds = await self._judge.read_log_odds(list(map(self._claims.make_query, new)))
        self._log_odds.update(zip(new, log_odds, strict=True))

    async def _decide(self, case: JudgeInput) -> Decision:
        thresholds = self._calibration.thresholds.get(case.type)
        if thresholds is None or not (evidence := self._weigh_claims(case)).is_whole:
            return await reason_about(self._judge, case)
        right = (at for at, support in evidence.distractors.items() if support > thresholds.distractor)
        decision = Decision.of(evidence.key >= thresholds.key, frozenset(right))
        if abs(distance := margin(evidence, thresholds)) < self._calibration.band:
            reasoned = await reason_about(self._judge, case)
            if reasoned.outcome != "unreadable":
                decision = reasoned.as_second_opinion()
        return replace(decision, confidence=float(expit(self._calibration.slope * distance)))

    def _weigh_claims(self, case: JudgeInput) -> Evidence:
        """What a distractor shares with the key is left out."""
        by_option = self._claims.list_by_option(case)
        key, bias = by_option[case.answer], self._measure_bias(case.question)
        distractors = {
            at: _join_supports([self._measure_support(claim, bias, _lead_of_rival) for claim in own])
            for at, claims in enumerate(by_option)
            if (own := [claim for claim in claims if claim not in key])
        }
        support = _join_supports([self._measure_support(claim, bias, _lead_of_key) for claim in key])
        is_whole = all(self._log_odds[claim] is not None for claims in by_option for claim in claims)
        return Evidence(support, distractors, is_whole)

    def _measure_bias(self, question: Question) -> dict[range, float]:
        """A place's bias is a median, since a state that lasts gives the place more than one true claim."""
        by_place = defaultdict(list)
        for claim in self._claims.list_references(question):
            by_place[claim.scenarios].append(self._log_odds[claim] or 0.0)
        return {place: median(values) for place, values in by_place.items()}

    def _measure_support(
        self, claim: Claim, bias: Mapping[range, float], lead: Callable[[Sequence[float]], float]
    ) -> float:
        """Support is the lead over the other places, since how firm a yes is says more of the wording."""
        here = self._log_odds[claim] or 0.0
        unbiased = {
            moved: (self._log_odds[moved] or 0.0) - bias.get(moved.scenarios, 0.0)
            for moved in self._claims.put_everywhere(claim)
        }
        own = unbiased.pop(claim)
        if not unbiased:
            return here
        return min(lead([other - own for other in unbiased.values()]), _WEIGHT_OF_NO * (here - _FAINT_NO))


def _lead_of_key(others: Sequence[float]) -> float:
    """A key leads the mean odds of `others`, which are its log-odds elsewhere minus those in its place."""
    return min(_CLEAR_LEAD, -float(logsumexp(others, b=1 / len(others))))


def _lead_of_rival(others: Sequence[float]) -> float:
    """A tie counts in full. A state that lasts is right in two places, and a planted one in one."""
    return min(0.0, -max(others))


def _join_supports(supports: Sequence[float]) -> float:
    """Doubts add up, and no claim makes up for another."""
    return sum(min(0.0, support) for support in supports) or min(supports)


def margin(evidence: Evidence, thresholds: Thresholds) -> float:
    """Measures how far the item is from being ruled against. Below 0, it is ruled against."""
    rival = max(evidence.distractors.values(), default=-math.inf)
    return min(evidence.key - thresholds.key, thresholds.distractor - rival)


@dataclass(frozen=True)
class PlantedEvidence:
    type: str
    kind: GateItemKind
    evidence: Evidence
    twin: int | None = None

    @property
    def rival(self) -> float:
        """The support that must reach the threshold to catch a twin, or stay under it to pass a control."""
        if self.kind == "control":
            return max(self.evidence.distractors.values(), default=-math.inf)
        return -math.inf if self.twin is None else self.evidence.distractors.get(self.twin, -math.inf)


def calibrate(planted: Iterable[PlantedEvidence], doubtful: float) -> Calibration:
    """A type with no control, or no fault, gets no thresholds."""
    by_type: dict[str, list[PlantedEvidence]] = defaultdict(list)
    for item in planted:
        by_type[item.type].append(item)
    usable = {name: items for name, items in by_type.items() if 0 < _is_sound(items).mean() < 1}
    if not usable:
        return Calibration()
    thresholds = {name: _fit_thresholds(items) for name, items in usable.items()}
    items = [item for group in usable.values() for item in group]
    margins = np.array([margin(item.evidence, thresholds[item.type]) for item in items])
    band = float(np.quantile(np.abs(margins), doubtful)) if doubtful else 0.0
    return Calibration(thresholds, band, _fit_slope(margins, _is_sound(items)))


def _is_sound(items: Sequence[PlantedEvidence]) -> NDArray[np.bool_]:
    return np.array([item.kind == "control" for item in items])


def _balance_classes(is_sound: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.where(is_sound, 0.5 / int(is_sound.sum()), 0.5 / int((~is_sound).sum()))


def _fit_thresholds(items: Sequence[PlantedEvidence]) -> Thresholds:
    """Finds the pair with the best balanced accuracy, of the pairs that rule against few enough controls."""
    keys, rivals = np.array([[item.evidence.key, item.rival] for item in items]).T
    seen = np.concatenate([keys, rivals[np.isfinite(rivals)]])
    width = _SOFTNESS * float(seen.std()) or 1.0
    grid = np.linspace(seen.min() - 3 * width, seen.max() + 3 * width, _GRID)
    supported = np.tanh((keys - grid[:, None]) / width) / 2 + 0.5
    alone = np.tanh((grid[:, None] - rivals) / width) / 2 + 0.5
    is_sound = _is_sound(items)
    gains = (supported * np.where(is_sound, 1, -1) * _balance_classes(is_sound)) @ alone.T
    passing = (keys[is_sound] >= grid[:, None]).astype(int) @ (rivals[is_sound] <= grid[:, None]).T
    controls = int(is_sound.sum())
    gains[controls - passing > round(_MOST_FALSE_ALARMS * controls)] = -math.inf
    key, distractor = np.unravel_index(gains.argmax(), gains.shape)
    return Thresholds(float(grid[key]), float(grid[distractor]))


def _fit_slope(margins: NDArray[np.float64], is_sound: NDArray[np.bool_]) -> float:
    """Fits the logistic curve from a margin to a confidence."""
    signed, weights = np.where(is_sound, margins, -margins), _balance_classes(is_sound)

    def loss(slope: float) -> float:
        return float(weights @ np.logaddexp(0, -slope * signed))

    from scipy.optimize import minimize_scalar  # It would add a tenth of a second to every command.

    return float(minimize_scalar(loss, bounds=(0, _STEEPEST), method="bounded").x)
