"""Stories as sequences of actions, drawn at random towards what was requested."""

import random
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from explore.core.errors import ExploreError
from explore.settings.schema import WorldSettings
from explore.worlds.actions import KEY_ACTIONS
from explore.worlds.actions.base import Action, Draw, Enter, KeyAction, Leave, pick
from explore.worlds.actions.talk import Distrust, Tell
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
        if not isinstance(action, KeyAction):
            return ActionSequence(world, (*self.actions, action), self.keys, self.twists)
        twists = self.twists + bool(action.watcher) + bool(action.distracted)
        return ActionSequence(world, (*self.actions, action), self.keys + 1, twists)

    def text(self) -> str:
        return " ".join([action.sentence() for action in self.actions])


def replay(setting: StorySetting, actions: Iterable[Action]) -> ActionSequence:
    sequence = ActionSequence(World.empty(setting))
    for number, action in enumerate(actions, 1):
        if (following := sequence.then(action)) is None:
            raise ExploreError(f"Step {number} of a story cannot happen: {action.sentence()}")
        sequence = following
    return sequence


def cut_to_size(setting: StorySetting, request: WorldSettings, rng: random.Random) -> StorySetting:
    """As many of its people, rooms and objects as are asked for, and one topic."""
    return StorySetting(
        tuple(rng.sample(setting.people, request.people)),
        dict(rng.sample(list(setting.rooms.items()), request.rooms)),
        dict(rng.sample(list(setting.objects.items()), request.objects)),
        tuple(rng.sample(setting.topics, min(1, len(setting.topics)))),
    )


class StoryGenerator:
    def __init__(self, setting: StorySetting, request: WorldSettings, rng: random.Random) -> None:
        self.start, self._request = ActionSequence(World.empty(setting)), request
        self._people, self._rooms, self._draw = setting.people, tuple(setting.rooms), rng.random
        self._required = {KEY_ACTIONS[name] for name in request.require}
        kinds = [KEY_ACTIONS[name] for name in request.kinds]
        self._kinds = [each for each in kinds if len(self._rooms) >= each.NEEDS_ROOMS]
        self._openings = [each for each in self._kinds if not each.NEEDS_OBJECT]

    def meets_request(self, sequence: ActionSequence) -> bool:
        request, world = self._request, sequence.world
        return (
            sequence.keys == request.actions
            and len(world.involved) == request.people
            and len(world.used) >= (request.rooms if request.rooms > 1 else 0)
            and (not self._required or self._required.issubset(map(type, sequence.actions)))
            and len(world.places) >= (request.objects if request.objects > 1 else 0)
        )

    def extended(self, sequence: ActionSequence) -> ActionSequence | None:
        """Some comings and goings, and then one more key action. None if that did not work out.

        People also come and go after the last one, or else whoever left would always have missed something.
        """
        draw = self._draw
        if not sequence.actions:
            room = pick(self._rooms, draw)
            for person in self._people:
                if draw() < _PRESENT:
                    sequence = sequence.then(Enter(person, room)) or sequence
        for _ in range(_TRIES_AT_A_KEY_ACTION):
            if following := self._acted(self._stirred(sequence)):
                ending = self._stirred(following) if following.keys == self._request.actions else following
                fitting = (each for each in (ending, following) if len(each.actions) <= self._request.steps)
                return next(fitting, None)
        return None

    def completed(self, sequence: ActionSequence) -> ActionSequence | None:
        """None if it misses the request."""
        following: ActionSequence | None = sequence
        while following and following.keys < self._request.actions:
            following = self.extended(following)
        return following if following and self.meets_request(following) else None

    def beginnings(self, sequence: ActionSequence) -> Iterator[ActionSequence]:
        """It up to each of its key actions but the last."""
        ends = [end for end, action in enumerate(sequence.actions, 1) if isinstance(action, KeyAction)]
        return (replay(sequence.world.setting, sequence.actions[:end]) for end in ends[:-1])

    def _stirred(self, sequence: ActionSequence) -> ActionSequence:
        """After some people have come or gone."""
        draw, chance = self._draw, _MOVE if sequence.keys else _EARLY_MOVE
        for person in self._people:
            if draw() < chance:
                room = sequence.world.room_of(person)
                sequence = (
                    sequence.then(Leave(person, room) if room else Enter(person, pick(self._rooms, draw)))
                    or sequence
                )
        return sequence

    def _acted(self, sequence: ActionSequence) -> ActionSequence | None:
        draw, people = self._draw, self._people
        kinds: Sequence[type[KeyAction]] = self._kinds if sequence.world.places else self._openings
        action = pick(kinds, draw).propose(sequence.world, pick(people, draw), draw)
        if action is None:
            return None
        if isinstance(action, Tell) and action.listener and draw() < _DISTRUST:
            sequence = sequence.then(Distrust(action.listener, action.actor)) or sequence
        if sequence.twists < self._request.twists and draw() < _TWIST:
            return sequence.then(_twisted(action, pick(people, draw), draw)) or sequence.then(action)
        return sequence.then(action)


def _twisted(action: KeyAction, person: str, draw: Draw) -> KeyAction:
    return replace(action, watcher=person) if draw() < 0.5 else replace(action, distracted=person)
