"""What `play` stores: a run directory for each arm, with its figures in it, and the submission."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Literal

from explore.core.stats import Estimate
from explore.infer.answer_key import read_notes, save_notes
from explore.infer.scoring import Accuracy
from explore.runs.manifest import METHOD_KEY, ModelPaths, describe_changes
from explore.runs.run import WORLDS, Run
from explore.runs.training import DATA_HASH, DataReport
from explore.settings.schema import PROMPTS_PER_KEPT_ITEM, PlaySettings, Settings
from explore.system.files import read_record, write_output, write_record

log = logging.getLogger(__name__)

STAGE, DIRECT = "play", "direct"
VALID, TEST = "valid", "test"
SHORTCUT_PROOF, TRANSFER, FORGETTING = "shortcut-proof", "transfer", "forgetting"
# A baseline is matched by tokens, so it may have this share more or fewer of a source's questions.
_MIX_TOLERANCE = 0.1


@dataclass(frozen=True)
class Arm:
    """One model of a game: a round's own, or a baseline that trains on as many tokens as that round.

    A `plain` baseline trains on published-style questions, and the `control` on unsearched items.
    """

    round: int
    kind: Literal["round", "plain", "control"] = "round"

    @classmethod
    def of(cls, label: int | str) -> "Arm":
        if isinstance(label, int):
            return cls(label)
        return CONTROL if label == CONTROL.name else cls(int(label.removeprefix("plain")), "plain")

    @property
    def name(self) -> str:
        """The name of its folder."""
        return self.kind if self.kind == "control" else f"{self.kind}{self.round}"

    @property
    def label(self) -> int | str:
        """The name that records and reports give it."""
        return self.name if self.is_baseline else self.round

    @property
    def is_baseline(self) -> bool:
        return self.kind != "round"

    @property
    def finds_items(self) -> bool:
        return self.round > 0 and self.kind != "plain"

    def adapt(self, settings: Settings) -> Settings:
        """Each round draws afresh. The control differs from round 1 only in not searching."""
        if self != CONTROL:
            return settings.replace(seed=settings.seed + self.round - 1)
        kept, budget = settings.search.kept, PROMPTS_PER_KEPT_ITEM * settings.search.kept
        settings = settings.replace_in("search", strategy="random", keep=kept, budget=budget)
        return settings.replace_in("worlds", strategy="random")


UNTOUCHED, CONTROL = Arm(0), Arm(1, "control")


@dataclass(frozen=True)
class Round:
    """`gain` and `forgetting_change` are paired differences from round 0.

    The control's `gain_over` is round 1 minus the control. `solved` is the new model's accuracy on the
    round's own items, which it was tuned on, and `solved_before` that of the model that was searched. Both
    leave out the `seen_stories`, which the searched model had been trained on. `valid_seconds` leaves out
    starting servers. `tests` are the accuracies on other sets than valid. A baseline's `leads` are its round
    minus it, by set.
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


@dataclass(frozen=True)
class Outcome:
    """`rounds` leaves out round 0. `workflows` holds each one's valid accuracy with the best round.

    `test_fallbacks` counts, for each workflow that samples, the test questions that `direct` answered for it.
    The `failed` ones mostly fell back, on valid or on test, and are never the best.
    """

    rounds: int
    best_round: int | str
    best_workflow: str
    workflows: dict[str, Accuracy]
    stopped: str
    plain_rounds: int = 0
    test_fallbacks: dict[str, int] = field(default_factory=dict)
    failed: tuple[str, ...] = ()


@dataclass(frozen=True)
class SubmissionSource:
    """`game` is a path from the file's folder. `questions` is a hash of the valid and test questions."""

    round: int | str
    workflow: str
    valid: Accuracy
    questions: str
    game: str = ""
    sha256: str = ""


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
        log.info("%s now holds round %s's answers, by '%s'.", self.file, offered.round, offered.workflow)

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
        return self._read_while_finished(map(Arm, count()))

    def plain_rounds(self) -> dict[Arm, Round]:
        return self._read_while_finished(Arm(number, "plain") for number in count(1))

    def _read_while_finished(self, arms: Iterator[Arm]) -> dict[Arm, Round]:
        records = {}
        while record := self.round(arm := next(arms)):
            records[arm] = record
        return records

    def contenders(self) -> dict[Arm, Round]:
        """The models that may answer the test set."""
        return self.rounds() | self.plain_rounds()

    def winner(self) -> Arm:
        return _best_on_valid(self.contenders())

    def best_round(self) -> Arm:
        return _best_on_valid(self.rounds())

    def arms_left(self, play: PlaySettings) -> list[Arm]:
        """Lists what is still to be played, in order, if each round is the best so far."""
        finished, compared = len(self.rounds()), len(self.plain_rounds())
        has_stalled = finished > 1 and finished - 1 - self.best_round().round >= play.patience
        last = finished - 1 if has_stalled else max(finished - 1, play.rounds)
        arms = [] if finished else [UNTOUCHED]
        for number in range(1, last + 1):
            if number >= finished:
                arms.append(Arm(number))
            if play.plain_sft and number > compared:
                arms.append(Arm(number, "plain"))
            # The control follows round 1, or all that a game which adds it later has played.
            if play.control and number == max(1, finished - 1) and not self.round(CONTROL):
                arms.append(CONTROL)
        return arms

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
        """The story limit with which the search of the arm's round began."""
        begun = self.folder(Arm(arm.round)).stage("search")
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
        trainer = {key: value for key, value in other["train"].fixed.items() if key != DATA_HASH}
        yield from describe_changes(own["train"].fixed, trainer)

    def last_outcome(self) -> Outcome | None:
        path = self.run.path / STAGE / "outcome.json"
        return read_record(path, Outcome) if path.exists() else None

    def outcome(self) -> Outcome | None:
        """Returns None if a round has been played since the outcome was saved."""
        outcome = self.last_outcome()
        played = (len(self.rounds()) - 1, len(self.plain_rounds()))
        return outcome if outcome and (outcome.rounds, outcome.plain_rounds) == played else None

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
    """Returns round 1, if `run` is a game's control."""
    folder = run.path.absolute()  # Not resolved: it may be a link to a larger disk.
    game = game_in(Run(folder.parent)) if folder.name == CONTROL.name else None
    return game.folder(Arm(1)) if game else None


def searched_run(run: Run) -> Run:
    """Returns the run in which a command finds its items. In a game, that is the latest round."""
    game = game_in(run)
    if game and (latest := game.latest_search()):
        log.info("Using the latest round, %s.", latest.path)
        return latest
    run.search_stage()
    return run
