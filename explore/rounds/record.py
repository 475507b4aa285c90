"""What `play` stores: a run directory for each arm, with its figures in it, and the submission."""

import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Any, get_args

from explore.core.stats import Estimate
from explore.infer.answer_key import read_notes, save_notes
from explore.infer.scoring import Accuracy
from explore.rounds.arm import CLOSING, UNTOUCHED, Arm, ArmKind
from explore.runs.manifest import METHOD_KEY, ModelPaths, describe_changes
from explore.runs.run import WORLDS, Run
from explore.runs.training import DATA_HASH, DataReport
from explore.system.files import read_record, write_output, write_record

log = logging.getLogger(__name__)

STAGE, DIRECT = "play", "direct"
VALID, TEST = "valid", "test"
SHORTCUT_PROOF, TRANSFER, FORGETTING = "shortcut-proof", "transfer", "forgetting"
# A baseline is matched by tokens, so it may have this share more or fewer of a source's questions.
_MIX_TOLERANCE = 0.1
_CONTROL_NAME = re.compile(r"control\d*")


@dataclass(frozen=True)
class Round:
    """`gain` and `forgetting_change` are paired differences from round 0.

    `over_sft` is this model minus plain SFT on all stories, and a baseline's `leads` are its round minus it,
    both by set. A control's `gain_over` is its lead on valid. `solved` is the new model's accuracy on the
    round's hardest items, and `solved_before` that of the model that was searched. Both leave out the
    `seen_stories`, which the searched model had been trained on. `valid_seconds` leaves out starting servers.
    `tests` are the accuracies on other sets than valid. `all_stories` and `all_tokens` count what the model
    has been trained on in this game, in its own training and in those before it. `written_stories` are the
    model-written ones among those that the arm searched.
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
    tests: dict[str, Accuracy] = field(default_factory=dict)
    leads: dict[str, Estimate] = field(default_factory=dict)
    tokens: int = 0
    seen_stories: int | None = None
    over_sft: dict[str, Estimate] = field(default_factory=dict)
    all_stories: int = 0
    all_tokens: int = 0
    written_stories: int = 0


@dataclass(frozen=True)
class Outcome:
    """`rounds` leaves out round 0. `workflows` holds each one's valid accuracy with the best round.

    `test_fallbacks` counts, for each workflow that samples, the test questions that `direct` answered for it.
    The `failed` ones mostly fell back, on valid or on test, and are never the best. `other_models` counts
    plain SFT on all stories, final trainings and closing arms. `by_type` has each type's best workflow.
    """

    rounds: int
    best_round: int | str
    best_workflow: str
    workflows: dict[str, Accuracy]
    stopped: str
    plain_rounds: int = 0
    test_fallbacks: dict[str, int] = field(default_factory=dict)
    failed: tuple[str, ...] = ()
    other_models: int = 0
    by_type: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SubmissionSource:
    """`game` is a path from the file's folder. `questions` is a hash of the valid and test questions."""

    round: int | str
    workflow: str
    valid: Accuracy
    questions: str
    game: str = ""
    sha256: str = ""
    by_type: dict[str, str] = field(default_factory=dict)


def copy_answers(source: Path, copy: Path, keep: bool | None = None) -> None:
    write_output(copy, source.read_bytes(), keep)
    save_notes(copy, read_notes(source))


@dataclass(frozen=True)
class Submission:
    """A file of answers, with a note beside it of what gave them. Only better answers replace it."""

    file: Path
    game: Path

    def source(self) -> SubmissionSource | None:
        """Returns None if there is no file, or it is not the one that the note describes."""
        if not (self.file.is_file() and self._note.is_file()):
            return None
        source = read_record(self._note, SubmissionSource)
        return source if source.sha256 == hashlib.sha256(self.file.read_bytes()).hexdigest() else None

    def own_source(self) -> SubmissionSource | None:
        """Returns the source, if the file is from this game."""
        return source if (source := self.source()) and source.game == self._game else None

    def is_beaten_by(self, offered: SubmissionSource) -> bool:
        standing = self.source()
        if standing is None or standing.questions != offered.questions:
            return True
        return offered.valid.accuracy.mean > standing.valid.accuracy.mean

    def offer(self, file: Path, offered: SubmissionSource) -> None:
        if not self.is_beaten_by(offered):
            return
        standing, answers = self.source(), file.read_bytes()
        is_foreign = standing is None or standing.questions != offered.questions
        keep = is_foreign and self.file.exists() and self.file.read_bytes() != answers
        copy_answers(file, self.file, keep)
        digest = hashlib.sha256(answers).hexdigest()
        write_record(self._note, replace(offered, game=self._game, sha256=digest))
        log.info(
            "%s now holds the answers of %s, by '%s'.",
            self.file,
            Arm.of(offered.round).name,
            offered.workflow,
        )

    def withdraw(self, arm: Arm, workflow: str) -> None:
        """Lets any answers replace those of a workflow that has since been found to fail."""
        if (source := self.own_source()) and (source.round, source.workflow) == (arm.label, workflow):
            self._note.unlink()

    def of_workflow(self, workflow: str) -> Path:
        return self.file.with_stem(f"{self.file.stem}-{workflow}")

    @property
    def _note(self) -> Path:
        return self.file.with_suffix(".source.json")

    @property
    def _game(self) -> str:
        return os.path.relpath(self.game.resolve(), self.file.resolve().parent)


@dataclass(frozen=True)
class PlayRun:
    """A game's folder."""

    run: Run

    def folder(self, arm: Arm) -> Run:
        return Run(self.run.path / arm.name)

    def written(self, number: int) -> Run:
        """The stories that the judge writes for a round."""
        return Run(self.run.path / f"written{number}")

    def has_lost_with_written(self, number: int) -> bool:
        """Whether the round searched written stories, and did not beat every earlier round on valid."""
        record = self.round(Arm(number))
        return bool(record and record.written_stories) and self.best_round(number) != Arm(number)

    def round(self, arm: Arm) -> Round | None:
        """The arm's figures, once it has finished."""
        folder = self.folder(arm)
        if not (path := folder.path / "round.json").exists():
            return None
        record = read_record(path, Round)
        if record.seen_stories is None:
            record = replace(record, **folder.old_files.correct_round(folder.results.values()))
        if paths := ModelPaths.of(folder.path):
            record = replace(record, model=paths.base if arm == UNTOUCHED else paths.locate(record.model))
        return record

    def save_round(self, arm: Arm, record: Round) -> None:
        write_record(self.folder(arm).path / "round.json", record)

    def rounds(self) -> dict[Arm, Round]:
        """The finished rounds, from round 0."""
        records: dict[Arm, Round] = {}
        while record := self.round(arm := Arm(len(records))):
            records[arm] = record
        return records

    def begun(self, *kinds: ArmKind) -> list[Arm]:
        """Lists the arms of these kinds that have a folder, or of all kinds, in the order of play."""
        kinds = kinds or get_args(ArmKind)
        numbers = takewhile(lambda number: self.folder(Arm(number)).path.exists(), count())
        arms = [Arm(number, kind) for number in numbers for kind in kinds if kind not in CLOSING]
        arms += [arm for arm in self.parents() if arm.kind in kinds]
        return [arm for arm in arms if self.folder(arm).path.exists()]

    def parents(self) -> dict[Arm, list[Arm]]:
        """The models that each closing arm is made from, the best first."""
        file = self.run.path / STAGE / "parents.json"
        labels = read_record(file, dict[str, list[int | str]]) if file.exists() else {}
        return {Arm.of(name): list(map(Arm.of, own)) for name, own in labels.items()}

    def origins(self, arm: Arm) -> set[Arm]:
        """The trainings that a closing arm goes back to. Any other arm is its own."""
        parents = self.parents().get(arm, ())
        return {origin for parent in parents for origin in self.origins(parent)} or {arm}

    def save_parents(self, arm: Arm, parents: list[Arm]) -> None:
        every = self.parents() | {arm: parents}
        labels = {child.name: [parent.label for parent in own] for child, own in every.items()}
        write_record(self.run.path / STAGE / "parents.json", labels)

    def finished(self, *kinds: ArmKind) -> dict[Arm, Round]:
        return {arm: record for arm in self.begun(*kinds) if (record := self.round(arm))}

    def contenders(self) -> dict[Arm, Round]:
        """The models that may answer the test set."""
        return self.finished("round", "sft", "plain", "final", *CLOSING)

    def winner(self) -> Arm:
        return _best_on_valid(self.contenders())

    def best_round(self, last: int | None = None) -> Arm:
        return _best_on_valid(dict(islice(self.rounds().items(), None if last is None else last + 1)))

    def count_played(self) -> tuple[int, int, int]:
        """Counts the contenders, as an outcome does."""
        others = self.finished("sft", "final", *CLOSING)
        return len(self.rounds()) - 1, len(self.finished("plain")), len(others)

    def is_trained(self, arm: Arm) -> bool:
        return self.folder(arm).training.model.exists()

    def last_begun(self, arm: Arm) -> str | None:
        """The later of the arm's judging and its training, if either has begun."""
        return next(filter(self.folder(arm).stage, ("train", "judge")), None)

    def latest_search(self) -> Run | None:
        """The last round that has a searched story, finished or not."""
        searched = list(takewhile(lambda run: run.results, (self.folder(Arm(number)) for number in count(1))))
        return searched[-1] if searched else None

    def seconds(self, arm: Arm) -> float:
        validating = self.run.status(f"{STAGE}/{arm.name}").seconds
        stages = ("search", f"{WORLDS}/search", "judge", "train")
        return validating + sum(self.folder(arm).status(stage).seconds for stage in stages)

    def stories_planned(self, arm: Arm) -> int | None:
        """The story limit with which the arm's round began, or else the arm's own training."""
        owner, stage = (arm, "train") if arm.takes_all_stories else (Arm(arm.round), "search")
        begun = self.folder(owner).stage(stage)
        return begun.settings["limit"] if begun else None

    @property
    def submission(self) -> Submission:
        return Submission(self.run.path / "test.json", self.run.path)

    def predictions(self, arm: Arm, test: str, workflow: str = DIRECT) -> Path:
        return self.folder(arm).path / f"{test}-{workflow}.json"

    @property
    def shortcut_proof(self) -> Path:
        """The folder of questions, which is written once."""
        return self.run.path / STAGE / SHORTCUT_PROOF

    def describe_differences(self, baseline: Arm) -> Iterator[str]:
        """Tells what else sets a finished baseline apart from its round, as settings may have been mended."""
        runs = self.folder(Arm(baseline.round)), self.folder(baseline)
        own, other = (run.manifest().stages for run in runs)
        if baseline.finds_items:
            if own["search"].fixed[METHOD_KEY] != other["search"].fixed[METHOD_KEY]:
                yield "another version of explore made its questions"
            if not own["judge"].model.matches(other["judge"].model):
                yield "the judge was another"
            yield from describe_changes(own["judge"].fixed, other["judge"].fixed)
            yield from _describe_mixes(*(run.training.read_report() for run in runs))
        yield from self.describe_trainers(Arm(baseline.round), baseline)

    def describe_trainers(self, own: Arm, other: Arm) -> Iterator[str]:
        """Tells how the second arm's trainer was set otherwise, apart from its data and its seed."""

        def read(run: Run) -> dict[str, Any]:
            fixed = run.manifest().stages["train"].fixed
            epochs = {"the number of epochs": run.training.read_report().epochs}
            return fixed | epochs | {DATA_HASH: None, "arguments": fixed["arguments"] | {"seed": None}}

        return iter(describe_changes(read(self.folder(own)), read(self.folder(other))))

    def last_outcome(self) -> Outcome | None:
        path = self.run.path / STAGE / "outcome.json"
        return read_record(path, Outcome) if path.exists() else None

    def outcome(self) -> Outcome | None:
        """Returns None if a contender has been added since the outcome was saved."""
        outcome = self.last_outcome()
        counted = outcome and (outcome.rounds, outcome.plain_rounds, outcome.other_models)
        return outcome if counted == self.count_played() else None

    def is_finished(self) -> bool:
        """An outcome is saved after each workflow, and after a failed round."""
        return self.outcome() is not None and self.run.status(STAGE).finished

    def save_outcome(self, outcome: Outcome) -> None:
        write_record(self.run.path / STAGE / "outcome.json", outcome)


def _best_on_valid(records: dict[Arm, Round]) -> Arm:
    """Of arms that tie, the earliest wins."""
    return max(records, key=lambda arm: records[arm].valid.accuracy.mean)


def _describe_mixes(own: DataReport, other: DataReport) -> Iterator[str]:
    if own.has_shared_rows != other.has_shared_rows:
        yield "only one of the two had shared rows"
    if abs(other.tokens - own.tokens) > _MIX_TOLERANCE * own.tokens:
        yield f"it trained on {other.tokens:,} tokens, not {own.tokens:,}"
    wanted, had = Counter(own.examples), Counter(other.examples)
    for source in sorted(wanted | had):
        if abs(had[source] - wanted[source]) > _MIX_TOLERANCE * wanted[source]:
            yield f"it trained on {had[source]:,} '{source}' questions, not {wanted[source]:,}"


def game_in(run: Run) -> PlayRun | None:
    return PlayRun(run) if run.stage(STAGE) else None


def matched_round(run: Run) -> Run | None:
    """Returns its round, if `run` is a game's control."""
    folder = run.path.absolute()  # Not resolved: it may be a link to a larger disk.
    game = game_in(Run(folder.parent)) if _CONTROL_NAME.fullmatch(folder.name) else None
    return game.folder(Arm(Arm.of(folder.name).round)) if game else None


def searched_run(run: Run) -> Run:
    """Returns the run in which a command finds its items. In a game, that is the latest round."""
    game = game_in(run)
    if game and (latest := game.latest_search()):
        log.info("Using the latest round, %s.", latest.path)
        return latest
    run.search_stage()
    return run
