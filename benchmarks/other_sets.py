"""Answers and scores random questions of ToMBench's folder or ToMATO's file, copied in their own layout."""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path


def draw_tombench(source, count, rng, copy):
    rows = [
        (file.name, row) for file in sorted(source.glob("*.jsonl")) for row in file.read_bytes().splitlines()
    ]
    drawn = rng.sample(rows, count)
    copy.mkdir(exist_ok=True)
    for task in {name for name, _ in drawn}:
        (copy / task).write_bytes(b"\n".join(row for name, row in drawn if name == task))


def draw_tomato(source, count, rng, copy):
    copy.write_text(json.dumps(rng.sample(json.loads(source.read_bytes()), count)))


def explore(*arguments):
    subprocess.run([sys.executable, "-m", "explore", *arguments], check=True)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("source", type=Path)
    options.add_argument("--questions", type=int, required=True)
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--config", default="granite")
    arguments = options.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    copy, answers = arguments.work / arguments.source.name, arguments.work / "answers.json"
    draw = draw_tombench if arguments.source.is_dir() else draw_tomato
    draw(arguments.source, arguments.questions, random.Random(0), copy)
    explore("infer", copy, "--config", arguments.config, "--out", answers, "--run", arguments.work / "run")
    explore("score", answers, "--answers", copy)
