"""Makes the checks that a game meets only on its way, so that a dry run refuses what the game would."""

from pathlib import Path

from explore.core.progress import Progress
from explore.models.backends import is_served, model_name, open_model
from explore.rounds.play import PlayJob, check_programs
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import STAGE, PlayRun, is_plain
from explore.rounds.round import RoundContext
from explore.rounds.serving import ModelServers
from explore.rounds.vllm_servers import ROLES, check_startable, manages, plan_servers, section
from explore.runner.stage import check_executor
from explore.settings.schema import Settings
from explore.train.base_model import base_name, load_base


async def check_the_way(job: PlayJob, settings: Settings, inputs: PlayInputs) -> None:
    """It writes nothing, and asks a server of the user's only for its model's name."""
    game = PlayRun(job.run)
    await check_programs(settings, game)
    base, left = load_base(base_name(settings)), [name for name in game.names_left(settings.play) if name]
    if job.run.begun_with(STAGE):
        job.run.refuse_other_model(STAGE, base.identity())
    check_executor(settings)
    will_judge = any(not (is_plain(name) or game.folder(name).status("judge").finished) for name in left)
    for role in (role for role in ROLES if role == "target" or (will_judge and settings.has_judge)):
        if manages(settings, role):
            for server in plan_servers(settings, role, base.name, role, ()):
                check_startable(server, settings)
        elif is_served((model := section(settings, role)).model):
            await model_name(model)
        else:
            open_model(model)  # This imports the backend. Nothing is loaded until it is entered.
    if left and game.folder(left[0]).exists():
        servers = ModelServers(settings, Path())
        context = RoundContext(game, job.workspace, base.name, settings, inputs, servers, Progress())
        await context.check_resumable(left[0], job.afresh)
