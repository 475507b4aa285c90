"""The backends, and which of them opens a MODEL argument. Each is imported only when it is used."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from explore.core.errors import ModelError
from explore.models.identity import as_trained, read_provenance
from explore.models.protocol import Backend
from explore.settings.schema import ModelSettings
from explore.system.processes import install_command

_LOCAL_PACKAGES = ("torch", "transformers", "huggingface_hub", "accelerate", "jinja2", "llguidance")


def urls_of(model: str | None) -> list[str]:
    """Its replicas, or none if it is not served."""
    is_url = model and model.lower().startswith(("http://", "https://"))
    return list(dict.fromkeys(filter(None, map(str.strip, model.split(","))))) if model and is_url else []


def _open_served(settings: ModelSettings) -> AbstractAsyncContextManager[Backend]:
    from explore.models.served.replicas import open_replicas

    return open_replicas(urls_of(settings.model), settings)


async def _ask_server(settings: ModelSettings) -> tuple[str, str | None]:
    from explore.models.served.replicas import first_answering

    async with first_answering(urls_of(settings.model), settings) as (_, listed):
        return listed.name, listed.root


def _open_local(settings: ModelSettings) -> AbstractAsyncContextManager[Backend]:
    if (name := settings.model) is None:
        raise ModelError("No model is set. Give a server's URL, a hub name or a folder.")
    if name.rstrip("/").endswith("/v1") and ":" in name:
        raise ModelError("A server's URL starts with http:// or https://, as in http://127.0.0.1:8000/v1.")
    try:
        from explore.models.local.backend import open_local
    except ModuleNotFoundError as error:
        if error.name not in _LOCAL_PACKAGES:
            raise
        raise ModelError(
            f"Running {name} in-process needs {error.name}. Give a server's URL, or run: "
            + install_command("local")
        ) from None
    return open_local(name, settings)


@dataclass(frozen=True)
class BackendKind:
    """A served one has `ask`, which gets the model's name and the place of its weights from the server."""

    takes: Callable[[str | None], bool]
    open: Callable[[ModelSettings], AbstractAsyncContextManager[Backend]]
    ask: Callable[[ModelSettings], Awaitable[tuple[str, str | None]]] | None = None


# The first that takes a MODEL opens it.
BACKENDS = (
    BackendKind(lambda model: bool(urls_of(model)), _open_served, _ask_server),
    BackendKind(lambda _: True, _open_local),
)


def _kind_of(model: str | None) -> BackendKind:
    return next(each for each in BACKENDS if each.takes(model))


def is_served(model: str | None) -> bool:
    return _kind_of(model).ask is not None


def open_model(settings: ModelSettings) -> AbstractAsyncContextManager[Backend]:
    return _kind_of(settings.model).open(settings)


async def settled(settings: ModelSettings, keep_scoring: bool = False) -> ModelSettings:
    """Adds what the model itself can tell: where a server's weights are, and how a fine-tune is prompted."""
    if (ask := _kind_of(settings.model).ask) is None:
        return as_trained(settings, read_provenance(settings.model), keep_scoring)
    _, root = await ask(settings)
    settings = settings.model_copy(update={"weights": root or settings.weights})
    provenance = read_provenance(root)
    if provenance and provenance.scoring != "letter" and not keep_scoring:
        raise ModelError(
            f"{root} was tuned for {provenance.scoring} scoring, and a server can only score letters. Give "
            "that folder as the model, to run it in-process, or ask for letters with --scoring letter."
        )
    return as_trained(settings, provenance, keep_scoring=True)


async def model_name(settings: ModelSettings) -> str | None:
    """The name that its identity will have, without loading it."""
    ask = _kind_of(settings.model).ask
    return (await ask(settings))[0] if ask else settings.model
