"""Ctrl-C and SIGTERM. The first stops the work in good order, and a second ends the process at once."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED = 130

_SHOW_CURSOR = b"\x1b[?25h"


def interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def stopping_with(stop: Callable[[], object]) -> Iterator[None]:
    """Once a signal has come, the handler for a second one stays, since Python's own exit can take long."""

    def on_first(*_: object) -> None:
        for number in before:
            signal.signal(number, _exit_now)
        stop()

    # A shell starts a background job with Ctrl-C ignored.
    numbers = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.getsignal(number) for number in numbers}
    for number in before:
        signal.signal(number, on_first)
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is on_first:
                signal.signal(number, handler)


def _exit_now(*_: object) -> None:
    """As safe as being killed: files are whole or absent, and each child's supervisor ends it."""
    os.write(2, _SHOW_CURSOR * sys.stderr.isatty() + b"\nStopped at once. Rerun the command to resume.\n")
    os._exit(INTERRUPTED)
