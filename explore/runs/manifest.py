"""A run's `run.json`: its format version, its kind, and how each stage was run."""

import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from explore import __version__
from explore.core.errors import ExploreError
from explore.core.secrets import without_secrets
from explore.models.identity import Identity
from explore.settings.schema import defaults
from explore.system.files import read_record, write_record

FORMAT = 2
MANIFEST = "run.json"
# The key in `fixed` of a stage's method. Its number goes up whenever the same replies give other results.
METHOD_KEY = "method"
_REMEDY = "restore it from a copy"
# The folders that `rounds/arm.py` names.
_ARM = r"((?:round|plain|control|final)\d+|control|sft)"
_ARM_MODEL = re.compile(rf"/.*/{_ARM}/train/model")


@dataclass(frozen=True)
class RunKind:
    """What a run has searched. If a program has proved its answers, it needs no judge."""

    name: str
    is_proved: bool = False
    has_own_questions: bool = False


STORIES, ANNOTATED = RunKind("stories"), RunKind("annotated")
TABLE, BUILT = RunKind("table", has_own_questions=True), RunKind("worlds", is_proved=True)
KINDS = {kind.name: kind for kind in (STORIES, ANNOTATED, TABLE, BUILT)}


@dataclass(frozen=True)
class StageRecord:
    """How a stage was run. `fixed` holds the settings that decide its results, which may never change."""

    settings: dict[str, Any]
    fixed: dict[str, Any]
    model: Identity
    versions: dict[str, str]
    earlier_versions: tuple[dict[str, str], ...] = ()

    @classmethod
    def started(
        cls, settings: dict[str, Any], fixed: dict[str, Any], model: Identity, before: "StageRecord | None"
    ) -> "StageRecord":
        versions = _read_versions()
        if before is None:
            return cls(settings, fixed, model, versions)
        changed = (before.versions,) if before.versions != versions else ()
        # The first identity is kept, so that small drifts cannot add up to another model.
        first = replace(before.model, style=model.style)
        return cls(settings, fixed, first, versions, before.earlier_versions + changed)


@dataclass(frozen=True)
class Manifest:
    """`kind` is a name in `KINDS`, once a search has begun."""

    format: int = FORMAT
    kind: str | None = None
    stages: dict[str, StageRecord] = field(default_factory=dict)


@dataclass(frozen=True)
class _Versioned:
    format: int


def read_manifest(folder: Path) -> Manifest:
    """Reads it as it was stored, in its own format. `Run.manifest` brings it up to date."""
    if not (path := folder / MANIFEST).exists():
        return Manifest()
    if not 1 <= (stored := read_record(path, _Versioned, _REMEDY).format) <= FORMAT:
        raise ExploreError(f"{folder} has format {stored}, and this version reads {FORMAT}. Upgrade explore.")
    return read_record(path, Manifest, _REMEDY)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """No secret is written."""
    stages = {
        name: replace(stage, settings=without_secrets(stage.settings), fixed=without_secrets(stage.fixed))
        for name, stage in manifest.stages.items()
    }
    write_record(folder / MANIFEST, replace(manifest, stages=stages))


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """A setting that was added since counts as having had its default."""
    before = without_secrets(before)
    for name, value in without_secrets(now).items():
        old = before.get(name, defaults().get(name, value))
        if isinstance(old, dict) and isinstance(value, dict):
            differing = (key for key in old | value if old.get(key) != value.get(key))
            yield from (
                f"{name}.{key} was {old.get(key)!r} and is now {value.get(key)!r}" for key in differing
            )
        elif old != value:
            yield f"{name} was {old!r} and is now {value!r}"


def _read_versions() -> dict[str, str]:
    versions = {"explore": __version__, "python": platform.python_version()}
    for package in ("numpy", "torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


@dataclass(frozen=True)
class ModelPaths:
    """A game records its models by their full paths. Once it has been moved, this finds them where it is.

    `first_base` is where the untouched model was when the game began, and `base` where it last was.
    """

    game: Path
    first_base: str
    base: str

    @classmethod
    def of(cls, run: Path) -> "ModelPaths | None":
        """None unless `run` is an arm of a game."""
        folder = run.absolute()  # Not resolved: it may be a link to a larger disk.
        play = read_manifest(folder.parent).stages.get("play") if re.fullmatch(_ARM, folder.name) else None
        if play is None:
            return None
        train, target = play.settings["train"], play.settings["target"]
        base = train["model"] or (target["weights"] if "://" in target["model"] else target["model"])
        return cls(folder.parent, play.model.name, base)

    def locate(self, model: Any) -> Any:
        if model in (self.first_base, self.base):
            return self.base
        match = _ARM_MODEL.fullmatch(model) if isinstance(model, str) else None
        return str(self.game / match[1] / "train" / "model") if match else model

    def locate_in(self, stage: StageRecord) -> StageRecord:
        settings = dict(stage.settings)
        for name in {"target", "train"} & settings.keys():
            keys = {"model", "weights"} & settings[name].keys()
            settings[name] = settings[name] | {key: self.locate(settings[name][key]) for key in keys}
        # A round whose note could not be read is on another machine, and did not move with the game.
        is_remote = stage.model.tuning is None and _ARM_MODEL.fullmatch(stage.model.root or "")
        root = stage.model.root if is_remote else self.locate(stage.model.root)
        model = replace(stage.model, name=self.locate(stage.model.name), root=root)
        return replace(stage, settings=settings, model=model)
