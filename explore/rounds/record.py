"""What `play` stores: a run directory for each round, with the round's figures in it.

A submission file, with a note beside it of what gave its answers. Only a better one replaces it.
"""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path

from explore.core.stats import Estimate
from explore.infer.answer_key import read_notes, save_notes
from explore.infer.scoring import Accuracy
from explore.runs.hardness import Exclusions
from explore.runs.manifest import changed_settings
from explore.runs.moved_games import model_paths
from explore.runs.run import WORLDS, Run
from explore.runs.training import DATA_HASH, DataReport, TrainingFiles
from explore.search.method import method_of
from explore.settings.schema import PROMPTS_PER_KEPT_ITEM, PlaySettings, Settings, changed
from explore.system.files import read_record, write_record
from explore.system.outputs import write_output

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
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
    file: Path
    game: Path

    def source(self) -> Source | None:
        """None if there is no file, or it is not the one that the note describes."""
        if not (self.file.is_file() and self._note.is_file()):
            return None
        source = read_record(self._note, Source)
        return source if source.sha256 == hashlib.sha256(self.file.read_bytes()).hexdigest() else None

    def own_source(self) -> Source | None:
        """If the file is from this game."""
        return source if (source := self.source()) and source.game == self._game else None

    def is_beaten_by(self, offered: Source) -> bool:
        standing = self.source()
        if standing is None or standing.questions != offered.questions:
            return True
        return offered.valid.accuracy.mean > standing.valid.accuracy.mean

    def offer(self, file: Path, offered: Source) -> None:
        if not self.is_beaten_by(offered):
            return
        standing, answers = self.source(), file.read_bytes()
        is_foreign = standing is None or standing.questions != offered.questions
        copy_answers(
            file, self.file, keep=is_foreign and self.file.exists() and self.file.read_bytes() != answers
        )
        digest = hashlib.sha256(answers).hexdigest()
        write_record(self._note, replace(offered, game=self._game, sha256=digest))
        log.info("%s now holds round %s's answers, by '%s'.", self.file, offered.round, offered.workflow)

    def withdraw(self, number: int | str, workflow: str) -> None:
        """Lets any answers replace those of a workflow that has since been found to fail."""
        if (source := self.own_source()) and (source.round, source.workflow) == (number, workflow):
            self._note.unlink()

    def of_workflow(self, workflow: str) -> Path:
        return self.file.with_stem(f"{self.file.stem}-{workflow}")

    @property
    def _note(self) -> Path:
        return self.file.with_suffix(".source.json")

    @property
    def _game(self) -> str:
        return os.path.relpath(self.game.resolve(), self.file.resolve().parent)


STAGE, CONTROL = "play", "control"
VALID, SHORTCUT_PROOF, TRANSFER = "valid", "shortcut-proof", "transfer"
_PLAIN = "plain"

# A round's number, CONTROL, or the name of the plain SFT that goes with a round.
Name = int | str


@dataclass(frozen=True)
class Round:
    """`gain` and `forgetting_change` are paired differences from round 0.

    The control's `gain_over` is round 1 less the control. `solved` is the new model's accuracy on the round's
    own items, which it was tuned on, and `solved_before` that of the model that was searched. Both leave out
    the `seen_stories`, which the searched model had been trained on.
    `forgetting_marks` has a 1 or a 0 for each question. `valid_seconds` leaves out starting servers.
    `tests` are the accuracies on other sets than valid. Plain SFT's `leads` are its round less it, by set.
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
    best_round: Name
    best_workflow: str
    workflows: dict[str, Accuracy]
    stopped: str
    plain_rounds: int = 0
    test_fallbacks: dict[str, int] = field(default_factory=dict)
    failed: tuple[str, ...] = ()


def folder_name(name: Name) -> str:
    return f"round{name}" if isinstance(name, int) else name


def plain_name(number: int) -> str:
    return f"{_PLAIN}{number}"


def is_plain(name: Name) -> bool:
    return isinstance(name, str) and name.startswith(_PLAIN)


def number_of(name: Name) -> int:
    """Of the round that it is, or is compared with."""
    return name if isinstance(name, int) else 1 if name == CONTROL else int(name.removeprefix(_PLAIN))


def settings_of(settings: Settings, name: Name) -> Settings:
    """Each round draws afresh. The control differs from round 1 only in not searching."""
    if name != CONTROL:
        return settings.model_copy(update={"seed": settings.seed + number_of(name) - 1})
    kept, settings = settings.search.kept, changed(settings, "worlds", strategy="random")
    return changed(settings, "search", strategy="random", keep=kept, budget=PROMPTS_PER_KEPT_ITEM * kept)


@dataclass(frozen=True)
class PlayRun:
    run: Run

    def folder(self, name: Name) -> Run:
        return Run(self.run.path / folder_name(name))

    def round(self, name: Name) -> Round | None:
        folder = self.folder(name)
        if not (path := folder.path / "round.json").exists():
            return None
        record, paths = _with_fair_figures(read_record(path, Round), folder), model_paths(folder.path)
        return (
            replace(record, model=paths.now(paths.base if name == 0 else record.model)) if paths else record
        )

    def save_round(self, name: Name, record: Round) -> None:
        write_record(self.folder(name).path / "round.json", record)

    def rounds(self) -> list[Round]:
        """The finished ones, from round 0."""
        return [each for each in takewhile(bool, map(self.round, count())) if each]

    def plain_rounds(self) -> list[Round]:
        """The finished ones, from that of round 1."""
        return [each for each in takewhile(bool, map(self.round, map(plain_name, count(1)))) if each]

    def names_left(self, play: PlaySettings) -> list[Name]:
        """What is still to be played, in order, if each round is the best so far."""
        finished, compared = len(self.rounds()), len(self.plain_rounds())
        has_stalled = finished > 1 and finished - 1 - self.best() >= play.patience
        last = finished - 1 if has_stalled else max(finished - 1, play.rounds)
        names: list[Name] = [] if finished else [0]
        for number in range(1, last + 1):
            names += [number] if number >= finished else []
            names += [plain_name(number)] if play.plain_sft and number > compared else []
            # It follows round 1, or all that a game which adds it later has played.
            is_due = number == max(1, finished - 1)
            names += [CONTROL] if play.control and is_due and not self.round(CONTROL) else []
        return names

    def is_trained(self, name: Name) -> bool:
        return TrainingFiles(self.folder(name)).model.exists()

    def last_begun(self, name: Name) -> str | None:
        """Of a round's judging and its training."""
        begun = self.folder(name).manifest().stages
        return next((stage for stage in ("train", "judge") if stage in begun), None)

    def contenders(self) -> dict[Name, Round]:
        """The models that may answer the test set."""
        plain = ((plain_name(number), each) for number, each in enumerate(self.plain_rounds(), 1))
        return dict[Name, Round]((*enumerate(self.rounds()), *plain))

    def winner(self) -> Name:
        """The best on valid. Of those that tie, the earliest round."""
        contenders = self.contenders()
        return max(contenders, key=lambda name: contenders[name].valid.accuracy.mean)

    def latest_search(self) -> Run | None:
        """The last round that has a searched story, finished or not."""
        searched = list(takewhile(Run.story_ids, map(self.folder, count(1))))
        return searched[-1] if searched else None

    def best(self) -> int:
        """Of rounds that tie, the earliest."""
        accuracies = [each.valid.accuracy.mean for each in self.rounds()]
        return accuracies.index(max(accuracies))

    def seconds(self, name: Name) -> float:
        folder = self.folder(name)
        validating = self.run.status(f"{STAGE}/{folder.path.name}").seconds
        stages = ("search", f"{WORLDS}/search", "judge", "train")
        return validating + sum(folder.status(stage).seconds for stage in stages)

    def stories_planned(self, name: Name) -> int | None:
        """The story limit with which the round's search began."""
        begun = self.folder(name).manifest().stages.get("search")
        return begun.settings["limit"] if begun else None

    @property
    def submission(self) -> Submission:
        return Submission(self.run.path / "test.json", self.run.path)

    def predictions(self, name: Name, workflow: str = "direct", test: str = VALID) -> Path:
        return self.folder(name).path / f"{test}-{workflow}.json"

    @property
    def shortcut_proof(self) -> Path:
        """The folder of questions, which is written once."""
        return self.run.path / STAGE / SHORTCUT_PROOF

    def trainer_differences(self, name: Name) -> list[str]:
        """How the trainer's settings for this model differed from those of its round."""
        first, other = (
            self.folder(each).manifest().stages["train"].fixed for each in (number_of(name), name)
        )
        return list(changed_settings(first, {key: value for key, value in other.items() if key != DATA_HASH}))

    def control_differences(self) -> list[str]:
        """How else than in its search the finished control differs from round 1. Settings may be mended."""
        first, control = (self.folder(name).manifest().stages for name in (1, CONTROL))
        found = []
        if method_of(self.folder(1)) != method_of(self.folder(CONTROL)):
            found.append("another version of explore made its questions")
        if not first["judge"].model.matches(control["judge"].model):
            found.append("the judge was another")
        found += changed_settings(first["judge"].fixed, control["judge"].fixed)
        return [*found, *self.trainer_differences(CONTROL), *self._mix_differences()]

    def _mix_differences(self) -> Iterator[str]:
        reports = [read_record(TrainingFiles(self.folder(name)).report, DataReport) for name in (1, CONTROL)]
        if reports[0].has_shared_rows != reports[1].has_shared_rows:
            yield "only one of the two had shared rows"
        first, control = (Counter(each.examples) for each in reports)
        for source in sorted(first | control):
            if control[source] != first[source]:
                yield f"it trained on {control[source]:,} '{source}' questions, not {first[source]:,}"

    def last_outcome(self) -> Outcome | None:
        path = self.run.path / STAGE / "outcome.json"
        return read_record(path, Outcome) if path.exists() else None

    def outcome(self) -> Outcome | None:
        """None if a round has been played since."""
        outcome = self.last_outcome()
        played = (len(self.rounds()) - 1, len(self.plain_rounds()))
        return outcome if outcome and (outcome.rounds, outcome.plain_rounds) == played else None

    def is_finished(self) -> bool:
        """An outcome is saved after each workflow, and after a failed round."""
        return self.outcome() is not None and self.run.status(STAGE).finished

    def save_outcome(self, outcome: Outcome) -> None:
        write_record(self.run.path / STAGE / "outcome.json", outcome)


def _with_fair_figures(record: Round, folder: Run) -> Round:
    """An earlier release counted every story in both figures, and stored no marks to count again from."""
    if record.seen_stories is not None or (first := next(folder.results(), None)) is None:
        return record
    if seen := len(folder.unmarked_trained_ids):
        return replace(record, seen_stories=seen, solved=None, solved_before=None)
    return replace(record, solved_before=None) if Exclusions(folder).of(first) else record


def game_in(run: Run) -> PlayRun | None:
    return PlayRun(run) if STAGE in run.manifest().stages else None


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
