"""A simulated target behind vLLM's HTTP interface, as its versions differ, with faults on demand."""

import json
import re

import numpy as np

from explore.prompts.render import Prompt
from tests.loopback import Loopback

TURN = re.compile(r"<user>(.*?)(?:\n\n)?Question: (.*?)\n(a\. .*)\nAnswer with", re.DOTALL)
VOCABULARY = 256
# The prompts that opening a current server takes for a run that has begun, and all of a new run's that are
# not its own: those, the choice of spellings, and the check of the weights at the end.
OPENING, CHECKS = 7, 13


def refusal(status, message):
    return status, {"error": {"message": message, "code": status}}, {}


def is_about_story(body):
    """A fault that spares the rest lets a stage that stops check the weights, and so keep its replies."""
    return "Scenario " in body["prompt"][0]


def parse(text):
    context, question, options = TURN.search(text).groups()
    return Prompt(context, question, tuple(line[3:] for line in options.split("\n")))


def add_drift(server, size, seed=0):
    """Identical requests then get slightly different answers, as on a GPU."""
    exact, rng = server.target.logits, np.random.default_rng(seed)
    server.target.logits = lambda prompt: exact(prompt) + size * rng.standard_normal(len(prompt.options))


class FakeVllm(Loopback):
    """Tokens are characters. `version` is "current", "old" (no logprob_token_ids) or "V0" (which
    also reports after the bias). `fault(body)` may give a reply in place of a completion.
    `write(text, body)` gives the text for a prompt that asks for more than one token."""

    def __init__(self, target):
        self.target = target
        self.version = "current"
        self.models = [{"id": "served", "root": "weights"}]
        self.key = None
        self.max_length = 100_000
        self.fault = lambda body: False
        self.requests = []
        self.constraint = "structured_outputs"
        self.write = lambda text, body: "Hello."

    @property
    def prompts(self):
        return [text for body in self.requests for text in body["prompt"]]

    @property
    def about_stories(self):
        """The prompts that are not checks of the server."""
        return [text for text in self.prompts if "Scenario 1" in text]

    def answer(self, path, body, headers):
        if self.key and path.startswith("/v1") and headers["Authorization"] != f"Bearer {self.key}":
            return 401, {"error": f"Unauthorized: {headers['Authorization']}"}, {}
        if path == "/health":
            return 200, b"", {}
        if path == "/v1/models":
            return 200, {"data": self.models}, {}
        if path == "/tokenize":
            return self.tokenize(body)
        if path == "/detokenize":
            return 200, {"prompt": "".join(map(chr, body["tokens"]))}, {}
        if path != "/v1/completions":
            return 404, {"detail": "Not Found"}, {}
        self.requests.append(body)
        faulty = self.fault(body)
        return self.complete(body) if faulty is False else faulty

    def tokenize(self, body):
        if "prompt" in body:
            return 200, {"tokens": list(map(ord, body["prompt"]))}, {}
        text = "".join(f"<{each['role']}>{each['content']}\n" for each in body["messages"])
        return 200, {"tokens": list(map(ord, text + "<assistant>\n" * body["add_generation_prompt"]))}, {}

    def complete(self, body):
        if "logprobs" not in body:
            return self.generate(body)
        if body["logprobs"] > 20:
            return refusal(400, "Requested sample logprobs is greater than max allowed: 20")
        if any(len(text) > self.max_length for text in body["prompt"]):
            return refusal(400, f"This model's maximum context length is {self.max_length} tokens.")
        choices = [
            {"index": index, "logprobs": {"top_logprobs": [self.top(text, body)]}}
            for index, text in enumerate(body["prompt"])
        ]
        usage = {"prompt_tokens": sum(map(len, body["prompt"]))}
        return 200, {"choices": choices[::-1], "usage": usage}, {}

    def generate(self, body):
        [prompt] = body["prompt"]
        is_forced = "zq7" in json.dumps(body.get(self.constraint))
        text = '"zq7"' if is_forced else "Hello." if "Say hello" in prompt else self.write(prompt, body)
        room = 4 * body["max_tokens"]
        choice = {"index": 0, "text": text[:room], "finish_reason": "stop" if len(text) <= room else "length"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": len(prompt), "completion_tokens": 1}}, {}

    def next_logits(self, text):
        letters = self.target.logits(parse(text))
        logits = np.full(VOCABULARY, -12.0) - np.arange(VOCABULARY) / 1000
        logits[ord("0") : ord("9") + 1] = max(letters) - 5
        logits[ord("a") : ord("a") + len(letters)] = letters
        return logits

    def top(self, text, body):
        logits = self.next_logits(text)
        biased = logits + [body.get("logit_bias", {}).get(str(token), 0) for token in range(VOCABULARY)]
        sampled, logits = int(biased.argmax()), biased if self.version == "V0" else logits
        logprobs = np.maximum(logits - np.logaddexp.reduce(logits), -9999)
        shown = np.argsort(-logprobs)[: body["logprobs"]]
        if self.version == "current":
            shown = body.get("logprob_token_ids", shown)
        return {f"token_id:{token}": float(logprobs[token]) for token in (sampled, *shown)}
