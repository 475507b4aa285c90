"""Which column of a multiple-choice table holds what."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Literal, get_args

from explore.core.errors import ExploreError
from explore.stories.json_fields import Field, plain_key

# `index0` and `index1` are answers that count the options from 0, or from 1.
Role = Literal["story", "question", "options", "answer", "index0", "index1", "id", "group"]
ColumnNames = Mapping[Role, str]

# By preference. Our own exports have the story's text as `context`, and its id as `story`.
_USUAL: dict[Role, tuple[str, ...]] = {
    "story": ("context", "story", "passage", "narrative", "conversation", "dialogue", "scenario", "article"),
    "question": ("question", "query", "q"),
    "options": ("options", "choices", "candidates", "endings"),
    "answer": ("answer", "trueanswer", "correctanswer", "answerkey", "correct", "gold", "label", "target"),
    "index0": ("aidx",),
    "index1": (),
    "id": ("id", "questionid", "qid"),
    "group": ("type", "questiontype", "category", "group"),
}
_ANSWERS: tuple[Role, ...] = ("index0", "index1", "answer")
_OPTION_WORDS = ("option", "choice", "answer", "a", "")


@dataclass(frozen=True)
class Columns:
    """`options` is one column of lists, or one column for each option. `counts_from` may be unknown."""

    question: str
    options: tuple[str, ...]
    story: str | None
    answer: str | None
    counts_from: int | None
    id: str | None
    group: str | None


def parse_column_names(text: str | None) -> dict[Role, str] | None:
    """From `story=passage,answer=gold`."""
    if text is None:
        return None
    roles: dict[str, Role] = {role: role for role in get_args(Role)}
    pairs = [
        (plain_key(role), name.strip()) for role, _, name in (each.partition("=") for each in text.split(","))
    ]
    if any(role not in roles or not name for role, name in pairs):
        raise ExploreError(
            f"--columns takes pairs such as story=passage,answer=gold, for {', '.join(roles)}."
        )
    return {roles[role]: name for role, name in pairs}


def short(name: str) -> str:
    """ToMBench's names are in Chinese, with the English on a second line."""
    return plain_key(name.strip().rpartition("\n")[2])


def is_header(cells: Sequence[str], given: ColumnNames) -> bool:
    wanted = (short(given["question"]),) if "question" in given else _USUAL["question"]
    return sum(bool(cell.strip()) for cell in cells) > 1 and any(short(cell) in wanted for cell in cells)


def find_columns(names: Sequence[str], given: ColumnNames, where: Field) -> Columns:
    by_short = {short(name): name for name in reversed(names)}
    listed = ", ".join(" ".join(name.split()) for name in names if name.strip())

    def named(name: str) -> str:
        if short(name) not in by_short:
            raise where.error(f"has no column {name}, which --columns names. It has {listed}")
        return by_short[short(name)]

    def find(role: Role) -> str | None:
        if role in given:
            return named(given[role])
        return next((by_short[name] for name in _unclaimed(role, given) if name in by_short), None)

    options = (
        tuple(map(named, given["options"].split("+")))
        if "options" in given
        else tuple(_option_columns(by_short)) or tuple(filter(None, [find("options")]))
    )
    if (question := find("question")) is None:
        raise where.error(f"has no question. Say which of {listed} it is, as in --columns question=NAME")
    if not options:
        raise where.error(
            "has no options. Name their columns A, B, C and so on, or use --columns options=X+Y+Z"
        )
    present = [each for each in _ANSWERS if each in given] or [each for each in _ANSWERS if find(each)]
    role: Role = present[0] if present else "answer"
    counts_from = None if role == "answer" else int(role[-1])
    return Columns(question, options, find("story"), find(role), counts_from, find("id"), find("group"))


def answer_columns(names: Sequence[str], given: ColumnNames) -> list[str]:
    """Those that could be the key, by preference. There are none to choose from if it is named."""
    if any(role in given for role in _ANSWERS):
        return []
    usual = (each for role in _ANSWERS for each in _unclaimed(role, given))
    return [name for each in usual for name in names if short(name) == each]


def _unclaimed(role: Role, given: ColumnNames) -> list[str]:
    """Its usual names, less those that --columns gives to any role."""
    taken = {short(name) for each in given.values() for name in each.split("+")}
    return [name for name in _USUAL[role] if name not in taken]


def _option_columns(by_short: Mapping[str, str]) -> Iterator[str]:
    """The first run such as A, B, C or option_1, option_2. Past a gap, a column would be lost in silence."""
    for word in _OPTION_WORDS:
        for marks in (iter(string.ascii_lowercase), map(str, count(0)), map(str, count(1))):
            if len(run := list(takewhile(by_short.__contains__, (word + mark for mark in marks)))) > 1:
                kind = r"\d+" if run[0][-1].isdigit() else "[a-p]" if not word else "[a-z]"
                later = (name for name in by_short if name not in run and re.fullmatch(word + kind, name))
                yield from (by_short[name] for name in (*run, *sorted(later)))
                return
