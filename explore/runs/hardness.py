"""Which of a run's stories a hardness figure may count."""

from functools import cached_property
from typing import Literal

from explore.models.provenance import trained_stories
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.settings.schema import ModelSettings

Exclusion = Literal["trained_on", "unconfirmed"]


class Exclusions:
    """Leaves out stories that the target was trained on, and items scored by the replies that chose them."""

    def __init__(self, run: Run) -> None:
        self._search, self._is_of_worlds = run.search_stage(), run.is_of_worlds()

    def of(self, result: StoryResult) -> Exclusion | None:
        if result.trained_on:
            return "trained_on"
        if result.unsearched or not result.kept:
            return None
        # A stored search with no baseline marked no story, and under cloze confirmed on the same prompts.
        if result.story.text_hash() in self._trained:
            return "trained_on"
        is_cloze = self._search.fixed["target.scoring"] == "cloze"
        return "unconfirmed" if is_cloze or self._is_of_worlds else None

    @cached_property
    def _trained(self) -> frozenset[str]:
        return trained_stories(ModelSettings.model_validate(self._search.settings["target"]))
