"""What retelling did: how many steps passed the checks, and the target's accuracy before and after."""

from collections.abc import Iterator

from explore.core.stats import ClusteredMean
from explore.reports.blocks import ACCURACY, CHANCE, COUNT, P_CORRECT, Block, Column, Grid, Note
from explore.reports.formatting import counted, percent, points
from explore.reports.summary import Figures
from explore.runs.run import PROSE, Run


def prose_blocks(run: Run) -> Iterator[Block]:
    plain, retold, steps, change = Figures(), Figures(), ClusteredMean(), ClusteredMean()
    for prose in filter(None, map(run.prose, run.story_ids(PROSE))):
        before = run.result(prose.story).kept
        plain.add(prose.story, before)
        retold.add(prose.story, prose.items)
        steps.add(prose.story, sum(prose.retold), len(prose.retold))
        for old, new in zip(before, prose.items, strict=True):
            change.add(prose.story, new.accuracy - old.accuracy)
    if not steps:
        return
    share = steps.share()
    yield Note(
        f"In {counted(share.stories, 'story')}, {percent(share)} of {counted(share.count, 'step')} were "
        "retold. The others failed a check and keep their plain sentence. Accuracy moved by "
        f"{points(change.difference())} points. Stories were chosen in their plain form, so some rise is "
        "to be expected from that alone.",
        "plain" if share.mean else "warning",
    )
    grid = Grid("prose", (Column("text", "Text"), COUNT, CHANCE, ACCURACY, P_CORRECT))
    grid.add("plain", *plain.cells())
    grid.add("prose", *retold.cells())
    yield grid
