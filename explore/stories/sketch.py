"""Reads a story's sketch, and mends the marks that its generator left in states and reasons."""

import re

from explore.stories.json_fields import Field
from explore.stories.numbering import by_scenario
from explore.stories.story import LINKS, STATES, Sketch, State, Track

LONG_FORM = "mental states analysis in every scenario"
SHORT_FORM = "analysis of mental states across scenarios"

_ARROW = re.compile(r"-{1,2}>|=>|→")
_NUMBER = r"(?:scenario[ _]?)?(\d{1,3})"
# `1->2:`, `Scenario 1 to Scenario 2:`, or the destination alone after a separator: `; scenario 3:`.
_STEP = re.compile(
    rf"(?:\bfrom )?(?<!\w){_NUMBER} ?(?:(?:{_ARROW.pattern}) ?{_NUMBER} ?[:)]?|(?:to|-) ?{_NUMBER} ?:(?!\d))"
    r"|(?:^|(?<=[;.])) ?scenario[ _]?(\d{1,3}) ?:",
    re.IGNORECASE,
)
_LEFTOVERS = re.compile(rf"^(?:[ ;,]|{_ARROW.pattern})+|(?:[ ;,]|{_ARROW.pattern})+$")


def read_sketch(field: Field, count: int) -> Sketch:
    scenarios = by_scenario(field.get(LONG_FORM), count)
    summary = field.get(SHORT_FORM)
    return Sketch(
        tracks={state: _track(state, summary.get(state), scenarios) for state in STATES},
        influences={
            effect: tuple(each.get("influence").get(f"{cause}->{effect}").line() for each in scenarios)
            for cause, effect in LINKS.items()
        },
    )


def sketch_json(sketch: Sketch) -> dict[str, object]:
    """It reads back as this sketch, if each short state and each reason `reads_back`."""
    scenarios = {
        f"scenario {at + 1}": {state: track.long[at] for state, track in sketch.tracks.items()}
        | {
            "influence": {
                f"{cause}->{effect}": sketch.influences[effect][at] for cause, effect in LINKS.items()
            }
        }
        for at in range(len(sketch.tracks[STATES[0]].long))
    }
    summary = {
        state.title(): {
            "Changed": str(len(set(track.short)) > 1),
            **{str(at): each for at, each in enumerate(track.short, 1)},
            "Reasons": "; ".join(f"{at}->{at + 1}: {each}" for at, each in enumerate(track.reasons, 1)),
        }
        for state, track in sketch.tracks.items()
    }
    return {LONG_FORM: scenarios, SHORT_FORM: summary}


def reads_back(text: str) -> bool:
    """Whether it is free of the marks that part a sketch's states and reasons."""
    return not (_ARROW.search(text) or _STEP.search(text))


def _track(state: State, summary: Field, scenarios: list[Field]) -> Track:
    # `Changed` is not read: it is sometimes wrong, and the states themselves say whether they change.
    short: list[str] = []
    for field in by_scenario(summary, len(scenarios), besides=("changed", "reasons")):
        short.append(_state(field, short[-1] if short else None))
    return Track(
        short=tuple(short),
        long=tuple(scenario.get(state).line() for scenario in scenarios),
        reasons=_reasons(summary.get("Reasons"), len(scenarios) - 1),
    )


def _state(field: Field, previous: str | None) -> str:
    """Arrows separate states in a sequence, so none may stay inside one.

    They come as `Worried->`, as `Worried->Relieved` repeating the previous state, and as `Worried->a remark`.
    """
    parts = [part.strip() for part in _ARROW.split(field.line()) if part.strip()]
    if not parts:
        raise field.error("holds only an arrow")
    if len(parts) > 1 and parts[0] == previous:
        del parts[0]
    return f"{parts[0]} ({', '.join(parts[1:])})" if len(parts) > 1 else parts[0]


def _reasons(field: Field, steps: int) -> tuple[str, ...]:
    text = _reasons_text(field)
    marks = list(_STEP.finditer(text))
    if marks:
        found = [_step(mark) for mark in marks]
        if found != [(number, number + 1) for number in range(1, steps + 1)]:
            named = ", ".join(f"{start}->{end}" for start, end in found)
            raise field.error(f"should explain each step from 1->2 to {steps}->{steps + 1}, but has {named}")
        ends = [mark.start() for mark in marks[1:]] + [len(text)]
        pieces = [text[mark.end() : end] for mark, end in zip(marks, ends, strict=True)]
    else:
        pieces = text.rstrip("; ").split(";")
    reasons = tuple(_LEFTOVERS.sub("", piece) for piece in pieces)
    if len(reasons) != steps or not all(reasons):
        raise field.error(f"should hold {steps} reasons, written as '1->2: reason; 2->3: reason'")
    return reasons


def _reasons_text(field: Field) -> str:
    if isinstance(field.value, list):
        return "; ".join(element.line() for element in field.elements())
    if isinstance(field.value, dict):
        return "; ".join(f"{key.rstrip(': ')}: {value.line()}" for key, value in field.entries())
    return field.line()


def _step(mark: re.Match[str]) -> tuple[int, int]:
    numbers = [int(number) for number in mark.groups() if number]
    return (numbers[0], numbers[1]) if len(numbers) == 2 else (numbers[0] - 1, numbers[0])
