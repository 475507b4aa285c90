"""Keeps torch's distributed training on loopback when it meets there, which means that it has one node.

torch's store listens on every interface, whatever address it is given, and asks for no password. No setting
changes that, so the store is handed a socket. Python imports this file as it starts, which also reaches a
torchrun that the user's own script runs. It must work on any Python 3 with only the standard library.
"""

import os
import socket
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

_LOOPBACK = "127.0.0.1"
_STORE_ARGUMENTS = ("host_name", "port", "world_size", "is_master")


def _confine(store_class: Any) -> None:
    start = store_class.__init__

    def start_on_loopback(store: Any, *placed: Any, **named: Any) -> None:
        given = dict(zip(_STORE_ARGUMENTS, placed), **named)  # noqa: B905 (`strict` needs Python 3.10)
        if given.get("host_name") in (_LOOPBACK, "localhost"):
            # Gloo and NCCL would listen on the address of the machine's network.
            interface = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                os.environ.setdefault(variable, interface)
            if given.get("is_master") and given.get("master_listen_fd") is None:
                with suppress(OSError):  # torch then shares the store that has this port, or reports it.
                    listener = socket.create_server((_LOOPBACK, given["port"]))
                    port = listener.getsockname()[1]
                    named["master_listen_fd"] = listener.detach()
                    if "port" in named:
                        named["port"] = port
                    else:
                        placed = (placed[0], port, *placed[2:])
        start(store, *placed, **named)

    if "master_listen_fd" in (start.__doc__ or ""):  # It came in torch 2.1.
        store_class.__init__ = start_on_loopback


class _TorchWatcher:
    """Finds no module. It only waits for torch, which takes seconds to import."""

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch.distributed.rendezvous":
            _confine(sys.modules["torch.distributed"].TCPStore)


def _run_hidden_namesake() -> None:
    """The environment may have a `sitecustomize` of its own."""
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _TorchWatcher())
    if "--standalone" in sys.argv:  # Its workers would be told to meet at the machine's name.
        os.environ.setdefault("PET_LOCAL_ADDR", _LOOPBACK)
    _run_hidden_namesake()
