"""What retelling did: how many steps passed the checks, and the target's accuracy before and after."""

from collections.abc import Iterator

from explore.core.stats import ClusteredMean
from explore.reports.blocks import (
    ACCURACY,
    CHANCE,
    COUNT,
    P_CORRECT,
    Block,
    Column,
    Grid,
    Note,
    counted,
    percent,
    points,
)
from explore.reports.summary import Figures
from explore.runs.run import Run


def prose_blocks(run: Run) -> Iterator[Block]:
    plain, retold, steps, change = Figures(), Figures(), ClusteredMean(), ClusteredMean()
    for prose in run.prose.values():
        steps.add(prose.story, sum(prose.retold), len(prose.retold))
        # Earlier releases measured the plain text on the replies that chose it, and kept no unsearched items.
        if (result := run.results[prose.story]).unsearched:
            plain.add(prose.story, result.kept)
            for old, new in zip(result.kept, prose.items, strict=True):
                change.add(prose.story, new.accuracy - old.accuracy)
        if result.unsearched or any(prose.retold):
            retold.add(prose.story, prose.items)
    if not steps:
        return
    share = steps.share()
    moved = (
        f"Accuracy moved by {points(change.difference())} points."
        if change
        else "This run has no fair figure of the plain text to compare with. Search again for one."
    )
    yield Note(
        f"In {counted(share.stories, 'story')}, {percent(share)} of {counted(share.count, 'step')} were "
        f"retold. The others failed a check and keep their plain sentence. {moved}",
        "plain" if share.mean else "warning",
    )
    grid = Grid("prose", (Column("text", "Text"), COUNT, CHANCE, ACCURACY, P_CORRECT))
    for text, figures in (("plain", plain), ("prose", retold)):
        if figures.accuracy:
            grid.add(text, *figures.cells())
    if grid.rows:
        yield grid
