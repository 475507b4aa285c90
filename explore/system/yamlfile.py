"""Reads a YAML file of settings, and refuses what PyYAML would pass over in silence or never finish."""

from pathlib import Path
from typing import Any

import yaml

from explore.core.errors import DataError
from explore.system.files import MEGABYTE, is_too_deep, read_text, too_deep

# Aliases let a few lines stand for billions of values.
_MOST_VALUES = 10_000


def read_yaml(path: Path, as_text: bool = False) -> dict[str, Any]:
    """With `as_text`, a room named 101 and a person named No stay as they are written."""
    try:
        values = yaml.load(read_text(path, MEGABYTE), _TextLoader if as_text else _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(str(path), line, f"is not valid YAML ({error.problem})") from error
    except RecursionError as error:
        raise too_deep(str(path)) from error
    except (yaml.YAMLError, ValueError, KeyError, AttributeError, TypeError) as error:
        raise DataError(str(path), "", f"is not valid YAML ({error})") from error
    if not isinstance(values, dict | None):
        raise DataError(str(path), "", "should hold 'name: value' lines, such as 'seed: 0'")
    return values or {}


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
