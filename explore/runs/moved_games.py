"""A game records its models by their full paths. Once it has been moved, they are found from where it is."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from explore.runs.manifest import Manifest, StageRecord, read_manifest

_ROUND = r"(round\d+|plain\d+|control)"
_MODEL = re.compile(rf"/.*/{_ROUND}/train/model")


@dataclass(frozen=True)
class ModelPaths:
    """`first_base` is where the untouched model was when the game began, and `base` where it last was."""

    game: Path
    first_base: str
    base: str

    def now(self, name: Any) -> Any:
        if name in (self.first_base, self.base):
            return self.base
        match = _MODEL.fullmatch(name) if isinstance(name, str) else None
        return str(self.game / match[1] / "train" / "model") if match else name

    def in_manifest(self, manifest: Manifest) -> Manifest:
        return replace(
            manifest, stages={name: self._in_stage(each) for name, each in manifest.stages.items()}
        )

    def _in_stage(self, stage: StageRecord) -> StageRecord:
        settings = dict(stage.settings)
        for section in {"target", "train"} & settings.keys():
            named = {"model", "weights"} & settings[section].keys()
            settings[section] = settings[section] | {key: self.now(settings[section][key]) for key in named}
        # A round whose note could not be read is on another machine, and did not move with the game.
        is_remote = stage.model.tuning is None and _MODEL.fullmatch(stage.model.root or "")
        root = stage.model.root if is_remote else self.now(stage.model.root)
        model = replace(stage.model, name=self.now(stage.model.name), root=root)
        return replace(stage, settings=settings, model=model)


def model_paths(run: Path) -> ModelPaths | None:
    """None unless `run` is a round of a game."""
    folder = run.absolute()  # Not resolved: it may be a link to a larger disk.
    play = read_manifest(folder.parent).stages.get("play") if re.fullmatch(_ROUND, folder.name) else None
    if play is None:
        return None
    train, target = play.settings["train"], play.settings["target"]
    base = train["model"] or (target["weights"] if "://" in target["model"] else target["model"])
    return ModelPaths(folder.parent, play.model.name, base)


def taught_by(run: Path) -> list[str]:
    """The rounds on whose stories the target of this round of a game had been trained."""
    folder = run.absolute()
    fixed = read_manifest(folder.parent).stages["play"].fixed
    number = int(folder.name.removeprefix("round")) if folder.name.startswith("round") else 1
    earlier = [f"round{at}" for at in range(1, number)]
    forgets = fixed.get("play.train_from") == "base" and fixed.get("train.mix.earlier") == 0
    return earlier[-1:] if forgets else earlier
