"""Faults that must end in one message."""

import signal
import subprocess
import sys

import pytest

from explore.runs.reply_cache import open_replies
from tests.cli.support import explore

STUBBORN = """import asyncio, signal, time
from explore.cli.running import run_stage
async def work(_):
    try:
        print(flush=True)
        await asyncio.sleep(600)
    finally:
        print(flush=True)
        time.sleep(600)
signal.signal(signal.SIGINT, signal.default_int_handler)
run_stage(work)"""


@pytest.mark.slow
def test_a_second_ctrl_c_ends_the_process_at_once():
    with subprocess.Popen(
        [sys.executable, "-c", STUBBORN], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        for _ in range(2):
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].strip() == b"Stopped at once. Rerun the command to resume."
    assert process.returncode == 130


@pytest.mark.parametrize(("fault", "message"), [(MemoryError, "out of memory"), (RecursionError, "nested")])
def test_exhaustion_gets_a_message(monkeypatch, tmp_path, fault, message):
    def fail(*_):
        raise fault

    monkeypatch.setattr("explore.cli.search.write_questions", fail)
    assert message in explore("questions", "--out", tmp_path / "out", status=1).stderr


def test_deep_nesting_in_a_runs_own_files_is_damage(tmp_path):
    deep = "[" * 200_000
    (tmp_path / "run.json").write_text(f'{{"other": {deep}')
    assert "run.json: is damaged" in explore("report", tmp_path, status=1).stderr
    (tmp_path / "log").write_text(f'["key", {{"text": {deep}\n["next", {{"text": "", "complete": true}}]\n')
    with open_replies(tmp_path / "log") as replies:
        assert list(replies._replies) == ["next"]
