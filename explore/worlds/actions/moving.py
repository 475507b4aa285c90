"""Coming and going."""

from msgspec.structs import replace

from explore.worlds.actions.base import Action, looking
from explore.worlds.tracker import World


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
