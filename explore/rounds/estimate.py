"""Estimates a game's prompts, tokens, hours and disk, and how much of a round fits in the time left."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median_high

from explore.generation.briefs import Briefs
from explore.generation.cost import estimate_story
from explore.infer.workflows import WORKFLOWS
from explore.judge.cost import estimate_from_sample
from explore.models.backends import is_served, urls_of
from explore.questions.blind_model import CorpusIndex
from explore.rounds.arm import SFT, UNTOUCHED, Arm
from explore.rounds.record import DIRECT, TEST, VALID, PlayRun
from explore.rounds.schedule import Schedule
from explore.runner.cost import REPLY_TOKENS, WRITING_COST, Cost
from explore.runs.run import WRITING
from explore.search.stage import search_sample
from explore.settings.schema import Source
from explore.stories.json_fields import read_json
from explore.train import recipe
from explore.train.mix import RANKED_SHARE
from explore.train.rows import LossTerms

# Estimates of time are raised by this much.
MARGIN = 1.25
# A round with a smaller share of the stories is not worth its starts.
_LEAST_SHARE = 0.1
# A guess, which includes repairs.
_DRAFTS_FOR_EACH = 2
# What a reference adds to a question, as measured on DynToM.
_REFERENCE_TOKENS = 20
# The size of DynToM's shortcut-proof set, beside its published one.
_SHORTCUT_PROOF_SHARE = 0.26
# A token that is trained on takes about as long as this many that are read.
_TRAINING_COST = 3
# The winner, the best round, the last, the one that a baseline starts from, and the one being trained.
_MOST_UNPRUNED = 5
# These are kept besides, to be averaged.
_RUNNERS_UP = 3
# Time is kept for these before a round is played that was not asked for.
FIRST_CLOSING = (Arm(1, "stretch"), Arm(1, "average"), Arm(2, "average"))
LESS_DISK = "Choose another --run, or pass --prune or --no-fill."
_CLOZE_ROW_TOKENS, _LETTER_TOKENS = 40, 3
_KEY_ACTION_TOKENS, _WORLD_QUESTION_TOKENS = 25, 15
_FULL_CHECKPOINT_BYTES, _GPU_MODEL_BYTES, _CPU_MODEL_BYTES = 14, 2, 4
# Tokens a second: read by one target replica, read by the judge, and trained on by one device.
_GPU_GUESSES = (15_000, 5_000, 2_500, "guesses for Qwen2-7B and 72B on 80 GB GPUs, never measured")
_CPU_GUESSES = (200, 30, 50, "those of SmolLM2-135M and 1.7B on two 2 GHz cores")
GPU_PARAMETERS, _CPU_PARAMETERS = 7_600_000_000, 135_000_000
SEARCH, JUDGE, TRAIN = "search", "judge", "train"


@dataclass(frozen=True)
class Work:
    """`tokens` are those computed, with each story read once."""

    name: str
    kind: str
    prompts: int
    tokens: int


@dataclass(frozen=True)
class Speeds:
    """The whole machine's tokens a second, by kind of work: a stage, or a workflow of inference.

    `round_seconds` is what a round takes besides, to start servers and to load and save models.
    """

    rates: dict[str, float]
    basis: str
    round_seconds: float = 0.0
    is_measured: bool = False

    def seconds(self, work: Iterable[Work]) -> float:
        rates, besides = self.rates, {TRAIN: self.round_seconds}
        return sum(
            step.tokens / rates.get(step.kind, rates[DIRECT]) + besides.get(step.kind, 0) for step in work
        )

    def __str__(self) -> str:
        rates = ", ".join(f"{kind} {rate:,.0f}" for kind, rate in self.rates.items())
        besides = (
            f"A round takes {self.round_seconds:,.0f} seconds to start servers and to load and save models."
            if self.is_measured
            else "Starting servers and saving checkpoints are not counted."
        )
        return f"Tokens a second, on the whole machine: {rates}. These are {self.basis}. {besides}"


class Estimator:
    """Counts a game's work. Of the `costs`, the gate's is the whole one, and the others are for one story.

    `_story`, `_question` and `_world` are mean lengths in tokens.
    """

    def __init__(self, schedule: Schedule, gpus: int, costs: Mapping[str, Cost]) -> None:
        self.schedule, self._gpus, self._costs = schedule, gpus, costs
        self.settings, self.inputs = settings, inputs = schedule.settings, schedule.inputs
        self.recipe_name, self.arguments = recipe.choose_arguments(settings.train, gpus)
        obstacle = recipe.find_settings_obstacle(settings.train, self.arguments)
        self.has_shared_rows = settings.train.rows != "stock" and not obstacle
        self._epochs = float(self.arguments.get("num_train_epochs", recipe.TRAINERS_EPOCHS))
        self._is_cloze = settings.target.scoring == "cloze"
        self._all_stories = len(inputs.stories)
        self._story = inputs.story_tokens
        self._question = inputs.tests[VALID].question_tokens / inputs.tests[VALID].cost.prompts
        self._world = _KEY_ACTION_TOKENS * settings.worlds.actions

    def list_work(self, arms: Iterable[Arm]) -> Iterator[Work]:
        for arm in arms:
            yield from self.round(arm, self.schedule.count_stories(arm))

    def round(self, arm: Arm, stories: int) -> Iterator[Work]:
        """Yields the arm's work with so many stories."""
        settings, worlds, costs = self.settings, self.settings.worlds, self._costs
        written = self.schedule.count_to_write(arm.round, stories)[-1] if arm.finds_items else 0
        if written and arm.kind == "round":
            yield _work(f"{arm.name} write", JUDGE, costs[WRITING] * (_DRAFTS_FOR_EACH * written))
        if arm.finds_items:
            yield _work(f"{arm.name} search", SEARCH, costs[arm.kind] * stories)
            if settings.play.worlds:
                prompts = worlds.stories * (4 * worlds.questions if arm.is_baseline else worlds.budget)
                tokens = prompts * (self._world / (2 * worlds.questions) + _WORLD_QUESTION_TOKENS)
                yield Work(f"{arm.name} worlds", DIRECT, prompts, round(tokens))
            if settings.has_judge:
                yield _work(f"{arm.name} judge", JUDGE, costs["gate"] + costs[JUDGE] * stories)
        yield self.training(arm, stories)
        unseen = min(stories, max(0, self._all_stories - self.schedule.count_earlier(arm.round)))
        yield self.validation(arm, unseen + written if arm.finds_items else 0)

    def with_followers(self, arm: Arm, stories: int) -> Iterator[Work]:
        """Counts a round with its baselines, and with the final training that it would leave to be done."""
        yield from self.round(arm, stories)
        if arm != SFT:
            for baseline in self.schedule.baselines(arm.round):
                yield from self.round(baseline, stories)
            yield from self.list_work(self.schedule.final_after(arm.round, stories))

    def validation(self, arm: Arm, searched: int = 0) -> Work:
        """Counts every set but test, and the arm's own items about so many `searched` stories."""
        tests = self.inputs.tests
        cost = sum((test.cost for name, test in tests.items() if name != TEST), Cost())
        others = _SHORTCUT_PROOF_SHARE * tests[VALID].cost.prompts + searched * self.settings.search.kept
        tokens = (len(tests[VALID].stories) + searched) * self._story + others * self._question
        return _work(f"{arm.name} validate", DIRECT, cost + Cost(prompts=others, fresh=tokens))

    def final(self) -> list[Work]:
        return [self.answering(f"final {workflow}", workflow) for workflow in self.settings.play.workflows]

    def answering(self, name: str, workflow: str) -> Work:
        """Counts the test set, and valid too unless the round's validation has answered it in this way."""
        settings, how, verifier = self.settings, WORKFLOWS[workflow], self.settings.verifier
        tests = [self.inputs.tests[test] for test in ((TEST,) if workflow == DIRECT else (TEST, VALID))]
        tokens = sum(test.cost.tokens + (how.cost(settings) - 1) * test.question_tokens for test in tests)
        if how.writes_traces and settings.tunes_verifier:
            questions = min(len(self.inputs.stories[: settings.limit]), verifier.stories) * verifier.questions
            trained = (1 + verifier.samples + verifier.planted) * (self._story + REPLY_TOKENS) * self._epochs
            tokens += questions * (verifier.samples * REPLY_TOKENS * WRITING_COST + trained * _TRAINING_COST)
        prompts = sum(test.cost.prompts for test in tests) * how.prompts(settings)
        return Work(name, workflow, round(prompts), round(tokens))

    def list_assumptions(self) -> list[str]:
        built = f"A built story has {self._world} tokens, and its question {_WORLD_QUESTION_TOKENS}."
        published = round(self.inputs.published_questions * len(self.schedule.stories) / self._all_stories)
        return [
            f"The game trains on {published:,} of the {self.inputs.published_questions:,} "
            f"published-style questions, in {'shared' if self.has_shared_rows else 'stock'} rows.",
            f"Each training has {self._epochs:g} {'epoch' if self._epochs == 1 else 'epochs'}, at a learning "
            f"rate of {self.arguments.get('learning_rate', recipe.TRAINERS_RATE)}.",
            f"A story has about {self._story:.0f} tokens, and a published question with its options "
            f"{self._question:.0f}. A story is read once.",
            "The search and the judge are counted as in their own dry runs, on a sample of the stories. "
            f"A written reply has {REPLY_TOKENS} tokens, each as slow as {WRITING_COST} that are read.",
            *([built] if self.settings.play.worlds or self.inputs.given_worlds else []),
            "Each model is the best so far, so it answers the test set, and the game goes on.",
        ]

    def fit_stories(self, arm: Arm, speeds: Speeds, room: float) -> int:
        """The first training is tried in any case, since a rehearsal's small batches make it seem slow."""

        def seconds(stories: int) -> float:
            return MARGIN * speeds.seconds(self.with_followers(arm, stories))

        # A whole round may take less time than a smaller one, which leaves a final training to be done.
        if seconds(whole := self.schedule.count_stories(arm)) <= room:
            return whole
        sizes = range(least := max(1, round(_LEAST_SHARE * whole)), whole)
        if fitting := bisect_right(sizes, room, key=seconds):
            return sizes[fitting - 1]
        return least if len(self.schedule.game.contenders()) == 1 else 0

    def guess_speeds(self) -> Speeds:
        target, judge, training, basis = _GPU_GUESSES if self._gpus else _CPU_GUESSES
        reading = target * (len(urls_of(self.settings.target.model)) or 1)
        return Speeds({DIRECT: reading, JUDGE: judge, TRAIN: training * max(1, self._gpus)}, basis)

    def guesses_hold(self, parameters: int) -> bool:
        """The guesses are for a model of about one size. With no GPU here, a server's hardware is unknown."""
        if not self._gpus and is_served(self.settings.target.model):
            return False
        return 0.5 <= parameters / (GPU_PARAMETERS if self._gpus else _CPU_PARAMETERS) <= 2

    def measure_speeds(self, game: PlayRun, before: Speeds | None, start_seconds: float) -> Speeds:
        """Each kind of work that the game has finished gets its own speed. The rest keep those of `before`.

        Work is counted as it is estimated, so that the errors of the assumptions cancel out.
        """
        rounds, before = game.rounds(), before or self.guess_speeds()
        # The usual validation, since one that was interrupted may seem too slow or too quick.
        valid_seconds = median_high(record.valid_seconds for record in rounds.values())
        rates = before.rates | {DIRECT: self.inputs.tests[VALID].cost.tokens / valid_seconds}
        if (last := Arm(len(rounds) - 1)) == UNTOUCHED and not game.round(last := SFT):
            return replace(before, rates=rates)
        folder = game.folder(last)
        seconds = {stage: folder.status(stage).seconds for stage in (SEARCH, JUDGE, TRAIN)}
        besides, results = 2 * start_seconds, folder.training.output / "train_results.json"
        # The trainer may tell its time without loading and saving.
        if results.exists() and (told := read_json(results).find("train_runtime")):
            besides += max(0, seconds[TRAIN] - float(told.value))
            seconds[TRAIN] = min(seconds[TRAIN], float(told.value))
        work = self.round(last, len(folder.results) or self.schedule.count_stories(last))
        rates |= {step.kind: step.tokens / seconds[step.kind] for step in work if seconds.get(step.kind)}
        if last == SFT:  # It tells nothing of the search or the judge.
            return replace(before, rates=rates, round_seconds=besides)
        return Speeds(rates, f"measured in round {last.round}", besides, is_measured=True)

    def _count_examples(self, arm: Arm, stories: int) -> tuple[int, dict[str, float]]:
        """Counts the stories that the arm trains on, and its examples. A baseline has its round's."""
        settings, mix, kept = self.settings, self.settings.train.mix, self.settings.search.kept
        takes_all, replays = arm.takes_all_stories, mix.takes("earlier") and not arm.is_closing
        earlier = self.schedule.count_earlier(arm.round + takes_all) if replays else 0
        written = 0 if takes_all else sum(self.schedule.count_to_write(arm.round, stories))
        covered = stories if takes_all else min(stories + earlier, self._all_stories + written)
        own, built = 0 if takes_all else stories, self._count_worlds(arm) * settings.worlds.questions
        is_searched = self.schedule.trains_on_searched(arm.round)
        # Of the earlier rounds' stories, those of round 1 may have trained on no searched item.
        unsearched = 0 if self.schedule.trains_on_searched(1) else self.schedule.count_earlier(2)
        searched_earlier = max(0, earlier - unsearched)
        searched = own * is_searched + searched_earlier
        rationales = searched * kept * settings.explained_share(target_is_tuned=True)
        rationales = (rationales + (own + earlier) * settings.explained_published) * settings.has_judge
        examples: dict[Source, float] = {
            "published": covered * self.inputs.published_questions / self._all_stories,
            "edge" if is_searched else "composed": kept * own,
            "hard": kept * own * is_searched * settings.has_judge,
            "earlier": kept * (earlier + searched_earlier * settings.has_judge),
            "rationale": 0 if self._is_cloze else rationales + built,
            "worlds": built,
        }
        return covered, {source: count if mix.takes(source) else 0 for source, count in examples.items()}

    def _count_worlds(self, arm: Arm) -> int:
        rounds = 0 if arm.is_closing else arm.round
        own = self.settings.worlds.stories * (rounds if self.settings.train.mix.takes("earlier") else 1)
        return self.inputs.given_worlds + (own if self.settings.play.worlds else 0) if rounds else 0

    def _count_rows(self, examples: dict[str, float]) -> dict[str, float]:
        """Stock rows repeat examples, to give each source its share, and keep the judge's rationales."""
        mix = self.settings.train.mix
        whole = max(0, examples["rationale"] - examples["worlds"]) * mix.keeps_rationales
        examples = examples | {"rationale": examples["rationale"] - whole}
        counts = Counter({source: math.ceil(count) for source, count in examples.items() if count})
        lengths = {source: REPLY_TOKENS if source == "rationale" else _LETTER_TOKENS for source in counts}
        terms = LossTerms(counts, Counter({source: counts[source] * lengths[source] for source in counts}))
        copies = terms.weights(None if self.has_shared_rows else mix.loss_shares)
        rows = {source: count * copies.get(source, 0) for source, count in examples.items()}
        return rows | {"rationale": rows["rationale"] + whole}

    def training(self, arm: Arm, stories: int) -> Work:
        if arm.kind == "average":
            return Work(f"{arm.name} train", TRAIN, 0, 0)
        covered, examples = self._count_examples(arm, stories)
        rows = self._count_rows(examples)
        about_stories = sum(rows.values()) - rows["worlds"]
        tokens = about_stories * (_CLOZE_ROW_TOKENS if self._is_cloze else self._question)
        tokens += rows["rationale"] * REPLY_TOKENS
        if self.settings.search.composed:
            tokens += (about_stories - rows["published"]) * _REFERENCE_TOKENS
        if self._is_cloze and self.has_shared_rows:
            tokens += rows["published"] * RANKED_SHARE * _CLOZE_ROW_TOKENS
        readings, worlds = about_stories, rows["worlds"]
        if self._is_cloze or self.has_shared_rows:
            room = max(self._question, self.settings.train.cutoff - self._story)
            readings, worlds = covered * math.ceil(tokens / covered / room), self._count_worlds(arm)
        tokens += readings * self._story + rows["worlds"] * _WORLD_QUESTION_TOKENS + worlds * self._world
        epochs = 1 if arm.kind == "stretch" else self._epochs
        return Work(f"{arm.name} train", TRAIN, round(sum(rows.values())), round(epochs * tokens))


async def build_estimator(schedule: Schedule, gpus: int) -> Estimator:
    """The search and the judge count their own work. A search's cost goes by the kind of its arm."""
    settings, story_ids = schedule.settings, [story.id for story in schedule.inputs.stories]
    index, costs = CorpusIndex(schedule.inputs.trials), dict[str, Cost]()
    costs["round"], sample = await search_sample(story_ids, index, settings)
    if settings.play.control:
        costs["control"], _ = await search_sample(story_ids, index, Arm(1, "control").adapt(settings))
    if settings.has_judge:
        tuned = [replace(result, target_is_tuned=True) for result in sample]
        costs["gate"], costs[JUDGE] = estimate_from_sample(tuned, settings)
        costs[WRITING] = estimate_story(Briefs(schedule.inputs.stories, [], settings.seed))
    return Estimator(schedule, gpus, costs)


def disk_bytes(schedule: Schedule, arms: list[Arm], parameters: int, arguments: Mapping[str, object]) -> int:
    """Counts the models still to come, and two checkpoints, as one goes only once the next is whole."""
    models = sum(arm != UNTOUCHED and not schedule.game.is_trained(arm) for arm in arms)
    checkpoints = 2 * (models > 0 and arguments.get("finetuning_type") == "full")
    if schedule.settings.play.prune:
        models = min(models, _MOST_UNPRUNED + _RUNNERS_UP * schedule.settings.play.fill)
    size = _CPU_MODEL_BYTES if arguments.get("use_cpu") else _GPU_MODEL_BYTES
    return parameters * (models * size + checkpoints * _FULL_CHECKPOINT_BYTES)


def _work(name: str, kind: str, cost: Cost) -> Work:
    return Work(name, kind, round(cost.prompts), round(cost.tokens))
