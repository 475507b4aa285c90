"""Scores a run's items on other models, beside the target that they were found for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from explore.audit.items import sampled
from explore.audit.model_checks import AuditModel, CarryOver, carry_over_to, marks_by_item
from explore.audit.stage import Marks, subject_of
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.runs.run import Run
from explore.stories.story import Story


@dataclass(frozen=True)
class Compared:
    """`marks` are on the kept items. The target has no `carry_over`."""

    name: str
    marks: Marks
    carry_over: CarryOver | None = None


async def compare_models(
    run: Run, models: Sequence[AuditModel], sample: int, seed: int, progress: Progress
) -> list[Compared]:
    """The target is first, with the marks that the search confirmed. `sample` is for each type.

    Stories that any of the models was trained on are left out for all of them.
    """
    subject = subject_of(run)
    results = run.results.values() if run.kind.has_own_questions else ()
    tables = {result.story.id: result.story for result in results}
    if not subject.marks:
        raise ExploreError(
            f"The target has no score that counts on any item of {run.path}. `explore report` says why."
        )
    counted = [*subject.marks, *(subject.unsearched or {})]
    for model in models:
        counted = await model.unseen(counted)
    stories = {item.story for item in counted}
    hard, unsearched = (
        [
            (item, marks[item])
            for item in sampled([item for item in marks if item.story in stories], sample, seed)
        ]
        for marks in (_by_own_groups(tables, each or {}) for each in (subject.marks, subject.unsearched))
    )
    found = [Compared("the target", dict(hard))]
    for number, model in enumerate(models, 1):
        name, right = await marks_by_item((*unsearched, *hard), model, progress)
        name = f"{name} ({number})" if any(each.name == name for each in found) else name
        carry_over = carry_over_to(name, right, unsearched, hard) if unsearched else None
        found.append(Compared(name, {each: float(right[each]) for each, _ in hard}, carry_over))
    return found


def _by_own_groups(stories: Mapping[str, Story], marks: Marks) -> Marks:
    """A table's items all have one type, so their first group takes its place."""
    if not stories:
        return marks
    return {
        replace(each, type=stories[each.story].groups_of(each.id)[0]): mark for each, mark in marks.items()
    }
