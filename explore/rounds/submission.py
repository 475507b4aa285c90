"""The end of a game: the best round answers the test set with each workflow."""

import logging
from functools import partial
from typing import get_args

from explore.files import replacing
from explore.infer.scoring import Accuracy
from explore.rounds.record import STAGE, Game, Outcome
from explore.rounds.round import Table
from explore.settings import PlainWorkflow

log = logging.getLogger(__name__)


async def submit(table: Table, stopped: str) -> None:
    """Each workflow's file is written as soon as it can be, and `test.json` is always the best so far."""
    game, best = table.game, table.game.best()
    log.info("%s The best is round %d.", stopped, best)
    await table.hosts.stop("judge")
    _move_outdated(game, best)
    scores: dict[str, Accuracy] = {}
    for workflow in sorted(set(table.settings.play.workflows), key=get_args(PlainWorkflow).index):
        log.info("Answering valid and test with the workflow '%s'.", workflow)
        scores[workflow] = await table.hosts.restarting(partial(_answer, table, best, workflow))
        leader = max(scores, key=lambda name: scores[name].accuracy.mean)
        with replacing(game.run.path / "test.json") as file:
            file.write((game.run.path / f"test-{leader}.json").read_bytes())
        game.save_outcome(Outcome(len(game.rounds()) - 1, best, leader, scores, stopped))


async def _answer(table: Table, best: int, workflow: PlainWorkflow) -> Accuracy:
    valid = await table.score_valid(best, workflow)
    await table.answer(best, "test", workflow, table.game.run.path / f"test-{workflow}.json")
    return valid


def _move_outdated(game: Game, best: int) -> None:
    """Another round's answers must not be handed in beside this one's."""
    before = game.last_outcome()
    if before and before.best_round != best:
        for workflow in get_args(PlainWorkflow):
            if (file := game.run.path / f"test-{workflow}.json").exists():
                file.replace(game.run.path / STAGE / f"round{before.best_round}-{file.name}")
