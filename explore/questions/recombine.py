"""Makes new options from the halves of a story's texts, where the result is still a sentence."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

_FEELINGS = re.compile(r"([\w-]+)( and [\w-]+)")
_VERBS = "lead|make|cause|motivate|result|drive|prompt|evoke|bring|trigger|fuel|manifest|translate"
_CAUSE_AND_VERB = re.compile(
    rf"((?:His|Her|Their|The|\w+['\u2019]s|\w+ing) [^,]+?)(?<! to)( (?:{_VERBS})(s?) .+)"
)
_CLAUSE_AND_SENTENCE = re.compile(r"((?:Feeling|Driven|Motivated|Believing|Realizing) [^,]+)(, [^,]+)")
_NOUN_OF_FEELING = re.compile(r"(?:ion|ness|ty|ment|ce|ief|ude|ism|thy|ern|hope|joy|pride|guilt|fear)$")


class Halves(NamedTuple):
    """Two texts can exchange halves if they have the same `form`."""

    first: str
    second: str
    form: str


def feelings(text: str) -> Halves | None:
    """As in "Anxious and defensive"."""
    if match := _FEELINGS.fullmatch(text):
        return Halves(
            match[1], match[2], "nouns" if _NOUN_OF_FEELING.search(match[1].lower()) else "adjectives"
        )
    return None


def cause_and_effect(text: str) -> Halves | None:
    """As in "Her belief ... leads to ..." or "Feeling hopeful, she ..."."""
    if match := _CLAUSE_AND_SENTENCE.fullmatch(text):
        return Halves(match[1], match[2], "clause")
    if match := _CAUSE_AND_VERB.fullmatch(text):
        return Halves(match[1], match[2], "singular" if match[3] else "plural")
    return None


def recombinations(
    texts: Sequence[str], cut: Callable[[str], Halves | None]
) -> Iterator[tuple[str, int, int]]:
    """Each new text, with the indexes of the texts that gave its first half and its second."""
    halves = {at: each for at, text in enumerate(texts) if (each := cut(text))}
    for (first, one), (second, other) in permutations(halves.items(), 2):
        if one.form == other.form and one.first.lower() not in other.second.lower():
            yield one.first + other.second, first, second
