"""Judges one story's kept items and, if asked, its published-style ones. Repairs and explains them."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from explore.core.progress import together
from explore.core.seeds import shuffled, stream
from explore.judge.claims import Checker
from explore.judge.verification import Decision, Judge, JudgeInput, find_state_anchor, make_anchor_case
from explore.judge.writing import STATE_QUESTIONS, write_distractors, write_other_states, write_rationale
from explore.models.protocol import Model
from explore.models.wrappers import Replies, is_stored
from explore.questions.choices import FEWEST_OPTIONS
from explore.questions.features import split_options
from explore.questions.question import Distractor, Kind, Parts, Question, count_room
from explore.questions.question_file import make_published_questions
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import questions_by_id, type_of
from explore.runs.measuring import draw_fresh_orders, measure_item
from explore.runs.records import Item, Option
from explore.runs.verdicts import STATE_ANCHOR, Gate, Judgement, PublishedVerdict, Verdict
from explore.stories.story import ChoiceQuestion, Story


@dataclass(frozen=True)
class Repairer:
    """Replaces the distractors that were ruled right, and measures the target on the new item."""

    target: Model
    context: str
    limits: Mapping[Kind, float]
    paraphrases: ParaphraseFilter
    searched: Replies  # These ranked the spares, so their prompts are not used again.

    async def repair(
        self, question: Question, item: Item, right: Collection[int], rng: random.Random
    ) -> Item | None:
        """An option with no spare to replace it is dropped. Returns None if too few would be left."""

        def is_new(spare: Distractor, texts: Iterable[str]) -> bool:
            own, *others = split_options([spare.text, *texts])
            return not any(type_of(question).say_the_same(self.paraphrases, own, other) for other in others)

        options = {at: option for at, option in enumerate(item.options) if at not in right}
        # What says the same as an option that is right is right too.
        spares = [spare for spare in item.spares if is_new(spare, (item.texts[at] for at in right))]
        room = count_room(self.limits, len(item.options) - 1)
        for at in sorted(right):
            taken = Counter(option.kind for option in options.values())
            for spare in spares:
                if taken[spare.kind] < room[spare.kind] and is_new(spare, (o.text for o in options.values())):
                    spares.remove(spare)
                    options[at] = Option(spare.text, spare.kind, 0.0)
                    break
        if len(places := sorted(options)) < FEWEST_OPTIONS:
            return None
        shown = tuple(options[at] for at in places)
        mended = replace(item, options=shown, answer=places.index(item.answer), spares=tuple(spares))
        orders = draw_fresh_orders(
            mended, self.context, len(item.choices), rng, partial(is_stored, self.searched)
        )
        return await measure_item(mended, orders, self.context, self.target)


@dataclass(frozen=True)
class JudgingPolicy:
    """`rationales` is the share of the kept items that get one, and `published_rationales` a mean count."""

    gate: Gate
    override_gate: bool
    rationales: float
    published_rationales: float = 0

    def judges(self, question_type: str) -> bool:
        """A judge that cannot tell a type's faults would reject and repair its items by chance."""
        return self.override_gate or not self.gate.plants or self.gate.trusts(question_type)


class StoryJudge:
    def __init__(self, judge: Judge, repairer: Repairer | None, policy: JudgingPolicy) -> None:
        self._judge, self._repairer, self._policy = judge, repairer, policy
        self._checker = Checker(judge, policy.gate.calibration)
        self._questions = questions_by_id(judge.story)

    async def judge_items(self, kept: Sequence[Item]) -> Judgement:
        judge = self._judge
        published = await self._judge_published() if judge.settings.published else ()
        verdicts = await self._judge_kept(kept)
        cited = (v.item for v in verdicts if v.confidence is not None and v.cause in (None, "second_right"))
        passages = await self._checker.find_passages(map(self._make_case, cited))
        verdicts = [replace(verdict, passages=passages.get(verdict.item.id, ())) for verdict in verdicts]
        verdicts = await together(map(self._explain, verdicts))
        written = await self._write_distractors(verdicts) if judge.settings.write_distractors else {}
        if judge.settings.other_characters and self._policy.judges(STATE_QUESTIONS.name):
            written |= await write_other_states(judge)
        left_out = {v.item.id for v in verdicts if v.denies_sketch or not v.item.reference}
        left_out |= {verdict.id for verdict in published if verdict.is_unsupported}
        rationales = await self._explain_published(left_out) if self._policy.published_rationales else {}
        return Judgement(judge.story.id, tuple(verdicts), written, judge.usage, rationales, published)

    def _make_case(self, item: Item | ChoiceQuestion) -> JudgeInput:
        return make_case(self._judge.story, self._questions[item.id], item)

    async def _judge_kept(self, kept: Sequence[Item]) -> list[Verdict]:
        judged = [item for item in kept if self._policy.judges(item.type)]
        anchors = await self._judge_anchors(judged) if self._policy.judges(STATE_ANCHOR) else {}
        by_id = {
            item.id: _reject_for_anchor(item, anchors[item.id])
            for item in judged
            if item.id in anchors and not anchors[item.id].is_accepted
        }
        standing = [item for item in judged if item.id not in by_id]
        decisions = await self._checker.decide(list(map(self._make_case, standing)))
        for verdict in await together(map(self._repair_and_conclude, standing, decisions)):
            by_id[verdict.item.id] = self._weigh_anchor(verdict, anchors.get(verdict.item.id))
        return [by_id.get(item.id) or Verdict(item, "unverified") for item in kept]

    async def _judge_anchors(self, items: Sequence[Item]) -> dict[str, Decision]:
        """Returns decisions by item. An anchor that several items share is decided once."""
        used = {item.id: anchor for item in items if (anchor := find_state_anchor(item))}
        cases = {anchor: make_anchor_case(self._judge.story, anchor) for anchor in used.values()}
        decided = dict(zip(cases, await self._checker.decide(list(cases.values())), strict=True))
        return {name: decided[anchor] for name, anchor in used.items()}

    def _weigh_anchor(self, verdict: Verdict, anchor: Decision | None) -> Verdict:
        """An accepted item is only as sure as its state anchor."""
        if not (verdict.accepted and find_state_anchor(verdict.item)):
            return verdict
        if anchor is None or not self._policy.gate.trusts(STATE_ANCHOR):
            return replace(verdict, status="unverified")
        if verdict.confidence is not None and anchor.confidence is not None:
            verdict = replace(verdict, confidence=min(verdict.confidence, anchor.confidence))
        if (verdict.status, anchor.outcome) == ("verified", "adjudicated"):
            return replace(verdict, status="adjudicated", reasons=anchor.reasons)
        return verdict

    async def _repair_and_conclude(self, item: Item, decision: Decision) -> Verdict:
        judge, repairs = self._judge, 0
        rng = stream(judge.seed, judge.story.id, item.id, "repair")
        barred = decision.pick_right(item.texts)
        while decision.outcome == "second_right" and self._repairer and repairs < judge.settings.repairs:
            repaired = await self._repairer.repair(self._questions[item.id], item, decision.also_right, rng)
            if repaired is None:
                break
            item, repairs = repaired, repairs + 1
            [decision] = await self._checker.decide([self._make_case(item)])
            barred += decision.pick_right(item.texts)
        verdict = Verdict(item, "unverified", None, decision.reasons, barred, repairs)
        if decision.outcome != "verified" and decision.outcome != "adjudicated":
            verdict = replace(verdict, status="rejected", cause=decision.outcome)
        elif self._policy.gate.trusts(item.type):
            verdict = replace(verdict, status=decision.outcome)
        return replace(verdict, confidence=decision.confidence)

    async def _explain(self, verdict: Verdict) -> Verdict:
        judge, item = self._judge, verdict.item
        is_wanted = verdict.is_verified if judge.settings.rationales == "used" else verdict.accepted
        is_drawn = stream(judge.seed, judge.story.id, item.id, "explained").random() < self._policy.rationales
        if not (is_wanted and is_drawn):
            return verdict
        question = ChoiceQuestion(item.id, item.question, item.texts, item.answer)
        rationale, fault = await write_rationale(judge, question, item.reference)
        return replace(verdict, rationale=rationale, rationale_fault=fault)

    async def _write_distractors(self, verdicts: Sequence[Verdict]) -> dict[str, tuple[Parts, ...]]:
        """A table's questions have few distractors, so those that were not kept get some too."""
        names = self._questions if self._judge.story.given else [verdict.item.id for verdict in verdicts]
        unsupported = {verdict.item.id for verdict in verdicts if verdict.cause == "unsupported"}
        wanted = [name for name in names if name not in unsupported]
        written = await together(write_distractors(self._judge, self._questions[name]) for name in wanted)
        return dict(zip(wanted, written, strict=True))

    async def _judge_published(self) -> tuple[PublishedVerdict, ...]:
        questions = make_published_questions(self._judge.story, self._judge.seed)
        cases = [case for case in map(self._make_case, questions) if self._policy.judges(case.type)]
        verdicts = []
        for case, decision in zip(cases, await self._checker.decide(cases), strict=True):
            if decision.outcome != "unreadable":
                is_unsupported, barred = decision.outcome == "unsupported", decision.pick_right(case.options)
                verdicts.append(
                    PublishedVerdict(case.question.id, case.type, is_unsupported, barred, decision.confidence)
                )
        return tuple(verdicts)

    async def _explain_published(self, left_out: set[str]) -> dict[str, str]:
        judge, rng = self._judge, stream(self._judge.seed, self._judge.story.id, "rationales")
        others = [q for q in make_published_questions(judge.story, judge.seed) if q.id not in left_out]
        drawn = shuffled(others, rng)[: int(self._policy.published_rationales + rng.random())]
        written = await together(write_rationale(judge, question) for question in drawn)
        return {question.id: text for question, (text, _) in zip(drawn, written, strict=True) if text}


def make_case(story: Story, question: Question, item: Item | ChoiceQuestion) -> JudgeInput:
    """`question` is the plain one with the item's id."""
    if isinstance(item, ChoiceQuestion):
        return JudgeInput(question, item.options, item.answer or 0, story.sketch)
    composed = item.question if item.reference else None
    return JudgeInput(question, item.texts, item.answer, story.sketch, composed)


def _reject_for_anchor(item: Item, anchor: Decision) -> Verdict:
    """Rejects the item with no ruling on its answer or its options, which the plain question shares."""
    if anchor.outcome == "unreadable":
        return Verdict(item, "rejected", "unreadable")
    faults = [f"The anchor fits scenario {at + 1}." for at in sorted(anchor.also_right)]
    if anchor.outcome == "unsupported":
        faults.insert(0, "The story does not show the anchor in its scenario.")
    reasons = " ".join((*faults, anchor.reasons)).strip()
    return Verdict(item, "rejected", "bad_anchor", reasons, confidence=anchor.confidence, anchor_failed=True)
