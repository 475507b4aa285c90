"""A game's rounds and their baselines, as findings, tables and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from explore.core.stats import Estimate
from explore.reports.blocks import Block, Column, Grid, Note, counted, percent, points
from explore.rounds.record import (
    CONTROL,
    SHORTCUT_PROOF,
    STAGE,
    TRANSFER,
    UNTOUCHED,
    VALID,
    Arm,
    Outcome,
    PlayRun,
    Round,
    SubmissionSource,
)

_TITLES = {VALID: "published", SHORTCUT_PROOF: "shortcut-proof", TRANSFER: "transfer"}
_GAIN = Column("gain", "points", "Points over round 0")
_ONE_TRAINING = Note(
    "Each model was trained once, and intervals are by story. So they say which model is better, and never "
    "which method: another seed can reverse a lead. To compare methods, play three or more games with "
    "different values of --seed, and take an interval over their leads."
)


def assess_game(game: PlayRun) -> Iterator[Note]:
    rounds, control = game.rounds(), game.round(CONTROL)
    if len(rounds) < 2:
        yield Note("No tuned model has been scored yet.")
    else:
        yield from _assess_plain_sft(game)
    for number, record in enumerate(rounds.values()):
        if record.gain:
            accuracy = record.valid.accuracy
            yield Note(
                f"After round {number}, accuracy on {counted(accuracy.count, 'valid question')} is "
                f"{percent(accuracy)}. That is {points(record.gain)} points on the untouched model, so "
                f"{_name_better(record.gain, f'round{number}', 'round0')}."
            )
    if control and (lead := control.gain_over):
        yield Note(
            f"Round 1 is {points(lead)} points on the control, which trained on unsearched items, so "
            f"{_name_better(lead, 'round1', CONTROL.name)}."
        )
    elif game.folder(CONTROL).exists():
        yield Note("The control arm has not finished, so no gain can be credited to the search.")
    elif len(rounds) > 1:
        yield Note("No control arm has been played, so no gain can be credited to the search.")
    if control or game.plain_rounds():
        yield _ONE_TRAINING
    yield from _note_seen_stories(game)
    yield from map(Note.warning, _list_caveats(game))


def present_game(game: PlayRun) -> Iterator[Block]:
    records = game.contenders()
    if not records:
        yield Note("No round has finished yet.")
        return
    if control := game.round(CONTROL):
        records[CONTROL] = control
    yield from _present_plain_sft(game)
    yield from _present_tests(game, records)
    if control or game.plain_rounds():
        yield _ONE_TRAINING
    yield from map(Note.warning, _list_caveats(game))
    yield from _present_solved(records)
    yield from _note_seen_stories(game)
    yield from _present_forgetting(records)
    if outcome := game.outcome():
        yield from _present_outcome(outcome, game.submission.source())
        if not game.is_finished():
            yield Note.warning("play has not run to its end, so a rerun may change the submission.")


def game_as_json(game: PlayRun) -> dict[str, Any]:
    def row(arm: Arm, record: Round) -> dict[str, Any]:
        accuracy, seconds = record.valid.accuracy.mean, game.seconds(arm)
        return {"round": arm.label, "valid_accuracy": accuracy, "seconds": seconds, **asdict(record)}

    control, outcome = game.round(CONTROL), game.outcome()
    return {
        "rounds": [row(arm, record) for arm, record in game.rounds().items()],
        "control": control and row(CONTROL, control),
        "plain_sft": [row(arm, record) for arm, record in game.plain_rounds().items()],
        "caveats": list(_list_caveats(game)),
        "outcome": outcome and asdict(outcome),
        "submitted": (source := game.submission.source()) and asdict(source),
    }


def _name_better(lead: Estimate, first: str, second: str) -> str:
    """`lead` is the model `first` minus the model `second`."""
    better = f"{first}'s" if lead.is_above(0) else f"{second}'s" if lead.is_below(0) else "neither"
    return f"{better} model is clearly better"


def _assess_plain_sft(game: PlayRun) -> Iterator[Note]:
    """Gives every round, from the latest, since the best on valid leads partly by luck."""
    compared = game.plain_rounds()
    if not compared and not game.run.manifest().stages[STAGE].settings["play"].get("plain_sft"):
        yield Note("Nothing has been compared with plain SFT, which may do as well. --plain-sft adds that.")
    elif (waiting := len(compared) + 1) < len(game.rounds()):
        yield Note.warning(f"From round {waiting} on, the comparison with plain SFT has not finished.")
    for arm, record in reversed(compared.items()):
        leads = "; ".join(
            f"{points(lead)} points on {counted(lead.count, f'{_TITLES[test]} question')}, where "
            + _name_better(lead, Arm(arm.round).name, arm.name)
            for test, lead in record.leads.items()
        )
        yield Note(f"Round {arm.round}'s model minus that of plain SFT on as many tokens: {leads}.")
    if (source := game.submission.source()) and Arm.of(source.round).is_baseline:
        yield Note.warning(f"A model of plain SFT did best on valid, so {source.round} answers the test set.")


def _present_plain_sft(game: PlayRun) -> list[Block]:
    compared, rounds = game.plain_rounds(), game.rounds()
    tests = [test for test in _TITLES if any(test in record.leads for record in compared.values())]
    leads = (Column(test, "points", _TITLES[test].capitalize()) for test in tests)
    grid = Grid("plain_sft", ("round", "tokens", Column("plain_tokens", "count", "Plain SFT's"), *leads))
    for arm, plain in compared.items():
        tokens = rounds[Arm(arm.round)].tokens or None
        grid.add(str(arm.round), tokens, plain.tokens, *map(plain.leads.get, tests))
    note = Note("Each round's model minus plain SFT's, in points, paired by story. Tokens are one epoch's.")
    return grid.unless_empty(note)


def _note_seen_stories(game: PlayRun) -> Iterator[Note]:
    for number, record in enumerate(game.rounds().values()):
        if not (seen := record.seen_stories):
            continue
        if seen < (searched := len(game.folder(Arm(number)).results)):
            yield Note(
                f"Round {number}'s hardness figures leave out {seen:,} of its {searched:,} stories, which "
                "its target had been trained on."
            )
        else:
            yield Note(
                f"Round {number} has no hardness figure, since its target had been trained on every story "
                "that it searched. In a new game, --limit holds stories over for later rounds."
            )


def _list_caveats(game: PlayRun) -> Iterator[str]:
    if unverified := sum(record.unverified for record in game.rounds().values()):
        yield f"The rounds trained on {counted(unverified, 'searched item')} that no trusted judge verified."
    stage = game.run.manifest().stages[STAGE]
    if stage.settings["train"].get("trust_script"):
        yield "With train.trust_script, nothing has shown which data and model the training script used."
    for arm in game.plain_rounds():
        if differences := "; ".join(game.describe_differences(arm)):
            yield f"Plain SFT was not trained as round {arm.round} was: {differences}."
    for workflow in outcome.failed if (outcome := game.outcome()) else ():
        yield (
            f"The workflow {workflow} failed, and was not chosen: most valid or test questions fell back to "
            "direct, as no sample gave an answer."
        )
    if not game.round(CONTROL):
        return
    is_cloze = stage.fixed["target.scoring"] == "cloze"
    if is_cloze and not game.folder(Arm(1)).training.read_report().has_shared_rows:
        yield "Under cloze, stock rows hold no distractor, so the control tests only the choice of questions."
    if differences := "; ".join(game.describe_differences(CONTROL)):
        yield f"The control differs from round 1 in more than the search: {differences}."


def _present_tests(game: PlayRun, records: dict[Arm, Round]) -> Iterator[Block]:
    valid, winner = records[UNTOUCHED].valid, game.winner()
    yield Note(f"Valid: {_describe_test(valid.accuracy, valid.chance)} Intervals are by story.")
    trained = Column("trained_on", "count", "Trained on")
    grid = Grid("valid", ("round", trained, "accuracy", _GAIN, "seconds"), chance=valid.chance)
    for arm, record in records.items():
        cells = (record.questions, record.valid.accuracy, record.gain, game.seconds(arm))
        grid.add(str(arm.label), *cells, strong=arm == winner)
    yield grid
    if CONTROL in records and (lead := records[CONTROL].gain_over):
        yield Note(f"Round 1 minus the control, which trained on unsearched items: {points(lead)} points.")
    for test, title in ((SHORTCUT_PROOF, "Shortcut-proof, about the valid stories"), (TRANSFER, "Transfer")):
        if scores := {arm: record.tests[test] for arm, record in records.items() if test in record.tests}:
            first = next(iter(scores.values()))
            yield Note(f"{title}: {_describe_test(first.accuracy, first.chance)}")
            rows = ((str(arm.label), score.accuracy) for arm, score in scores.items())
            yield Grid(test, ("round", "accuracy"), rows, chance=first.chance)


def _describe_test(accuracy: Estimate, chance: float | None) -> str:
    questions, stories = counted(accuracy.count, "question"), counted(accuracy.stories, "story")
    return f"{questions}, {stories}, chance {chance or 0:.1%}."


def _present_solved(records: dict[Arm, Round]) -> list[Block]:
    after = Column("after", "share", "Solved after (95%)")
    grid = Grid("solved", ("round", "count", "chance", Column("before", "share"), after))
    for arm, record in records.items():
        if solved := record.solved:
            accuracy = solved.accuracy
            grid.add(str(arm.label), accuracy.count, solved.chance, record.solved_before, accuracy)
    note = Note(
        "Each round's own items, about stories that were new to its target. The new model was tuned on "
        "them, so what it solves shows fit, and not skill."
    )
    return grid.unless_empty(note)


def _present_forgetting(records: dict[Arm, Round]) -> Iterator[Block]:
    if first := records[UNTOUCHED].forgetting:
        yield Note(
            f"Forgetting: {counted(first.accuracy.count, 'question')}, chance {first.chance or 0:.1%}. "
            "Intervals are by question."
        )
        grid = Grid("forgetting", ("round", "accuracy", _GAIN), chance=first.chance)
        for arm, record in records.items():
            if record.forgetting:
                grid.add(str(arm.label), record.forgetting.accuracy, record.forgetting_change)
        yield grid


def _present_outcome(outcome: Outcome, source: SubmissionSource | None) -> Iterator[Block]:
    yield Note(outcome.stopped)
    columns = (Column("file", heading="Submission"), Column("accuracy", "share", "Valid accuracy (95%)"))
    fell_back = [Column(f"{test}_fallbacks", "count", f"Fell back, of {test}") for test in ("valid", "test")]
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
