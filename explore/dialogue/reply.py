"""Writes the supporter's next reply from inferred states, or without them as a baseline."""

import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from explore.core.errors import DataError, ExploreError, PromptTooLongError
from explore.core.progress import together
from explore.dialogue import transcript
from explore.dialogue.annotate import ANNOTATIONS_FILE, JobRunner
from explore.dialogue.chats import (
    ROLES,
    SEEKER,
    SUPPORTER,
    Chats,
    Exchange,
    States,
    Utterance,
    from_other_chats,
    merged,
    read_chats,
    read_exchange,
    read_states,
)
from explore.dialogue.states import ChatContext, infer_states
from explore.models.identity import read_trained_stories
from explore.models.protocol import Model
from explore.prompts.render import GenerationRequest
from explore.settings.schema import ModelSettings, Settings
from explore.stories.json_fields import read_lines

log = logging.getLogger(__name__)

_ROLES = ROLES | {"patient": SEEKER} | dict.fromkeys(("therapist", "counsellor", "counselor"), SUPPORTER)
# Unless it is told how to use them, a model writes much the same with states as without.
_FROM_STATES = (
    "Write the supporter's next reply from these states, in at most 30 words. First say back to the seeker "
    "what the supporter believes they are going through, with its particulars. Then act on the intent. "
    "Give only its text."
)


@dataclass(frozen=True)
class Reply:
    """`states` is None in a baseline. `text` is None if there was none, or no states to write it from."""

    exchange: Exchange
    states: States | None = None
    text: str | None = None
    cut_off: bool = False

    def as_json(self) -> dict[str, object]:
        inferred = self.states.as_json() if self.states else None
        return {
            **self.exchange.as_json(),
            "inferred_state": inferred,
            "reply": self.text,
            "cut_off": self.cut_off,
        }


def read_replies(path: Path) -> list[Reply]:
    replies: dict[str, Reply] = {}
    for line in read_lines(path):
        exchange, text, cut_off = read_exchange(line), line.find("reply"), line.find("cut_off")
        if exchange.id in replies:
            raise line.error(f"repeats the data_idx {exchange.id}; keep one")
        if "reply" not in line.value:
            raise line.error("has no 'reply'. Give a file that `explore reply` wrote")
        if exchange.reply is None:
            raise line.error("has no true reply to score against at the end of its conversation")
        said = (text.text(may_be_empty=True) or None) if text else None
        replies[exchange.id] = Reply(
            exchange, read_states(line.find("inferred_state")), said, bool(cut_off and cut_off.value is True)
        )
    return list(replies.values())


def chats_to_answer(
    path: Path, limit: int | None, skipped: list[DataError], layout: str | None = None
) -> Chats:
    """Of annotations that have a split, only the test chats. A transcript is answered at its end."""
    if path.suffix.lower() in transcript.SUFFIXES:
        return {path.stem: [Exchange(f"{path.stem}_1", _history_in(path, layout), None)]}
    chats = read_chats(path / ANNOTATIONS_FILE if path.is_dir() else path, skipped)
    unseen = ((name, chat) for name, chat in chats.items() if all(each.split != "train" for each in chat))
    if not (found := dict(islice(unseen, limit))):
        raise ExploreError(f"Every chat in {path} is for training. Annotate more, or give other chats.")
    return found


def unseen_chats(chats: Chats, models: Sequence[ModelSettings]) -> Chats:
    """Less those that one of the models was trained on, whose replies would be no test."""
    trained = frozenset[str]().union(*map(read_trained_stories, models))
    unseen = {name: chat for name, chat in chats.items() if trained.isdisjoint(map(Exchange.text_hash, chat))}
    if not unseen:
        raise ExploreError(
            "The model was trained on every one of these chats. Give others, or a higher --limit."
        )
    if len(unseen) < len(chats):
        log.warning(
            "Left out %d of the %d chats, which a model was trained on.", len(chats) - len(unseen), len(chats)
        )
    return unseen


def _history_in(path: Path, layout: str | None) -> tuple[Utterance, ...]:
    """A speaker who is named by a role has it. Where none is the seeker, whoever speaks last is."""
    parts = transcript.transcript_parts(path, layout)
    turns = [turn for part in parts for turn in part.dialogue if turn.speaker]
    roles = {name: _ROLES.get(name, SUPPORTER) for name in (turn.speaker.casefold() for turn in turns)}
    if SEEKER not in roles.values() and (last := turns[-1].speaker.casefold()) not in _ROLES:
        roles[last] = SEEKER
    history = merged(Utterance(roles[turn.speaker.casefold()], turn.line) for turn in turns)
    if not history or history[-1].speaker != SEEKER:
        raise DataError(str(path), "", "should end with a line of the seeker's, to reply to")
    return history


def annotated_states(chats: Chats, is_shuffled: bool, seed: int) -> dict[str, States]:
    """By turn. Shuffled, each gets those of a turn in another chat."""
    exchanges = [each for chat in chats.values() for each in chat]
    annotated = [each for each in exchanges if each.states and not each.states.first_missing]
    sources = from_other_chats(annotated, seed) if is_shuffled else annotated
    pairs = zip(annotated, sources, strict=True)
    if not (found := {each.id: source.states for each, source in pairs if source and source.states}):
        chats_needed = "two annotated chats or more" if is_shuffled else "annotated chats"
        raise ExploreError(f"These states need {chats_needed}. `explore annotate` makes them.")
    return found


async def write_replies(
    chats: Chats, reader: ModelSettings | None, runner: JobRunner, given: Mapping[str, States] | None = None
) -> list[Reply]:
    """The `reader` infers the states, unless they are `given`, and the target then writes."""
    settings = runner.settings
    replies = {
        name: [Reply(each, given.get(each.id, States()) if given else None) for each in chat]
        for name, chat in chats.items()
    }
    runner.run.require_run_or_empty_folder()
    with runner.run.locked():
        if reader:
            replies = {name: [Reply(each, States()) for each in chat] for name, chat in chats.items()}
            jobs = {name: partial(_each, _with_states, each, settings) for name, each in replies.items()}
            replies = await runner.map("states/model", reader, jobs, per_model=True)
        jobs = {name: partial(_each, _with_text, each, settings) for name, each in replies.items()}
        replies = await runner.map("reply/model", settings.target, jobs, per_model=True)
    return [each for chat in replies.values() for each in chat]


async def _each(
    step: Callable[[Reply, Settings, Model], Awaitable[Reply]],
    replies: Sequence[Reply],
    settings: Settings,
    model: Model,
) -> list[Reply]:
    async def attempt(reply: Reply) -> Reply:
        try:
            return await step(reply, settings, model)
        except PromptTooLongError as error:
            log.warning("%s gets no reply. %s", reply.exchange.id, error)
            return reply

    return await together(map(attempt, replies))


async def _with_states(reply: Reply, settings: Settings, model: Model) -> Reply:
    return replace(reply, states=await infer_states(model, reply.exchange, settings))


async def _with_text(reply: Reply, settings: Settings, model: Model) -> Reply:
    if reply.states and reply.states.first_missing:
        return reply
    chat = ChatContext.of(reply.exchange.history)
    instruction = _FROM_STATES if reply.states else settings.reply.baseline_instruction
    task = chat.task(reply.states or States(), instruction)
    [completion] = await model.generate([GenerationRequest(chat.context, task, settings.reply.max_tokens)])
    text = " ".join(completion.text.split()).removeprefix("Supporter:").strip()
    text = re.sub(r'^"([^"]*)"$', r"\1", text)
    return replace(reply, text=text or None, cut_off=not completion.complete)
