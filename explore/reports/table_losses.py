"""Names the questions of a table that were left out, resized, or given no new distractor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from explore.questions.choices import FEWEST_OPTIONS
from explore.reports.formatting import counted
from explore.runs.records import Item, StoryResult
from explore.settings.schema import SearchSettings
from explore.stories.lettering import depends_on_others
from explore.stories.story import GivenQuestion

_IDS_SHOWN = 3
_REJECTED = "Rejected by the judge or a reviewer"


@dataclass
class TableLosses:
    """Questions by what befell them."""

    found: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, result: StoryResult, standing: Sequence[Item], settings: SearchSettings) -> None:
        """`standing` are the kept items after any judge and reviewer."""
        if not result.story.given:
            return
        items = {item.id: item for item in standing}
        rejected = {item.id for item in result.kept} - items.keys()
        for each in result.story.given.questions:
            if loss := _REJECTED if each.id in rejected else _loss(each, items.get(each.id), settings):
                self.found[loss].append(f"{result.story.id} {each.id}")

    def warnings(self) -> list[str]:
        return [
            f"{loss}: {counted(len(ids), 'question')} "
            f"({', '.join(ids[:_IDS_SHOWN])}{', ...' if ids[_IDS_SHOWN:] else ''})."
            for loss, ids in self.found.items()
        ]


def _loss(question: GivenQuestion, item: Item | None, settings: SearchSettings) -> str | None:
    options = {question.answer, *question.distractors}
    if item is None:
        if depends_on_others(list(options), question.text):
            return "Left out, for an option such as 'None of the above' or a question that letters them"
        if len(options) < FEWEST_OPTIONS:
            return "Left out, with two options and no third to add under search.options"
        return (
            f"Not kept, as a judge or a reviewer ruled against the key, or --keep is {settings.kept} a story"
        )
    if len(item.options) != len(options):
        return "With another number of options than in the table, and so another chance"
    return "With no new distractor" if set(item.texts) == options else None
