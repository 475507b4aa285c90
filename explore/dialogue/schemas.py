"""The text fields that a model fills in: their schema, and the check that a reply really meets it."""

from collections.abc import Collection, Mapping

from explore.judge.client import clean


def text_field(longest: int) -> dict[str, object]:
    return {"type": "string", "minLength": 1, "maxLength": longest}


def read_text(value: object, longest: int) -> str:
    """Constrained output ends a string at its limit, so one that reaches it has been cut off."""
    text = clean(value)
    if len(str(value)) >= longest or not any(map(str.isalpha, text)):
        raise ValueError("cut off, or without a word")
    return text


def check_names(fields: Mapping[str, object], names: Collection[str]) -> None:
    if fields.keys() != set(names):
        raise ValueError("other fields than were asked for")
