"""Accuracy against the number of traces, for every rule, from stored candidates alone."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from operator import attrgetter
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
        """The gain is over majority vote, and paired by question."""
        pairs = zip(self.stories, self.right[rule][size], self.right[MAJORITY][size], strict=True)
        return ClusteredMean((story, own - majority) for story, own, majority in pairs).difference()

    def best_rule(self) -> str:
        """Compares the rules that use the verifier, at the largest N. The next largest settles a tie."""
        means = {rule: [round(fmean(self.right[rule][n]), 9) for n in self.sizes[::-1]] for rule in RULES}
        return max((rule for rule in RULES if rule != MAJORITY), key=means.__getitem__)

    def as_json(self) -> dict[str, dict[str, float]]:
        return {rule: {str(n): fmean(by_n[n]) for n in by_n} for rule, by_n in self.right.items()}


def make_curve(questions: Sequence[Candidates], sizes: Sequence[int], seed: int, file: str) -> Curve:
    """The sizes are by default the powers of two and the pool's own size."""
    pool = min(len(question.answers) for question in questions)
    sizes = sorted(set(sizes or (pool, *(2**power for power in range(pool.bit_length())))))
    if sizes[-1] > pool:
        raise ExploreError(
            f"N={sizes[-1]} is above the pool size: a question in {file} has only {pool} traces. "
            "Lower --n, or sample more."
        )
    right: dict[str, dict[int, list[float]]] = {rule: {n: [] for n in sizes} for rule in (*RULES, CEILING)}
    unparsable = 0
    for question in questions:
        aggregator = TraceAggregator(answers := question.final_answers(), question.step_scores)
        unparsable += answers.count(None)
        truth = normalize_answer(question.answer or "")
        is_right = np.array([answer is not None and normalize_answer(answer) == truth for answer in answers])
        for size in sizes:
            subsets = _draw_subsets(question, size, seed)
            right[CEILING][size].append(float(is_right[subsets].any(1).mean()))
            for rule in RULES:
                right[rule][size].append(float(is_right[aggregator.winners(rule, subsets)].mean()))
    unscored = sum(not scores for question in questions for scores in question.step_scores)
    if lost := unparsable - unscored:
        log.warning("%s: %d traces have scores but no readable 'Final Answer: [x]', so no vote.", file, lost)
    counts = [len(question.options) for question in questions]
    return Curve(
        [question.story or f"\0{question.question}" for question in questions],
        right,
        fmean(1 / count for count in counts) if all(counts) else None,
        sum(len(question.answers) for question in questions),
        unparsable,
        all(question.story for question in questions),
    )


def refuse_overlap(questions: Sequence[Candidates], others: Sequence[Candidates], file: str) -> None:
    """Without hashes, a question's text must stand for its story, as it does in DEL-ToM's files."""
    identify = attrgetter("story_hash" if all(q.story_hash for q in (*questions, *others)) else "question")
    seen = set(map(identify, questions))
    if shared := sum(identify(other) in seen for other in others):
        raise ExploreError(
            f"{shared} questions in {file} are about stories that are reported on. Choose the rule on others."
        )


def _draw_subsets(question: Candidates, size: int, seed: int) -> NDArray[np.intp]:
    """Returns all subsets of the traces if they are few, and otherwise a sample."""
    pool = len(question.answers)
    if math.comb(pool, size) <= _SUBSETS:
        return np.array(list(combinations(range(pool), size)))
    bits = stream(seed, question.story or "", question.question, str(size)).getrandbits(64)
    return np.sort(np.random.default_rng(bits).random((_SUBSETS, pool)).argsort(1)[:, :size])
