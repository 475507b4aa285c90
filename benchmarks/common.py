"""What the benchmarks share: their stories, and how they state a target."""

import argparse
from pathlib import Path

from explore.core.stats import ClusteredMean
from explore.questions.corpus_index import CorpusIndex
from explore.stories.corpus import EXAMPLES, find_trials, load_story


def parser(description, stories):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("corpus", nargs="?", type=Path, default=EXAMPLES, help="DynToM in any form")
    arguments.add_argument("--stories", type=int, default=stories)
    arguments.add_argument("--first", type=int, default=0, help="stories to pass over")
    arguments.add_argument("--seed", type=int, default=0)
    return arguments


def search_parser(description, stories):
    arguments = parser(description, stories)
    arguments.add_argument("--allow-shortcuts", dest="shortcut_proof", action="store_false")
    return arguments


def chosen_stories(arguments):
    """Training stories in a row, so that those for tuning can be kept apart from those that are reported."""
    trials = find_trials(arguments.corpus, ["train"])
    chosen = trials[arguments.first : arguments.first + arguments.stories]
    return list(map(load_story, chosen)), CorpusIndex(trials)


def interval(estimate, digits=3):
    low, high = estimate.interval or (float("nan"),) * 2
    return f"{estimate.mean:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def paired(first, second):
    """The mean of first - second, from two maps of story to value."""
    return ClusteredMean((story, first[story] - second[story]) for story in first).mean()


def check(met, target):
    print(f"{'met' if met else 'MISSED'}: {target}")
    return met
