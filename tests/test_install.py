"""The base install, from a wheel and from a git URL, used from a folder that has its own `train.py`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]


def call(*command, folder=ROOT, status=0):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-3000:]
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    folder = tmp_path_factory.mktemp("source")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard").stdout.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for arguments in (("init",), ("add", "."), (*author, "commit", "--message", "Copy")):
        call("git", *arguments, folder=folder)
    return folder


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    call(sys.executable, "-m", "venv", folder := tmp_path_factory.mktemp("environment"))
    return folder / "bin"


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.release)])
def test_the_base_install_searches_against_a_server(source, programs, server, tmp_path, way):
    pip, origin = (programs / "python", "-m", "pip", "--quiet"), f"git+{source.as_uri()}"
    if way == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", source)
        origin = next((tmp_path / "dist").glob("*.whl")).as_uri()
    call(*pip, "uninstall", "--yes", "explore", folder=tmp_path)
    call(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", origin, folder=tmp_path)
    for name in ("train", "search", "judge", "infer", "configs"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")

    def explore(*arguments, status=0):
        return call(programs / "python", "-m", "explore", *arguments, folder=tmp_path, status=status)

    call(programs / "python", "-c", "import torch", folder=tmp_path, status=1)
    call(
        programs / "explore",
        "search",
        "--target",
        server.url,
        "--budget",
        30,
        "--run",
        "run",
        folder=tmp_path,
    )
    assert json.loads(explore("report", "run", "--json", "--html", "report.html").stdout)["finished"]
    explore("verifier", "data", "--stories", 3, "--out", "traces")
    assert (
        f"pip install 'explore[local] @ {origin}" in explore("search", "--config", "laptop", status=1).stderr
    )


@pytest.mark.release
def test_an_install_in_the_tasks_folder_runs_after_a_move_with_no_other_python(source, server, tmp_path):
    (tmp_path / "built" / "data" / "datasets" / "train").mkdir(parents=True)
    call(source / "install.sh", tmp_path / "built")
    program = (tmp_path / "built").rename(tmp_path / "mo:ved") / "data/outputs/explore/bin/explore"
    search = ("env", "-i", "PATH=/usr/bin:/bin", "PYTHONHOME=/nowhere", program, "search")
    call(*search, "--target", server.url, "--budget", 30, "--run", "run", folder=tmp_path)
    assert "install.sh" in call(*search, "--config", "laptop", folder=tmp_path, status=1).stderr


def test_an_install_leaves_other_files_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "holds other files" in call(ROOT / "install.sh", tmp_path, status=1).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
