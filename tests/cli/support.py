"""Runs the command as a user would."""

import io
import json
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from explore.cli.main import main


def explore(*arguments, status=0):
    """In this process, which is quicker. An error that escaped as a traceback would fail the test."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["explore", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    assert (stopped.value.code or 0) == status, err.getvalue()
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def spawn(*arguments, in_background=False):
    """In a process of its own. A shell starts a background job with Ctrl-C ignored."""
    on_ctrl_c = "SIG_IGN" if in_background else "default_int_handler"
    script = f"from signal import *; signal(SIGINT, {on_ctrl_c}); import explore.__main__"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def config(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return "--config", tmp_path / "config.yaml"


def cut_down(file):
    """Shortens a story, so that a real model reads it quickly."""
    raw = json.loads(file.read_text())
    story = {
        name: {"background": each["background"][:40], "dialogue": []} for name, each in raw["story"].items()
    }
    file.write_text(json.dumps(raw | {"story": story, "characters information": ""}))


def brief(tmp_path, more=""):
    """A config for items whose options are few and short."""
    search = "search: {types: {type_a_what: 1}, kind_limits: {other_story: 0}, shortcut_proof: no}"
    return config(tmp_path, f"{search}\n{more}")


def exported(run):
    out = run.with_name(f"{run.name}.jsonl")
    explore("export", run, "--format", "items", "--out", out)
    return out.read_bytes()


def read_items(run):
    return [json.loads(line) for line in exported(run).splitlines()]
