"""Support chats: read from ESConv's JSON or ToMESC's JSON Lines, and written as the latter.

ToMESC's rated emotions, the rule for mixed ones, and the string that holds them.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from explore.core.errors import DataError, skip
from explore.core.seeds import stream
from explore.stories.json_fields import Field, read_json, read_lines
from explore.system.reading import read_utf8

Ratings = dict[str, int]

SCALE = (0, 1, 2, 3)
BASIC = ("sadness", "disgust", "anger", "anticipation", "joy", "trust", "fear", "surprise")
# Each is the dyad of Plutchik's that is nearest to its name.
MIXED = {
    "hopelessness": ("sadness", "fear"),
    "remorse": ("sadness", "disgust"),
    "disappointment": ("sadness", "surprise"),
    "sentimentality": ("sadness", "trust"),
    "jealousy": ("sadness", "anger"),
    "pessimism": ("sadness", "anticipation"),
    "embarrassment": ("disgust", "fear"),
    "pride": ("anger", "joy"),
    "nervousness": ("fear", "anticipation"),
    "delight": ("joy", "surprise"),
    "gratitude": ("joy", "trust"),
    "hope": ("trust", "anticipation"),
    "guilt": ("joy", "fear"),
    "curiosity": ("surprise", "trust"),
}
EMOTIONS = (*BASIC, *MIXED)

_LEAST_TO_MIX = 2
_STRENGTHS = {1: "slight", 2: "moderate", 3: "strong"}
_ASIDE = re.compile(r"\([^()]*[^\W\d][^()]*\)")
_RATING = re.compile(
    rf"\b({'|'.join(EMOTIONS)}|sentimental)\b[\s\"'*:=(]*(-?\d{{1,9}}(?:\.\d+)?)", re.IGNORECASE
)


def mixable(basic: Mapping[str, int]) -> list[str]:
    """The mixed emotions that may be rated: those whose two parts are both at least 2."""
    return [name for name, parts in MIXED.items() if min(basic[part] for part in parts) >= _LEAST_TO_MIX]


def by_the_rule(ratings: Mapping[str, int]) -> Ratings:
    allowed = (*BASIC, *mixable(ratings))
    return {name: ratings[name] if name in allowed else 0 for name in EMOTIONS}


def write_emotion(ratings: Ratings) -> str:
    basic, mixed = (", ".join(f"{name.title()}: {ratings[name]}" for name in part) for part in (BASIC, MIXED))
    return f"[Basic] {basic} [Mixed] {mixed}"


def read_emotion(text: str) -> Ratings:
    """As rated, so the rule may be broken. A mixed emotion that the rule bars may be left out."""
    ratings: Ratings = {}
    for written, number in _RATING.findall(_ASIDE.sub("", text)):
        name = "sentimentality" if written.lower() == "sentimental" else written.lower()
        if float(number) not in SCALE or ratings.setdefault(name, int(float(number))) != float(number):
            raise ValueError(f"should rate {name} once, from 0 to 3")
    missing = [name for name in BASIC if name not in ratings]
    if missing := missing or [name for name in mixable(ratings) if name not in ratings]:
        raise ValueError(f"has no rating for {missing[0]}, as in '{missing[0].title()}: 2'")
    return {name: ratings.get(name, 0) for name in EMOTIONS}


def in_words(ratings: Mapping[str, int]) -> str:
    return ", ".join(f"{_STRENGTHS[value]} {name}" for name, value in ratings.items() if value) or "none"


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
