"""Edits the user's LLaMA-Factory YAML. Other lines stay as they are, and a comment records each change."""

import json
import logging
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from explore.core.errors import DataError
from explore.core.secrets import is_secret
from explore.system.files import copy_file, move_aside, read_text
from explore.system.outputs import write_output
from explore.system.yamlfile import read_yaml

log = logging.getLogger(__name__)

_CHANGED = "# explore changed "
_CHANGE = re.compile(rf"^{_CHANGED}(.*)\n?", re.MULTILINE)


def users_arguments(path: Path) -> dict[str, Any]:
    """What the file would say without our changes. A value that the user has edited since is theirs."""
    values = read_yaml(path)
    for line in _CHANGE.findall(read_text(path)):
        try:
            change = json.loads(line)
            if values.get(change["key"]) == change["to"]:
                values[change["key"]] = change["from"]
        except (ValueError, LookupError, TypeError):
            raise DataError(str(path), _CHANGED.strip(), "is damaged; delete that line") from None
    return {name: value for name, value in values.items() if value is not None}


def write_arguments(path: Path, wanted: Mapping[str, Any]) -> None:
    """Makes the file say `wanted`. The user's secrets are no part of that, and stay."""
    text, now, theirs = read_text(path), read_yaml(path), users_arguments(path)
    wanted = {**wanted, **{name: value for name, value in theirs.items() if is_secret(name)}}
    if is_original := not _CHANGE.search(text):
        _keep_original(path)
    edits = {name: wanted.get(name) for name in {**now, **wanted} if now.get(name) != wanted.get(name)}
    changes = (
        {"key": name, "from": theirs.get(name), "to": wanted.get(name)}
        for name in {**theirs, **wanted}
        if theirs.get(name) != wanted.get(name)
    )
    record = "".join(f"{_CHANGED}{json.dumps(change, default=str)}\n" for change in changes)
    write_output(
        path,
        (_edited(_CHANGE.sub("", text), edits, wanted) + record).encode(),
        keep=False if is_original else None,
    )


def _keep_original(path: Path) -> None:
    original = path.with_suffix(f".original{path.suffix}")
    if original.exists() and original.read_bytes() != path.read_bytes():
        move_aside(original)
    copy_file(path, original)
    log.info("Your %s is kept as %s", path.name, original)


def _edited(text: str, edits: dict[str, Any], wanted: Mapping[str, Any]) -> str:
    """A file with anchors or braces may not survive single edits, and is then written anew."""
    with suppress(yaml.YAMLError):
        edited = _with_entries(text, dict(edits))
        if {name: value for name, value in yaml.safe_load(edited).items() if value is not None} == wanted:
            return edited
    return yaml.safe_dump(dict(wanted), sort_keys=False)


def _with_entries(text: str, edits: dict[str, Any]) -> str:
    document = yaml.compose(text, yaml.SafeLoader)
    for key, value in reversed(document.value if document else []):
        if key.value in edits:
            start = key.start_mark.index
            end = start + len(text[start : value.end_mark.index].rstrip())
            text = text[:start] + _entry(key.value, edits.pop(key.value)).rstrip() + text[end:]
    return text.rstrip() + "\n" + "".join(_entry(name, value) for name, value in edits.items())


def _entry(name: str, value: Any) -> str:
    return "" if value is None else yaml.safe_dump({name: value}, allow_unicode=True, width=math.inf)
