"""JSON over HTTP to one server, with bounded retries and errors in plain words."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec
import tenacity

from explore.errors import ModelError, PromptTooLongError
from explore.settings import ModelSettings

log = logging.getLogger(__name__)
T = TypeVar("T")

_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_LONGEST_WAIT = 60.0
_CONNECT_SECONDS = 10
_TOO_LONG = ("maximum context length", "maximum model length", "max_model_len", "too long")
_backoff = tenacity.wait_exponential(multiplier=1, max=_LONGEST_WAIT) + tenacity.wait_random(0, 0.5)


class RefusedError(ModelError):
    """The server understood the request and will not serve it, so a retry cannot help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class NotServedError(ModelError):
    """Nothing answers at the URL, or not the model that is wanted."""


class _PassingError(Exception):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Connection:
    def __init__(self, session: aiohttp.ClientSession, root: str, settings: ModelSettings) -> None:
        self.root = root
        self._session, self._settings = session, settings
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelError(f"The API key in {settings.api_key_env} holds characters that no key has.")
        self._headers = {"Content-Type": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._has_answered = False

    async def call(self, path: str, body: object | None, read: Callable[[Any], T]) -> T:
        """Sends `body`, or a GET, and returns `read` of the JSON reply.

        A reply that `read` cannot take apart counts as a passing fault, like one that was cut short.
        """
        # A wrong URL should fail at once, while a server that has answered before may be restarting.
        attempts = 1 + (self._settings.retries if self._has_answered else min(2, self._settings.retries))
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=tenacity.stop_after_attempt(attempts),
            wait=_wait,
            before_sleep=self._note_retry,
            reraise=True,
        )
        try:
            return await retrying(self._attempt, path, body, read)
        except _PassingError as error:
            raise NotServedError(
                f"No usable answer from {self.root}{path} in {attempts} attempts: {error}. "
                "Check that the server is running and the URL is right, then rerun the command."
            ) from None

    async def _attempt(self, path: str, body: object | None, read: Callable[[Any], T]) -> T:
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        try:
            async with (
                self._slots,
                self._session.request(
                    method, self.root + path, data=data, headers=self._headers, allow_redirects=False
                ) as response,
            ):
                content = await response.read()
        except TimeoutError:
            raise _PassingError("timed out") from None
        except aiohttp.ClientError as error:
            raise _PassingError(self._redacted(str(error) or type(error).__name__)) from None
        self._has_answered = True
        if response.status != 200:
            raise self._failure(path, response, content)
        try:
            return read(msgspec.json.decode(content))
        except (msgspec.DecodeError, LookupError, TypeError, ValueError, AttributeError) as error:
            problem = self._redacted(f"{type(error).__name__}: {error}")[:200]
            raise _PassingError(f"the reply is not what vLLM sends ({problem})") from None

    def _failure(self, path: str, response: aiohttp.ClientResponse, content: bytes) -> Exception:
        status, detail = response.status, self._redacted(_message(content))[:400]
        if status in _PASSING_STATUSES:
            after = response.headers.get("Retry-After", "")
            return _PassingError(f"status {status} ({detail})", float(after) if after.isdecimal() else 0)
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
        if self._has_answered and state.attempt_number > 1 and state.outcome:
            log.warning("%s: %s. Trying again.", self.root, state.outcome.exception())

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


@asynccontextmanager
async def connect(url: str, settings: ModelSettings) -> AsyncIterator[Connection]:
    root = _root_of(url, settings)
    timeout = aiohttp.ClientTimeout(total=settings.timeout, sock_connect=_CONNECT_SECONDS)
    # vLLM closes a connection that has been idle for 5 seconds, so ours give up first.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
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


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, _PassingError) else 0
    return min(_LONGEST_WAIT, max(asked, _backoff(state)))


def _message(content: bytes) -> str:
    """vLLM has sent its errors nested, flat and as a bare string."""
    try:
        body = msgspec.json.decode(content)
        error = body.get("error", body)
        return str(error["message"] if isinstance(error, dict) else error)
    except (msgspec.DecodeError, AttributeError, KeyError, UnicodeDecodeError):
        return " ".join(content.decode(errors="replace").split())
