"""Several models on one run's items."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from explore.audit.comparison import Compared
from explore.audit.items import AuditItem, by_type
from explore.core.stats import ClusteredMean, Estimate
from explore.reports.audit import carried_text
from explore.reports.blocks import ACCURACY, CHANCE, COUNT, TYPE, Block, Column, Grid, Note
from explore.reports.summary import ALL

_MODEL = Column("model", "Model")


def model_blocks(models: Sequence[Compared]) -> Iterator[Block]:
    yield Note(
        "On the kept items. Differences are paired, with intervals by story. The items were chosen against "
        "the target, so they are no fair test of it against the others.",
        "quiet",
    )
    yield _by_type(models)
    carry_overs = [each.carry_over for each in models if each.carry_over]
    if carry_overs:
        shares = (Column("unsearched", "Unsearched (95%)", "share"), Column("kept", "Kept (95%)", "share"))
        grid = Grid("carried", (_MODEL, *shares, Column("change", "Points (95%)", "points")))
        for gap in (carry_overs[0].target, *(each.second for each in carry_overs)):
            grid.add(gap.model, gap.unsearched, gap.hard, gap.change)
        easy, hard = carry_overs[0].chances
        chances = f"Chance is {easy:.1%} on the unsearched items, and {hard:.1%} on the kept ones."
        yield Note(f"{chances} The points allow for that.", "quiet")
        yield grid
        yield from (Note(carried_text(each)) for each in carry_overs)
    else:
        yield Note(
            "This run scored no unsearched items, so it cannot show what carries over. A new search can."
        )


def _by_type(models: Sequence[Compared]) -> Grid:
    """Each is set against the target, and the later ones against the first of the others too."""
    bases = models[: min(2, len(models) - 1)]
    leads = (
        Column(key, f"Less {each.name}", "points")
        for key, each in zip(("less_target", "less_first"), bases, strict=False)
    )
    grid, items = Grid("models", (TYPE, _MODEL, COUNT, CHANCE, ACCURACY, *leads)), list(models[0].marks)
    for kind, group in ({ALL: items} | by_type(items)).items():
        chance = fmean(1 / len(each.options) for each in group)
        for at, model in enumerate(models):
            accuracy = ClusteredMean((each.story, model.marks[each]) for each in group).share()
            differences = (
                _lead(model, base, group) if at > place else None for place, base in enumerate(bases)
            )
            grid.add(kind, model.name, len(group), chance, accuracy, *differences, strong=kind == ALL)
    return grid


def _lead(model: Compared, base: Compared, items: Sequence[AuditItem]) -> Estimate:
    return ClusteredMean((each.story, model.marks[each] - base.marks[each]) for each in items).difference()
