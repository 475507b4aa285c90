"""Asks the judge about one story, retries the replies that will not do, and has it reason about an item."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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

_STARTING, _HOLDING = " first believes ", " believes "
# A second attempt at temperature 0 would repeat the first.
_RETRY_TEMPERATURE = 0.7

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


class Judge:
    """`temperature` is that of a task's first attempt."""

    def __init__(
        self, model: Model, story: Story, settings: JudgeSettings, seed: int, temperature: float = 0.0
    ) -> None:
        self.story, self.settings, self.seed = story, settings, seed
        self.context = render_story(story)
        self.usage = Usage()
        self._model, self._temperature = model, temperature

    def attempts(self, task: str, schema: object = None) -> Iterator[GenerationRequest]:
        rng, text = stream(self.seed, self.story.id, task), json.dumps(schema) if schema else None
        for attempt in range(self.settings.attempts):
            temperature = _RETRY_TEMPERATURE if attempt else self._temperature
            yield GenerationRequest(
                self.context, task, self.settings.max_tokens, temperature, rng.getrandbits(31), text
            )

    async def write(self, request: GenerationRequest) -> Completion:
        [completion] = await self._model.generate([request])
        self.usage += Usage(1, completion.tokens)
        return completion

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await self._by_passage(prompts, self._model.score)

    async def read_log_odds(self, queries: Sequence[StepQuery]) -> list[float | None]:
        """Returns the log-odds of each query's first mark, or None where the judge gave neither mark."""
        scores = await self._by_passage(queries, self._model.review)
        return [None if score.answer is None else score.logprobs[0] - score.logprobs[1] for score in scores]

    async def _by_passage(
        self, asked: Sequence[Scored], call: Callable[[list[Scored]], Awaitable[list[Score]]]
    ) -> list[Score]:
        """Asks in the order of the passages, so that each passage is computed once."""
        order = sorted(range(len(asked)), key=lambda at: asked[at].context)
        scores = dict(zip(order, await call([asked[at] for at in order]), strict=True))
        tokens = sum(score.tokens for score in scores.values())
        self.usage += Usage(len(scores), tokens, count_inexact(scores.values())["unanswered"])
        return [scores[at] for at in range(len(asked))]

    async def choose(self, prompt: Prompt) -> int | None:
        [score] = await self.score([prompt])
        return score.answer

    async def fill(self, task: str, fields: dict[str, object], read: Callable[[Any], T]) -> T | None:
        """Asks for a JSON object with these fields, and returns None if `read` accepts no attempt."""
        for request in self.attempts(task, object_schema(**fields)):
            completion = await self.write(request)
            try:
                return read(_read_object(completion))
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
    """Returns one line of text. Half a surrogate pair, which JSON allows, could not be stored."""
    return " ".join(convert(value, str).encode(errors="replace").decode().split())


def _read_object(completion: Completion) -> dict[str, Any]:
    """Without structured output, models put a code fence or a sentence around the object."""
    if not completion.complete:
        raise ValueError("cut off")
    text = completion.text[completion.text.index("{") : completion.text.rindex("}") + 1]
    return convert(json.loads(text, strict=False, object_pairs_hook=_refuse_repeats), dict)


def _refuse_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice")
    return fields


@dataclass(frozen=True)
class JudgeInput:
    """An item as the judge gets it. A planted fault comes with a doctored sketch, if there is one.

    `question` is always the plain one, and `composed` is the text of an item that stands for it.
    An item about a state anchor has `anchor_claims`, which hold the claims of each option.
    """

    question: Question
    options: tuple[str, ...]
    answer: int
    sketch: Sketch | None
    composed: str | None = None
    anchor_claims: tuple[tuple[Claim, ...], ...] = ()

    @property
    def type(self) -> str:
        """The type that chooses its thresholds and its part of the gate."""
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

    @staticmethod
    def of(is_supported: bool, also_right: frozenset[int], reasons: str = "") -> "Decision":
        if not is_supported:
            return Decision("unsupported", reasons, also_right)
        return Decision("second_right" if also_right else "verified", reasons, also_right)

    @property
    def is_accepted(self) -> bool:
        return self.outcome in ("verified", "adjudicated")

    def pick_right(self, options: Sequence[str]) -> tuple[str, ...]:
        return tuple(options[at] for at in sorted(self.also_right))

    def as_second_opinion(self) -> "Decision":
        return replace(self, outcome="adjudicated") if self.is_accepted else self


async def reason_about(judge: Judge, case: JudgeInput) -> Decision:
    """Has the judge answer from the story alone and then, if it disagrees, rule with the sketch."""
    letters = list(LETTERS[: len(case.options)])
    letter = {"type": "string", "enum": letters}

    def read_option(value: object) -> int:
        return letters.index(convert(value, str).strip().rstrip(".)").lower())

    async def ask(task: str, name: str, schema: object, supports_key: Callable[[Any], bool]) -> Decision:
        def read(fields: Any) -> Decision:
            right = frozenset(map(read_option, convert(fields["also_right"], list))) - {case.answer}
            return Decision.of(supports_key(fields[name]), right, clean(fields["reasons"]))

        form = {"reasons": {"type": "string"}, name: schema, "also_right": {"type": "array", "items": letter}}
        return await judge.fill(task, form, read) or Decision("unreadable")

    task = _SOLVE.format(question=case.as_asked)
    decision = await ask(task, "answer", letter, lambda value: read_option(value) == case.answer)
    if decision.outcome in ("verified", "unreadable"):
        return decision
    # Strong judges miss many change questions, so to disagree is no reason to drop an item.
    task = _render_adjudication(case, judge.story.main_character)
    decision = await ask(task, "supported", {"type": "boolean"}, lambda value: convert(value, bool))
    return decision.as_second_opinion()


def _render_adjudication(case: JudgeInput, character: str) -> str:
    question, letter = case.as_asked, LETTERS[case.answer]
    if case.composed:
        question = _STANDS_FOR.format(question=question, plain=case.question.text)
    if case.sketch:
        sketch = _render_sketch(case.sketch, case.question)
        key = _BY_SKETCH.format(name=character, sketch=sketch, question=question, letter=letter)
    else:
        key = _BY_AUTHOR.format(question=question, letter=letter)
    return _ADJUDICATE.format(key=key, letter=letter)


def _render_sketch(sketch: Sketch, question: Question) -> str:
    """Shows the state that is asked about, in every scenario."""
    state, track = question.state, sketch.tracks[question.state]
    lines = [
        f"The {state} in scenario {number}: {short}" + (f" ({long})" if long != short else "")
        for number, (short, long) in enumerate(zip(track.short, track.long, strict=True), 1)
    ]
    return "\n".join((*lines, *type_of(question).excerpt(sketch, question)))


def find_state_anchor(item: Item) -> Anchor | None:
    """Only this kind of anchor needs a judge. A program has checked the others against the story's text."""
    return item.reference.anchor if item.reference and item.reference.anchor.state else None


def may_last(anchor: Anchor) -> bool:
    """Whether the anchor marks only the start of a state, which later scenarios may then share."""
    return _STARTING in anchor.clause


def make_anchor_case(story: Story, anchor: Anchor) -> JudgeInput:
    """Makes the anchor an item whose options are the scenarios. Each option claims that it holds there."""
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
