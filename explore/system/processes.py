"""Child processes that log to a file and never outlive us."""

import asyncio
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from explore.core.errors import ExploreError
from explore.core.secrets import secrets_of
from explore.system.read_only import refuse_read_only

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_LOG_WAIT_SECONDS = 60
_ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception): ")
_ERRORS_SHOWN, _LINES_SHOWN, _LINE_LENGTH = 3, 12, 400


@dataclass(frozen=True)
class Command:
    """`environment` is added to ours."""

    arguments: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None


class Child:
    def __init__(self, supervisor: "subprocess.Popen[bytes]", log: Path, start: int) -> None:
        self._supervisor, self._log, self._start = supervisor, log, start

    def status(self) -> int | None:
        """None while it runs."""
        return self._supervisor.poll()

    def ask_to_stop(self) -> None:
        """Does not wait, so that several can stop side by side."""
        if self._supervisor.stdin:
            self._supervisor.stdin.close()

    def last_words(self) -> str:
        """Launchers bury the cause under errors of their own, so the first errors are shown too."""
        with self._log.open("rb") as file:
            file.seek(self._start)
            lines = [
                line[:_LINE_LENGTH]
                for line in file.read().decode(errors="replace").splitlines()
                if line.strip()
            ]
        tail = lines[-_LINES_SHOWN:]
        errors = list(dict.fromkeys(line for line in lines if _ERROR_LINE.search(line) and line not in tail))
        shown = [*errors[:_ERRORS_SHOWN], "...", *tail] if errors else tail
        return "\n".join((f"From {self._log}:", *(f"  {line}" for line in shown)))


def find_executable(name: str, environment: str) -> Path | None:
    """Looks beside this Python, then in the environment next to ours (as `.venv-train`), then on PATH."""
    folders = (
        str(Path(sys.executable).parent),
        f"{sys.prefix}-{environment}/bin",
        os.environ.get("PATH", ""),
    )
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found).absolute() if found else None


def beside(executable: Path) -> dict[str, str]:
    """A PATH on which a program finds the helpers of its own environment, such as torchrun."""
    return {"PATH": os.pathsep.join((str(executable.parent), os.environ.get("PATH", os.defpath)))}


async def wait_for_earlier(log: Path) -> None:
    """Returns once no child of an earlier command, which may have just been killed, has this log open."""
    if log.exists():
        with log.open("ab") as file:
            await _lock(file, log)


@asynccontextmanager
async def started(command: Command, log: Path) -> AsyncIterator[Child]:
    """The process and its group are gone when the block has ended."""
    refuse_read_only(log)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        await _lock(file, log)
        start = file.seek(0, os.SEEK_END)
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", **command.environment}
        secrets = secrets_of(command.arguments, environment)
        supervisor = subprocess.Popen(
            [sys.executable, "-I", str(_SUPERVISOR), *command.arguments],
            env=environment | {"EXPLORE_SECRETS": json.dumps(secrets)},
            cwd=command.folder,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    with supervisor:  # Leaving closes the pipe and waits.
        yield Child(supervisor, log, start)


async def _lock(file: BinaryIO, log: Path) -> None:
    """Children inherit the lock with the file, so it lasts until the last of them has gone."""
    deadline = time.monotonic() + _LOG_WAIT_SECONDS
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise ExploreError(
                    f"An earlier process is still writing to {log}. End it, then rerun."
                ) from None
            await asyncio.sleep(0.2)
