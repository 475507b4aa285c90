"""This folder goes on the path of LLaMA-Factory's own Python, where explore is not installed."""

import os
from pathlib import Path


def on_python_path() -> dict[str, str]:
    """The environment in which a child finds the launcher, and loads `sitecustomize`."""
    folders = (str(Path(__file__).resolve().parent), os.getenv("PYTHONPATH"))
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
