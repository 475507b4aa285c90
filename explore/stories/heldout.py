"""Keeps valid and test stories out of search and training."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from explore.core.errors import DataError, ExploreError
from explore.stories import corpus
from explore.stories.columns import ColumnNames
from explore.stories.story import Story

log = logging.getLogger(__name__)

_SPLITS = ("valid", "test")
# From workspace/train/trial7/story.json up to the workspace.
_LEVELS = 3


def folders_beside(stories: Path) -> list[Path]:
    """The valid and test folders of the workspace that `stories` is, or lies in."""
    path = stories.resolve()
    roots = [path, *(each.parent for each in [path, *path.parents][:_LEVELS] if each.name in corpus.SPLITS)]
    folders = (root / split for root in roots for split in _SPLITS)
    return [folder for folder in folders if corpus.holds_trials(folder)]


class HeldOut:
    def __init__(self, folders: Iterable[Path], columns: ColumnNames | None = None) -> None:
        self._by_id: dict[str, str] = {}
        self._by_scenario: dict[str, str] = {}
        for folder in folders:
            for trial in corpus.find_trials(folder, _SPLITS, columns):
                name = self._by_id[trial.id] = f"{trial.id} of {folder}"
                try:
                    scenarios = corpus.load_story(trial).scenarios
                except DataError as error:
                    log.warning("A held-out story can be recognised only by its id: %s", error)
                else:
                    self._by_scenario |= {scenario.words(): name for scenario in scenarios}

    def refuse(self, stories: Iterable[Story]) -> None:
        found = [problem for story in stories if (problem := self._problem(story))]
        if found:
            more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
            raise ExploreError(
                f"{found[0]}{more}. Valid and test stories may never be searched or trained on. "
                "Remove it from the training stories, and search again into a new run."
            )

    def _problem(self, story: Story) -> str | None:
        """Half the scenarios are enough, so that a lightly edited copy is found too."""
        shared = Counter(filter(None, (self._by_scenario.get(each.words()) for each in story.scenarios)))
        for name, count in shared.most_common(1):
            if 2 * count >= len(story.scenarios):
                return f"The training story {story.id} has the text of the held-out story {name}"
        if story.id in self._by_id:
            return f"The training story {story.id} has the id of the held-out story {self._by_id[story.id]}"
        return None
