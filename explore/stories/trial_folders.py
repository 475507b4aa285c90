"""Names the folders in which stories are written, so that each is read back as one trial."""

from collections.abc import Iterable

from explore.stories import corpus
from explore.system.file_names import folder_names

# A folder that holds one of these is read as something else than a folder of trials.
_RESERVED = (*corpus.SPLITS, corpus.STORY_FILE, corpus.ANSWERS_FILE, "DynToM.json")


def trial_folders(story_ids: Iterable[str], *taken: str) -> dict[str, str]:
    """By id. `taken` are the names of other files in the same place."""
    return folder_names(list(story_ids), (*_RESERVED, *taken))
