"""Recognises keys, tokens and passwords, so that none is stored or shown."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

MASK = "***"

_NAME = re.compile(
    r"(?:^|[_-])(?:(?:api)?key|token|pass|auth|credentials?)$|secret|passw|webhook", re.IGNORECASE
)
_URL = re.compile(r"(?<=://)(?P<login>[^/\s]+@)?(?P<place>[^?\s,]*)(?P<query>\?[^\s,]*)?")
_HARMLESS = re.compile(r"[\d.,]{0,15}|true|false", re.IGNORECASE)
# Masking a shorter one would garble a log.
_SHORTEST = 6
# Of the settings, those that may hold a URL, and those that hold a command line.
_ADDRESSES, _COMMANDS = ("model", "weights", "address"), ("serve_arguments", "command")


def is_secret(name: str) -> bool:
    """Judges by the name of a flag, a variable or a trainer's argument."""
    return _NAME.search(name) is not None


def without_logins(text: str) -> str:
    """Masks the user, the password and the query of each URL."""

    def mask(url: re.Match[str]) -> str:
        login = f"{MASK}@" if url["login"] else ""
        query = f"?{MASK}" if url["query"] else ""
        return login + url["place"] + query

    return _URL.sub(mask, text)


def secret_words(words: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Yields the place, the name and the value of each secret in `--name VALUE...` or `NAME=VALUE`."""
    flag = ""
    for at, word in enumerate(words):
        name, has_value, value = word.partition("=")
        if is_secret(flag) and not word.startswith("--"):
            yield at, flag, word
        elif has_value and is_secret(name):
            yield at, name, value
        if word.startswith("--"):
            flag = "" if has_value else word


def masked_words(words: Sequence[str]) -> list[str]:
    masked = list(map(without_logins, words))
    for at, _, value in secret_words(words):
        masked[at] = words[at].removesuffix(value) + MASK
    return masked


def secrets_of(words: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Returns the secrets that a child process is given, and so might print."""
    values = [value for _, _, value in secret_words(words)]
    values += [value for name, value in environment.items() if is_secret(name)]
    urls = [url for text in (*words, *environment.values()) for url in _URL.finditer(text)]
    values += [part.strip("?@") for url in urls for part in (url["login"], url["query"]) if part]
    return [value for value in values if len(value) >= _SHORTEST]


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Masks settings for a run's record. It drops a trainer's secrets: later stages would inherit a mask."""

    def mask(name: str, value: Any) -> Any:
        if name in _ADDRESSES and isinstance(value, str):
            return without_logins(value)
        if name in _COMMANDS:
            return masked_words(value)
        if name == "environment":
            return {key: _mask_variable(key, setting) for key, setting in value.items()}
        if name == "arguments":
            return {key: setting for key, setting in value.items() if not is_secret(key)}
        return without_secrets(value) if isinstance(value, dict) else value

    return {name: mask(name, value) for name, value in settings.items()}


def _mask_variable(name: str, value: str) -> str:
    """Any variable may hold a secret, whatever its name."""
    return value if _HARMLESS.fullmatch(value) and not is_secret(name) else MASK
