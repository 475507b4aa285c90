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
    """Returns a name that no other id gets, even where case is ignored. Stored runs depend on it."""
    return name if _PLAIN.fullmatch(name) and _is_safe_name(name) else _add_hash(name)


def is_hashed(name: str) -> bool:
    """Tells whether a name from `file_name` differs from its id."""
    return "+" in name


def folder_names(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Names a folder for each id. The name is read back as the id, so it differs only where it must.

    `taken` are the names of other files in the same place.
    """
    uses = Counter(_fold_name(name) for name in (*set(names), *taken))
    return {
        name: name if _is_safe_name(name) and uses[_fold_name(name)] == 1 else _add_hash(name)
        for name in names
    }


def _is_safe_name(name: str) -> bool:
    has_safe_length = 0 < len(name.encode()) <= _LONGEST_BYTES
    return has_safe_length and not (_UNSAFE.search(name) or _WINDOWS_DEVICE.match(name))


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _add_hash(name: str) -> str:
    legible = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_KEPT_CHARACTERS]
    return f"{legible or 'id'}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
