"""Keeps an item's options readable and in the grammar of its answer, so that none stands out."""

import re
from collections.abc import Collection

from explore.stories.story import State

# "Offers help" and "Gently probes", but not "Discuss", "Focus" or "Apply insights".
_THIRD_PERSON = r"(?:\w+[^p]ly )?[\w-]+[^su\W]s\b"
_NOUN_OF_FEELING = (
    r"(?:\w+(?:ion|ness|ie?ty|ment|ce|ief|ude|ism|iasm|thy)"
    r"|concern|hope|joy|pride|guilt|fear|anger|worry|shock|surprise|betrayal)\b"
)
# How a state's values may begin.
_OPENINGS: dict[State, tuple[str, ...]] = {
    "emotion": (_NOUN_OF_FEELING,),
    "intention": (_THIRD_PERSON, "to ", "(?:intend|want|plan|aim|hope|mean|decide)s to "),
    "action": (_THIRD_PERSON,),
}
_SHORT_CLAUSE = re.compile(
    r"\S+ (?:is|are|was|were|has|have|can|may|might|will|should|\w+[^su\W]s|\w+ed) \S+"
)


def is_fragment(state: State, text: str) -> bool:
    """A belief such as "Personal issues" says nothing of whom or what, and so fits many scenarios."""
    return state == "belief" and len(text.split()) <= 3 and not _SHORT_CLAUSE.fullmatch(text)


def have_one_form(state: State, first: str, second: str) -> bool:
    """Of two values of that state. "Offer help" and "Offers help" do not, nor do "Relief" and "Anxious"."""
    return all(
        bool(re.match(opening, first.lower())) == bool(re.match(opening, second.lower()))
        for opening in _OPENINGS.get(state, ())
    )


def styled_like(answer: str, text: str, names: Collection[str]) -> str:
    """With the answer's capital and final full stop, or without them. A name keeps its capital."""
    first = re.split(r"\W", text)[0]
    if answer[:1].isupper():
        text = text[:1].upper() + text[1:]
    elif answer[:1].islower() and first not in names and first[1:].islower():
        text = text[0].lower() + text[1:]
    if answer.endswith("."):
        return text if text.endswith((".", "?", "!", '"')) else f"{text}."
    return text.removesuffix(".")
