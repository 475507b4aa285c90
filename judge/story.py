"""Judges one story's kept items."""

from dataclasses import dataclass, replace

from explore.judge.asking import Judge
from explore.judge.rationale import write_rationale
from explore.judge.repair import Repairer
from explore.judge.ruling import Case, Ruling, rule
from explore.judge.writing import write_distractors
from explore.progress import together
from explore.questions.question import Question, questions_of, sketch_of
from explore.runs.records import Item, StoryResult
from explore.runs.verdicts import Judgement, Verdict
from explore.seeds import stream


@dataclass(frozen=True)
class Hearing:
    """`trusted` says that the judge passed the gate. If it did not, what it accepts is unverified."""

    judge: Judge
    repairer: Repairer | None
    trusted: bool

    async def of(self, result: StoryResult) -> Judgement:
        questions = {question.id: question for question in questions_of(result.story)}
        verdicts = await together(self._verdict(questions[item.id], item) for item in result.kept)
        wanted = [
            v.item.id for v in verdicts if v.cause != "unsupported" and self.judge.settings.write_distractors
        ]
        written = await together(write_distractors(self.judge, questions[name]) for name in wanted)
        return Judgement(
            result.story.id, tuple(verdicts), dict(zip(wanted, written, strict=True)), self.judge.usage
        )

    async def _verdict(self, question: Question, item: Item) -> Verdict:
        judge, repairs = self.judge, 0
        rng = stream(judge.seed, judge.story.id, item.id, "repair")
        barred: list[str] = []
        while True:
            ruling = await rule(judge, Case(question, item.texts, item.answer, sketch_of(judge.story)))
            barred += [item.texts[at] for at in sorted(ruling.also_right)]
            if ruling.outcome != "second_right" or self.repairer is None or repairs == judge.settings.repairs:
                break
            repaired = await self.repairer.repaired(item, ruling.also_right, rng)
            if repaired is None:
                break
            item, repairs = repaired, repairs + 1
        verdict = replace(self._concluded(item, ruling), barred=tuple(barred), repairs=repairs)
        if verdict.accepted and judge.settings.rationales:
            rationale, fault = await write_rationale(judge, item)
            return replace(verdict, rationale=rationale, rationale_fault=fault)
        return verdict

    def _concluded(self, item: Item, ruling: Ruling) -> Verdict:
        if ruling.outcome == "verified" or ruling.outcome == "adjudicated":
            return Verdict(item, ruling.outcome if self.trusted else "unverified", None, ruling.reasons)
        return Verdict(item, "rejected", ruling.outcome, ruling.reasons)
