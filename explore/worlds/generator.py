"""Stories as sequences of actions, drawn at random towards what was requested."""

import random
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from explore.core.errors import ExploreError
from explore.settings.schema import WorldSettings
from explore.worlds.actions import KEY_ACTIONS, Action, Distrust, Enter, KeyAction, Leave, Tell, pick
from explore.worlds.tracker import StorySetting, World

_TRIES_AT_A_KEY_ACTION = 6
# Each person's chances of being there from the start, and of coming or going before the first key action and
# before a later one.
_PRESENT, _EARLY_MOVE, _MOVE = 0.8, 0.05, 0.33
# An action's chances of a watcher or a distraction, and of a listener who distrusts the speaker.
_TWIST, _DISTRUST = 0.3, 0.3


class ActionSequence(Struct, frozen=True):
    """A story so far. `keys` counts its key actions, and `twists` its watchers and distractions."""

    world: World
    actions: tuple[Action, ...] = ()
    keys: int = 0
    twists: int = 0

    def then(self, action: Action) -> "ActionSequence | None":
        if (world := action.apply(self.world)) is None:
            return None
        world, actions = replace(world, steps=world.steps + 1), (*self.actions, action)
        if not isinstance(action, KeyAction):
            return ActionSequence(world, actions, self.keys, self.twists)
        twists = self.twists + bool(action.watcher) + bool(action.distracted)
        return ActionSequence(world, actions, self.keys + 1, twists)

    def text(self) -> str:
        return " ".join([action.sentence() for action in self.actions])


def replay(setting: StorySetting, actions: Iterable[Action]) -> ActionSequence:
    sequence = ActionSequence(World(setting, dict.fromkeys(setting.rooms, frozenset())))
    for number, action in enumerate(actions, 1):
        if (following := sequence.then(action)) is None:
            raise ExploreError(f"Step {number} of a story cannot happen: {action.sentence()}")
        sequence = following
    return sequence


def cut_to_size(setting: StorySetting, request: WorldSettings, rng: random.Random) -> StorySetting:
    """Keeps as many of its people, rooms and objects as are asked for, and one topic."""
    return StorySetting(
        tuple(rng.sample(setting.people, request.people)),
        dict(rng.sample(list(setting.rooms.items()), request.rooms)),
        dict(rng.sample(list(setting.objects.items()), request.objects)),
        tuple(rng.sample(setting.topics, min(1, len(setting.topics)))),
    )


class StoryGenerator:
    def __init__(self, setting: StorySetting, request: WorldSettings, rng: random.Random) -> None:
        self.start, self._request = replay(setting, ()), request
        self._people, self._rooms, self._draw = setting.people, tuple(setting.rooms), rng.random
        self._required = {KEY_ACTIONS[name] for name in request.require}
        kinds = [KEY_ACTIONS[name] for name in request.kinds]
        self._kinds = [kind for kind in kinds if len(self._rooms) >= kind.NEEDS_ROOMS]
        self._openings = [kind for kind in self._kinds if not kind.NEEDS_OBJECT]

    def complete_story(self, sequence: ActionSequence) -> ActionSequence | None:
        """Draws the rest of the story. Returns None if it misses the request."""
        following: ActionSequence | None = sequence
        while following and following.keys < self._request.actions:
            following = self.extend_story(following)
        return following if following and self._meets_request(following) else None

    def extend_story(self, sequence: ActionSequence) -> ActionSequence | None:
        """Adds some comings and goings, and then one key action. Returns None if that does not work out.

        People also come and go after the last one, or else whoever left would always have missed something.
        """
        if not sequence.actions:
            room = pick(self._rooms, self._draw)
            for person in self._people:
                if self._draw() < _PRESENT:
                    sequence = sequence.then(Enter(person, room)) or sequence
        for _ in range(_TRIES_AT_A_KEY_ACTION):
            if acted := self._add_key_action(self._add_moves(sequence)):
                ended = self._add_moves(acted) if acted.keys == self._request.actions else acted
                fitting = (story for story in (ended, acted) if len(story.actions) <= self._request.steps)
                return next(fitting, None)
        return None

    def _meets_request(self, sequence: ActionSequence) -> bool:
        request, world = self._request, sequence.world
        return (
            len(world.involved) == request.people
            and (request.rooms == 1 or len(world.used) >= request.rooms)
            and (request.objects == 1 or len(world.places) >= request.objects)
            and (not self._required or self._required.issubset(map(type, sequence.actions)))
        )

    def _add_moves(self, sequence: ActionSequence) -> ActionSequence:
        draw, chance = self._draw, _MOVE if sequence.keys else _EARLY_MOVE
        for person in self._people:
            if draw() < chance:
                room = sequence.world.room_of(person)
                move = Leave(person, room) if room else Enter(person, pick(self._rooms, draw))
                sequence = sequence.then(move) or sequence
        return sequence

    def _add_key_action(self, sequence: ActionSequence) -> ActionSequence | None:
        draw, kinds = self._draw, self._kinds if sequence.world.places else self._openings
        if (action := pick(kinds, draw).propose(sequence.world, pick(self._people, draw), draw)) is None:
            return None
        if isinstance(action, Tell) and action.listener and draw() < _DISTRUST:
            sequence = sequence.then(Distrust(action.listener, action.actor)) or sequence
        if sequence.twists < self._request.twists and draw() < _TWIST:
            person = pick(self._people, draw)
            twisted = replace(action, watcher=person) if draw() < 0.5 else replace(action, distracted=person)
            return sequence.then(twisted) or sequence.then(action)
        return sequence.then(action)
