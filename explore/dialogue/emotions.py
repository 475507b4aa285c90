"""ToMESC's rated emotions, the rule for mixed ones, and the string that holds them."""

import re
from collections.abc import Mapping

Ratings = dict[str, int]

SCALE = (0, 1, 2, 3)
BASIC = ("sadness", "disgust", "anger", "anticipation", "joy", "trust", "fear", "surprise")
# Each is the dyad of Plutchik's that is nearest to its name.
MIXED = {
    "hopelessness": ("sadness", "fear"),
    "remorse": ("sadness", "disgust"),
    "disappointment": ("sadness", "surprise"),
    "sentimentality": ("sadness", "trust"),
    "jealousy": ("sadness", "anger"),
    "pessimism": ("sadness", "anticipation"),
    "embarrassment": ("disgust", "fear"),
    "pride": ("anger", "joy"),
    "nervousness": ("fear", "anticipation"),
    "delight": ("joy", "surprise"),
    "gratitude": ("joy", "trust"),
    "hope": ("trust", "anticipation"),
    "guilt": ("joy", "fear"),
    "curiosity": ("surprise", "trust"),
}
EMOTIONS = (*BASIC, *MIXED)

_LEAST_TO_MIX = 2
_STRENGTHS = {1: "slight", 2: "moderate", 3: "strong"}
_ASIDE = re.compile(r"\([^()]*[^\W\d][^()]*\)")
_RATING = re.compile(
    rf"\b({'|'.join(EMOTIONS)}|sentimental)\b[\s\"'*:=(]*(-?\d{{1,9}}(?:\.\d+)?)", re.IGNORECASE
)


def mixable(basic: Mapping[str, int]) -> list[str]:
    """The mixed emotions that may be rated: those whose two parts are both at least 2."""
    return [name for name, parts in MIXED.items() if min(basic[part] for part in parts) >= _LEAST_TO_MIX]


def by_the_rule(ratings: Mapping[str, int]) -> Ratings:
    allowed = (*BASIC, *mixable(ratings))
    return {name: ratings[name] if name in allowed else 0 for name in EMOTIONS}


def write_emotion(ratings: Ratings) -> str:
    basic, mixed = (", ".join(f"{name.title()}: {ratings[name]}" for name in part) for part in (BASIC, MIXED))
    return f"[Basic] {basic} [Mixed] {mixed}"


def read_emotion(text: str) -> Ratings:
    """As rated, so the rule may be broken. A mixed emotion that the rule bars may be left out."""
    ratings: Ratings = {}
    for written, number in _RATING.findall(_ASIDE.sub("", text)):
        name = "sentimentality" if written.lower() == "sentimental" else written.lower()
        if float(number) not in SCALE or ratings.setdefault(name, int(float(number))) != float(number):
            raise ValueError(f"should rate {name} once, from 0 to 3")
    missing = [name for name in BASIC if name not in ratings]
    if missing := missing or [name for name in mixable(ratings) if name not in ratings]:
        raise ValueError(f"has no rating for {missing[0]}, as in '{missing[0].title()}: 2'")
    return {name: ratings.get(name, 0) for name in EMOTIONS}


def in_words(ratings: Mapping[str, int]) -> str:
    return ", ".join(f"{_STRENGTHS[value]} {name}" for name, value in ratings.items() if value) or "none"
