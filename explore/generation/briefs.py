"""Draws what each new story is about: its people, its place, its turns, and the weakness that it aims at.

A model that is only asked for a story writes the same one again and again, so the variety comes from here.
"""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from explore.core.errors import ExploreError
from explore.core.seeds import stream
from explore.questions.similarity import characters_of
from explore.runs.manifest import ANNOTATED, STORIES
from explore.runs.run import Run
from explore.stories.story import STATES, State, Story

log = logging.getLogger(__name__)

_INGREDIENTS = Path(__file__).with_name("ingredients.yaml")
_FEWEST_SCENARIOS, _MOST_SCENARIOS = 4, 7
_TURNS = 2


@dataclass(frozen=True)
class _Ingredients:
    names: dict[str, list[str]]
    surnames: list[str]
    occupations: list[str]
    places: list[str]
    relations: list[str]
    turns: list[str]
    endings: list[str]


@dataclass(frozen=True)
class Person:
    first_name: str
    surname: str
    gender: str
    occupation: str

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.surname}"

    def describe(self) -> str:
        return f"{self.name}, {self.gender}, is {self.occupation}."


@dataclass(frozen=True)
class Weakness:
    """A state that a target has misread. `story` is a text hash, and `error` the share of prompts missed."""

    story: str
    state: State
    scenario: int
    error: float


@dataclass(frozen=True)
class Brief:
    """`example` is a real story, which shows the form and the style."""

    name: str
    main: Person
    other: Person
    place: str
    relation: str
    turns: tuple[str, ...]
    ending: str
    example: Story
    aim: Weakness | None

    @property
    def scenarios(self) -> int:
        return min(max(len(self.example.scenarios), _FEWEST_SCENARIOS), _MOST_SCENARIOS)

    @property
    def characters(self) -> str:
        """In DynToM's form, which `characters_of` reads."""
        main, other = self.main.describe(), self.other.describe()
        return f"**Main Character**: {main}**Supporting Characters**:- **1**: {other}"


class Briefs:
    """A brief depends only on the seed and its name, so no order of work changes a story."""

    def __init__(self, examples: Sequence[Story], weaknesses: Sequence[Weakness], seed: int) -> None:
        self.examples, self.weaknesses, self._seed = examples, weaknesses, seed
        self._by_text = {story.text_hash(): story for story in examples}

    def draw(self, name: str) -> Brief:
        """A weakness is drawn as often as the target errs on it, and its story becomes the example."""
        rng, parts, aim = stream(self._seed, name, "brief"), _read_ingredients(), None
        example = rng.choice(self.examples)
        if self.weaknesses:
            [aim] = rng.choices(self.weaknesses, [weakness.error for weakness in self.weaknesses])
            example = self._by_text.get(aim.story, example)
        taken = list_names(example)
        main = _draw_person(taken, rng)
        other = _draw_person(taken | {main.first_name, main.surname}, rng)
        *turns, ending = (
            text.replace("MAIN", main.first_name).replace("OTHER", other.first_name)
            for text in (*rng.sample(parts.turns, _TURNS), rng.choice(parts.endings))
        )
        place, relation = rng.choice(parts.places), rng.choice(parts.relations)
        return Brief(name, main, other, place, relation, tuple(turns), ending, example, aim)


def find_weaknesses(run: Run) -> list[Weakness]:
    """An item that was rejected is left out, since its key may be wrong and the target right."""
    run.search_settings()
    if run.kind not in (STORIES, ANNOTATED):
        raise ExploreError(f"{run.path} searched no stories with sketches. Aim at another run.")
    weaknesses = []
    for result in run.results.values():
        kept = [verdict.item for verdict in run.verdicts(result) if verdict.accepted]
        text, items = result.story.text_hash(), (*kept, *result.unsearched_beside(kept), *result.ordinary)
        weaknesses += [
            Weakness(text, item.state, item.scenario, 1 - item.accuracy)
            for item in items
            if item.state in STATES and item.scenario and item.is_measured and item.accuracy < 1
        ]
    if not weaknesses:
        log.warning("The target of %s got no state wrong, so the stories aim at nothing.", run.path)
    return weaknesses


def list_names(story: Story) -> set[str]:
    return {word for character in characters_of(story) for word in character.name.split() if word.istitle()}


def _draw_person(taken: set[str], rng: random.Random) -> Person:
    parts = _read_ingredients()
    gender = rng.choice(list(parts.names))
    first_name, surname = (
        rng.choice([name for name in names if name not in taken])
        for names in (parts.names[gender], parts.surnames)
    )
    return Person(first_name, surname, gender, rng.choice(parts.occupations))


@cache
def _read_ingredients() -> _Ingredients:
    return msgspec.yaml.decode(_INGREDIENTS.read_bytes(), type=_Ingredients)
