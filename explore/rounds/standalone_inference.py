"""Answers the test set with one fine-tuned model on vLLM. It needs nothing but vLLM.

Each question is asked by itself, with its story. By default it gives the submitted answers, as again.json:

    python inference.py [--workflow direct|rotate|reason|by-type] [--model DIR] [--test DIR] [--out FILE]
"""

from __future__ import annotations

import argparse
import hashlib
import itertools
import json
import math
import os
import random
import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path
from string import ascii_lowercase as letters
from typing import Any

# In the copy that the task gets, the text of this module stands here.
from explore.prompts.replies import read_reasoned_reply, without_thoughts

SETTINGS: dict[str, Any] = {}

ASK_LETTER = "Answer with the option's letter only."
ASK_REASONS = 'Reason from the story step by step. Then end with a line "Answer: " and the letter.'
ONE_TOKEN: dict[str, Any] = {"temperature": 0, "max_tokens": 1}

# The story's id, the question's id, the story, the question and its options.
TestQuestion = tuple[str, str, str, str, list[str]]


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def lines_of(dialogue: Any) -> list[str]:
    if isinstance(dialogue, list):
        return [line for part in dialogue for line in lines_of(part)]
    if isinstance(dialogue, str):
        return [line.strip() for line in clean(dialogue).splitlines() if line.strip()]
    turns = [(dialogue["speaker"], dialogue["line"])] if "speaker" in dialogue else dialogue.items()
    return [f"{clean(speaker)}: {clean(line)}" for speaker, line in turns]


def story_text(story: dict[str, Any]) -> str:
    characters = clean(story.get("characters information") or "")
    blocks = [f"Characters: {characters}"] if characters else []
    for number, key in enumerate(sorted(story["story"], key=lambda key: int(re.sub(r"\D", "", key))), 1):
        background, dialogue = story["story"][key]["background"], story["story"][key]["dialogue"]
        blocks.append("\n".join(filter(None, (f"Scenario {number}", clean(background), *lines_of(dialogue)))))
    return "\n\n".join(blocks)


def read_questions(test: Path) -> list[TestQuestion]:
    questions = []
    for file in sorted(test.glob("*/story.json"), key=lambda file: (len(str(file)), file)):
        story = story_text(json.loads(file.read_bytes()))
        for name, entry in json.loads(file.with_name("question_new.json").read_bytes()).items():
            question, *options = (" ".join(clean(t).split()) for t in (entry["question"], *entry["options"]))
            if any(
                option[:2].lower() not in (f"{letter}.", f"{letter})", f"{letter}:")
                for letter, option in zip(letters, options)
            ):
                raise ValueError(f"{file.parent} {name}: this script needs options that start 'a.', 'b.'.")
            texts = [option[2:].lstrip() for option in options]
            questions.append((file.parent.name, name, story, question, texts))
    return questions


def task_text(question: str, options: list[str], instruction: str) -> str:
    listed = "".join(f"{letter}. {option}\n" for letter, option in zip(letters, options))
    return f"Question: {question}\n{listed}{instruction}"


def prompt_text(story: str, task: str) -> str:
    """Applies the chat template that the model was trained with. Control tokens in a story stay text."""
    turn = re.sub(r"<\|(\w+)\|>", r"<| \1 |>", f"{story}\n\n{task}")
    for token in SETTINGS["control_tokens"]:
        turn = turn.replace(token, f"{token[0]} {token[1:-1]} {token[-1]}")
    return f"{SETTINGS['before']}{turn}{SETTINGS['after']}"


class VllmModel:
    def __init__(self, folder: str) -> None:
        import vllm

        self.fell_back: list[tuple[str, str]] = []
        # Log-probabilities after masking are exact for every letter. Older versions give them on V0.
        engine = SETTINGS["engine"] | {"max_logprobs": 128, "enable_prefix_caching": True}
        if hasattr(vllm.EngineArgs, "logprobs_mode"):
            engine["logprobs_mode"] = "processed_logprobs"
        else:
            os.environ.setdefault("VLLM_USE_V1", "0")
        self.llm, self.sampling = vllm.LLM(folder, **engine), vllm.SamplingParams

    def generate(self, texts: list[str], sampling: list[dict[str, Any]]) -> list[Any]:
        encode = self.llm.get_tokenizer().encode
        prompts = [{"prompt_token_ids": encode(text, add_special_tokens=False)} for text in texts]
        replies = self.llm.generate(prompts, [self.sampling(**given) for given in sampling])
        return [reply.outputs[0] for reply in replies]

    def probabilities(self, questions: list[TestQuestion]) -> list[list[float]]:
        """Returns the probability of each option's letter as the next token, summed over its spellings."""
        texts, sampling, results = [], [], []
        for _, _, story, question, options in questions:
            texts.append(prompt_text(story, task_text(question, options, ASK_LETTER)) + SETTINGS["prefix"])
            allowed = [token for tokens in SETTINGS["letter_tokens"][: len(options)] for token in tokens]
            sampling.append(ONE_TOKEN | {"allowed_token_ids": allowed, "logprobs": len(allowed)})
        for (*_, options), reply in zip(questions, self.generate(texts, sampling)):
            top = {token: math.exp(entry.logprob) for token, entry in reply.logprobs[0].items()}
            offered = SETTINGS["letter_tokens"][: len(options)]
            results.append([sum(top.get(token, 0) for token in tokens) for tokens in offered])
        return results


def direct(model: VllmModel, questions: list[TestQuestion]) -> list[int]:
    return [scores.index(max(scores)) for scores in model.probabilities(questions)]


def rotate(model: VllmModel, questions: list[TestQuestion]) -> list[int]:
    """Sums each option's probability over rotations of the options."""
    asked, totals = [], [[0.0] * len(options) for *_, options in questions]
    for total, (*rest, question, options) in zip(totals, questions):
        count = min(len(options), SETTINGS["orders"] or len(options))
        names_others = any(re.search(SETTINGS["names_others"], option) for option in options)
        count = 1 if names_others or re.search(SETTINGS["gives_letters"], question) else count
        shifts = (turn * len(options) // count for turn in range(count))
        asked += [(total, by, (*rest, question, options[by:] + options[:by])) for by in shifts]
    shown: list[Any] = [question for _, _, question in asked]
    for (total, by, _), scores in zip(asked, model.probabilities(shown)):
        for at, probability in enumerate(scores):
            total[(at + by) % len(total)] += probability
    return [total.index(max(total)) for total in totals]


def vote_of(reply: Any, options: list[str]) -> int | None:
    is_whole = reply.finish_reason == "stop"
    return read_reasoned_reply(without_thoughts(reply.text), options) if is_whole else None


def reason(model: VllmModel, questions: list[TestQuestion]) -> list[int]:
    """Takes the majority of sampled reasonings. The direct answer breaks a tie, or answers if none votes."""
    texts, sampling, choices = [], [], []
    for _, _, story, question, options in questions:
        task = task_text(question, options, ASK_REASONS)
        seeds = random.Random("\x1f".join((str(SETTINGS["seed"]), story, task)))
        texts += [prompt_text(story, task)] * SETTINGS["samples"]
        sampling += [
            SETTINGS["sampling"] | {"seed": seeds.getrandbits(31)} for _ in range(SETTINGS["samples"])
        ]
    replies = iter(model.generate(texts, sampling))
    for (story, name, *_, options), scores in zip(questions, model.probabilities(questions)):
        votes = Counter(vote_of(next(replies), options) for _ in range(SETTINGS["samples"]))
        if set(votes) == {None}:
            model.fell_back.append((story, name))
        ranks = [(votes[at], probability) for at, probability in enumerate(scores)]
        choices.append(ranks.index(max(ranks)))
    return choices


def by_type(model: VllmModel, questions: list[TestQuestion]) -> list[int]:
    """Gives each question to the workflow that did best on the valid questions of its type."""
    names = [SETTINGS["by_type"].get(name.rpartition("_")[0], "direct") for _, name, *_ in questions]
    choices = {
        name: iter(WORKFLOWS[name](model, [asked for asked, own in zip(questions, names) if own == name]))
        for name in sorted(set(names))
    }
    return [next(choices[name]) for name in names]


WORKFLOWS = {"direct": direct, "rotate": rotate, "reason": reason, "by-type": by_type}


def record_fallbacks(out: Path, workflow: str, fell_back: list[tuple[str, str]]) -> None:
    """Writes them where `explore score` looks. The entries for earlier answers stay."""
    file, digest = out.with_suffix(".infer-notes.json"), hashlib.sha256(out.read_bytes()).hexdigest()
    notes = json.loads(file.read_text()) if file.exists() else {}
    notes.pop(digest, None)
    if "reason" in (SETTINGS["by_type"].values() if workflow == "by-type" else [workflow]):
        notes[digest] = {"workflow": workflow, "fell_back": fell_back}
        print(f"{len(fell_back)} questions fell back to direct.")
    if notes or file.exists():
        file.write_text(json.dumps(notes))


def write_keeping(out: Path, content: bytes) -> None:
    """Other content that the file had is kept as NAME.old1, or under the next free number."""
    if out.is_file() and out.read_bytes() != content:
        backups = (out.with_suffix(f".old{number}") for number in itertools.count(1))
        backup = next(path for path in backups if not path.exists())
        backup.touch(0o600)
        print(f"The earlier {out} is kept as {shutil.copy(out, backup)}.")
    out.write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workflow", choices=WORKFLOWS, default=SETTINGS["workflow"])
    for name in ("model", "test", "out"):
        parser.add_argument(f"--{name}", type=Path, default=Path(__file__).resolve().parent / SETTINGS[name])
    given = parser.parse_args()
    if given.workflow == "by-type" and not SETTINGS["by_type"]:
        parser.error("The game chose no workflows by type for this model. Use another --workflow.")
    questions, answers = read_questions(given.test), dict[str, dict[str, str]]()
    model = VllmModel(str(given.model.resolve()))
    choices = WORKFLOWS[given.workflow](model, questions)
    for (story, name, *_), choice in zip(questions, choices):
        answers.setdefault(story, {})[name] = letters[choice]
    write_keeping(given.out, (json.dumps(answers, indent=2, ensure_ascii=False) + "\n").encode())
    record_fallbacks(given.out, given.workflow, model.fell_back)
    if 2 * len(model.fell_back) > len(questions):
        raise SystemExit(f"The workflow failed: most of the {len(questions)} answers are those of direct.")


if __name__ == "__main__":
    main()
