"""Support chats: read from ESConv's JSON or ToMESC's JSON Lines, and written as the latter."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from explore.core.errors import DataError, skip
from explore.core.seeds import stream
from explore.dialogue.emotions import Ratings, read_emotion, write_emotion
from explore.stories.json_fields import Field, read_json, read_lines
from explore.system.files import read_utf8

SEEKER, SUPPORTER = "seeker", "supporter"
DESIRE = "To ease the seeker's distress and help them cope with their problem."
ROLES = dict.fromkeys((SEEKER, "speaker", "client", "user", "usr"), SEEKER)
ROLES |= dict.fromkeys((SUPPORTER, "listener", "assistant", "sys"), SUPPORTER)


@dataclass(frozen=True)
class Utterance:
    speaker: str
    text: str
    strategies: tuple[str, ...] = ()

    def as_json(self) -> dict[str, object]:
        named = {"strategy": next(iter(self.strategies), None), "all_strategy": self.strategies}
        return {"speaker": self.speaker, "text": self.text, **(named if self.speaker == SUPPORTER else {})}


@dataclass(frozen=True)
class States:
    """The supporter's. One that is None is missing."""

    belief: str | None = None
    emotion: Ratings | None = None
    intent: str | None = None
    desire: str = DESIRE

    @property
    def first_missing(self) -> str | None:
        return next((name for name, value in vars(self).items() if value is None), None)

    def as_json(self) -> dict[str, str | None]:
        emotion = None if self.emotion is None else write_emotion(self.emotion)
        return {"Belief": self.belief, "Emotion": emotion, "Desire": self.desire, "Intent": self.intent}


@dataclass(frozen=True)
class Exchange:
    """A chat up to one of the supporter's turns. `labels` says where its states come from."""

    id: str
    history: tuple[Utterance, ...]
    reply: Utterance | None
    states: States | None = None
    labels: str | None = None
    split: str | None = None

    @property
    def chat(self) -> str:
        """An id that does not name it would put each turn in a split of its own, so its opening does."""
        opening = "\0".join(each.text for each in self.turns[:2])
        return self.id.rpartition("_")[0] or hashlib.sha256(opening.encode()).hexdigest()[:8]

    @property
    def turns(self) -> tuple[Utterance, ...]:
        return (*self.history, self.reply) if self.reply else self.history

    def text_hash(self) -> str:
        return hashlib.sha256("\0".join(each.text for each in self.turns).encode()).hexdigest()

    def as_json(self) -> dict[str, object]:
        return {
            "data_idx": self.id,
            "conversation": [each.as_json() for each in self.turns],
            "mental_state": self.states.as_json() if self.states else None,
            "labels": self.labels,
            "split": self.split,
        }


Chats = dict[str, list[Exchange]]


def is_chats(path: Path) -> bool:
    return path.is_file() and (
        _is_lines(path) or (path.suffix.lower() == ".json" and _is_esconv(read_json(path)))
    )


def _is_lines(path: Path) -> bool:
    """ESConv's own splits are JSON Lines, though they end in .txt."""
    suffix = path.suffix.lower()
    return suffix == ".jsonl" or (suffix == ".txt" and read_utf8(path).lstrip().startswith(b'{"'))


def read_chats(path: Path, skipped: list[DataError]) -> Chats:
    """A malformed chat or line is skipped, and so is a copy of a chat."""
    chats: Chats = defaultdict(list)
    for at, field in enumerate(read_lines(path, skipped) if _is_lines(path) else _listed(read_json(path))):
        try:
            for exchange in _from_esconv(at, field) if field.find("dialog") else [read_exchange(field)]:
                if any(each.id == exchange.id for each in chats[exchange.chat]):
                    raise field.error(f"repeats the data_idx {exchange.id}; keep one")
                chats[exchange.chat].append(exchange)
        except DataError as error:
            skip(error, skipped)
    first_with_text: dict[str, str] = {}
    for name, exchanges in chats.items():
        if (first := first_with_text.setdefault(exchanges[-1].text_hash(), name)) != name:
            skip(DataError(str(path), f"chat {name}", f"is a copy of chat {first}"), skipped)
    if not chats:
        raise DataError(str(path), "", f"has no usable chat. {skipped[0] if skipped else ''}".strip())
    return {name: chats[name] for name in first_with_text.values()}


def read_exchange(line: Field) -> Exchange:
    """One of ToMESC's lines. Its conversation ends with the true reply, if there is one."""
    turns = merged(_utterance(each, "text", each) for each in line.get("conversation").elements())
    reply = turns[-1] if turns and turns[-1].speaker == SUPPORTER else None
    if not (history := turns[:-1] if reply else turns):
        raise line.get("conversation").error("needs a turn of the seeker's")
    labels, split = (found.line() if (found := line.find(name)) else None for name in ("labels", "split"))
    if split and split.casefold() not in ("train", "test"):
        raise line.get("split").error("should be train or test")
    name, states = str(line.get("data_idx").value).strip(), read_states(line.find("mental_state"))
    return Exchange(name, history, reply, states, labels, split and split.casefold())


def read_states(field: Field | None) -> States | None:
    if field is None:
        return None
    names = ("Belief", "Intent", "Desire")
    belief, intent, desire = (found.line() if (found := field.find(name)) else None for name in names)
    emotion = field.find("Emotion")
    try:
        return States(belief, read_emotion(emotion.text()) if emotion else None, intent, desire or DESIRE)
    except ValueError as error:
        raise field.get("Emotion").error(str(error)) from None


def merged(utterances: Iterable[Utterance]) -> tuple[Utterance, ...]:
    """Empty ones are dropped, and a speaker's run of them becomes one."""
    turns: list[Utterance] = []
    for each in (each for each in utterances if each.text):
        if turns and turns[-1].speaker == each.speaker:
            before = turns.pop()
            each = Utterance(each.speaker, f"{before.text} {each.text}", before.strategies + each.strategies)
        turns.append(each)
    return tuple(turns)


def _is_esconv(file: Field) -> bool:
    return isinstance(file.value, list) or (isinstance(file.value, dict) and file.find("dialog") is not None)


def _listed(file: Field) -> Sequence[Field]:
    return file.elements() if isinstance(file.value, list) else [file]


def _from_esconv(number: int, chat: Field) -> Iterator[Exchange]:
    """As in ToMESC, the supporter's first turn is left out, being mostly a greeting."""
    dialog = chat.get("dialog")
    turns = merged(
        _utterance(each, "text" if each.find("text") else "content", each.find("annotation") or each)
        for each in dialog.elements()
    )
    places = [at for at, turn in enumerate(turns) if turn.speaker == SUPPORTER]
    if len(places) < 2:
        raise dialog.error("needs two turns of the supporter's, with one of the seeker's between")
    return (Exchange(f"{number}_{count}", turns[:at], turns[at]) for count, at in enumerate(places[1:], 1))


def _utterance(turn: Field, text_key: str, notes: Field | None) -> Utterance:
    speaker = turn.get("speaker")
    if (role := ROLES.get(speaker.line().casefold())) is None:
        raise speaker.error("should be seeker or supporter, or else speaker or listener")
    found = (notes.find("all_strategy") or notes.find("strategy")) if notes and notes.value else None
    named = (each.text(may_be_empty=True) for each in (_listed(found) if found else ()))
    return Utterance(
        role, " ".join(turn.get(text_key).text(may_be_empty=True).split()), tuple(filter(None, named))
    )


def from_other_chats(exchanges: Sequence[Exchange], seed: int) -> Iterator[Exchange | None]:
    """For each, a random one of another chat, if there is any."""
    has_several = len({each.chat for each in exchanges}) > 1
    for exchange in exchanges:
        rng = stream(seed, exchange.id, "another chat")
        draws = (rng.choice(exchanges) for _ in count())
        yield next(each for each in draws if each.chat != exchange.chat) if has_several else None
