import json
import os
import socket
import subprocess
import sys

import pytest

from explore.rounds.serving import plan_servers
from explore.runs.run import Run
from explore.settings.schema import Settings, TrainSettings
from explore.train.llamafactory import Nodes, make_training_command

WORKER = """
import json, psutil, torch, torch.distributed as distributed
distributed.init_process_group("gloo")
distributed.all_reduce(total := torch.ones(1))
if distributed.get_rank() == 0:
    torchrun = psutil.Process().parent()
    sockets = [found for process in (torchrun, *torchrun.children()) for found in process.net_connections()]
    print(json.dumps([total.item(), [found.laddr.ip for found in sockets if found.status == "LISTEN"]]))
distributed.barrier()
distributed.destroy_process_group()
"""


@pytest.fixture
def port():
    """Bound but not listening, so no other test is given it while torch starts."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def run_script(tmp_path, text):
    """In the environment that a trainer gets."""
    (script := tmp_path / "train.sh").write_text(text)
    arguments = dict.fromkeys(("model_name_or_path", "dataset", "dataset_dir", "output_dir"), "unused")
    command = make_training_command(
        TrainSettings(script=str(script)), Run(tmp_path).training, arguments, Nodes()
    )
    environment = os.environ | command.environment
    done = subprocess.run(command.arguments, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--master_addr 127.0.0.1 --master_port {port}", "--standalone"])
def test_torchrun_on_one_node_listens_only_on_loopback(tmp_path, flags, port):
    pytest.importorskip("psutil")
    (worker := tmp_path / "worker.py").write_text(WORKER)
    flags = flags.format(port=port)
    done = run_script(
        tmp_path, f"'{sys.executable}' -m torch.distributed.run --nproc_per_node 2 {flags} '{worker}'"
    )
    total, addresses = json.loads(done.stdout.splitlines()[-1])
    assert total == 2 and len(addresses) >= 3 and set(addresses) == {"127.0.0.1"}


def test_the_environments_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = run_script(tmp_path, f"'{sys.executable}' -c pass")
    assert (done.stdout, done.stderr) == ("theirs\n", "")


@pytest.mark.slow
def test_the_store_of_a_vllm_server_listens_only_on_loopback(port):
    """Older releases of vLLM start torch in this way."""
    pytest.importorskip("psutil")
    settings = Settings.model_validate({"target": {"model": "http://127.0.0.1:8000/v1"}})
    [server] = plan_servers(settings, "target", "weights", "name", [])
    code = (
        "import psutil, torch.distributed as distributed\n"
        f"distributed.init_process_group('gloo', 'tcp://127.0.0.1:{port}', rank=0, world_size=1)\n"
        "print(*{found.laddr.ip for found in psutil.Process().net_connections() if found.status == 'LISTEN'})"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | server.command.environment
    )
    assert printed.split() == [b"127.0.0.1"]
