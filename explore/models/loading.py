"""Opens whatever a MODEL argument names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from explore.errors import ModelError
from explore.extras import install_command
from explore.models.origin import as_trained, read_origin
from explore.models.protocol import Backend
from explore.settings import ModelSettings

_LOCAL_PACKAGES = ("torch", "transformers", "huggingface_hub", "accelerate", "jinja2", "llguidance")


def is_url(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


def urls_of(model: str | None) -> list[str]:
    """Its replicas, or none if it is not a server."""
    return (
        list(dict.fromkeys(filter(None, map(str.strip, model.split(","))))) if model and is_url(model) else []
    )


async def settled(settings: ModelSettings, keep_scoring: bool = False) -> ModelSettings:
    """Adds what the model itself can tell: where a server's weights are, and how a fine-tune is prompted."""
    if settings.model is None or not is_url(settings.model):
        return as_trained(settings, read_origin(settings.model), keep_scoring)
    from explore.models.replicas import first_answering

    async with first_answering(urls_of(settings.model), settings) as (_, _, root):
        settings = settings.model_copy(update={"weights": root or settings.weights})
    return as_trained(settings, read_origin(root), keep_scoring=True)


@asynccontextmanager
async def open_model(settings: ModelSettings) -> AsyncIterator[Backend]:
    name = settings.model
    if name is None:
        raise ModelError("No model is set. Give a server's URL, a hub name or a folder.")
    if is_url(name):
        from explore.models.replicas import open_replicas

        async with open_replicas(urls_of(name), settings) as server:
            yield server
        return
    if name.rstrip("/").endswith("/v1") and ":" in name:
        raise ModelError("A server's URL starts with http:// or https://, as in http://127.0.0.1:8000/v1.")
    try:
        from explore.models.local import open_local
    except ModuleNotFoundError as error:
        if error.name not in _LOCAL_PACKAGES:
            raise
        raise ModelError(
            f"Running {name} in-process needs {error.name}. Give the URL of a vLLM server, or run: "
            + install_command("local")
        ) from None
    with open_local(name, settings) as model:
        yield model
