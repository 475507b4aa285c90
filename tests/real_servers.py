"""Starts and stops real llama.cpp and Ollama on loopback. `make test-chat` installs them."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import snapshot_download

from tests.real_vllm import free_port, running

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / ".servers" / "llama.cpp" / "bin"
OLLAMA = ROOT / ".servers" / "ollama" / "bin" / "ollama"
CONVERTER = ROOT / ".servers" / "source" / "vendor" / "llama.cpp" / "convert_hf_to_gguf.py"


def converted(model, file, precision):
    """By llama.cpp's own converter, which finds what it needs beside LLaMA-Factory."""
    folder = snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja"])
    command = [ROOT / ".venv-train" / "bin" / "python", CONVERTER, folder, "--outfile", file]
    subprocess.run([*command, "--outtype", precision], check=True, capture_output=True)
    return file


@contextmanager
def llama_server(file, log, *flags):
    root = f"http://127.0.0.1:{(port := free_port())}"
    command = [PROGRAMS / "llama-server", "--model", file, "--host", "127.0.0.1", "--port", str(port), *flags]
    with running(command, {}, f"{root}/health", log):
        yield f"{root}/v1"


@contextmanager
def ollama(file, home, contexts):
    """Serves the file under each name of `contexts`, with that length of context."""
    host = f"127.0.0.1:{free_port()}"
    environment = {"HOME": str(home), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    with running([OLLAMA, "serve"], environment, f"http://{host}/", home / "server.log"):
        for name, length in contexts.items():
            (recipe := home / name).write_text(
                f"FROM {file}\nPARAMETER num_thread 1\nPARAMETER num_ctx {length}\n"
            )
            command = [OLLAMA, "create", name, "--file", recipe]
            subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        yield f"http://{host}/v1"
