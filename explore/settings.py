"""Typed, frozen settings. The defaults live here; a YAML config and then flags are laid over them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from explore import configs
from explore.errors import DataError, ExploreError
from explore.files import decode, read_utf8
from explore.prompts import QWEN_SYSTEM_PROMPT, Scoring
from explore.questions.question import LETTERS, TYPES, Kind, QuestionType
from explore.stories.story import State

Strategy = Literal["astar", "greedy", "filter", "random"]

PROFILES = Path(configs.__file__).parent
DEFAULT_PROFILE = "laptop"
PROMPTS_PER_KEPT_ITEM = 10


def _not_yes_or_no(value: object) -> object:
    # YAML reads `no` and `on` as booleans, which would pass for the numbers 0 and 1.
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_yes_or_no)]
Number = Annotated[float, BeforeValidator(_not_yes_or_no), Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ModelSettings(Section):
    model: str | None = Field(default=None, min_length=1)
    scoring: Scoring = "letter"
    system_prompt: str = Field(default=QWEN_SYSTEM_PROMPT, min_length=1)
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    served_name: str | None = None
    api_key_env: str = "VLLM_API_KEY"
    concurrency: Whole = Field(default=64, ge=1)
    timeout: Number = Field(default=600, gt=0)
    retries: Whole = Field(default=6, ge=0)


class SearchSettings(Section):
    budget: Whole = Field(default=100, ge=PROMPTS_PER_KEPT_ITEM)
    keep: Whole | None = Field(default=None, ge=1)
    strategy: Strategy = "astar"
    types: dict[QuestionType, Number] = dict.fromkeys(TYPES, 1.0)
    states: dict[State, Number] | None = None
    options: Whole | None = Field(default=None, ge=3, le=len(LETTERS))
    kind_limits: dict[Kind, Annotated[Number, Field(le=1)]] = {"other_story": 0.5}

    @property
    def kept(self) -> int:
        return self.keep or min(10, self.budget // PROMPTS_PER_KEPT_ITEM)

    @model_validator(mode="after")
    def _is_feasible(self) -> Self:
        if self.budget < (least := PROMPTS_PER_KEPT_ITEM * self.kept):
            raise ValueError(
                f"keeping {self.kept} items needs a budget of at least {least}, not {self.budget}; "
                "raise --budget or lower --keep"
            )
        if not any(self.types.values()) or (self.states is not None and not any(self.states.values())):
            raise ValueError("'types' and 'states' each need a share above zero")
        return self


class Settings(Section):
    seed: Whole = 0
    limit: Whole | None = Field(default=None, ge=1)
    target: ModelSettings = ModelSettings()
    search: SearchSettings = SearchSettings()


def load_settings(config: str | None, flags: Mapping[str, object]) -> Settings:
    """`flags` are keyed like `search.budget`, and None means not given.

    With no target from either source, the target is the laptop profile's.
    """
    values = _read_config(config) if config else {}
    for name, value in flags.items():
        if value is not None:
            _set(values, name, value)
    target = values.get("target") or {}
    if isinstance(target, dict) and "model" not in target:
        values["target"] = _read_config(DEFAULT_PROFILE)["target"] | target
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        where = f" (from {config} and the flags)" if config else ""
        raise ExploreError(f"Bad settings{where}: " + "; ".join(map(_problem, error.errors()))) from error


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


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for at, (key, _) in enumerate(node.value):
            if key.value in names[:at]:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


def _read_config(name: str) -> dict[str, Any]:
    profiles = {path.stem: path for path in sorted(PROFILES.glob("*.yaml"))}
    path = Path(name) if Path(name).is_file() else profiles.get(name)
    if path is None:
        raise ExploreError(f"--config {name} is neither a file nor a profile ({', '.join(profiles)}).")
    try:
        values = yaml.load(decode(read_utf8(path), str(path)), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DataError(str(path), line, f"is not valid YAML ({error.problem})") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DataError(str(path), "", f"is not valid YAML ({error})") from error
    if not isinstance(values, dict | None):
        raise DataError(str(path), "", "should hold 'name: value' lines, such as 'seed: 0'")
    return {key: value for key, value in (values or {}).items() if value is not None}
