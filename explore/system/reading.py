"""Reads users' text and YAML files however they were saved, within limits of size and depth.

It refuses the YAML that PyYAML would pass over in silence or never finish.
"""

import codecs
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

from explore.core.errors import DataError

T = TypeVar("T")

MEGABYTE = 2**20
_LARGEST_FILE = 2048 * MEGABYTE
_DEEPEST = 50
# Aliases let a few lines stand for billions of values.
_MOST_VALUES = 10_000


def read_utf8(path: Path, most: int = _LARGEST_FILE) -> bytes:
    """Returns a text file's content as UTF-8 with no byte-order mark.

    UTF-8 is not decoded here, so that a bad byte spoils only its own line or trial.
    """
    try:
        with path.open("rb") as file:
            check_size(size := os.fstat(file.fileno()).st_size, most, str(path))
            # A pipe has no size until it has been read.
            check_size(len(data := file.read() if size else file.read(most + 1)), most, str(path))
    except OSError as error:
        raise DataError(str(path), "", f"cannot be read ({error.strerror})") from error
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return decode(data, str(path), encoding).encode()


def read_text(path: Path, most: int = _LARGEST_FILE) -> str:
    return decode(read_utf8(path, most), str(path))


def read_yaml(path: Path, as_text: bool = False) -> dict[str, Any]:
    """With `as_text`, a room named 101 and a person named No stay as they are written."""
    try:
        values = yaml.load(read_text(path, MEGABYTE), _TextLoader if as_text else _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(str(path), line, f"is not valid YAML ({error.problem})") from error
    except RecursionError as error:
        raise too_deep_error(str(path)) from error
    except (yaml.YAMLError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise DataError(str(path), "", f"is not valid YAML ({error})") from error
    if not isinstance(values, dict | None):
        raise DataError(str(path), "", "should hold 'name: value' lines, such as 'seed: 0'")
    return values or {}


def decode(data: bytes, file: str, encoding: str = "utf-8") -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid {encoding.upper()}; save the file as UTF-8"
        raise DataError(file, "", cause) from error


def check_size(size: int, most: int, file: str, field: str = "") -> None:
    if size > most:
        limit = f"{most // MEGABYTE:,} MB, the limit for its kind"
        raise DataError(file, field, f"is larger than {limit}; check that it is the right file")


def is_too_deep(top: T, children: Callable[[list[T]], list[T]]) -> bool:
    """`children` gives the level below a level."""
    level, depth = [top], 0
    while depth <= _DEEPEST and (level := children(level)):
        depth += 1
    return depth > _DEEPEST


def too_deep_error(file: str, field: str = "") -> DataError:
    cause = f"is nested more than {_DEEPEST} levels deep; check that it is the right file"
    return DataError(file, field, cause)


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{name}' is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        if is_too_deep(node, _next_level):
            raise RecursionError
        return super().construct_document(node)


def _read_whole_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int:
    """YAML 1.1 reads 010 as 8."""
    return int(node.value) if node.value.isdecimal() else loader.construct_yaml_int(node)


_StrictLoader.add_constructor("tag:yaml.org,2002:int", _read_whole_number)


def _next_level(level: list[yaml.Node]) -> list[yaml.Node]:
    below: list[yaml.Node] = []
    for node in level:
        if isinstance(node, yaml.MappingNode):
            below += (child for pair in node.value for child in pair)
        elif isinstance(node, yaml.SequenceNode):
            below += node.value
        if len(below) > _MOST_VALUES:
            raise yaml.YAMLError(f"it has more than {_MOST_VALUES:,} values at one level")
    return below


class _TextLoader(_StrictLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own class variable)
