"""The stages lie outside the package's folder, so pyproject.toml must list every package by name."""

import os
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = os.walk(ROOT / "explore", followlinks=True)
    found = [
        ".".join(Path(path).relative_to(ROOT).parts) for path, _, files in folders if "__init__.py" in files
    ]
    assert sorted(found) == sorted(listed)
