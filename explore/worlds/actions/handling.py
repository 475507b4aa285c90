"""What people do with objects."""

from typing import Self

from msgspec.structs import replace

from explore.worlds.actions.base import Draw, KeyAction, done, looking, pick, showing
from explore.worlds.tracker import Seen, Update, World


class Handling(KeyAction, frozen=True):
    def handling(self, world: World, thing: str) -> tuple[str, Seen] | None:
        """The room and the witnesses, if the actor has the object at hand and knows it."""
        room, place = world.room_of(self.actor), world.places.get(thing)
        if room is None:
            return None
        if place and (
            world.setting.room_of[place] != room or world.beliefs.value((thing,), (self.actor,)) != place
        ):
            return None
        # What happens to an object in the open is plain to see afterwards.
        if self.distracted and place == room:
            return None
        seen = self.witnesses(world.present[room])
        return (room, seen) if seen else None


class Put(Handling, frozen=True):
    KIND, NEEDS_OBJECT = "put", False
    thing: str
    container: str
    source: str | None = None

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        if (room := world.room_of(actor)) is None:
            return None
        thing = pick(tuple(world.setting.objects), draw)
        place = world.places.get(thing)
        container = pick([each for each in world.setting.rooms[room] if each != place], draw)
        return cls(actor, thing, container, None if place == room else place)

    def apply(self, world: World) -> World | None:
        if (found := self.handling(world, self.thing)) is None:
            return None
        (room, seen), place = found, world.places.get(self.thing)
        if self.container == place or self.container not in world.setting.rooms[room]:
            return None
        if self.source != (None if place == room else place) or not world.is_free_for(
            self.thing, self.container
        ):
            return None
        beliefs = showing(world, world.beliefs, self.thing, self.container, seen)
        return done(world, beliefs, seen, {room}, {self.thing: self.container})

    def deed(self) -> str:
        if self.source:
            return f"{self.actor} moved the {self.thing} from the {self.source} to the {self.container}."
        return f"{self.actor} put the {self.thing} in the {self.container}."


class Carry(Handling, frozen=True):
    """Those who stay behind see it go, but not where to."""

    KIND, NEEDS_ROOMS = "carry", 2
    thing: str
    origin: str
    room: str

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        origin = world.room_of(actor)
        if origin is None or not world.places or len(world.present) < 2:
            return None
        room = pick([each for each in world.present if each != origin], draw)
        return cls(actor, pick(tuple(world.places), draw), origin, room)

    def apply(self, world: World) -> World | None:
        found = self.handling(world, self.thing)
        if self.watcher or self.distracted or self.thing not in world.places or found is None:
            return None
        origin, behind = found
        if origin != self.origin or origin == self.room:
            return None
        people = world.present[self.room] | {self.actor}
        beliefs = showing(world, world.beliefs, self.thing, None, behind)
        moved = replace(
            world,
            present={**world.present, origin: behind.real - {self.actor}, self.room: people},
            places={**world.places, self.thing: self.room},
            exits=((self.actor, origin), *world.exits),
        )
        everyone = people | behind.real
        return done(
            moved,
            looking(moved, beliefs, self.room, people),
            Seen(everyone, everyone),
            {origin, self.room},
        )

    def deed(self) -> str:
        way = f"out of the {self.origin} and into the {self.room}"
        return f"{self.actor} carried the {self.thing} {way}, and set it down in plain sight."


class Alter(Handling, frozen=True):
    KIND = "change"
    thing: str
    verb: str
    state: str
    visible: bool
    container: str | None = None

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        if not world.places or not (
            changes := world.setting.objects[thing := pick(tuple(world.places), draw)]
        ):
            return None
        change, place = pick(changes, draw), world.places[thing]
        return cls(
            actor, thing, change.verb, change.state, change.visible, None if place in world.present else place
        )

    def apply(self, world: World) -> World | None:
        fact, place = (self.thing, self.state), world.places.get(self.thing)
        if (
            place is None
            or fact in world.beliefs.updates
            or (found := self.handling(world, self.thing)) is None
        ):
            return None
        room, seen = found
        if place != (self.container or room):
            return None
        beliefs = showing(world, world.beliefs, self.thing, place, seen)
        return done(world, beliefs.after(fact, Update(True, seen, world.steps)), seen, {room})

    def deed(self) -> str:
        trace = "The change was plain to see." if self.visible else "The change left no sign."
        if self.container:
            taking = f"{self.actor} took the {self.thing} out of the {self.container}"
            return f"{taking}, {self.verb} it and put it back. {trace}"
        return f"{self.actor} {self.verb} the {self.thing}. {trace}"
