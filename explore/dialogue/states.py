"""Asks for a supporter's states in causal order. Annotation, training and inference share these prompts.

Writes a story's sketch in causal order, and measures it against a true one.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from explore.dialogue.chats import (
    BASIC,
    DESIRE,
    SCALE,
    Exchange,
    Ratings,
    States,
    Utterance,
    by_the_rule,
    in_words,
    mixable,
)
from explore.judge.verification import Judge, check_names, read_text, text_field
from explore.models.protocol import Model
from explore.prompts.render import escape_control_tokens, render_turn
from explore.questions.similarity import Similarity
from explore.settings.schema import Settings
from explore.stories.dyntom import reads_back
from explore.stories.story import LINKS, STATES, Sketch, State, Story, Track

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
            yield name, asked, escape_control_tokens(json.dumps(answer, ensure_ascii=False))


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


_CAUSES = {effect: cause.replace("&", " and ") for cause, effect in LINKS.items()}
_SKETCH_ASKS = {"belief": "believe", "emotion": "feel", "intention": "intend to do", "action": "do"}
_LONGEST_IN_SKETCH = {"sentence": 300, "short": 100, "influence": 300, "change": 300}

# One state in one scenario, by field.
Cell = dict[str, str]


class UnwrittenError(Exception):
    """Names the state that failed every attempt."""


@dataclass(frozen=True)
class Agreement:
    """One state in one scenario. `alike_elsewhere` is the share of other scenarios that it is like."""

    state: State
    nearest: float
    chance: float
    alike: bool
    alike_elsewhere: float


async def write_sketch(judge: Judge) -> Sketch:
    """Each call sees the story and every state before its own."""
    cells: dict[State, list[Cell]] = {state: [] for state in STATES}
    for number in range(1, len(judge.story.scenarios) + 1):
        for state in STATES:
            wanted = dict(_fields(judge.story.main_character, state, number))
            schema: dict[str, object] = {name: text_field(_LONGEST_IN_SKETCH[name]) for name in wanted}
            task = _task(judge.story.main_character, state, number, cells, wanted)
            if (cell := await judge.fill(task, schema, partial(_read, list(wanted)))) is None:
                raise UnwrittenError(f"the {state} in scenario {number}")
            cells[state].append(cell)

    def column(state: State, name: str) -> tuple[str, ...]:
        return tuple(cell[name] for cell in cells[state] if name in cell)

    return Sketch(
        {
            state: Track(column(state, "short"), column(state, "sentence"), column(state, "change"))
            for state in STATES
        },
        {state: column(state, "influence") for state in _CAUSES},
    )


def agreement(story: Story, true: Sketch, written: Sketch) -> Iterator[Agreement]:
    """By shared words. `nearest` is 1 if, of the true states, it is closest to its own scenario's."""
    similarity = Similarity(story.main_character)
    for state in STATES:
        truths, owns = (
            list(map(" ".join, zip(each.tracks[state].short, each.tracks[state].long, strict=True)))
            for each in (true, written)
        )
        for at, own in enumerate(owns):
            overlaps = [similarity.overlap(own, each) for each in truths]
            nearest = (overlaps[at] == max(overlaps)) / overlaps.count(max(overlaps))
            alike = [similarity.alike(own, each) for each in truths]
            yield Agreement(state, nearest, 1 / len(truths), alike[at], fmean(alike[:at] + alike[at + 1 :]))


def _fields(name: str, state: State, number: int) -> Iterator[tuple[str, str]]:
    yield "sentence", f"the {state}, in one sentence that starts with {name}"
    yield "short", "the same in two to eight words"
    if state in _CAUSES:
        yield "influence", f"one sentence on how the {_CAUSES[state]} led to it"
    if number > 1:
        yield "change", f"why it changed since scenario {number - 1}, or why it did not, in a few words"


def _task(name: str, state: State, number: int, cells: dict[State, list[Cell]], wanted: Cell) -> str:
    known = [
        f"Scenario {at}, {each}: {cells[each][at - 1]['sentence']}"
        for at in range(1, number + 1)
        for each in STATES
        if len(cells[each]) >= at
    ]
    asked = f"In scenario {number}, what does {name} {_SKETCH_ASKS[state]}? Reply in JSON, with these fields:"
    fields = (f'"{field}": {meaning}' for field, meaning in wanted.items())
    return "\n".join((*([f"{name}'s states so far:", *known, ""] if known else []), asked, *fields))


def _read(names: Sequence[str], fields: Any) -> Cell:
    check_names(fields, names)
    cell = {name: read_text(fields[name], _LONGEST_IN_SKETCH[name]) for name in names}
    if not all(reads_back(cell[name]) for name in ("short", "change") if name in cell):
        raise ValueError("holds marks that mean something in a sketch")
    return cell
