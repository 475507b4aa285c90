"""Judges one story's kept items and, if asked, its published-style ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from explore.core.progress import together
from explore.core.seeds import shuffled, stream
from explore.judge.checker import Checker
from explore.judge.client import Judge
from explore.judge.distractors import write_distractors
from explore.judge.rationale import write_rationale
from explore.judge.repair import Repairer
from explore.judge.verification import Decision, JudgeInput
from explore.questions.question import Question
from explore.questions.question_file import published_questions
from explore.questions.types import TYPES, questions_of
from explore.runs.records import Item
from explore.runs.verdicts import Gate, Judgement, PublishedVerdict, Verdict
from explore.stories.story import ChoiceQuestion, Story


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
        self._questions = {question.id: question for question in questions_of(judge.story, TYPES)}

    async def of(self, kept: Sequence[Item]) -> Judgement:
        judge = self._judge
        published = await self._published() if judge.settings.published else ()
        verdicts = await self._with_rationales(await self._with_passages(await self._verdicts(kept)))
        wanted = self._to_write_for(verdicts) if judge.settings.write_distractors else []
        written = await together(write_distractors(judge, self._questions[name]) for name in wanted)
        left_out = {item.id for item in kept} | {each.id for each in published if each.is_unsupported}
        rationales = await self._published_rationales(left_out)
        return Judgement(
            judge.story.id,
            tuple(verdicts),
            dict(zip(wanted, written, strict=True)),
            judge.usage,
            rationales,
            published,
            self._policy.rationales or 1.0,
        )

    def _to_write_for(self, verdicts: Sequence[Verdict]) -> list[str]:
        """A table's questions have few distractors, so those that were not kept get some too."""
        names = self._questions if self._judge.story.given else [each.item.id for each in verdicts]
        unsupported = {each.item.id for each in verdicts if each.cause == "unsupported"}
        return [name for name in names if name not in unsupported]

    def _case(self, name: str, options: Sequence[str], answer: int) -> JudgeInput:
        return case_of(self._judge.story, self._questions[name], options, answer)

    async def _verdicts(self, kept: Sequence[Item]) -> list[Verdict]:
        judged = [item for item in kept if self._policy.judges(item.type)]
        decisions = await self._checker.decide(
            [self._case(each.id, each.texts, each.answer) for each in judged]
        )
        found = await together(map(self._repaired, judged, decisions))
        by_id = {verdict.item.id: verdict for verdict in found}
        return [by_id.get(item.id) or Verdict(item, "unverified") for item in kept]

    async def _repaired(self, item: Item, decision: Decision) -> Verdict:
        judge, repairs = self._judge, 0
        rng = stream(judge.seed, judge.story.id, item.id, "repair")
        barred = [item.texts[at] for at in sorted(decision.also_right)]
        while decision.outcome == "second_right" and self._repairer and repairs < judge.settings.repairs:
            repaired = await self._repairer.repaired(self._questions[item.id], item, decision.also_right, rng)
            if repaired is None:
                break
            item, repairs = repaired, repairs + 1
            [decision] = await self._checker.decide([self._case(item.id, item.texts, item.answer)])
            barred += [item.texts[at] for at in sorted(decision.also_right)]
        verdict = self._concluded(item, decision)
        return replace(verdict, barred=tuple(barred), repairs=repairs, confidence=decision.confidence)

    def _concluded(self, item: Item, decision: Decision) -> Verdict:
        if decision.outcome == "verified" or decision.outcome == "adjudicated":
            status = decision.outcome if self._policy.gate.trusts(item.type) else "unverified"
            return Verdict(item, status, None, decision.reasons)
        return Verdict(item, "rejected", decision.outcome, decision.reasons)

    async def _with_passages(self, verdicts: list[Verdict]) -> list[Verdict]:
        items = [v.item for v in verdicts if v.confidence is not None and v.cause != "unsupported"]
        found = await self._checker.reader.passages([self._case(i.id, i.texts, i.answer) for i in items])
        passages = dict(zip((item.id for item in items), found, strict=True))
        return [replace(verdict, passages=passages.get(verdict.item.id, ())) for verdict in verdicts]

    async def _with_rationales(self, verdicts: list[Verdict]) -> list[Verdict]:
        async def explained(verdict: Verdict) -> Verdict:
            if not (verdict.accepted and self._is_explained(item := verdict.item)):
                return verdict
            question = ChoiceQuestion(item.id, item.question, item.texts, item.answer)
            rationale, fault = await write_rationale(self._judge, question)
            return replace(verdict, rationale=rationale, rationale_fault=fault)

        return await together(map(explained, verdicts))

    def _is_explained(self, item: Item | ChoiceQuestion) -> bool:
        judge = self._judge
        return stream(judge.seed, judge.story.id, item.id, "explained").random() < self._policy.rationales

    async def _published(self) -> tuple[PublishedVerdict, ...]:
        questions = published_questions(self._judge.story, self._judge.seed)
        cases = [self._case(each.id, each.options, each.answer or 0) for each in questions]
        cases = [case for case in cases if self._policy.judges(case.question.type)]
        decided = zip(cases, await self._checker.decide(cases), strict=True)
        return tuple(_published_verdict(case, each) for case, each in decided if each.outcome != "unreadable")

    async def _published_rationales(self, left_out: set[str]) -> dict[str, str]:
        judge = self._judge
        if not (count := judge.settings.published_rationales):
            return {}
        others = [each for each in published_questions(judge.story, judge.seed) if each.id not in left_out]
        drawn = shuffled(others, stream(judge.seed, judge.story.id, "rationales"))[:count]
        # With `rationales: false`, these are still asked for.
        drawn = list(filter(self._is_explained, drawn)) if judge.settings.rationales else drawn
        written = await together(write_rationale(judge, each) for each in drawn)
        return {each.id: text for each, (text, _) in zip(drawn, written, strict=True) if text}


def case_of(story: Story, question: Question, options: Sequence[str], answer: int) -> JudgeInput:
    return JudgeInput(question, tuple(options), answer, story.sketch)


def _published_verdict(case: JudgeInput, decision: Decision) -> PublishedVerdict:
    barred = tuple(case.options[at] for at in sorted(decision.also_right))
    question = case.question
    return PublishedVerdict(
        question.id, question.type, decision.outcome == "unsupported", barred, decision.confidence
    )
