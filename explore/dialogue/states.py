"""Asks a model for mental states in causal order: a supporter's in a chat, or a story's whole sketch.

Training on chats uses the same prompts.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.dialogue.chats import (
    ANNOTATIONS_FILE,
    BASIC,
    DESIRE,
    EMOTIONS,
    SCALE,
    Exchange,
    States,
    find_mixable,
    read_chats,
)
from explore.judge.verification import Judge, check_names, read_text, text_field
from explore.models.protocol import Model
from explore.prompts.render import escape_control_tokens, render_turn
from explore.questions.similarity import Similarity
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.dyntom import reads_back
from explore.stories.story import LINKS, STATES, Sketch, State, Story, Track
from explore.train.dataset import TrainingData
from explore.train.rows import Conversation
from explore.train.stage import fine_tune

_MOST_WORDS, _LONGEST = 40, 360
_ASKED = {
    "belief": "What does the supporter now believe about the seeker's situation and feelings?",
    "intent": "What does the supporter intend to achieve with the next reply?",
}
_STRENGTHS = {1: "slight", 2: "moderate", 3: "strong"}
_TEXT = "{question} Answer in at most {words} words, as JSON with the one field {name}."
_RATE = "Rate how strongly the supporter feels each of these, from 0 (not at all) to 3, as JSON: {names}."
_HINDSIGHT = """The supporter goes on to reply{strategy}: {text}
Describe their mind just before that. Do not repeat the reply."""

_CAUSES = {effect: cause.replace("&", " and ") for cause, effect in LINKS.items()}
_SKETCH_ASKS = {"belief": "believe", "emotion": "feel", "intention": "intend to do", "action": "do"}
_LONGEST_IN_SKETCH = {"sentence": 300, "short": 100, "influence": 300, "change": 300}


@dataclass(frozen=True)
class Agreement:
    """One state in one scenario. `alike_elsewhere` is the share of other scenarios that it is like."""

    state: State
    nearest: float
    chance: float
    alike: bool
    alike_elsewhere: float


async def infer_states(
    model: Model, exchange: Exchange, settings: Settings, hindsight: bool = False
) -> States:
    """It stops at a state that fails every attempt. Only `hindsight` uses the true reply and given states."""
    context, *chat = render_history(exchange)
    given = (exchange.states if hindsight else None) or States()
    if hindsight and (reply := exchange.reply):
        strategy = f" ({', '.join(dict.fromkeys(reply.strategies))})" if reply.strategies else ""
        chat.append(_HINDSIGHT.format(strategy=strategy, text=reply.text))
    judge = Judge(model, Story.of_text(exchange.id, context), settings.judge, settings.seed)

    async def ask(known: States, *names: str) -> dict[str, Any]:
        field = text_field(_LONGEST) if names[0] in _ASKED else {"type": "integer", "enum": SCALE}
        task = _render_question(chat, known, names)
        return await judge.fill(task, dict.fromkeys(names, field), partial(_read_answer, names)) or {}

    belief = given.belief or (await ask(States(), "belief")).get("belief")
    emotion = given.emotion if belief else None
    if belief and not emotion and (basic := await ask(States(belief), *BASIC)):
        mixable = find_mixable(basic)
        mixed = await ask(States(belief, basic), *mixable) if mixable else {}
        if mixed or not mixable:
            emotion = dict.fromkeys(EMOTIONS, 0) | basic | mixed
    intent = (
        (given.intent or (await ask(States(belief, emotion), "intent")).get("intent")) if emotion else None
    )
    return States(belief, emotion, intent, given.desire)


async def train_states(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    """Fine-tunes a model to infer a supporter's states from a chat's history."""
    if not (file := run.path / ANNOTATIONS_FILE).exists():
        cure = "To train on sketches, `explore search` them first."
        raise ExploreError(f"{run.path} has no annotated chats. {cure}")
    chats = [chat for chat in read_chats(file, []).values() if all(turn.split == "train" for turn in chat)]
    rows = [row for chat in chats[: settings.limit] for turn in chat for row in make_conversations(turn)]
    if not (rows := [row for row in rows if settings.train.state in (None, row.source)]):
        raise ExploreError(f"{file} has no annotated turn in the split 'train'. Annotate more chats.")
    data = TrainingData(conversations=rows)
    await fine_tune(run, data, settings.replace_in("train", rows="stock"), progress, afresh)


def make_conversations(exchange: Exchange) -> Iterator[Conversation]:
    """Yields what `infer_states` asks without hindsight, with the true earlier states and the true answer."""
    if not ((states := exchange.states) and states.emotion and exchange.is_annotated):
        return
    context, *chat = render_history(exchange)
    basic = {name: states.emotion[name] for name in BASIC}
    mixed = {name: states.emotion[name] for name in find_mixable(basic)}
    emotion = dict.fromkeys(EMOTIONS, 0) | basic | mixed
    steps: list[tuple[str, States, Mapping[str, object]]] = [
        ("belief", States(), {"belief": states.belief}),
        ("emotion", States(states.belief), basic),
        ("emotion", States(states.belief, basic), mixed),
        ("intent", States(states.belief, emotion), {"intent": states.intent}),
    ]
    for state, known, fields in steps:
        if fields:
            asked = render_turn(context, _render_question(chat, known, list(fields)))
            answer = escape_control_tokens(json.dumps(fields, ensure_ascii=False))
            yield Conversation(exchange.chat, exchange.text_hash(), exchange.id, state, ((asked, answer),))


def render_history(exchange: Exchange) -> list[str]:
    """The first turn serves as a prompt's context, so that a chat's exchanges share a batch and a server."""
    return [f"{turn.speaker.title()}: {turn.text}" for turn in exchange.history]


def render_task(chat: Sequence[str], known: States, instruction: str) -> str:
    """`chat` has the turns that follow the context."""
    states = [f"belief: {known.belief}"] if known.belief else []
    if known.emotion:
        felt = (f"{_STRENGTHS[rating]} {name}" for name, rating in known.emotion.items() if rating)
        states.append(f"emotions: {', '.join(felt) or 'none'}")
        if len(known.emotion) > len(BASIC):
            states.append(f"desire: {DESIRE}")
    if known.intent:
        states.append(f"intent: {known.intent}")
    described = "\n".join(f"The supporter's {state}" for state in states)
    return "\n\n".join(filter(None, (*chat, described, instruction)))


def _render_question(chat: Sequence[str], known: States, names: Sequence[str]) -> str:
    """`names` is one state that is put in words, or else emotions to rate."""
    if question := _ASKED.get(names[0]):
        return render_task(chat, known, _TEXT.format(question=question, words=_MOST_WORDS, name=names[0]))
    return render_task(chat, known, _RATE.format(names=", ".join(names)))


def _read_answer(names: Sequence[str], fields: Any) -> dict[str, Any]:
    check_names(fields, names)
    if names[0] in _ASKED:
        if len((text := read_text(fields[names[0]], _LONGEST)).split()) > _MOST_WORDS:
            raise ValueError("too many words")
        return {names[0]: text}
    if any(type(rating) is not int or rating not in SCALE for rating in fields.values()):
        raise ValueError("a rating is not on the scale")
    return {name: fields[name] for name in names}


async def write_sketch(judge: Judge, example: Sketch | None = None) -> Sketch | str:
    """Each call sees the story and all earlier states. A text names the state that failed every attempt.

    Another story's sketch, as an `example`, sets the style of the texts that become options.
    """
    name, known = judge.story.main_character, list[str]()
    columns: dict[tuple[State, str], tuple[str, ...]] = defaultdict(tuple)
    for number, state in product(range(1, len(judge.story.scenarios) + 1), STATES):
        wanted = dict(_describe_fields(name, state, number))
        task = [f"{name}'s states so far:", *known, ""] if known else []
        question = f"In scenario {number}, what does {name} {_SKETCH_ASKS[state]}?"
        task.append(f"{question} Reply in JSON, with these fields:")
        styles = _show_styles(example, state, number) if example else {}
        task += (f'"{field}": {meaning}{styles.get(field, "")}' for field, meaning in wanted.items())
        schema: dict[str, object] = {field: text_field(_LONGEST_IN_SKETCH[field]) for field in wanted}
        if (cell := await judge.fill("\n".join(task), schema, partial(_read_cell, list(wanted)))) is None:
            return f"the {state} in scenario {number}"
        known.append(f"Scenario {number}, {state}: {cell['sentence']}")
        for field, text in cell.items():
            columns[state, field] += (text,)
    tracks = {
        state: Track(columns[state, "short"], columns[state, "sentence"], columns[state, "change"])
        for state in STATES
    }
    return Sketch(tracks, {state: columns[state, "influence"] for state in _CAUSES})


def measure_agreement(story: Story, true: Sketch, written: Sketch) -> Iterator[Agreement]:
    """It counts shared words. `nearest` is 1 if the closest true state is that of the same scenario."""
    similarity = Similarity(story.main_character)
    for state in STATES:
        truths, owns = (
            list(map(" ".join, zip(track.short, track.long, strict=True)))
            for track in (true.tracks[state], written.tracks[state])
        )
        for at, own in enumerate(owns):
            overlaps = [similarity.overlap(own, truth) for truth in truths]
            nearest = (overlaps[at] == max(overlaps)) / overlaps.count(max(overlaps))
            alike = [similarity.alike(own, truth) for truth in truths]
            yield Agreement(state, nearest, 1 / len(truths), alike[at], fmean(alike[:at] + alike[at + 1 :]))


def _describe_fields(name: str, state: State, number: int) -> Iterator[tuple[str, str]]:
    yield "sentence", f"the {state}, in one sentence that starts with {name}"
    yield "short", "the same in two to eight words"
    if state in _CAUSES:
        yield "influence", f"one sentence on how the {_CAUSES[state]} led to it"
    if number > 1:
        yield "change", f"why it changed since scenario {number - 1}, or why it did not, in a few words"


def _show_styles(example: Sketch, state: State, number: int) -> dict[str, str]:
    track, influences = example.tracks[state], example.influences.get(state, ())
    columns = {"short": track.short, "influence": influences, "change": ("", *track.reasons)}
    picked = {field: texts[:number][-1] for field, texts in columns.items() if texts}
    return {field: f'. Another story has "{text}"' for field, text in picked.items()}


def _read_cell(names: Sequence[str], fields: Any) -> dict[str, str]:
    check_names(fields, names)
    cell = {name: read_text(fields[name], _LONGEST_IN_SKETCH[name]) for name in names}
    if not all(reads_back(cell[name]) for name in ("short", "change") if name in cell):
        raise ValueError("holds marks that mean something in a sketch")
    return cell
