"""A run keeps the search method that it began with. One that has none recorded has method 1."""

from explore.core.errors import ExploreError
from explore.runs.run import Run

METHOD_KEY = "method"


def method_of(run: Run) -> int:
    return int(run.search_stage().fixed.get(METHOD_KEY, 1))


def method_for(run: Run, current: int, wanted: int, difference: str) -> int:
    """A run of an earlier method can get no more stories, so it must have the `wanted` count."""
    searched = len(run.story_ids())
    if not searched or (method := method_of(run)) == current:
        return current
    if searched < wanted:
        raise ExploreError(
            f"Cannot resume {run.path}: it began with search method {method}, and this version has method "
            f"{current}, with {difference}. Its {searched} finished stories still work "
            "with report, export, judge and train. To search again, choose another --run, or in a game move "
            "this folder away. To finish it as it began, install the version that its run.json names."
        )
    return method
