"""What the benchmarks share: their stories, and how they state a target."""

import argparse
from pathlib import Path

from explore.questions.library import Library
from explore.stats import Tally
from explore.stories.corpus import EXAMPLES, find_trials, load_story


def parser(description, stories):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("corpus", nargs="?", type=Path, default=EXAMPLES, help="DynToM in any form")
    arguments.add_argument("--stories", type=int, default=stories)
    arguments.add_argument("--seed", type=int, default=0)
    return arguments


def search_parser(description, stories):
    arguments = parser(description, stories)
    arguments.add_argument("--allow-shortcuts", dest="shortcut_proof", action="store_false")
    return arguments


def spread_stories(corpus, count):
    """Training stories taken evenly from the whole corpus, and the corpus as a library."""
    trials = find_trials(corpus, ["train"])
    return [load_story(trial) for trial in trials[:: max(1, len(trials) // count)][:count]], Library(trials)


def interval(estimate, digits=3):
    low, high = estimate.interval or (float("nan"),) * 2
    return f"{estimate.mean:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def paired(first, second):
    """The mean of first - second, from two maps of story to value."""
    return Tally((story, first[story] - second[story]) for story in first).mean()


def check(met, target):
    print(f"{'met' if met else 'MISSED'}: {target}")
    return met
