"""Names the run directory of a command that was given none, so that the same command finds it again."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.models.backends import model_name
from explore.models.identity import Identity
from explore.runs.run import Run
from explore.settings.schema import ROUTE, STYLE, ModelSettings, non_default

RUNS = Path("runs")


def default_path(kind: str, model: ModelSettings, fixed: Mapping[str, Any], *key: object) -> Path:
    """Settings at their defaults are left out, so that adding a setting renames no run."""
    named = (model.model, model.weights, model.served_name, model.scoring, model.system_prompt)
    style = [(name, value) for name in (*STYLE, *ROUTE) if (value := getattr(model, name)) is not None]
    text = json.dumps([*named, non_default(fixed), *key, *style], sort_keys=True, default=str)
    return RUNS / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def first_free(prefix: Path, stage: str, model: Identity) -> Run:
    """Of the runs PREFIX-1, PREFIX-2 and so on, the first that holds no other weights' replies."""
    for number in count(1):
        run = _numbered(prefix, number)
        if (before := run.manifest().stages.get(stage)) is None or before.model.is_surely(model):
            break
        with suppress(ExploreError), run.locked():
            run.unchecked(stage).set_aside()
    return run


def models_at(prefix: Path, stage: str) -> list[Identity]:
    """Those of the runs that `first_free` has named."""
    runs = takewhile(Run.exists, (_numbered(prefix, number) for number in count(1)))
    return [model for run in runs if (model := run.begun_with(stage))]


async def with_same_name(settings: ModelSettings, earlier: Iterable[Identity | None]) -> Identity | None:
    """Where several models may have been used, the first that this one could be, before it is opened."""
    models = [model for model in earlier if model]
    name = await model_name(settings) if models else None
    return next((model for model in models if model.name == name), None)


def _numbered(prefix: Path, number: int) -> Run:
    return Run(prefix.with_name(f"{prefix.name}-{number}"))
