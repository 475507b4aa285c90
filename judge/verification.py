"""The judge's long reasoning: answering from the story alone, then ruling with the sketch."""

from dataclasses import dataclass
from typing import Any, Literal

from msgspec import convert

from explore.judge.client import Judge, clean
from explore.prompts.render import Prompt, with_options
from explore.questions.question import LETTERS, Claim, Question
from explore.questions.types import type_of
from explore.runs.verdicts import STATE_ANCHOR
from explore.stories.story import Sketch

_SOLVE = """{question}

Answer from the story. Reply with one JSON object that has these fields:
"reasons": what in the story decides it, in at most three sentences
"answer": the letter of the best option
"also_right": a list of the letters of any other options that are right too, or []"""

_BY_SKETCH = """The story was written from a sketch, which says of {name}:
{sketch}

{question}

By the sketch, the answer is {letter}. But a story can depart from its sketch, and two options can mean the \
same."""

_BY_AUTHOR = """{question}

The question's author says that the answer is {letter}. But an author can be wrong, and two options can mean \
the same."""

# Else a judge that loses its way to the scenario would rule against the plain question's key and options.
_STANDS_FOR = """{question}

With the scenario's number, the question is: {plain}"""

_ADJUDICATE = """{key} Check both. Reply with one JSON object that has these fields:
"reasons": your findings, in at most three sentences
"supported": true if the story itself supports option {letter}, else false
"also_right": a list of the letters of any other options that are right too, or []"""


@dataclass(frozen=True)
class JudgeInput:
    """An item as the judge gets it. A planted fault comes with a doctored sketch, if there is one.

    `question` is always the plain one, and `composed` is the text of an item that stands for it.
    An item about a state anchor has `anchor_claims`, which are each option's.
    """

    question: Question
    options: tuple[str, ...]
    answer: int
    sketch: Sketch | None
    composed: str | None = None
    anchor_claims: tuple[tuple[Claim, ...], ...] = ()

    @property
    def type(self) -> str:
        """That of its thresholds, and of its part of the gate."""
        return STATE_ANCHOR if self.anchor_claims else self.question.type

    @property
    def as_asked(self) -> str:
        return with_options(Prompt("", self.composed or self.question.text, self.options))


@dataclass(frozen=True)
class Decision:
    outcome: Literal["verified", "adjudicated", "unsupported", "second_right", "unreadable"]
    reasons: str = ""
    also_right: frozenset[int] = frozenset()
    confidence: float | None = None

    @property
    def is_accepted(self) -> bool:
        return self.outcome in ("verified", "adjudicated")


async def rule(judge: Judge, case: JudgeInput) -> Decision:
    """Strong judges miss many change questions, so to disagree is no reason to drop an item."""
    letters = LETTERS[: len(case.options)]
    letter = {"type": "string", "enum": list(letters)}
    reasons, others = {"type": "string"}, {"type": "array", "items": letter}

    def option(value: object) -> int:
        return list(letters).index(convert(value, str).strip().rstrip(".)").lower())

    def also_right(fields: Any) -> frozenset[int]:
        return frozenset(map(option, convert(fields["also_right"], list))) - {case.answer}

    def read_answer(fields: Any) -> tuple[str, int, frozenset[int]]:
        return clean(fields["reasons"]), option(fields["answer"]), also_right(fields)

    def read_decision(fields: Any) -> Decision:
        said, right = clean(fields["reasons"]), also_right(fields)
        if not convert(fields["supported"], bool):
            return Decision("unsupported", said, right)
        return Decision("second_right" if right else "adjudicated", said, right)

    fields: dict[str, object] = {"reasons": reasons, "answer": letter, "also_right": others}
    first = await judge.fill(_SOLVE.format(question=case.as_asked), fields, read_answer)
    if first is None:
        return Decision("unreadable")
    if first[1:] == (case.answer, frozenset()):
        return Decision("verified", first[0])
    task = _adjudication(case, judge.story.main_character)
    fields = {"reasons": reasons, "supported": {"type": "boolean"}, "also_right": others}
    return await judge.fill(task, fields, read_decision) or Decision("unreadable")


def _adjudication(case: JudgeInput, character: str) -> str:
    question = case.as_asked
    if case.composed:
        question = _STANDS_FOR.format(question=question, plain=case.question.text)
    told = {"name": character, "question": question, "letter": LETTERS[case.answer]}
    if case.sketch:
        key = _BY_SKETCH.format(sketch=_excerpt(case.sketch, case.question), **told)
    else:
        key = _BY_AUTHOR.format(**told)
    return _ADJUDICATE.format(key=key, **told)


def _excerpt(sketch: Sketch, question: Question) -> str:
    """The state that is asked about, in every scenario."""
    state, track = question.state, sketch.tracks[question.state]
    lines = [
        f"The {state} in scenario {number}: {short}" + (f" ({long})" if long != short else "")
        for number, (short, long) in enumerate(zip(track.short, track.long, strict=True), 1)
    ]
    return "\n".join((*lines, *type_of(question).excerpt(sketch, question)))
