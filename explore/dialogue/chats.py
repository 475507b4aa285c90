"""Support chats and their rated emotions, read from ESConv's JSON or ToMESC's JSON Lines."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, groupby
from pathlib import Path

from explore.core.errors import DataError, skip
from explore.core.seeds import stream
from explore.stories.json_fields import Field, read_json, read_lines
from explore.system.reading import read_utf8

Ratings = dict[str, int]

ANNOTATIONS_FILE = "annotations.jsonl"
SEEKER, SUPPORTER = "seeker", "supporter"
DESIRE = "To ease the seeker's distress and help them cope with their problem."
ROLES = dict.fromkeys((SEEKER, "speaker", "client", "user", "usr"), SEEKER)
ROLES |= dict.fromkeys((SUPPORTER, "listener", "assistant", "sys"), SUPPORTER)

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
_ASIDE = re.compile(r"\([^()]*[^\W\d][^()]*\)")
_RATING = re.compile(
    rf"\b({'|'.join(EMOTIONS)}|sentimental)\b[\s\"'*:=(]*(-?\d{{1,9}}(?:\.\d+)?)", re.IGNORECASE
)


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
    """The supporter's mental states. A state that is None is missing."""

    belief: str | None = None
    emotion: Ratings | None = None
    intent: str | None = None
    desire: str = DESIRE

    @property
    def first_missing(self) -> str | None:
        return next((name for name, value in vars(self).items() if value is None), None)

    def as_json(self) -> dict[str, str | None]:
        emotion = None
        if self.emotion is not None:
            rated = [f"{name.title()}: {self.emotion[name]}" for name in EMOTIONS]
            emotion = f"[Basic] {', '.join(rated[: len(BASIC)])} [Mixed] {', '.join(rated[len(BASIC) :])}"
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
        """Where the id names no chat, the opening does. Otherwise each turn would get a split of its own."""
        opening = "\0".join(turn.text for turn in self.turns[:2])
        return self.id.rpartition("_")[0] or hashlib.sha256(opening.encode()).hexdigest()[:8]

    @property
    def turns(self) -> tuple[Utterance, ...]:
        return (*self.history, self.reply) if self.reply else self.history

    @property
    def is_annotated(self) -> bool:
        return self.states is not None and not self.states.first_missing

    def text_hash(self) -> str:
        return hashlib.sha256("\0".join(turn.text for turn in self.turns).encode()).hexdigest()

    def as_json(self) -> dict[str, object]:
        return {
            "data_idx": self.id,
            "conversation": [turn.as_json() for turn in self.turns],
            "mental_state": self.states.as_json() if self.states else None,
            "labels": self.labels,
            "split": self.split,
        }


Chats = dict[str, list[Exchange]]


def is_chats(path: Path) -> bool:
    if path.is_file() and path.suffix.lower() == ".json":
        file = read_json(path)
        return isinstance(file.value, list) or (isinstance(file.value, dict) and bool(file.find("dialog")))
    return path.is_file() and _is_lines(path)


def read_chats(path: Path, skipped: list[DataError]) -> Chats:
    """A malformed chat or line is skipped, and so is a copy of a chat."""
    chats: Chats = defaultdict(list)
    for at, field in enumerate(read_lines(path, skipped) if _is_lines(path) else _as_list(read_json(path))):
        try:
            for exchange in _read_esconv(at, field) if field.find("dialog") else [read_exchange(field)]:
                if any(earlier.id == exchange.id for earlier in chats[exchange.chat]):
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
    """Reads one of ToMESC's lines. Its conversation ends with the true reply, if there is one."""
    turns = merge_runs(_read_utterance(turn, "text", turn) for turn in line.get("conversation").elements())
    reply = turns[-1] if turns and turns[-1].speaker == SUPPORTER else None
    if not (history := turns[:-1] if reply else turns):
        raise line.get("conversation").error("needs a turn of the seeker's")
    labels, split = (field.line() if field else None for field in map(line.find, ("labels", "split")))
    if split and split.casefold() not in ("train", "test"):
        raise line.get("split").error("should be train or test")
    name, states = str(line.get("data_idx").value).strip(), read_states(line.find("mental_state"))
    return Exchange(name, history, reply, states, labels, split and split.casefold())


def read_states(field: Field | None) -> States | None:
    if field is None:
        return None
    *texts, emotion = map(field.find, ("Belief", "Intent", "Desire", "Emotion"))
    belief, intent, desire = (text.line() if text else None for text in texts)
    try:
        return States(belief, read_emotion(emotion.text()) if emotion else None, intent, desire or DESIRE)
    except ValueError as error:
        raise field.get("Emotion").error(str(error)) from None


def read_emotion(text: str) -> Ratings:
    """The ratings may break the rule of `find_mixable`. A mixed emotion that it bars may be left out."""
    ratings: Ratings = {}
    for written, number in _RATING.findall(_ASIDE.sub("", text)):
        name = "sentimentality" if written.lower() == "sentimental" else written.lower()
        if float(number) not in SCALE or ratings.setdefault(name, int(float(number))) != float(number):
            raise ValueError(f"should rate {name} once, from 0 to 3")
    missing = [name for name in BASIC if name not in ratings]
    if missing := missing or [name for name in find_mixable(ratings) if name not in ratings]:
        raise ValueError(f"has no rating for {missing[0]}, as in '{missing[0].title()}: 2'")
    return {name: ratings.get(name, 0) for name in EMOTIONS}


def find_mixable(basic: Mapping[str, int]) -> list[str]:
    """A mixed emotion may be rated only if both its parts are at least 2."""
    return [name for name, parts in MIXED.items() if min(basic[part] for part in parts) >= _LEAST_TO_MIX]


def merge_runs(utterances: Iterable[Utterance]) -> tuple[Utterance, ...]:
    """Joins each speaker's run of utterances into one, and drops empty ones."""
    turns = []
    for speaker, run in groupby((said for said in utterances if said.text), lambda said: said.speaker):
        texts, strategies = zip(*((said.text, said.strategies) for said in run), strict=True)
        turns.append(Utterance(speaker, " ".join(texts), tuple(chain(*strategies))))
    return tuple(turns)


def draw_from_other_chats(exchanges: Sequence[Exchange], seed: int) -> Iterator[Exchange | None]:
    """Yields, for each exchange, a random one of another chat, or None if there is only one chat."""
    has_several = len({exchange.chat for exchange in exchanges}) > 1
    for exchange in exchanges:
        rng = stream(seed, exchange.id, "another chat")
        draws = (rng.choice(exchanges) for _ in count())
        yield next(other for other in draws if other.chat != exchange.chat) if has_several else None


def _is_lines(path: Path) -> bool:
    """ESConv's own splits are JSON Lines, though they end in .txt."""
    suffix = path.suffix.lower()
    return suffix == ".jsonl" or (suffix == ".txt" and read_utf8(path).lstrip().startswith(b'{"'))


def _as_list(field: Field) -> Sequence[Field]:
    return field.elements() if isinstance(field.value, list) else [field]


def _read_esconv(number: int, chat: Field) -> Iterator[Exchange]:
    """As in ToMESC, the supporter's first turn is left out, being mostly a greeting."""
    dialog = chat.get("dialog")
    turns = merge_runs(
        _read_utterance(turn, "text" if turn.find("text") else "content", turn.find("annotation") or turn)
        for turn in dialog.elements()
    )
    places = [at for at, turn in enumerate(turns) if turn.speaker == SUPPORTER]
    if len(places) < 2:
        raise dialog.error("needs two turns of the supporter's, with one of the seeker's between")
    return (Exchange(f"{number}_{count}", turns[:at], turns[at]) for count, at in enumerate(places[1:], 1))


def _read_utterance(turn: Field, text_key: str, notes: Field) -> Utterance:
    speaker = turn.get("speaker")
    if (role := ROLES.get(speaker.line().casefold())) is None:
        raise speaker.error("should be seeker or supporter, or else speaker or listener")
    named = (notes.find("all_strategy") or notes.find("strategy")) if notes.value else None
    strategies = (strategy.text(may_be_empty=True) for strategy in (_as_list(named) if named else ()))
    text = " ".join(turn.get(text_key).text(may_be_empty=True).split())
    return Utterance(role, text, tuple(filter(None, strategies)))
