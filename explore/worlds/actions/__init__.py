"""Every action, and the names by which users ask for the key ones."""

from explore.worlds.actions.base import KeyAction
from explore.worlds.actions.handling import Alter, Carry, Put
from explore.worlds.actions.moving import Enter, Leave
from explore.worlds.actions.talk import Distrust, Lie, Mention, Report

KEY_ACTIONS: dict[str, type[KeyAction]] = {
    "put": Put,
    "carry": Carry,
    "change": Alter,
    "topic": Mention,
    "report": Report,
    "lie": Lie,
}
AnyAction = Enter | Leave | Distrust | Put | Carry | Alter | Mention | Report | Lie
