"""Writes the supporter's next reply from inferred states, or without them as a baseline."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from explore.core.errors import DataError, ExploreError, PromptTooLongError
from explore.dialogue import transcript
from explore.dialogue.annotate import JobRunner
from explore.dialogue.chats import (
    ANNOTATIONS_FILE,
    ROLES,
    SEEKER,
    SUPPORTER,
    Chats,
    Exchange,
    States,
    Utterance,
    draw_from_other_chats,
    merge_runs,
    read_chats,
    read_exchange,
    read_states,
)
from explore.dialogue.states import infer_states, render_history, render_task
from explore.models.identity import read_trained_stories
from explore.models.protocol import Model
from explore.prompts.render import GenerationRequest
from explore.settings.schema import ModelSettings, Settings
from explore.stories.json_fields import read_lines

log = logging.getLogger(__name__)

_ROLES = ROLES | {"patient": SEEKER} | dict.fromkeys(("therapist", "counsellor", "counselor"), SUPPORTER)
_NO_REPLY = "%s gets no reply. %s"
# Unless it is told how to use them, a model writes much the same with states as without.
_FROM_STATES = (
    "Write the supporter's next reply from these states, in at most 30 words. First say back to the seeker "
    "what the supporter believes they are going through, with its particulars. Then act on the intent. "
    "Give only its text."
)


@dataclass(frozen=True)
class SupportReply:
    """`states` is None in a baseline. `text` is None if there was none, or no states to write it from."""

    exchange: Exchange
    states: States | None = None
    text: str | None = None
    cut_off: bool = False

    def as_json(self) -> dict[str, object]:
        inferred = self.states.as_json() if self.states else None
        written = {"inferred_state": inferred, "reply": self.text, "cut_off": self.cut_off}
        return self.exchange.as_json() | written


def read_replies(path: Path) -> list[SupportReply]:
    replies: dict[str, SupportReply] = {}
    for line in read_lines(path):
        exchange, text, cut_off = read_exchange(line), line.find("reply"), line.find("cut_off")
        if exchange.id in replies:
            raise line.error(f"repeats the data_idx {exchange.id}; keep one")
        if "reply" not in line.value:
            raise line.error("has no 'reply'. Give a file that `explore reply` wrote")
        if exchange.reply is None:
            raise line.error("has no true reply to score against at the end of its conversation")
        said = (text.text(may_be_empty=True) or None) if text else None
        states = read_states(line.find("inferred_state"))
        replies[exchange.id] = SupportReply(exchange, states, said, bool(cut_off and cut_off.value is True))
    return list(replies.values())


def read_test_chats(path: Path, limit: int | None, layout: str | None) -> Chats:
    """Leaves out the chats whose split is train. A transcript is one chat, to be answered at its end."""
    if path.suffix.lower() in transcript.SUFFIXES:
        return {path.stem: [Exchange(f"{path.stem}_1", _read_history(path, layout), None)]}
    chats = read_chats(path / ANNOTATIONS_FILE if path.is_dir() else path, [])
    tests = ((name, chat) for name, chat in chats.items() if all(turn.split != "train" for turn in chat))
    if not (chosen := dict(islice(tests, limit))):
        raise ExploreError(f"Every chat in {path} is for training. Annotate more, or give other chats.")
    return chosen


def drop_trained_chats(chats: Chats, models: Sequence[ModelSettings]) -> Chats:
    """Replies to a chat that one of the models was trained on would be no test."""
    trained = frozenset[str]().union(*map(read_trained_stories, models))
    unseen = {name: chat for name, chat in chats.items() if trained.isdisjoint(map(Exchange.text_hash, chat))}
    if not unseen:
        cure = "Give others, or a higher --limit."
        raise ExploreError(f"The model was trained on every one of these chats. {cure}")
    if dropped := len(chats) - len(unseen):
        log.warning("Left out %d of the %d chats, which a model was trained on.", dropped, len(chats))
    return unseen


def get_annotated_states(chats: Chats, is_shuffled: bool, seed: int) -> dict[str, States]:
    """Returns the states by turn. If they are shuffled, each turn gets those of a turn in another chat."""
    annotated = [exchange for chat in chats.values() for exchange in chat if exchange.is_annotated]
    pairs = zip(annotated, draw_from_other_chats(annotated, seed) if is_shuffled else annotated, strict=True)
    if not (states := {exchange.id: source.states for exchange, source in pairs if source and source.states}):
        chats_needed = "two annotated chats or more" if is_shuffled else "annotated chats"
        raise ExploreError(f"These states need {chats_needed}. `explore annotate` makes them.")
    return states


async def write_replies(
    chats: Chats, reader: ModelSettings | None, runner: JobRunner, given: Mapping[str, States] | None = None
) -> list[SupportReply]:
    """The `reader` infers the states, unless they are `given`, and the target then writes."""
    settings = runner.settings

    async def add_states(exchange: Exchange, model: Model) -> SupportReply:
        try:
            return SupportReply(exchange, await infer_states(model, exchange, settings))
        except PromptTooLongError as error:
            log.warning(_NO_REPLY, exchange.id, error)
            return SupportReply(exchange, States())

    turns = [(name, exchange) for name, chat in chats.items() for exchange in chat]
    if reader:
        replies = await runner.map("states/model", reader, add_states, turns)
    else:
        replies = [SupportReply(turn, given.get(turn.id, States()) if given else None) for _, turn in turns]
    items = [(reply.exchange.chat, reply) for reply in replies]
    return await runner.map("reply/model", settings.target, partial(_add_text, settings), items)


async def _add_text(settings: Settings, reply: SupportReply, model: Model) -> SupportReply:
    if reply.states and reply.states.first_missing:
        return reply
    context, *chat = render_history(reply.exchange)
    instruction = _FROM_STATES if reply.states else settings.reply.baseline_instruction
    task = render_task(chat, reply.states or States(), instruction)
    try:
        [completion] = await model.generate([GenerationRequest(context, task, settings.reply.max_tokens)])
    except PromptTooLongError as error:
        log.warning(_NO_REPLY, reply.exchange.id, error)
        return reply
    text = " ".join(completion.text.split()).removeprefix("Supporter:").strip()
    text = re.sub(r'^"([^"]*)"$', r"\1", text)
    return replace(reply, text=text or None, cut_off=not completion.complete)


def _read_history(path: Path, layout: str | None) -> tuple[Utterance, ...]:
    """A speaker who is named by a role has it. Where none is the seeker, whoever speaks last is."""
    turns = [turn for part in transcript.read_scenes(path, layout) for turn in part.dialogue if turn.speaker]
    roles = {name: _ROLES.get(name, SUPPORTER) for name in (turn.speaker.casefold() for turn in turns)}
    if SEEKER not in roles.values() and (last := turns[-1].speaker.casefold()) not in _ROLES:
        roles[last] = SEEKER
    history = merge_runs(Utterance(roles[turn.speaker.casefold()], turn.line) for turn in turns)
    if history[-1].speaker != SEEKER:
        raise DataError(str(path), "", "should end with a line of the seeker's, to reply to")
    return history
