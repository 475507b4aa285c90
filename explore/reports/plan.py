"""The plan for a game."""

from collections.abc import Iterator, Sequence

from explore.models.protocol import low_mass_warning
from explore.reports.blocks import Block, Column, Grid, Note
from explore.reports.formatting import counted
from explore.rounds.estimate import Work
from explore.rounds.plan import Plan
from explore.rounds.rehearsal import Rehearsal

_COUNTS = (Column("prompts", "Prompts", "count"), Column("tokens", "Tokens", "count"))


def plan_blocks(plan: Plan) -> Iterator[Block]:
    yield from map(Note, plan.notes)
    if not plan.work:
        yield Note("Nothing is left to do.")
        return
    speeds, hours = plan.speeds, [Column("hours", "Hours", "number")]
    grid = Grid("plan", (Column("step", "Step"), *_COUNTS, *(hours if speeds else [])))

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
