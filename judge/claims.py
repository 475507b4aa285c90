"""Reads the judge's verdicts on narrow claims: one token each, on a passage that many of them share.

A model says yes to whatever sounds likely. So a claim is put to every scenario, and loses by as much as the
judge would sooner place it in another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from explore.judge.client import Judge
from explore.judge.verification import JudgeInput
from explore.prompts.render import Prompt, story_blocks
from explore.questions.features import parts_of
from explore.questions.question import LETTERS, Claim
from explore.questions.types import TYPES

_VERDICT = "Does the story show that the claim is true? Answer Yes or No.\nClaim: {}"
_PASSAGE = "Which line of the story best shows that the claim is true?\nClaim: {}"
# Planted faults are mostly true of another scenario, and so lose a no and a yes. This puts a claim that is
# true nowhere about as low, and on the same side of the thresholds.
_WEIGHT_OF_NO = 2


@dataclass(frozen=True)
class Evidence:
    """The support for an item's key, and for each distractor by its place, in log-odds.

    A distractor that claims nothing of its own is wrong by its form, and has none.
    """

    key: float
    distractors: dict[int, float]


class ClaimReader:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._count = judge, len(judge.story.scenarios)
        self._blocks = story_blocks(judge.story)[-self._count :]
        self._log_odds: dict[Claim, float] = {}

    async def evidence(self, cases: Sequence[JudgeInput]) -> list[Evidence]:
        """Of many items at once, so that each passage is read once."""
        claims = list(map(self._claims, cases))
        await self._read(claim for item in claims for option in item for claim in option)
        return [self._evidence(item, case.answer) for item, case in zip(claims, cases, strict=True)]

    async def passages(self, cases: Sequence[JudgeInput]) -> list[tuple[str, ...]]:
        """For each item, the line that best supports each claim of its key."""
        claims = [self._claims(case)[case.answer] for case in cases]
        prompts = {
            claim: Prompt(self._passage(claim), _PASSAGE.format(claim.statement), lines)
            for item in claims
            for claim in item
            if 1 < len(lines := self._lines(claim)) <= len(LETTERS)
        }
        scores = await self._judge.score(list(prompts.values()))
        best = {claim: prompts[claim].options[s.choice] for claim, s in zip(prompts, scores, strict=True)}
        return [tuple(best[claim] for claim in item if claim in best) for item in claims]

    def _claims(self, case: JudgeInput) -> list[tuple[Claim, ...]]:
        kind, name = TYPES[case.question.type], self._judge.story.main_character
        return [
            kind.claims(case.question, text, parts, name)
            for text, parts in zip(case.options, parts_of(case.options), strict=True)
        ]

    def _evidence(self, claims: Sequence[Sequence[Claim]], answer: int) -> Evidence:
        """An option is as strong as its weakest claim. What a distractor shares with the key is left out."""
        own = {at: [claim for claim in each if claim not in claims[answer]] for at, each in enumerate(claims)}
        distractors = {at: min(map(self._support, each)) for at, each in own.items() if each}
        return Evidence(min(map(self._support, claims[answer])), distractors)

    def _support(self, claim: Claim) -> float:
        """At most 0. How firm a yes is says more of the wording than of the story."""
        here, best = self._log_odds[claim], max(self._log_odds[each] for each in self._everywhere(claim))
        return min(here - best, _WEIGHT_OF_NO * here)

    def _everywhere(self, claim: Claim) -> list[Claim]:
        if not (span := len(claim.scenarios)):
            return [claim]
        return [replace(claim, scenarios=range(at, at + span)) for at in range(self._count - span + 1)]

    async def _read(self, claims: Iterable[Claim]) -> None:
        wanted = dict.fromkeys(each for claim in claims for each in self._everywhere(claim))
        new = [claim for claim in wanted if claim not in self._log_odds]
        asked = [(self._passage(each), _VERDICT.format(each.statement)) for each in new]
        self._log_odds.update(zip(new, await self._judge.log_odds(asked), strict=True))

    def _passage(self, claim: Claim) -> str:
        return "\n\n".join(self._blocks[at] for at in claim.scenarios) or self._judge.context

    def _lines(self, claim: Claim) -> tuple[str, ...]:
        """Less each scenario's heading."""
        blocks = [self._blocks[at].splitlines()[self._count > 1 :] for at in claim.scenarios]
        return tuple(dict.fromkeys(line for lines in blocks for line in lines if line.strip()))
