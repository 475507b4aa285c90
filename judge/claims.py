"""Reads the judge's verdicts on narrow claims: one token each, on a passage that many of them share.

A model says yes to whatever sounds likely, and more readily of some scenarios than of others. So a claim is
put to every scenario, and each scenario's own bias is taken off.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from scipy.special import logsumexp

from explore.judge.client import Judge
from explore.judge.verification import JudgeInput
from explore.prompts.render import Prompt, render_story, story_blocks
from explore.questions.features import parts_of
from explore.questions.question import LETTERS, Claim, Question
from explore.questions.types import TYPES, questions_of, type_of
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
        self._blocks = story_blocks(story)[-self._count :]
        self._questions = questions_of(story, TYPES)

    def of(self, case: JudgeInput) -> list[tuple[Claim, ...]]:
        """Each option's."""
        kind, name = type_of(case.question), self._story.main_character
        return list(case.anchor_claims) or [
            kind.claims(case.question, text, parts, name)
            for text, parts in zip(case.options, parts_of(case.options), strict=True)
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
