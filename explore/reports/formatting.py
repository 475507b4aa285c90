"""Figures in words, and other people's text made safe for a terminal."""

import math
import re

from rich.text import Text

from explore.core.stats import Estimate

# Control codes, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def literal(text: str, style: str = "") -> Text:
    """Text that rich will not read as markup, nor the terminal as commands."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


def percent(estimate: Estimate) -> str:
    if estimate.interval is None:
        return f"{estimate.mean:.1%}"
    low, high = estimate.interval
    # Rounding outwards keeps the estimate inside its interval. The first rounding drops float error.
    digits = 1 if high - low < 0.1 else 0
    steps = 10**digits
    low, high = (
        math.floor(round(100 * steps * low, 6)) / steps,
        math.ceil(round(100 * steps * high, 6)) / steps,
    )
    return f"{estimate.mean:.1%} ({low:.{digits}f}-{high:.{digits}f})"


def points(estimate: Estimate) -> str:
    """A difference between two shares."""
    if estimate.interval is None:
        return f"{100 * estimate.mean:+.1f}"
    low, high = estimate.interval
    return f"{100 * estimate.mean:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def probability(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 or value == 0 else f"{value:.0e}"


def probability_range(estimate: Estimate) -> str:
    if estimate.interval is None:
        return probability(estimate.mean)
    low, high = (1000 * each for each in estimate.interval)
    return f"{probability(estimate.mean)} ({math.floor(low) / 1000:.3f}-{math.ceil(high) / 1000:.3f})"


def number(value: Estimate | float) -> str:
    if not isinstance(value, Estimate):
        return f"{value:.3f}"
    return number(value.mean) + (" ({:.3f} to {:.3f})".format(*value.interval) if value.interval else "")


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def verdict(difference: Estimate, above: str, below: str, unclear: str) -> str:
    return above if difference.is_above(0) else below if difference.is_below(0) else unclear
