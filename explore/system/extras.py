"""The command that installs an extra."""

import json
import shlex
from importlib import metadata
from typing import Any
from urllib.parse import unquote, urlsplit


def install_command(extra: str) -> str:
    """It names where this copy came from, because the bare name on PyPI is not ours."""
    for found in metadata.distributions(name="explore"):
        if text := found.read_text("direct_url.json"):
            return _from_origin(json.loads(text), extra)
    return f"pip install {shlex.quote(f'.[{extra}]')} (in the project's folder)"


def _from_origin(origin: dict[str, Any], extra: str) -> str:
    url = origin["url"]
    if versioned := origin.get("vcs_info"):
        url = f"{versioned['vcs']}+{url}@{versioned['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        return f"pip install -e {shlex.quote(f'{unquote(urlsplit(url).path)}[{extra}]')}"
    return f"pip install {shlex.quote(f'explore[{extra}] @ {url}')}"
