"""Judges one story's kept items."""

from dataclasses import dataclass, replace

from explore.core.progress import together
from explore.core.seeds import shuffled, stream
from explore.judge.client import Judge
from explore.judge.distractors import write_distractors
from explore.judge.rationale import write_rationale
from explore.judge.repair import Repairer
from explore.judge.verification import Decision, JudgeInput, rule
from explore.questions.question import Question, sketch_of
from explore.questions.question_file import ChoiceQuestion, published_questions
from explore.questions.types import TYPES, questions_of
from explore.runs.records import Item, StoryResult
from explore.runs.verdicts import Judgement, Verdict


@dataclass(frozen=True)
class StoryJudge:
    """`trusted` says that the judge passed the gate. If it did not, what it accepts is unverified."""

    judge: Judge
    repairer: Repairer | None
    trusted: bool

    async def of(self, result: StoryResult) -> Judgement:
        questions = {question.id: question for question in questions_of(result.story, TYPES)}
        verdicts = await together(self._verdict(questions[item.id], item) for item in result.kept)
        wanted = [
            v.item.id for v in verdicts if v.cause != "unsupported" and self.judge.settings.write_distractors
        ]
        written = await together(write_distractors(self.judge, questions[name]) for name in wanted)
        distractors, rationales = dict(zip(wanted, written, strict=True)), await self._rationales(result)
        return Judgement(result.story.id, tuple(verdicts), distractors, self.judge.usage, rationales)

    async def _rationales(self, result: StoryResult) -> dict[str, str]:
        """For published-style questions that were not kept."""
        judge, kept = self.judge, {item.id for item in result.kept}
        if not (count := judge.settings.published_rationales):
            return {}
        others = [each for each in published_questions(result.story, judge.seed) if each.id not in kept]
        drawn = shuffled(others, stream(judge.seed, result.story.id, "rationales"))[:count]
        written = await together(write_rationale(judge, each) for each in drawn)
        return {each.id: text for each, (text, _) in zip(drawn, written, strict=True) if text}

    async def _verdict(self, question: Question, item: Item) -> Verdict:
        judge, repairs = self.judge, 0
        rng = stream(judge.seed, judge.story.id, item.id, "repair")
        barred: list[str] = []
        while True:
            decision = await rule(
                judge, JudgeInput(question, item.texts, item.answer, sketch_of(judge.story))
            )
            barred += [item.texts[at] for at in sorted(decision.also_right)]
            if (
                decision.outcome != "second_right"
                or self.repairer is None
                or repairs == judge.settings.repairs
            ):
                break
            repaired = await self.repairer.repaired(question, item, decision.also_right, rng)
            if repaired is None:
                break
            item, repairs = repaired, repairs + 1
        verdict = replace(self._concluded(item, decision), barred=tuple(barred), repairs=repairs)
        if verdict.accepted and judge.settings.rationales:
            rationale, fault = await write_rationale(
                judge, ChoiceQuestion(item.id, item.question, item.texts, item.answer)
            )
            return replace(verdict, rationale=rationale, rationale_fault=fault)
        return verdict

    def _concluded(self, item: Item, decision: Decision) -> Verdict:
        if decision.outcome == "verified" or decision.outcome == "adjudicated":
            return Verdict(item, decision.outcome if self.trusted else "unverified", None, decision.reasons)
        return Verdict(item, "rejected", decision.outcome, decision.reasons)
