"""Decides when two texts may say the same thing, and retells a story's texts with other names.

A search for hard items runs straight to distractors that are also right, so the rules lean towards
"the same": a good distractor lost is cheap, and a second right answer is a wrong label.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import snowballstemmer

from explore.stories.story import Sketch, Story, Track

# Texts say the same if they have this share of their words in common.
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

_CHARACTER = re.compile(r"\*\*(?:Main Character|\d+)\*\*: *([^,*]+), *(\w+)")
_PRONOUN = re.compile(r"\b(?:he|him|his|himself|she|her|hers|herself)\b", re.IGNORECASE)
_FULL_NAME = re.compile(r"(?!Speaker|Person|User|Doctor|Nurse|Officer|Professor|The )([A-Z][a-z]+) [A-Z]\w+")


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """The result is the same for texts that differ only in case, spacing and punctuation."""
    return " ".join(_split_words(text)) or text


@lru_cache(maxsize=4096)
def roots(text: str) -> tuple[str, ...]:
    """Stems the text's words, and merges common synonyms for emotions."""
    return tuple(map(_stem_word, _split_words(text)))


@lru_cache(maxsize=4096)
def meaningful(text: str) -> frozenset[str]:
    """Gives the roots of the text's words, minus the words that carry no meaning."""
    return frozenset(_stem_word(word) for word in _split_words(text) if word not in _FILLER_WORDS)


def share_most_words(first: frozenset[str], second: frozenset[str]) -> bool:
    shared = len(first & second)
    return shared >= _SHARE * (len(first) + len(second) - shared)


class Words(NamedTuple):
    """A text's words and the roots of its meaningful ones, as bits and counts."""

    every: int
    size: int
    meaning: int
    weight: int


class Similarity:
    """Compares the texts of one story. Its characters' names are in most of them, and carry no meaning."""

    def __init__(self, names: str) -> None:
        self._ignored = _FILLER_WORDS | set(plain(names).split())
        self._known: dict[str, Words] = {}
        self._bit = _Bits().__getitem__

    def alike(self, first: str, second: str) -> bool:
        """Two texts are alike if they share 60% of all their words, or half the shorter's meaningful ones."""
        every, size, meaning, weight = self.words(first)
        their_every, their_size, their_meaning, their_weight = self.words(second)
        if 2 * (meaning & their_meaning).bit_count() >= min(weight, their_weight):
            return True
        shared = (every & their_every).bit_count()
        return shared >= _SHARE * (size + their_size - shared)

    def overlap(self, first: str, second: str) -> float:
        """Gives the share of their meaningful words that the texts have in common."""
        ours, theirs = self.words(first).meaning, self.words(second).meaning
        return (ours & theirs).bit_count() / (ours | theirs).bit_count()

    def says(self, whole: str, part: str) -> bool:
        """Whether most of what `part` means is in `whole`."""
        words = self.words(part)
        return (words.meaning & self.words(whole).meaning).bit_count() >= _SHARE * words.weight

    def words(self, text: str) -> Words:
        if (words := self._known.get(text)) is None:
            every, bit = set(plain(text).split()), self._bit
            meaning = set(map(_stem_word, every - self._ignored or every))
            words = Words(sum(map(bit, every)), len(every), sum(map(bit, meaning)), len(meaning))
            self._known[text] = words
        return words


@dataclass(frozen=True)
class Character:
    name: str
    gender: str


def characters_of(story: Story) -> list[Character]:
    """The main character comes first. Where the description has another form, the speakers stand in."""
    described = [Character(*match) for match in _CHARACTER.findall(story.characters) if match[0].strip()]
    if described:
        return described
    speakers = dict.fromkeys(turn.speaker for scenario in story.scenarios for turn in scenario.dialogue)
    rest = [name for name in speakers if name[:1].isupper() and name not in story.main_character]
    return [Character(name, "") for name in (story.main_character, *rest)]


def short_name(name: str) -> str:
    """Gives a first name, or all of such a name as "Dr. Lee" or "Speaker 1"."""
    return match[1] if (match := _FULL_NAME.fullmatch(name)) else name


class NameSwap:
    """Tells one story's texts with another's names."""

    def __init__(self, old: list[Character], new: list[Character]) -> None:
        self._names = {word: "" for character in old for word in character.name.split()}
        for before, after in reversed(list(zip(old, new, strict=False))):
            self._names[before.name.split()[-1]] = after.name.split()[-1]
            self._names[before.name.split()[0]] = after.name.split()[0]
        self._pattern = re.compile(rf"\b({'|'.join(map(re.escape, self._names))})\b")
        genders = [character.gender for character in old]
        self._same_genders = bool(genders[0]) and genders == [character.gender for character in new]

    def text(self, text: str) -> str:
        """The result is empty if the text cannot be retold."""
        pieces = self._pattern.split(text)
        pieces[1::2] = names = [self._names[name] for name in pieces[1::2]]
        # A name with no counterpart, a scenario's number or a wrong pronoun would mark the text as foreign.
        has_wrong_pronoun = not self._same_genders and _PRONOUN.search(text)
        if not all(names) or "scenario" in text.casefold() or has_wrong_pronoun:
            return ""
        return "".join(pieces)

    def sketch(self, sketch: Sketch) -> Sketch:
        def retell(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(map(self.text, texts))

        tracks = {
            state: Track(retell(track.short), retell(track.long), retell(track.reasons))
            for state, track in sketch.tracks.items()
        }
        return Sketch(tracks, {state: retell(texts) for state, texts in sketch.influences.items()})


class _Bits(dict[str, int]):
    """Gives each word a bit. Sets of words are compared several times quicker as numbers."""

    def __missing__(self, word: str) -> int:
        self[word] = bit = 1 << len(self)
        return bit


class _Spacing(dict[int, int]):
    """Maps all but letters, digits and marks to a space. `\\w` would cut a word at its marks."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LNM" else ord(" ")
        return self[code]


_SPACING = _Spacing()
_ASCII_SPACING = bytes(_SPACING[code] for code in range(128)).lower().ljust(256)


def _split_words(text: str) -> list[str]:
    if text.isascii():
        return text.encode().translate(_ASCII_SPACING).decode().split()
    return text.casefold().translate(_SPACING).split()


@lru_cache(maxsize=50_000)
def _stem_word(word: str) -> str:
    """A stemmer holds the word that it works on, so threads cannot share one."""
    return _FAMILY.get(word) or str(snowballstemmer.stemmer("english").stemWord(word))
