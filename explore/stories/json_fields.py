"""JSON values that know where they came from, so that every complaint names the file and the field."""

import json
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from explore.core.errors import DataError, skip
from explore.system.reading import decode, is_too_deep, read_utf8, too_deep_error

_SEPARATORS = re.compile(r"[\s_]+|-(?!>)")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@lru_cache(maxsize=1024)
def plain_key(key: str) -> str:
    """`Main Character`, `main_character` and `mainCharacter` are one key."""
    return _SEPARATORS.sub("", key).casefold()


class Field(msgspec.Struct, frozen=True):
    value: Any
    file: str
    path: str = ""

    @staticmethod
    def parse(data: bytes, file: str, path: str = "") -> "Field":
        text = decode(data, file)
        try:
            value = json.loads(text, object_pairs_hook=_make_object)
            if _SURROGATE.search(text):
                json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            raise DataError(file, path, "holds half of a \\u surrogate pair; remove it") from error
        except RecursionError as error:
            raise too_deep_error(file, path) from error
        except ValueError as error:
            raise DataError(file, path, f"is not valid JSON ({error})") from error
        if is_too_deep(value, _next_level):
            raise too_deep_error(file, path)
        return Field(value, file, path)

    def error(self, cause: str) -> DataError:
        return DataError(self.file, self.path, cause)

    def child(self, name: str, value: Any) -> "Field":
        return Field(value, self.file, f"{self.path} > {name}" if self.path else name)

    def entries(self) -> list[tuple[str, "Field"]]:
        """Returns an object's keys and values in the file's order, repeated keys included."""
        return [(key, self.child(key, value)) for key, value in self._pairs()]

    def elements(self) -> list["Field"]:
        if not isinstance(self.value, list):
            raise self._wrong_type_error("a list")
        return [self.child(f"item {number}", value) for number, value in enumerate(self.value, 1)]

    def find(self, name: str) -> "Field | None":
        wanted = plain_key(name)
        matches = [(key, value) for key, value in self._pairs() if plain_key(key) == wanted]
        if len(matches) > 1 and any(value != matches[0][1] for _, value in matches[1:]):
            raise self.child(name, None).error("is given twice, with different values; keep one")
        return self.child(*matches[0]) if matches and matches[0][1] is not None else None

    def get(self, name: str) -> "Field":
        field = self.find(name)
        if field is None:
            raise self.child(name, None).error("is missing")
        return field

    def text(self, *, may_be_empty: bool = False) -> str:
        if not isinstance(self.value, str):
            raise self._wrong_type_error("text")
        text = plain_text(self.value)
        if not text and not may_be_empty:
            raise self.error("is empty")
        return text

    def line(self) -> str:
        """Returns the text on one line, as an option needs it."""
        return " ".join(self.text().split())

    def _pairs(self) -> list[tuple[str, Any]]:
        if not isinstance(self.value, dict):
            raise self._wrong_type_error("an object")
        return list(self.value.items())

    def _wrong_type_error(self, wanted: str) -> DataError:
        return self.error(f"should be {wanted}, but is {json.dumps(self.value, ensure_ascii=False)[:60]}")


def plain_text(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def read_json(path: Path) -> Field:
    return Field.parse(read_utf8(path), str(path))


def read_lines(path: Path, skipped: list[DataError] | None = None) -> Iterator[Field]:
    """Yields the values of a JSON Lines file, which must have one. With `skipped`, it skips a torn line."""
    lines = [(at, line) for at, line in enumerate(read_utf8(path).splitlines(), 1) if line.strip()]
    if not lines:
        raise DataError(str(path), "", "is empty")
    for at, line in lines:
        try:
            yield Field.parse(line, str(path), f"line {at}")
        except DataError as error:
            if skipped is None:
                raise
            skip(error, skipped)


class _RepeatingKeys(dict[str, Any]):
    """A JSON object in which a key repeats. A plain dict would keep only the last value."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self._pairs = pairs

    def items(self) -> Any:
        """Returns every pair, which is also what `json.dumps` writes back."""
        return self._pairs


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    plain = dict(pairs)
    return plain if len(plain) == len(pairs) else _RepeatingKeys(pairs)


def _next_level(level: list[Any]) -> list[Any]:
    below: list[Any] = []
    for parent in level:
        if isinstance(parent, dict):
            below += [value for _, value in parent.items()]
        elif isinstance(parent, list):
            below += parent
    return below
