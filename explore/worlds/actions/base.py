"""What can happen in a story. An action says when it is possible, what it does, and how it is told.

`apply` returns None where the action is not possible. `propose` draws one that is likely to be.

Coming and going.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from explore.worlds.tracker import Beliefs, People, Seen, Update, World

T = TypeVar("T")
Draw = Callable[[], float]


def pick(choices: Sequence[T], draw: Draw) -> T:
    return choices[int(draw() * len(choices))]


class Action(Struct, frozen=True, tag=True):
    actor: str

    def apply(self, world: World) -> World | None:
        raise NotImplementedError

    def sentence(self) -> str:
        raise NotImplementedError


class KeyAction(Action, frozen=True, kw_only=True):
    """A `watcher` takes it in unnoticed. Someone `distracted` misses it, and nobody notices that either."""

    watcher: str | None = None
    distracted: str | None = None
    # Its name in `--kinds`. A class that has none is only a base of others.
    KIND: ClassVar[str]
    NEEDS_OBJECT: ClassVar[bool] = True
    NEEDS_ROOMS: ClassVar[int] = 1
    WATCHING: ClassVar[str] = "secretly watched this from outside, and nobody noticed"

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        raise NotImplementedError

    def deed(self) -> str:
        raise NotImplementedError

    def sentence(self) -> str:
        text = self.deed()
        if self.watcher:
            text += f" {self.watcher} {self.WATCHING}."
        if self.distracted:
            text += f" {self.distracted} was distracted and missed this, but nobody noticed."
        return text

    def witnesses(self, apparent: People) -> Seen | None:
        if self.watcher is None and self.distracted is None:
            return Seen(apparent, apparent)
        if self.watcher in apparent or self.distracted == self.actor:
            return None
        if self.distracted and self.distracted not in apparent:
            return None
        return Seen(apparent.union(filter(None, [self.watcher])) - {self.distracted}, apparent)


def showing(world: World, beliefs: Beliefs, thing: str, place: str | None, seen: Seen) -> Beliefs:
    """Whoever sees an object sees its visible states too."""
    for change in world.setting.objects[thing]:
        if change.visible and (thing, change.state) in beliefs.updates:
            beliefs = beliefs.after((thing, change.state), Update(True, seen, world.steps))
    return beliefs.after((thing,), Update(place, seen, world.steps))


def looking(world: World, beliefs: Beliefs, room: str, people: People) -> Beliefs:
    """Everyone there sees what lies in the open, and misses what they expected to lie there."""
    seen = Seen(people, people)
    for thing, place in world.places.items():
        if place == room:
            beliefs = showing(world, beliefs, thing, room, seen)
        elif len(world.present) > 1 and any(update.value == room for update in beliefs.updates[thing,]):
            beliefs = beliefs.after((thing,), Update(None, seen, world.steps, only_from=room))
    return beliefs


def done(
    world: World, beliefs: Beliefs, seen: Seen, rooms: set[str], places: dict[str, str] | None = None
) -> World:
    return World(
        world.setting,
        world.present,
        beliefs,
        {**world.places, **places} if places else world.places,
        world.distrust,
        world.involved.union(seen.real, seen.apparent),
        world.used | rooms,
        world.steps + 1,
        world.exits,
    )


class Enter(Action, frozen=True):
    room: str

    def apply(self, world: World) -> World | None:
        if world.room_of(self.actor):
            return None
        people = world.present[self.room] | {self.actor}
        beliefs = looking(world, world.beliefs, self.room, people) if world.places else world.beliefs
        return replace(
            world, present={**world.present, self.room: people}, beliefs=beliefs, steps=world.steps + 1
        )

    def sentence(self) -> str:
        return f"{self.actor} entered the {self.room}."


class Leave(Action, frozen=True):
    room: str

    def apply(self, world: World) -> World | None:
        if self.actor not in (people := world.present[self.room]):
            return None
        present = {**world.present, self.room: people - {self.actor}}
        exits = ((self.actor, self.room), *world.exits)
        return replace(world, present=present, steps=world.steps + 1, exits=exits)

    def sentence(self) -> str:
        return f"{self.actor} left the {self.room}."
