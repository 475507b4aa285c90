"""Makes settings by laying a run's own settings, a YAML config and flags over the defaults."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import ValidationError

from explore import configs
from explore.core.errors import DataError, ExploreError
from explore.infer.workflows import WORKFLOWS
from explore.questions.types import TYPES
from explore.search.strategies import STRATEGIES
from explore.settings.schema import (
    NO_JUDGE,
    ROUTE,
    STYLE,
    Settings,
    SettingsSection,
    StrategyName,
    TypeName,
    WorkflowName,
)
from explore.stories.json_fields import plain_key
from explore.system.reading import read_yaml

# The settings that a command line or a call gives, by names like `search.budget`. None means not given.
Flags = Mapping[str, Any]

_TABLES: dict[object, Collection[str]] = {
    TypeName: TYPES,
    StrategyName: STRATEGIES,
    WorkflowName: WORKFLOWS,
}
PROFILES = Path(configs.__file__).parent
DEFAULT_PROFILE = "laptop"

_PATHS = {
    "target": ("model", "weights"),
    "judge": ("model", "weights"),
    "verifier": ("model", "weights"),
    "train": ("model", "overlay", "script", "task", "executable"),
    "play": ("forgetting", "transfer"),
    "worlds": ("settings",),
}
# Each command has its own.
_OWN = ("limit", "token_limit", "executor", "ray")
_SEARCHED_WITH = ("model", "weights", "scoring", "system_prompt", "dtype")


def load_settings(
    config: str | None,
    flags: Flags,
    found: Mapping[str, Any] | None = None,
    *,
    recorded: Mapping[str, Any] | None = None,
    whole: bool = False,
) -> Settings:
    """Lays these over the defaults, in order: what was `found` or `recorded`, the config, and the flags.

    A stage that follows a search gives the settings that were `recorded`, and then no config can change what
    was searched, or how. A config's limit is meant for the search, so such a stage ignores it, as does a
    command that takes its input `whole`.
    """
    if recorded:
        found = {
            name: recorded[name] for name in Settings.model_fields if name in recorded and name not in _OWN
        }
    values = _merge(found or {}, _read_config(config) if config else {})
    if recorded:
        values = _merge(values, {"target": _pin_target(recorded["target"])}) | {"search": recorded["search"]}
    if recorded or whole:
        values["limit"] = None
    _set_flags(values, flags)
    target, laptop = values.get("target", {}), _read_config(DEFAULT_PROFILE)["target"]
    if isinstance(target, dict) and target.get("model") in (None, laptop["model"]):
        values["target"] = laptop | target | {"model": laptop["model"]}
    return _validate(values, config)


def _pin_target(target: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: target[name] for name in _SEARCHED_WITH if target[name] is not None}
    return given | {name: target.get(name) for name in (*STYLE, *ROUTE)}


def _set_flags(values: dict[str, Any], flags: Flags) -> None:
    if flags.get("play.rounds") is not None and flags.get("play.fill") is None:
        flags = {**flags, "play.fill": False}  # Whoever asks for a number of rounds expects no more.
    for name, value in flags.items():
        if value is not None:
            *sections, key = name.split(".")
            holder = values
            for section in sections:
                holder = holder.setdefault(section, {}) if isinstance(holder, dict) else holder
            if isinstance(holder, dict):  # Otherwise validation names the fault.
                holder[key] = value
    if flags.get("ray.workers") and values.get("executor") != "ray":
        raise ExploreError("--workers needs --executor ray.")


def load_tuning_settings(recorded: Mapping[str, Any], config: str | None, flags: Flags) -> Settings:
    """For training on data that belongs to no target. A target that is named now replaces a default one."""
    is_named = config is not None and "target" in _read_config(config)
    if is_named or (flags.get("train.model") and recorded["target"]["model"] == default_model()):
        target = load_settings(config, {"target.model": flags.get("train.model")}).target
        recorded = {**recorded, "target": target.model_dump(mode="json")}
    return load_settings(config, flags, recorded=recorded)


def default_model() -> str:
    return str(_read_config(DEFAULT_PROFILE)["target"]["model"])


def _merge(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = [name for name in over if isinstance(over[name], dict) and isinstance(under.get(name), dict)]
    return {**under, **over, **{name: _merge(under[name], over[name]) for name in both}}


def _validate(values: dict[str, Any], config: str | None) -> Settings:
    for section, names in _PATHS.items():
        if isinstance(holder := values.get(section), dict):
            holder |= {
                name: _anchor_path(holder[name]) for name in names if isinstance(holder.get(name), str)
            }
    for holder, name in ((values, "held_out"), (values.get("train"), "worlds")):
        if isinstance(holder, dict) and isinstance(holder.get(name), list):
            holder[name] = [_anchor_path(path) if isinstance(path, str) else path for path in holder[name]]
    bad = f"Bad settings (from {config} and the flags)" if config else "Bad settings"
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise ExploreError(f"{bad}: {'; '.join(map(_describe_problem, error.errors()))}") from error
    if unknown := list(_describe_unknown_names(settings)):
        raise ExploreError(f"{bad}: {'; '.join(unknown)}")
    return settings


def _anchor_path(name: str) -> str:
    """A local path in a form that a later command can use from any folder. A hub name or a URL stays."""
    path = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on an unknown user)
    return str(Path(path).absolute()) if os.path.exists(path) else name  # noqa: PTH110 (or a long name)


def _describe_problem(error: Mapping[str, Any]) -> str:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    if error["type"] == "extra_forbidden":
        section: Any = Settings
        for part in path[:-1]:
            section = section.model_fields[part].annotation
        return f"unknown setting '{'.'.join(path)}' (known there: {', '.join(section.model_fields)})"
    message = "should hold 'name: value' lines" if error["type"] == "model_type" else error["msg"]
    return f"{'.'.join(path)}: {message.removeprefix('Value error, ')}"


def _read_config(name: str) -> dict[str, Any]:
    profiles = {path.stem: path for path in sorted(PROFILES.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else profiles.get(name)
    if path is None:
        raise ExploreError(f"--config {name} is neither a file nor a profile ({', '.join(profiles)}).")
    values = _respell(read_yaml(path), Settings, str(path))
    if isinstance(values.get("judge"), str):
        values["judge"] = {"model": NO_JUDGE if plain_key(values["judge"]) == NO_JUDGE else values["judge"]}
    return {key: value for key, value in values.items() if value is not None}


def _respell(value: Any, kind: Any, file: str) -> Any:
    """Names and choices as `kind` spells them, whatever their case and spacing. Free text is left alone."""
    if get_origin(kind) in (Union, UnionType):
        return _respell(value, get_args(kind)[0], file)
    if isinstance(value, str) and get_origin(kind) not in (tuple, dict) and value not in choices(kind):
        return next((name for name in choices(kind) if plain_key(name) == plain_key(value)), value)
    if get_origin(kind) is tuple and isinstance(value, list):
        return [_respell(part, get_args(kind)[0], file) for part in value]
    is_section = isinstance(kind, type) and issubclass(kind, SettingsSection)
    if not isinstance(value, dict) or not (is_section or get_origin(kind) is dict):
        return value
    kinds = {name: field.annotation for name, field in kind.model_fields.items()} if is_section else {}
    names, respelled = Literal[tuple(kinds)] if is_section else get_args(kind)[0], {}
    for written, inner in value.items():
        if (name := _respell(written, names, file)) in respelled:
            raise DataError(file, str(written), "is given twice; keep one")
        respelled[name] = _respell(inner, kinds.get(name), file)
    return respelled


def choices(kind: Any) -> list[Any]:
    """Every name that a setting with this annotation takes, or none if it is free."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return list(_TABLES.get(kind, ())) or [name for part in get_args(kind) for name in choices(part)]


def _describe_unknown_names(settings: Settings) -> Iterator[str]:
    for setting, names, kind in (
        ("search.types", settings.search.types, TypeName),
        ("search.strategy", [settings.search.strategy], StrategyName),
        ("infer.workflow", [settings.infer.workflow], WorkflowName),
        ("infer.by_type", settings.infer.by_type, TypeName),
        ("infer.by_type", settings.infer.by_type.values(), WorkflowName),
        ("play.workflows", settings.play.workflows, WorkflowName),
    ):
        for name in (name for name in names if name not in _TABLES[kind]):
            yield f"{setting}: '{name}' is not one of {', '.join(map(repr, _TABLES[kind]))}"
    if settings.infer.by_type and "best-of-n" in (settings.infer.workflow, *settings.infer.by_type.values()):
        yield "infer.by_type: it cannot be combined with 'best-of-n', which answers a whole test set"
