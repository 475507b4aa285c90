"""Trains a model in several ways on equal tokens, and compares each with plain SFT.

Everything is kept in --work, and a rerun goes on where it stopped. Each seed searches stories of its own.
"""

import asyncio
import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import check, parser
from explore.config.loading import load_settings, whole_settings
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean
from explore.infer.answer_key import read_key, read_predictions
from explore.infer.stage import InferJob, answer_questions
from explore.judge.stage import Start, judge_run
from explore.questions.question import LETTERS
from explore.questions.workspace import write_shortcut_proof_valid
from explore.reports.formatting import percent, points
from explore.runs.run import Run
from explore.runs.training import DataReport, TrainingFiles
from explore.search.stage import SearchJob, search_corpus
from explore.settings.schema import changed
from explore.stories.corpus import LETTERED_FILE, find_trials
from explore.system.files import read_record
from explore.train.stage import TrainJob, train_plain, train_run

PUBLISHED, PROOF = "published", "shortcut-proof"


@dataclass(frozen=True)
class Design:
    """`tested` counts valid stories. Each gives some 70 published questions, or 28 shortcut-proof ones.

    With `asked`, only so many of a story's questions are drawn, which buys more stories for the tokens.
    """

    arms: tuple[str, ...]
    seeds: int
    stories: int
    tested: dict[str, int]
    settings: dict[str, object]
    asked: int | None = None


DESIGNS = {
    "laptop": Design(
        ("default", "plain", "unsearched"),
        seeds=3,
        stories=10,
        tested={PUBLISHED: 15, PROOF: 37},
        settings={"search.budget": 100, "search.keep": 10, "train.cutoff": 3500},
    ),
    "granite": Design(
        ("default", "plain"),
        seeds=1,
        stories=2,
        tested={PUBLISHED: 5, PROOF: 5},
        asked=10,
        settings={
            "search.budget": 50,
            "search.keep": 5,
            "train.cutoff": 3072,
            "train.recipe": "cpu-lora",
            # Only the top 8 of its 40 layers, since the backward pass of all would not fit in memory.
            "train.arguments": {
                "lora_target": ",".join(
                    f"layers.{layer}.{part}_proj"
                    for layer in range(32, 40)
                    for part in ("self_attn.q", "self_attn.v", "self_attn.o", "mlp.up", "mlp.down")
                ),
                "learning_rate": 3e-4,
                "warmup_steps": 2,
                "save_steps": 2,
            },
        },
    ),
}


async def train(arm, seed, arguments):
    run, ours = (Run(arguments.work / f"seed{seed}" / name) for name in (arm, "default"))
    if TrainingFiles(run).model.exists():
        return
    design = DESIGNS[arguments.profile]
    stories = arguments.stories or design.stories
    settings = load_settings(arguments.profile, {**design.settings, "seed": seed, "limit": stories})
    if arm == "plain":
        await train_plain(run, ours, arguments.corpus, settings, Progress())
        return
    if arm == "unsearched":
        settings = changed(settings, "search", strategy="random")
    job = SearchJob(arguments.corpus, None, arguments.first + seed * stories)
    await search_corpus(job, settings, run, Progress())
    await judge_run(run, settings, Start(), Progress())
    await train_run(TrainJob(run), settings, Progress())


def write_tests(corpus, work, design):
    whole = {PUBLISHED: corpus / "valid", PROOF: work / f"all-{PROOF}"}
    if not whole[PROOF].exists():
        write_shortcut_proof_valid(corpus, whole[PROOF], 0, design.tested[PROOF])
    for test, source in whole.items():
        for trial in find_trials(source)[: design.tested[test]]:
            file = (
                shutil.copytree(source / trial.id, work / test / trial.id, dirs_exist_ok=True) / LETTERED_FILE
            )
            questions = json.loads(file.read_text())
            drawn = random.Random(trial.id).sample(list(questions), len(questions))[: design.asked]
            file.write_text(json.dumps({name: each for name, each in questions.items() if name in drawn}))


async def marks(arm, seed, test, arguments):
    """Whether the arm's model is right, by story and question."""
    run = Run(arguments.work / f"seed{seed}" / arm)
    folder = arguments.work / test
    if not (out := run.path / f"{test}.json").exists():
        flags = {"target.model": str(TrainingFiles(run).model)}
        await answer_questions(
            InferJob(folder, out, run), whole_settings(arguments.profile, flags), Progress()
        )
    letters = read_predictions(out)
    return {place: letters[place] == LETTERS[each.answer] for place, each in read_key(folder, ()).items()}


def over_seeds(found, arm):
    """Each question's mean over the seeds, so that an interval is by story and not also by seed."""
    runs = [each for (name, _), each in found.items() if name == arm]
    return {place: sum(each[place] for each in runs) / len(runs) for place in runs[0]}


def lead(first, second):
    return ClusteredMean((place[0], first[place] - second[place]) for place in first).difference()


def report(test, found, seeds):
    means = {arm: over_seeds(found, arm) for arm, _ in found}
    print(f"\n{test}: {len(means['plain'])} questions")
    for arm, each in means.items():
        accuracy = ClusteredMean((place[0], right) for place, right in each.items()).share()
        by_seed = ", ".join(f"{100 * lead(found[arm, n], found['plain', n]).mean:+.1f}" for n in seeds)
        print(f"{arm:11} {percent(accuracy)}; less plain {points(lead(each, means['plain']))} ({by_seed})")
    if "unsearched" in means:
        print(f"default less unsearched: {points(lead(means['default'], means['unsearched']))}")
    return lead(means["default"], means["plain"])


def report_tokens(work, arms, seeds):
    for arm in arms:
        runs = [Run(work / f"seed{seed}" / arm) for seed in seeds]
        trained = [read_record(TrainingFiles(run).report, DataReport).tokens for run in runs]
        searched = [sum(result.tokens for result in run.results()) for run in runs]
        print(f"{arm:11} trained on {trained} tokens, and searched with {searched}")


async def main(arguments):
    design = DESIGNS[arguments.profile]
    write_tests(arguments.corpus, arguments.work, design)
    seeds, found = range(arguments.seed, arguments.seed + design.seeds), {PUBLISHED: {}, PROOF: {}}
    for seed in seeds:
        for arm in design.arms:
            await train(arm, seed, arguments)
            for test, each in found.items():
                each[arm, seed] = await marks(arm, seed, test, arguments)
    report_tokens(arguments.work, design.arms, seeds)
    published, proof = (report(test, each, seeds) for test, each in found.items())
    gains = check(
        proof.mean >= 0.05 and proof.is_above(0), "5 points over plain SFT on shortcut-proof questions"
    )
    return check(published.mean >= 0, "no loss on published questions") and gains


if __name__ == "__main__":
    options = parser(__doc__, stories=None)
    options.add_argument("--profile", choices=DESIGNS, default="laptop")
    options.add_argument("--work", type=Path, required=True)
    raise SystemExit(not asyncio.run(main(options.parse_args())))
