"""Judges one story's kept items and, if asked, its published-style ones.

Replaces distractors that were ruled right, and measures the target on the new item.
"""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from explore.core.progress import together
from explore.core.seeds import shuffled, stream
from explore.judge.claims import Checker
from explore.judge.verification import Decision, Judge, JudgeInput, anchor_case, state_anchor
from explore.judge.writing import STATE_QUESTIONS, write_distractors, write_other_states, write_rationale
from explore.models.protocol import Model
from explore.models.wrappers import Replies, is_stored
from explore.questions.choices import FEWEST_OPTIONS
from explore.questions.features import split_options
from explore.questions.question import Distractor, Kind, Question, count_room
from explore.questions.question_file import make_published_questions
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import questions_by_id, type_of
from explore.runs.records import Item, Option, fresh_orders, measured
from explore.runs.verdicts import STATE_ANCHOR, Gate, Judgement, PublishedVerdict, Verdict
from explore.stories.story import ChoiceQuestion, Story


@dataclass(frozen=True)
class Repairer:
    """`searched` has the search's replies. They ranked the spares, so their prompts are not used again."""

    target: Model
    context: str
    limits: Mapping[Kind, float]
    paraphrases: ParaphraseFilter
    searched: Replies

    async def repaired(
        self, question: Question, item: Item, right: Collection[int], rng: random.Random
    ) -> Item | None:
        """An option with no spare to replace it is dropped. None if too few would be left."""
        options = {at: option for at, option in enumerate(item.options) if at not in right}
        # What says the same as an option that is right is right too.
        spares = self._unlike(question, item.spares, [item.texts[at] for at in right])
        room = count_room(self.limits, len(item.options) - 1)
        for at in sorted(right):
            taken = Counter(option.kind for option in options.values())
            unlike = self._unlike(question, spares, [option.text for option in options.values()])
            if allowed := [each for each in unlike if taken[each.kind] < room[each.kind]]:
                spare = allowed[0]
                spares.remove(spare)
                options[at] = Option(spare.text, spare.kind, 0.0)
        if len(places := sorted(options)) < FEWEST_OPTIONS:
            return None
        shown = tuple(options[at] for at in places)
        mended = replace(item, options=shown, answer=places.index(item.answer), spares=tuple(spares))
        orders = fresh_orders(mended, self.context, len(item.choices), rng, partial(is_stored, self.searched))
        return await measured(mended, orders, self.context, self.target)

    def _unlike(
        self, question: Question, spares: Iterable[Distractor], texts: Sequence[str]
    ) -> list[Distractor]:
        def is_new(spare: Distractor) -> bool:
            own, *others = split_options([spare.text, *texts])
            return not any(type_of(question).say_the_same(self.paraphrases, own, other) for other in others)

        return list(filter(is_new, spares))


@dataclass(frozen=True)
class JudgingPolicy:
    """`rationales` is the share of the accepted items that get one."""

    gate: Gate
    override_gate: bool
    rationales: float

    def judges(self, question_type: str) -> bool:
        """A judge that cannot tell a type's faults would reject and repair its items by chance."""
        return self.override_gate or not self.gate.plants or self.gate.trusts(question_type)


class StoryJudge:
    def __init__(self, judge: Judge, repairer: Repairer | None, policy: JudgingPolicy) -> None:
        self._judge, self._repairer, self._policy = judge, repairer, policy
        self._checker = Checker(judge, policy.gate.calibration)
        self._questions = questions_by_id(judge.story)

    async def of(self, kept: Sequence[Item]) -> Judgement:
        judge = self._judge
        published = await self._published() if judge.settings.published else ()
        verdicts = await self._with_rationales(await self._with_passages(await self._verdicts(kept)))
        wanted = self._to_write_for(verdicts) if judge.settings.write_distractors else []
        written = await together(write_distractors(judge, self._questions[name]) for name in wanted)
        wants_others = judge.settings.other_characters and self._policy.judges(STATE_QUESTIONS.name)
        others = await write_other_states(judge) if wants_others else {}
        left_out = {v.item.id for v in verdicts if v.denies_sketch or not v.item.reference}
        left_out |= {each.id for each in published if each.is_unsupported}
        rationales = await self._published_rationales(left_out)
        return Judgement(
            judge.story.id,
            tuple(verdicts),
            dict(zip(wanted, written, strict=True)) | others,
            judge.usage,
            rationales,
            published,
        )

    def _to_write_for(self, verdicts: Sequence[Verdict]) -> list[str]:
        """A table's questions have few distractors, so those that were not kept get some too."""
        names = self._questions if self._judge.story.given else [each.item.id for each in verdicts]
        unsupported = {each.item.id for each in verdicts if each.cause == "unsupported"}
        return [name for name in names if name not in unsupported]

    def _case(self, item: Item | ChoiceQuestion) -> JudgeInput:
        return case_of(self._judge.story, self._questions[item.id], item)

    async def _verdicts(self, kept: Sequence[Item]) -> list[Verdict]:
        judged = [item for item in kept if self._policy.judges(item.type)]
        anchors = await self._anchors(judged)
        by_id = {
            item.id: _for_its_anchor(item, anchors[item.id])
            for item in judged
            if item.id in anchors and not anchors[item.id].is_accepted
        }
        standing = [item for item in judged if item.id not in by_id]
        decisions = await self._checker.decide(list(map(self._case, standing)))
        for verdict in await together(map(self._repaired, standing, decisions)):
            by_id[verdict.item.id] = self._with_anchor(verdict, anchors.get(verdict.item.id))
        return [by_id.get(item.id) or Verdict(item, "unverified") for item in kept]

    async def _anchors(self, items: Sequence[Item]) -> dict[str, Decision]:
        """By item. An anchor that several items share is decided once."""
        if not self._policy.judges(STATE_ANCHOR):
            return {}
        used = {item.id: anchor for item in items if (anchor := state_anchor(item))}
        cases = {anchor: anchor_case(self._judge.story, anchor) for anchor in used.values()}
        decided = dict(zip(cases, await self._checker.decide(list(cases.values())), strict=True))
        return {name: decided[anchor] for name, anchor in used.items()}

    def _with_anchor(self, verdict: Verdict, anchor: Decision | None) -> Verdict:
        """An accepted item is only as sure as its state anchor."""
        if not (verdict.accepted and state_anchor(verdict.item)):
            return verdict
        if anchor is None or not self._policy.gate.trusts(STATE_ANCHOR):
            return replace(verdict, status="unverified")
        if verdict.confidence is not None and anchor.confidence is not None:
            verdict = replace(verdict, confidence=min(verdict.confidence, anchor.confidence))
        if (verdict.status, anchor.outcome) == ("verified", "adjudicated"):
            return replace(verdict, status="adjudicated", reasons=anchor.reasons)
        return verdict

    async def _repaired(self, item: Item, decision: Decision) -> Verdict:
        judge, repairs = self._judge, 0
        rng = stream(judge.seed, judge.story.id, item.id, "repair")
        barred = [item.texts[at] for at in sorted(decision.also_right)]
        while decision.outcome == "second_right" and self._repairer and repairs < judge.settings.repairs:
            repaired = await self._repairer.repaired(self._questions[item.id], item, decision.also_right, rng)
            if repaired is None:
                break
            item, repairs = repaired, repairs + 1
            [decision] = await self._checker.decide([self._case(item)])
            barred += [item.texts[at] for at in sorted(decision.also_right)]
        verdict = self._concluded(item, decision)
        return replace(verdict, barred=tuple(barred), repairs=repairs, confidence=decision.confidence)

    def _concluded(self, item: Item, decision: Decision) -> Verdict:
        if decision.outcome == "verified" or decision.outcome == "adjudicated":
            status = decision.outcome if self._policy.gate.trusts(item.type) else "unverified"
            return Verdict(item, status, None, decision.reasons)
        return Verdict(item, "rejected", decision.outcome, decision.reasons)

    async def _with_passages(self, verdicts: list[Verdict]) -> list[Verdict]:
        items = [v.item for v in verdicts if v.confidence is not None and v.cause in (None, "second_right")]
        found = await self._checker.reader.passages(list(map(self._case, items)))
        passages = dict(zip((item.id for item in items), found, strict=True))
        return [replace(verdict, passages=passages.get(verdict.item.id, ())) for verdict in verdicts]

    async def _with_rationales(self, verdicts: list[Verdict]) -> list[Verdict]:
        async def explained(verdict: Verdict) -> Verdict:
            if not (verdict.accepted and self._is_explained(item := verdict.item)):
                return verdict
            question = ChoiceQuestion(item.id, item.question, item.texts, item.answer)
            rationale, fault = await write_rationale(self._judge, question, item.reference)
            return replace(verdict, rationale=rationale, rationale_fault=fault)

        return await together(map(explained, verdicts))

    def _is_explained(self, item: Item | ChoiceQuestion) -> bool:
        judge = self._judge
        return stream(judge.seed, judge.story.id, item.id, "explained").random() < self._policy.rationales

    async def _published(self) -> tuple[PublishedVerdict, ...]:
        questions = make_published_questions(self._judge.story, self._judge.seed)
        cases = [case for case in map(self._case, questions) if self._policy.judges(case.type)]
        decided = zip(cases, await self._checker.decide(cases), strict=True)
        return tuple(_published_verdict(case, each) for case, each in decided if each.outcome != "unreadable")

    async def _published_rationales(self, left_out: set[str]) -> dict[str, str]:
        judge = self._judge
        if not (count := judge.settings.published_rationales):
            return {}
        others = [
            each for each in make_published_questions(judge.story, judge.seed) if each.id not in left_out
        ]
        drawn = shuffled(others, stream(judge.seed, judge.story.id, "rationales"))[:count]
        # With `rationales: false`, these are still asked for.
        drawn = list(filter(self._is_explained, drawn)) if judge.settings.rationales else drawn
        written = await together(write_rationale(judge, each) for each in drawn)
        return {each.id: text for each, (text, _) in zip(drawn, written, strict=True) if text}


def case_of(story: Story, question: Question, item: Item | ChoiceQuestion) -> JudgeInput:
    """`question` is the plain one with the item's id."""
    if isinstance(item, ChoiceQuestion):
        return JudgeInput(question, item.options, item.answer or 0, story.sketch)
    composed = item.question if item.reference else None
    return JudgeInput(question, item.texts, item.answer, story.sketch, composed)


def _for_its_anchor(item: Item, anchor: Decision) -> Verdict:
    """Rejects the item with no ruling on its answer or its options, which the plain question shares."""
    if anchor.outcome == "unreadable":
        return Verdict(item, "rejected", "unreadable")
    found = ["The story does not show the anchor in its scenario."] * (anchor.outcome == "unsupported")
    found += [f"The anchor fits scenario {at + 1}." for at in sorted(anchor.also_right)]
    reasons = " ".join((*found, anchor.reasons)).strip()
    return Verdict(item, "rejected", "bad_anchor", reasons, confidence=anchor.confidence, anchor_failed=True)


def _published_verdict(case: JudgeInput, decision: Decision) -> PublishedVerdict:
    barred = tuple(case.options[at] for at in sorted(decision.also_right))
    question = case.question
    return PublishedVerdict(
        question.id, question.type, decision.outcome == "unsupported", barred, decision.confidence
    )
