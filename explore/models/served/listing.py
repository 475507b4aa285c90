"""Which of a server's models is meant. Where there is a choice, only the user makes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from explore.core.errors import ModelError
from explore.models.served.client import Connection, KeyRefusedError, NotServedError, RefusedError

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
