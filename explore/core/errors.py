"""Errors that the user can act on. The command line prints them without a traceback."""

import logging

log = logging.getLogger(__name__)


class ExploreError(Exception):
    """Says what was wrong, where, and what to do next."""


class DataError(ExploreError):
    """A file of the user's is malformed."""

    def __init__(self, file: str, field: str, cause: str) -> None:
        super().__init__(file, field, cause)
        self.file, self.field, self.cause = file, field, cause

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.field, self.cause) if part)


class ModelError(ExploreError):
    """A model could not be reached, loaded or trusted."""


class PromptTooLongError(ModelError):
    """A prompt does not fit in the model's context."""


class WeightsChangedError(ModelError):
    """A server no longer answers as it did, so its latest replies may be another model's."""


class TokenLimitError(ExploreError):
    """The command has spent what it was allowed to."""

    def __init__(self, spent: int, limit: int) -> None:
        going_on = "All replies are saved; rerun the command to go on." if spent else "Raise --token-limit."
        super().__init__(
            f"Stopped after {spent:,} tokens, as the next prompt could pass {limit:,}. {going_on}"
        )


def skip(error: DataError, skipped: list[DataError]) -> None:
    log.warning("Skipped %s", error)
    skipped.append(error)
