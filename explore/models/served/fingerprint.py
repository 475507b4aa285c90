"""A served model's identity, from its answers to the fixed probes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Protocol

from explore.models.identity import PROBES, Identity, Route, mean_of
from explore.models.protocol import Model
from explore.models.provenance import read_provenance
from explore.models.served.client import Connection
from explore.models.served.listing import Listed, served_model
from explore.prompts.render import Prompt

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
