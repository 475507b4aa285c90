"""Starts and stops a real vLLM server on the CPU."""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.loopback import Loopback

PYTHON = Path(__file__).parents[1] / ".venv-vllm" / "bin" / "python"
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_KVCACHE_SPACE": "2",
    # Threads that are bound to cores ignore OMP_NUM_THREADS, and wait for each other on a busy machine.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # No separate worker process, which is slow to start and is polled in a busy loop.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
START_SECONDS = 900
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_GIVEN_PORTS = set()


def free_port():
    """Never the same twice: the system may offer a port again as soon as it is closed."""
    while True:
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            port = listener.getsockname()[1]
        if port not in _GIVEN_PORTS:
            _GIVEN_PORTS.add(port)
            return port


@contextmanager
def serving(model, log, *flags):
    port = free_port()
    command = [PYTHON, "-m", "vllm.entrypoints.openai.api_server", "--model", model, "--host", "127.0.0.1"]
    command += [
        "--port",
        str(port),
        "--dtype",
        "float32",
        "--max-model-len",
        "4096",
        "--enforce-eager",
        *flags,
    ]
    with running(command, ENVIRONMENT, f"http://127.0.0.1:{port}/health", log):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def running(command, environment, health, log):
    with log.open("wb") as file:
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=file, stderr=file, start_new_session=True
        )
    try:
        wait_for_health(process, health, log)
        yield
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for_health(process, url, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), DIRECT.open(url, timeout=5):
            return
        time.sleep(1)
    raise AssertionError(f"The server did not start:\n{log.read_text()[-4000:]}")


class Relay(Loopback):
    def __init__(self, url):
        self.root = url.removesuffix("/v1")

    def answer(self, path, body, headers):
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self.root + path, data, {"Content-Type": "application/json"})
        try:
            with DIRECT.open(request) as response:
                return response.status, response.read(), {}
        except urllib.error.HTTPError as error:
            return error.code, error.read(), {}


class OlderServer(Relay):
    """A real server made to ignore logprob_token_ids, as those before 0.26 do."""

    forced = 0

    def answer(self, path, body, headers):
        if body:
            body.pop("logprob_token_ids", None)
            self.forced += "logit_bias" in body
        return super().answer(path, body, headers)


class ChatOnly(Relay):
    """A real server behind a gateway that passes on nothing but its list and its chat route."""

    def answer(self, path, body, headers):
        is_open = path in ("/v1/models", "/v1/chat/completions")
        return super().answer(path, body, headers) if is_open else (404, b"", {})
