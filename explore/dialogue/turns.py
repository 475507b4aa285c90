"""What the readers of all layouts share: lines, speakers, and the turns that they add up to.

Where a text's scenarios begin.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

from explore.stories.story import Turn

T = TypeVar("T")

ENDED = re.compile(r"""[.!?\u2026\u3002\uff01\uff1f]["'\u201d\u2019)\]*_]*$""")
_NUMBERED = r"(?:scenario|scene|chapter|act)(?: ?\d+| (?-i:[IVX]+)\b)"
# A whole line. Its group is what follows a heading's number.
BREAK = re.compile(
    rf"(?:[-=*_] ?){{3,}}|[#* ]*{_NUMBERED}(?:[,.]? {_NUMBERED})?\**(?: ?[:.-]\** ?(.*))?", re.IGNORECASE
)


def cut_evenly(pieces: Sequence[T], count: int) -> list[Sequence[T]]:
    edges = pairwise(len(pieces) * at // count for at in range(count + 1))
    return [pieces[start:end] for start, end in edges]


CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[apAP]\.? ?[mM]\.?)?"
DATE = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}\.?"
TIME_ALONE = re.compile(rf"[\[(]?{CLOCK}[\])]?")
_PREPOSITIONS = ("at", "by", "until", "till", "around", "after", "before")
_AFTER_NO_PREPOSITION = "".join(rf"(?<! {word} )" for word in _PREPOSITIONS)
# As a short line does under a name in a chat that was copied.
ENDS_IN_A_TIME = re.compile(rf"^(?:\S+ ){{1,7}}{_AFTER_NO_PREPOSITION}[\[(]?{CLOCK}[\])]?:?$")
STAMPED = re.compile(rf"^[\[(]?[\d./, -]*\d:\d\d|{ENDS_IN_A_TIME.pattern}")
LABEL = re.compile(r"((?:[^\s:\uff1a]+ ){0,14}?[^\s:\uff1a]+) ?(?::(?![\d/()])|\uff1a)")
HEADER = re.compile(
    r"(?i)\W*(?:title|date|time|place|location|setting|participants|attendees|present|cast|characters"
    r"|duration|guild|channel|meeting|topic|project|source|transcript|notes?|edit|p\.?s)\W*:"
)
# As "The truth is" does, before a colon, and "See you at" before a time.
CLAUSE = re.compile(rf" (?:is|was|are|were|this|that|thing|said|says|asked|{'|'.join(_PREPOSITIONS)})$")
# Labels that order what one person says.
_SIGNPOST = re.compile(
    r"(?i)(?:first|second|third|last|final)(?:ly)?"
    r"|(?:reason|example|update|summary|result|step|option)s?(?: \w)?"
)
# Messengers put these around phone numbers, mentions and notices, and some exports pad with NUL.
_MARKS = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u202a\u202b\u202c\u2068\u2069\ufeff"))
_PARTICLES = {"de", "del", "der", "van", "von", "bin", "al", "da", "la", "of", "the"}


@dataclass(frozen=True)
class Line:
    """`above` is the text of the line before it, and is empty where a paragraph starts."""

    number: int
    text: str
    written: str
    above: str

    @property
    def is_apart(self) -> bool:
        """Whether it cannot be the rest of a sentence."""
        return not self.above or ENDED.search(self.above) is not None


class MisfitError(Exception):
    """A line that a layout cannot account for."""

    def __init__(self, line: Line, cause: str) -> None:
        super().__init__(f"{line.text[:60]!r} {cause}")
        self.line = line


@dataclass
class Part:
    """A scene. A turn with no speaker is a notice or a direction."""

    background: list[str] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)

    def extend(self, text: str) -> None:
        last = self.turns.pop()
        self.turns.append(Turn(last.speaker, f"{last.line} {text}".strip()))


def lines_of(text: str) -> list[Line]:
    """Those that are not blank."""
    written = text.split("\n")
    texts = [" ".join(line.translate(_MARKS).split()) for line in written]
    rows = enumerate(zip(texts, written, ["", *texts], strict=False), 1)
    return [Line(number, *row) for number, row in rows if row[0]]


def paragraphs(lines: Iterable[Line]) -> list[list[Line]]:
    blocks: list[list[Line]] = []
    for line in lines:
        blocks += [] if line.above else [[]]
        blocks[-1].append(line)
    return blocks


def initials(name: str) -> str:
    return "".join(word[0] for word in name.split()).upper()


class Speakers:
    """The labels that open a file's turns. Those that differ only in case are one."""

    def __init__(self, labels: Iterable[str]) -> None:
        labels = [label for label in labels if not (CLAUSE.search(label) or _SIGNPOST.fullmatch(label))]
        self._uses = Counter(label.casefold() for label in labels)
        self._spellings = {label.casefold(): label for label in reversed(labels)}
        self.regulars = {self._spellings[name] for name, uses in self._uses.items() if uses > 1}
        names = "|".join(map(re.escape, sorted(self.regulars, key=len, reverse=True)))
        self._opening = re.compile(rf"\W*(?:{names or '(?!)'})(?![\w'\u2019])", re.IGNORECASE)

    def named(self, label: str) -> str | None:
        """The speaker, as first written. `my sister` is one only if it comes again."""
        name = self._spellings.get(label.casefold())
        is_title = not any(word.islower() and word not in _PARTICLES for word in label.split()[1:])
        return name if is_title or name in self.regulars else None

    def after_name(self, text: str) -> str | None:
        """The rest of a line that starts with the name of someone who speaks more than once."""
        return text[match.end() :] if (match := self._opening.match(text)) else None

    def check(self, name: str, line: Line, is_apart: bool) -> None:
        """Refuses a name that may be a word of the last speaker's, or another speaker's second name."""
        words = name.casefold().replace(",", "").split()
        is_rare = name not in self.regulars
        for other in sorted(self.regulars - {name}):
            is_within = set(other.casefold().split()) <= set(words)
            is_initials = other.isupper() and initials(name) == other.replace(".", "")
            if (is_rare and (is_within or is_initials)) or (is_within and "to" in words):
                raise MisfitError(line, f"may or may not be {other}'s. Give each speaker one name throughout")
        is_unlike = name.islower() and not any(map(str.islower, self.regulars))
        if is_rare and self.regulars and (is_unlike or not is_apart) and line.above:
            raise MisfitError(
                line,
                f"may be a turn of {name}, who speaks nowhere else, or go on from the line before. Put a "
                "blank line above it, or join it to that line",
            )
