"""Decides when two texts may say the same thing, and retells a story's texts with other names.

A search for hard items runs straight to distractors that are also right, so the rules lean towards
"the same": a good distractor lost is cheap, and a second right answer is a wrong label.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product
from statistics import fmean
from typing import NamedTuple

import snowballstemmer

from explore.questions.question import sketch_of
from explore.stories.story import Sketch, State, Story, Track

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
# These are shares of a text's meaningful words. A scenario with less than `_SOME` does not tell the text.
_SOME, _HALF, _MOST = 1 / 3, 0.5, 0.6
# A story that was written from its sketch has the words of more than this share of the states.
_FEW_STATES = 0.25
# A reason must point to its own step this many times as strongly as to the one that is asked about.
_CLEARLY = 2
# Votes are whole numbers, so that a tie does not depend on the order of a sum.
_VOTE = 1680
# What someone means to do and what they do are often one thing in two wordings.
TWIN_STATES: dict[State, State] = {"intention": "action", "action": "intention"}

# Where a story tells one of these feelings, a reader may well see the others too.
_GLAD = "happy satisfied excited"
# Reasons and influences are made of these, whatever happens in the story.
_VAGUE = """belief emotion emotional intention action state scenario change shift turn move transition adjust
evolve evolution progress development increase continue further new deeper direct directly
positive negative response reaction outcome result feedback interaction conversation discussion situation
behavior approach need desire want decide decision realize realization recognition understanding perceive
perception observation based due after during following because lead cause make drive driven prompt motivate
influence guide fuel trigger combined translate manifest take"""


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


def shorten_name(name: str) -> str:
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


class ParaphraseFilter:
    """Tests, from one story's words, whether a key is borne out and whether an option may also be right.

    An option that only shares some words with the scenario passes, since that is what tempts a reader.
    """

    def __init__(self, story: Story) -> None:
        self.story = story
        self.similarity = Similarity(" ".join(character.name for character in characters_of(story)))
        self._holding: dict[tuple[str, State, int], bool] = {}
        self._votes: dict[str, list[int]] = {}

    @cached_property
    def sketch(self) -> Sketch:
        return sketch_of(self.story)

    def share_told(self, text: str, at: int) -> float:
        """Gives the share of the text's meaningful words that the scenario has."""
        words = self.similarity.words(text)
        return (words.meaning & self._told[at]).bit_count() / words.weight

    def is_told_elsewhere(self, text: str, at: int) -> bool:
        """Stories sometimes stray from their sketch, and tell a state in another scenario."""
        shares = self._list_shares(text)
        return shares[at] < _HALF and max(shares) >= max(_MOST, shares[at] + _SOME)

    def bears_out(self, state: State, at: int) -> bool:
        """Whether the scenario tells the sketch's state, in either of its wordings."""
        is_told = self._has_words_of(state, at) or self._is_sketched_in_other_words
        return is_told and not self.is_told_elsewhere(self.sketch.tracks[state].short[at], at)

    def may_hold(self, text: str, state: State, at: int) -> bool:
        """Whether the sketch has that state there in like words, or the story tells it as well as the key."""
        if (key := (text, state, at)) not in self._holding:
            track, similarity = self.sketch.tracks[state], self.similarity
            twin = self.sketch.tracks[TWIN_STATES.get(state, state)]
            wordings = (track.long[at], twin.short[at], twin.long[at])
            self._holding[key] = (
                similarity.alike(text, track.short[at])
                or any(similarity.says(wording, text) for wording in wordings)
                or (state == "emotion" and all(map(self._is_glad, (text, track.short[at]))))
                or self._is_told_as_well(text, track.short[at], at)
            )
        return self._holding[key]

    def specifics(self, text: str) -> int:
        """Gives the meaningful words of a reason or an influence as bits, minus the vague ones."""
        return self.similarity.words(text).meaning & ~self.similarity.words(_VAGUE).meaning

    def share_specifics(self, first: str, second: str) -> bool:
        """Whether one text has half of the other's specific words. A text with none may stand for any."""
        ours, theirs = self.specifics(first), self.specifics(second)
        return 2 * (ours & theirs).bit_count() >= min(ours.bit_count(), theirs.bit_count())

    def explains(self, reason: str, at: int) -> bool:
        """Whether the reason names something in the step to that scenario, as much as in any other step."""
        steps = self._vote_on_steps(reason)
        return steps[at - 1] == max(steps) > 0

    def may_explain(self, reason: str, answer: str, at: int) -> bool:
        """A reason such as "Positive response" explains any step. So a wrong one must name something that
        belongs to another step, and be unlike every state's reason for the step to that scenario."""
        steps = self._vote_on_steps(reason)
        told, own = self._vote_on_scenarios(reason), self._vote_on_scenarios(answer)
        # If the answer lies in the scenario that the step leaves, whatever else happens there may do too.
        here = told[at - 1] + told[at] if own[at - 1] >= max(own[at], 1) else steps[at - 1]
        reasons = (track.reasons[at - 1] for track in self.sketch.tracks.values())
        return (
            not any(steps)
            or _CLEARLY * here > max(steps)
            or any(self.specifics(other) and self.share_specifics(reason, other) for other in reasons)
        )

    def _has_words_of(self, state: State, at: int) -> bool:
        track = self.sketch.tracks[state]
        return self.share_told(track.short[at], at) >= _SOME or self.share_told(track.long[at], at) >= _HALF

    @cached_property
    def _is_sketched_in_other_words(self) -> bool:
        """An annotator's sketch may be, since it infers the states. Missing words then say nothing."""
        cells = product(self.sketch.tracks, range(len(self._told)))
        return fmean(self._has_words_of(*cell) for cell in cells) <= _FEW_STATES

    def _is_told_as_well(self, text: str, answer: str, at: int) -> bool:
        """In a tie, a text that another scenario tells better is a mere echo."""
        shares, own = self._list_shares(text), self.share_told(answer, at)
        return shares[at] >= _HALF and (shares[at] > own or shares[at] == own == max(shares))

    def _list_shares(self, text: str) -> list[float]:
        return [self.share_told(text, at) for at in range(len(self._told))]

    def _is_glad(self, feeling: str) -> bool:
        return bool(self.similarity.words(feeling).meaning & self.similarity.words(_GLAD).meaning)

    def _vote_on_steps(self, reason: str) -> list[int]:
        """Says how strongly the reason points to each step. The scenario that a step leaves counts half."""
        return [before // 2 + after for before, after in pairwise(self._vote_on_scenarios(reason))]

    def _vote_on_scenarios(self, reason: str) -> list[int]:
        """Each specific word has one vote, which is shared among the scenarios that have it."""
        if reason not in self._votes:
            votes, left = [0] * len(self._told), self.specifics(reason)
            while word := left & -left:
                left ^= word
                places = [at for at, words in enumerate(self._told) if words & word]
                for at in places:
                    votes[at] += _VOTE // len(places)
            self._votes[reason] = votes
        return self._votes[reason]

    @cached_property
    def _told(self) -> list[int]:
        """The meaningful words of each scenario, as bits."""
        return [self.similarity.words(scenario.words()).meaning for scenario in self.story.scenarios]
