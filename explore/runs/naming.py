"""Names the run directory of a command that was given none, so that the same command finds it again."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from explore.errors import ExploreError
from explore.models.identity import Identity
from explore.runs.run import Run
from explore.settings import ModelSettings, non_default

RUNS = Path("runs")


def default_path(kind: str, model: ModelSettings, fixed: Mapping[str, Any], *key: object) -> Path:
    """Settings at their defaults are left out, so that adding a setting renames no run."""
    named = (model.model, model.weights, model.served_name, model.scoring, model.system_prompt)
    text = json.dumps([*named, non_default(fixed), *key], sort_keys=True, default=str)
    return RUNS / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def first_free(prefix: Path, stage: str, model: Identity) -> Run:
    """Of the runs PREFIX-1, PREFIX-2 and so on, the first that holds no other weights' replies."""
    for number in count(1):
        run = Run(prefix.with_name(f"{prefix.name}-{number}"))
        if (before := run.manifest().stages.get(stage)) is None or before.model.is_surely(model):
            break
        with suppress(ExploreError), run.locked():
            run.unchecked(stage).set_aside()
    return run
