"""Gives a game's best-of-n its verifier: the untouched model, tuned on the best round's own traces."""

import logging
from functools import partial

from explore.infer.stage import VerifierOpener
from explore.models.backends import settled
from explore.models.provenance import name_to_serve
from explore.rounds.record import Name
from explore.rounds.round import RoundContext
from explore.rounds.serving import Weights
from explore.runs.run import Run
from explore.runs.training import TrainingFiles
from explore.settings.schema import STYLE, VerifierSettings, changed
from explore.verifier.stage import make_data
from explore.verifier.store import Store
from explore.verifier.training import train_verifier

log = logging.getLogger(__name__)

_OWN = ("system_prompt", "scoring", *STYLE)


async def verifier_for(context: RoundContext, best: Name) -> VerifierOpener | None:
    """One that the settings name is used as it is, and majority vote needs none."""
    settings = context.settings
    if settings.verifier.model:
        return partial(_named, settings.verifier)
    if not settings.tunes_verifier:
        return None
    store = Store(Run(context.game.folder(best).path / "verifier"))
    if not (folder := TrainingFiles(store.run).model).exists():
        await _tune(context, best, store)
    name = name_to_serve(str(folder), "verifier")
    return partial(_served, context, Weights(str(folder), name, first=context.weights(0).first))


async def _tune(context: RoundContext, best: Name, store: Store) -> None:
    log.info("Sampling traces of the training stories, to tune a verifier on.")
    target = await context.servers.target(context.weights(best))
    settings = context.settings.model_copy(update={"target": target})
    await make_data([context.workspace], store, settings, context.progress)
    await context.servers.stop()
    await train_verifier(
        store, changed(context.settings, "train", model=context.base), False, context.progress
    )


async def _named(verifier: VerifierSettings) -> VerifierSettings:
    return verifier.model_copy(update=dict(await settled(verifier, keep_scoring=True)))


async def _served(context: RoundContext, weights: Weights) -> VerifierSettings:
    """In the target's place, which has written its traces by now."""
    where = {name: value for name, value in await context.servers.target(weights) if name not in _OWN}
    return context.settings.verifier.model_copy(update=where)
