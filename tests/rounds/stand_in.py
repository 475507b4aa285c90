"""Stand-ins for `vllm serve` and for a trainer, as programs. A model folder's skill is its simulated margin.

Both add a line to `$GAME/events` for each thing that they do, and wait while `$GAME/hold` names that thing.
"""

import json
import os
import shutil
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

TRACE = "Step 1: She waits. [calm]\nFinal Answer: [a]"


def event(text):
    folder = Path(os.environ["GAME"])
    with (folder / "events").open("a") as file:
        file.write(f"{text}\n")
    hold = folder / "hold"
    while hold.exists() and text.startswith(hold.read_text()):
        time.sleep(0.05)


def events(start=""):
    lines = (Path(os.environ["GAME"]) / "events").read_text().splitlines()
    return [line for line in lines if line.startswith(start)]


def skill(folder):
    return float(load_file(Path(folder) / "model.safetensors")["skill"][0])


def save_skill(folder, value):
    save_file({"skill": np.array([value], np.float64)}, Path(folder) / "model.safetensors")


@cache
def stories():
    from explore.stories.corpus import EXAMPLES, find_trials, load_story

    return [load_story(trial) for trial in find_trials(EXAMPLES, ["train"])]


def simulated(weights, name, port=0):
    """Every game starts several of these, so each imports only what it needs."""
    from tests.fake_vllm import FakeVllm
    from tests.simulated import SimulatedTarget

    if name == "judge":
        from tests.scripted import ScriptedWriter

        server = ScriptedWriter(stories())
    else:
        server = FakeVllm(SimulatedTarget().learn(*stories()))
        server.target.margin = skill(weights)
        server.target.letter_bias[0] += skill(weights) / 10
        write = server.write
        server.write = lambda text, body: TRACE if "Final Answer: [" in text else write(text, body)
    if name.startswith("verifier"):
        server.next_logits = lambda text, usual=server.next_logits: (
            usual(text) if "Answer with the option" in text else -abs(np.arange(256.0) - ord("+"))
        )
    server.models, server.port = [{"id": name, "root": weights}], port
    return server


def serve(weights, *flags):
    name, port = (flags[flags.index(flag) + 1] for flag in ("--served-model-name", "--port"))
    from tests.fake_vllm import add_drift

    event(f"serve {name} {os.getpid()}")
    if "--crash" in flags:
        sys.exit("RuntimeError: CUDA is on fire")
    if "--slow" in flags:
        time.sleep(1)
    server = simulated(
        weights if "--stale" not in flags else Path(os.environ["GAME"]) / "base", name, int(port)
    )
    server.models[0]["root"] = weights
    if "--noisy" in flags:
        add_drift(server, 0.05, len(events("serve")))
    names = {story.scenarios[0].background: story.id for story in stories()}

    def note(body):
        story = next((story for text, story in names.items() if text in body["prompt"][0]), None)
        if "Outline a story" in body["prompt"][0]:
            event(f"write {len(events('write')) + 1}")
        if story:
            event(f"ask {name} {story}")
        if story and ("--die" in flags or ("--die-once" in flags and len(events("ask")) == 2)):
            print("ValueError: the engine is dead", flush=True)
            os._exit(1)
        return False

    server.fault = note
    with server:
        time.sleep(600)


def train(_):
    output = Path(os.environ["EXPLORE_OUTPUT_DIR"])
    tune(Path(os.environ["EXPLORE_MODEL"]), output, output.parent.parent.name)


def task(root):
    import yaml

    given = yaml.safe_load((Path(root) / "task" / "scripts" / "training_config.yaml").read_text())
    tune(Path(given["model_name_or_path"]), Path(given["output_dir"]), Path(given["cache_dir"]).parts[-3])


def tune(base, output, name):
    event(f"train {name} {os.getpid()}")
    if os.environ.get("FAILING") == name:
        (output / "checkpoint-1").mkdir(parents=True, exist_ok=True)
        sys.exit("RuntimeError: out of memory")
    shutil.copytree(base, output, dirs_exist_ok=True)
    save_skill(output, skill(base) + json.loads(os.environ["GAINS"]).get(name, 1.5))


if __name__ == "__main__":
    {"serve": serve, "train": train, "task": task}[sys.argv[1]](*sys.argv[2:])
