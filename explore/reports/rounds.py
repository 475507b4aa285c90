"""A game's rounds as tables, findings and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from explore.reports.blocks import ACCURACY, CHANCE, COUNT, Block, Column, Grid, Note
from explore.reports.formatting import counted, percent, points
from explore.reports.plain_sft import ONE_TRAINING, better_model, plain_blocks, plain_caveats, plain_findings
from explore.rounds.record import (
    CONTROL,
    SHORTCUT_PROOF,
    STAGE,
    TRANSFER,
    Name,
    Outcome,
    PlayRun,
    Round,
    plain_name,
)
from explore.rounds.standing import Source
from explore.runs.training import DataReport, TrainingFiles
from explore.system.files import read_record

_ROUND, _GAIN = Column("round", "Round"), Column("gain", "Points over round 0", "points")


def game_json(game: PlayRun) -> dict[str, Any]:
    def row(name: Name, record: Round) -> dict[str, Any]:
        figures = {key: value for key, value in asdict(record).items() if key != "forgetting_marks"}
        return {
            "round": name,
            "valid_accuracy": record.valid.accuracy.mean,
            "seconds": game.seconds(name),
            **figures,
        }

    control, outcome = game.round(CONTROL), game.outcome()
    return {
        "rounds": [row(number, record) for number, record in enumerate(game.rounds())],
        "control": control and row(CONTROL, control),
        "plain_sft": [row(plain_name(number), each) for number, each in enumerate(game.plain_rounds(), 1)],
        "caveats": list(_caveats(game)),
        "outcome": outcome and asdict(outcome),
        "submitted": (source := game.submission.source()) and asdict(source),
    }


def game_blocks(game: PlayRun) -> Iterator[Block]:
    records = game.contenders()
    if not records:
        yield Note("No round has finished yet.")
        return
    if control := game.round(CONTROL):
        records[CONTROL] = control
    yield from plain_blocks(game)
    yield from _valid(game, records)
    yield from _other_tests(records)
    if control or game.plain_rounds():
        yield ONE_TRAINING
    yield from (Note(line, "warning") for line in _caveats(game))
    yield from _solved(records)
    yield from _seen_stories(game)
    yield from _forgetting(records)
    if outcome := game.outcome():
        yield from _outcome(outcome, game.submission.source())
        if not game.is_finished():
            yield Note("play has not run to its end, so a rerun may change the submission.", "warning")


def game_findings(game: PlayRun) -> Iterator[Note]:
    rounds, control = game.rounds(), game.round(CONTROL)
    if len(rounds) < 2:
        yield Note("No tuned model has been scored yet.")
    else:
        yield from plain_findings(game)
    for number, record in enumerate(rounds):
        if record.gain:
            accuracy = record.valid.accuracy
            yield Note(
                f"After round {number}, accuracy on {counted(accuracy.count, 'valid question')} is "
                f"{percent(accuracy)}. That is {points(record.gain)} points on the untouched model, so "
                f"{better_model(record.gain, f'round{number}', 'round0')}."
            )
    if control and (lead := control.gain_over):
        yield Note(
            f"Round 1 is {points(lead)} points on the control, which trained on unsearched items, so "
            f"{better_model(lead, 'round1', CONTROL)}."
        )
    elif game.folder(CONTROL).exists():
        yield Note("The control arm has not finished, so no gain can be credited to the search.")
    elif len(rounds) > 1:
        yield Note("No control arm has been played, so no gain can be credited to the search.")
    if control or game.plain_rounds():
        yield ONE_TRAINING
    yield from _seen_stories(game)
    yield from (Note(line, "warning") for line in _caveats(game))


def _seen_stories(game: PlayRun) -> Iterator[Note]:
    for number, record in enumerate(game.rounds()):
        if not (seen := record.seen_stories):
            continue
        if seen < (searched := len(game.folder(number).story_ids())):
            yield Note(
                f"Round {number}'s hardness figures leave out {seen:,} of its {searched:,} stories, which "
                "its target had been trained on."
            )
        else:
            yield Note(
                f"Round {number} has no hardness figure, since its target had been trained on every story "
                "that it searched. In a new game, --limit holds stories over for later rounds."
            )


def _caveats(game: PlayRun) -> Iterator[str]:
    if unverified := sum(record.unverified for record in game.rounds()):
        yield f"The rounds trained on {counted(unverified, 'searched item')} that no trusted judge verified."
    if game.run.manifest().stages[STAGE].settings["train"].get("trust_script"):
        yield "With train.trust_script, nothing has shown which data and model the training script used."
    yield from plain_caveats(game)
    for workflow in outcome.failed if (outcome := game.outcome()) else ():
        yield (
            f"The workflow {workflow} failed, and was not chosen: most valid or test questions fell back to "
            "direct, as no sample gave an answer."
        )
    if not game.round(CONTROL):
        return
    is_cloze = game.run.manifest().stages[STAGE].fixed["target.scoring"] == "cloze"
    if is_cloze and not read_record(TrainingFiles(game.folder(1)).report, DataReport).has_shared_rows:
        yield "Under cloze, stock rows hold no distractor, so the control tests only the choice of questions."
    if differences := game.control_differences():
        yield f"The control differs from round 1 in more than the search: {'; '.join(differences)}."


def _valid(game: PlayRun, records: dict[Name, Round]) -> Iterator[Block]:
    valid = records[0].valid
    yield Note(
        f"Valid: {counted(valid.accuracy.count, 'question')}, {counted(valid.accuracy.stories, 'story')}, "
        f"chance {valid.chance or 0:.1%}. Intervals are by story."
    )
    trained, time = Column("trained_on", "Trained on", "count"), Column("seconds", "Time", "seconds")
    grid = Grid("valid", (_ROUND, trained, ACCURACY, _GAIN, time), chance=valid.chance)
    for name, record in records.items():
        cells = (record.questions, record.valid.accuracy, record.gain, game.seconds(name))
        grid.add(str(name), *cells, strong=name == game.winner())
    yield grid
    if CONTROL in records and (lead := records[CONTROL].gain_over):
        yield Note(f"Round 1 minus the control, which trained on unsearched items: {points(lead)} points.")


def _other_tests(records: dict[Name, Round]) -> Iterator[Block]:
    for test, title in ((SHORTCUT_PROOF, "Shortcut-proof, about the valid stories"), (TRANSFER, "Transfer")):
        if scored := {name: record.tests[test] for name, record in records.items() if test in record.tests}:
            first = next(iter(scored.values()))
            yield Note(
                f"{title}: {counted(first.accuracy.count, 'question')}, "
                f"{counted(first.accuracy.stories, 'story')}, chance {first.chance or 0:.1%}."
            )
            grid = Grid(test, (_ROUND, ACCURACY), chance=first.chance)
            for name, each in scored.items():
                grid.add(str(name), each.accuracy)
            yield grid


def _solved(records: dict[Name, Round]) -> Iterator[Block]:
    before, after = Column("before", "Before (95%)", "share"), Column("after", "Solved after (95%)", "share")
    grid = Grid("solved", (_ROUND, COUNT, CHANCE, before, after))
    for name, record in records.items():
        if solved := record.solved:
            grid.add(str(name), solved.accuracy.count, solved.chance, record.solved_before, solved.accuracy)
    if grid.rows:
        yield Note(
            "Each round's own items, about stories that were new to its target. The new model was tuned on "
            "them, so what it solves shows fit, and not skill."
        )
        yield grid


def _forgetting(records: dict[Name, Round]) -> Iterator[Block]:
    if first := records[0].forgetting:
        yield Note(
            f"Forgetting: {counted(first.accuracy.count, 'question')}, chance {first.chance or 0:.1%}. "
            "Intervals are by question."
        )
        grid = Grid("forgetting", (_ROUND, ACCURACY, _GAIN), chance=first.chance)
        for name, record in records.items():
            if record.forgetting:
                grid.add(str(name), record.forgetting.accuracy, record.forgetting_change)
        yield grid


def _outcome(outcome: Outcome, source: Source | None) -> Iterator[Block]:
    yield Note(outcome.stopped)
    columns = (Column("file", "Submission"), Column("accuracy", "Valid accuracy (95%)", "share"))
    fell_back = [Column(f"{test}_fallbacks", f"Fell back, of {test}", "count") for test in ("valid", "test")]
    grid = Grid("submissions", (*columns, *fell_back) if outcome.test_fallbacks else columns)
    for workflow, row in outcome.workflows.items():
        counts = (row.fallbacks, outcome.test_fallbacks.get(workflow)) if outcome.test_fallbacks else ()
        grid.add(f"test-{workflow}.json", row.accuracy, *counts)
    yield grid
    number = source.round if source else outcome.best_round
    if number != outcome.best_round:
        yield Note(f"Those are round {outcome.best_round}'s. An earlier submission did better, and stands.")
    yield Note(
        f"test.json is round {number} with {source.workflow if source else outcome.best_workflow}. Both were "
        "chosen on valid, so its valid accuracy runs high; publish the test score."
    )
