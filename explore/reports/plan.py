"""The plan for a game."""

from collections.abc import Iterator

from explore.reports.blocks import Block, Column, Grid, Note
from explore.rounds.plan import Plan

_COUNTS = (Column("prompts", "Prompts", "count"), Column("tokens", "Tokens", "count"))


def plan_blocks(plan: Plan) -> Iterator[Block]:
    grid = Grid("plan", (Column("step", "Step"), *_COUNTS, Column("hours", "Hours", "number")))
    for work in plan.work:
        grid.add(work.name, work.prompts, work.tokens, f"{work.hours:.2f}")
    hours = sum(each.hours for each in plan.work)
    prompts, tokens = sum(each.prompts for each in plan.work), sum(each.tokens for each in plan.work)
    grid.add("all", prompts, tokens, f"{hours:.2f}", strong=True)
    yield grid
    disk = f"Disk for models and checkpoints: {plan.disk_bytes / 2**30:,.1f} GiB. The estimate assumes:"
    yield Note("\n".join((disk, *(f"- {line}" for line in plan.assumptions))))
    if plan.hours_allowed is not None and hours > plan.hours_allowed:
        yield Note(
            f"This is more than the time limit of {plan.hours_allowed:g} hours, so not every round would "
            "finish. Lower --limit or --budget.",
            "warning",
        )
