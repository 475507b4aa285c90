"""Puts a run's date in a chat template: in its source if that is at hand, or else in what it rendered."""

import json
import re
from datetime import date, timedelta

_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y年%m月%d日"),
    *("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y"),
)
_WEEKDAYS = ("%A, {}", "%a, {}", "%A {}", "{}, %A", "{} %A", "{}")
# The server may be in another time zone, and a template may print yesterday's date as well.
_DAYS_AWAY = range(-2, 2)


def today() -> date:
    return date.today()


def dated_source(template: str, day: date) -> str:
    """transformers lets no caller supply the clock, so each reading of it becomes a constant."""
    return _CLOCK.sub(lambda call: json.dumps(day.strftime(call[2]), ensure_ascii=False), template)


def redated(text: str, wanted: date) -> str:
    """The latest date near today becomes `wanted`, and any others move with it. Distant dates stay."""
    days, forms = [today() + timedelta(away) for away in _DAYS_AWAY], _forms()
    known = {_written(day, form): (day, form) for form in reversed(forms) for day in days}
    found = sorted((each for each in known if each in text), key=len, reverse=True)
    pattern = re.compile(rf"(?<!\d)(?:{'|'.join(map(re.escape, found))})(?!\d)")
    if not found or not (printed := pattern.findall(text)):
        return text
    shift = wanted - max(known[each][0] for each in printed)
    return pattern.sub(lambda match: _written(known[match[0]][0] + shift, known[match[0]][1]), text)


def _forms() -> list[str]:
    """On a day when two forms read the same, the earlier one is assumed."""
    padded = [weekday.format(form) for form in _FORMATS for weekday in _WEEKDAYS]
    return padded + [form.replace("%d", "%-d") for form in padded]


def _written(day: date, form: str) -> str:
    return day.strftime(form.replace("%-d", str(day.day)))
