"""Stories as sequences of actions, drawn at random towards what was requested."""

import random
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from explore.errors import ExploreError
from explore.settings import WorldSettings
from explore.worlds.actions import KEY_ACTIONS
from explore.worlds.actions.base import Action, Draw, KeyAction, pick
from explore.worlds.actions.moving import Enter, Leave
from explore.worlds.actions.talk import Distrust, Report
from explore.worlds.setting import Setting
from explore.worlds.tracker import World

_TRIES_AT_A_KEY_ACTION = 6
# Each person's chances of being there from the start, and of coming or going before the first key action and
# before a later one.
_PRESENT, _EARLY_MOVE, _MOVE = 0.8, 0.05, 0.33
# An action's chances of a watcher or a distraction, and of a listener who distrusts the speaker.
_TWIST, _DISTRUST = 0.3, 0.3
NEEDING_AN_OBJECT = ("carry", "change", "report", "lie")


class Plot(Struct, frozen=True):
    """A story so far. `keys` counts its key actions, and `twists` its watchers and distractions."""

    world: World
    actions: tuple[Action, ...] = ()
    keys: int = 0
    twists: int = 0

    def then(self, action: Action) -> "Plot | None":
        if (world := action.apply(self.world)) is None:
            return None
        if not isinstance(action, KeyAction):
            return Plot(world, (*self.actions, action), self.keys, self.twists)
        twists = self.twists + bool(action.watcher) + bool(action.distracted)
        return Plot(world, (*self.actions, action), self.keys + 1, twists)

    def text(self) -> str:
        return " ".join([action.sentence() for action in self.actions])


def replay(setting: Setting, actions: Iterable[Action]) -> Plot:
    plot = Plot(World.empty(setting))
    for number, action in enumerate(actions, 1):
        if (following := plot.then(action)) is None:
            raise ExploreError(f"Step {number} of a story cannot happen: {action.sentence()}")
        plot = following
    return plot


def cut_to_size(setting: Setting, request: WorldSettings, rng: random.Random) -> Setting:
    """As many of its people, rooms and objects as are asked for, and one topic."""
    return Setting(
        tuple(rng.sample(setting.people, request.people)),
        dict(rng.sample(list(setting.rooms.items()), request.rooms)),
        dict(rng.sample(list(setting.objects.items()), request.objects)),
        tuple(rng.sample(setting.topics, min(1, len(setting.topics)))),
    )


class Plotter:
    def __init__(self, setting: Setting, request: WorldSettings, rng: random.Random) -> None:
        self.start, self._request = Plot(World.empty(setting)), request
        self._people, self._rooms, self._draw = setting.people, tuple(setting.rooms), rng.random
        kinds = [name for name in request.kinds if name != "carry" or len(self._rooms) > 1]
        self._required = {KEY_ACTIONS[name] for name in request.require}
        self._kinds = [KEY_ACTIONS[name] for name in kinds]
        self._openings = [KEY_ACTIONS[name] for name in kinds if name not in NEEDING_AN_OBJECT]

    def meets_request(self, plot: Plot) -> bool:
        request, world = self._request, plot.world
        return (
            plot.keys == request.actions
            and len(world.involved) == request.people
            and len(world.used) >= (request.rooms if request.rooms > 1 else 0)
            and (not self._required or self._required.issubset(map(type, plot.actions)))
            and len(world.places) >= (request.objects if request.objects > 1 else 0)
        )

    def extended(self, plot: Plot) -> Plot | None:
        """Some comings and goings, and then one more key action. None if that did not work out."""
        draw = self._draw
        if not plot.actions:
            room = pick(self._rooms, draw)
            for person in self._people:
                if draw() < _PRESENT:
                    plot = plot.then(Enter(person, room)) or plot
        for _ in range(_TRIES_AT_A_KEY_ACTION):
            if following := self._acted(self._stirred(plot)):
                return following if len(following.actions) <= self._request.steps else None
        return None

    def completed(self, plot: Plot) -> Plot | None:
        """None if it misses the request."""
        following: Plot | None = plot
        while following and following.keys < self._request.actions:
            following = self.extended(following)
        return following if following and self.meets_request(following) else None

    def _stirred(self, plot: Plot) -> Plot:
        """After some people have come or gone."""
        draw, chance = self._draw, _MOVE if plot.keys else _EARLY_MOVE
        for person in self._people:
            if draw() < chance:
                room = plot.world.room_of(person)
                plot = (
                    plot.then(Leave(person, room) if room else Enter(person, pick(self._rooms, draw))) or plot
                )
        return plot

    def _acted(self, plot: Plot) -> Plot | None:
        draw, people = self._draw, self._people
        kinds: Sequence[type[KeyAction]] = self._kinds if plot.world.places else self._openings
        action = pick(kinds, draw).propose(plot.world, pick(people, draw), draw)
        if action is None:
            return None
        if isinstance(action, Report) and action.listener and draw() < _DISTRUST:
            plot = plot.then(Distrust(action.listener, action.actor)) or plot
        if plot.twists < self._request.twists and draw() < _TWIST:
            return plot.then(_twisted(action, pick(people, draw), draw)) or plot.then(action)
        return plot.then(action)


def _twisted(action: KeyAction, person: str, draw: Draw) -> KeyAction:
    return replace(action, watcher=person) if draw() < 0.5 else replace(action, distracted=person)
