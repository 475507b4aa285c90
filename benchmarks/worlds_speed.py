"""Valid random stories a second on one core, with their texts and first- and second-order questions."""

import argparse
import random
import sys
import time

from benchmarks.common import check
from explore.settings.schema import WorldSettings
from explore.worlds.generator import StoryGenerator, cut_to_size
from explore.worlds.questions import ask_about_beliefs
from explore.worlds.tracker import BUNDLED, read_settings


def measure(stories):
    """Stories that miss the request are drawn too, and count only as time."""
    request, rng = WorldSettings(people=3, actions=3), random.Random(0)
    plotters = [
        StoryGenerator(cut_to_size(each, request, rng), request, rng) for each in read_settings(BUNDLED)
    ]
    made = questions = steps = 0
    start = time.process_time()
    while made < stories:
        generator = plotters[made % len(plotters)]
        if (sequence := generator.complete_story(generator.start)) and sequence.text():
            made += 1
            steps += len(sequence.actions)
            questions += len(ask_about_beliefs(sequence.world, 2))
    return made / (time.process_time() - start), steps / made, questions / made


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--stories", type=int, default=20_000)
    rate, steps, questions = measure(arguments.parse_args().stories)
    print(f"{steps:.1f} steps and {questions:.1f} questions a story")
    sys.exit(not check(rate >= 2500, f"2,500 stories a second: {rate:,.0f}"))


if __name__ == "__main__":
    main()
