"""The dry run of one stage."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple

from explore.models.thoughts import THOUGHT_TOKENS
from explore.prompts.render import CHARACTERS_IN_A_TOKEN
from explore.reports.blocks import Block, Column, Grid, Note
from explore.runner.cost import Cost

_COUNTS = {"prompts": "Prompts", "sent": "Tokens sent", "fresh": "Not cached", "written": "Written"}


def cost_blocks(costs: Mapping[str, Cost], assumed: str, token_limit: int | None) -> Iterator[Block]:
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
