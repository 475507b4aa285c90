"""What a story is made of, what is true in it, and what anyone believes that anyone believes, to any order.

Nothing is stored for each chain of people. Each fact keeps its updates, and each update says which chains
take it in, so a belief is the last update that reaches its chain. A new world shares them with the old.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from explore.questions.similarity import plain
from explore.stories.json_fields import Field, plain_key, read_json
from explore.system.reading import read_yaml

BUNDLED = Path(__file__).with_name("settings.yaml")
_KEYS = ("people", "rooms", "objects", "topics")
LONGEST_NAME = 80

# ("Ann", "Bo") is what Ann thinks that Bo believes. The empty chain is the truth.
Chain = tuple[str, ...]
People = frozenset[str]
# An object's place, as (object,); its state, as (object, state); or a topic, as ("", topic).
Fact = tuple[str, ...]
# A place is a container, or a room for an object that lies in the open. None is not known.
Value = str | bool | None


@dataclass(frozen=True)
class Change:
    """Someone can `verb` an object, in the past tense, and then it is `state`."""

    verb: str
    state: str
    visible: bool


@dataclass(frozen=True)
class StorySetting:
    """`rooms` gives each room's opaque containers, and `objects` each object's possible changes."""

    people: tuple[str, ...]
    rooms: dict[str, tuple[str, ...]]
    objects: dict[str, tuple[Change, ...]]
    topics: tuple[str, ...]

    @cached_property
    def room_of(self) -> dict[str, str]:
        """The room of each container. A room is its own room."""
        return {place: room for room, containers in self.rooms.items() for place in (room, *containers)}

    def as_json(self) -> dict[str, object]:
        return asdict(self)


class Audience(Protocol):
    def reaches(self, chain: Chain) -> bool: ...


class Seen(Struct, frozen=True):
    """The `real` witnesses learn it, and take it to be common knowledge among the `apparent` ones."""

    real: People
    apparent: People

    @property
    def everyone(self) -> People:
        return self.real | self.apparent

    def reaches(self, chain: Chain) -> bool:
        return not chain or (chain[0] in self.real and self.apparent.issuperset(chain[1:]))


class Heard(Struct, frozen=True):
    """A claim changes neither the truth nor its speaker's belief. Who is `trusting` is common knowledge.

    A trusting hearer believes it, and thinks that the speaker does.
    """

    hearers: Seen
    speaker: str
    trusting: People

    def reaches(self, chain: Chain) -> bool:
        believer = chain[-2:-1] if chain[-1:] == (self.speaker,) else chain[-1:]
        return bool(believer) and believer[0] in self.trusting and self.hearers.reaches(chain)


class Update(Struct, frozen=True):
    """`step` is the action's index. With `only_from`, it changes only those who held that value."""

    value: Value
    audience: Audience
    step: int
    only_from: Value = None

    def find_first_to_miss(self, chain: Chain) -> int | None:
        """Returns the index of the first in the chain who neither saw nor heard it."""
        seen = self.audience.hearers if isinstance(self.audience, Heard) else self.audience
        return next((at for at in range(len(chain)) if not seen.reaches(chain[: at + 1])), None)


class Beliefs(Struct, frozen=True):
    updates: Mapping[Fact, tuple[Update, ...]] = {}

    def after(self, fact: Fact, update: Update) -> "Beliefs":
        return Beliefs({**self.updates, fact: (*self.updates.get(fact, ()), update)})

    def source(self, fact: Fact, chain: Chain = ()) -> Update | None:
        """Returns the update that the chain's belief comes from."""
        latest = None
        for update in self.updates.get(fact, ()):
            applies = update.only_from is None or (latest and latest.value == update.only_from)
            if applies and update.audience.reaches(chain):
                latest = update
        return latest

    def value(self, fact: Fact, chain: Chain = ()) -> Value:
        source = self.source(fact, chain)
        return source.value if source else None


class World(Struct, frozen=True):
    """`present` has each room's people, and `places` each object's true place.

    `distrust` holds (listener, speaker) pairs. `involved` and `used` are key actions' people and rooms.
    `exits` has each (person, room) that was left, the latest first.
    """

    setting: StorySetting
    present: Mapping[str, People]
    beliefs: Beliefs = Beliefs()
    places: Mapping[str, str] = {}
    distrust: frozenset[tuple[str, str]] = frozenset()
    involved: People = frozenset()
    used: frozenset[str] = frozenset()
    steps: int = 0
    exits: tuple[tuple[str, str], ...] = ()

    def after(self, fact: Fact, value: Value, audience: Audience, only_from: Value = None) -> "World":
        return replace(self, beliefs=self.beliefs.after(fact, Update(value, audience, self.steps, only_from)))

    def with_place(self, thing: str, place: str) -> "World":
        return replace(self, places={**self.places, thing: place})

    def has_left_later(self, person: str, other: str, room: str) -> bool:
        """Someone who is still there counts as leaving last, and someone who was never there as first."""
        if person in self.present[room] or other in self.present[room]:
            return other not in self.present[room]
        leavers = (who for who, where in self.exits if where == room and who in (person, other))
        return next(leavers, None) == person

    def is_free(self, container: str, thing: str) -> bool:
        """Objects never share a container, even in talk, since opening it for one would show the other."""
        others = (self.beliefs.updates[other,] for other in self.places if other != thing)
        return not any(update.value == container for updates in others for update in updates)

    def room_of(self, person: str) -> str | None:
        for room, people in self.present.items():
            if person in people:
                return room
        return None


def read_settings(path: Path) -> list[StorySetting]:
    is_json = path.suffix.lower() == ".json"
    listed = (read_json(path) if is_json else Field(read_yaml(path, as_text=True), str(path))).get("settings")
    if not (settings := list(map(read_setting, listed.elements()))):
        raise listed.error("is empty")
    return settings


def read_setting(field: Field) -> StorySetting:
    for key, value in field.entries():
        if plain_key(key) not in _KEYS:
            raise value.error(f"is unknown; a setting has {', '.join(_KEYS)}")
    rooms = [(_read_key(key, value), _read_names(value, 2)) for key, value in field.get("rooms").entries()]
    objects = [(_read_key(key, value), _read_changes(value)) for key, value in field.get("objects").entries()]
    if not rooms or not objects:
        raise field.error("needs at least one room and one object")
    people = _read_names(field.get("people"), 2, keep_article=True)
    topics = _read_names(listed, 0, keep_article=True) if (listed := field.find("topics")) else ()
    places = [place for room, containers in rooms for place in (room, *containers)]
    _refuse_repeats(field, [*people, *places, *(name for name, _ in objects), *topics])
    return StorySetting(people, dict(rooms), dict(objects), topics)


def _read_changes(field: Field) -> tuple[Change, ...]:
    changes = []
    for change in field.elements() if field.value else ():
        visible = str(change.get("visible").value).strip().casefold()
        if visible not in ("true", "false", "yes", "no"):
            raise change.get("visible").error("should be true or false")
        verb, state = _read_name(change.get("verb")), _read_name(change.get("state"))
        changes.append(Change(verb, state, visible in ("true", "yes")))
    _refuse_repeats(field, [change.state for change in changes])
    return tuple(changes)


def _read_names(field: Field, fewest: int, keep_article: bool = False) -> tuple[str, ...]:
    if len(elements := field.elements()) < fewest:
        raise field.error(f"needs at least {fewest} names")
    return tuple(_read_name(element, keep_article) for element in elements)


def _read_key(key: str, value: Field) -> str:
    return _read_name(replace(value, value=key))


def _read_name(field: Field, keep_article: bool = False) -> str:
    """Sentences put "the" before rooms, containers and objects themselves."""
    if len(name := field.line()) > LONGEST_NAME:
        raise field.error(f"is longer than {LONGEST_NAME} characters")
    article, _, rest = name.partition(" ")
    return rest if rest and not keep_article and article.casefold() in ("the", "a", "an") else name


def _refuse_repeats(field: Field, names: Sequence[str]) -> None:
    counts = Counter([*map(plain, names), "yes", "no"])
    if twice := next((name for name in names if counts[plain(name)] > 1), None):
        raise field.error(f"names '{twice}' twice, so a question about it could have two answers; rename one")
