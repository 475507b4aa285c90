"""What the benchmarks share: their stories, and how they state a target."""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

from explore.core.stats import ClusteredMean, student_t
from explore.questions.blind_model import CorpusIndex
from explore.reports.blocks import percent, points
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


def model_lead(first, second):
    """One model minus another, by story. Each maps (story, question) to its mark."""
    return ClusteredMean((place[0], first[place] - second[place]) for place in first).difference()


def mean_marks(models):
    """A question counts once, however many of the models have answered it."""
    places = dict.fromkeys(place for marks in models for place in marks)
    return {place: fmean(marks[place] for marks in models if place in marks) for place in places}


def method_lead(firsts, seconds):
    """One way of training minus another, from the marks of one model of each for every seed.

    If all seeds are tested on the same stories, a t interval over seeds leaves out the luck of those. One by
    story leaves out the luck of training. The margin combines the two. One seed gives no interval.
    """
    by_seed = [model_lead(*pair).mean for pair in zip(firsts, seconds, strict=True)]
    lead = model_lead(mean_marks(firsts), mean_marks(seconds))
    if len(by_seed) < 2 or lead.stories < 2:
        return replace(lead, interval=None)
    of_seeds = student_t(len(by_seed) - 1) * stdev(by_seed) / math.sqrt(len(by_seed))
    of_stories = max(abs(end - lead.mean) for end in lead.interval or [lead.mean])
    margin = math.hypot(of_seeds, of_stories)
    return replace(lead, interval=(lead.mean - margin, lead.mean + margin)).within(-1, 1)


def print_lead(title, firsts, seconds):
    """Prints the method's difference and each seed's own, and returns the method's."""
    lead = method_lead(firsts, seconds)
    basis = "over seeds and stories" if lead.interval else "with no interval, so it does not rank the methods"
    print(f"{title}: {points(lead)}, {basis}")
    for pair in zip(firsts, seconds, strict=True):
        print(f"  one seed's models, by story: {points(model_lead(*pair))}")
    return lead


def compare_ways(test, by_way):
    """`by_way` has each seed's marks. Returns each seed's lead of the first way on every other."""
    (first, ours), *others = by_way.items()
    print(f"\n{test}: {len(mean_marks(ours))} questions")
    for way, models in by_way.items():
        accuracy = ClusteredMean((place[0], right) for place, right in mean_marks(models).items()).share()
        print(f"{way:14} {percent(accuracy)}, by story, for the models that were trained here")
    for way, models in others:
        print_lead(f"{first} minus {way}", ours, models)
    return {
        way: [model_lead(*pair).mean for pair in zip(ours, models, strict=True)] for way, models in others
    }


def wins(by_seed, least=0):
    """A win needs several seeds, the same sign in each, and a mean of at least `least`."""
    return len(by_seed) > 1 and min(by_seed) > 0 and fmean(by_seed) >= least


def check(met, target):
    print(f"{'met' if met else 'MISSED'}: {target}")
    return met
