"""Reads and writes DynToM's `story.json`, and mends the marks that its generator left in the sketch.

`LoadedTrial` lets a story from any other source stand in for one of DynToM's trials.
"""

import hashlib
import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from explore.stories.json_fields import Field, plain_key, plain_text
from explore.stories.story import LINKS, STATES, ChoiceQuestion, Scenario, Sketch, State, Story, Track, Turn

# As in `scenario 1`, `Scenario_1`, `scenario1` and `1`.
_NUMBERED = re.compile(r"(?:scenario)?#?(\d{1,3})")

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

# DynToM has 5 to 7. The orders of a sequence that are weighed take memory by the square of this.
_MOST_SCENARIOS = 40
_SPEAKER_KEYS = {"speaker", "character", "name", "role"}
_LINE_KEYS = {"line", "text", "utterance", "dialogue", "content"}

HASH_MARK = "@"
_WRITER = "model-written by"


def read_story(story_id: str, field: Field) -> Story:
    body = field.get("story")
    scenarios = tuple(_read_scenario(scenario) for scenario in _list_by_scenario(body))
    sketch = field.find("sketch")
    # Questions about change are made from a sketch.
    fewest = 2 if sketch and sketch.value else 1
    if not fewest <= len(scenarios) <= _MOST_SCENARIOS:
        raise body.error(f"needs {fewest} to {_MOST_SCENARIOS} scenarios, but has {len(scenarios)}")
    _check_count(field.find("scenario numbers"), len(scenarios))
    characters, writer = field.find("characters information"), field.find(_WRITER)
    return Story(
        id=story_id,
        main_character=field.get("main character").line(),
        characters=characters.text(may_be_empty=True) if characters else "",
        scenarios=scenarios,
        sketch=read_sketch(sketch, len(scenarios)) if sketch and sketch.value else None,
        writer=writer.line() if writer else msgspec.UNSET,
    )


def write_story(story: Story) -> dict[str, object]:
    """Returns the content of a `story.json` that reads back as this story, minus its sketch."""
    return {
        **({_WRITER: story.writer} if story.writer else {}),
        "main character": story.main_character,
        "characters information": story.characters,
        "scenario numbers": len(story.scenarios),
        "story": {
            f"scenario {number}": {
                "background": scenario.background,
                "dialogue": [{turn.speaker: turn.line} for turn in scenario.dialogue],
            }
            for number, scenario in enumerate(story.scenarios, 1)
        },
    }


def without_sketch(field: Field) -> dict[str, object]:
    """Returns the content of a `story.json` as it was given, minus what gives the answers away."""
    return {key: value.value for key, value in field.entries() if plain_key(key) != "sketch"}


def read_sketch(field: Field, count: int) -> Sketch:
    scenarios = _list_by_scenario(field.get(LONG_FORM), count)
    summary = field.get(SHORT_FORM)
    tracks = {state: _read_track(state, summary.get(state), scenarios) for state in STATES}
    influences = {
        effect: tuple(scenario.get("influence").get(f"{cause}->{effect}").line() for scenario in scenarios)
        for cause, effect in LINKS.items()
    }
    return Sketch(tracks, influences)


def encode_sketch(sketch: Sketch) -> dict[str, object]:
    """The result reads back as this sketch, if each short state and each reason `reads_back`."""
    scenarios = {}
    for at in range(len(sketch.tracks[STATES[0]].long)):
        states: dict[str, str] = {state: track.long[at] for state, track in sketch.tracks.items()}
        influence = {f"{cause}->{effect}": sketch.influences[effect][at] for cause, effect in LINKS.items()}
        scenarios[f"scenario {at + 1}"] = {**states, "influence": influence}
    summary = {
        state.title(): {
            "Changed": str(len(set(track.short)) > 1),
            **{str(at): short for at, short in enumerate(track.short, 1)},
            "Reasons": "; ".join(f"{at}->{at + 1}: {why}" for at, why in enumerate(track.reasons, 1)),
        }
        for state, track in sketch.tracks.items()
    }
    return {LONG_FORM: scenarios, SHORT_FORM: summary}


def reads_back(text: str) -> bool:
    """Tells whether the text is free of the marks that separate a sketch's states and reasons."""
    return not (_ARROW.search(text) or _STEP.search(text))


@dataclass(frozen=True)
class LoadedTrial:
    """A story of a table, a benchmark or a run. `source` names a table's set in `CHOICE_SETS`.

    `name` is the story's name in a file of answers. It has a hash of what is asked, so that answers to one
    file or run never pass for another's.
    """

    id: str
    name: str
    file: str
    content: tuple[Story, list[ChoiceQuestion]]
    source: str | None = None

    @classmethod
    def of(
        cls, story: Story, questions: Sequence[ChoiceQuestion], file: str, *, is_numbered: bool
    ) -> "LoadedTrial":
        """A story that is only numbered has its text in the hash. A run and its exports share their ids."""
        name = f"{story.id}{HASH_MARK}{_hash(story if is_numbered else None, questions)}"
        return cls(story.id, name, file, (story, list(map(_collapse_spacing, questions))))

    def story(self) -> Field:
        """Returns the content of a `story.json` for this trial."""
        return Field(write_story(self.content[0]), self.file, self.id)


def _list_by_scenario(
    field: Field, count: int | None = None, *, besides: tuple[str, ...] = ()
) -> list[Field]:
    """Returns the values for scenarios 1, 2, ... in order. Keys in `besides` are passed over."""
    is_list = isinstance(field.value, list)
    numbered = dict(enumerate(field.elements(), 1)) if is_list else _number_entries(field, besides)
    expected = len(numbered) if count is None else count
    if sorted(numbered) != list(range(1, expected + 1)):
        raise field.error(f"should cover scenarios 1 to {expected}, but has {sorted(numbered)}")
    return [numbered[number] for number in sorted(numbered)]


def _number_entries(field: Field, besides: tuple[str, ...]) -> dict[int, Field]:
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


def _read_track(state: State, summary: Field, scenarios: list[Field]) -> Track:
    # `Changed` is not read: it is sometimes wrong, and the states themselves say whether they change.
    short: list[str] = []
    for field in _list_by_scenario(summary, len(scenarios), besides=("changed", "reasons")):
        short.append(_read_state(field, short[-1] if short else None))
    return Track(
        short=tuple(short),
        long=tuple(scenario.get(state).line() for scenario in scenarios),
        reasons=_read_reasons(summary.get("Reasons"), len(scenarios) - 1),
    )


def _read_state(field: Field, previous: str | None) -> str:
    """Arrows separate states in a sequence, so none may stay inside one.

    They come as `Worried->`, as `Worried->Relieved` repeating the previous state, and as `Worried->a remark`.
    """
    parts = [part.strip() for part in _ARROW.split(field.line()) if part.strip()]
    if not parts:
        raise field.error("holds only an arrow")
    if len(parts) > 1 and parts[0] == previous:
        del parts[0]
    return f"{parts[0]} ({', '.join(parts[1:])})" if len(parts) > 1 else parts[0]


def _read_reasons(field: Field, steps: int) -> tuple[str, ...]:
    text = _join_reasons(field)
    marks = list(_STEP.finditer(text))
    if marks:
        marked_steps = [_read_step(mark) for mark in marks]
        if marked_steps != [(number, number + 1) for number in range(1, steps + 1)]:
            named = ", ".join(f"{start}->{end}" for start, end in marked_steps)
            raise field.error(f"should explain each step from 1->2 to {steps}->{steps + 1}, but has {named}")
        ends = [mark.start() for mark in marks[1:]] + [len(text)]
        pieces = [text[mark.end() : end] for mark, end in zip(marks, ends, strict=True)]
    else:
        pieces = text.rstrip("; ").split(";")
    reasons = tuple(_LEFTOVERS.sub("", piece) for piece in pieces)
    if len(reasons) != steps or not all(reasons):
        raise field.error(f"should hold {steps} reasons, written as '1->2: reason; 2->3: reason'")
    return reasons


def _join_reasons(field: Field) -> str:
    if isinstance(field.value, list):
        return "; ".join(element.line() for element in field.elements())
    if isinstance(field.value, dict):
        return "; ".join(f"{key.rstrip(': ')}: {value.line()}" for key, value in field.entries())
    return field.line()


def _read_step(mark: re.Match[str]) -> tuple[int, int]:
    numbers = [int(number) for number in mark.groups() if number]
    return (numbers[0], numbers[1]) if len(numbers) == 2 else (numbers[0] - 1, numbers[0])


def _check_count(stated: Field | None, count: int) -> None:
    if stated and str(stated.value).strip().removesuffix(".0").lstrip("0") != str(count):
        raise stated.error(f"says {stated.value!r}, but the story has {count} scenarios")


def _read_scenario(field: Field) -> Scenario:
    for key, value in field.entries():
        if plain_key(key) not in ("background", "dialogue") and value.value:
            raise value.error("would be left out of the prompt; move it into 'background' or 'dialogue'")
    scenario = Scenario(
        field.get("background").text(may_be_empty=True), tuple(_read_turns(field.get("dialogue")))
    )
    if not scenario.background and not scenario.dialogue:
        raise field.error("is empty")
    return scenario


def _read_turns(field: Field) -> list[Turn]:
    if isinstance(field.value, list):
        return [turn for element in field.elements() for turn in _read_element_turns(element)]
    return _read_element_turns(field)


def _read_element_turns(field: Field) -> list[Turn]:
    if not isinstance(field.value, dict):
        return [Turn("", line.strip()) for line in field.text(may_be_empty=True).splitlines() if line.strip()]
    entries = field.entries()
    speakers = [value for key, value in entries if plain_key(key) in _SPEAKER_KEYS]
    lines = [value for key, value in entries if plain_key(key) in _LINE_KEYS]
    if len(entries) == 2 and speakers and lines:
        return [Turn(speakers[0].line(), lines[0].text(may_be_empty=True))]
    return [Turn(plain_text(speaker), line.text(may_be_empty=True)) for speaker, line in entries]


def _collapse_spacing(asked: ChoiceQuestion) -> ChoiceQuestion:
    question, *options = (" ".join(plain_text(text).split()) for text in (asked.question, *asked.options))
    return replace(asked, question=question, options=tuple(options))


def _hash(story: Story | None, questions: Sequence[ChoiceQuestion]) -> str:
    """Stored answers are matched by it, so the shape of what is hashed must never change."""
    told: object = ""
    if story:
        [scenario] = story.scenarios
        text = {"background": scenario.background, "dialogue": [turn.line for turn in scenario.dialogue]}
        told = {"main character": story.main_character, "story": [text]}
    shown = [
        (asked.question, [f"{string.ascii_lowercase[at]}. {text}" for at, text in enumerate(asked.options)])
        for asked in questions
    ]
    content = " ".join(msgspec.json.encode([told, shown]).decode().split())
    return hashlib.sha256(content.encode()).hexdigest()[:8]
