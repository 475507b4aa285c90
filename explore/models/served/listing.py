"""Finds which of a server's models is meant, and identifies its weights by their answers to fixed probes."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import Any

from explore.core.errors import ModelError
from explore.models.chat import Style
from explore.models.identity import PROBES, Identity, Route, read_provenance
from explore.models.served.client import PROBE_WORD, Connection, KeyRefusedError, NotServedError, RefusedError
from explore.prompts.render import Prompt

_NAMES_SHOWN = 30
_NOT_FOUND = (404, 405)

# How often the probes are asked of a server that drifts by more than this, or that seems to have changed.
_MOST_SAMPLES, _SLIGHT_DRIFT = 12, 0.03

# Gives the figures that tell a server's weights from others.
AnswerProbes = Callable[[Sequence[Prompt]], Awaitable[list[float]]]


@dataclass(frozen=True)
class Listed:
    """`root` is the hub name or folder that the model was loaded from."""

    name: str
    root: str | None = None
    owner: str | None = None


async def find_served_model(connection: Connection, wanted: str | None) -> Listed:
    """Where the server has several models, only the user chooses among them."""
    root, named = connection.root, connection.named
    if wanted and named and wanted.removesuffix(":latest") != named.removesuffix(":latest"):
        raise NotServedError(
            f"The URL names the model '{named}', and served_name '{wanted}'. Keep one of them."
        )
    wanted = wanted or named
    if (listed := await _list_models(connection, wanted)) is None:
        return Listed(str(wanted))
    if not listed:
        raise NotServedError(f"{root} has no model. Load one there first.")
    by_name = {model.name: model for model in listed}
    if wanted and (model := by_name.get(wanted) or by_name.get(f"{wanted}:latest")):
        return model
    # Names that share a root may still differ: some servers list an adapter under its base model's.
    if not wanted and len(by_name) == 1:
        return listed[0]
    if wanted and await _is_deployed(connection, wanted):
        return Listed(wanted)
    problem = f"has no model named '{wanted}'" if wanted else f"serves {len(by_name)} models"
    more = f" and {len(by_name) - _NAMES_SHOWN} more" if len(by_name) > _NAMES_SHOWN else ""
    raise NotServedError(
        f"{root} {problem}. End its URL with #NAME, or set served_name to one of: "
        f"{', '.join(list(by_name)[:_NAMES_SHOWN])}{more}."
    )


async def list_adapters(connection: Connection) -> list[str]:
    """llama.cpp applies adapters under the base model's name, and lists them apart."""
    adapters = await connection.probe(
        "/lora-adapters", None, lambda reply: [str(entry["path"]) for entry in reply if entry["scale"]]
    )
    return adapters or []


async def measure_identity(answer: AnswerProbes, listed: Listed, route: Route, style: Style) -> Identity:
    """Asks together and one at a time in turn, because the makeup of a batch is what makes a server drift."""
    samples = []
    for _ in range(_MOST_SAMPLES // 2):
        together = await answer(PROBES)
        singly = [value for probe in PROBES for value in await answer([probe])]
        samples += [_identify(listed, route, answers) for answers in (together, singly)]
        if len(samples) == 2 and (drift := samples[0].distance(samples[1])) <= _SLIGHT_DRIFT:
            return replace(samples[0], drift=drift, style=style)
    return replace(_average(samples), style=style)


async def still_matches(connection: Connection, answer: AnswerProbes, own: Identity, other: Identity) -> bool:
    """Load can make a server drift at any time. That averages out, and other weights' answers do not."""
    listed = await find_served_model(connection, own.name)
    samples = []
    for _ in range(_MOST_SAMPLES):
        samples.append(_identify(listed, own.route, await answer(PROBES)))
        if other.matches(replace(_average(samples), drift=own.drift)):
            return True
    return other.matches(_average(samples))


async def _list_models(connection: Connection, wanted: str | None) -> list[Listed] | None:
    """Returns None if the server gives no list and needs none, because the user named the model.

    Anthropic's list refuses the key that its chat takes, so then the first request tries the key.
    """
    refusals = []
    for api in connection.apis:
        try:
            listed = await connection.call(f"{api}/models", None, _read_models)
        except KeyRefusedError:
            if wanted:
                return None
            raise
        except RefusedError as error:
            refusals.append(error)
        else:
            connection.apis = (api,)
            return listed
    if wanted and refusals[0].status in _NOT_FOUND:
        return None
    raise ModelError(
        f"{refusals[0]}. Is this the URL of an OpenAI-style API, which mostly ends in /v1? If it lists no "
        "models, end it with #NAME."
    )


async def _is_deployed(connection: Connection, name: str) -> bool:
    """Azure lists no deployments. An answer alone proves nothing, since llama.cpp answers to any name."""

    async def ask(model: str) -> int:
        body = {"model": model, "messages": [{"role": "user", "content": "?"}], "max_tokens": 1}
        try:
            return await connection.call(f"{connection.apis[0]}/chat/completions", body, lambda _: 200)
        except RefusedError as error:
            return error.status

    # A reasoning model refuses that limit, but only once it has been found.
    return await ask(name) in (200, 400) and await ask(f"{name}-{PROBE_WORD}") == 404


def _read_models(reply: Any) -> list[Listed]:
    """Ollama's empty list is null, and some services leave out the object around theirs."""
    entries = reply if isinstance(reply, list) else reply["data"] or ()
    return [Listed(str(entry["id"]), entry.get("root"), entry.get("owned_by")) for entry in entries]


def _identify(listed: Listed, route: Route, answers: Sequence[float]) -> Identity:
    tuning = provenance.weights if (provenance := read_provenance(listed.root)) else None
    return Identity(listed.name, answers=tuple(answers), tuning=tuning, root=listed.root, route=route)


def _average(samples: Sequence[Identity]) -> Identity:
    """The result's `drift` is what is left of the samples' own after averaging."""
    answers = tuple(map(fmean, zip(*(sample.answers for sample in samples), strict=True)))
    drift = fmean([earlier.distance(later) for earlier, later in pairwise(samples)] or [0])
    return replace(samples[-1], answers=answers, drift=drift / math.sqrt(len(samples)))
