"""Runs child processes that log to a file and never outlive us, and finds what they would run with.

That is another program's Python environment, such as vLLM's, and the GPUs, which are found without torch.
"""

import asyncio
import csv
import fcntl
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote, urlsplit

from packaging.version import InvalidVersion, Version

from explore.core.errors import ExploreError
from explore.core.secrets import secrets_of
from explore.system.files import refuse_read_only

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_LOG_WAIT_SECONDS = 60
_ERROR_LINE = re.compile(r"\b\w*(?:Error|Exception): ")
_ERRORS_SHOWN, _LINES_SHOWN, _LINE_LENGTH = 3, 12, 400

_VERSIONS_SCRIPT = """import json
from importlib import metadata
found = reversed(list(metadata.distributions()))  # Of two copies, Python imports the first.
print(json.dumps({dist.name.lower(): dist.version for dist in found if dist.name}))"""

_GPU_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader,nounits")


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
        """Returns the exit status, or None while the process runs."""
        return self._supervisor.poll()

    def ask_to_stop(self) -> None:
        """Does not wait, so that several can stop side by side."""
        if self._supervisor.stdin:
            self._supervisor.stdin.close()

    def last_words(self) -> str:
        """Launchers bury the cause under errors of their own, so the first errors are shown too."""
        tail, first_errors = deque[str](maxlen=_LINES_SHOWN), dict[str, None]()
        with self._log.open(encoding="utf-8", errors="replace") as file:
            file.seek(self._start)
            for line in (whole.rstrip()[:_LINE_LENGTH] for whole in file if whole.strip()):
                tail.append(line)
                if len(first_errors) < _ERRORS_SHOWN and _ERROR_LINE.search(line):
                    first_errors[line] = None
        errors = [line for line in first_errors if line not in tail]
        shown = [*errors, "...", *tail] if errors else list(tail)
        return "\n".join((f"From {self._log}:", *(f"  {line}" for line in shown)))


def find_executable(name: str, environment: str) -> Path | None:
    """Looks beside this Python, then in the environment next to ours (as `.venv-train`), then on PATH."""
    folders = (
        str(Path(sys.executable).parent),
        f"{sys.prefix}-{environment}/bin",
        os.environ.get("PATH", ""),
    )
    path = shutil.which(name, path=os.pathsep.join(folders))
    return Path(path).absolute() if path else None


def path_beside(executable: Path) -> dict[str, str]:
    """Returns a PATH on which a program finds the helpers of its own environment, such as torchrun."""
    return {"PATH": os.pathsep.join((str(executable.parent), os.environ.get("PATH", os.defpath)))}


async def wait_for_earlier_child(log: Path) -> None:
    """Returns once no child of an earlier command, which may have just been killed, has this log open."""
    if log.exists():
        with log.open("ab") as file:
            await _lock_log(file, log)


@asynccontextmanager
async def start_child(command: Command, log: Path) -> AsyncIterator[Child]:
    """The process and its group are gone when the block has ended."""
    refuse_read_only(log)
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        await _lock_log(file, log)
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


def ask_python(executable: Path, script: str, *arguments: str) -> Any:
    """Returns the JSON that a script prints last under the Python of `executable`, or None if that fails."""
    try:
        # Compiled files could land in a read-only checkout.
        command = [*find_python(executable), "-B", "-c", script, *arguments]
        done = subprocess.run(command, capture_output=True, check=True, timeout=600)
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None


@cache
def versions_beside(executable: Path) -> dict[str, str]:
    return ask_python(executable, _VERSIONS_SCRIPT) or {}


def parse_release(version: str) -> tuple[int, ...]:
    """Returns up to three numbers, or none if the text is no version."""
    try:
        return Version(version).release[:3]
    except InvalidVersion:
        return ()


def find_python(executable: Path) -> list[str]:
    """Returns the Python that the program's first line names, or else the one beside the program."""
    with executable.open("rb") as file:
        first = os.fsdecode(file.readline(4096))
    if first.startswith("#!") and "python" in first:
        return first[2:].split()
    folder = executable.parent if executable.with_name("python").exists() else executable.resolve().parent
    return [str(folder / "python")]


@dataclass(frozen=True)
class Gpu:
    """`id` is what CUDA_VISIBLE_DEVICES calls it. `gib` is 0 where it is not known.

    Where `id` is a UUID, `index` is nvidia-smi's number for the card.
    """

    id: str
    gib: float
    index: str | None = None


def visible_gpus() -> list[Gpu]:
    try:
        listing = subprocess.run(_GPU_QUERY, capture_output=True, text=True, check=True, timeout=60).stdout
    except subprocess.TimeoutExpired:
        raise ExploreError("nvidia-smi does not answer, so the GPUs are unknown. Check the driver.") from None
    except (OSError, subprocess.CalledProcessError):
        return []
    rows = [row for row in csv.reader(listing.splitlines(), skipinitialspace=True) if len(row) == 3]
    sizes = {index: int(mib) / 1024 if mib.isdecimal() else 0.0 for index, _, mib in rows}
    wanted = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(row[0] for row in rows)).replace(" ", "")
    # As in CUDA, the first invalid name ends the list.
    names = takewhile(lambda name: name in sizes or name.startswith(("GPU-", "MIG-")), wanted.split(","))
    gpus = []
    for name in names:
        # CUDA takes the start of a UUID too.
        index = next((index for index, uuid, _ in rows if uuid.startswith(name)), None)
        gpus.append(Gpu(name, sizes.get(index or name, 0.0), index))
    return gpus


def select_gpus(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Gives the variables for a child. vLLM up to 0.10 takes no UUIDs, and nvidia-smi counts by the bus."""
    if not gpus:
        return {}
    if all(indices := [gpu.index or "" for gpu in gpus]):
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(indices)}
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.id for gpu in gpus)}


def install_command(extra: str) -> str:
    """The command names where this copy came from, because the bare name on PyPI is not ours."""
    if (note := Path(sys.prefix).parent / ".explore-install").is_file():
        return f"{note.read_text()}{extra} (on a computer that has a network)"
    texts = (copy.read_text("direct_url.json") for copy in metadata.distributions(name="explore"))
    if not (text := next(filter(None, texts), None)):
        return f"pip install {shlex.quote(f'.[{extra}]')} (in the project's folder)"
    origin = json.loads(text)
    url = origin["url"]
    if versioned := origin.get("vcs_info"):
        url = f"{versioned['vcs']}+{url}@{versioned['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        return f"pip install -e {shlex.quote(f'{unquote(urlsplit(url).path)}[{extra}]')}"
    return f"pip install {shlex.quote(f'explore[{extra}] @ {url}')}"


async def _lock_log(file: BinaryIO, log: Path) -> None:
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
