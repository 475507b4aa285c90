"""What a run, a stage or a game takes, or would take, in prompts, tokens and time, and what it trains on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import count, takewhile

from explore.models.chat import THOUGHT_TOKENS
from explore.models.protocol import low_mass_warning
from explore.prompts.render import CHARACTERS_IN_A_TOKEN
from explore.reports.blocks import Block, Column, Grid, Note, counted
from explore.rounds.estimate import Work
from explore.rounds.plan import Plan
from explore.rounds.record import CONTROL, STAGE, Arm, PlayRun, game_in
from explore.rounds.rehearsal import Rehearsal
from explore.runner.cost import Cost
from explore.runs.reply_cache import usage_in
from explore.runs.run import AUDIT, PROSE, WORLDS, Run
from explore.runs.training import DataReport

_COLUMNS = (
    Column("stage", "Stage"),
    Column("prompts", "Prompts", "count"),
    Column("tokens", "Tokens", "count"),
    Column("seconds", "Time", "seconds"),
)

StageCost = tuple[str, int, int, float | None]
_LONG_SHOWN = 5
_LEAST_ASKED = 0.95


def cost_blocks(run: Run) -> Iterator[Block]:
    costs = list(_game_costs(game) if (game := game_in(run)) else _costs(run, None))
    grid = Grid("costs", _COLUMNS)
    for cost in costs:
        grid.add(*cost)
    prompts, tokens = sum(cost[1] for cost in costs), sum(cost[2] for cost in costs)
    grid.add("all", prompts, tokens, sum(cost[3] or 0 for cost in costs), strong=True)
    yield grid
    yield Note(
        "A prompt counts once, however often it was replayed. For training, prompts are the rows of one "
        "epoch. Times leave out the final answers, and any start that is still running or was killed.",
        "quiet",
    )


def _game_costs(game: PlayRun) -> Iterator[StageCost]:
    rounds = (game.folder(Arm(number)) for number in count())
    plain = (game.folder(Arm(number, "plain")) for number in count(1))
    for folder in (*takewhile(Run.exists, rounds), *takewhile(Run.exists, plain), game.folder(CONTROL)):
        validating = game.run.status(f"{STAGE}/{folder.path.name}").seconds
        for stage, prompts, tokens, seconds in _costs(folder, validating):
            yield f"{folder.path.name} {stage}", prompts, tokens, seconds


def _costs(run: Run, answering: float | None) -> Iterator[StageCost]:
    for stage in ("search", f"{WORLDS}/search", "judge", PROSE):
        if (usage := usage_in(run.path / stage))[0]:
            yield stage, *usage, run.status(stage).seconds or None
    if run.training.report.exists():
        data = run.training.read_report()
        yield "train", data.rows, data.tokens, run.status("train").seconds or None
    for stage, seconds in (("infer", answering), (AUDIT, None)):
        if (usage := usage_in(run.path / stage))[0]:
            yield stage, *usage, seconds or None


_COUNTS = {"prompts": "Prompts", "sent": "Tokens sent", "fresh": "Not cached", "written": "Written"}


def dry_run_blocks(costs: Mapping[str, Cost], assumed: str, token_limit: int | None) -> Iterator[Block]:
    grid = Grid("cost", (Column("step", "Step"), *(Column(*each, "count") for each in _COUNTS.items())))
    for step, cost in costs.items():
        grid.add(step, *map(round, astuple(cost)))
    yield grid
    yield Note(
        f"No prompt was sent, and nothing was written. This assumes {assumed}, and {CHARACTERS_IN_A_TOKEN} "
        "characters a token. A hosted API charges for the tokens sent and written, and often less for those "
        f"that it has cached. A reasoning model may write up to {THOUGHT_TOKENS:,} more for every prompt."
    )
    if token_limit and sum(cost.sent + cost.written for cost in costs.values()) > token_limit:
        yield Note(f"On a server, --token-limit {token_limit} would stop it before the end.", "warning")


_PLAN_COUNTS = (Column("prompts", "Prompts", "count"), Column("tokens", "Tokens", "count"))


def plan_blocks(plan: Plan) -> Iterator[Block]:
    yield from map(Note, plan.notes)
    if not plan.work:
        yield Note("Nothing is left to do.")
        return
    speeds, hours = plan.speeds, [Column("hours", "Hours", "number")]
    grid = Grid("plan", (Column("step", "Step"), *_PLAN_COUNTS, *(hours if speeds else [])))

    def add_row(name: str, steps: Sequence[Work], strong: bool = False) -> None:
        counts = sum(work.prompts for work in steps), sum(work.tokens for work in steps)
        grid.add(name, *counts, *([f"{speeds.seconds(steps) / 3600:.2f}"] if speeds else []), strong=strong)

    for work in plan.work:
        add_row(work.name, [work])
    add_row("all", plan.work, strong=True)
    yield grid
    disk = f"More disk for models and checkpoints: {plan.disk_bytes / 2**30:,.1f} GiB. The estimate assumes:"
    yield Note("\n".join((disk, *(f"- {line}" for line in (*plan.assumptions, speeds) if line))))
    if speeds is None:
        yield Note("No speed is known for this model on this machine. To get the hours, pass --rehearse.")
    elif plan.hours_allowed is not None and 0 < plan.hours_allowed < speeds.seconds(plan.work) / 3600:
        yield Note(
            f"This is more than the time limit, of which {plan.hours_allowed:.1f} hours are left. So play "
            "will shorten a round, or play fewer. To choose for yourself, lower --limit or --budget.",
            "warning",
        )


def rehearsal_blocks(rehearsal: Rehearsal) -> Iterator[Block]:
    style, mass = rehearsal.style, rehearsal.letter_mass
    yield Note(f"Every stage has run, on {counted(rehearsal.stories, 'story')}. No submission was written.")
    if style and mass is not None:
        spellings = ", ".join(map(repr, style.spellings))
        after = f" after {style.answer_prefix!r}" if style.answer_prefix else ""
        yield Note(f"Letters spelled {spellings}{after} held {mass:.0%} of the target's next token.")
        if warning := low_mass_warning(mass):
            yield Note(warning, "warning")
    yield Note("At these speeds, the whole job takes the following. Larger batches will be quicker.")


def training_blocks(report: DataReport, unit: str = "story") -> Iterator[Block]:
    sources = ", ".join(f"{count:,} {source}" for source, count in report.examples.items())
    yield Note(
        f"{counted(report.rows, 'row')} and {report.tokens:,} tokens from "
        f"{counted(report.stories, unit)}. Questions: {sources}."
    )
    if report.shares:
        shares = ", ".join(f"{share:.1%} {source}" for source, share in report.shares.items())
        rows = (
            "Shared rows, which read a story once for many questions"
            if report.has_shared_rows
            else "Stock rows"
        )
        yield Note(f"{rows}. Shares of the loss: {shares}.")
    if report.askable:
        share = report.asked / report.askable
        asked = f"It asks {report.asked:,} of its stories' {report.askable:,} published-style questions"
        if share < _LEAST_ASKED:
            yield Note(f"{asked}, only {share:.1%}. Plain SFT would ask them all.", "warning")
        else:
            yield Note(f"{asked}.")
    if report.too_long:
        heading = (
            f"Left out {counted(len(report.too_long), 'question')} too long for the cutoff, {report.cutoff}:"
        )
        longest = sorted(report.too_long, key=lambda each: -each.tokens)[:_LONG_SHOWN]
        lines = (
            f"  {each.story} {each.question} ({each.source}): {each.tokens:,} tokens" for each in longest
        )
        yield Note("\n".join((heading, *lines)), "warning")
