"""A run's `run.json`: its format version, and how each stage was run."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.core.secrets import without_secrets
from explore.core.version import __version__
from explore.models.identity import Identity
from explore.settings.schema import defaults
from explore.system.files import read_record, write_record

FORMAT = 1
MANIFEST = "run.json"
_REMEDY = "restore it from a copy"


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
        versions = _versions()
        if before is None:
            return cls(settings, fixed, model, versions)
        changed = (before.versions,) if before.versions != versions else ()
        # The first identity is kept, so that small drifts cannot add up to another model.
        first = replace(before.model, style=model.style)
        return cls(settings, fixed, first, versions, before.earlier_versions + changed)


@dataclass(frozen=True)
class Manifest:
    format: int = FORMAT
    stages: dict[str, StageRecord] = field(default_factory=dict)


@dataclass(frozen=True)
class _Versioned:
    format: int


def read_manifest(folder: Path) -> Manifest:
    if not (path := folder / MANIFEST).exists():
        return Manifest()
    if (found := read_record(path, _Versioned, _REMEDY).format) != FORMAT:
        raise ExploreError(f"{folder} has format {found}, and this version reads {FORMAT}. Upgrade explore.")
    return read_record(path, Manifest, _REMEDY)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Every stage loses its secrets, since version 0.1 recorded them."""
    stages = {
        name: replace(stage, settings=without_secrets(stage.settings), fixed=without_secrets(stage.fixed))
        for name, stage in manifest.stages.items()
    }
    write_record(folder / MANIFEST, replace(manifest, stages=stages))


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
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


def _versions() -> dict[str, str]:
    versions = {"explore": __version__, "python": platform.python_version()}
    for package in ("numpy", "torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
