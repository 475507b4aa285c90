"""Asks for a supporter's states in causal order. Annotation, training and inference share these prompts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from explore.dialogue.chats import DESIRE, Exchange, States, Utterance
from explore.dialogue.emotions import BASIC, SCALE, Ratings, by_the_rule, in_words, mixable
from explore.judge.client import Judge, check_names, read_text, text_field
from explore.models.protocol import Model
from explore.prompts.render import as_text, render_turn
from explore.settings.schema import Settings
from explore.stories.story import Story

_MOST_WORDS, _LONGEST = 40, 360
_ASKED = {
    "belief": "What does the supporter now believe about the seeker's situation and feelings?",
    "intent": "What does the supporter intend to achieve with the next reply?",
}
_TEXT = "{question} Answer in at most {words} words, as JSON with the one field {name}."
_RATE = "Rate how strongly the supporter feels each of these, from 0 (not at all) to 3, as JSON: {names}."
_HINDSIGHT = """The supporter goes on to reply{strategy}: {text}
Describe their mind just before that. Do not repeat the reply."""


@dataclass(frozen=True)
class ChatContext:
    """The first turn stands apart as the context, so that a chat's exchanges share a batch and a server."""

    context: str
    rest: tuple[str, ...]

    @classmethod
    def of(cls, history: Sequence[Utterance]) -> "ChatContext":
        first, *rest = (f"{each.speaker.title()}: {each.text}" for each in history)
        return cls(first, tuple(rest))

    def task(self, known: States, instruction: str) -> str:
        return "\n\n".join(filter(None, (*self.rest, "\n".join(_described(known)), instruction)))


async def infer_states(
    model: Model, exchange: Exchange, settings: Settings, hindsight: bool = False
) -> States:
    """It stops at a state that fails every attempt. Only `hindsight` uses the true reply and given states."""
    chat = ChatContext.of(exchange.history)
    given = (exchange.states if hindsight else None) or States()
    if hindsight and (reply := exchange.reply):
        strategy = f" ({', '.join(dict.fromkeys(reply.strategies))})" if reply.strategies else ""
        chat = replace(chat, rest=(*chat.rest, _HINDSIGHT.format(strategy=strategy, text=reply.text)))
    judge = Judge(model, Story.of_text(exchange.id, chat.context), settings.judge, settings.seed)
    belief = given.belief or await _text(judge, chat, States(), "belief")
    emotion = (given.emotion or await _emotion(judge, chat, belief)) if belief else None
    intent = (
        (given.intent or await _text(judge, chat, States(belief, emotion), "intent")) if emotion else None
    )
    return States(belief, emotion, intent, given.desire)


async def _emotion(judge: Judge, chat: ChatContext, belief: str) -> Ratings | None:
    if (basic := await _ratings(judge, chat, States(belief), BASIC)) is None:
        return None
    mixed = await _ratings(judge, chat, States(belief, basic), mixable(basic))
    return None if mixed is None else by_the_rule(basic | mixed)


def training_turns(history: Sequence[Utterance], states: States) -> Iterator[tuple[str, str, str]]:
    """Each state's name, prompt and answer, with the true earlier states. The reply is not at hand here."""
    chat, emotion = ChatContext.of(history), by_the_rule(states.emotion or {})
    basic = {name: emotion[name] for name in BASIC}
    mixed = {name: emotion[name] for name in mixable(basic)}
    steps: list[tuple[str, States, str, Mapping[str, object]]] = [
        ("belief", States(), _text_task("belief"), {"belief": states.belief}),
        ("emotion", States(states.belief), _rating_task(BASIC), basic),
        ("emotion", States(states.belief, basic), _rating_task(list(mixed)), mixed),
        ("intent", States(states.belief, emotion), _text_task("intent"), {"intent": states.intent}),
    ]
    for name, known, instruction, answer in steps:
        if answer:
            asked = render_turn(chat.context, chat.task(known, instruction))
            yield name, asked, as_text(json.dumps(answer, ensure_ascii=False))


async def _text(judge: Judge, chat: ChatContext, known: States, name: str) -> str | None:
    def read(fields: Any) -> str:
        check_names(fields, [name])
        if len((text := read_text(fields[name], _LONGEST)).split()) > _MOST_WORDS:
            raise ValueError("too many words")
        return text

    return await judge.fill(chat.task(known, _text_task(name)), {name: text_field(_LONGEST)}, read)


async def _ratings(judge: Judge, chat: ChatContext, known: States, names: Sequence[str]) -> Ratings | None:
    def read(fields: Any) -> Ratings:
        check_names(fields, names)
        if any(type(value) is not int or value not in SCALE for value in fields.values()):
            raise ValueError("a rating is not on the scale")
        return {name: fields[name] for name in names}

    schema: dict[str, object] = {name: {"type": "integer", "enum": SCALE} for name in names}
    return await judge.fill(chat.task(known, _rating_task(names)), schema, read) if names else {}


def _text_task(name: str) -> str:
    return _TEXT.format(question=_ASKED[name], words=_MOST_WORDS, name=name)


def _rating_task(names: Sequence[str]) -> str:
    return _RATE.format(names=", ".join(names))


def _described(states: States) -> Iterator[str]:
    if states.belief:
        yield f"The supporter's belief: {states.belief}"
    if states.emotion:
        yield f"The supporter's emotions: {in_words(states.emotion)}"
    if states.emotion and len(states.emotion) > len(BASIC):
        yield f"The supporter's desire: {DESIRE}"
    if states.intent:
        yield f"The supporter's intent: {states.intent}"
