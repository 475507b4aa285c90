"""Tests a judged run's thresholds on other stories, beside two baselines, and gives its judge's costs.

The baselines get the same planted items: an NLI model reads the claims, and the run's own judge reasons about
a part of them, as it does under `judge.doubtful: 1`. All replies are kept in --work, so a rerun resumes.
"""

import argparse
import asyncio
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import get_args

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.common import check
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean
from explore.judge.claims import Checker, calibrate
from explore.judge.gate import draw_gate_items
from explore.judge.stage import STAGE, JudgeWorker, draw_gate_stories, plant_items
from explore.judge.story import make_case
from explore.judge.verification import Judge, find_state_anchor, make_anchor_case
from explore.models.backends import open_model
from explore.models.identity import Identity
from explore.models.protocol import Score
from explore.questions.types import questions_by_id
from explore.reports.blocks import percent, points
from explore.runs.manifest import Manifest, write_manifest
from explore.runs.run import Run
from explore.runs.verdicts import Calibration, Gate, GateItemKind
from explore.stories.corpus import find_trials, load_sketched_stories


class Entailment:
    """Gives an NLI model's entailment for yes, and its other two labels for no."""

    def __init__(self, name, dtype):
        self.identity = Identity(name, name)
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._network = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype).eval()

    async def review(self, reviews):
        return list(map(self._score, reviews))

    @torch.inference_mode()
    def _score(self, review):
        claim = review.turns[0].split("Claim: ", 1)[1]
        pair = self._tokenizer(review.context, claim, truncation="only_first", return_tensors="pt")
        logits = self._network(**pair).logits[0].tolist()
        yes = logits.pop(self._network.config.label2id["entailment"])
        no = float(torch.tensor(logits).logsumexp(0))
        return Score.of([yes, no], tokens=pair["input_ids"].shape[1], are_logprobs=False)


class Generated:
    """Counts the tokens that a model writes, and apart from them the single ones that are read from it."""

    def __init__(self, tokenizer):
        self.model, self.written, self.read, self._tokenizer = None, 0, 0, tokenizer

    async def generate(self, requests):
        completions = await self.model.generate(requests)
        self.written += sum(len(self._tokenizer.tokenize(each.text)) for each in completions)
        return completions

    async def review(self, reviews):
        self.read += len(reviews)
        return await self.model.review(reviews)


def worker_in(folder, model, settings):
    write_manifest(folder, Manifest())
    return JudgeWorker([model], settings, Progress(), Run(folder))


async def gate_of(worker, items, calibration):
    parts = [await worker.run_gate(story, items, calibration) for story in items]
    return Gate(tuple(plant for part in parts for plant in part.plants))


def unseen_items(run, corpus, settings):
    """From the first stories that the run lacks, with distractors of the kinds that its kept items have."""
    results, planted, by_story = list(run.results.values()), settings.judge.planted, {}
    trials = [trial for trial in find_trials(corpus) if trial.id not in run.results]
    kept = tuple(item for result in results for item in result.kept)
    others = islice(load_sketched_stories(trials, []), len(draw_gate_stories(run, settings)[0]))
    for item in draw_gate_items([replace(results[0], story=each, kept=kept) for each in others], planted, 0):
        by_story.setdefault(item.story.id, []).append(item)
    return by_story


async def nli_gate(run, items, settings, arguments):
    worker = worker_in(arguments.work / "nli", Entailment(arguments.nli, arguments.nli_dtype), settings)
    setting = plant_items(draw_gate_stories(run, settings)[1], settings)
    evidence = [each for story in setting for each in (await worker.read_planted(story, setting))[0]]
    return await gate_of(worker, items, calibrate(evidence, doubtful=0))


def every_nth(items, step):
    """Each story starts at another place, so that every type and kind is drawn."""
    return {story: own[at % step :: step] for at, (story, own) in enumerate(items.items())}


async def generated_an_item(run, worker, calibration, stories, tokenizer):
    tally, count = Generated(tokenizer), 0
    for result in (run.results[story] for story in stories):
        story, questions = result.story, questions_by_id(result.story)
        cases = [make_case(story, questions[item.id], item) for item in result.kept]
        anchors = filter(None, dict.fromkeys(map(find_state_anchor, result.kept)))
        cases += [make_anchor_case(story, anchor) for anchor in anchors]
        with worker.asking(worker.run, STAGE, story.id) as tally.model:
            judge = Judge(tally, story, worker.settings.judge, worker.settings.seed)
            await Checker(judge, calibration).decide(cases)
        count += len(result.kept)
    print(
        f"  on {count} kept items, each: {tally.written / count:.1f} written, {tally.read / count:.1f} read"
    )
    return (tally.written + tally.read) / count


def show(name, gate):
    print(f"\n{name}, on {len(gate.plants)} planted items: {percent(gate.balanced_accuracy())}")
    for kind, part in {"all": gate, **gate.by_type}.items():
        if balanced := part.balanced_accuracy():
            shares = [
                f"{each} {share.mean:.0%}" for each in get_args(GateItemKind) if (share := part.share(each))
            ]
            print(f"  {kind:15} {len(part.plants):4} {percent(balanced)}", *shares, sep="  ", flush=True)


def show_hardness(run):
    before, after = ClusteredMean(), ClusteredMean()
    for story in run.judged:
        for item in run.results[story].kept:
            before.add(story, item.accuracy)
        for verdict in (each for each in run.judged.get(story).verdicts if each.accepted):
            after.add(story, verdict.item.accuracy)
    for name, tally in (("kept", before), ("accepted", after)):
        print(f"The target on {tally.share().count} {name} items: {percent(tally.share())}")
    print(
        f"The judge adds {points(ClusteredMean.jointly(lambda now, then: now - then, after, before))} points."
    )


async def by_claims(run, items, settings, arguments):
    async with open_model(settings.judge) as model:
        worker = worker_in(arguments.work / "claims", model, settings)
        show("Claims", gate := await gate_of(worker, items, run.gate().calibration))
    least = min(part.balanced_accuracy().mean for part in gate.by_type.values())
    return [
        check(gate.balanced_accuracy().mean >= 0.8, "80% balanced accuracy"),
        check(least >= 0.7, "70% for each type"),
    ]


async def by_nli(run, items, settings, arguments):
    show("NLI", await nli_gate(run, items, settings, arguments))
    return []


async def by_reasoning(run, items, settings, arguments):
    async with open_model(settings.judge) as model:
        old = worker_in(arguments.work / "reasoning", model, settings)
        show("Reasoning alone", await gate_of(old, every_nth(items, arguments.every), Calibration()))
    return []


async def costs(run, items, settings, arguments):
    show_hardness(run)
    tokenizer = AutoTokenizer.from_pretrained(settings.judge.weights or settings.judge.model)
    print("\nTokens by claims, and by reasoning alone:")
    async with open_model(settings.judge) as model:
        judged, new = list(run.judged), JudgeWorker([model], settings, Progress(), run)
        now = await generated_an_item(run, new, run.gate().calibration, judged, tokenizer)
        old = worker_in(arguments.work / "costs", model, settings)
        then = await generated_an_item(run, old, Calibration(), judged[: arguments.stories], tokenizer)
    return [check(now <= then / 10, "a tenth of the generated tokens")]


PARTS = {"claims": by_claims, "nli": by_nli, "reasoning": by_reasoning, "costs": costs}


async def main(arguments):
    run = Run.open(arguments.run)
    settings = load_settings(None, {}, recorded=run.settings_for(STAGE))
    items = unseen_items(run, arguments.corpus, settings)
    return [met for name in arguments.parts for met in await PARTS[name](run, items, settings, arguments)]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("run", type=Path)
    options.add_argument("corpus", type=Path)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--nli", default="facebook/bart-large-mnli")
    options.add_argument("--nli-dtype", default="bfloat16", help="float32, on a processor that lacks it")
    options.add_argument("--every", type=int, default=10, help="reason about every Nth planted item")
    options.add_argument("--stories", type=int, default=1, help="stories whose kept items are reasoned about")
    raise SystemExit(not all(asyncio.run(main(options.parse_args()))))
