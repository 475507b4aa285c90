"""Accuracy against the number of traces, for every rule, from stored candidates alone."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from explore.core.errors import ExploreError
from explore.core.seeds import stream
from explore.core.stats import ClusteredMean, Estimate
from explore.infer.best_of_n import RULES, Candidates, TraceAggregator
from explore.prompts.traces import normalize_answer

log = logging.getLogger(__name__)

CEILING, MAJORITY = "ceiling", "majority"
_SUBSETS = 256


@dataclass(frozen=True)
class Curve:
    """`right[rule][n]` has each question's accuracy, averaged over the subsets that all rules share."""

    stories: list[str]
    right: dict[str, dict[int, list[float]]]
    chance: float | None
    traces: int
    unparsable: int
    has_stories: bool

    @property
    def sizes(self) -> list[int]:
        return list(self.right[CEILING])

    def accuracy(self, rule: str, size: int) -> Estimate:
        return ClusteredMean(zip(self.stories, self.right[rule][size], strict=True)).share()

    def gain(self, rule: str, size: int) -> Estimate:
        """Over majority vote, paired by question."""
        pairs = zip(self.stories, self.right[rule][size], self.right[MAJORITY][size], strict=True)
        return ClusteredMean((story, own - majority) for story, own, majority in pairs).difference()

    def best_rule(self) -> str:
        """Of those that use the verifier, at the largest N. Ties are settled at the next largest."""
        means = {rule: [round(fmean(self.right[rule][n]), 9) for n in self.sizes[::-1]] for rule in RULES}
        return max((rule for rule in RULES if rule != MAJORITY), key=means.__getitem__)

    def as_json(self) -> dict[str, dict[str, float]]:
        return {
            rule: {str(n): fmean(each) for n, each in sizes.items()} for rule, sizes in self.right.items()
        }


def make_curve(questions: Sequence[Candidates], sizes: Sequence[int], seed: int, file: str) -> Curve:
    """With no `sizes`, the powers of two and the pool's own size."""
    pool = min(len(each.answers) for each in questions)
    sizes = sorted(set(sizes or (pool, *(2**power for power in range(pool.bit_length())))))
    if sizes[-1] > pool:
        raise ExploreError(
            f"N={sizes[-1]} is above the pool size: a question in {file} has only {pool} traces. "
            "Lower --n, or sample more."
        )
    right: dict[str, dict[int, list[float]]] = {rule: {n: [] for n in sizes} for rule in (*RULES, CEILING)}
    unparsable = 0
    for each in questions:
        aggregator = TraceAggregator(answers := each.final_answers(), each.step_scores)
        unparsable += answers.count(None)
        is_right = np.array(
            [
                one is not None and normalize_answer(one) == normalize_answer(each.answer or "")
                for one in answers
            ]
        )
        for size in sizes:
            subsets = _subsets(each, size, seed)
            right[CEILING][size].append(float(is_right[subsets].any(1).mean()))
            for rule in RULES:
                right[rule][size].append(float(is_right[aggregator.winners(rule, subsets)].mean()))
    if unread := unparsable - sum(not scores for each in questions for scores in each.step_scores):
        log.warning(
            "%s: %d traces have scores but no readable 'Final Answer: [x]', so no vote.", file, unread
        )
    counts = [len(each.options) for each in questions]
    return Curve(
        [each.story or f"\0{each.question}" for each in questions],
        right,
        fmean(1 / count for count in counts) if all(counts) else None,
        sum(len(each.answers) for each in questions),
        unparsable,
        all(each.story for each in questions),
    )


def refuse_overlap(questions: Sequence[Candidates], others: Sequence[Candidates], file: str) -> None:
    """Without hashes, a question's text must stand for its story, as it does in DEL-ToM's files."""
    are_hashed = all(each.story_hash for each in (*questions, *others))
    seen = {each.story_hash if are_hashed else each.question for each in questions}
    if shared := sum((each.story_hash if are_hashed else each.question) in seen for each in others):
        raise ExploreError(
            f"{shared} questions in {file} are about stories that are reported on. Choose the rule on others."
        )


def _subsets(question: Candidates, size: int, seed: int) -> NDArray[np.intp]:
    """All of them if they are few, and otherwise a sample."""
    pool = len(question.answers)
    if math.comb(pool, size) <= _SUBSETS:
        return np.array(list(combinations(range(pool), size)))
    rng = np.random.default_rng(
        stream(seed, question.story or "", question.question, str(size)).getrandbits(64)
    )
    return np.sort(rng.random((_SUBSETS, pool)).argsort(1)[:, :size])
