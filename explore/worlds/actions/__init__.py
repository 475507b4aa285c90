"""Every action. The key ones, which users ask for by name, are found among the classes of these modules."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Union

from explore.worlds.actions import handling, talk
from explore.worlds.actions.base import Action, Enter, KeyAction, Leave

__all__ = ["KEY_ACTIONS", "AnyAction", "handling", "talk"]


def _kinds(base: type[KeyAction]) -> Iterator[type[KeyAction]]:
    for each in base.__subclasses__():
        if "KIND" in vars(each):
            yield each
        yield from _kinds(each)


KEY_ACTIONS = {each.KIND: each for each in _kinds(KeyAction)}
if TYPE_CHECKING:
    AnyAction = Action
else:
    AnyAction = Union[Enter, Leave, talk.Distrust, *KEY_ACTIONS.values()]
