"""The names that a setting takes, where they come from a table beside the code that they choose."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, get_args, get_origin

from explore.infer.workflows import WORKFLOWS
from explore.questions.types import TYPES
from explore.search.strategies import STRATEGIES
from explore.settings.schema import Settings, StrategyName, TypeName, WorkflowName

_TABLES: dict[object, Collection[str]] = {
    TypeName: TYPES,
    StrategyName: STRATEGIES,
    WorkflowName: WORKFLOWS,
}


def choices(kind: Any) -> list[Any]:
    """Every name that a setting with this annotation takes, or none if it is free."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return list(_TABLES.get(kind, ())) or [name for each in get_args(kind) for name in choices(each)]


def unknown_names(settings: Settings) -> Iterator[str]:
    for setting, names, kind in (
        ("search.types", settings.search.types, TypeName),
        ("search.strategy", [settings.search.strategy], StrategyName),
        ("infer.workflow", [settings.infer.workflow], WorkflowName),
        ("play.workflows", settings.play.workflows, WorkflowName),
    ):
        for name in (name for name in names if name not in _TABLES[kind]):
            yield f"{setting}: '{name}' is not one of {', '.join(map(repr, _TABLES[kind]))}"
