"""Replies from inferred, true and shuffled states against those from none, on some turns of ESConv.

It leaves out the ratings of `explore score`, which cost more than all the rest. A rerun resumes.
"""

import argparse
import asyncio
from dataclasses import replace
from itertools import islice
from pathlib import Path

from benchmarks.common import check
from explore.cli import console
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.dialogue import metrics
from explore.dialogue.annotate import JobRunner, annotate
from explore.dialogue.chats import ANNOTATIONS_FILE, read_chats
from explore.dialogue.judging import PREFERRED, measure_preferences
from explore.dialogue.reply import get_annotated_states, write_replies
from explore.reports.scores import present_reply_differences
from explore.runs.run import Run
from explore.system.files import write_lines

# Before that, the two have only greeted each other.
WORDS_SAID = 40
PLAIN = "Write the supporter's next reply, in at most 30 words. Give only its text."
AGAINST_PLAIN = "none, with the plain instruction"


def chosen_turns(given):
    chats = islice(read_chats(given.esconv, []).values(), given.skip, given.skip + given.chats)
    for chat in chats:
        under_way = (
            each for each in chat if sum(len(one.text.split()) for one in each.history) >= WORDS_SAID
        )
        yield from (replace(each, split="test") for each in islice(under_way, given.turns))


async def compared(name, replies, baseline, runner, against="none"):
    write_lines(runner.run.path.parent / f"{name}.jsonl", (each.as_json() for each in replies))
    pairs = metrics.pair_up(replies, baseline)
    wanted = metrics.choose_metrics([*replies, *baseline], runner.settings.reply.embedder, {})
    differences = metrics.compare(pairs, wanted) | await measure_preferences(pairs, runner)
    console.show(present_reply_differences(name, against, differences))
    return differences[PREFERRED]


async def compare_annotated(turns, chats, plain, runner):
    await annotate(turns, replace(runner, run=Run(folder := turns.with_name("annotated"))))
    annotated = read_chats(folder / ANNOTATIONS_FILE, [])
    for name in ("true", "shuffled"):
        states = get_annotated_states(annotated, name == "shuffled", runner.settings.seed)
        await compared(name, await write_replies(chats, None, runner, states), plain, runner, AGAINST_PLAIN)


async def main(given):
    settings, turns = load_settings(given.config, {}), given.work / "turns.jsonl"
    write_lines(turns, (each.as_json() for each in chosen_turns(given)))
    runner, chats = JobRunner(Run(given.work / "replies"), settings, Progress()), read_chats(turns, [])
    baseline = await write_replies(chats, None, runner)
    write_lines(given.work / "none.jsonl", (each.as_json() for each in baseline))
    replies = await write_replies(chats, settings.target, runner)
    inferred = await compared("inferred", replies, baseline, runner)
    plain_runner = replace(runner, settings=settings.replace_in("reply", baseline_instruction=PLAIN))
    plain = await write_replies(chats, None, plain_runner)
    await compared("inferred", replies, plain, runner, AGAINST_PLAIN)
    if not given.only_inferred:
        await compare_annotated(turns, chats, plain, runner)
    return check(inferred.difference.interval[0] > 0, "the judge prefers replies from inferred states")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("esconv", type=Path)
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--skip", type=int, default=8, help="chats; the method was chosen on the first 8")
    options.add_argument("--chats", type=int, default=12)
    options.add_argument("--turns", type=int, default=4)
    options.add_argument("--only-inferred", action="store_true")
    options.add_argument("--config", default=str(Path(__file__).with_name("dialogue.yaml")))
    raise SystemExit(not asyncio.run(main(options.parse_args())))
