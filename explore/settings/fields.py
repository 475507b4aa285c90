"""The kinds of value that settings take, and how each is read as users type it."""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WrapValidator

Spelling = Literal["a", "A", " a", " A"]


def _not_yes_or_no(value: object) -> object:
    # YAML reads `no` and `on` as booleans, which would pass for the numbers 0 and 1.
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _used_or_share(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("should be 'used', true, false, or a fraction from 0 to 1") from None


def _duration(value: object) -> str:
    # A bare number is refused: Slurm's is minutes, and YAML reads its 47:00:00 as 169200.
    if match := re.fullmatch(r"(\d+\.?\d*) *([hms])", str(value).strip().lower()):
        return match[1] + match[2]
    raise ValueError("give hours or minutes, as in 47h or 90m")


def _clock_time(value: object) -> object:
    # A job lasts days, so a rerun could not tell which day's 18:00 is meant.
    if isinstance(value, datetime.datetime):
        return value
    if match := re.fullmatch(r"(\d{4}-\d\d-\d\d)[ T]+(\d\d?:\d\d.*)", str(value).strip().upper()):
        with suppress(ValueError):
            return datetime.datetime.fromisoformat(f"{match[1]}T{'0' * (match[2][1] == ':')}{match[2]}")
    raise ValueError("give the date and the time, as in '2030-05-30 18:00' or 2030-05-30T18:00+02:00")


def _once_each(spellings: tuple[Spelling, ...]) -> tuple[Spelling, ...]:
    if not spellings or len(set(spellings)) < len(spellings):
        raise ValueError("list one or more of 'a', 'A', ' a' and ' A', each once")
    return spellings


Spellings = Annotated[tuple[Spelling, ...], AfterValidator(_once_each)]
# A space before the letter is part of the letter's token.
AnswerPrefix = Annotated[str, AfterValidator(lambda prefix: prefix.rstrip(" "))]
Duration = Annotated[str, BeforeValidator(_duration)]
ClockTime = Annotated[datetime.datetime, BeforeValidator(_clock_time)]
Whole = Annotated[int, BeforeValidator(_not_yes_or_no)]
Number = Annotated[float, BeforeValidator(_not_yes_or_no), Field(ge=0, allow_inf_nan=False)]
Word = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]
UsedOrShare = Annotated[
    Literal["used"] | bool | Annotated[Number, Field(le=1)], WrapValidator(_used_or_share)
]
