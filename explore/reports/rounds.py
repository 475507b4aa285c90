"""A game's rounds as a table and as JSON, and the plan for one."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType

from explore.reports.terminal import table_of
from explore.reports.text import counted, duration, literal, percent, points
from explore.rounds.plan import Plan
from explore.rounds.record import CONTROL, STAGE, Game, Outcome, Round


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


def game_view(game: Game) -> Group:
    records: dict[int | str, Round] = dict(enumerate(game.rounds()))
    if not records:
        return Group(literal("No round has finished yet."))
    if control := game.round(CONTROL):
        records[CONTROL] = control
    outcome = game.outcome()
    return Group(
        *_valid(game, records),
        *(literal(f"\n{line}", "yellow") for line in _caveats(game)),
        *_solved(records),
        *_forgetting(records),
        *(_outcome(outcome) if outcome else ()),
    )


def plan_view(plan: Plan) -> Group:
    table = table_of("Step", ">Prompts", ">Tokens", ">Hours")
    for work in plan.work:
        table.add_row(work.name, f"{work.prompts:,}", f"{work.tokens:,}", f"{work.hours:.2f}")
    hours = sum(each.hours for each in plan.work)
    prompts, tokens = sum(each.prompts for each in plan.work), sum(each.tokens for each in plan.work)
    table.add_row("all", f"{prompts:,}", f"{tokens:,}", f"{hours:.2f}", style="bold")
    disk = f"\nDisk for models and checkpoints: {plan.disk_bytes / 2**30:,.1f} GiB. The estimate assumes:"
    lines = [literal(disk), *(literal(f"- {line}") for line in plan.assumptions)]
    if plan.hours_allowed is not None and hours > plan.hours_allowed:
        late = (
            f"\nThis is more than the time limit of {plan.hours_allowed:g} hours, so not every round would "
            "finish. Lower --limit or --budget."
        )
        lines.append(literal(late, "yellow"))
    return Group(table, *lines)


def _caveats(game: Game) -> Iterator[str]:
    if unverified := sum(record.unverified for record in game.rounds()):
        yield f"The rounds trained on {counted(unverified, 'searched item')} that no trusted judge verified."
    if not game.round(CONTROL):
        return
    if game.run.manifest().stages[STAGE].fixed["target.scoring"] == "cloze":
        yield "Under cloze no distractor is trained on, so the control tests only the choice of questions."
    if differences := game.control_differences():
        yield f"The control differs from round 1 in more than the search: {'; '.join(differences)}."


def _valid(game: Game, records: dict[int | str, Round]) -> Iterator[RenderableType]:
    valid = records[0].valid
    yield literal(
        f"Valid: {counted(valid.accuracy.count, 'question')}, {counted(valid.accuracy.stories, 'story')}, "
        f"chance {valid.chance or 0:.1%}. Intervals are by story.\n"
    )
    table = table_of("Round", ">Trained on", ">Accuracy (95%)", ">Points over round 0", ">Time")
    for name, record in records.items():
        cells = (
            f"{record.questions:,}",
            percent(record.valid.accuracy),
            points(record.gain) if record.gain else "",
        )
        table.add_row(
            str(name), *cells, duration(game.seconds(name)), style="bold" if name == game.best() else ""
        )
    yield table
    if CONTROL in records and (lead := records[CONTROL].gain_over):
        yield literal(
            f"\nRound 1 less the control, which trained on unsearched items: {points(lead)} points."
        )


def _solved(records: dict[int | str, Round]) -> Iterator[RenderableType]:
    table = table_of("Round", ">Items", ">Chance", ">Before (95%)", ">Solved after (95%)")
    for name, record in records.items():
        if record.solved and record.solved_before:
            after = record.solved.accuracy
            table.add_row(
                str(name),
                f"{after.count:,}",
                f"{record.solved.chance or 0:.1%}",
                percent(record.solved_before),
                percent(after),
            )
    if table.rows:
        yield literal("\nEach round's own items. It was tuned on them, so this shows fit, not skill.\n")
        yield table


def _forgetting(records: dict[int | str, Round]) -> Iterator[RenderableType]:
    if first := records[0].forgetting:
        yield literal(
            f"\nForgetting: {counted(first.accuracy.count, 'question')}, chance {first.chance or 0:.1%}. "
            "Intervals are by question.\n"
        )
        table = table_of("Round", ">Accuracy (95%)", ">Points over round 0")
        for name, record in records.items():
            if record.forgetting:
                change = points(record.forgetting_change) if record.forgetting_change else ""
                table.add_row(str(name), percent(record.forgetting.accuracy), change)
        yield table


def _outcome(outcome: Outcome) -> Iterator[RenderableType]:
    yield literal(f"\n{outcome.stopped}\n")
    table = table_of("Submission", ">Valid accuracy (95%)")
    for workflow, row in outcome.workflows.items():
        table.add_row(f"test-{workflow}.json", percent(row.accuracy))
    yield table
    yield literal(
        f"\ntest.json is round {outcome.best_round} with {outcome.best_workflow}. Both were chosen on "
        "valid, so its valid accuracy runs high; publish the test score."
    )
