"""What retelling did: how many steps passed the checks, and the target's accuracy before and after."""

from collections.abc import Iterator

from explore.core.stats import ClusteredMean
from explore.reports.blocks import Block, Grid, Note, counted, percent, points
from explore.reports.summary import Figures
from explore.runs.run import Run


def prose_blocks(run: Run) -> Iterator[Block]:
    plain, retold, steps, change = Figures(), Figures(), ClusteredMean(), ClusteredMean()
    for prose in run.prose.values():
        steps.add(prose.story, sum(prose.retold), len(prose.retold))
        result = run.results[prose.story]
        if not result.is_unconfirmed:
            plain.add(prose.story, result.kept)
            for old, new in zip(result.kept, prose.items, strict=True):
                change.add(prose.story, new.accuracy - old.accuracy)
        if not result.is_unconfirmed or any(prose.retold):
            retold.add(prose.story, prose.items)
    if not steps:
        return
    share = steps.share()
    moved = "This run has no fair figure of the plain text to compare with. Search again for one."
    if change:
        moved = f"Accuracy moved by {points(change.difference())} points."
    yield Note(
        f"In {counted(share.stories, 'story')}, {percent(share)} of {counted(share.count, 'step')} were "
        f"retold. The others failed a check and keep their plain sentence. {moved}",
        "plain" if share.mean else "warning",
    )
    texts = {"plain": plain, "prose": retold}
    rows = ((text, *figures.cells()) for text, figures in texts.items() if figures.accuracy)
    yield from Grid("prose", ("text", "count", "chance", "accuracy", "p_correct"), rows).unless_empty()
