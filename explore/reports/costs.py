"""What a run, a stage or a game takes, or would take, in prompts, tokens and time, and what it trains on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

from explore.generation.stage import CAUSES, Written
from explore.models.chat import THOUGHT_TOKENS
from explore.prompts.render import CHARACTERS_IN_A_TOKEN
from explore.reports.blocks import Block, Column, Grid, Note, counted
from explore.rounds.plan import Plan
from explore.rounds.record import STAGE, PlayRun, game_in
from explore.rounds.rehearsal import Rehearsal
from explore.runner.cost import Cost
from explore.runs.reply_cache import usage_in
from explore.runs.run import AUDIT, PROSE, WORLDS, WRITING, Run
from explore.runs.training import DataReport

StageCost = tuple[str, int, int, float | None]

_LONG_SHOWN = 5
_LEAST_ASKED = 0.95


def present_costs(run: Run) -> Iterator[Block]:
    costs = list(_list_game_costs(game) if (game := game_in(run)) else _list_costs(run, None))
    prompts, tokens = sum(cost[1] for cost in costs), sum(cost[2] for cost in costs)
    total = ("all", prompts, tokens, sum(cost[3] or 0 for cost in costs))
    yield Grid("costs", ("stage", "prompts", "tokens", "seconds"), (*costs, total), "all")
    yield Note.quiet(
        "A prompt counts once, however often it was replayed. For training, prompts are the rows of one "
        "epoch. Times leave out the final answers, and any start that is still running or was killed."
    )


def present_dry_run(costs: Mapping[str, Cost], assumed: str, token_limit: int | None) -> Iterator[Block]:
    sent, fresh = Column("sent", "count", "Tokens sent"), Column("fresh", "count", "Not cached")
    rows = ((step, *map(round, astuple(cost))) for step, cost in costs.items())
    yield Grid("cost", ("step", "prompts", sent, fresh, Column("written", "count")), rows)
    yield Note(
        f"No prompt was sent, and nothing was written. This assumes {assumed}, and {CHARACTERS_IN_A_TOKEN} "
        "characters a token. A hosted API charges for the tokens sent and written, and often less for those "
        f"that it has cached. A reasoning model may write up to {THOUGHT_TOKENS:,} more for every prompt."
    )
    if token_limit and sum(cost.sent + cost.written for cost in costs.values()) > token_limit:
        yield Note.warning(f"On a server, --token-limit {token_limit} would stop it before the end.")


def present_writing(out: Run, written: Written) -> Iterator[Block]:
    prompts, tokens = usage_in(out.path / WRITING)
    yield Note(
        f"{out.path} has {counted(written.passed, 'model-written story')}, from "
        f"{counted(written.drafts, 'draft')}. They took {prompts:,} prompts and {tokens:,} tokens, which is "
        f"{tokens // written.passed:,} tokens a story."
    )
    faults = [fault for fault in CAUSES if written.dropped[fault] or written.repaired[fault]]
    if faults:
        columns = (
            Column("dropped", "count", "Drafts dropped"),
            Column("repaired", "count", "Scenarios redone"),
        )
        rows = ((CAUSES[fault], written.dropped[fault], written.repaired[fault]) for fault in faults)
        yield Grid("faults", ("cause", *columns), rows)


def present_plan(plan: Plan) -> Iterator[Block]:
    yield from map(Note, plan.notes)
    if not plan.work:
        yield Note("Nothing is left to do.")
        return
    if plan.edits:
        lines = (
            f"- {edit['key']}: {_word_value(edit['from'])} becomes {_word_value(edit['to'])}"
            for edit in plan.edits
        )
        yield Note("\n".join(("The next training changes these in the task's YAML:", *lines)))
    speeds = plan.speeds
    grid = Grid("plan", ("step", "prompts", "tokens", *([Column("hours", "number")] if speeds else [])))
    for name, steps in (*((work.name, [work]) for work in plan.work), ("all", plan.work)):
        counts = sum(work.prompts for work in steps), sum(work.tokens for work in steps)
        hours = [f"{speeds.seconds(steps) / 3600:.2f}"] if speeds else []
        grid.add(name, *counts, *hours, strong=name == "all")
    yield grid
    disk = f"More disk for models and checkpoints: {plan.disk_bytes / 2**30:,.1f} GiB. The estimate assumes:"
    yield Note("\n".join((disk, *(f"- {line}" for line in (*plan.assumptions, speeds) if line))))
    if speeds is None:
        yield Note("No speed is known for this model on this machine. To get the hours, pass --rehearse.")
    elif plan.overruns:
        yield Note.warning(
            f"This is more than the time limit, of which {plan.hours_allowed:.1f} hours are left. So play "
            "will shorten a round, or play fewer. To choose for yourself, lower --limit or --budget."
        )


def present_rehearsal(rehearsal: Rehearsal) -> Iterator[Block]:
    style, mass = rehearsal.style, rehearsal.letter_mass
    yield Note(f"Every stage has run, on {counted(rehearsal.stories, 'story')}. No submission was written.")
    if style and mass is not None:
        spellings = ", ".join(map(repr, style.spellings))
        after = f" after {style.answer_prefix!r}" if style.answer_prefix else ""
        yield Note(f"Letters spelled {spellings}{after} held {mass:.0%} of the target's next token.")
    yield Note("At these speeds, the whole job takes the following. Larger batches will be quicker.")


def present_verdict(obstacles: Sequence[str]) -> Iterator[Block]:
    if obstacles:
        yield Note.warning("\n".join(("Change these before the job:", *(f"- {line}" for line in obstacles))))
    else:
        yield Note("Go. The rehearsal found nothing to change.")


def present_training(report: DataReport, unit: str = "story") -> Iterator[Block]:
    sources = ", ".join(f"{count:,} {source}" for source, count in report.examples.items())
    yield Note(
        f"{counted(report.rows, 'row')} and {report.tokens:,} tokens from "
        f"{counted(report.stories, unit)}. Questions: {sources}."
    )
    if report.written_stories:
        yield Note(f"That includes {counted(report.written_stories, 'model-written story')}.")
    if report.epochs > 1:
        yield Note(f"That is one epoch. The data has {report.epochs} in turn, each with fresh option orders.")
    if report.shares:
        shares = ", ".join(f"{share:.1%} {source}" for source, share in report.shares.items())
        shared = "Shared rows, which read a story once for many questions"
        yield Note(f"{shared if report.has_shared_rows else 'Stock rows'}. Shares of the loss: {shares}.")
    if report.askable:
        share = report.asked / report.askable
        asked = f"It asks {report.asked:,} of its stories' {report.askable:,} published-style questions"
        if share < _LEAST_ASKED:
            yield Note.warning(f"{asked}, only {share:.1%}. Plain SFT would ask them all.")
        else:
            yield Note(f"{asked}.")
    if too_long := sorted(report.too_long, key=lambda row: -row.tokens):
        heading = f"Left out {counted(len(too_long), 'question')} too long for the cutoff, {report.cutoff}:"
        lines = [f"  {row.story} {row.question} ({row.source}): {row.tokens:,} tokens" for row in too_long]
        yield Note.warning("\n".join((heading, *lines[:_LONG_SHOWN])))


def _word_value(value: object) -> str:
    return "(not set)" if value is None else json.dumps(value, default=str, ensure_ascii=False)


def _list_game_costs(game: PlayRun) -> Iterator[StageCost]:
    for written in filter(Run.exists, (game.written(arm.round) for arm in game.begun("round"))):
        yield written.path.name, *usage_in(written.path / WRITING), written.status(WRITING).seconds
    for folder in filter(Run.exists, map(game.folder, game.begun())):
        validating = game.run.status(f"{STAGE}/{folder.path.name}").seconds
        for stage, prompts, tokens, seconds in _list_costs(folder, validating):
            yield f"{folder.path.name} {stage}", prompts, tokens, seconds


def _list_costs(run: Run, answering: float | None) -> Iterator[StageCost]:
    for stage in ("search", f"{WORLDS}/search", "judge", PROSE):
        if (usage := usage_in(run.path / stage))[0]:
            yield stage, *usage, run.status(stage).seconds or None
    if run.training.report.exists():
        data = run.training.read_report()
        yield "train", data.rows, data.tokens, run.status("train").seconds or None
    for stage, seconds in (("infer", answering), (AUDIT, None)):
        if (usage := usage_in(run.path / stage))[0]:
            yield stage, *usage, seconds or None
