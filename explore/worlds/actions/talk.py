"""What people tell each other, and whom they believe."""

from typing import ClassVar, Self

from msgspec.structs import replace

from explore.worlds.actions.base import Action, Draw, KeyAction, done, pick
from explore.worlds.tracker import Heard, Seen, Update, World


class Distrust(Action, frozen=True):
    speaker: str

    def apply(self, world: World) -> World | None:
        pair = (self.actor, self.speaker)
        if self.actor == self.speaker or pair in world.distrust:
            return None
        return replace(world, distrust=world.distrust | {pair}, steps=world.steps + 1)

    def sentence(self) -> str:
        return f"{self.actor} stopped trusting {self.speaker}, and everyone knew it."


class Talk(KeyAction, frozen=True):
    """To one `listener`, who may be anywhere, or else to everyone in the speaker's `room`."""

    listener: str | None
    room: str | None
    WATCHING: ClassVar[str] = "secretly overheard this, and nobody noticed"

    @staticmethod
    def addressee(world: World, actor: str, draw: Draw) -> tuple[str | None, str | None]:
        room = world.room_of(actor)
        if room and len(world.present[room]) > 1 and draw() < 0.5:
            return None, room
        return pick([each for each in world.setting.people if each != actor], draw), None

    def hearers(self, world: World) -> Seen | None:
        people = (
            world.present[self.room] if self.room else frozenset((self.actor, self.listener or self.actor))
        )
        return self.witnesses(people) if self.actor in people and len(people) > 1 else None

    def telling(self) -> str:
        return (
            f"{self.actor} told everyone in the {self.room}"
            if self.room
            else f"{self.actor} privately told {self.listener}"
        )


class Mention(Talk, frozen=True):
    KIND, NEEDS_OBJECT = "topic", False
    topic: str

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        if not world.setting.topics:
            return None
        return cls(actor, *cls.addressee(world, actor, draw), pick(world.setting.topics, draw))

    def apply(self, world: World) -> World | None:
        fact, seen = ("", self.topic), self.hearers(world)
        if seen is None:
            return None
        # Only a topic's first speaker needs no source. Nobody tells those who they think know it.
        if fact in world.beliefs.updates and (
            not world.beliefs.value(fact, (self.actor,))
            or all(world.beliefs.value(fact, (self.actor, each)) for each in seen.apparent - {self.actor})
        ):
            return None
        beliefs = world.beliefs.after(fact, Update(True, seen, world.steps))
        return done(world, beliefs, seen, {self.room} if self.room else set())

    def deed(self) -> str:
        return f"{self.telling()} about {self.topic}."


class Tell(Talk, frozen=True, tag="Report"):
    """A speaker who knows where an object is says so. Stored stories have it under its tag."""

    KIND = "report"
    thing: str
    container: str

    @classmethod
    def propose(cls, world: World, actor: str, draw: Draw) -> Self | None:
        if not world.places:
            return None
        thing = pick(tuple(world.places), draw)
        return cls(
            actor, *cls.addressee(world, actor, draw), thing, cls.claim(world, world.places[thing], draw)
        )

    @staticmethod
    def claim(world: World, place: str, draw: Draw) -> str:
        return place

    def fits(self, place: str) -> bool:
        return self.container == place

    def apply(self, world: World) -> World | None:
        fact, place, seen = (self.thing,), world.places.get(self.thing), self.hearers(world)
        if seen is None or place is None or self.container in world.present or not self.fits(place):
            return None
        if world.beliefs.value(fact, (self.actor,)) != place:
            return None
        hearers = (seen.real | seen.apparent) - {self.actor}
        if not world.is_free_for(self.thing, self.container) or not all(
            self._is_news(world, each) for each in hearers
        ):
            return None
        trusting = frozenset(each for each in hearers if (each, self.actor) not in world.distrust)
        update = Update(self.container, Heard(seen, self.actor, trusting), world.steps)
        return done(world, world.beliefs.after(fact, update), seen, {self.room} if self.room else set())

    def _is_news(self, world: World, hearer: str) -> bool:
        """Words never stand against what someone can see, or has been nearer to than the speaker since."""
        room_of, believed = world.setting.room_of, world.beliefs.value((self.thing,), (hearer,))
        rooms = {room_of[self.container], room_of[world.places[self.thing]]}
        if not isinstance(believed, str):
            return world.room_of(hearer) not in rooms
        return all(world.has_left_later(self.actor, hearer, room) for room in {*rooms, room_of[believed]})

    def deed(self) -> str:
        return f"{self.telling()} that the {self.thing} is in the {self.container}."


class Lie(Tell, frozen=True, tag="Lie"):
    KIND = "lie"

    @staticmethod
    def claim(world: World, place: str, draw: Draw) -> str:
        return pick(
            [each for each in world.setting.rooms[world.setting.room_of[place]] if each != place], draw
        )

    def fits(self, place: str) -> bool:
        return self.container != place

    def deed(self) -> str:
        return f"{self.telling()} that the {self.thing} is in the {self.container}, which was a lie."
