import errno
import json
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from explore.core.errors import ExploreError
from explore.system.files import name_in_errors, new_folder, output_file, write_output, write_text
from tests.cli.support import explore

STORED = Path(__file__).parents[1] / "stored" / "format1"
KILLED = """
import os, signal, sys
from pathlib import Path
from explore.system import files
with getattr(files, sys.argv[1])(Path(sys.argv[2])):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_only_what_we_wrote_byte_for_byte_is_replaced(tmp_path):
    (out := tmp_path / "out.json").write_bytes(b"theirs")
    write_output(out, b"first")
    write_output(out, b"second")
    out.write_bytes(b"second ")
    write_output(out, b"third")
    assert contents(tmp_path) == {"out.json": b"third", "out.old1": b"theirs", "out.old2": b"second "}


def test_a_copy_that_the_user_made_of_our_file_is_theirs(tmp_path):
    write_output(tmp_path / "out.json", b"ours")
    write_output(shutil.copy(tmp_path / "out.json", tmp_path / "best.json"), b"later")
    assert (tmp_path / "best.old1").read_bytes() == b"ours"


def test_without_a_record_nothing_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", __file__)
    write_output(tmp_path / "out", b"first")
    write_output(tmp_path / "out", b"second")
    assert contents(tmp_path) == {"out": b"second", "out.old1": b"first"}


def test_a_link_stays_and_what_it_led_to_is_kept(tmp_path):
    (tmp_path / "real").write_bytes(b"theirs")
    (link := tmp_path / "link").symlink_to("real")
    write_output(link, b"ours")
    assert link.is_symlink() and contents(tmp_path) == {
        "link": b"ours",
        "real": b"ours",
        "real.old1": b"theirs",
    }


def test_a_failed_write_leaves_the_users_file_in_place(tmp_path):
    (out := tmp_path / "out").write_bytes(b"theirs")
    with pytest.raises(OSError, match=f"No space.*{out}"), output_file(out):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert contents(tmp_path) == {"out": b"theirs"}


@pytest.mark.parametrize("wanted", [0o600, 0o664, 0o755])
def test_modes_are_kept_in_files_drafts_and_backups(tmp_path, wanted):
    (out := tmp_path / "out").write_bytes(b"theirs")
    out.chmod(wanted)
    with output_file(out) as file:
        assert mode(Path(file.name)) == wanted
    write_text(out, "again")
    assert mode(out) == mode(tmp_path / "out.old1") == wanted


def test_a_private_empty_folder_stays_private(tmp_path):
    (out := tmp_path / "out").mkdir(0o700)
    with new_folder(out) as folder:
        write_text(folder / "file", "")
    assert mode(out) == 0o700 and contents(out) == {"file": b""}


@pytest.mark.parametrize("writer", [new_folder, output_file])
def test_a_rerun_removes_what_a_killed_command_left_but_not_a_running_ones(tmp_path, writer):
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, writer.__name__, out := tmp_path / "out"], check=False
    )
    assert killed.returncode == -signal.SIGKILL and list(tmp_path.iterdir())
    with writer(out), pytest.raises(ExploreError, match="Another process"), writer(out):
        pass
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("error", [OSError("No space"), shutil.Error([("a", "b", "No space")])])
def test_an_error_with_no_number_keeps_its_cause(tmp_path, error):
    with pytest.raises(OSError, match=f"No space: '{tmp_path}'") as raised, name_in_errors(tmp_path):
        raise error
    assert "None" not in str(raised.value)


@pytest.mark.parametrize(
    ("command", "flag", "name"),
    [
        ("export", "--out", "items.jsonl"),
        ("report", "--html", "report.html"),
        ("review", "--out", "page.html"),
    ],
)
def test_a_commands_file_is_moved_aside_once_it_is_edited(run, tmp_path, command, flag, name):
    shutil.copytree(STORED / "search", run)
    for _ in range(2):
        explore(command, run, flag, out := tmp_path / "out" / name)
    out.write_bytes(edited := out.read_bytes() + b"\n")
    assert "Moved the earlier" in explore(command, run, flag, out).stderr
    assert contents(out.parent).keys() == {name, f"{out.stem}.old1"}
    assert out.with_suffix(".old1").read_bytes() == edited


def test_a_training_export_keeps_the_users_data_and_entry(search, judge, run, tmp_path):
    search("--limit", 1)
    judge()
    (out := tmp_path / "data").mkdir()
    entries = {"training_data": {"file_name": "mine.json"}, "other": {"file_name": "other.json"}}
    (out / "dataset_info.json").write_text(json.dumps(entries))
    (out / "training_data.jsonl").write_text('{"questions": "mine"}\n')
    theirs = {f"{Path(name).stem}.old1": content for name, content in contents(out).items()}
    for seed in (0, 1):
        explore("export", run, "--format", "training", "--out", out, "--seed", seed)
    assert {name: content for name, content in contents(out).items() if ".old" in name} == theirs
    now = json.loads((out / "dataset_info.json").read_text())
    assert now["other"] == entries["other"] and now["training_data"]["file_name"] == "training_data.jsonl"
