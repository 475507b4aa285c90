"""Prompts, tokens and time, stage by stage."""

from collections.abc import Iterator
from itertools import count, takewhile

from explore.reports.blocks import Block, Column, Grid, Note
from explore.rounds.record import CONTROL, STAGE, PlayRun, game_in, plain_name
from explore.runs.reply_cache import usage_in
from explore.runs.run import AUDIT, PROSE, WORLDS, Run
from explore.runs.training import DataReport, TrainingFiles
from explore.system.files import read_record

_COLUMNS = (
    Column("stage", "Stage"),
    Column("prompts", "Prompts", "count"),
    Column("tokens", "Tokens", "count"),
    Column("seconds", "Time", "seconds"),
)

Cost = tuple[str, int, int, float | None]


def cost_blocks(run: Run) -> Iterator[Block]:
    costs = list(_game_costs(game) if (game := game_in(run)) else _costs(run, None))
    grid = Grid("costs", _COLUMNS)
    for cost in costs:
        grid.add(*cost)
    prompts, tokens = sum(cost[1] for cost in costs), sum(cost[2] for cost in costs)
    grid.add("all", prompts, tokens, sum(cost[3] or 0 for cost in costs), strong=True)
    yield grid
    yield Note(
        "A prompt counts once, however often it was replayed. For training, prompts are the rows of one "
        "epoch. Times leave out the final answers, and any start that is still running or was killed.",
        "quiet",
    )


def _game_costs(game: PlayRun) -> Iterator[Cost]:
    rounds, plain = map(game.folder, count()), map(game.folder, map(plain_name, count(1)))
    for folder in (*takewhile(Run.exists, rounds), *takewhile(Run.exists, plain), game.folder(CONTROL)):
        validating = game.run.status(f"{STAGE}/{folder.path.name}").seconds
        for stage, prompts, tokens, seconds in _costs(folder, validating):
            yield f"{folder.path.name} {stage}", prompts, tokens, seconds


def _costs(run: Run, answering: float | None) -> Iterator[Cost]:
    for stage in ("search", f"{WORLDS}/search", "judge", PROSE):
        if (usage := usage_in(run.path / stage))[0]:
            yield stage, *usage, run.status(stage).seconds or None
    if (file := TrainingFiles(run).report).exists():
        data = read_record(file, DataReport)
        yield "train", data.rows, data.tokens, run.status("train").seconds or None
    for stage, seconds in (("infer", answering), (AUDIT, None)):
        if (usage := usage_in(run.path / stage))[0]:
            yield stage, *usage, seconds or None
