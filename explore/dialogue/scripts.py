"""Reads transcripts and plays, in which a turn opens with a name: `Ida: words`, or `IDA. Words`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from explore.dialogue.turns import (
    BREAK,
    CLAUSE,
    CLOCK,
    DATE,
    ENDED,
    HEADER,
    LABEL,
    STAMPED,
    TIME_ALONE,
    Line,
    MisfitError,
    Part,
    Speakers,
    paragraphs,
)
from explore.stories.story import Turn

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
_CURE = "Write it as 'Name: what they say', put it in brackets, or join it to the line before"

Labelled = Mapping[Line, re.Match[str]]


def read_script(opening: re.Pattern[str], lines: Sequence[Line], is_narrated: bool) -> list[Part]:
    """A paragraph with no name is background before a scene's first turn. Later it is nobody's if the script
    `is_narrated`, and otherwise the last speaker's."""
    labelled = {line: match for line in lines if (match := labelled_by(opening, line))}
    header = _header(lines, labelled)
    said = turns_in({line: match for line, match in labelled.items() if line not in header})
    speakers, parts = Speakers(turn.speaker for turn in said.values()), [Part()]
    is_capitalised = 2 * sum(turn.line[:1].isupper() for turn in said.values()) > len(said)
    for line in lines:
        part, turn = parts[-1], said.get(line)
        if heading := BREAK.fullmatch(line.text) or _SCENE.fullmatch(line.text):
            parts.append(Part([text for text in heading.groups() if text]))
        elif line in header or (not part.turns and HEADER.match(line.text)):
            part.background.append(line.text)
        elif turn and (name := speakers.named(turn.speaker)):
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


def labelled_by(opening: re.Pattern[str], line: Line) -> re.Match[str] | None:
    is_other = HEADER.match(line.text) or any(form.fullmatch(line.text) for form in (BREAK, _SCENE, _END))
    return None if is_other else opening.fullmatch(line.text)


def _header(lines: Sequence[Line], labelled: Labelled) -> list[Line]:
    """The opening lines that describe the transcript, though they may look like turns."""
    uses = Counter(match["name"].casefold() for match in labelled.values())
    is_punctuated = 2 * sum(bool(ENDED.search(line.text)) for line in labelled) > len(labelled)
    header: list[Line] = []
    blocks = paragraphs(lines)
    for block in blocks:
        if not (entries := [line for line in block if line in labelled]):
            continue
        first, is_set_off = labelled[entries[0]], block is not blocks[-1]
        is_rare = uses[first["name"].casefold()] == 1 < max(uses.values())
        is_list = is_set_off and not any(ENDED.search(line.text) for line in entries)
        is_title = first.re is IN_CAPITALS and is_rare and not (first["said"] or header or entries[1:])
        is_cast = is_set_off and _CAST.fullmatch(block[0].text)
        if is_title or is_cast or (is_list and any(HEADER.match(line.text) for line in block)):
            header += block
            continue
        is_entry = first["said"] and len(entries[0].text) < _FULL_LINE and not ENDED.search(entries[0].text)
        if is_entry and (is_rare or (is_list and is_punctuated and entries[1:])):
            raise MisfitError(entries[0], "may be a heading or a turn. Remove it, or end it with a full stop")
        break
    return header


def turns_in(labelled: Labelled) -> dict[Line, Turn]:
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
        if not last.line or _is_wrapped(line) or (line.above and re.match(r"\([a-z]", text)):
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
    elif last.speaker:
        part.extend(text)
    else:
        part.turns.append(Turn(next(turn.speaker for turn in reversed(part.turns) if turn.speaker), text))


def _is_direction(text: str) -> bool:
    return bool(_DIRECTION.fullmatch(text)) and not STAMPED.match(text)


def _is_wrapped(line: Line) -> bool:
    return not line.is_apart and len(line.above) >= _FULL_LINE


def check_unnamed(line: Line, speakers: Speakers, is_title: bool = False) -> None:
    """Refuses a line with no known label that may yet open a turn. A title may hold a name or a time."""
    label, rest = LABEL.match(line.text), speakers.after_name(line.text)
    has_label = label and not (CLAUSE.search(label[1]) and rest is None)
    has_name = rest is not None and line.is_apart and _AFTER_A_LABEL.match(rest)
    is_marked = not is_title and (has_name or _OTHER_LABEL.match(line.text) or STAMPED.search(line.text))
    if (has_label or is_marked) and not (_is_wrapped(line) and not STAMPED.match(line.text)):
        raise MisfitError(line, f"may or may not open a turn. {_CURE}")


def check_one_turn(said: str, line: Line, speakers: Speakers) -> None:
    for end in re.finditer(r"[.!?] ", said):
        if (speakers.after_name(said[end.end() :]) or "").lstrip("*").startswith(": "):
            raise MisfitError(line, "holds a second turn. Start each turn on a line of its own")
