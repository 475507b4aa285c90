"""Reads the judge's verdicts on narrow claims: one token each, on a passage that many of them share.

A model says yes to whatever sounds likely. So a claim is put to every scenario, and loses by as much as the
judge would sooner place it in another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from explore.judge.client import Judge
from explore.judge.verification import JudgeInput
from explore.prompts.render import Prompt, render_story, story_blocks
from explore.questions.features import parts_of
from explore.questions.question import LETTERS, Claim
from explore.questions.types import TYPES
from explore.stories.story import Story

_VERDICT = "Does the story show that the claim is true? Answer Yes or No.\nClaim: {}"
_PASSAGE = "Which line of the story best shows that the claim is true?\nClaim: {}"
# Planted faults are mostly true of another scenario, and so lose a no and a yes. This puts a claim that is
# true nowhere about as low, and on the same side of the thresholds.
_WEIGHT_OF_NO = 2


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

    def of(self, case: JudgeInput) -> list[tuple[Claim, ...]]:
        """Each option's."""
        kind, name = TYPES[case.question.type], self._story.main_character
        return [
            kind.claims(case.question, text, parts, name)
            for text, parts in zip(case.options, parts_of(case.options), strict=True)
        ]

    def wanted(self, cases: Iterable[JudgeInput]) -> list[Claim]:
        """Every claim of these items, in every place, once each."""
        claims = (claim for case in cases for option in self.of(case) for claim in option)
        return list(dict.fromkeys(each for claim in claims for each in self.everywhere(claim)))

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
        """An option is as strong as its weakest claim. What a distractor shares with the key is left out."""
        claims = self._claims.of(case)
        key = claims[case.answer]
        own = {at: [claim for claim in each if claim not in key] for at, each in enumerate(claims)}
        distractors = {at: min(map(self._support, each)) for at, each in own.items() if each}
        is_whole = all(self._log_odds[claim] is not None for each in claims for claim in each)
        return Evidence(min(map(self._support, key)), distractors, is_whole)

    def _support(self, claim: Claim) -> float:
        """At most 0. How firm a yes is says more of the wording than of the story."""
        here = self._log_odds[claim] or 0.0
        best = max(self._log_odds[each] or 0.0 for each in self._claims.everywhere(claim))
        return min(here - best, _WEIGHT_OF_NO * here)
