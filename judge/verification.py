"""The judge's long reasoning: answering from the story alone, then ruling with the sketch.

Asks the judge about one story, and tries again a bounded number of times when a reply will not do.

Puts a state anchor to the judge as an item of its own, whose options are the scenarios.

Such an anchor comes from the sketch. A program has checked every other kind against the story's text.
"""

import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from msgspec import ValidationError, convert

from explore.core.seeds import stream
from explore.models.protocol import Completion, Model, Score, count_inexact
from explore.prompts.render import GenerationRequest, Prompt, StepQuery, render_options, render_story
from explore.questions.composing import Anchor
from explore.questions.question import LETTERS, Claim, Question
from explore.questions.types import type_of
from explore.questions.types.state import StateQuestion
from explore.runs.records import Item
from explore.runs.verdicts import STATE_ANCHOR, Usage
from explore.settings.schema import JudgeSettings
from explore.stories.story import Sketch, Story

T = TypeVar("T")
Scored = TypeVar("Scored", Prompt, StepQuery)

_YES_OR_NO = ("Yes", "No")
# A second attempt at temperature 0 would repeat the first.
_RETRY_TEMPERATURE = 0.7


class Judge:
    def __init__(self, model: Model, story: Story, settings: JudgeSettings, seed: int) -> None:
        self.story, self.settings, self.seed = story, settings, seed
        self.context = render_story(story)
        self.usage = Usage()
        self._model = model

    def attempts(self, task: str, schema: object = None) -> Iterator[GenerationRequest]:
        rng, text = stream(self.seed, self.story.id, task), json.dumps(schema) if schema else None
        for attempt in range(self.settings.attempts):
            temperature = _RETRY_TEMPERATURE if attempt else 0.0
            yield GenerationRequest(
                self.context, task, self.settings.max_tokens, temperature, rng.getrandbits(31), text
            )

    async def write(self, request: GenerationRequest) -> Completion:
        [completion] = await self._model.generate([request])
        self.usage += Usage(1, completion.tokens)
        return completion

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await self._by_passage(prompts, self._model.score)

    async def log_odds(self, asked: Sequence[tuple[str, str]]) -> list[float | None]:
        """Of yes against no, for each passage and question. None where the judge said neither."""
        queries = [StepQuery(passage, (question,), _YES_OR_NO) for passage, question in asked]
        scores = await self._by_passage(queries, self._model.review)
        return [
            None if each.basis == "unanswered" else each.logprobs[0] - each.logprobs[1] for each in scores
        ]

    async def _by_passage(
        self, asked: Sequence[Scored], call: Callable[[list[Scored]], Awaitable[list[Score]]]
    ) -> list[Score]:
        """In that order, each passage is computed once."""
        order = sorted(range(len(asked)), key=lambda at: asked[at].context)
        scores = dict(zip(order, await call([asked[at] for at in order]), strict=True))
        tokens = sum(score.tokens for score in scores.values())
        self.usage += Usage(len(scores), tokens, count_inexact(scores.values())["unanswered"])
        return [scores[at] for at in range(len(asked))]

    async def choose(self, prompt: Prompt) -> int | None:
        [score] = await self.score([prompt])
        return None if score.basis == "unanswered" else score.choice

    async def fill(self, task: str, fields: dict[str, object], read: Callable[[Any], T]) -> T | None:
        """`read` of a JSON object with these fields, or None if no attempt gave one that it accepts."""
        for request in self.attempts(task, object_schema(**fields)):
            completion = await self.write(request)
            try:
                return read(_object_in(completion))
            except (ValueError, ValidationError, LookupError, RecursionError):
                self.usage += Usage(unreadable=1)
        return None


def object_schema(**fields: object) -> dict[str, object]:
    return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}


def list_schema(items: object, count: int) -> dict[str, object]:
    return {"type": "array", "items": items, "minItems": count, "maxItems": count}


def text_field(longest: int) -> dict[str, object]:
    return {"type": "string", "minLength": 1, "maxLength": longest}


def read_text(value: object, longest: int) -> str:
    """Constrained output ends a string at its limit, so one that reaches it has been cut off."""
    text = clean(value)
    if len(str(value)) >= longest or not any(map(str.isalpha, text)):
        raise ValueError("cut off, or without a word")
    return text


def check_names(fields: Mapping[str, object], names: Collection[str]) -> None:
    if fields.keys() != set(names):
        raise ValueError("other fields than were asked for")


def clean(value: object) -> str:
    """One line. Half a surrogate pair, which JSON allows, could not be stored."""
    return " ".join(convert(value, str).encode(errors="replace").decode().split())


def _object_in(completion: Completion) -> dict[str, Any]:
    """Without structured output, models put a code fence or a sentence around the object."""
    if not completion.complete:
        raise ValueError("cut off")
    text = completion.text
    found = json.loads(
        text[text.index("{") : text.rindex("}") + 1], strict=False, object_pairs_hook=_once_each
    )
    return convert(found, dict)


def _once_each(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice")
    return fields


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
        return render_options(Prompt("", self.composed or self.question.text, self.options))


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


_STARTING, _HOLDING = " first believes ", " believes "


def state_anchor(item: Item) -> Anchor | None:
    return item.reference.anchor if item.reference and item.reference.anchor.state else None


def may_last(anchor: Anchor) -> bool:
    """Whether it marks only the start of a state, which later scenarios may then share."""
    return _STARTING in anchor.clause


def anchor_case(story: Story, anchor: Anchor) -> JudgeInput:
    """The key claims that the anchor holds in its scenario, and a distractor that it holds in another."""
    assert anchor.state
    places, own = range(len(story.scenarios)), anchor.scenario - 1
    options = tuple(f"Scenario {at + 1}" for at in places)
    text = f"Which is the scenario in which {anchor.clause.removesuffix('.')}?"
    # A scenario's bias is that of the questions about this state.
    question = Question(anchor.clause, StateQuestion.name, anchor.state, own + 1, text, (options[own],))
    # One scenario alone cannot show that it is the first.
    statement = f"In this scenario, {anchor.clause.replace(_STARTING, _HOLDING)}"
    claims = tuple(
        () if at > own and may_last(anchor) else (Claim(statement, range(at, at + 1)),) for at in places
    )
    return JudgeInput(question, options, own, story.sketch, anchor_claims=claims)
