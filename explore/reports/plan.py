"""The plan for a game."""

from collections.abc import Iterator

from explore.models.protocol import low_mass_warning
from explore.reports.blocks import Block, Column, Grid, Note
from explore.reports.formatting import counted
from explore.rounds.plan import Plan
from explore.rounds.rehearsal import Rehearsal

_COUNTS = (Column("prompts", "Prompts", "count"), Column("tokens", "Tokens", "count"))


def plan_blocks(plan: Plan) -> Iterator[Block]:
    grid = Grid("plan", (Column("step", "Step"), *_COUNTS, Column("hours", "Hours", "number")))
    for work in plan.work:
        grid.add(work.name, work.prompts, work.tokens, f"{plan.speeds.seconds([work]) / 3600:.2f}")
    hours = plan.speeds.seconds(plan.work) / 3600
    prompts, tokens = sum(each.prompts for each in plan.work), sum(each.tokens for each in plan.work)
    grid.add("all", prompts, tokens, f"{hours:.2f}", strong=True)
    yield grid
    disk = f"Disk for models and checkpoints: {plan.disk_bytes / 2**30:,.1f} GiB. The estimate assumes:"
    yield Note("\n".join((disk, *(f"- {line}" for line in plan.assumptions))))
    if plan.hours_allowed is not None and hours > plan.hours_allowed:
        yield Note(
            f"This is more than the time limit, of which {max(0, plan.hours_allowed):.1f} hours are left. So "
            "play will shorten a round, or play fewer. To choose for yourself, lower --limit or --budget.",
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
