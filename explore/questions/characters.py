"""A story's characters, and retelling one story's sketch with another's."""

import re
from dataclasses import dataclass
from functools import lru_cache

from explore.stories.story import Sketch, Story, Track

_CHARACTER = re.compile(r"\*\*(?:Main Character|\d+)\*\*: *([^,*]+), *(\w+)")
_PRONOUN = re.compile(r"\b(?:he|him|his|himself|she|her|hers|herself)\b", re.IGNORECASE)
_FULL_NAME = re.compile(r"(?!Speaker|Person|User|Doctor|Nurse|Officer|Professor|The )([A-Z][a-z]+) [A-Z]\w+")


@dataclass(frozen=True)
class Character:
    name: str
    gender: str


def characters_of(story: Story) -> list[Character]:
    """The main character first. Where the description has another form, the speakers stand in."""
    described = [Character(*found) for found in _CHARACTER.findall(story.characters) if found[0].strip()]
    if described:
        return described
    speakers = dict.fromkeys(turn.speaker for scenario in story.scenarios for turn in scenario.dialogue)
    rest = [name for name in speakers if name[:1].isupper() and name not in story.main_character]
    return [Character(name, "") for name in (story.main_character, *rest)]


def short_name(name: str) -> str:
    """A first name, or all of such a name as "Dr. Lee" or "Speaker 1"."""
    return match[1] if (match := _FULL_NAME.fullmatch(name)) else name


def genders(characters: list[Character]) -> tuple[str, ...]:
    return tuple(each.gender for each in characters)


class NameSwap:
    """Tells one story's texts with another's names."""

    def __init__(self, old: list[Character], new: list[Character]) -> None:
        self._names = {word: "" for character in old for word in character.name.split()}
        for before, after in reversed(list(zip(old, new, strict=False))):
            self._names[before.name.split()[-1]] = after.name.split()[-1]
            self._names[before.name.split()[0]] = after.name.split()[0]
        self._pattern = _any_of(tuple(self._names))
        self._same_genders = genders(old) == genders(new) and bool(old[0].gender)

    def text(self, text: str) -> str:
        """Empty if it cannot be retold."""
        pieces = self._pattern.split(text)
        pieces[1::2] = names = [self._names[name] for name in pieces[1::2]]
        # A name with no counterpart, a scenario's number or a wrong pronoun would mark the text as foreign.
        if (
            not all(names)
            or "scenario" in text.casefold()
            or (not self._same_genders and _PRONOUN.search(text))
        ):
            return ""
        return "".join(pieces)

    def sketch(self, sketch: Sketch) -> Sketch:
        def retold(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(map(self.text, texts))

        return Sketch(
            {
                state: Track(retold(t.short), retold(t.long), retold(t.reasons))
                for state, t in sketch.tracks.items()
            },
            {state: retold(texts) for state, texts in sketch.influences.items()},
        )


@lru_cache(maxsize=2048)
def _any_of(words: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(map(re.escape, words))})\b")
