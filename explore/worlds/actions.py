"""What can happen in a story. An action says when it is possible, what it does, and how it is told."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from explore.worlds.tracker import Heard, People, Seen, World

T = TypeVar("T")
Draw = Callable[[], float]

# Users ask for these by name. Every class with a `KIND` adds itself.
KEY_ACTIONS: dict[str, type["KeyAction"]] = {}


class Action(Struct, frozen=True, tag=True):
    actor: str

    def apply(self, world: World) -> World | None:
        """Returns the world after the action, or None if the action is not possible."""
        raise NotImplementedError

    def sentence(self) -> str:
        raise NotImplementedError


class Enter(Action, frozen=True):
    room: str

    def apply(self, world: World) -> World | None:
        return None if world.room_of(self.actor) else _enter_room(world, self.actor, self.room)

    def sentence(self) -> str:
        return f"{self.actor} entered the {self.room}."


class Leave(Action, frozen=True):
    room: str

    def apply(self, world: World) -> World | None:
        return _leave_room(world, self.actor, self.room) if self.actor in world.present[self.room] else None

    def sentence(self) -> str:
        return f"{self.actor} left the {self.room}."


class Distrust(Action, frozen=True):
    speaker: str

    def apply(self, world: World) -> World | None:
        pair = (self.actor, self.speaker)
        if self.actor == self.speaker or pair in world.distrust:
            return None
        return replace(world, distrust=world.distrust | {pair})

    def sentence(self) -> str:
        return f"{self.actor} stopped trusting {self.speaker}, and everyone knew it."


class KeyAction(Action, frozen=True, kw_only=True):
    """A `watcher` takes it in unnoticed. Someone `distracted` misses it, and nobody notices that either."""

    watcher: str | None = None
    distracted: str | None = None
    # Its name in `--kinds`. A class that has none is only a base of others.
    KIND: ClassVar[str]
    NEEDS_OBJECT: ClassVar[bool] = True
    NEEDS_ROOMS: ClassVar[int] = 1
    WATCHING: ClassVar[str] = "secretly watched this from outside, and nobody noticed"

    def __init_subclass__(cls) -> None:
        if "KIND" in vars(cls):
            KEY_ACTIONS[cls.KIND] = cls

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        """Draws an action that is likely to be possible."""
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


class Handling(KeyAction, frozen=True):
    """The actor does something to an object, and so must have it at hand and know where it is."""

    thing: str

    def apply(self, world: World) -> World | None:
        room, place = world.room_of(self.actor), world.places.get(self.thing)
        if room is None or (place and world.setting.room_of[place] != room):
            return None
        if place and world.beliefs.value((self.thing,), (self.actor,)) != place:
            return None
        # What happens to an object in the open is plain to see afterwards.
        if self.distracted and place == room:
            return None
        seen = self.witnesses(world.present[room])
        return self.handle(_involve(world, seen.everyone, room), room, place, seen) if seen else None

    def handle(self, world: World, room: str, place: str | None, seen: Seen) -> World | None:
        raise NotImplementedError


class Put(Handling, frozen=True):
    KIND, NEEDS_OBJECT = "put", False
    container: str
    source: str | None = None

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        if (room := world.room_of(actor)) is None:
            return None
        thing = pick(tuple(world.setting.objects), draw)
        place = world.places.get(thing)
        container = _pick_other(world.setting.rooms[room], place, draw)
        return cls(actor, thing, container, None if place == room else place)

    def handle(self, world: World, room: str, place: str | None, seen: Seen) -> World | None:
        if self.container == place or self.source != (None if place == room else place):
            return None
        if self.container not in world.setting.rooms[room] or not world.is_free(self.container, self.thing):
            return None
        return _show_object(world.with_place(self.thing, self.container), self.thing, self.container, seen)

    def deed(self) -> str:
        if self.source:
            return f"{self.actor} moved the {self.thing} from the {self.source} to the {self.container}."
        return f"{self.actor} put the {self.thing} in the {self.container}."


class Carry(Handling, frozen=True):
    """Those who stay behind see the object go, but not where to."""

    KIND, NEEDS_ROOMS = "carry", 2
    origin: str
    room: str

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        origin = world.room_of(actor)
        if origin is None or not world.places or len(world.present) < 2:
            return None
        room = _pick_other(world.present, origin, draw)
        return cls(actor, pick(tuple(world.places), draw), origin, room)

    def handle(self, world: World, room: str, place: str | None, seen: Seen) -> World | None:
        if self.watcher or self.distracted or place is None or room != self.origin or room == self.room:
            return None
        world = _leave_room(_show_object(world, self.thing, None, seen), self.actor, self.origin)
        world = _enter_room(world.with_place(self.thing, self.room), self.actor, self.room)
        return _involve(world, world.present[self.room], self.room)

    def deed(self) -> str:
        way = f"out of the {self.origin} and into the {self.room}"
        return f"{self.actor} carried the {self.thing} {way}, and set it down in plain sight."


class Alter(Handling, frozen=True):
    KIND = "change"
    verb: str
    state: str
    visible: bool
    container: str | None = None

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        thing = pick(tuple(world.places), draw) if world.places else None
        if thing is None or not world.setting.objects[thing]:
            return None
        change, place = pick(world.setting.objects[thing], draw), world.places[thing]
        container = None if place in world.present else place
        return cls(actor, thing, change.verb, change.state, change.visible, container)

    def handle(self, world: World, room: str, place: str | None, seen: Seen) -> World | None:
        fact = (self.thing, self.state)
        if fact in world.beliefs.updates or place != (self.container or room):
            return None
        return _show_object(world, self.thing, place, seen).after(fact, True, seen)

    def deed(self) -> str:
        trace = "The change was plain to see." if self.visible else "The change left no sign."
        if self.container:
            taking = f"{self.actor} took the {self.thing} out of the {self.container}"
            return f"{taking}, {self.verb} it and put it back. {trace}"
        return f"{self.actor} {self.verb} the {self.thing}. {trace}"


class Talk(KeyAction, frozen=True):
    """The actor speaks to one `listener`, who may be anywhere, or else to everyone in the `room`."""

    listener: str | None
    room: str | None
    WATCHING: ClassVar[str] = "secretly overheard this, and nobody noticed"

    def apply(self, world: World) -> World | None:
        in_private = frozenset((self.actor, self.listener or self.actor))
        people = world.present[self.room] if self.room else in_private
        seen = self.witnesses(people) if self.actor in people and len(people) > 1 else None
        return self.inform(_involve(world, seen.everyone, self.room), seen) if seen else None

    def inform(self, world: World, seen: Seen) -> World | None:
        raise NotImplementedError

    @property
    def telling(self) -> str:
        if self.room:
            return f"{self.actor} told everyone in the {self.room}"
        return f"{self.actor} privately told {self.listener}"


class Mention(Talk, frozen=True):
    KIND, NEEDS_OBJECT = "topic", False
    topic: str

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        topics = world.setting.topics
        return cls(actor, *_pick_addressee(world, actor, draw), pick(topics, draw)) if topics else None

    def inform(self, world: World, seen: Seen) -> World | None:
        fact, hearers = ("", self.topic), seen.apparent - {self.actor}
        # Only a topic's first speaker needs no source. Nobody tells those who they think know it.
        if fact in world.beliefs.updates and not world.beliefs.value(fact, (self.actor,)):
            return None
        if all(world.beliefs.value(fact, (self.actor, hearer)) for hearer in hearers):
            return None
        return world.after(fact, True, seen)

    def deed(self) -> str:
        return f"{self.telling} about {self.topic}."


class Tell(Talk, frozen=True, tag="Report"):
    """A speaker who knows where an object is says so. Stored stories have it under its tag."""

    KIND = "report"
    IS_TRUE: ClassVar[bool] = True
    thing: str
    container: str

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        if not world.places:
            return None
        thing, place = pick(tuple(world.places.items()), draw)
        listener, room = _pick_addressee(world, actor, draw)
        nearby = world.setting.rooms[world.setting.room_of[place]]
        return cls(actor, listener, room, thing, place if cls.IS_TRUE else _pick_other(nearby, place, draw))

    def inform(self, world: World, seen: Seen) -> World | None:
        fact, place, hearers = (self.thing,), world.places.get(self.thing), seen.everyone - {self.actor}
        if place is None or self.container in world.present or (self.container == place) != self.IS_TRUE:
            return None
        if world.beliefs.value(fact, (self.actor,)) != place or not world.is_free(self.container, self.thing):
            return None
        if not all(self._is_news(world, hearer) for hearer in hearers):
            return None
        trusting = frozenset(hearer for hearer in hearers if (hearer, self.actor) not in world.distrust)
        return world.after(fact, self.container, Heard(seen, self.actor, trusting))

    def _is_news(self, world: World, hearer: str) -> bool:
        """Words never stand against what someone can see, or has been nearer to than the speaker since."""
        room_of, believed = world.setting.room_of, world.beliefs.value((self.thing,), (hearer,))
        rooms = {room_of[self.container], room_of[world.places[self.thing]]}
        if not isinstance(believed, str):
            return world.room_of(hearer) not in rooms
        return all(world.has_left_later(self.actor, hearer, room) for room in {*rooms, room_of[believed]})

    def deed(self) -> str:
        claim = f"{self.telling} that the {self.thing} is in the {self.container}"
        return f"{claim}." if self.IS_TRUE else f"{claim}, which was a lie."


class Lie(Tell, frozen=True, tag="Lie"):
    KIND, IS_TRUE = "lie", False


def pick(choices: Sequence[T], draw: Draw) -> T:
    return choices[int(draw() * len(choices))]


def _pick_other(names: Iterable[str], excluded: str | None, draw: Draw) -> str:
    return pick([name for name in names if name != excluded], draw)


def _pick_addressee(world: World, actor: str, draw: Draw) -> tuple[str | None, str | None]:
    """Returns either a listener or a room."""
    room = world.room_of(actor)
    if room and len(world.present[room]) > 1 and draw() < 0.5:
        return None, room
    return _pick_other(world.setting.people, actor, draw), None


def _enter_room(world: World, person: str, room: str) -> World:
    """Everyone there sees what lies in the open, and misses what they expected to lie there."""
    people = world.present[room] | {person}
    world, seen = replace(world, present={**world.present, room: people}), Seen(people, people)
    for thing, place in world.places.items():
        if place == room:
            world = _show_object(world, thing, room, seen)
        elif len(world.present) > 1 and any(update.value == room for update in world.beliefs.updates[thing,]):
            world = world.after((thing,), None, seen, only_from=room)
    return world


def _leave_room(world: World, person: str, room: str) -> World:
    present = {**world.present, room: world.present[room] - {person}}
    return replace(world, present=present, exits=((person, room), *world.exits))


def _show_object(world: World, thing: str, place: str | None, seen: Seen) -> World:
    """Whoever sees an object sees its visible states too."""
    for change in world.setting.objects[thing]:
        if change.visible and (thing, change.state) in world.beliefs.updates:
            world = world.after((thing, change.state), True, seen)
    return world.after((thing,), place, seen)


def _involve(world: World, people: People, room: str | None) -> World:
    return replace(world, involved=world.involved | people, used=world.used | {room} if room else world.used)
