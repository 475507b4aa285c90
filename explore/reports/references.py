"""How an item finds its scenario, in the words that reports, pages and exports share."""

from explore.questions.references import MOST_STEPS, AnchorKind, Reference
from explore.reports.formatting import counted
from explore.runs.records import Item

_BY_NUMBER, _BY_END = "by number", "by first or last"
_WAYS: dict[AnchorKind, str] = {"quote": "by quote", "state": "by state", "first": _BY_END, "last": _BY_END}


def _steps_in_words(steps: int) -> str:
    return f"{counted(abs(steps), 'step')} {'after' if steps > 0 else 'before'}" if steps else "no step"


WAYS = (_BY_NUMBER, *dict.fromkeys(_WAYS.values()))
STEPS = tuple(map(_steps_in_words, range(-MOST_STEPS, MOST_STEPS + 1)))


def reference_groups(item: Item) -> tuple[str, ...]:
    """One of `WAYS`, if it is about a scenario, and then one of `STEPS`, if it is composed."""
    if item.reference:
        return _WAYS[item.reference.anchor.kind], _steps_in_words(item.reference.steps)
    return (_BY_NUMBER,) if item.scenario else ()


def reference_in_words(reference: Reference | None) -> str:
    """Empty for a plain question."""
    if reference is None:
        return ""
    anchor = reference.anchor
    found = f"The question finds scenario {anchor.scenario} {_WAYS[anchor.kind]}"
    if not reference.steps:
        return f"{found}, and takes no step."
    return f"{found}, and leads to scenario {reference.scenario}, {_steps_in_words(reference.steps)} it."
