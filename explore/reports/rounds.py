"""A game's rounds and their baselines, as tables, findings and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from explore.core.stats import Estimate
from explore.reports.blocks import (
    ACCURACY,
    CHANCE,
    COUNT,
    Block,
    Column,
    Grid,
    Note,
    counted,
    percent,
    points,
    verdict,
)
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
    Source,
)

_TITLES = {VALID: "published", SHORTCUT_PROOF: "shortcut-proof", TRANSFER: "transfer"}
ONE_TRAINING = Note(
    "Each model was trained once, and intervals are by story. So they say which model is better, and never "
    "which method: another seed can reverse a lead. To compare methods, play three or more games with "
    "different values of --seed, and take an interval over their leads."
)


def better_model(lead: Estimate, first: str, second: str) -> str:
    """`lead` is the model `first` minus the model `second`."""
    return verdict(lead, f"{first}'s model", f"{second}'s model", "neither model") + " is clearly better"


def plain_findings(game: PlayRun) -> Iterator[Note]:
    """The latest round first. Every round is given, since the best on valid leads partly by luck."""
    compared = game.plain_rounds()
    if not compared and not game.run.manifest().stages[STAGE].settings["play"].get("plain_sft"):
        yield Note("Nothing has been compared with plain SFT, which may do as well. --plain-sft adds that.")
    elif (waiting := len(compared) + 1) < len(game.rounds()):
        yield Note(f"From round {waiting} on, the comparison with plain SFT has not finished.", "warning")
    for arm, record in reversed(compared.items()):
        leads = "; ".join(
            f"{points(lead)} points on {counted(lead.count, f'{_TITLES[test]} question')}, where "
            + better_model(lead, Arm(arm.round).name, arm.name)
            for test, lead in record.leads.items()
        )
        yield Note(f"Round {arm.round}'s model minus that of plain SFT on as many tokens: {leads}.")
    if (source := game.submission.source()) and Arm.of(source.round).is_baseline:
        yield Note(
            f"A model of plain SFT did best on valid, so {source.round} answers the test set.", "warning"
        )


def plain_blocks(game: PlayRun) -> Iterator[Block]:
    if not (compared := game.plain_rounds()):
        return
    tests = [test for test in _TITLES if any(test in record.leads for record in compared.values())]
    tokens = (Column("tokens", "Tokens", "count"), Column("plain_tokens", "Plain SFT's", "count"))
    leads = (Column(test, _TITLES[test].capitalize(), "points") for test in tests)
    grid = Grid("plain_sft", (Column("round", "Round"), *tokens, *leads))
    rounds = game.rounds()
    for arm, plain in compared.items():
        grid.add(
            str(arm.round), rounds[Arm(arm.round)].tokens or None, plain.tokens, *map(plain.leads.get, tests)
        )
    yield Note("Each round's model minus plain SFT's, in points, paired by story. Tokens are one epoch's.")
    yield grid


_ROUND, _GAIN = Column("round", "Round"), Column("gain", "Points over round 0", "points")


def game_json(game: PlayRun) -> dict[str, Any]:
    def row(arm: Arm, record: Round) -> dict[str, Any]:
        accuracy = record.valid.accuracy.mean
        return {
            "round": arm.label,
            "valid_accuracy": accuracy,
            "seconds": game.seconds(arm),
            **asdict(record),
        }

    control, outcome = game.round(CONTROL), game.outcome()
    return {
        "rounds": [row(arm, record) for arm, record in game.rounds().items()],
        "control": control and row(CONTROL, control),
        "plain_sft": [row(arm, record) for arm, record in game.plain_rounds().items()],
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
    for number, record in enumerate(rounds.values()):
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
            f"{better_model(lead, 'round1', CONTROL.name)}."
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


def _caveats(game: PlayRun) -> Iterator[str]:
    if unverified := sum(record.unverified for record in game.rounds().values()):
        yield f"The rounds trained on {counted(unverified, 'searched item')} that no trusted judge verified."
    if game.run.manifest().stages[STAGE].settings["train"].get("trust_script"):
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
    is_cloze = game.run.manifest().stages[STAGE].fixed["target.scoring"] == "cloze"
    if is_cloze and not game.folder(Arm(1)).training.read_report().has_shared_rows:
        yield "Under cloze, stock rows hold no distractor, so the control tests only the choice of questions."
    if differences := "; ".join(game.describe_differences(CONTROL)):
        yield f"The control differs from round 1 in more than the search: {differences}."


def _valid(game: PlayRun, records: dict[Arm, Round]) -> Iterator[Block]:
    valid = records[UNTOUCHED].valid
    yield Note(
        f"Valid: {counted(valid.accuracy.count, 'question')}, {counted(valid.accuracy.stories, 'story')}, "
        f"chance {valid.chance or 0:.1%}. Intervals are by story."
    )
    trained, time = Column("trained_on", "Trained on", "count"), Column("seconds", "Time", "seconds")
    grid = Grid("valid", (_ROUND, trained, ACCURACY, _GAIN, time), chance=valid.chance)
    for arm, record in records.items():
        cells = (record.questions, record.valid.accuracy, record.gain, game.seconds(arm))
        grid.add(str(arm.label), *cells, strong=arm == game.winner())
    yield grid
    if CONTROL in records and (lead := records[CONTROL].gain_over):
        yield Note(f"Round 1 minus the control, which trained on unsearched items: {points(lead)} points.")


def _other_tests(records: dict[Arm, Round]) -> Iterator[Block]:
    for test, title in ((SHORTCUT_PROOF, "Shortcut-proof, about the valid stories"), (TRANSFER, "Transfer")):
        if scored := {arm: record.tests[test] for arm, record in records.items() if test in record.tests}:
            first = next(iter(scored.values()))
            yield Note(
                f"{title}: {counted(first.accuracy.count, 'question')}, "
                f"{counted(first.accuracy.stories, 'story')}, chance {first.chance or 0:.1%}."
            )
            grid = Grid(test, (_ROUND, ACCURACY), chance=first.chance)
            for arm, each in scored.items():
                grid.add(str(arm.label), each.accuracy)
            yield grid


def _solved(records: dict[Arm, Round]) -> Iterator[Block]:
    before, after = Column("before", "Before (95%)", "share"), Column("after", "Solved after (95%)", "share")
    grid = Grid("solved", (_ROUND, COUNT, CHANCE, before, after))
    for arm, record in records.items():
        if solved := record.solved:
            grid.add(
                str(arm.label), solved.accuracy.count, solved.chance, record.solved_before, solved.accuracy
            )
    if grid.rows:
        yield Note(
            "Each round's own items, about stories that were new to its target. The new model was tuned on "
            "them, so what it solves shows fit, and not skill."
        )
        yield grid


def _forgetting(records: dict[Arm, Round]) -> Iterator[Block]:
    if first := records[UNTOUCHED].forgetting:
        yield Note(
            f"Forgetting: {counted(first.accuracy.count, 'question')}, chance {first.chance or 0:.1%}. "
            "Intervals are by question."
        )
        grid = Grid("forgetting", (_ROUND, ACCURACY, _GAIN), chance=first.chance)
        for arm, record in records.items():
            if record.forgetting:
                grid.add(str(arm.label), record.forgetting.accuracy, record.forgetting_change)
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
