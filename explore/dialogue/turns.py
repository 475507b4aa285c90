"""Splits a text into lines and speakers for every layout, and reads transcripts and plays.

In those, a turn opens with a name: `Ida: words`, or `IDA. Words`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from explore.stories.story import Turn

ENDED = re.compile(r"""[.!?\u2026\u3002\uff01\uff1f]["'\u201d\u2019)\]*_]*$""")
_NUMBERED = r"(?:scenario|scene|chapter|act)(?: ?\d+| (?-i:[IVX]+)\b)"
# A whole line. Its group is what follows a heading's number.
BREAK = re.compile(
    rf"(?:[-=*_] ?){{3,}}|[#* ]*{_NUMBERED}(?:[,.]? {_NUMBERED})?\**(?: ?[:.-]\** ?(.*))?", re.IGNORECASE
)
CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[apAP]\.? ?[mM]\.?)?"
DATE = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}\.?"
TIME_ALONE = re.compile(rf"[\[(]?{CLOCK}[\])]?")
_PREPOSITIONS = ("at", "by", "until", "till", "around", "after", "before")
_AFTER_NO_PREPOSITION = "".join(rf"(?<! {word} )" for word in _PREPOSITIONS)
# As a short line does under a name in a chat that was copied.
ENDS_IN_A_TIME = re.compile(rf"^(?:\S+ ){{1,7}}{_AFTER_NO_PREPOSITION}[\[(]?{CLOCK}[\])]?:?$")
STAMPED = re.compile(rf"^[\[(]?[\d./, -]*\d:\d\d|{ENDS_IN_A_TIME.pattern}")
_LABEL = re.compile(r"((?:[^\s:\uff1a]+ ){0,14}?[^\s:\uff1a]+) ?(?::(?![\d/()])|\uff1a)")
_HEADER = re.compile(
    r"(?i)\W*(?:title|date|time|place|location|setting|participants|attendees|present|cast|characters"
    r"|duration|guild|channel|meeting|topic|project|source|transcript|notes?|edit|p\.?s)\W*:"
)
# As "The truth is" does, before a colon, and "See you at" before a time.
_CLAUSE = re.compile(rf" (?:is|was|are|were|this|that|thing|said|says|asked|{'|'.join(_PREPOSITIONS)})$")
# Labels that order what one person says.
_SIGNPOST = re.compile(
    r"(?i)(?:first|second|third|last|final)(?:ly)?"
    r"|(?:reason|example|update|summary|result|step|option)s?(?: \w)?"
)
# Messengers put these around phone numbers, mentions and notices, and some exports pad with NUL.
_MARKS = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u202a\u202b\u202c\u2068\u2069\ufeff"))
_PARTICLES = {"de", "del", "der", "van", "von", "bin", "al", "da", "la", "of", "the"}

# A name is a phone number, or up to six words with any symbols and one comma. It may be bold or in brackets,
# follow a bullet or a time, and have a time or an aside after it. A line with a date is a messenger's.
_WORD = r"""[^\s:\uff1a*,;!?"\u201c\u201d(){}\[\]<>]{1,40}"""
_NAME = (
    r"\+\d[\d ()-]{5,20}\d|"
    rf"(?!\d+\b|[>#\u2022-]|From )(?:{_WORD}(?: {_WORD}){{0,2}}, )?{_WORD}(?: {_WORD}){{0,5}}?"
)
_LEAD = (
    rf"(?!\W?{DATE}|\W?{CLOCK}, {DATE})(?:[-*>\u2022] )?"
    r"(?:[\[(]?\d[\d:,./ -]*(?:[apAP][mM])?[\])]?(?:[ -]+|(?<=\])))?"
)
_TIME = rf"(?: (?:- )?[\[(]?{CLOCK}[\])]?)?"
_ASIDE = r"(?: ?(?P<aside>[(\[][^()\[\]]{1,80}[)\]]))?"
NAMED = re.compile(
    rf"{_LEAD}[*_]*(?P<bracket>\[(?=[A-Z]))?(?P<name>{_NAME})(?(bracket)\](?=:))[*_]*"
    rf"{_TIME}{_ASIDE}{_TIME}\** ?(?:(?<!\d):|:(?!\d)|\uff1a)(?!//|[()]\B)"
    r"(?:\*+|_+(?= ))? ?(?P<said>.*)"
)
_CAPITALS = r"(?!(?:MRS?|MS|DR)\.)[A-Z\u00c0-\u00de][A-Z\u00c0-\u00de'\u2019-]+"
IN_CAPITALS = re.compile(
    rf"\**(?P<name>(?:(?:MRS?|MS|DR)\. )?{_CAPITALS}(?: {_CAPITALS}| \d\d?){{0,3}}|[QA](?=\.))\**{_ASIDE}"
    r"(?:\.\**(?: |$)|$)(?P<said>.*)"
)
_SCENE = re.compile(r"#+ (.+)|((?:INT|EXT)\. .+)")
_END = re.compile(r"(?:THE END|CURTAIN|FADE [A-Z ]+|CUT TO)\W?")
# It may be wrapped, and so close on a later line.
_DIRECTION = re.compile(rf"[*_]*(?:\([^)]*\)?|\[[^\]]*\]?)[*_.]*|{_END.pattern}")
_CAST = re.compile(r"(?i)\W*(?:(?:the )?cast(?: of characters)?|characters|dramatis personae)\W*")
_ENTRANCE = re.compile(r"(?:Enter|Re-enter|Exit|Exeunt)(?:\.| [A-Z])")
_OTHER_LABEL = re.compile(r"<[^>]+> |\[[^\]]+\] \w|(?:[A-Z]\S* ){0,3}[-\u2013\u2014>|] [A-Z]")
_AFTER_A_LABEL = re.compile(r"$|\W* ?[-\u2013\u2014>|;=]|\W* [A-Z]")
_FULL_LINE = 60


@dataclass(frozen=True)
class Line:
    """`above` is the text of the line before it, and is empty where a paragraph starts."""

    number: int
    text: str
    written: str
    above: str

    @property
    def is_apart(self) -> bool:
        """The line cannot be the rest of a sentence."""
        return not self.above or ENDED.search(self.above) is not None

    @property
    def is_wrapped(self) -> bool:
        return not self.is_apart and len(self.above) >= _FULL_LINE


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

    def continue_speech(self, text: str) -> None:
        """Gives the text to whoever spoke last, in a new turn if a notice or a direction came between."""
        if not self.turns[-1].speaker:
            self.turns.append(Turn(next(turn.speaker for turn in reversed(self.turns) if turn.speaker), ""))
        self.extend(text)


def split_lines(text: str) -> list[Line]:
    """Blank lines are left out."""
    written = text.split("\n")
    texts = [" ".join(line.translate(_MARKS).split()) for line in written]
    rows = enumerate(zip(texts, written, ["", *texts], strict=False), 1)
    return [Line(number, *row) for number, row in rows if row[0]]


def split_paragraphs(lines: Iterable[Line]) -> list[list[Line]]:
    blocks: list[list[Line]] = []
    for line in lines:
        if not line.above:
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def abbreviate(name: str) -> str:
    return "".join(word[0] for word in name.split()).upper()


class Speakers:
    """The labels that open a file's turns. Labels that differ only in case are one speaker."""

    def __init__(self, labels: Iterable[str]) -> None:
        labels = [label for label in labels if not (_CLAUSE.search(label) or _SIGNPOST.fullmatch(label))]
        self._uses = Counter(label.casefold() for label in labels)
        self._spellings = {label.casefold(): label for label in reversed(labels)}
        self.regulars = {self._spellings[name] for name, uses in self._uses.items() if uses > 1}
        names = "|".join(map(re.escape, sorted(self.regulars, key=len, reverse=True)))
        self._opening = re.compile(rf"\W*(?:{names or '(?!)'})(?![\w'\u2019])", re.IGNORECASE)

    def find(self, label: str) -> str | None:
        """Returns the speaker as first written. `my sister` is a speaker only if it comes again."""
        name = self._spellings.get(label.casefold())
        is_title = not any(word.islower() and word not in _PARTICLES for word in label.split()[1:])
        return name if is_title or name in self.regulars else None

    def after_name(self, text: str) -> str | None:
        """Returns the rest of a line that starts with the name of someone who speaks more than once."""
        return text[match.end() :] if (match := self._opening.match(text)) else None

    def check(self, name: str, line: Line, is_apart: bool) -> None:
        """Refuses a name that may be a word of the last speaker's, or another speaker's second name."""
        words = name.casefold().replace(",", "").split()
        is_rare = name not in self.regulars
        for other in sorted(self.regulars - {name}):
            is_within = set(other.casefold().split()) <= set(words)
            is_initials = other.isupper() and abbreviate(name) == other.replace(".", "")
            if (is_rare and (is_within or is_initials)) or (is_within and "to" in words):
                raise MisfitError(line, f"may or may not be {other}'s. Give each speaker one name throughout")
        is_unlike = name.islower() and not any(map(str.islower, self.regulars))
        if is_rare and self.regulars and (is_unlike or not is_apart) and line.above:
            raise MisfitError(
                line,
                f"may be a turn of {name}, who speaks nowhere else, or go on from the line before. Put a "
                "blank line above it, or join it to that line",
            )


def read_script(opening: re.Pattern[str], lines: Sequence[Line], is_narrated: bool) -> list[Part]:
    """A paragraph with no name is background before a scene's first turn. Later it is nobody's if the script
    `is_narrated`, and otherwise the last speaker's."""
    labelled = match_labels(opening, lines)
    header = _find_header(lines, labelled)
    said = make_turns({line: match for line, match in labelled.items() if line not in header})
    speakers, parts = Speakers(turn.speaker for turn in said.values()), [Part()]
    is_capitalised = 2 * sum(turn.line[:1].isupper() for turn in said.values()) > len(said)
    for line in lines:
        part, turn = parts[-1], said.get(line)
        if heading := BREAK.fullmatch(line.text) or _SCENE.fullmatch(line.text):
            parts.append(Part([text for text in heading.groups() if text]))
        elif line in header or (not part.turns and _HEADER.match(line.text)):
            part.background.append(line.text)
        elif turn and (name := speakers.find(turn.speaker)):
            goes_on = not line.is_apart or (is_capitalised and turn.line[:1].islower())
            speakers.check(name, line, not (goes_on and part.turns))
            check_one_turn(turn.line, line, speakers)
            part.turns.append(Turn(name, turn.line))
        elif part.turns:
            _add_unnamed(part, line, speakers, is_narrated)
        elif not (TIME_ALONE.fullmatch(line.text) or _END.fullmatch(line.text)):
            is_first = not any(earlier.turns for earlier in parts)
            if not _is_direction(line.text):
                check_unnamed(line, speakers, is_title=is_first and not ENDED.search(line.text))
            part.background.append(line.text)
    if not parts[-1].turns and parts[-1].background and any(part.turns for part in parts):
        raise MisfitError(lines[-1], "may be a note and not a scene. Remove it, or the break above it")
    return parts


def match_labels(opening: re.Pattern[str], lines: Iterable[Line]) -> dict[Line, re.Match[str]]:
    """Finds the lines that have the form of a turn, and are no header, break or ending."""
    others = (_HEADER.match, BREAK.fullmatch, _SCENE.fullmatch, _END.fullmatch)
    plain = (line for line in lines if not any(matches(line.text) for matches in others))
    return {line: match for line in plain if (match := opening.fullmatch(line.text))}


def _find_header(lines: Sequence[Line], labelled: Mapping[Line, re.Match[str]]) -> list[Line]:
    """Finds the opening lines that describe the transcript, though they may look like turns."""
    uses = Counter(match["name"].casefold() for match in labelled.values())
    is_punctuated = 2 * sum(bool(ENDED.search(line.text)) for line in labelled) > len(labelled)
    header: list[Line] = []
    blocks = split_paragraphs(lines)
    for block in blocks:
        if not (entries := [line for line in block if line in labelled]):
            continue
        first, is_set_off = labelled[entries[0]], block is not blocks[-1]
        is_rare = uses[first["name"].casefold()] == 1 < max(uses.values())
        is_list = is_set_off and not any(ENDED.search(line.text) for line in entries)
        is_title = first.re is IN_CAPITALS and is_rare and not (first["said"] or header or entries[1:])
        is_cast = is_set_off and _CAST.fullmatch(block[0].text)
        if is_title or is_cast or (is_list and any(_HEADER.match(line.text) for line in block)):
            header += block
            continue
        is_entry = first["said"] and len(entries[0].text) < _FULL_LINE and not ENDED.search(entries[0].text)
        if is_entry and (is_rare or (is_list and is_punctuated and entries[1:])):
            raise MisfitError(entries[0], "may be a heading or a turn. Remove it, or end it with a full stop")
        break
    return header


def make_turns(labelled: Mapping[Line, re.Match[str]]) -> dict[Line, Turn]:
    """An aside such as `(Sales)` that recurs is part of a name which never comes without one."""
    uses = Counter((match["name"], match["aside"]) for match in labelled.values())
    turns = {}
    for line, match in labelled.items():
        name, aside = match["name"], match["aside"] or ""
        if aside[1:2].isupper() and uses[name, aside] > 1 and not uses[name, None]:
            name, aside = f"{name} {aside}", ""
        turns[line] = Turn(name, f"{aside} {match['said']}".strip())
    return turns


def _add_unnamed(part: Part, line: Line, speakers: Speakers, is_narrated: bool) -> None:
    last, text = part.turns[-1], line.text
    if TIME_ALONE.fullmatch(text) and last.line:
        return
    if _is_direction(text):
        if not last.line or line.is_wrapped or (line.above and re.match(r"\([a-z]", text)):
            part.extend(text)
        else:
            part.turns.append(Turn("", text))
        return
    if last.line or not line.above:
        check_unnamed(line, speakers)
    check_one_turn(text, line, speakers)
    tells_of_someone = _ENTRANCE.match(text) or re.match(r" [a-z]", speakers.after_name(text) or "")
    follows_direction = not last.speaker and last.line.rstrip("*_.").endswith((")", "]"))
    if not last.line or (line.above and not follows_direction and not (line.is_apart and tells_of_someone)):
        part.extend(text)
    elif is_narrated:
        part.turns.append(Turn("", text))
    else:
        part.continue_speech(text)


def _is_direction(text: str) -> bool:
    return bool(_DIRECTION.fullmatch(text)) and not STAMPED.match(text)


def check_unnamed(line: Line, speakers: Speakers, is_title: bool = False) -> None:
    """Refuses a line with no known label that may yet open a turn. A title may hold a name or a time."""
    label, rest = _LABEL.match(line.text), speakers.after_name(line.text)
    has_label = label and not (_CLAUSE.search(label[1]) and rest is None)
    has_name = rest is not None and line.is_apart and _AFTER_A_LABEL.match(rest)
    is_marked = not is_title and (has_name or _OTHER_LABEL.match(line.text) or STAMPED.search(line.text))
    if (has_label or is_marked) and not (line.is_wrapped and not STAMPED.match(line.text)):
        cure = "Write it as 'Name: what they say', put it in brackets, or join it to the line before"
        raise MisfitError(line, f"may or may not open a turn. {cure}")


def check_one_turn(said: str, line: Line, speakers: Speakers) -> None:
    for end in re.finditer(r"[.!?] ", said):
        if (speakers.after_name(said[end.end() :]) or "").lstrip("*").startswith(": "):
            raise MisfitError(line, "holds a second turn. Start each turn on a line of its own")
