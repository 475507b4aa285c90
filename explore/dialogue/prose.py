"""Reads a story that is told in sentences, and not in turns."""

import re
from collections.abc import Sequence

from explore.core.errors import DataError
from explore.dialogue.scenes import BREAK, ENDED, cut_evenly
from explore.stories.story import Scenario

_SENTENCE = re.compile(
    r"""\S.*?(?:(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bMrs)[.!?\u2026]["'\u201d\u2019)]*(?= [^a-z])|$)"""
)
# What a transcript in an unknown layout starts its lines with, as in "Ida - " or "[Ida]".
_LABEL = re.compile(
    r"[\[<(*_]+[^\]>)*_]{1,40}[\]>)*_]|\S+(?: \S+){0,2}?(?=\t| ?[-\u2013\u2014>|=]+ |:(?!\d))"
)
# A play's "Ida. Where is it?" A wrapped line of prose may start like that too, but not in capitals.
_ROLE = re.compile(r"(?!(?i:Mrs?|Ms|Dr|Prof|St)\b)[A-Z][^\W\d_]+(?: [A-Z]{2,})*\.(?= )")
_HEADING = re.compile(r"\s*#+(?:\s|$)")
_USUAL_KEY = re.compile(r"^(?:title|author|date|tags|layout|description|source):", re.MULTILINE)
_FRONT_MATTER = re.compile(r"\s*---\s*\n(?:[a-z][\w-]*:.*\n(?:[ -]+ .*\n)*)+---\s*\n")
_WORDS_IN_A_LABEL, _SENTENCES_IN_A_SCENARIO, _FEWEST_PARAGRAPHS = 3, 2, 3
_SMALLEST_PART = 0.2


def without_front_matter(text: str) -> str:
    """It leaves the lines empty, so that the others keep their numbers."""
    match = _FRONT_MATTER.match(text)
    # A first scene between two breaks has the same form, if its speakers are in lower case.
    if not (match and _USUAL_KEY.search(match[0])):
        return text
    return "\n" * match[0].count("\n") + text[match.end() :]


def is_prose(lines: Sequence[str]) -> bool:
    """It must end sentences, and no label, or line as short as a name, may keep coming."""
    told = [line for line in map(str.strip, lines) if line and not _HEADING.match(line)]
    labels = [match[0] for line in told if (match := _LABEL.match(line))]
    labels += [line for line in told if len(line.split()) <= _WORDS_IN_A_LABEL and not ENDED.search(line)]
    roles = [match[0] for line in told if (match := _ROLE.match(line))]
    labels += filter(str.isupper, roles)
    ends = sum(bool(ENDED.search(each)) for each in _sentences(" ".join(told)))
    is_labelled = len(set(labels)) < len(labels) or 2 * max(len(labels), len(roles)) > len(told)
    return ends >= 2 * _SENTENCES_IN_A_SCENARIO and not is_labelled


def prose_scenarios(text: str, most: int, file: str) -> list[Scenario]:
    """Without breaks, it is cut at paragraphs or sentences. Only Markdown's headings are left out."""
    parts: list[list[str]] = [[]]
    for line in text.splitlines():
        if heading := BREAK.fullmatch(line.strip()):
            parts.append([heading[1] or ""])
        else:
            parts[-1].append(line)
    found = list(filter(None, map(_paragraphs, parts)))
    if found[1:] and not any(map(ENDED.search, found[0])):
        found[:2] = [found[0] + found[1]]  # A title is no scene.
    _refuse_notes([" ".join(each) for each in found], file)
    if len(found) == 1:
        pieces, least = found[0], 1
        if len(pieces) < _FEWEST_PARAGRAPHS:
            pieces, least = _sentences(" ".join(pieces)), _SENTENCES_IN_A_SCENARIO
        found = [list(each) for each in cut_evenly(pieces, max(1, min(most, len(pieces) // least)))]
    return [Scenario(" ".join(each), ()) for each in found]


def _refuse_notes(parts: Sequence[str], file: str) -> None:
    """A lone break may only set off a credit or a footnote."""
    for part in parts:
        is_slight = len(parts) == 2 and len(part) < _SMALLEST_PART * max(map(len, parts))
        if len(parts) > 1 and (is_slight or not any(map(ENDED.search, _sentences(part)))):
            cure = "Remove it, or the break beside it"
            raise DataError(file, "", f"has a part that may be a note and not a scene, {part[:40]!r}. {cure}")


def named_character(text: str, character: str | None, file: str) -> str:
    """As the text writes it. No count of names can tell whom a story is about, as when "I" tell it."""
    if not character:
        raise DataError(
            file, "", "is prose, which has no speakers. Say whose states to write, with --character"
        )
    if found := re.search(rf"(?<!\w){re.escape(character.strip())}(?!\w)", text, re.IGNORECASE):
        return found[0]
    raise DataError(file, "", f"never names {character}, who is given as --character")


def _paragraphs(lines: Sequence[str]) -> list[str]:
    """A line that stops within a sentence was only wrapped. Headings are left out."""
    found, is_open = list[str](), False
    for line in (" ".join(each.split()) for each in lines if not _HEADING.match(each)):
        if line:
            found.append(f"{found.pop()} {line}" if is_open else line)
            is_open = not ENDED.search(line)
    return found


def _sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text)
