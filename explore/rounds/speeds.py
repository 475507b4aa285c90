"""The speeds that a game has shown, and how much of a round fits in the time that is left."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from statistics import median_high

from explore.rounds.estimate import DIRECT, JUDGE, SEARCH, TRAIN, Estimator, Speeds
from explore.rounds.record import STAGE, PlayRun
from explore.runs.training import TrainingFiles
from explore.stories.json_fields import read_json

# Estimates of time are raised by this much.
MARGIN = 1.25
# A round with a smaller share of the stories is not worth its starts.
_LEAST_SHARE = 0.1


def shown_speeds(game: PlayRun, estimator: Estimator, before: Speeds, start_seconds: float) -> Speeds:
    """`before`, with each kind of work that the game has finished at its own speed.

    Work is counted as the estimator counts it, so that the errors of its assumptions cancel out.
    """
    rounds = game.rounds()
    # The usual validation, since one that was interrupted may seem too slow or too quick.
    valid_seconds = median_high(record.valid_seconds for record in rounds)
    speeds = replace(before, rates=before.rates | {DIRECT: estimator.valid_tokens / valid_seconds})
    if len(rounds) == 1:
        return speeds
    last = len(rounds) - 1
    folder, steps = game.folder(last), _step_seconds(game, last)
    seconds = {SEARCH: folder.status().seconds, JUDGE: folder.status("judge").seconds, TRAIN: steps}
    work = estimator.round(last, len(folder.story_ids()))
    rates = {each.kind: each.tokens / seconds[each.kind] for each in work if seconds.get(each.kind)}
    besides = folder.status("train").seconds - steps + 2 * start_seconds
    return Speeds(speeds.rates | rates, f"measured in round {last}", besides, is_measured=True)


def workflow_rates(game: PlayRun, estimator: Estimator) -> Iterator[tuple[str, float]]:
    """Of a game that has answered once with each."""
    for work in estimator.final():
        if work.kind != DIRECT:
            yield work.kind, work.tokens / game.run.status(f"{STAGE}/{work.kind}").seconds


def stories_that_fit(estimator: Estimator, speeds: Speeds, number: int, room: float) -> int:
    """For that round. The first is tried in any case, since a rehearsal's small batches make it seem slow."""
    sizes = range(max(1, round(_LEAST_SHARE * estimator.stories)), estimator.stories + 1)
    fitting = bisect_right(
        sizes, room / MARGIN, key=lambda n: speeds.seconds(estimator.with_plain(number, n))
    )
    if fitting:
        return sizes[fitting - 1]
    return sizes[0] if number == 1 else 0


def _step_seconds(game: PlayRun, number: int) -> float:
    """Training's time without loading and saving, where the trainer tells."""
    folder = game.folder(number)
    whole, results = folder.status("train").seconds, TrainingFiles(folder).output / "train_results.json"
    told = read_json(results).find("train_runtime") if results.exists() else None
    return min(whole, float(told.value)) if told else whole
