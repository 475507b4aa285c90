"""Asks the judge about one story, and tries again a bounded number of times when a reply will not do."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import ValidationError, convert

from explore.core.seeds import stream
from explore.models.protocol import Completion, Model, Score, inexact
from explore.prompts.render import GenerationRequest, Prompt, StepQuery, render_story
from explore.runs.verdicts import Usage
from explore.settings.schema import JudgeSettings
from explore.stories.story import Story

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
        self.usage += Usage(len(scores), tokens, inexact(scores.values())["unanswered"])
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
