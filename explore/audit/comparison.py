"""Scores a run's items on other models, beside the target that they were found for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from explore.audit.items import sampled
from explore.audit.model_checks import AuditModel, Transfer, marks_by_item, transfer_to
from explore.audit.stage import Marks, subject_of
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.runs.run import Run
from explore.stories.story import Story


@dataclass(frozen=True)
class Compared:
    """`marks` are on the kept items. The target has no `transfer`."""

    name: str
    marks: Marks
    transfer: Transfer | None = None


async def compare_models(
    run: Run, models: Sequence[AuditModel], sample: int, seed: int, progress: Progress
) -> list[Compared]:
    """The target is first, with the marks that the search confirmed. `sample` is for each type."""
    subject, tables = subject_of(run), {story.id: story for story in run.table_stories()}
    hard, ordinary = (
        [(each, marks[each]) for each in sampled(list(marks), sample, seed)]
        for marks in (_by_own_groups(tables, each or {}) for each in (subject.marks, subject.ordinary))
    )
    if not hard:
        raise ExploreError(f"Every item of {run.path} has been corrected, so the target has no score on any.")
    found = [Compared("the target", dict(hard))]
    for number, model in enumerate(models, 1):
        name, right = await marks_by_item((*ordinary, *hard), model, progress)
        name = f"{name} ({number})" if any(each.name == name for each in found) else name
        transfer = transfer_to(name, right, ordinary, hard) if ordinary else None
        found.append(Compared(name, {each: float(right[each]) for each, _ in hard}, transfer))
    return found


def _by_own_groups(stories: Mapping[str, Story], marks: Marks) -> Marks:
    """A table's items all have one type, so their first group takes its place."""
    if not stories:
        return marks
    return {
        replace(each, type=stories[each.story].groups_of(each.id)[0]): mark for each, mark in marks.items()
    }
