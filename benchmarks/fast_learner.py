"""Plays whole games with the learner of `learner.py`, through the product's own search, schedule and mix.

Some keys of the training stories are made wrong on purpose, and the simulated judge knows which.
"""

import asyncio
import copy
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import torch

from benchmarks import learner, loop
from benchmarks.common import check, compare_ways, parser, print_lead, wins
from explore.config.loading import load_settings
from explore.core.seeds import shuffled, stream
from explore.questions.blind_model import CorpusIndex
from explore.rounds.schedule import size_round
from explore.stories.corpus import find_trials
from explore.train.mix import make_plain_examples
from explore.train.rows import LossTerms

ROUNDS, EPOCHS = 3, 4
# Where the shuffled stories are cut. The second part is for choosing methods, and the first and the last are
# for the test. The test trains on the two in the middle, and development on the last two.
CUTS = (0.2, 0.35, 0.825)
LOSS = 0.003
# As in the product, two items of each type are kept, and each has ten prompts.
SEARCH = {"search.types": dict.fromkeys(learner.TYPES, 1), "search.keep": 6, "search.budget": 60}
PUBLISHED, SEARCHED = "published", "freshly searched"


@dataclass(frozen=True)
class Way:
    """`weights` multiply those that the mix gives. With no `strategy` it is plain SFT, in one training."""

    strategy: str | None = "astar"
    has_judge: bool = False
    edge: float | None = None
    weights: dict[str, float] | None = None
    is_short: bool = False


WAYS = {
    "default": Way(has_judge=True),
    "unsearched": Way("random", has_judge=True),
    "unjudged": Way(),
    "unjudged-unsearched": Way("random"),
    "plain": Way(None),
    "plain-short": Way(None, is_short=True),
    "no-items": Way("random", weights={"edge": 0}),
    **{f"edge-{edge}": Way(edge=edge) for edge in (0, 0.3, 0.7)},
    **{f"weight-{weight}": Way(weights={"edge": weight}) for weight in (0.5, 2, 4)},
    **{f"hardest-{weight}": Way(has_judge=True, weights={"hard": weight}) for weight in (0.5, 2, 4)},
    "hardest-only": Way(has_judge=True, weights={"edge": 0}),
}


class Corpus:
    def __init__(self, given):
        self.index = CorpusIndex(find_trials(given.corpus, ["train"]))
        self.embedder = learner.Embedder(given.cache)
        stories = [self.index.story(trial.id) for trial in self.index.trials[given.first :][: given.stories]]
        stories = shuffled(stories, stream(0, "split"))
        cuts = pairwise((0, *(round(cut * len(stories)) for cut in CUTS), len(stories)))
        first, second, third, last = (stories[start:end] for start, end in cuts)
        self.tested, self.trained = (
            (second, third + last) if given.development else (first + last, second + third)
        )
        self.readings = {story.id: learner.Reading(story, self.embedder) for story in self.tested}
        self.readings |= {
            story.id: learner.Reading(story, self.embedder, given.wrong_keys) for story in self.trained
        }

    async def search(self, head, stories, settings):
        return await loop.search(
            stories, self.index, lambda story: learner.Target(head, self.readings[story.id]), settings
        )


def teach(readings, by_story, settings, factors=None):
    terms = LossTerms()
    for example in (example for own in by_story for example in own.examples):
        terms.add(example.source, 1)
    weights = terms.weights(settings.train.mix.loss_shares)
    weights = {source: weight * (factors or {}).get(source, 1) for source, weight in weights.items()}
    return [readings[own.story.id].encode(own.examples, weights) for own in by_story]


def teach_plain(readings, stories, settings):
    return teach(readings, make_plain_examples(stories, settings), settings)


def mark_published(head, lessons):
    marks = {}
    for reading, questions, options, _ in lessons:
        own = (head(reading, questions, options).argmax(1) == 0).tolist()
        marks |= {(reading.story.id, at): right for at, right in enumerate(own)}
    return marks


class Seed:
    """One seed's games. They share round 1, and any search that they would repeat."""

    def __init__(self, corpus, seed):
        self.corpus, self.seed, self._searches = corpus, seed, {}
        left, self.parts = shuffled(corpus.trained, stream(seed, "rounds")), []
        for number in range(1, ROUNDS + 1):
            size = size_round(number, ROUNDS, len(left), len(corpus.trained))
            self.parts, left = [*self.parts, left[:size]], left[size:]
        self._first_lessons = self.teach_plain(self.parts[0])
        self._first = self.train(self.new_head(), self._first_lessons, "round 1")

    def settings(self, way=WAYS["default"]):
        flags = {"search.strategy": way.strategy, "search.edge": way.edge, "search.composed": False}
        return load_settings(None, {**SEARCH, **flags, "target.scoring": "cloze", "seed": self.seed})

    def new_head(self):
        torch.manual_seed(self.seed)
        return learner.Head()

    def teach_plain(self, stories):
        return teach_plain(self.corpus.readings, stories, self.settings())

    def train(self, head, lessons, name, stories=None):
        steps = max(1, EPOCHS * (stories or len(lessons)) // learner.STORIES_IN_A_STEP)
        return learner.train(copy.deepcopy(head), lessons, steps, stream(self.seed, name))

    async def play(self, way):
        if not way.strategy:
            in_rounds = sum(len(part) * (ROUNDS - at) for at, part in enumerate(self.parts))
            lessons = self.teach_plain(self.corpus.trained)
            return self.train(self.new_head(), lessons, "plain", None if way.is_short else in_rounds)
        head, lessons, settings = self._first, self._first_lessons, self.settings(way)
        for number, part in enumerate(self.parts[1:], 2):
            if (key := (head, way.strategy, way.edge)) not in self._searches:
                self._searches[key] = await self.corpus.search(head, part, settings)
            mixed = []
            for result in self._searches[key]:
                wrong_keys = self.corpus.readings[result.story.id].wrong_keys
                judgement = loop.judge_perfectly(result, wrong_keys) if way.has_judge else None
                mixed.append(loop.mix(result, settings, is_tuned=True, judgement=judgement))
            lessons = lessons + teach(self.corpus.readings, mixed, settings, way.weights)
            head = self.train(head, lessons, f"round {number}")
        return head

    async def mark(self, head):
        """Each model is searched itself, so the second test pairs models by story and not by question."""
        published = mark_published(head, self.teach_plain(self.corpus.tested))
        results = await self.corpus.search(head, self.corpus.tested, self.settings())
        searched = {
            (each.story.id, at): item.accuracy for each in results for at, item in enumerate(each.kept)
        }
        return {PUBLISHED: published, SEARCHED: searched}


async def compare(given):
    torch.set_num_threads(1)
    corpus, found = Corpus(given), defaultdict(lambda: defaultdict(list))
    for number in range(given.seed, given.seed + given.seeds):
        seed = Seed(corpus, number)
        for name in given.ways:
            marks = await seed.mark(await seed.play(WAYS[name]))
            print(
                f"seed {number}, {name}:",
                *(f"{test} {fmean(own.values()):.2%}" for test, own in marks.items()),
                flush=True,
            )
            for test, own in marks.items():
                found[test][name].append(own)
        corpus.embedder.save()
    leads = {test: compare_ways(test, by_way) for test, by_way in found.items()}
    if {"unjudged", "unjudged-unsearched"} <= set(given.ways):
        for test, by_way in found.items():
            print_lead(
                f"\nWith no judge, {test}: searched minus unsearched",
                by_way["unjudged"],
                by_way["unjudged-unsearched"],
            )
    if given.ways[0] != "default" or not {"unsearched", "plain"} <= set(given.ways):
        return True
    met = [
        check(wins(leads[SEARCHED]["unsearched"]), "better than unsearched items on freshly searched ones"),
        check(
            fmean(leads[PUBLISHED]["plain"]) >= -LOSS, "within 0.3 points of plain SFT on published questions"
        ),
    ]
    return all(met)


def main():
    options = parser(__doc__, stories=None)
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument(
        "--ways", nargs="+", choices=WAYS, default=list(WAYS)[:6], help="the first is compared"
    )
    options.add_argument(
        "--wrong-keys", type=float, default=0.04, help="their share of the training questions"
    )
    options.add_argument("--cache", type=Path, default=Path("runs/embeddings.pt"))
    options.add_argument(
        "--development", action="store_true", help="test on the stories for choosing methods"
    )
    return int(not asyncio.run(compare(options.parse_args())))


if __name__ == "__main__":
    raise SystemExit(main())
