"""Trains the laptop's model in several ways on equal tokens, and compares each with plain SFT.

Everything is kept in --work, and a rerun goes on where it stopped. Each seed searches stories of its own.
"""

import asyncio
from pathlib import Path

from benchmarks.common import check, parser
from explore.config.loading import load_settings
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
from explore.system.files import read_record
from explore.train.stage import TrainJob, train_plain, train_run

ARMS = ("default", "plain", "unsearched")
PUBLISHED, PROOF = "published", "shortcut-proof"
# Of the valid stories. Each gives some 70 published questions, or 28 shortcut-proof ones.
STORIES = {PUBLISHED: 15, PROOF: 37}
SETTINGS = {"search.budget": 200, "search.keep": 20, "judge.model": "none", "train.cutoff": 3072}
SETTINGS |= {"train.arguments": {"learning_rate": 3e-4, "warmup_steps": 2}}


async def train(arm, seed, arguments):
    run, ours = (Run(arguments.work / f"seed{seed}" / name) for name in (arm, "default"))
    if TrainingFiles(run).model.exists():
        return
    settings = load_settings(None, {**SETTINGS, "seed": seed, "limit": arguments.stories})
    if arm == "plain":
        await train_plain(run, ours, arguments.corpus, settings, Progress())
        return
    if arm == "unsearched":
        settings = changed(settings, "search", strategy="random")
    job = SearchJob(arguments.corpus, None, arguments.first + seed * arguments.stories)
    await search_corpus(job, settings, run, Progress())
    await judge_run(run, settings, Start(), Progress())
    await train_run(TrainJob(run), settings, Progress())


async def marks(arm, seed, test, arguments):
    """Whether the arm's model is right, by story and question."""
    run = Run(arguments.work / f"seed{seed}" / arm)
    folder, out = (
        (arguments.corpus / "valid" if test == PUBLISHED else arguments.work / PROOF),
        run.path / f"{test}.json",
    )
    if not out.exists():
        settings = load_settings(
            "laptop", {"target.model": str(TrainingFiles(run).model), "limit": STORIES[test]}
        )
        await answer_questions(InferJob(folder, out, run), settings, Progress())
    key = read_key(folder, ())
    return {place: letter == LETTERS[key[place].answer] for place, letter in read_predictions(out).items()}


def over_seeds(found, arm):
    """Each question's mean over the seeds, so that an interval is by story and not also by seed."""
    runs = [each for (name, _), each in found.items() if name == arm]
    return {place: sum(each[place] for each in runs) / len(runs) for place in runs[0]}


def lead(first, second):
    return ClusteredMean((place[0], first[place] - second[place]) for place in first).difference()


def report(test, found, seeds):
    means = {arm: over_seeds(found, arm) for arm in ARMS}
    print(f"\n{test}: {len(means['plain'])} questions")
    for arm, each in means.items():
        accuracy = ClusteredMean((place[0], right) for place, right in each.items()).share()
        by_seed = ", ".join(f"{100 * lead(found[arm, n], found['plain', n]).mean:+.1f}" for n in seeds)
        print(f"{arm:11} {percent(accuracy)}; less plain {points(lead(each, means['plain']))} ({by_seed})")
    print(f"default less unsearched: {points(lead(means['default'], means['unsearched']))}")
    return lead(means["default"], means["plain"])


def report_tokens(work, seeds):
    for arm in ARMS:
        runs = [Run(work / f"seed{seed}" / arm) for seed in seeds]
        trained = [read_record(TrainingFiles(run).report, DataReport).tokens for run in runs]
        searched = [sum(result.tokens for result in run.results()) for run in runs]
        print(f"{arm:11} trained on {trained} tokens, and searched with {searched}")


async def main(arguments):
    if not (arguments.work / PROOF).exists():
        write_shortcut_proof_valid(arguments.corpus, arguments.work / PROOF, 0, STORIES[PROOF])
    seeds, found = range(arguments.seed, arguments.seed + arguments.seeds), {PUBLISHED: {}, PROOF: {}}
    for seed in seeds:
        for arm in ARMS:
            await train(arm, seed, arguments)
            for test, each in found.items():
                each[arm, seed] = await marks(arm, seed, test, arguments)
    report_tokens(arguments.work, seeds)
    published, proof = (report(test, each, seeds) for test, each in found.items())
    gains = check(
        proof.mean >= 0.05 and proof.is_above(0), "5 points over plain SFT on shortcut-proof questions"
    )
    return check(published.mean >= 0, "no loss on published questions") and gains


if __name__ == "__main__":
    options = parser(__doc__, stories=10)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--work", type=Path, required=True)
    raise SystemExit(not asyncio.run(main(options.parse_args())))
