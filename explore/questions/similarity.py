"""Decides when two texts may say the same thing.

A search for hard items runs straight to distractors that are also right, so the rules lean towards
"the same": a good distractor lost is cheap, and a second right answer is a wrong label.

A story's characters, and retelling one story's sketch with another's.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import snowballstemmer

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


_SHARE = 0.6

_FILLER = """a an the and or but of to in on at by for from with about as into that this these those it its
is are was were be been being am has have had do does did will would might may could can s t he she him
her his hers they them their himself herself now still more very slightly somewhat bit initial initially
feel feels feeling felt believe believes believing think thinks intend intends"""

# Words that DynToM's sketches use for one another. Each line counts as one word.
_SYNONYMS = """anxious anxiety worried worry concerned concern nervous apprehensive apprehension uneasy
happy happiness joy joyful glad pleased delighted elated cheerful
satisfied satisfaction content contentment fulfilled fulfillment
frustrated frustration annoyed annoyance irritated irritation exasperated
angry anger furious mad
sad sadness unhappy sorrow dejected
afraid fear fearful scared frightened
hopeful hope optimistic optimism
relieved relief reassured
grateful gratitude thankful appreciative
excited excitement enthusiastic enthusiasm eager thrilled
determined determination resolute
empathetic empathy sympathetic sympathy compassionate compassion
doubtful doubt skeptical sceptical skepticism uncertain uncertainty unsure
confused confusion puzzled perplexed
curious curiosity intrigued
proud pride
guilty guilt remorseful remorse regretful regret
suspicious suspicion distrustful
disappointed disappointment disheartened discouraged"""

_FILLER_WORDS = frozenset(_FILLER.split())
_FAMILY = {word: line.split()[0] for line in _SYNONYMS.splitlines() for word in line.split()}


class _Spacing(dict[int, int]):
    """Maps all but letters, digits and marks to a space. `\\w` would cut a word at its marks."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LNM" else ord(" ")
        return self[code]


_SPACING = _Spacing()


_ASCII_SPACING = bytes(_SPACING[code] for code in range(128)).lower().ljust(256)


def _words_of(text: str) -> list[str]:
    if text.isascii():
        return text.encode().translate(_ASCII_SPACING).decode().split()
    return text.casefold().translate(_SPACING).split()


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """Equal for texts that differ only in case, spacing and punctuation."""
    return " ".join(_words_of(text)) or text


@lru_cache(maxsize=50_000)
def _root(word: str) -> str:
    """A stemmer holds the word that it works on, so threads cannot share one."""
    return _FAMILY.get(word) or str(snowballstemmer.stemmer("english").stemWord(word))


def share_most_words(one: frozenset[str], other: frozenset[str]) -> bool:
    shared = len(one & other)
    return shared >= _SHARE * (len(one) + len(other) - shared)


@lru_cache(maxsize=4096)
def roots(text: str) -> tuple[str, ...]:
    """Its words, stemmed, with common synonyms for emotions merged."""
    return tuple(map(_root, _words_of(text)))


@lru_cache(maxsize=4096)
def meaningful(text: str) -> frozenset[str]:
    """The roots of its words, less those that carry no meaning."""
    return frozenset(_root(word) for word in _words_of(text) if word not in _FILLER_WORDS)


class _Bits(dict[str, int]):
    """Gives each word a bit. Sets of words are compared several times quicker as numbers."""

    def __missing__(self, word: str) -> int:
        self[word] = bit = 1 << len(self)
        return bit


class Words(NamedTuple):
    """A text's words and the roots of its meaningful ones, as bits and counts."""

    every: int
    size: int
    meaning: int
    weight: int

    def is_like_any(self, others: Iterable["Words"]) -> bool:
        """Two texts are alike if they share 60% of all their words, or half the shorter's meaningful ones."""
        every, size, meaning, weight = self
        for their_every, their_size, their_meaning, their_weight in others:
            shared = 2 * (meaning & their_meaning).bit_count()
            if shared >= weight or shared >= their_weight:
                return True
            shared = (every & their_every).bit_count()
            if shared >= _SHARE * (size + their_size - shared):
                return True
        return False


class Similarity:
    """Compares the texts of one story. Its characters' names are in most of them, and carry no meaning."""

    def __init__(self, names: str) -> None:
        self._ignored = _FILLER_WORDS | set(plain(names).split())
        self._known: dict[str, Words] = {}
        self._bit = _Bits().__getitem__

    def alike(self, first: str, second: str) -> bool:
        return self.words(first).is_like_any((self.words(second),))

    def overlap(self, first: str, second: str) -> float:
        """The share of their meaningful words that they have in common."""
        one, other = self.words(first).meaning, self.words(second).meaning
        return (one & other).bit_count() / (one | other).bit_count()

    def says(self, whole: str, part: str) -> bool:
        """Most of what `part` means is in `whole`."""
        words = self.words(part)
        return (words.meaning & self.words(whole).meaning).bit_count() >= _SHARE * words.weight

    def words(self, text: str) -> Words:
        if (words := self._known.get(text)) is None:
            every, bit = set(plain(text).split()), self._bit
            meaning = set(map(_root, every - self._ignored or every))
            words = Words(sum(map(bit, every)), len(every), sum(map(bit, meaning)), len(meaning))
            self._known[text] = words
        return words
