"""Trains a model in several ways on equal tokens, and compares each with plain SFT.

Everything is kept in --work, and a rerun goes on where it stopped. Each seed searches stories of its own.
"""

import asyncio
import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import check, mean_marks, parser, print_lead
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean
from explore.infer.answer_key import read_key, read_predictions
from explore.infer.stage import InferJob, answer_questions
from explore.judge.stage import Start, judge_run
from explore.questions.question import LETTERS
from explore.questions.workspace import write_shortcut_proof_valid
from explore.reports.blocks import percent
from explore.runs.run import Run
from explore.search.stage import SearchJob, search_corpus
from explore.stories.corpus import LETTERED_FILE, find_trials
from explore.train.stage import TrainJob, train_plain, train_run

PUBLISHED, PROOF = "published", "shortcut-proof"
# The gain that is wanted on shortcut-proof questions, and the loss on published ones that must be ruled out.
TARGET = 0.05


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
    if run.training.model.exists():
        return
    design = DESIGNS[arguments.profile]
    stories = arguments.stories or design.stories
    settings = load_settings(arguments.profile, {**design.settings, "seed": seed, "limit": stories})
    if arm == "plain":
        await train_plain(TrainJob(run, baseline_of=ours), arguments.corpus, settings, Progress())
        return
    if arm == "unsearched":
        settings = settings.replace_in("search", strategy="random")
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
        flags = {"target.model": str(run.training.model)}
        await answer_questions(
            InferJob(folder, out, run), load_settings(arguments.profile, flags, whole=True), Progress()
        )
    letters = read_predictions(out)
    return {
        place: asked.accepts(LETTERS.find(letters[place])) for place, asked in read_key(folder, ()).items()
    }


def report(test, by_arm):
    """`by_arm` has each seed's marks. Returns the default's lead on plain SFT."""
    print(f"\n{test}: {len(by_arm['plain'][0])} questions")
    for arm, models in by_arm.items():
        accuracy = ClusteredMean((place[0], right) for place, right in mean_marks(models).items()).share()
        print(f"{arm:11} {percent(accuracy)}, by story, for the models that were trained here")
    if "unsearched" in by_arm:
        print_lead("unsearched minus plain", by_arm["unsearched"], by_arm["plain"])
        print_lead("default minus unsearched", by_arm["default"], by_arm["unsearched"])
    return print_lead("default minus plain", by_arm["default"], by_arm["plain"])


def meets_targets(found):
    published, proof = (report(test, found[test]) for test in (PUBLISHED, PROOF))
    gains = check(
        proof.mean >= TARGET and proof.is_above(0),
        "5 points over plain SFT on shortcut-proof questions, with an interval above 0",
    )
    holds = check(
        published.mean >= 0 and published.is_above(-TARGET),
        "no loss on published questions, with an interval above -5",
    )
    return gains and holds


def report_tokens(work, arms, seeds):
    for arm in arms:
        runs = [Run(work / f"seed{seed}" / arm) for seed in seeds]
        trained = [run.training.read_report().tokens for run in runs]
        searched = [sum(result.tokens for result in run.results.values()) for run in runs]
        print(f"{arm:11} trained on {trained} tokens, and searched with {searched}")


async def main(arguments):
    design = DESIGNS[arguments.profile]
    write_tests(arguments.corpus, arguments.work, design)
    seeds = range(arguments.seed, arguments.seed + (arguments.seeds or design.seeds))
    found = {test: {arm: [] for arm in design.arms} for test in (PUBLISHED, PROOF)}
    for seed in seeds:
        for arm in design.arms:
            await train(arm, seed, arguments)
            for test, by_arm in found.items():
                by_arm[arm].append(await marks(arm, seed, test, arguments))
    report_tokens(arguments.work, design.arms, seeds)
    return meets_targets(found)


if __name__ == "__main__":
    options = parser(__doc__, stories=None)
    options.add_argument("--profile", choices=DESIGNS, default="laptop")
    options.add_argument("--seeds", type=int, help="how many; it takes two or more to meet a target")
    options.add_argument("--work", type=Path, required=True)
    raise SystemExit(not asyncio.run(main(options.parse_args())))
