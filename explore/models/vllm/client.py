"""JSON over HTTP to one server, with bounded retries and errors in plain words."""

import asyncio
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
import tenacity

from explore.core.errors import ModelError, PromptTooLongError
from explore.core.secrets import secret_words
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)
T = TypeVar("T")

_LONGEST_WAIT, _LONGEST_ASKED_WAIT = 60.0, 900.0
_CONNECT_SECONDS = 10
_QUIET_SECONDS = 10
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)
# Failures of one request, with no success of any other between, after which a server counts as silent.
_SILENT_FAILURES = 3
_TOO_LONG = ("maximum context length", "maximum model length", "max_model_len", "too long")
_backoff = tenacity.wait_exponential(multiplier=1, max=_LONGEST_WAIT) + tenacity.wait_random(0, 0.5)


class RefusedError(ModelError):
    """The server understood the request and will not serve it, so a retry cannot help."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class NotServedError(ModelError):
    """Nothing answers at the URL, or not the model that is wanted."""


class UnreachableError(NotServedError):
    """Every attempt failed."""


class PassingError(Exception):
    """A fault that another attempt may not meet. A time-out has a high `weight`, as it took long."""

    def __init__(self, message: str, retry_after: float = 0, weight: int = 1) -> None:
        super().__init__(message)
        self.retry_after, self.weight = retry_after, weight


class Connection:
    def __init__(self, session: aiohttp.ClientSession, root: str, settings: ModelSettings) -> None:
        self.root = root
        self._session, self._settings = session, settings
        served_with = (value for _, name, value in secret_words(settings.serve_arguments) if "api" in name)
        self._key = os.environ.get(settings.api_key_env, "").strip() or next(served_with, "")
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"The API key in {settings.api_key_env} holds characters that no key has.")
        self._headers = {"Content-Type": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._has_answered = False
        self._successes, self._quiet_until = 0, 0.0
        # Whether another server could take over, so that a silent one is not worth waiting for.
        self.has_spare: Callable[[], bool] = lambda: False

    async def call(self, path: str, body: object | None, read: Callable[[Any], T]) -> T:
        """Sends `body`, or a GET, and returns `read` of the JSON reply.

        A reply that `read` cannot take apart counts as a passing fault, like one that was cut short.
        """
        data, successes = None if body is None else msgspec.json.encode(body), self._successes
        try:
            return await self._attempt(path, data, read)
        except PassingError as error:
            faults = [error]

        # Setting up retries costs more than a request does, so it waits for the first fault.
        async def again() -> T:
            if faults:
                raise faults.pop()
            return await self._attempt(path, data, read)

        retrying = self._retrying(successes)
        try:
            return await retrying(again)
        except PassingError as error:
            raise UnreachableError(
                f"No usable answer from {self.root}{path} in {retrying.statistics['attempt_number']} "
                f"attempts: {error}. Check that the server is running and the URL is right."
            ) from None

    def _retrying(self, successes: int) -> tenacity.AsyncRetrying:
        failures = 0

        def is_silent(state: tenacity.RetryCallState) -> bool:
            nonlocal successes, failures
            if successes != self._successes:
                successes, failures = self._successes, 0
            else:
                failures += _fault(state).weight
            return failures >= _SILENT_FAILURES and self.has_spare()

        # A wrong URL should fail at once, while a server that has answered before may be restarting.
        attempts = 1 + (self._settings.retries if self._has_answered else min(2, self._settings.retries))
        return tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            stop=lambda state: state.attempt_number >= attempts or is_silent(state),
            wait=lambda state: max(_fault(state).retry_after, _backoff(state)),
            before_sleep=self._note_retry,
            reraise=True,
        )

    async def _attempt(self, path: str, data: bytes | None, read: Callable[[Any], T]) -> T:
        method = "GET" if data is None else "POST"
        try:
            async with (
                self._slots,
                self._session.request(
                    method, self.root + path, data=data, headers=self._headers, allow_redirects=False
                ) as response,
            ):
                content = await response.read()
        except TimeoutError:
            raise PassingError("timed out", weight=_SILENT_FAILURES) from None
        except aiohttp.ClientError as error:
            raise PassingError(self._redacted(str(error) or type(error).__name__)) from None
        self._has_answered = True
        if response.status != 200:
            raise self._failure(path, response, content)
        try:
            value = read(_decoded(content))
        except _MISSHAPEN as error:
            problem = self._redacted(f"{type(error).__name__}: {error}")[:200]
            raise PassingError(f"the reply is not what vLLM sends ({problem})") from None
        self._successes += 1
        return value

    def _failure(self, path: str, response: aiohttp.ClientResponse, content: bytes) -> Exception:
        status, detail = response.status, self._redacted(_message(content))[:400]
        if status in (408, 429) or (status >= 500 and status != 501):
            return PassingError(
                f"status {status} ({detail})", _seconds(response.headers.get("Retry-After", ""))
            )
        if status in (401, 403):
            problem = "refused the API key" if self._key else "needs an API key"
            return ModelError(f"{self.root} {problem}. Put the right one in {self._settings.api_key_env}.")
        if status == 400 and any(phrase in detail for phrase in _TOO_LONG):
            return PromptTooLongError(
                f"A prompt is too long for the model at {self.root}. Serve it with a larger "
                f"--max-model-len. The server said: {detail}"
            )
        return RefusedError(f"{self.root}{path} answered {status}: {detail}", status)

    def _note_retry(self, state: tenacity.RetryCallState) -> None:
        """A dead server fails every request at once, and one line for them all is enough."""
        if self._has_answered and state.attempt_number > 1 and time.monotonic() > self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("%s: %s. Trying again.", self.root, _fault(state))

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


@asynccontextmanager
async def connect(url: str, settings: ModelSettings) -> AsyncIterator[Connection]:
    root = _root_of(url, settings)
    timeout = aiohttp.ClientTimeout(total=settings.timeout, sock_connect=_CONNECT_SECONDS)
    jar = aiohttp.DummyCookieJar()
    # vLLM closes a connection that has been idle for 5 seconds, so ours give up first.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=jar) as session:
        yield Connection(session, root, settings)


def _root_of(url: str, settings: ModelSettings) -> str:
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
    return url.rstrip("/").removesuffix("/v1")


def _fault(state: tenacity.RetryCallState) -> PassingError:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, PassingError) else PassingError("")


def _seconds(retry_after: str) -> float:
    """The header gives seconds or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        seconds = 0
        with suppress(ValueError, TypeError):
            seconds = (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return min(seconds, _LONGEST_ASKED_WAIT) if seconds > 0 else 0


def _decoded(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError:
        return json.loads(content)  # It reads NaN, so that the fault gets its proper name.


def _message(content: bytes) -> str:
    """vLLM has sent its errors nested, flat and as a bare string."""
    try:
        body = msgspec.json.decode(content)
        error = body.get("error", body)
        return str(error["message"] if isinstance(error, dict) else error)
    except (msgspec.DecodeError, AttributeError, KeyError, UnicodeDecodeError, RecursionError):
        return " ".join(content.decode(errors="replace").split())
