"""Asks the Python environment of another program, such as vLLM's, what it holds and what it can do."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

_VERSIONS = """import json
from importlib import metadata
print(json.dumps({each.name.lower(): each.version for each in metadata.distributions() if each.name}))"""


def ask(executable: Path, script: str, *arguments: str) -> Any:
    """The JSON that a script prints last under the Python of `executable`, or None if that fails."""
    try:
        # Compiled files could land in a read-only checkout.
        command = [*python_of(executable), "-B", "-c", script, *arguments]
        done = subprocess.run(command, capture_output=True, check=True, timeout=600)
        return json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return None


@cache
def versions_beside(executable: Path) -> dict[str, str]:
    return ask(executable, _VERSIONS) or {}


def release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.partition("+")[0].split(".")[:3] if part.isdecimal())


def python_of(executable: Path) -> list[str]:
    """The one that its first line names, or else the one beside it."""
    with executable.open("rb") as file:
        first = os.fsdecode(file.readline(4096))
    if first.startswith("#!") and "python" in first:
        return first[2:].split()
    folder = executable.parent if executable.with_name("python").exists() else executable.resolve().parent
    return [str(folder / "python")]
