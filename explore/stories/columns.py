"""Decides which column of a multiple-choice table holds what. Where two could, the table is refused."""

import math
import re
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from statistics import fmean
from typing import Literal, get_args

from explore.core.errors import DataError, ExploreError
from explore.stories.json_fields import Field, plain_key

KeyRole = Literal["answer", "answer_letter", "answer_text", "index0", "index1"]
ColumnRole = Literal["story", "question", "options", KeyRole, "id", "group", "sheet"]
ColumnNames = Mapping[ColumnRole, str]
_KEY_ROLES: tuple[KeyRole, ...] = get_args(KeyRole)

_STORIES = "context|story|passage|narrative|conversation|dialog|dialogue|scenario|article|vignette|paragraph"
_USUAL: dict[ColumnRole, re.Pattern[str]] = {
    "story": re.compile(rf"(?:{_STORIES}|situation|background|transcript)(?:text|content)?|text"),
    "question": re.compile(r"(?:question|query|q)(?:text|stem|wording)?|stem"),
    "options": re.compile(r"(?:answer)?(?:options|choices|candidates|endings|alternatives)|targetscores"),
    "answer": re.compile(
        r"(?:(?:true|correct|right|gold|expected)(?:answer|label|option|choice)|answer|ans|correct|gold|label"
        r"|target|key|solution|groundtruth|aidx)(?:key|letter|label|index|idx|text)?|correct(?:answer|option)id"
    ),
}
_MENTIONS = {
    "story": re.compile(rf"{_STORIES}|setup|setting|background|situation|premise|plot|prologue|continu"),
    "question": re.compile("question"),
}
# These only name a question or its group, so the first that a table has will do.
_IDS, _GROUPS = ("id", "questionid", "qid"), ("type", "questiontype", "category", "group")
_OPTION_WORDS = "option|choice|answeroption|answerchoice|answer|ans|opt|ending|alternative|candidate"
_OPTION = re.compile(rf"({_OPTION_WORDS}|a|)([a-z]|\d\d?)")
_MARKS = (string.ascii_lowercase, [str(at) for at in range(27)], [str(at) for at in range(1, 28)])
# A column called N or p is a count or a probability, and no option that follows a gap.
_LIKELY_MARKS = 8
_WORDS_IN_A_NAME, _WORDS_IN_A_TITLE = 4, 8
_SPEAKS_OF_OPTIONS = re.compile(
    r"^column\d+$|option|choice|distract|foil|^(?:other|none|extra|spare|fourth|fifth)"
)
_ONE_MORE_OPTION = re.compile(
    r"(?:extra|other|spare|additional|fourth|fifth|\dth)(?:option|choice|distractor|foil)|(?:distractor|foil)\d?"
)
_COMMENTARY = re.compile(r"explan|rationale|reason|note|comment|solution|justif|feedback|source|url|response")
# As in "D (optional)" and "Answer (A-D)".
_HINT = re.compile(r"(?i)\((?:optional|if [^)]*|\w(?:\W+\w)+)\)")
_ASKING, _SENTENCE_END = re.compile("[?\uff1f]"), re.compile(r"\s\S*\w[.!]\W*$|\u3002")
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:e-?\d+)?%?")


@dataclass(frozen=True)
class Columns:
    """`options` is one column of lists, or a column for each option. Each of `keys` may hold the key.

    `key_role` is None unless --columns names the key.
    """

    story: tuple[str, ...]
    question: tuple[str, ...]
    options: tuple[str, ...]
    keys: tuple[str, ...]
    key_role: KeyRole | None
    id: str | None
    group: str | None
    unread: tuple[str, ...]


def parse_column_names(text: str | None) -> dict[ColumnRole, str] | None:
    """Parses the value of --columns, such as `story=passage,answer=gold`."""
    if text is None:
        return None
    roles: dict[str, ColumnRole] = {plain_key(role): role for role in get_args(ColumnRole)}
    pairs = [
        (plain_key(role), name.strip()) for role, _, name in (pair.partition("=") for pair in text.split(","))
    ]
    if any(role not in roles or not name for role, name in pairs):
        raise ExploreError(
            f"--columns takes pairs such as story=passage,answer=gold, for {', '.join(roles.values())}."
        )
    return {roles[role]: name for role, name in pairs}


@lru_cache(maxsize=1024)
def short_name(name: str) -> str:
    """Drops a name's case, spacing, punctuation and hints. ToMBench has the English on a second line."""
    line = _HINT.sub("", name).strip().rpartition("\n")[2]
    return re.sub(r"[\W_]", "", line).casefold() or line


def quote_names(*names: str) -> str:
    return ", ".join(repr(" ".join(name.split())) for name in names)


def column_flags(choices: Iterable[str]) -> str:
    return " or ".join(f"--columns {quote_names(choice)}" for choice in choices)


def find_cell(row: Field, name: str | None) -> Field | None:
    """Returns None if the cell is empty in any of the ways that programs write that."""
    value = row.value.get(name)
    is_nan = isinstance(value, float) and math.isnan(value)
    is_empty = value is None or is_nan or value == [] or not str(value).strip()
    return None if is_empty else row.child(" ".join(str(name).split()), value)


def names_question(name: str, given: ColumnNames) -> bool:
    if "question" in given:
        return short_name(name) in map(short_name, (given["question"], *given["question"].split("+")))
    return bool(_USUAL["question"].fullmatch(short_name(name)))


def names_id(name: str) -> bool:
    return short_name(name) in _IDS


def is_header(cells: Sequence[str], given: ColumnNames) -> bool:
    """A header names the question and something else, or failing that the story and the key."""
    # In a file with no header a row starts with its question, and "stem" or "Q" may be among its options.
    if any("?" in cell or len(cell.split()) > _WORDS_IN_A_NAME for cell in cells[:1]):
        return False
    names = [short_name(cell) for cell in cells if len(cell) < 100]
    roles = {role for role, usual in _USUAL.items() for name in names if usual.fullmatch(name)}
    named = {short_name(part) for value in given.values() for part in value.split("+")} & set(names)
    if any(names_question(name, given) for name in names):
        has_options = sum(bool(_OPTION.fullmatch(name)) for name in names) > 1
        return has_options or bool(roles - {"question"}) or len(named) > 1 or len(set(names) - {""}) > 3
    return ({"story", "answer"} <= roles or len(named) > 1) and not any("?" in cell for cell in cells)


def find_columns(rows: Sequence[Field], given: ColumnNames, needs_story: bool) -> Columns:
    table = _Table(rows, given)
    key_role = next((role for role in reversed([*given]) if role in _KEY_ROLES), None)
    question, story = table.text_columns("question", True), table.text_columns("story", needs_story)
    options = table.option_columns()
    keys = table.named(key_role or "answer")
    keys = keys or tuple(name for name in table.usual("answer") if name not in options)
    name, group = table.first_of("id", _IDS), table.first_of("group", _GROUPS)
    read = {*question, *story, *options, *keys, name, group}
    unread = tuple(column for column, cells in table.cells.items() if cells and column not in read)
    for role, chosen in (("story", story), ("question", question)):
        if role not in given and chosen and (rival := table.find_rival(role, chosen[0], unread, question[0])):
            raise table.undecided_error(role, [chosen[0], rival])
    if "options" not in given and options[1:]:
        table.refuse_stray_option(options, unread)
    return Columns(story, question, options, keys, key_role, name, group, unread)


class _Table:
    def __init__(self, rows: Sequence[Field], given: ColumnNames) -> None:
        self._file, self._given = rows[0].file, given
        names = dict.fromkeys(name for row in rows for name, _ in row.entries())
        # By column, the values that are not empty.
        self.cells = {name: [cell.value for row in rows if (cell := find_cell(row, name))] for name in names}
        taken = {name for role in given if role != "sheet" for name in self.named(role)}
        self._free = [name for name in names if name not in taken]

    def named(self, role: ColumnRole) -> tuple[str, ...]:
        """Returns the columns that --columns gives a role."""
        if (value := self._given.get(role)) is None:
            return ()
        return tuple(map(self._find_column, [value] if value in self.cells else value.split("+")))

    def usual(self, role: ColumnRole) -> list[str]:
        """Returns the columns that have a name usual for a role, and hold something. Copies count once."""
        names = [name for name in self._free if self.cells[name] and _USUAL[role].fullmatch(short_name(name))]
        return [
            name
            for at, name in enumerate(names)
            if all(self.cells[name] != self.cells[earlier] for earlier in names[:at])
        ]

    def first_of(self, role: ColumnRole, names: Sequence[str]) -> str | None:
        if role in self._given:
            return self.named(role)[0]
        columns = (column for name in names for column in self._free if short_name(column) == name)
        return next((column for column in columns if self._holds_text(column)), None)

    def text_columns(self, role: ColumnRole, is_needed: bool) -> tuple[str, ...]:
        if role in self._given:
            return self.named(role)
        usual = self.usual(role)
        names = [name for name in usual if not all(map(_is_name, self.cells[name]))]
        if names[1:]:
            raise self.undecided_error(role, names)
        if is_needed and not names:
            why = self._explain_absence(role, usual)
            cure = f"Say which of {quote_names(*self.cells)} it is, as in --columns {role}=NAME"
            raise DataError(self._file, "", f"has no {role}{why}. {cure}")
        return tuple(names)

    def option_columns(self) -> tuple[str, ...]:
        if "options" in self._given:
            return self.named("options")
        layouts = [*self._find_runs(), *((name,) for name in self.usual("options"))]
        if not layouts and self.usual("answer"):
            layouts = [(name,) for name in self._free if short_name(name) == "answers"]
        if layouts[1:]:
            raise self.undecided_error("options", ["+".join(names) for names in layouts])
        if not layouts:
            cure = f"Say which of {quote_names(*self.cells)} they are, as in --columns options=X+Y+Z"
            raise DataError(self._file, "", f"has no options. {cure}")
        return layouts[0]

    def find_rival(self, role: str, chosen: str, unread: Sequence[str], question: str) -> str | None:
        """Finds a column of another name that could hold the story or the question, or part of the story."""
        chosen_texts, order = list(map(str, self.cells[chosen])), list(self.cells)
        are_titles = not _question_likeness(chosen_texts) and all(
            len(text.split()) <= _WORDS_IN_A_TITLE for text in chosen_texts
        )
        for name in filter(self._holds_text, unread):
            texts, is_called_so = list(map(str, self.cells[name])), _MENTIONS[role].search(short_name(name))
            # A whole prompt has the chosen text in it, and an instruction is the same in every row.
            is_constant = len(set(texts)) == 1 < len(set(chosen_texts))
            may_be_part = role == "story" and is_called_so and "instruct" not in short_name(name)
            is_note = _COMMENTARY.search(short_name(name)) and not short_name(name).endswith("text")
            likeness = _question_likeness(texts)
            may_be_plot = role == "story" and are_titles and likeness > 0.5
            if (
                chosen_texts[0] in texts[0]
                or (is_constant and not may_be_part)
                or (is_note and not may_be_plot)
            ):
                continue
            if role == "question":
                is_rival = likeness > _question_likeness(chosen_texts) + 0.5 or (
                    is_called_so and likeness > 1.5
                )
            else:
                is_placed_so = order.index(chosen) < order.index(name) < order.index(question)
                is_part = (is_called_so or is_placed_so) and likeness > 0.5
                is_rival = is_part or sum(map(len, texts)) > sum(map(len, chosen_texts))
            if is_rival:
                return name
        return None

    def refuse_stray_option(self, run: Sequence[str], unread: Sequence[str]) -> None:
        """A column that may be one more option, or a last one that may be none, is never guessed at."""
        order = list(self.cells)
        places = [order.index(name) for name in run]
        if places[-1] != places[-2] + 1 and self._is_unlike(run[-1], run[:-1]):
            raise self.undecided_error("options", ["+".join(run[:-1]), "+".join(run)])
        marks = next(marks for marks in _MARKS if short_name(run[0]).endswith(marks[0]))
        later = "|".join(marks[len(run) : max(len(run) + 2, _LIKELY_MARKS)]) or "$"
        follows = re.compile(rf"(?i)\W*(?:{_OPTION_WORDS}|a)?[\W_]*(?:{later})(?![^\W_])")
        known = {str(value) for name in run for value in (short_name(name)[-1].upper(), *self.cells[name])}
        for name in unread:
            is_beside = min(places) - 1 <= order.index(name) <= max(places) + 1
            may_be_option = follows.match(name) or (is_beside and _SPEAKS_OF_OPTIONS.search(short_name(name)))
            is_new = _ONE_MORE_OPTION.fullmatch(short_name(name)) and set(map(str, self.cells[name])) - known
            if (may_be_option or is_new) and (self._holds_numbers(run[0]) or not self._holds_numbers(name)):
                raise self.undecided_error("options", ["+".join(run), "+".join((*run, name))])

    def undecided_error(self, role: str, names: Sequence[str]) -> DataError:
        flags = column_flags(f"{role}={name}" for name in names)
        in_order = "+".join(name for name in self.cells if name in names)
        joined = f". {quote_names(f'story={in_order}')} joins them" if role == "story" else ""
        either = " or ".join(map(quote_names, names))
        return DataError(self._file, "", f"could have its {role} in {either}. Choose with {flags}{joined}")

    def _explain_absence(self, role: ColumnRole, usual: Sequence[str]) -> str:
        if usual:
            return f", as {quote_names(usual[0])} holds only names such as {self.cells[usual[0]][0]!r}"
        empty = [name for name in self._free if _USUAL[role].fullmatch(short_name(name))]
        return f", as {quote_names(empty[0])} is empty" if empty else ""

    def _find_column(self, name: str) -> str:
        matches = (
            [name]
            if name in self.cells
            else [column for column in self.cells if short_name(column) == short_name(name)]
        )
        if len(matches) != 1:
            problem = "two columns like" if matches else "no column"
            cause = f"has {problem} {name}, which --columns names. It has {quote_names(*self.cells)}"
            raise DataError(self._file, "", cause)
        return matches[0]

    def _find_runs(self) -> Iterator[tuple[str, ...]]:
        """Yields each run of columns such as A, B, C or option_1, option_2."""
        marked: dict[str, dict[str, list[str]]] = {}
        for name in self._free:
            if match := _OPTION.fullmatch(short_name(name)):
                marked.setdefault(match[1], {}).setdefault(match[2], []).append(name)
        for by_mark in marked.values():
            runs = ([by_mark[mark] for mark in takewhile(by_mark.__contains__, marks)] for marks in _MARKS)
            if len(run := max(runs, key=len)) > 1 and any(self.cells[names[0]] for names in run):
                if twice := next((names for names in run if names[1:]), None):
                    cause = f"has both {quote_names(*twice)}. Name the options, as in --columns options=X+Y+Z"
                    raise DataError(self._file, "", cause)
                yield tuple(names[0] for names in run)

    def _is_unlike(self, name: str, others: Sequence[str]) -> bool:
        is_other_kind = self._holds_numbers(name) and not any(map(self._holds_numbers, others))
        return is_other_kind or name.islower() != others[0].islower()

    def _holds_numbers(self, name: str) -> bool:
        return bool(self.cells[name]) and all(_NUMBER.fullmatch(str(value)) for value in self.cells[name])

    def _holds_text(self, name: str) -> bool:
        """Numbers and lists of lines count as text."""
        parts = (part for cell in self.cells[name] for part in (cell if isinstance(cell, list) else [cell]))
        return bool(self.cells[name]) and all(isinstance(part, str | int | float) for part in parts)


def _question_likeness(texts: Sequence[str]) -> float:
    """Averages 2 for each question, 1 for each other sentence, and 0 for each label."""
    return fmean(2 if _ASKING.search(text) else bool(_SENTENCE_END.search(text)) for text in texts)


def _is_name(value: object) -> bool:
    """Names are like `Q1`, `Question no. 7` or `at home`. Chinese has no spaces, so its length decides."""
    text = str(value)
    is_short = len(text.split()) < 3 and (text.isascii() or len(text) < 7)
    return bool(is_short or re.fullmatch(r"\D{1,16}\d+\w?", text)) and not _ASKING.search(text)
