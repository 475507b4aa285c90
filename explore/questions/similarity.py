"""Decides when two texts may say the same thing.

A search for hard items runs straight to distractors that are also right, so the rules lean towards
"the same": a good distractor lost is cheap, and a second right answer is a wrong label.
"""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache

import snowballstemmer

_SHARE = 0.6
_STEMMER = snowballstemmer.stemmer("english")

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


def _words_of(text: str) -> list[str]:
    return text.casefold().translate(_SPACING).split()


@lru_cache(maxsize=4096)
def plain(text: str) -> str:
    """Equal for texts that differ only in case, spacing and punctuation."""
    return " ".join(_words_of(text)) or text


@lru_cache(maxsize=50_000)
def _root(word: str) -> str:
    return _FAMILY.get(word) or str(_STEMMER.stemWord(word))


def share_most_words(one: frozenset[str], other: frozenset[str]) -> bool:
    shared = len(one & other)
    return shared >= _SHARE * (len(one) + len(other) - shared)


@lru_cache(maxsize=4096)
def roots(text: str) -> tuple[str, ...]:
    """Its words, stemmed, with common synonyms for emotions merged."""
    return tuple(map(_root, _words_of(text)))


@dataclass(frozen=True)
class _Words:
    every: frozenset[str]
    meaning: frozenset[str]


class Similarity:
    """Compares the texts of one story. Its characters' names are in most of them, and carry no meaning."""

    def __init__(self, names: str) -> None:
        self._ignored = _FILLER_WORDS | set(plain(names).split())
        self._known: dict[str, _Words] = {}

    def alike(self, first: str, second: str) -> bool:
        """They share 60% of all their words, or half the meaningful words of the shorter."""
        one, other = self._words(first), self._words(second)
        if share_most_words(one.every, other.every):
            return True
        shorter = min(len(one.meaning), len(other.meaning))
        return 2 * len(one.meaning & other.meaning) >= shorter

    def says(self, whole: str, part: str) -> bool:
        """Most of what `part` means is in `whole`."""
        words = self._words(part).meaning
        return len(words & self._words(whole).meaning) >= _SHARE * len(words)

    def _words(self, text: str) -> _Words:
        if text not in self._known:
            every = frozenset(plain(text).split())
            self._known[text] = _Words(every, frozenset(map(_root, every - self._ignored or every)))
        return self._known[text]
