"""`explore serve` and `explore doctor`."""

import asyncio
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from explore.cli import options

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


class Which(StrEnum):
    target = "target"
    judge = "judge"


def serve(
    which: Annotated[Which, Argument(metavar="target|judge", help="Whose servers to start.")],
    model: Annotated[
        str | None,
        Option(
            "--model", metavar="MODEL", help="The hub name or folder to serve.", show_default="its weights"
        ),
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The name to serve it under.")] = None,
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    logs: Annotated[Path, Option(metavar="DIR", help="Where the servers' logs go.")] = Path("runs/servers"),
    dry_run: Annotated[bool, Option("--dry-run", help="Print the commands and start nothing.")] = False,
    config: options.Config = None,
) -> None:
    """Run vLLM at each of the role's URLs in the config, until Ctrl-C."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import load_settings
    from explore.core.errors import ExploreError
    from explore.models.identity import name_to_serve
    from explore.rounds import vllm_servers
    from explore.system.processes import visible_gpus

    role: vllm_servers.Role = "target" if which == Which.target else "judge"
    settings = vllm_servers.with_address(
        load_settings(config, {f"{role}.weights": model, "serve.host": host}), role
    )
    weights = vllm_servers.weights_of(settings, role)
    served_name = name or vllm_servers.section(settings, role).served_name or name_to_serve(weights, weights)
    if (wanted := name_to_serve(weights, served_name)) != served_name:
        raise ExploreError(f"{weights} replaced an earlier fine-tune, so serve it with --name {wanted}.")
    gpus = visible_gpus()
    if dry_run and not gpus and len(assumed := vllm_servers.assumed_gpus(settings)) > 1:
        gpus = assumed
        console.note(f"No GPU is visible here, so {len(gpus)} are assumed.")
    servers = vllm_servers.plan_servers(settings, role, weights, served_name, gpus)
    if dry_run:
        console.say("\n".join(server.shell_line() for server in servers))
        try:
            vllm_servers.vllm_executable(settings)
            for server in servers:
                vllm_servers.check_startable(server, settings)
        except ExploreError as error:  # The lines may be wanted for another machine.
            console.note(f"Here the command itself would stop: {error}", "yellow")
        return

    async def keep_serving(_: object) -> None:
        async with vllm_servers.serving(servers, settings, logs) as running:
            await running.healthy(settings.serve.start_seconds)
            console.say(f"Ready: {','.join(server.url for server in servers)}")
            while True:
                running.raise_if_dead()
                await asyncio.sleep(1)

    run_stage(keep_serving, "Stopped the servers.")


def doctor(
    workspace: Annotated[
        str | None,
        Argument(
            metavar="[WORKSPACE]",
            help="What `play` would be given, or a server's URL to check only that.",
            show_default="the bundled stories",
        ),
    ] = None,
    rounds: options.Rounds = None,
    run: options.RunDir = None,
    target: options.Target = None,
    judge: options.JudgeName = None,
    manage: options.Manage = None,
    control: options.Control = False,
    worlds: options.WithWorlds = False,
    plain_sft: options.PlainSft = None,
    transfer: options.Transfer = None,
    forgetting: options.Forgetting = None,
    columns: options.Columns = None,
    prune: options.Prune = False,
    config: options.Config = None,
    limit: options.RoundLimit = None,
) -> None:
    """Check the data, GPUs, disk, programs, servers and template that `play` would use.

    Given a URL, say what that server supports.
    """
    from explore.cli import console
    from explore.cli.running import open_game, run_stage
    from explore.config.loading import load_settings
    from explore.core.secrets import without_logins
    from explore.models.backends import is_served
    from explore.reports.blocks import literal
    from explore.rounds.doctor import examine, examine_server
    from explore.stories.columns import parse_column_names

    flags: dict[str, object] = {
        "target.model": target,
        "judge.model": judge,
        "serve.manage": manage,
        "limit": limit,
    }
    flags |= {"play.control": control or None, "play.forgetting": forgetting, "play.rounds": rounds}
    flags |= {"play.plain_sft": plain_sft, "play.transfer": transfer, "columns": parse_column_names(columns)}
    flags |= {"play.prune": prune or None, "play.worlds": worlds or None}
    if is_served(workspace):
        checks = examine_server(load_settings(config, {"target.model": workspace}).target)
    else:
        checks = examine(*open_game(Path(workspace) if workspace else None, run, config, flags))

    async def print_checks(_: object) -> bool:
        failed = False
        async for check in checks:
            line = literal(f"{check.level:<8}", _STYLES[check.level]) + literal(
                f"{check.name}: {without_logins(check.detail)}"
            )
            console.out.print(line, soft_wrap=True)
            failed |= check.level == "failed"
        return failed

    if run_stage(print_checks, "Stopped."):
        raise Exit(1)
