"""Scenario numbers, as DynToM's files spell them: `scenario 1`, `Scenario_1`, `scenario1`, `1`."""

import re

from explore.stories.json_fields import Field, plain_key

_NUMBERED = re.compile(r"(?:scenario)?#?(\d{1,3})")


def by_scenario(field: Field, count: int | None = None, *, besides: tuple[str, ...] = ()) -> list[Field]:
    """The values for scenarios 1, 2, ... in order. Keys in `besides` are passed over."""
    numbered = (
        dict(enumerate(field.elements(), 1)) if isinstance(field.value, list) else _keyed(field, besides)
    )
    expected = len(numbered) if count is None else count
    if sorted(numbered) != list(range(1, expected + 1)):
        raise field.error(f"should cover scenarios 1 to {expected}, but has {sorted(numbered)}")
    return [numbered[number] for number in sorted(numbered)]


def _keyed(field: Field, besides: tuple[str, ...]) -> dict[int, Field]:
    numbered: dict[int, Field] = {}
    for key, value in field.entries():
        if plain_key(key) in besides:
            continue
        match = _NUMBERED.fullmatch(plain_key(key))
        if match is None:
            raise value.error("is not a scenario's number; write it as 'scenario 1'")
        first = numbered.setdefault(int(match[1]), value)
        if first is not value and first.value != value.value:
            raise value.error("is given twice, with different values; keep one")
    return numbered
