"""Which of a server's models is meant. Where there is a choice, only the user makes it.

A served model's identity, from its answers to the fixed probes.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from explore.core.errors import ModelError
from explore.models.identity import PROBES, Identity, Route, mean_of, read_provenance
from explore.models.protocol import Model
from explore.models.served.client import Connection, KeyRefusedError, NotServedError, RefusedError
from explore.prompts.render import Prompt

_NAMES_SHOWN = 30
_NOT_FOUND = (404, 405)


@dataclass(frozen=True)
class Listed:
    """`root` is the hub name or folder that it was loaded from."""

    name: str
    root: str | None = None
    owner: str | None = None


async def served_model(connection: Connection, wanted: str | None) -> Listed:
    if (
        wanted
        and connection.named
        and wanted.removesuffix(":latest") != connection.named.removesuffix(":latest")
    ):
        raise NotServedError(
            f"The URL names the model '{connection.named}', and served_name '{wanted}'. Keep one of them."
        )
    wanted = wanted or connection.named
    if (listed := await _listed(connection, wanted)) is None:
        return Listed(str(wanted))
    by_name = {each.name: each for each in listed}
    if wanted and (found := by_name.get(wanted) or by_name.get(f"{wanted}:latest")):
        return found
    # Names that share a root may still differ: some servers list an adapter under its base model's.
    if not wanted and len(by_name) == 1:
        return listed[0]
    problem = f"has no model named '{wanted}'" if wanted else f"serves {len(by_name)} models"
    raise _choice_needed(connection, problem, list(by_name))


def _choice_needed(connection: Connection, problem: str, names: Sequence[str]) -> NotServedError:
    if not names:
        return NotServedError(f"{connection.root} has no model. Load one there first.")
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return NotServedError(
        f"{connection.root} {problem}. End its URL with #NAME, or set served_name to one of: "
        f"{', '.join(names[:_NAMES_SHOWN])}{more}."
    )


async def applied_adapters(connection: Connection) -> list[str]:
    """llama.cpp applies them under the base model's name, and lists them apart."""
    found = await connection.probe(
        "/lora-adapters", None, lambda reply: [e["path"] for e in reply if e["scale"]]
    )
    return list(map(str, found or ()))


async def _listed(connection: Connection, wanted: str | None) -> list[Listed] | None:
    """None if the server has no list, and is not needed to have one."""
    refusals = []
    for api in connection.apis:
        try:
            listed = await connection.call(f"{api}/models", None, _read)
        except KeyRefusedError:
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


def _read(reply: Any) -> list[Listed]:
    """Ollama's empty list is null, and some services leave out the object around theirs."""
    entries = reply if isinstance(reply, list) else reply["data"] or ()
    return [Listed(str(e["id"]), e.get("root"), e.get("owned_by")) for e in entries]


# How often the probes are asked of a server that drifts by more than this, or that seems to have changed.
_MOST_SAMPLES, _SLIGHT_DRIFT = 12, 0.03

Answers = Callable[[Sequence[Prompt]], Awaitable[list[float]]]


class Server(Model, Protocol):
    """One server's model, by either route."""

    @property
    def connection(self) -> Connection: ...

    @property
    def identity(self) -> Identity: ...

    async def answers(self, probes: Sequence[Prompt]) -> list[float]:
        """The figures that tell its weights from others."""

    async def abilities(self) -> str:
        """In one line."""


async def measured(answers: Answers, listed: Listed, route: Route) -> Identity:
    """Asks together and one at a time in turn, because the makeup of a batch is what makes a server drift."""
    samples = []
    for _ in range(_MOST_SAMPLES // 2):
        together = await answers(PROBES)
        singly = [value for probe in PROBES for value in await answers([probe])]
        samples += [_identity(listed, route, each) for each in (together, singly)]
        if len(samples) == 2 and (drift := samples[0].distance(samples[1])) <= _SLIGHT_DRIFT:
            return replace(samples[0], drift=drift)
    return mean_of(samples)


async def still_is(server: Server, identity: Identity) -> bool:
    """Load can make a server drift at any time. That averages out, and other weights' answers do not."""
    own, samples = server.identity, []
    listed = await served_model(server.connection, own.name)
    for _ in range(_MOST_SAMPLES):
        samples.append(_identity(listed, own.route, await server.answers(PROBES)))
        if identity.matches(replace(mean_of(samples), drift=own.drift)):
            return True
    return identity.matches(mean_of(samples))


def _identity(listed: Listed, route: Route, answers: Sequence[float]) -> Identity:
    tuning = provenance.weights if (provenance := read_provenance(listed.root)) else None
    return Identity(listed.name, answers=tuple(answers), tuning=tuning, root=listed.root, route=route)
