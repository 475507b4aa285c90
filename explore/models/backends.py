"""Opens a MODEL argument with the backend that it needs. Each backend is imported only when it is used."""

from contextlib import AbstractAsyncContextManager

from explore.core.errors import ModelError
from explore.models.identity import Identity, read_provenance, with_trained_prompt
from explore.models.protocol import Backend
from explore.settings.schema import ModelSettings
from explore.system.processes import install_command

_LOCAL_PACKAGES = ("torch", "transformers", "huggingface_hub", "accelerate", "jinja2", "llguidance")


def open_model(settings: ModelSettings) -> AbstractAsyncContextManager[Backend]:
    if not is_served(settings.model):
        return _open_local(settings)
    from explore.models.served.replicas import open_replicas

    return open_replicas(urls_of(settings.model), settings)


async def recognise(model: Backend, known: Identity | None) -> None:
    """Call this before comparing the two, so that a server's drift is not taken for other weights."""
    if known and model.identity.is_served:
        from explore.models.served.replicas import Replicas

        if isinstance(model, Replicas):
            await model.recognise(known)


def urls_of(model: str | None) -> list[str]:
    """Lists the URLs of a model's replicas. A model that is not served has none."""
    if not model or not model.lower().startswith(("http://", "https://")):
        return []
    return list(dict.fromkeys(filter(None, map(str.strip, model.split(",")))))


def is_served(model: str | None) -> bool:
    return bool(urls_of(model))


async def resolve_model(settings: ModelSettings, keep_scoring: bool = False) -> ModelSettings:
    """Adds what the model itself can tell: where a server's weights are, and how a fine-tune is prompted."""
    if not is_served(settings.model):
        return with_trained_prompt(settings, read_provenance(settings.model), keep_scoring)
    _, root = await _ask_server(settings)
    settings = settings.model_copy(update={"weights": root or settings.weights})
    provenance = read_provenance(root)
    if provenance and provenance.scoring != "letter" and not keep_scoring:
        raise ModelError(
            f"{root} was tuned for {provenance.scoring} scoring, and a server can only score letters. Give "
            "that folder as the model, to run it in-process, or ask for letters with --scoring letter."
        )
    return with_trained_prompt(settings, provenance, keep_scoring=True)


async def find_model_name(settings: ModelSettings) -> str | None:
    """Returns the name that the model's identity will have, without loading the model."""
    return (await _ask_server(settings))[0] if is_served(settings.model) else settings.model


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


async def _ask_server(settings: ModelSettings) -> tuple[str, str | None]:
    """Returns the served model's name, and the place of its weights."""
    from explore.models.served.replicas import connect_to_any_replica

    async with connect_to_any_replica(urls_of(settings.model), settings) as (_, listed):
        return listed.name, listed.root
