"""Plays one round with a real model, and compares searched items with unsearched ones and with plain SFT.

The --model has learned published questions. A game's first training is too little for so small a model to
learn composed ones, so `benchmarks.teach` drills them, on the stories that it knows. Then each seed searches
that model on stories of its own, and the arms branch from it, on equal tokens. Plain SFT has no drills, and
as many tokens of published questions in the round, so it never meets a composed question. To save time, the
round replays no earlier stories, and leaves the lowest layers as they are.

The designs `game` and `letters` begin with a game's first training, on further stories.

Everything is kept in --work, and a rerun goes on where it stopped. Several processes can share that folder.
"""

import asyncio
from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import filelock

from benchmarks import loop, option_orders, teach
from benchmarks.common import check, compare_ways, parser, wins
from benchmarks.wordings import QUESTIONS, held_out_wordings
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.infer.stage import read_test_set
from explore.models.backends import open_model
from explore.models.identity import hash_model_files, read_provenance
from explore.prompts.render import Prompt, render_story
from explore.questions.blind_model import CorpusIndex
from explore.questions.question_file import make_published_questions
from explore.runs.run import Run
from explore.runs.store import StoryStore
from explore.stories.corpus import find_trials
from explore.stories.story import ChoiceQuestion
from explore.system.files import read_record, write_record
from explore.train.dataset import TrainingData
from explore.train.mix import make_plain_examples
from explore.train.stage import TrainJob, train_job

HARD, UNSEARCHED, PUBLISHED, TRANSFER = "hard", "unsearched", "published", "transfer"
OWN_HARD, OWN_UNSEARCHED = "own-hard", "own-unsearched"
TESTS = (HARD, UNSEARCHED, PUBLISHED, TRANSFER, OWN_HARD, OWN_UNSEARCHED)
# The other two types can be answered without the story.
SCORED_TYPES = ("type_a_what", "type_c_how", "type_d_why")
TRANSFER_QUESTIONS, DRILLS = 400, 32
# Places among the training stories. The trained reader has seen those before 110, and the adversary those
# from 530 on.
FIRST, ROUNDS, TESTED, DEVELOPMENT = 110, 260, 440, range(500, 530)
GAIN, LOSS = 0.03, 0.01


@dataclass(frozen=True)
class Design:
    settings: dict[str, object]
    first_stories: int
    round_stories: int
    teaching_steps: int = 300
    hard_stories: int = 60
    published_in_a_story: int = 20


ARGUMENTS = {"learning_rate": 1e-4, "warmup_steps": 4, "save_steps": 60}
ROUND_ARGUMENTS = {**ARGUMENTS, "finetuning_type": "freeze", "freeze_trainable_layers": 18}
CLOZE = {"target.scoring": "cloze", "train.cutoff": 3500}
LETTERS = {**option_orders.STYLE, "train.cutoff": 3500}
DESIGNS = {
    "cloze": Design(CLOZE, first_stories=0, round_stories=32, hard_stories=40, published_in_a_story=10),
    "game": Design(CLOZE, first_stories=150, round_stories=60),
    "letters": Design(LETTERS, first_stories=24, round_stories=16, teaching_steps=0),
}
# The strategy that finds each way's items. Plain SFT has none.
WAYS = {"searched": "astar", "unsearched": "random", "plain": None}


class Experiment:
    def __init__(self, given):
        self.given, self.work, self.design = given, given.work, DESIGNS[given.design]
        self.index = CorpusIndex(find_trials(given.corpus, ["train"]))

    def check_models(self):
        """Refuses models that have seen a story that they should not, or that `--work` was not made with."""
        notes = [read_provenance(str(model)) for model in (self.given.model, self.given.adversary)]
        unseen = {story.text_hash() for story in self.stories(range(FIRST, DEVELOPMENT.stop))}
        if any(note is None or unseen & note.stories.keys() for note in notes):
            raise SystemExit(
                f"Both models need an explore.json without the stories {FIRST} to {DEVELOPMENT.stop}."
            )
        made_with = [
            self.given.design,
            *(hash_model_files(model) for model in (self.given.model, self.given.adversary)),
        ]
        if (file := self.work / "models.json").exists() and read_record(file, list[str]) != made_with:
            raise SystemExit(
                f"{self.work} was made with other models or another design. Choose another --work."
            )
        write_record(file, made_with)

    def stories(self, places):
        return [self.index.story(self.index.trials[at].id) for at in places]

    def settings(self, model, **flags):
        flags = {**self.design.settings, "train.arguments": ARGUMENTS, **flags, "target.model": str(model)}
        return load_settings("laptop", {"search.budget": 100} | flags, whole=True)

    def lock(self, name):
        """Raises Timeout if another process is at this part."""
        return filelock.FileLock(self.work / f"{name.replace('/', '-')}.lock", timeout=0)

    async def search(self, name, places, settings):
        stories, found = self.stories(places), Run(self.work / name).results
        if len(found) == len(stories):
            return [found[story.id] for story in stories]
        with self.lock(name):
            if settings.search.strategy == "random":
                return await loop.search(stories, self.index, loop.Guesser, settings, found)
            async with open_model(settings.target) as target:
                return await loop.search(stories, self.index, lambda _: target, settings, found)

    async def train(self, name, data, settings, like=None):
        run = Run(self.work / name)
        if not run.training.model.exists():
            if like and not Run(self.work / like).training.report.exists():
                raise filelock.Timeout(like)
            with self.lock(name):
                job = TrainJob(run, baseline_of=like and Run(self.work / like))
                await train_job(job, data, settings, Progress())
        return run.training.model

    async def learn_letters(self):
        """The small model cannot use letters at first, so under them it begins with drills."""
        if self.design.settings["target.scoring"] == "cloze":
            return self.given.model
        drills = [option_orders.drill(at, 0, options=3 + at % 8) for at in range(DRILLS)]
        arguments = {**ARGUMENTS, "learning_rate": 3e-4, "num_train_epochs": option_orders.EPOCHS}
        settings = self.settings(self.given.model, **{"train.arguments": arguments})
        return await self.train("first/letters", TrainingData(drills), settings)

    async def train_first(self, is_plain):
        if not self.design.first_stories:
            return self.given.model if is_plain else await self.teach(self.given.model, range(FIRST))
        # A small model needs more composed questions for each story than the usual ten.
        flags = {"search.strategy": "random", "search.keep": 20, "search.budget": 200}
        settings = self.settings(await self.learn_letters(), **flags)
        places = range(FIRST, FIRST + self.design.first_stories)
        if is_plain:
            data = TrainingData(make_plain_examples(self.stories(places), settings))
            return await self.train("first/plain", data, settings, like="first/default")
        results = await self.search("first/items", places, settings)
        mixed = [loop.mix(each, settings, is_tuned=False) for each in results]
        data = TrainingData(mixed, shares=settings.train.mix.loss_shares)
        model = await self.train("first/default", data, settings)
        return await self.teach(model, places) if self.design.teaching_steps else model

    async def teach(self, model, places):
        files = Run(self.work / "first/taught").training
        if not files.model.exists():
            given = Namespace(
                model=str(model),
                out=files.output,
                steps=self.design.teaching_steps,
                seed=1,
                held_out_wordings=False,
            )
            with self.lock("first/taught"):
                await asyncio.to_thread(teach.teach, self.stories(places), given)
                (files.output / teach.OPTIMIZER).unlink()
                files.output.rename(files.model)
        return files.model

    async def plan_round(self, strategy, seed):
        """Gives the places of the round's stories, and its settings."""
        start = ROUNDS + seed % 3 * self.design.round_stories
        flags = {"seed": seed, "search.strategy": strategy, "train.arguments": ROUND_ARGUMENTS}
        settings = self.settings(await self.train_first(is_plain=not strategy), **flags)
        return range(start, start + self.design.round_stories), settings

    async def train_round(self, name, seed):
        places, settings = await self.plan_round(strategy := WAYS[name], seed)
        if strategy:
            results = await self.search(f"seed{seed}/{strategy}", places, settings)
            mixed = [
                loop.mix(each, settings, is_tuned=True, judgement=loop.judge_perfectly(each))
                for each in results
            ]
            data = TrainingData(mixed, shares=settings.train.mix.loss_shares)
        else:
            data = TrainingData(make_plain_examples(self.stories(places), settings))
        like = None if strategy == "astar" else f"seed{seed}/searched"
        return await self.train(f"seed{seed}/{name}", data, settings, like)

    async def read_tests(self):
        """Gives each test's stories with their questions. No arm has a part in choosing any."""
        given, design = self.given, self.design
        places = DEVELOPMENT if given.development else range(TESTED, TESTED + design.hard_stories)
        flags = {"search.keep": 16, "search.budget": 200, "search.types": dict.fromkeys(QUESTIONS, 1)}
        with held_out_wordings():
            settings = self.settings(given.adversary, **flags, **{"target.scoring": "cloze"})
            results = await self.search(f"tests/{places.start}", places, settings)
        tests = dict(zip((HARD, UNSEARCHED), split_items(results), strict=True))
        if given.development:
            published = [(each.story, make_published_questions(each.story, 0)) for each in results]
        else:
            published = read_test_set(given.corpus / "valid", [])
        tests[PUBLISHED] = [
            (story, shuffle_scored(story, questions)[: design.published_in_a_story])
            for story, questions in published
        ]
        if given.transfer and not given.development:
            tests[TRANSFER] = draw_transfer(given.transfer)
        return tests

    async def choose_tests(self, name, seed):
        """The own tests are the next seed's search: the starting model's mistakes, on unseen stories.

        They have the wordings that are trained on. Plain SFT starts from another model, and skips them.
        """
        tests, other = await self.read_tests(), (seed + 1) % 3
        if WAYS[name] and {OWN_HARD, OWN_UNSEARCHED} & set(self.given.tests):
            results = await self.search(f"seed{other}/astar", *await self.plan_round(WAYS["searched"], other))
            tests.update(zip((OWN_HARD, OWN_UNSEARCHED), split_items(results), strict=True))
        return {test: tests[test] for test in self.given.tests if test in tests}

    async def mark(self, model, tests):
        """Gives, for each test, whether the model is right, by story and question."""
        marks, part = {}, "development" if self.given.development else "test"
        async with open_model(self.settings(model).target) as target:
            for test, stories in tests.items():
                stored = StoryStore(model.parent.parent / part / test, dict[str, tuple[bool, float]])
                with self.lock(f"{model.parent.parent.relative_to(self.work)}/{part}"):
                    for story, questions in (pair for pair in stories if pair[0].id not in stored):
                        stored[story.id] = await ask(target, story, questions)
                marks[test] = {
                    (story, name): right for story, own in stored.items() for name, (right, _) in own.items()
                }
        return marks


def split_items(results):
    """Gives two tests: the kept items, and the unsearched ones."""
    return (
        [(result.story, list(map(as_question, result.kept))) for result in results],
        [(result.story, list(map(as_question, result.unsearched))) for result in results],
    )


def as_question(item):
    return ChoiceQuestion(item.id, item.question, item.texts, item.answer)


def shuffle_scored(story, questions):
    scored = [asked for asked in questions if asked.id.startswith(SCORED_TYPES)]
    return shuffled(scored, stream(0, story.id, "tested"))


def draw_transfer(path):
    drawn, count = [], 0
    for story, questions in shuffled(read_test_set(path, []), stream(0, "transfer")):
        if count < TRANSFER_QUESTIONS:
            drawn.append((story, questions))
            count += len(questions)
    return drawn


async def ask(target, story, questions):
    """Gives each question's mark, and the probability of its answer."""
    scores = await target.score(
        [Prompt(render_story(story), each.question, each.options) for each in questions]
    )
    return {
        asked.id: (score.choice == asked.answer, score.p(asked.answer))
        for asked, score in zip(questions, scores, strict=True)
    }


def meets_targets(leads):
    met = [
        check(wins(leads[HARD]["unsearched"], GAIN), "3 points over unsearched items on the hard set"),
        check(wins(leads[PUBLISHED]["plain"]), "better than plain SFT on published questions"),
    ]
    if by_seed := leads.get(TRANSFER, {}).get("plain"):
        met.append(check(fmean(by_seed) >= -LOSS, "within a point of plain SFT on other stories"))
    return all(met)


async def main(given):
    experiment, found = Experiment(given), {}
    experiment.check_models()
    ways = list(dict.fromkeys(("searched", *given.ways)))
    wanted = [(way, seed) for seed in range(given.seed, given.seed + given.seeds) for way in ways]
    while waiting := [each for each in wanted if each not in found]:
        for way, seed in waiting:
            with suppress(filelock.Timeout):
                model = await experiment.train_round(way, seed)
                found[way, seed] = await experiment.mark(model, await experiment.choose_tests(way, seed))
        if waiting[0] not in found:
            await asyncio.sleep(20)
    leads = {}
    for test in found[wanted[0]]:
        marked = [way for way in ways if test in found[way, given.seed]]
        leads[test] = compare_ways(
            test, {way: [found[each][test] for each in wanted if each[0] == way] for way in marked}
        )
    is_whole = {"unsearched", "plain"} <= set(ways) and {HARD, PUBLISHED} <= leads.keys()
    return given.development or not is_whole or meets_targets(leads)


if __name__ == "__main__":
    options = parser(__doc__, stories=None)
    options.add_argument("--model", type=Path, required=True, help="a model that `explore train` wrote")
    options.add_argument("--adversary", type=Path, required=True, help="one from benchmarks.teach")
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--design", choices=DESIGNS, default="cloze")
    options.add_argument("--ways", nargs="+", choices=WAYS, default=["unsearched", "plain"])
    options.add_argument("--tests", nargs="+", choices=TESTS, default=TESTS)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--transfer", type=Path, help="questions of another kind, such as ToMBench's")
    options.add_argument(
        "--development", action="store_true", help="test on the stories for choosing methods"
    )
    raise SystemExit(not asyncio.run(main(options.parse_args())))
