"""What the environment says about reaching a server: its API key, and the proxy."""

import ipaddress
import os
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from explore.core.errors import ModelError
from explore.core.secrets import secret_words
from explore.settings.schema import DEFAULT_KEY_VARIABLE, ModelSettings

# By whole origin, so that a key goes only to the service that issued it.
_KEY_VARIABLES = {
    "https://api.anthropic.com": "ANTHROPIC_API_KEY",
    "https://api.deepseek.com": "DEEPSEEK_API_KEY",
    "https://api.mistral.ai": "MISTRAL_API_KEY",
    "https://api.openai.com": "OPENAI_API_KEY",
    "https://api.together.xyz": "TOGETHER_API_KEY",
    "https://generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "https://openrouter.ai": "OPENROUTER_API_KEY",
}


def key_variable(url: str, settings: ModelSettings) -> str:
    if settings.api_key_env != DEFAULT_KEY_VARIABLE:
        return settings.api_key_env
    parts = urlsplit(url.lower())
    return _KEY_VARIABLES.get(f"{parts.scheme}://{parts.netloc}", DEFAULT_KEY_VARIABLE)


def api_key(variable: str, settings: ModelSettings) -> str:
    served_with = (value for _, name, value in secret_words(settings.serve_arguments) if "api" in name)
    key = os.environ.get(variable, "").strip() or next(served_with, "")
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"The API key in {variable} holds characters that no key has.")
    return key


def is_on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    return host == "localhost"


def proxy_for(url: str) -> str | None:
    """aiohttp could look it up, but would do so for every request, this machine's included."""
    parts, proxies = urlsplit(url), getproxies_environment()
    proxy: str | None = proxies.get(parts.scheme)
    if not proxy or is_on_this_machine(url) or proxy_bypass_environment(parts.netloc, proxies):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # urllib knows no ranges of addresses, such as 10.0.0.0/8.
            if ipaddress.ip_address(parts.hostname or "") in ipaddress.ip_network(
                entry.strip(), strict=False
            ):
                return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ModelError(
            f"{parts.scheme.upper()}_PROXY must name an http:// or https:// proxy. Change it, or add "
            f"{parts.hostname} to NO_PROXY."
        )
    return proxy
