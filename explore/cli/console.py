"""Results go to standard output. Progress and logs go to standard error, as plain lines off a terminal."""

import json
import logging
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from explore.core.progress import Progress
from explore.core.secrets import without_logins
from explore.core.stats import Difference
from explore.reports.blocks import Block, duration, literal
from explore.reports.terminal import view

_FIRST_PLAIN_SECONDS, _PLAIN_SECONDS = 3, 15

out = Console()
err = Console(stderr=True)


def say(text: str) -> None:
    """One line of a result, never wrapped, so that a path or a command in it can be copied."""
    out.print(literal(text), soft_wrap=True)


def show(blocks: Iterable[Block]) -> None:
    out.print(view(blocks))


def show_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def show_scores_as_json(cards: Sequence[Any], *differences: Mapping[str, Difference]) -> None:
    """The first file's scores, and each other's with its paired differences."""
    first, *others = map(asdict, cards)
    compared = [
        {"other": other, "differences": {name: asdict(row) for name, row in rows.items()}}
        for other, rows in zip(others, differences, strict=False)
    ]
    show_json(first | next(iter(compared), {}) | ({"comparisons": compared} if compared[1:] else {}))


def note(text: str, style: str = "") -> None:
    err.print(literal(without_logins(text), style), soft_wrap=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "")


def show_logs() -> None:
    logger = logging.getLogger("explore")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


class _Meter:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def line(self) -> str:
        progress = self._progress
        count = f"{progress.finished}/{progress.total} {progress.unit}"
        if progress.detail:
            return f"{count}, {progress.detail}"
        seconds = max(1e-3, time.monotonic() - progress.started)
        worked = progress.done - progress.resumed
        left = duration(max(0, progress.total - progress.done) * seconds / worked) if worked > 0 else "?"
        if progress.finished == progress.total:
            left = duration(0)
        return (
            f"{count}, {progress.done / progress.total:.0%}, {progress.prompts / seconds:,.1f} prompts/s, "
            f"{progress.tokens / seconds:,.0f} tokens/s, {left} left"
        )

    def __rich__(self) -> RenderableType:
        grid = Table.grid(padding=(0, 1))
        if self._progress.total:
            grid.add_row(ProgressBar(self._progress.total, self._progress.done, width=16), self.line())
        return grid


@contextmanager
def watching() -> Iterator[Progress]:
    progress = Progress()
    meter = _Meter(progress)
    if err.is_terminal:
        with Live(meter, console=err, transient=True, redirect_stdout=False):
            yield progress
        return
    stopped = threading.Event()

    def tick() -> None:
        pause = _FIRST_PLAIN_SECONDS
        while not stopped.wait(pause):
            if progress.total and (progress.done > progress.resumed or progress.prompts or progress.detail):
                note(meter.line())
                pause = _PLAIN_SECONDS

    threading.Thread(target=tick, daemon=True).start()
    try:
        yield progress
    finally:
        stopped.set()
    if progress.total:
        note(meter.line())
