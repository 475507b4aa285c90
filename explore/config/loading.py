"""Makes settings: a YAML config and then flags, laid over the defaults or over a run's own settings.

The names that a setting takes, where they come from a table beside the code that they choose.
"""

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
from explore.system.yamlfile import read_yaml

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
_COUNTS = {"hard", "rationale", "earlier", "worlds"}
_SEARCHED_WITH = ("model", "weights", "scoring", "system_prompt", "dtype")


def load_settings(
    config: str | None, flags: Mapping[str, object], found: Mapping[str, Any] | None = None
) -> Settings:
    """`flags` are keyed like `search.budget`, and None means not given. `found` lies under the config.

    With no target from either source, or the laptop profile's model, that profile's `target` applies.
    """
    values = _with_flags(_merged(found or {}, _read_config(config) if config else {}), flags)
    target = values.get("target", {})
    laptop = _read_config(DEFAULT_PROFILE)["target"]
    if isinstance(target, dict) and target.get("model") in (None, laptop["model"]):
        given = {name: value for name, value in target.items() if name != "model"}
        values["target"] = laptop | given
    return _validated(values, config)


def whole_settings(config: str | None, flags: Mapping[str, object]) -> Settings:
    """A config's limit is meant for the search, so only the flag's applies."""
    return load_settings(config, flags).model_copy(update={"limit": flags.get("limit")})


def continued_settings(
    before: Mapping[str, Any], config: str | None, flags: Mapping[str, object]
) -> Settings:
    """For a stage that follows one run with `before`. No config can change what was searched, or how."""
    recorded = {name: before[name] for name in Settings.model_fields if name in before and name not in _OWN}
    values = _merged(recorded, _read_config(config) if config else {})
    searched = {name: value for name in _SEARCHED_WITH if (value := recorded["target"][name]) is not None}
    searched |= {name: recorded["target"].get(name) for name in (*STYLE, *ROUTE)}
    search = {"composed": False} | recorded["search"]  # A search that lacks the setting composed nothing.
    values = _merged(values, {"target": searched}) | {"search": search, "limit": None}
    return _validated(_with_flags(values, flags), config)


def tuning_settings(before: Mapping[str, Any], config: str | None, flags: Mapping[str, object]) -> Settings:
    """For training on data that belongs to no target. One that is named now replaces a default."""
    named = (_read_config(config).get("target") if config else None) is not None
    if named or (flags.get("train.model") and before["target"]["model"] == default_model()):
        target = load_settings(config, {"target.model": flags.get("train.model")}).target
        before = {**before, "target": target.model_dump(mode="json")}
    return continued_settings(before, config, flags)


def default_model() -> str:
    return str(_read_config(DEFAULT_PROFILE)["target"]["model"])


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = [name for name in over if isinstance(over[name], dict) and isinstance(under.get(name), dict)]
    return {**under, **over, **{name: _merged(under[name], over[name]) for name in both}}


def _with_flags(values: dict[str, Any], flags: Mapping[str, object]) -> dict[str, Any]:
    for name, value in flags.items():
        if value is not None:
            _set(values, name, value)
    if flags.get("ray.workers") and values.get("executor") != "ray":
        raise ExploreError("--workers needs --executor ray.")
    return values


def _validated(values: dict[str, Any], config: str | None) -> Settings:
    for section, names in _PATHS.items():
        if isinstance(holder := values.get(section), dict):
            holder |= {name: _anchored(holder[name]) for name in names if isinstance(holder.get(name), str)}
    for holder, name in ((values, "held_out"), (values.get("train"), "worlds")):
        if isinstance(holder, dict) and isinstance(holder.get(name), list):
            holder[name] = [_anchored(each) if isinstance(each, str) else each for each in holder[name]]
    bad = f"Bad settings (from {config} and the flags)" if config else "Bad settings"
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise ExploreError(f"{bad}: {'; '.join(map(_problem, error.errors()))}") from error
    if unknown := list(unknown_names(settings)):
        raise ExploreError(f"{bad}: {'; '.join(unknown)}")
    return settings


def _anchored(name: str) -> str:
    """A local path in a form that a later command can use from any folder. A hub name or a URL stays."""
    path = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on an unknown user)
    return str(Path(path).absolute()) if os.path.exists(path) else name  # noqa: PTH110 (or a long name)


def _set(values: dict[str, Any], name: str, value: object) -> None:
    section, _, key = name.rpartition(".")
    holder = values.setdefault(section, {}) if section else values
    if isinstance(holder, dict):
        holder[key] = value


def _problem(error: Mapping[str, Any]) -> str:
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
    values = _respelled(read_yaml(path), Settings, str(path))
    mix = train.get("mix") if isinstance(train := values.get("train"), dict) else None
    # Such a config predates the plain set, and still means what it did.
    if isinstance(mix, dict) and mix.keys() & _COUNTS and "shares" not in mix:
        mix.setdefault("published", 1)
    if isinstance(values.get("judge"), str):
        values["judge"] = {"model": NO_JUDGE if plain_key(values["judge"]) == NO_JUDGE else values["judge"]}
    return {key: value for key, value in values.items() if value is not None}


def _respelled(value: Any, kind: Any, file: str) -> Any:
    """Names and choices as `kind` spells them, whatever their case and spacing. Free text is left alone."""
    if get_origin(kind) in (Union, UnionType):
        return _respelled(value, get_args(kind)[0], file)
    if isinstance(value, str) and get_origin(kind) not in (tuple, dict) and value not in choices(kind):
        return next((each for each in choices(kind) if plain_key(each) == plain_key(value)), value)
    if get_origin(kind) is tuple and isinstance(value, list):
        return [_respelled(each, get_args(kind)[0], file) for each in value]
    is_section = isinstance(kind, type) and issubclass(kind, SettingsSection)
    if not isinstance(value, dict) or not (is_section or get_origin(kind) is dict):
        return value
    kinds = {name: field.annotation for name, field in kind.model_fields.items()} if is_section else {}
    names, respelled = Literal[tuple(kinds)] if is_section else get_args(kind)[0], {}
    for written, inner in value.items():
        if (name := _respelled(written, names, file)) in respelled:
            raise DataError(file, str(written), "is given twice; keep one")
        respelled[name] = _respelled(inner, kinds.get(name), file)
    return respelled
