"""A second family of wordings for composed questions, which the product never trains on."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from explore.questions import composing
from explore.questions.types import TYPES

LEAD_INS = (
    {
        -2: "Take the {which}scenario in which {clause} Move to the one that is two earlier.",
        -1: "Take the {which}scenario in which {clause} Move to the one directly before it.",
        0: "Take the {which}scenario in which {clause}",
        1: "Take the {which}scenario in which {clause} Move to the one directly after it.",
        2: "Take the {which}scenario in which {clause} Move to the one that is two later.",
    },
    {
        -2: "Locate the {which}scenario where {clause} Step back by two scenarios.",
        -1: "Locate the {which}scenario where {clause} Step back by one scenario.",
        0: "Locate the {which}scenario where {clause}",
        1: "Locate the {which}scenario where {clause} Step forward by one scenario.",
        2: "Locate the {which}scenario where {clause} Step forward by two scenarios.",
    },
    {
        -2: "Turn to the scenario that comes two before the {which}one in which {clause}",
        -1: "Turn to the scenario that comes directly before the {which}one in which {clause}",
        0: "Turn to the {which}scenario in which {clause}",
        1: "Turn to the scenario that comes directly after the {which}one in which {clause}",
        2: "Turn to the scenario that comes two after the {which}one in which {clause}",
    },
)
QUESTIONS = {
    "type_a_what": (
        "Which main {state} does {name} have in {0}?",
        "Name the main {state} of {name} in {0}.",
        "During {0}, what is the main {state} that {name} has?",
    ),
    "type_c_how": (
        "In what way {do} the {causes} of {name} shape {first}'s {state} in {0}?",
        "During {0}, how {do} {name}'s {causes} lead to {first}'s {state}?",
        "What influence {do} {name}'s {causes} have on {first}'s {state} in {0}?",
    ),
    "type_d_whether": (
        "From {0} to {1}, does the main {state} of {name} change, and how?",
        "Compare {0} with {1}. Does {name}'s main {state} change, and from what to what?",
        "Has {name}'s main {state} changed from {0} to {1}? If so, in what way?",
    ),
    "type_d_why": (
        "For what reason does {name}'s {state} change from {0} to {1}?",
        "From {0} to {1}, what causes the {state} of {name} to change?",
        "What brings about the change in {name}'s {state} between {0} and {1}?",
    ),
}


@contextmanager
def held_out_wordings():
    with ExitStack() as patches:
        patches.enter_context(patch.object(composing, "_LEAD_INS", LEAD_INS))
        for name, wordings in QUESTIONS.items():
            patches.enter_context(patch.object(type(TYPES[name]), "wordings", wordings))
        yield
