"""Makes the names of files from users' ids, which may hold any text. The names suit every file system."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

_LONGEST_BYTES, _KEPT_CHARACTERS = 200, 40
_PLAIN = re.compile(r"[a-z0-9_-]+")
_UNSAFE = re.compile(r'^[. ]|[. ]$|[\x00-\x1f\x7f-\x9f/\\:*?"<>|]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


def file_name(name: str) -> str:
    """One that no other id gets, even where case is ignored. Stored runs depend on it."""
    return name if _PLAIN.fullmatch(name) and _is_safe(name) else _with_hash(name)


def is_hashed(name: str) -> bool:
    """Whether a name from `file_name` differs from its id."""
    return "+" in name


def folder_names(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """By id. A folder's name is read back as the story's id, so an id is changed only if it must be.

    `taken` are the names of other files in the same place.
    """
    uses = Counter(_folded(name) for name in (*set(names), *taken))
    return {name: name if _is_safe(name) and uses[_folded(name)] == 1 else _with_hash(name) for name in names}


def _is_safe(name: str) -> bool:
    return 0 < len(name.encode()) <= _LONGEST_BYTES and not (
        _UNSAFE.search(name) or _WINDOWS_DEVICE.match(name)
    )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _with_hash(name: str) -> str:
    legible = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_KEPT_CHARACTERS]
    return f"{legible or 'id'}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
