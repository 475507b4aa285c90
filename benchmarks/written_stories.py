"""Measures what written stories teach, beside as many further real ones, with the learner of `learner.py`.

Every way is plain SFT for the same number of steps. The writer must have had only the first --stories real
stories as examples, as with `explore stories --limit`.
"""

from pathlib import Path
from statistics import fmean

import torch

from benchmarks import learner
from benchmarks.common import check, compare_ways, parser, print_lead, wins
from benchmarks.fast_learner import mark_published, teach_plain
from explore.config.loading import load_settings
from explore.core.seeds import shuffled, stream
from explore.stories.corpus import find_trials, load_story

# Places among the training stories. Each seed draws its own further real stories.
FURTHER, DEVELOPMENT, TESTED = slice(100, 380), slice(380, 500), slice(500, 800)
WITH_WRITTEN, REAL, MORE_REAL = "with written", "real alone", "more real"
SHARE_OF_GAIN = 0.5


def compare(given):
    trials, embedder = find_trials(given.corpus, ["train"]), learner.Embedder(given.cache)
    readings, marks = {}, {way: [] for way in (WITH_WRITTEN, REAL, MORE_REAL)}

    def teach(chosen, seed):
        stories = list(map(load_story, chosen))
        readings.update({s.id: learner.Reading(s, embedder) for s in stories if s.id not in readings})
        return teach_plain(readings, stories, load_settings(None, {"target.scoring": "cloze", "seed": seed}))

    written = find_trials(given.written, ["train"])
    for seed in range(given.seed, given.seed + given.seeds):
        further = shuffled(trials[FURTHER], stream(seed, "further"))[: len(written)]
        tested = teach(trials[DEVELOPMENT if given.development else TESTED], seed)
        for way, added in ((WITH_WRITTEN, written), (REAL, []), (MORE_REAL, further)):
            lessons = teach([*trials[: given.stories], *added], seed)
            torch.manual_seed(seed)
            head = learner.train(learner.Head(), lessons, given.steps, stream(seed, "training"))
            marks[way].append(mark_published(head, tested))
        embedder.save()
    leads = compare_ways("published", marks)[REAL]
    of_real = print_lead(f"{MORE_REAL} minus {REAL}", marks[MORE_REAL], marks[REAL]).mean
    met = [
        check(wins(leads), "better than the real stories alone"),
        check(fmean(leads) >= SHARE_OF_GAIN * of_real > 0, "half the gain of as many real stories"),
    ]
    return all(met)


def main():
    options = parser(__doc__, stories=40)
    options.add_argument("--written", type=Path, required=True, help="a folder from `explore stories`")
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument("--steps", type=int, default=80)
    options.add_argument("--cache", type=Path, default=Path("runs/embeddings.pt"))
    options.add_argument(
        "--development", action="store_true", help="test on the stories for choosing methods"
    )
    torch.set_num_threads(1)
    return int(not compare(options.parse_args()))


if __name__ == "__main__":
    raise SystemExit(main())
