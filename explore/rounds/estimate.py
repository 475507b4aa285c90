"""Estimates a game's prompts, tokens, hours and disk, and how much of a round fits in the time left."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median_high

from explore.infer.workflows import WORKFLOWS
from explore.judge.cost import estimate_from_sample
from explore.models.backends import is_served, urls_of
from explore.questions.blind_model import CorpusIndex
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import (
    CONTROL,
    DIRECT,
    STAGE,
    TEST,
    UNTOUCHED,
    VALID,
    Arm,
    PlayRun,
)
from explore.runner.cost import REPLY_TOKENS, WRITING_COST, Cost
from explore.runs.run import Run
from explore.search.cost import search_sample
from explore.settings.schema import Settings, Source
from explore.stories.json_fields import read_json
from explore.train import recipe
from explore.train.mix import RANKED_SHARE
from explore.train.rows import Terms

# Estimates of time are raised by this much.
MARGIN = 1.25
# A round with a smaller share of the stories is not worth its starts.
_LEAST_SHARE = 0.1
# What a reference adds to a question, as measured on DynToM.
_REFERENCE_TOKENS = 20
# The size of DynToM's shortcut-proof set, beside its published one.
_SHORTCUT_PROOF_SHARE = 0.26
# A token that is trained on takes about as long as this many that are read.
_TRAINING_COST = 3
_CLOZE_ROW_TOKENS, _LETTER_TOKENS = 40, 3
_KEY_ACTION_TOKENS, _WORLD_QUESTION_TOKENS = 25, 15
_FULL_CHECKPOINT_BYTES, _GPU_MODEL_BYTES, _CPU_MODEL_BYTES = 14, 2, 4


# Tokens a second: read by one target replica, read by the judge, and trained on by one device.
_GPU_GUESSES = (15_000, 5_000, 2_500, "guesses for Qwen2-7B and 72B on 80 GB GPUs, never measured")
_CPU_GUESSES = (200, 30, 50, "those of SmolLM2-135M and 1.7B on two 2 GHz cores")
_GPU_PARAMETERS, _CPU_PARAMETERS = 7_600_000_000, 135_000_000
SEARCH, JUDGE, TRAIN = "search", "judge", "train"


@dataclass(frozen=True)
class Speeds:
    """The whole machine's tokens a second, by kind of work: a stage, or a workflow of inference.

    `round_seconds` is what a round takes besides, to start servers and to load and save models.
    """

    rates: dict[str, float]
    basis: str
    round_seconds: float = 0.0
    is_measured: bool = False

    def seconds(self, work: Iterable["Work"]) -> float:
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


def guessed_speeds(settings: Settings, gpus: int) -> Speeds:
    target, judge, training, basis = _GPU_GUESSES if gpus else _CPU_GUESSES
    reading = target * (len(urls_of(settings.target.model)) or 1)
    return Speeds({DIRECT: reading, JUDGE: judge, TRAIN: training * max(1, gpus)}, basis)


def guesses_hold(settings: Settings, gpus: int, parameters: int) -> bool:
    """They are for a model of about one size. With no GPU here, a server's hardware is unknown."""
    if not gpus and is_served(settings.target.model):
        return False
    return 0.5 <= parameters / (_GPU_PARAMETERS if gpus else _CPU_PARAMETERS) <= 2


@dataclass(frozen=True)
class Work:
    """`tokens` are those computed, with each story read once."""

    name: str
    kind: str
    prompts: int
    tokens: int

    @staticmethod
    def of(name: str, kind: str, cost: Cost) -> "Work":
        return Work(name, kind, round(cost.prompts), round(cost.tokens))

    def scaled(self, share: float) -> "Work":
        return replace(self, prompts=round(share * self.prompts), tokens=round(share * self.tokens))


def disk_bytes(settings: Settings, game: PlayRun, parameters: int, arguments: Mapping[str, object]) -> int:
    """The models that are still to come, and two checkpoints, as one goes only once the next is whole."""
    play = settings.play
    models = sum(arm != UNTOUCHED and not game.is_trained(arm) for arm in game.arms_left(play))
    checkpoints = 2 * (models > 0 and arguments.get("finetuning_type") == "full")
    if play.prune:
        models = min(models, 3 * (1 + play.plain_sft) + play.control)
    size = _CPU_MODEL_BYTES if arguments.get("use_cpu") else _GPU_MODEL_BYTES
    return parameters * (models * size + checkpoints * _FULL_CHECKPOINT_BYTES)


@dataclass(frozen=True)
class Estimator:
    """The costs of searching and judging are those of one story. The control has a search of its own."""

    settings: Settings
    inputs: PlayInputs
    epochs: float
    has_shared_rows: bool
    search: Cost
    control_search: Cost
    judging: Cost
    gate: Cost

    def final(self) -> list[Work]:
        return [self.answering(f"final {workflow}", workflow) for workflow in self.settings.play.workflows]

    def answering(self, name: str, workflow: str) -> Work:
        """The test set, and valid too unless the round's validation has answered it in this way."""
        settings, how = self.settings, WORKFLOWS[workflow]
        tests = [self.inputs.tests[test] for test in ((TEST,) if workflow == DIRECT else (TEST, VALID))]
        tokens = sum(test.cost.tokens + (how.cost(settings) - 1) * test.question_tokens for test in tests)
        if how.writes_traces and settings.tunes_verifier:
            tokens += self._verifier_tokens
        prompts = sum(test.cost.prompts for test in tests) * how.prompts(settings)
        return Work(name, workflow, round(prompts), round(tokens))

    @property
    def _verifier_tokens(self) -> float:
        """Its samples and its training, as so many tokens that are read."""
        verifier = self.settings.verifier
        questions = min(self.stories, verifier.stories) * verifier.questions
        trained = (1 + verifier.samples + verifier.planted) * (self._story + REPLY_TOKENS) * self.epochs
        return questions * (verifier.samples * REPLY_TOKENS * WRITING_COST + trained * _TRAINING_COST)

    def assumptions(self) -> list[str]:
        built = f"A built story has {self._world} tokens, and its question {_WORLD_QUESTION_TOKENS}."
        return [
            f"Round 1 trains on {self.published:,} of the {self.inputs.published_questions:,} "
            f"published-style questions, in {'shared' if self.has_shared_rows else 'stock'} rows.",
            f"A story has about {self._story:.0f} tokens, and a published question with its options "
            f"{self._question:.0f}. A story is read once.",
            "The search and the judge are counted as in their own dry runs, on a sample of the stories. "
            f"A written reply has {REPLY_TOKENS} tokens, each as slow as {WRITING_COST} that are read.",
            *([built] if self.settings.play.worlds or self.inputs.given_worlds else []),
            "Each round is the best so far, so it answers the test set, and another round follows.",
        ]

    @property
    def _story(self) -> float:
        return self.inputs.story_tokens

    @property
    def _question(self) -> float:
        valid = self.inputs.tests[VALID]
        return valid.question_tokens / valid.cost.prompts

    @property
    def _all_stories(self) -> int:
        return len(self.inputs.story_ids)

    @property
    def _is_cloze(self) -> bool:
        return self.settings.target.scoring == "cloze"

    @property
    def _world(self) -> int:
        return _KEY_ACTION_TOKENS * self.settings.worlds.actions

    @property
    def stories(self) -> int:
        """The stories of a whole round."""
        return min(self._all_stories, self.settings.limit or self._all_stories)

    @property
    def published(self) -> int:
        """The published-style questions that round 1 asks."""
        return round(self._examples(1, self.stories)["published"])

    def with_plain(self, number: int, stories: int) -> Iterator[Work]:
        yield from self.round(Arm(number), stories)
        if self.settings.play.plain_sft:
            yield from self.round(Arm(number, "plain"), stories)

    def round(self, arm: Arm, stories: int) -> Iterator[Work]:
        """The arm's work with so many stories, after whole rounds."""
        if arm.finds_items:
            yield from self._finding(arm, stories)
        yield self._training(arm.name, arm.round, stories)
        unseen = min(stories, max(0, self._all_stories - (arm.round - 1) * self.stories))
        yield self.validation(arm, unseen if arm.finds_items else 0)

    def _finding(self, arm: Arm, stories: int) -> Iterator[Work]:
        settings, worlds = self.settings, self.settings.worlds
        yield Work.of(
            f"{arm.name} search", SEARCH, (self.control_search if arm == CONTROL else self.search) * stories
        )
        if settings.play.worlds:
            prompts = worlds.stories * (4 * worlds.questions if arm == CONTROL else worlds.budget)
            tokens = prompts * (self._world / (2 * worlds.questions) + _WORLD_QUESTION_TOKENS)
            yield Work(f"{arm.name} worlds", DIRECT, prompts, round(tokens))
        if settings.has_judge:
            yield Work.of(f"{arm.name} judge", JUDGE, self.gate + self.judging * stories)

    def _examples(self, rounds: int, stories: int) -> dict[str, float]:
        settings, mix = self.settings, self.settings.train.mix
        earlier = (rounds - 1) * self.stories if mix.takes("earlier") else 0
        covered = min(stories + earlier, self._all_stories)
        built = self._built(rounds) * settings.worlds.questions
        explained = settings.search.kept * (stories + earlier) + covered * settings.judge.published_rationales
        rationales = settings.explained_share * explained if settings.has_judge else 0
        examples: dict[Source, float] = {
            "published": covered * self.inputs.published_questions / self._all_stories,
            "hard": settings.search.kept * stories,
            "earlier": settings.search.kept * earlier,
            "rationale": 0 if self._is_cloze else rationales + built,
            "worlds": built,
        }
        return {source: count if mix.takes(source) else 0 for source, count in examples.items()}

    def _built(self, rounds: int) -> int:
        settings = self.settings
        own = settings.worlds.stories * (rounds if settings.train.mix.takes("earlier") else 1)
        return self.inputs.given_worlds + (own if settings.play.worlds else 0)

    def _copies(self, examples: dict[str, float]) -> dict[str, float]:
        """How often stock rows have each example, to give each source its share."""
        counts = Counter({source: math.ceil(count) for source, count in examples.items() if count})
        lengths = {source: REPLY_TOKENS if source == "rationale" else _LETTER_TOKENS for source in counts}
        terms = Terms(counts, Counter({source: counts[source] * lengths[source] for source in counts}))
        return terms.weights(None if self.has_shared_rows else self.settings.train.mix.loss_shares)

    def _training(self, name: str, rounds: int, stories: int) -> Work:
        examples = self._examples(rounds, stories)
        copies = self._copies(examples)
        rows = {source: count * copies.get(source, 0) for source, count in examples.items()}
        about_stories = sum(rows.values()) - rows["worlds"]
        tokens = about_stories * (_CLOZE_ROW_TOKENS if self._is_cloze else self._question)
        tokens += rows["rationale"] * REPLY_TOKENS
        if self.settings.search.composed:
            tokens += (about_stories - rows["published"]) * _REFERENCE_TOKENS
        if self._is_cloze and self.has_shared_rows:
            tokens += rows["published"] * RANKED_SHARE * _CLOZE_ROW_TOKENS
        readings = about_stories
        if self._is_cloze or self.has_shared_rows:
            covered = min(stories + (rounds - 1) * self.stories, self._all_stories)
            room = max(self._question, self.settings.train.cutoff - self._story)
            readings = covered * math.ceil(tokens / covered / room)
        tokens += readings * self._story + rows["worlds"] * _WORLD_QUESTION_TOKENS
        tokens += self._world * (
            self._built(rounds) if self._is_cloze or self.has_shared_rows else rows["worlds"]
        )
        return Work(f"{name} train", TRAIN, round(sum(rows.values())), round(self.epochs * tokens))

    def validation(self, arm: Arm, searched: int = 0) -> Work:
        """Every set but test, and the arm's own items about so many `searched` stories."""
        tests = self.inputs.tests
        cost = sum((test.cost for name, test in tests.items() if name != TEST), Cost())
        others = _SHORTCUT_PROOF_SHARE * tests[VALID].cost.prompts + searched * self.settings.search.kept
        tokens = (len(tests[VALID].stories) + searched) * self._story + others * self._question
        return Work.of(f"{arm.name} validate", DIRECT, cost + Cost(prompts=others, fresh=tokens))


async def build_estimator(settings: Settings, inputs: PlayInputs, gpus: int) -> Estimator:
    arguments = recipe.chosen_arguments(settings.train, gpus)[1]
    is_shared = settings.train.rows != "stock" and not recipe.settings_obstacle(settings.train, arguments)
    index, control = CorpusIndex(inputs.trials), Cost()
    search, sample = await search_sample(inputs.story_ids, index, settings)
    if settings.play.control:
        control, _ = await search_sample(inputs.story_ids, index, CONTROL.adapt(settings))
    gate, judging = estimate_from_sample(sample, settings) if settings.has_judge else (Cost(), Cost())
    epochs = float(arguments.get("num_train_epochs", 3))
    return Estimator(settings, inputs, epochs, is_shared, search, control, judging, gate)


def shown_speeds(game: PlayRun, estimator: Estimator, before: Speeds, start_seconds: float) -> Speeds:
    """`before`, with each kind of work that the game has finished at its own speed.

    Work is counted as the estimator counts it, so that the errors of its assumptions cancel out.
    """
    rounds = game.rounds()
    # The usual validation, since one that was interrupted may seem too slow or too quick.
    valid_seconds = median_high(record.valid_seconds for record in rounds.values())
    speeds = replace(
        before, rates=before.rates | {DIRECT: estimator.inputs.tests[VALID].cost.tokens / valid_seconds}
    )
    if len(rounds) == 1:
        return speeds
    last = Arm(len(rounds) - 1)
    folder = game.folder(last)
    steps = _step_seconds(folder)
    seconds = {SEARCH: folder.status().seconds, JUDGE: folder.status("judge").seconds, TRAIN: steps}
    work = estimator.round(last, len(folder.results))
    rates = {step.kind: step.tokens / seconds[step.kind] for step in work if seconds.get(step.kind)}
    besides = folder.status("train").seconds - steps + 2 * start_seconds
    return Speeds(speeds.rates | rates, f"measured in round {last.round}", besides, is_measured=True)


def workflow_rates(game: PlayRun, estimator: Estimator) -> Iterator[tuple[str, float]]:
    """The workflows' speeds, in a game that has answered once with each."""
    for work in estimator.final():
        if work.kind != DIRECT:
            yield work.kind, work.tokens / game.run.status(f"{STAGE}/{work.kind}").seconds


def stories_that_fit(estimator: Estimator, speeds: Speeds, number: int, room: float) -> int:
    """Round 1 is tried in any case, since a rehearsal's small batches make it seem slow."""
    sizes = range(max(1, round(_LEAST_SHARE * estimator.stories)), estimator.stories + 1)
    fitting = bisect_right(
        sizes, room / MARGIN, key=lambda n: speeds.seconds(estimator.with_plain(number, n))
    )
    if fitting:
        return sizes[fitting - 1]
    return sizes[0] if number == 1 else 0


def _step_seconds(folder: Run) -> float:
    """Training's time without loading and saving, where the trainer tells."""
    whole, results = folder.status("train").seconds, folder.training.output / "train_results.json"
    told = read_json(results).find("train_runtime") if results.exists() else None
    return min(whole, float(told.value)) if told else whole
