"""Draws the plan for a game."""

from rich.console import Group

from explore.reports.terminal import table_of
from explore.reports.text import literal
from explore.rounds.plan import Plan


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
