"""What is true in a story, and what anyone believes that anyone believes, to any order.

Nothing is stored for each chain of people. Each fact keeps its updates, and each update says which chains
take it in, so a belief is the last update that reaches its chain. A new world shares them with the old.
"""

from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from explore.worlds.setting import StorySetting

# ("Ann", "Bo") is what Ann thinks that Bo believes. The empty chain is the truth.
Chain = tuple[str, ...]
People = frozenset[str]
# An object's place, as (object,); its state, as (object, state); or a topic, as ("", topic).
Fact = tuple[str, ...]
# A place is a container, or a room for an object that lies in the open. None is not known.
Value = str | bool | None


class Audience(Protocol):
    def reaches(self, chain: Chain) -> bool: ...


class Seen(Struct, frozen=True):
    """The `real` witnesses learn it, and take it to be common knowledge among the `apparent` ones."""

    real: People
    apparent: People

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


class Beliefs(Struct, frozen=True):
    updates: Mapping[Fact, tuple[Update, ...]] = {}

    def after(self, fact: Fact, update: Update) -> "Beliefs":
        return Beliefs({**self.updates, fact: (*self.updates.get(fact, ()), update)})

    def source(self, fact: Fact, chain: Chain = ()) -> Update | None:
        """The update that the chain's belief comes from."""
        found = None
        for update in self.updates.get(fact, ()):
            if update.audience.reaches(chain) and (
                update.only_from is None or (found and found.value == update.only_from)
            ):
                found = update
        return found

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

    @classmethod
    def empty(cls, setting: StorySetting) -> "World":
        return cls(setting, dict.fromkeys(setting.rooms, frozenset()))

    def has_left_later(self, person: str, other: str, room: str) -> bool:
        """Or is still there. Someone who was never there counts as having left first."""
        if person in self.present[room] or other in self.present[room]:
            return other not in self.present[room]
        return (
            next((who for who, where in self.exits if where == room and who in (person, other)), None)
            == person
        )

    def is_free_for(self, thing: str, container: str) -> bool:
        """Objects never share a container, even in talk, since opening it for one would show the other."""
        others = (self.beliefs.updates[each,] for each in self.places if each != thing)
        return not any(update.value == container for updates in others for update in updates)

    def room_of(self, person: str) -> str | None:
        for room, people in self.present.items():
            if person in people:
                return room
        return None
