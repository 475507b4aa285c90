"""Writes one story from its brief: an outline, then the sketch, and then each scenario from the sketch.

A scenario that fails a check is written again, up to `judge.repairs` times.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from msgspec import convert

from explore.dialogue.states import write_sketch
from explore.generation.briefs import Brief, list_names
from explore.generation.checks import find_unsupported, recites
from explore.judge.verification import Judge, list_schema, object_schema, read_text, text_field
from explore.models.protocol import Model
from explore.questions.question import sketch_of
from explore.questions.similarity import plain
from explore.settings.schema import Settings
from explore.stories.story import Scenario, Sketch, State, Story, Turn

Fault = Literal["malformed", "static", "recites", "unsupported", "copy"]

_TEMPERATURE = 0.7
_LONGEST_EVENT, _LONGEST_TEXT = 300, 500
_FEWEST_TURNS, _MOST_TURNS = 2, 5
_FEWEST_STATES = 3

_OUTLINE = """Outline a story in {count} scenarios about {main} and {other}, who are {relation}. It \
takes place at {place}. Early on, {turns[0]}. Later, {turns[1]}. {ending}

In each scenario, something happens that changes what {main} believes, feels, intends and does.{aim} Be \
concrete, and name nobody else. Reply in JSON, with the one field "events": a list of {count} sentences, one \
for each scenario."""
_AIM = (
    " Make {main}'s {state} in scenario {number} easy to confuse with the one in scenario {neighbour}, "
    "though a careful reader can tell them apart."
)
_SCENARIO = """A scenario of another story shows the form:
{example}

Now write scenario {number} of the story about {main} and {other}. This happens in it: {event}

A reader must be able to tell these from it:
{states}

Show them through what happens and what the two say. Use other words than the list does, and do not run \
ahead of this scenario.{advice} Reply in JSON, with a "background" of one or two sentences, and a \
"dialogue" of {turns} turns."""
_SHOW_CLEARLY = " Make {main}'s {states} especially clear."


@dataclass(frozen=True)
class Draft:
    """A draft with a `fault` is dropped. `repaired` has a fault for each scenario that was written again."""

    story: Story | None
    fault: Fault | None = None
    repaired: tuple[Fault, ...] = ()


class Writer:
    """`threshold` is the support that the judge must find for each state."""

    def __init__(self, model: Model, brief: Brief, settings: Settings, threshold: float) -> None:
        self._model, self._brief, self._settings, self._threshold = model, brief, settings, threshold

    async def write(self) -> Draft:
        brief = self._brief
        if (outline := await self._write_outline()) is None:
            return Draft(None, "malformed")
        sketch = await write_sketch(self._make_judge(outline), brief.example.sketch)
        if isinstance(sketch, str):
            return Draft(None, "malformed")
        outline = replace(outline, sketch=sketch)
        if any(len(set(map(plain, track.short))) < _FEWEST_STATES for track in sketch.tracks.values()):
            return Draft(outline, "static")
        if self._names_example(sketch):
            return Draft(outline, "copy")
        return await self._tell(outline)

    async def _write_outline(self) -> Story | None:
        """The outline is a story whose scenarios have one sentence each."""
        brief, count = self._brief, self._brief.scenarios
        cast = Story(brief.name, brief.main.name, brief.characters, (), None)

        def read(fields: Any) -> Story:
            events = [read_text(event, _LONGEST_EVENT) for event in convert(fields["events"], list)]
            if len(events) != count:
                raise ValueError("not one event for each scenario")
            return replace(cast, scenarios=tuple(Scenario(event, ()) for event in events))

        fields: dict[str, object] = {"events": list_schema(text_field(_LONGEST_EVENT), count)}
        return await self._make_judge(cast).fill(render_outline_task(brief), fields, read)

    async def _tell(self, outline: Story) -> Draft:
        story, repaired = outline, list[Fault]()
        sketch, unshown = sketch_of(outline), dict[int, list[State]]()
        faults: dict[int, Fault] = {}
        for attempt in range(self._settings.judge.repairs + 1):
            repaired += faults.values()
            for at in faults if attempt else range(len(outline.scenarios)):
                task = render_scenario_task(self._brief, outline, at, unshown.get(at, ()))
                if (scenario := await self._write_scenario(story, at, task, attempt)) is None:
                    return Draft(story, "malformed", tuple(repaired))
                story = replace(
                    story, scenarios=(*story.scenarios[:at], scenario, *story.scenarios[at + 1 :])
                )
            unshown = {}
            for question in await find_unsupported(self._make_judge(story), self._threshold):
                unshown.setdefault(question.at, []).append(question.state)
            faults = {}
            for at, scenario in enumerate(story.scenarios):
                if recites(scenario, (track.long[at] for track in sketch.tracks.values())):
                    faults[at] = "recites"
                elif at in unshown:
                    faults[at] = "unsupported"
            if not faults:
                break
        return Draft(story, next(iter(faults.values()), None), tuple(repaired))

    async def _write_scenario(self, story: Story, at: int, task: str, attempt: int) -> Scenario | None:
        """The judge reads only the scenarios before this one."""
        people = (self._brief.main, self._brief.other)
        speakers = {name: person.first_name for person in people for name in (person.first_name, person.name)}

        def read(fields: Any) -> Scenario:
            turns = tuple(
                Turn(speakers[convert(turn["speaker"], str)], read_text(turn["line"], _LONGEST_TEXT))
                for turn in convert(fields["dialogue"], list[dict[str, Any]])
            )
            scenario = Scenario(read_text(fields["background"], _LONGEST_TEXT), turns)
            if len(turns) < _FEWEST_TURNS or self._names_example(scenario):
                raise ValueError("too short, or about the example's people")
            return scenario

        speaker = {"type": "string", "enum": [person.first_name for person in people]}
        turn = object_schema(speaker=speaker, line=text_field(_LONGEST_TEXT))
        dialogue = list_schema(turn, _count_turns(self._brief, at))
        judge = self._make_judge(replace(story, scenarios=story.scenarios[:at]), attempt)
        return await judge.fill(task, {"background": text_field(_LONGEST_TEXT), "dialogue": dialogue}, read)

    def _make_judge(self, story: Story, attempt: int = 0) -> Judge:
        """A repair may have the same prompt as the try before it, so it needs another seed."""
        return Judge(self._model, story, self._settings.judge, self._settings.seed + attempt, _TEMPERATURE)

    def _names_example(self, written: Sketch | Scenario) -> bool:
        return not list_names(self._brief.example).isdisjoint(re.findall(r"\w+", str(written)))


def render_outline_task(brief: Brief) -> str:
    main, count, aim = brief.main.first_name, brief.scenarios, ""
    if brief.aim:
        number = min(brief.aim.scenario, count)
        aim = _AIM.format(main=main, state=brief.aim.state, number=number, neighbour=number - 1 or 2)
    return _OUTLINE.format(
        count=count,
        main=main,
        other=brief.other.first_name,
        relation=brief.relation,
        place=brief.place,
        turns=brief.turns,
        ending=brief.ending,
        aim=aim,
    )


def render_scenario_task(brief: Brief, outline: Story, at: int, unshown: Sequence[State] = ()) -> str:
    """`unshown` are the states that the last try at this scenario did not show."""
    main, example = brief.main.first_name, _pick_example(brief, at)
    turns = [{"speaker": turn.speaker, "line": turn.line} for turn in example.dialogue[:_MOST_TURNS]]
    states = (f"{main}'s {state}: {track.long[at]}" for state, track in sketch_of(outline).tracks.items())
    return _SCENARIO.format(
        example=json.dumps({"background": example.background, "dialogue": turns}, ensure_ascii=False),
        number=at + 1,
        main=main,
        other=brief.other.first_name,
        event=outline.scenarios[at].background,
        states="\n".join(states),
        advice=_SHOW_CLEARLY.format(main=main, states=" and ".join(unshown)) if unshown else "",
        turns=_count_turns(brief, at),
    )


def _pick_example(brief: Brief, at: int) -> Scenario:
    return brief.example.scenarios[at % len(brief.example.scenarios)]


def _count_turns(brief: Brief, at: int) -> int:
    return min(max(len(_pick_example(brief, at).dialogue), _FEWEST_TURNS), _MOST_TURNS)
