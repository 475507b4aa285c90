"""What `play` stores: a run directory for each round, with the round's figures in it."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from explore.files import read_record, write_record
from explore.infer.scoring import Accuracy
from explore.runs.manifest import changed_settings
from explore.runs.run import WORLDS, Run
from explore.runs.training import DATA_HASH, DataReport, TrainingFiles
from explore.stats import Estimate

log = logging.getLogger(__name__)

STAGE, CONTROL = "play", "control"


@dataclass(frozen=True)
class Round:
    """`gain` and `forgetting_change` are paired differences from round 0.

    The control's `gain_over` is round 1 less the control. `solved` is the new model's accuracy on the round's
    own items, which it was tuned on, and `solved_before` that of the model that was searched.
    `forgetting_marks` has a 1 or a 0 for each question. `valid_seconds` leaves out starting servers.
    """

    model: str
    valid: Accuracy
    valid_seconds: float
    gain: Estimate | None = None
    gain_over: Estimate | None = None
    rows: int = 0
    questions: int = 0
    unverified: int = 0
    solved: Accuracy | None = None
    solved_before: Estimate | None = None
    forgetting: Accuracy | None = None
    forgetting_change: Estimate | None = None
    forgetting_marks: str = ""


@dataclass(frozen=True)
class Outcome:
    """`rounds` leaves out round 0. `workflows` holds each one's valid accuracy with the best round."""

    rounds: int
    best_round: int
    best_workflow: str
    workflows: dict[str, Accuracy]
    stopped: str


@dataclass(frozen=True)
class Game:
    run: Run

    def folder(self, name: int | str) -> Run:
        return Run(self.run.path / (f"round{name}" if isinstance(name, int) else name))

    def round(self, name: int | str) -> Round | None:
        path = self.folder(name).path / "round.json"
        return read_record(path, Round) if path.exists() else None

    def save_round(self, name: int | str, record: Round) -> None:
        write_record(self.folder(name).path / "round.json", record)

    def rounds(self) -> list[Round]:
        """The finished ones, from round 0."""
        return [each for each in takewhile(bool, map(self.round, count())) if each]

    def latest_search(self) -> Run | None:
        """The last round that has a searched story, finished or not."""
        searched = list(takewhile(Run.story_ids, map(self.folder, count(1))))
        return searched[-1] if searched else None

    def best(self) -> int:
        """Of rounds that tie, the earliest."""
        accuracies = [each.valid.accuracy.mean for each in self.rounds()]
        return accuracies.index(max(accuracies))

    def seconds(self, name: int | str) -> float:
        folder = self.folder(name)
        validating = self.run.status(f"{STAGE}/{folder.path.name}").seconds
        stages = ("search", f"{WORLDS}/search", "judge", "train")
        return validating + sum(folder.status(stage).seconds for stage in stages)

    def predictions(self, name: int | str, workflow: str = "direct") -> Path:
        return self.folder(name).path / f"valid-{workflow}.json"

    def control_differences(self) -> list[str]:
        """How else than in its search the finished control differs from round 1. Settings may be mended."""
        first, control = (self.folder(name).manifest().stages for name in (1, CONTROL))
        found = []
        if not first["judge"].model.matches(control["judge"].model):
            found.append("the judge was another")
        for stage in ("judge", "train"):
            now = {name: value for name, value in control[stage].fixed.items() if name != DATA_HASH}
            found += changed_settings(first[stage].fixed, now)
        return [*found, *self._mix_differences()]

    def _mix_differences(self) -> Iterator[str]:
        first, control = (
            Counter(read_record(TrainingFiles(self.folder(name)).report, DataReport).examples)
            for name in (1, CONTROL)
        )
        for source in sorted(first | control):
            if control[source] != first[source]:
                yield f"it trained on {control[source]:,} '{source}' questions, not {first[source]:,}"

    def last_outcome(self) -> Outcome | None:
        path = self.run.path / STAGE / "outcome.json"
        return read_record(path, Outcome) if path.exists() else None

    def outcome(self) -> Outcome | None:
        """None if a round has been played since."""
        outcome = self.last_outcome()
        return outcome if outcome and outcome.rounds == len(self.rounds()) - 1 else None

    def is_finished(self) -> bool:
        """An outcome is saved after each workflow, and after a failed round."""
        return self.outcome() is not None and self.run.status(STAGE).finished

    def save_outcome(self, outcome: Outcome) -> None:
        write_record(self.run.path / STAGE / "outcome.json", outcome)


def game_in(run: Run) -> Game | None:
    return Game(run) if STAGE in run.manifest().stages else None


def matched_round(run: Run) -> Run | None:
    """Round 1, if `run` is a game's control."""
    folder = run.path.absolute()  # Not resolved: it may be a link to a larger disk.
    game = game_in(Run(folder.parent)) if folder.name == CONTROL else None
    return game.folder(1) if game else None


def searched_run(run: Run) -> Run:
    """Where a command finds its items: in a game, those of the latest round."""
    game = game_in(run)
    if game and (latest := game.latest_search()):
        log.info("Using the latest round, %s.", latest.path)
        return latest
    run.search_stage()
    return run
