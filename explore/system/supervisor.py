"""Runs a command until it ends or our standard input closes, then ends its whole process group.

The pipe closes however the parent dies, SIGKILL included, so nothing is left holding the GPUs.
It is run as a script, and imports only the standard library.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

# torchrun and vLLM need up to 30 seconds to stop the workers that they put in groups of their own.
_GRACE_SECONDS = 45


def _end_group(child: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGTERM)
        while time.monotonic() < deadline:
            child.poll()
            os.killpg(child.pid, 0)
            time.sleep(0.05)
        os.killpg(child.pid, signal.SIGKILL)


def _copy_masked(output: Iterable[bytes], secrets: list[str]) -> None:
    """vLLM prints its arguments, the API key among them."""
    for line in output:
        for secret in sorted(secrets, key=len, reverse=True):
            line = line.replace(os.fsencode(secret), b"***")
        with suppress(OSError):  # On a full disk, the child must not be left waiting at the pipe.
            os.write(1, line)


def _supervise(command: list[str], secrets: list[str]) -> int:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if secrets else None,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}", flush=True)
        return 127

    def watch_parent() -> None:
        os.read(0, 1)
        stopping.set()

    threading.Thread(target=watch_parent, daemon=True).start()
    copying = threading.Thread(target=_copy_masked, args=(child.stdout or (), secrets), daemon=True)
    copying.start()
    while child.poll() is None and not stopping.is_set():
        time.sleep(0.1)
    _end_group(child)
    status = child.wait()
    copying.join(_GRACE_SECONDS)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1:], json.loads(os.environ.pop("EXPLORE_SECRETS"))))
