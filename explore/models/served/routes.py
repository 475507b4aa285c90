"""Finds out what a server serves, and the fastest exact way to ask it."""

import logging

from explore.core.errors import ModelError
from explore.models.provenance import in_trained_style, name_to_serve
from explore.models.served.chat.backend import meet_by_chat
from explore.models.served.client import Connection, NotServedError
from explore.models.served.fingerprint import Server
from explore.models.served.listing import Listed, served_model
from explore.models.served.vllm.backend import meet_by_completions
from explore.models.served.vllm.logprobs import NoRouteError
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)


def check_scoring(settings: ModelSettings) -> None:
    if settings.scoring != "letter":
        raise ModelError("A server can only score letters. Set the scoring to letter, or load a model here.")


async def meet(connection: Connection, settings: ModelSettings) -> Server:
    listed = await served_model(connection, settings.served_name)
    if (wanted := name_to_serve(listed.root, listed.name)) != listed.name:
        raise NotServedError(
            f"{listed.root} was trained again, and {connection.root} may still hold its earlier weights. "
            f"Start it again under a name that ends in {wanted.removeprefix(listed.name)}."
        )
    return await _by_best_route(connection, listed, in_trained_style(settings, listed.root))


async def _by_best_route(connection: Connection, listed: Listed, settings: ModelSettings) -> Server:
    if settings.route == "completions" or (
        settings.route is None and settings.top_logprobs is None and not settings.thinks
    ):
        try:
            return await meet_by_completions(connection, listed, settings)
        except NoRouteError as error:
            if settings.route:
                raise
            log.debug("%s", error)
    return await meet_by_chat(connection, listed, settings)
