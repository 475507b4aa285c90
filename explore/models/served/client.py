"""Sends JSON over HTTP to one server, with its API key and proxy, bounded retries and plain errors."""

import asyncio
import ipaddress
import json
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
import msgspec
import tenacity

from explore.core.errors import ModelError, PromptTooLongError
from explore.core.secrets import secret_words, without_logins
from explore.settings.schema import DEFAULT_KEY_VARIABLE, ModelSettings

log = logging.getLogger(__name__)

# Keys are looked up by whole origin, so that a key goes only to the service that issued it.
_KEY_VARIABLES = {
    "https://api.anthropic.com": "ANTHROPIC_API_KEY",
    "https://api.deepseek.com": "DEEPSEEK_API_KEY",
    "https://api.mistral.ai": "MISTRAL_API_KEY",
    "https://api.openai.com": "OPENAI_API_KEY",
    "https://api.together.ai": "TOGETHER_API_KEY",
    "https://api.together.xyz": "TOGETHER_API_KEY",
    "https://generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "https://openrouter.ai": "OPENROUTER_API_KEY",
}

T = TypeVar("T")

_LONGEST_WAIT, _LONGEST_ASKED_WAIT = 60.0, 900.0
_CONNECT_SECONDS = 10
_QUIET_SECONDS = 10
_TOO_MANY = 429
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
# Failures of one request, with no success of any other between, after which a server counts as silent.
_SILENT_FAILURES = 3
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|max_model_len|too long|`inputs` (tokens|must have)"
)
_FILTERED = re.compile(r"content[ _](filter|management|policy)|was flagged")
# An omitted field is filled in from the model's generation_config.json, so all are sent.
NEUTRAL_SAMPLING = {
    "temperature": 0,
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
# Servers send this in place of minus infinity.
MASKED_LOGPROB = -9999.0
# No model writes this by itself, so seeing it proves that a schema was honoured.
PROBE_WORD = "zq7"
NO_SCHEMAS_WARNING = "%s has no structured output, so replies may need more attempts."
_backoff = tenacity.wait_exponential(multiplier=1, max=_LONGEST_WAIT) + tenacity.wait_random(0, 0.5)


class RefusedError(ModelError):
    """The server understood the request and will not serve it, so a retry cannot help."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class FilteredError(RefusedError):
    """A hosted service's content filter refused the prompt."""


class KeyRefusedError(RefusedError):
    """The server wants a key, or another one."""


class NotServedError(ModelError):
    """Nothing answers at the URL, or not the model that is wanted."""


class UnreachableError(NotServedError):
    """Every attempt failed."""


class PassingError(Exception):
    """Another attempt may not meet this fault. A time-out has a high `weight`, as it took long."""

    def __init__(self, message: str, retry_after: float = 0, weight: int = 1, status: int = 0) -> None:
        super().__init__(message)
        self.retry_after, self.weight, self.status = retry_after, weight, status


class Connection:
    """`named` is the model that the URL names. `apis` are the paths under `root` where the API may be."""

    def __init__(self, session: aiohttp.ClientSession, url: str, settings: ModelSettings) -> None:
        address, _, named = url.partition("#")
        self.root, self.named = address.rstrip("/").removesuffix("/v1"), unquote(named) or None
        self.apis: tuple[str, ...] = ("/v1",) if address.rstrip("/") != self.root else ("/v1", "")
        self._session, self._settings, self._proxy = session, settings, proxy_for(address)
        self._key_variable = key_variable(address, settings)
        self._key = _read_api_key(self._key_variable, settings)
        self._headers = {"Content-Type": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        self.limit_to(settings.concurrency)
        self._has_answered = False
        self._successes, self._quiet_until, self._paused_until = 0, 0.0, 0.0
        # Whether another server could take over, so that a silent one is not worth waiting for.
        self.has_spare: Callable[[], bool] = lambda: False

    def limit_to(self, concurrency: int) -> None:
        self.concurrency, self._slots = concurrency, asyncio.Semaphore(concurrency)

    async def probe(self, path: str, body: object | None, read: Callable[[Any], T]) -> T | None:
        """Calls a path that a server may not have. Servers say so in many ways, some with a web page."""
        with suppress(RefusedError, *_MISSHAPEN):
            return read(_decode_json(await self._call(path, body, lambda content: content)))
        return None

    async def call(self, path: str, body: object | None, read: Callable[[Any], T]) -> T:
        """Sends `body`, or a GET, and returns `read` of the JSON reply.

        A reply that `read` cannot take apart counts as a passing fault, like one that was cut short.
        """

        def decode(content: bytes) -> T:
            try:
                return read(_decode_json(content))
            except _MISSHAPEN as error:
                is_error = b'"error"' in content[:20]
                problem = self._redact(
                    _read_error(content) if is_error else f"{type(error).__name__}: {error}"
                )
                raise PassingError(f"the reply has the wrong form ({problem[:200]})") from None

        return await self._call(path, body, decode)

    async def _call(self, path: str, body: object | None, decode: Callable[[bytes], T]) -> T:
        data, successes = None if body is None else msgspec.json.encode(body), self._successes
        try:
            return await self._attempt(path, data, decode)
        except PassingError as error:
            faults = [error]

        # Setting up retries costs more than a request does, so it waits for the first fault.
        async def again() -> T:
            if faults:
                raise faults.pop()
            return await self._attempt(path, data, decode)

        retrying = self._plan_retries(successes)
        try:
            return await retrying(again)
        except PassingError as error:
            proxy = without_logins(self._proxy or "")
            detour = f" It went through {proxy}, which NO_PROXY can avoid." if proxy else ""
            raise UnreachableError(
                f"No usable answer from {self.root}{path} in {retrying.statistics['attempt_number']} "
                f"attempts: {error}. Check that the server is running and the URL is right.{detour}"
            ) from None

    def _plan_retries(self, successes: int) -> tenacity.AsyncRetrying:
        # A wrong URL should fail at once, while a server that has answered before may be restarting.
        left = 1 + (self._settings.retries if self._has_answered else min(2, self._settings.retries))
        failures = 0

        def gives_up(state: tenacity.RetryCallState) -> bool:
            nonlocal successes, failures, left
            has_served_others, fault = successes != self._successes, _last_fault(state)
            successes, failures = self._successes, 0 if has_served_others else failures + fault.weight
            # Under a rate limit, a request only waits for its turn.
            if not (has_served_others and fault.status == _TOO_MANY):
                left -= 1
            return left <= 0 or (failures >= _SILENT_FAILURES and self.has_spare())

        return tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            stop=gives_up,
            wait=lambda state: max(_last_fault(state).retry_after, _backoff(state)),
            before_sleep=self._note_retry,
            reraise=True,
        )

    async def _attempt(self, path: str, data: bytes | None, decode: Callable[[bytes], T]) -> T:
        async with self._slots:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            response, content = await self._exchange(path, data)
            self._has_answered = True
            if response.status != 200:
                raise self._explain_failure(path, response, content)
        value = decode(content)
        self._successes += 1
        return value

    async def _exchange(self, path: str, data: bytes | None) -> tuple[aiohttp.ClientResponse, bytes]:
        method, url = "GET" if data is None else "POST", self.root + path
        try:
            async with self._session.request(
                method, url, data=data, headers=self._headers, allow_redirects=False, proxy=self._proxy
            ) as response:
                return response, await response.read()
        except TimeoutError:
            raise PassingError("timed out", weight=_SILENT_FAILURES) from None
        except aiohttp.ClientError as error:
            raise PassingError(self._redact(without_logins(str(error)) or type(error).__name__)) from None

    def _explain_failure(self, path: str, response: aiohttp.ClientResponse, content: bytes) -> Exception:
        status, detail = response.status, self._redact(_read_error(content))[:400]
        if status == _TOO_MANY and b"insufficient_quota" in content:
            return ModelError(
                f"The account at {self.root} has no credit left. Add some, then rerun: {detail}"
            )
        if status in (408, _TOO_MANY) or (status >= 500 and status != 501):
            wait = _parse_retry_after(response.headers.get("Retry-After", ""))
            # It is meant for all of a client's requests, and those that ignore it count against the limit.
            self._paused_until = max(self._paused_until, time.monotonic() + wait)
            return PassingError(f"status {status} ({detail})", wait, status=status)
        if status in (400, 403) and _FILTERED.search(detail):
            return FilteredError(f"{self.root} refused a prompt: {detail}", status)
        if status in (401, 403):
            problem = "refused the API key" if self._key else "needs an API key"
            return KeyRefusedError(
                f"{self.root} {problem}. Put the right one in {self._key_variable}. It said: {detail}", status
            )
        if status == 413 or (status in (400, 422) and _TOO_LONG.search(detail)):
            return PromptTooLongError(
                f"A prompt is too long for the model at {self.root}. Serve it with a longer context, such as "
                f"vLLM's --max-model-len. The server said: {detail}"
            )
        return RefusedError(f"{self.root}{path} answered {status}: {detail}", status)

    def _note_retry(self, state: tenacity.RetryCallState) -> None:
        """A dead server fails every request at once, and one line for them all is enough."""
        if self._has_answered and state.attempt_number > 1 and time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("%s: %s. Trying again.", self.root, _last_fault(state))

    def _redact(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


@asynccontextmanager
async def connect(url: str, settings: ModelSettings) -> AsyncIterator[Connection]:
    _check_url(url.partition("#")[0], settings)
    timeout = aiohttp.ClientTimeout(total=settings.timeout, sock_connect=_CONNECT_SECONDS)
    jar = aiohttp.DummyCookieJar()
    # vLLM closes a connection that has been idle for 5 seconds, so ours give up first.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=jar) as session:
        yield Connection(session, url, settings)


def tokens_used(reply: Any, name: str) -> int:
    """The count is 0 where the server leaves out `usage`."""
    return int((reply.get("usage") or {}).get(name) or 0)


def key_variable(url: str, settings: ModelSettings) -> str:
    if settings.api_key_env != DEFAULT_KEY_VARIABLE:
        return settings.api_key_env
    parts = urlsplit(url.lower())
    return _KEY_VARIABLES.get(f"{parts.scheme}://{parts.netloc}", DEFAULT_KEY_VARIABLE)


def _read_api_key(variable: str, settings: ModelSettings) -> str:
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
    for entry in map(str.strip, proxies.get("no", "").split(",")):
        with suppress(ValueError):  # urllib knows no ranges of addresses, such as 10.0.0.0/8.
            if ipaddress.ip_address(parts.hostname or "") in ipaddress.ip_network(entry, strict=False):
                return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ModelError(
            f"{parts.scheme.upper()}_PROXY must name an http:// or https:// proxy. Change it, or add "
            f"{parts.hostname} to NO_PROXY."
        )
    return proxy


def _check_url(url: str, settings: ModelSettings) -> None:
    if "@" in url or "?" in url:
        raise ModelError(
            f"A server's URL takes no credentials or query. Put a key in {settings.api_key_env}."
        )
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError("no host and port")
    except ValueError as error:
        raise ModelError(f"{url} is not a URL such as http://127.0.0.1:8000/v1 ({error}).") from None


def _last_fault(state: tenacity.RetryCallState) -> PassingError:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, PassingError) else PassingError("")


def _parse_retry_after(retry_after: str) -> float:
    """The header gives seconds or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        seconds = 0
        with suppress(ValueError, TypeError):
            seconds = (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return min(seconds, _LONGEST_ASKED_WAIT) if seconds > 0 else 0


def _decode_json(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError:
        return json.loads(content)  # It reads NaN, so that the fault gets its proper name.


def _read_error(content: bytes) -> str:
    """Servers send their errors nested, flat and as a bare string."""
    try:
        body = msgspec.json.decode(content)
        error = body.get("error", body)
        return str(error["message"] if isinstance(error, dict) else error)
    except (msgspec.DecodeError, AttributeError, KeyError, UnicodeDecodeError, RecursionError):
        return " ".join(content.decode(errors="replace").split())
