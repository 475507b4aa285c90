"""A game's rounds as tables, findings and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from explore.reports.blocks import ACCURACY, CHANCE, COUNT, Block, Column, Grid, Note
from explore.reports.text import counted, percent, points
from explore.rounds.record import CONTROL, STAGE, Game, Outcome, Round
from explore.stats import Estimate

_ROUND, _GAIN = Column("round", "Round"), Column("gain", "Points over round 0", "points")


def game_json(game: Game) -> dict[str, Any]:
    def row(name: int | str, record: Round) -> dict[str, Any]:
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
        "caveats": list(_caveats(game)),
        "outcome": outcome and asdict(outcome),
    }


def game_blocks(game: Game) -> Iterator[Block]:
    records: dict[int | str, Round] = dict(enumerate(game.rounds()))
    if not records:
        yield Note("No round has finished yet.")
        return
    if control := game.round(CONTROL):
        records[CONTROL] = control
    yield from _valid(game, records)
    yield from (Note(line, "warning") for line in _caveats(game))
    yield from _solved(records)
    yield from _forgetting(records)
    if outcome := game.outcome():
        yield from _outcome(outcome)
        if not game.is_finished():
            yield Note("play has not run to its end, so a rerun may change the submission.", "warning")


def game_findings(game: Game) -> Iterator[Note]:
    rounds, control = game.rounds(), game.round(CONTROL)
    if len(rounds) < 2:
        yield Note("No tuned model has been scored yet.")
    for number, record in enumerate(rounds):
        if record.gain:
            accuracy = record.valid.accuracy
            yield Note(
                f"After round {number}, accuracy on {counted(accuracy.count, 'valid question')} is "
                f"{percent(accuracy)}. That is {points(record.gain)} points on the untouched model: "
                f"{_verdict(record.gain, 'a clear gain', 'a clear loss', 'no clear change')}."
            )
    if control and (lead := control.gain_over):
        verdict = _verdict(lead, "the search helped", "the search did harm", "no clear effect of the search")
        yield Note(
            f"Round 1 is {points(lead)} points on the control, which trained on unsearched items: {verdict}."
        )
    elif game.folder(CONTROL).exists():
        yield Note("The control arm has not finished, so no gain can be credited to the search yet.")
    elif len(rounds) > 1:
        yield Note("No control arm has been played, so no gain can be credited to the search.")
    yield from (Note(line, "warning") for line in _caveats(game))


def _verdict(difference: Estimate, above: str, below: str, unclear: str) -> str:
    return above if difference.is_above(0) else below if difference.is_below(0) else unclear


def _caveats(game: Game) -> Iterator[str]:
    if unverified := sum(record.unverified for record in game.rounds()):
        yield f"The rounds trained on {counted(unverified, 'searched item')} that no trusted judge verified."
    if not game.round(CONTROL):
        return
    if game.run.manifest().stages[STAGE].fixed["target.scoring"] == "cloze":
        yield "Under cloze no distractor is trained on, so the control tests only the choice of questions."
    if differences := game.control_differences():
        yield f"The control differs from round 1 in more than the search: {'; '.join(differences)}."


def _valid(game: Game, records: dict[int | str, Round]) -> Iterator[Block]:
    valid = records[0].valid
    yield Note(
        f"Valid: {counted(valid.accuracy.count, 'question')}, {counted(valid.accuracy.stories, 'story')}, "
        f"chance {valid.chance or 0:.1%}. Intervals are by story."
    )
    trained, time = Column("trained_on", "Trained on", "count"), Column("seconds", "Time", "seconds")
    grid = Grid("valid", (_ROUND, trained, ACCURACY, _GAIN, time), chance=valid.chance)
    for name, record in records.items():
        cells = (record.questions, record.valid.accuracy, record.gain, game.seconds(name))
        grid.add(str(name), *cells, strong=name == game.best())
    yield grid
    if CONTROL in records and (lead := records[CONTROL].gain_over):
        yield Note(f"Round 1 less the control, which trained on unsearched items: {points(lead)} points.")


def _solved(records: dict[int | str, Round]) -> Iterator[Block]:
    before, after = Column("before", "Before (95%)", "share"), Column("after", "Solved after (95%)", "share")
    grid = Grid("solved", (_ROUND, COUNT, CHANCE, before, after))
    for name, record in records.items():
        if solved := record.solved:
            grid.add(str(name), solved.accuracy.count, solved.chance, record.solved_before, solved.accuracy)
    if grid.rows:
        yield Note("Each round's own items. It was tuned on them, so this shows fit, not skill.")
        yield grid


def _forgetting(records: dict[int | str, Round]) -> Iterator[Block]:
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


def _outcome(outcome: Outcome) -> Iterator[Block]:
    yield Note(outcome.stopped)
    columns = (Column("file", "Submission"), Column("accuracy", "Valid accuracy (95%)", "share"))
    grid = Grid("submissions", columns)
    for workflow, row in outcome.workflows.items():
        grid.add(f"test-{workflow}.json", row.accuracy)
    yield grid
    yield Note(
        f"test.json is round {outcome.best_round} with {outcome.best_workflow}. Both were chosen on "
        "valid, so its valid accuracy runs high; publish the test score."
    )
