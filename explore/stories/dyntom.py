"""Reads the content of a DynToM `story.json`."""

from explore.stories.json_fields import Field, plain_key, plain_text
from explore.stories.numbering import by_scenario
from explore.stories.sketch import read_sketch
from explore.stories.story import Scenario, Story, Turn

# DynToM has 5 to 7. The orders of a sequence that are weighed take memory by the square of this.
_MOST_SCENARIOS = 40
_SPEAKER_KEYS = {"speaker", "character", "name", "role"}
_LINE_KEYS = {"line", "text", "utterance", "dialogue", "content"}


def read_story(story_id: str, field: Field) -> Story:
    body = field.get("story")
    scenarios = tuple(_scenario(scenario) for scenario in by_scenario(body))
    sketch = field.find("sketch")
    # Questions about change are made from a sketch.
    fewest = 2 if sketch and sketch.value else 1
    if not fewest <= len(scenarios) <= _MOST_SCENARIOS:
        raise body.error(f"needs {fewest} to {_MOST_SCENARIOS} scenarios, but has {len(scenarios)}")
    _check_count(field.find("scenario numbers"), len(scenarios))
    characters = field.find("characters information")
    return Story(
        id=story_id,
        main_character=field.get("main character").line(),
        characters=characters.text(may_be_empty=True) if characters else "",
        scenarios=scenarios,
        sketch=read_sketch(sketch, len(scenarios)) if sketch and sketch.value else None,
    )


def without_sketch(field: Field) -> dict[str, object]:
    """The content of a `story.json` as it was given, less what gives the answers away."""
    return {key: value.value for key, value in field.entries() if plain_key(key) != "sketch"}


def write_story(story: Story) -> dict[str, object]:
    """The content of a `story.json` that reads back as this story, less its sketch."""
    return {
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


def _check_count(stated: Field | None, count: int) -> None:
    if stated and str(stated.value).strip().removesuffix(".0").lstrip("0") != str(count):
        raise stated.error(f"says {stated.value!r}, but the story has {count} scenarios")


def _scenario(field: Field) -> Scenario:
    for key, value in field.entries():
        if plain_key(key) not in ("background", "dialogue") and value.value:
            raise value.error("would be left out of the prompt; move it into 'background' or 'dialogue'")
    scenario = Scenario(field.get("background").text(may_be_empty=True), tuple(_turns(field.get("dialogue"))))
    if not scenario.background and not scenario.dialogue:
        raise field.error("is empty")
    return scenario


def _turns(field: Field) -> list[Turn]:
    if isinstance(field.value, list):
        return [turn for element in field.elements() for turn in _element_turns(element)]
    return _element_turns(field)


def _element_turns(field: Field) -> list[Turn]:
    if not isinstance(field.value, dict):
        return [Turn("", line.strip()) for line in field.text(may_be_empty=True).splitlines() if line.strip()]
    entries = field.entries()
    speakers = [value for key, value in entries if plain_key(key) in _SPEAKER_KEYS]
    lines = [value for key, value in entries if plain_key(key) in _LINE_KEYS]
    if len(entries) == 2 and speakers and lines:
        return [Turn(speakers[0].line(), lines[0].text(may_be_empty=True))]
    return [Turn(plain_text(speaker), line.text(may_be_empty=True)) for speaker, line in entries]
