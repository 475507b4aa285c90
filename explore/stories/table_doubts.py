"""Warns of what a table's author may not have meant, where refusing it would bar sound tables too."""

import logging
import re
from collections.abc import Sequence
from functools import cache

from explore.stories.choice_rows import ChoiceRow
from explore.stories.columns import ColumnNames, answer_columns

log = logging.getLogger(__name__)

_ROWS_TO_SUSPECT = 8
_PLACEHOLDER = re.compile(r"(?i)[-\u2013\u2014.]+|n/?a|nan|null|#n/a|#[a-z/0]+[!?]")


def warn_of_doubts(rows: Sequence[ChoiceRow], given: ColumnNames) -> None:
    file, keys = rows[0].row.file, answer_columns(list(rows[0].row.value), given)
    if keys[1:]:
        _warn(f"{file}: the key is read from {keys[0]!r}, not {keys[1]!r}. --columns answer=NAME chooses.")
    if len(rows) >= _ROWS_TO_SUSPECT and rows[0].answer is not None and len({r.answer for r in rows}) == 1:
        _warn(f"{file}: every answer is in the same place, so a model that likes that letter scores well.")
    if doubled := [row for row in rows if len(set(row.options)) < len(row.options)]:
        _warn(f"{_place(doubled)} has the same option twice, and only the key's letter counts as right.")
    if padded := list(filter(_is_padded, rows)):
        _warn(
            f"{_place(padded)} offers {padded[0].options[-1]!r} as an option. If it is none, empty the cell."
        )


def _is_padded(row: ChoiceRow) -> bool:
    return bool(_PLACEHOLDER.fullmatch(row.options[-1])) and row.answer != len(row.options) - 1


def _place(rows: Sequence[ChoiceRow]) -> str:
    others = f", like {len(rows) - 1} more," if rows[1:] else ""
    return f"{rows[0].row.file}: {rows[0].row.path}{others}"


@cache
def _warn(message: str) -> None:
    """Once, though a command may read its table several times."""
    log.warning("%s", message)
