"""Names the questions of a table that a search left out, resized, or gave no new distractor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from explore.questions.choices import FEWEST_OPTIONS
from explore.reports.formatting import counted
from explore.runs.records import Item
from explore.settings.schema import SearchSettings
from explore.stories.lettering import depends_on_others
from explore.stories.story import GivenQuestion, GivenSet

_IDS_SHOWN = 3


@dataclass
class TableLosses:
    """Questions by what befell them."""

    found: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, story: str, given: GivenSet, kept: Sequence[Item], settings: SearchSettings) -> None:
        items = {item.id: item for item in kept}
        for question in given.questions:
            if loss := _loss(question, items.get(question.id), settings):
                self.found[loss].append(f"{story} {question.id}")

    def warnings(self) -> list[str]:
        return [
            f"{loss}: {counted(len(ids), 'question')} "
            f"({', '.join(ids[:_IDS_SHOWN])}{', ...' if ids[_IDS_SHOWN:] else ''})."
            for loss, ids in self.found.items()
        ]


def _loss(question: GivenQuestion, item: Item | None, settings: SearchSettings) -> str | None:
    options = {question.answer, *question.distractors}
    if item is None:
        if depends_on_others(list(options)):
            return "Left out, for an option such as 'None of the above'"
        if len(options) < FEWEST_OPTIONS:
            return "Left out, with two options and no third to add under search.options"
        return f"Not kept, as a judge ruled against the key, or --keep is {settings.kept} a story"
    if len(item.options) != len(options):
        return "With another number of options than in the table, and so another chance"
    return "With no new distractor" if set(item.texts) == options else None
