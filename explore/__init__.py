"""Search for the theory-of-mind questions that a language model finds hardest.

Only the names in `__all__` are public. Every module below this one may change.
"""

from typing import TYPE_CHECKING

from explore.core.errors import ExploreError

if TYPE_CHECKING:
    from explore.api import Results, answer_questions, judge_items, open_run, score_answers, search_stories

__version__ = "0.2.0"
__all__ = [
    "ExploreError",
    "Results",
    "__version__",
    "answer_questions",
    "judge_items",
    "open_run",
    "score_answers",
    "search_stories",
]


def __getattr__(name: str) -> object:
    # Loading these takes a second, which `explore --help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module 'explore' has no attribute '{name}'")
    from explore import api

    return getattr(api, name)
