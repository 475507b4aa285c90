"""A scripted writer and a perfect verifier, both behind the fake vLLM server."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

from explore.prompts.traces import Trace, render_steps
from explore.runs.run import Run
from explore.verifier.stage import VerifierDirectory
from tests.cli.support import explore
from tests.fake_vllm import FakeVllm
from tests.simulated import SimulatedTarget


class Knowing(FakeVllm):
    """As a writer it goes wrong in most traces. As a verifier it knows whether the last line is true."""

    def __init__(self, store):
        super().__init__(SimulatedTarget())
        self.cases = [case for split in ("train", "valid", "test") for case in store.cases(split)]
        self.write, self.sureness = self.trace, 9

    def problem(self, text):
        case = next(case for case in self.cases if f"<user>{render_steps(case.story)}\n\n" in text)
        return next(each for each in case.problems if f"Question: {each.entry.question}\n" in text)

    def trace(self, text, body):
        problem, draw = self.problem(text), random.Random(body["seed"]).random()
        if draw < 0.15:
            return "I would rather not."
        if draw < 0.45:
            return problem.trace.text()
        wrong = next(each for each in problem.entry.options if each != problem.trace.answer)
        *steps, last = problem.trace.steps
        return Trace((*steps, replace(last, value=wrong) if draw < 0.8 else last), wrong).text()

    def next_logits(self, text):
        if "Answer with the option" in text:
            return super().next_logits(text)
        line = re.search(r"(?:<user>)?(.*)\n<assistant>\n$", text)[1]
        logits = np.full(256, -30.0) - np.arange(256) / 1000
        logits[ord("-")] = 0
        logits[ord("+")] = self.sureness * (1 if line in self.problem(text).trace.lines() else -1)
        return logits


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("verifier", "data", "--out", tmp_path / "v", "--stories", 20)
    return VerifierDirectory(Run(tmp_path / "v"))


@pytest.fixture
def writer(store):
    with Knowing(store) as fake:
        yield fake


@pytest.fixture
def verifier(store):
    with Knowing(store) as fake:
        yield fake
