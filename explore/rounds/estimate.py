"""What a game will take in prompts, tokens, hours and disk. All of it is arithmetic on stated assumptions.

The speeds that a game has shown, and how much of a round fits in the time that is left.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median_high

from explore.infer.workflows import WORKFLOWS, WRITING_COST
from explore.models.backends import is_served, urls_of
from explore.prompts.render import CHARACTERS_IN_A_TOKEN
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import (
    CONTROL,
    STAGE,
    Name,
    PlayRun,
    folder_name,
    is_plain,
    number_of,
    plain_name,
    settings_of,
)
from explore.runs.training import TrainingFiles
from explore.search.cost import prompts_asked
from explore.settings.schema import Settings
from explore.stories.json_fields import read_json
from explore.train import recipe
from explore.train.mix import RANKED_SHARE
from explore.train.row_format import settings_obstacle, wants_shared_rows
from explore.train.terms import Terms

_REPLY_TOKENS = 150
_CLAIMS_AN_ITEM, _CLAIMS_A_PUBLISHED_QUESTION, _CLAIM_TOKENS = 25, 13, 60
# The planted items of one question share most of their claims.
_CLAIMS_A_PLANTED_ITEM = 10
_REASONING_CALLS, _RATIONALE_CALLS = 2, 1.5
# Three kinds for each type of question, and for state anchors.
_PLANTED_SORTS, _PLANTED_ANCHOR_SORTS = 15, 3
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
SEARCH, JUDGE, TRAIN, DIRECT = "search", "judge", "train", "direct"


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
        return sum(w.tokens / rates.get(w.kind, rates[DIRECT]) + besides.get(w.kind, 0) for w in work)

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

    def scaled(self, share: float) -> "Work":
        return replace(self, prompts=round(share * self.prompts), tokens=round(share * self.tokens))


def disk_bytes(settings: Settings, game: PlayRun, parameters: int, arguments: Mapping[str, object]) -> int:
    """The models that are still to come, and two checkpoints, as one goes only once the next is whole."""
    play = settings.play
    models = sum(name != 0 and not game.is_trained(name) for name in game.names_left(play))
    checkpoints = 2 * (models > 0 and arguments.get("finetuning_type") == "full")
    if play.prune:
        models = min(models, 3 * (1 + play.plain_sft) + play.control)
    size = _CPU_MODEL_BYTES if arguments.get("use_cpu") else _GPU_MODEL_BYTES
    return parameters * (models * size + checkpoints * _FULL_CHECKPOINT_BYTES)


@dataclass(frozen=True)
class Estimator:
    settings: Settings
    inputs: PlayInputs
    epochs: float
    has_shared_rows: bool

    def final(self) -> list[Work]:
        return [self.answering(f"final {workflow}", workflow) for workflow in self.settings.play.workflows]

    def answering(self, name: str, workflow: str) -> Work:
        """The test set, and valid too unless the round's validation has answered it in this way."""
        settings, inputs, with_valid = self.settings, self.inputs, workflow != DIRECT
        questions = inputs.test_questions + inputs.valid_questions * with_valid
        tokens = (inputs.test_stories + inputs.valid_stories * with_valid) * self._story
        tokens += questions * WORKFLOWS[workflow].cost(settings) * self._question
        if WORKFLOWS[workflow].writes_traces and settings.tunes_verifier:
            tokens += self._verifier_tokens
        return Work(name, workflow, questions * WORKFLOWS[workflow].prompts(settings), round(tokens))

    @property
    def _verifier_tokens(self) -> float:
        """Its samples and its training, as so many tokens that are read."""
        verifier = self.settings.verifier
        questions = min(self.stories, verifier.stories) * verifier.questions
        trained = (1 + verifier.samples + verifier.planted) * (self._story + _REPLY_TOKENS) * self.epochs
        return questions * (verifier.samples * _REPLY_TOKENS * WRITING_COST + trained * _TRAINING_COST)

    def assumptions(self) -> list[str]:
        built = f"A built story has {self._world} tokens, and its question {_WORLD_QUESTION_TOKENS}."
        return [
            f"Round 1 trains on {self.published:,} of the {self.inputs.published_questions:,} "
            f"published-style questions, in {'shared' if self.has_shared_rows else 'stock'} rows.",
            f"A story has about {self._story:.0f} tokens, a published question with its options "
            f"{self._question:.0f}, and a search's prompt {self._searched:.0f}. A story is read once.",
            f"The judge reads {_CLAIMS_AN_ITEM} claims of {_CLAIM_TOKENS} tokens an item, and accepts all. "
            f"A written reply has {_REPLY_TOKENS} tokens, each as slow as {WRITING_COST} that are read.",
            *([built] if self.settings.play.worlds or self.inputs.given_worlds else []),
            "Each round is the best so far, so it answers the test set, and another round follows.",
        ]

    @property
    def _story(self) -> float:
        return self.inputs.story_length / CHARACTERS_IN_A_TOKEN

    @property
    def _question(self) -> float:
        return self.inputs.question_tokens

    @property
    def _searched(self) -> float:
        return self.inputs.search_tokens()

    @property
    def _is_cloze(self) -> bool:
        return self.settings.target.scoring == "cloze"

    @property
    def _world(self) -> int:
        return _KEY_ACTION_TOKENS * self.settings.worlds.actions

    @property
    def stories(self) -> int:
        """Those of a whole round."""
        return min(self.inputs.train_stories, self.settings.limit or self.inputs.train_stories)

    @property
    def published(self) -> int:
        """The published-style questions that round 1 asks."""
        return round(self._examples(1, self.stories)["published"])

    def with_plain(self, number: int, stories: int) -> Iterator[Work]:
        yield from self.round(number, stories)
        if self.settings.play.plain_sft:
            yield from self.round(plain_name(number), stories)

    def round(self, number: Name, stories: int) -> Iterator[Work]:
        """With so many stories, after whole rounds."""
        name, is_searched = folder_name(number), not is_plain(number)
        if is_searched:
            yield from self._finding(number, stories)
        yield self._training(name, number_of(number), stories)
        unseen = min(stories, max(0, self.inputs.train_stories - (number_of(number) - 1) * self.stories))
        yield self.validation(name, is_searched * unseen * self.settings.search.kept)

    def _finding(self, number: Name, stories: int) -> Iterator[Work]:
        settings, worlds = self.settings, self.settings.worlds
        name = folder_name(number)
        budget = prompts_asked(settings_of(settings, number).search)
        tokens = stories * (self._story + budget * self._searched)
        yield Work(f"{name} search", SEARCH, stories * budget, round(tokens))
        if settings.play.worlds:
            prompts = worlds.stories * (4 * worlds.questions if number == CONTROL else worlds.budget)
            tokens = prompts * (self._world / (2 * worlds.questions) + _WORLD_QUESTION_TOKENS)
            yield Work(f"{name} worlds", DIRECT, prompts, round(tokens))
        if settings.has_judge:
            yield self._judging(name, stories)

    def _judging(self, name: str, stories: int) -> Work:
        judge, kept = self.settings.judge, stories * self.settings.search.kept
        published = judge.published * stories * self.inputs.published_questions / self.inputs.train_stories
        sorts = _PLANTED_SORTS + _PLANTED_ANCHOR_SORTS * self.settings.search.composed
        planted, doubtful = sorts * judge.planted, judge.doubtful if judge.planted else 1
        claims: float = _CLAIMS_AN_ITEM * kept + _CLAIMS_A_PLANTED_ITEM * 2 * planted
        claims += _CLAIMS_A_PUBLISHED_QUESTION * published
        claims *= doubtful < 1
        explained = self.settings.explained_share * (kept + stories * judge.published_rationales)
        replies = _REASONING_CALLS * doubtful * (kept + planted + published) + _RATIONALE_CALLS * explained
        replies += stories * judge.other_characters
        tokens = claims * _CLAIM_TOKENS + replies * (2 * self._question + WRITING_COST * _REPLY_TOKENS)
        return Work(f"{name} judge", JUDGE, round(claims + replies), round(tokens))

    def _examples(self, rounds: int, stories: int) -> dict[str, float]:
        settings, mix = self.settings, self.settings.train.mix
        earlier = (rounds - 1) * self.stories * bool(mix.earlier)
        covered = min(stories + earlier, self.inputs.train_stories)
        items = settings.search.kept * (stories + earlier)
        published = covered * self.inputs.published_questions / self.inputs.train_stories
        if mix.published_per_item is not None:
            published = min(published, mix.published_per_item * items)
        built = self._built(rounds) * settings.worlds.questions * mix.worlds
        explained = settings.has_judge * (items + covered * settings.judge.published_rationales) + built
        return {
            "published": published,
            "hard": settings.search.kept * stories * mix.hard,
            "earlier": settings.search.kept * earlier * mix.earlier,
            "rationale": explained * mix.rationale * (not self._is_cloze),
            "worlds": built,
        }

    def _built(self, rounds: int) -> int:
        settings = self.settings
        own = settings.play.worlds * settings.worlds.stories * (rounds if settings.train.mix.earlier else 1)
        return own + self.inputs.given_worlds

    def _copies(self, examples: dict[str, float]) -> dict[str, float]:
        """How often stock rows have each example, to give each source its share."""
        counts = Counter({source: math.ceil(count) for source, count in examples.items() if count})
        lengths = {source: _REPLY_TOKENS if source == "rationale" else _LETTER_TOKENS for source in counts}
        terms = Terms(counts, Counter({source: counts[source] * lengths[source] for source in counts}))
        return terms.weights(None if self.has_shared_rows else self.settings.train.mix.loss_shares)

    def _training(self, name: str, rounds: int, stories: int) -> Work:
        examples = self._examples(rounds, stories)
        copies = self._copies(examples)
        rows = {source: count * copies.get(source, 0) for source, count in examples.items()}
        about_stories = sum(rows.values()) - rows["worlds"]
        tokens = about_stories * (_CLOZE_ROW_TOKENS if self._is_cloze else self._question)
        tokens += rows["rationale"] * _REPLY_TOKENS
        tokens += (about_stories - rows["published"]) * _REFERENCE_TOKENS * self.settings.search.composed
        if self._is_cloze and self.has_shared_rows:
            tokens += rows["published"] * RANKED_SHARE * _CLOZE_ROW_TOKENS
        readings = about_stories
        if self._is_cloze or self.has_shared_rows:
            covered = min(stories + (rounds - 1) * self.stories, self.inputs.train_stories)
            room = max(self._question, self.settings.train.cutoff - self._story)
            readings = covered * math.ceil(tokens / covered / room)
        tokens += readings * self._story + rows["worlds"] * _WORLD_QUESTION_TOKENS
        tokens += self._world * (
            self._built(rounds) if self._is_cloze or self.has_shared_rows else rows["worlds"]
        )
        return Work(f"{name} train", TRAIN, round(sum(rows.values())), round(self.epochs * tokens))

    @property
    def valid_tokens(self) -> float:
        return self.inputs.valid_stories * self._story + self.inputs.valid_questions * self._question

    def validation(self, name: str, hard_items: int = 0) -> Work:
        inputs = self.inputs
        others = round(_SHORTCUT_PROOF_SHARE * inputs.valid_questions) + hard_items + len(inputs.forgetting)
        tokens = self.valid_tokens + inputs.valid_stories * self._story + others * self._searched
        tokens += inputs.transfer_length / CHARACTERS_IN_A_TOKEN
        prompts = inputs.valid_questions + others + inputs.transfer_questions
        return Work(f"{name} validate", DIRECT, prompts, round(tokens))


def estimator_for(settings: Settings, inputs: PlayInputs, gpus: int) -> Estimator:
    arguments = recipe.chosen_arguments(settings.train, gpus)[1]
    is_shared = wants_shared_rows(settings.train) and not settings_obstacle(settings.train, arguments)
    return Estimator(settings, inputs, float(arguments.get("num_train_epochs", 3)), is_shared)


# Estimates of time are raised by this much.
MARGIN = 1.25
# A round with a smaller share of the stories is not worth its starts.
_LEAST_SHARE = 0.1


def shown_speeds(game: PlayRun, estimator: Estimator, before: Speeds, start_seconds: float) -> Speeds:
    """`before`, with each kind of work that the game has finished at its own speed.

    Work is counted as the estimator counts it, so that the errors of its assumptions cancel out.
    """
    rounds = game.rounds()
    # The usual validation, since one that was interrupted may seem too slow or too quick.
    valid_seconds = median_high(record.valid_seconds for record in rounds)
    speeds = replace(before, rates=before.rates | {DIRECT: estimator.valid_tokens / valid_seconds})
    if len(rounds) == 1:
        return speeds
    last = len(rounds) - 1
    folder, steps = game.folder(last), _step_seconds(game, last)
    seconds = {SEARCH: folder.status().seconds, JUDGE: folder.status("judge").seconds, TRAIN: steps}
    work = estimator.round(last, len(folder.story_ids()))
    rates = {each.kind: each.tokens / seconds[each.kind] for each in work if seconds.get(each.kind)}
    besides = folder.status("train").seconds - steps + 2 * start_seconds
    return Speeds(speeds.rates | rates, f"measured in round {last}", besides, is_measured=True)


def workflow_rates(game: PlayRun, estimator: Estimator) -> Iterator[tuple[str, float]]:
    """Of a game that has answered once with each."""
    for work in estimator.final():
        if work.kind != DIRECT:
            yield work.kind, work.tokens / game.run.status(f"{STAGE}/{work.kind}").seconds


def stories_that_fit(estimator: Estimator, speeds: Speeds, number: int, room: float) -> int:
    """For that round. The first is tried in any case, since a rehearsal's small batches make it seem slow."""
    sizes = range(max(1, round(_LEAST_SHARE * estimator.stories)), estimator.stories + 1)
    fitting = bisect_right(
        sizes, room / MARGIN, key=lambda n: speeds.seconds(estimator.with_plain(number, n))
    )
    if fitting:
        return sizes[fitting - 1]
    return sizes[0] if number == 1 else 0


def _step_seconds(game: PlayRun, number: int) -> float:
    """Training's time without loading and saving, where the trainer tells."""
    folder = game.folder(number)
    whole, results = folder.status("train").seconds, TrainingFiles(folder).output / "train_results.json"
    told = read_json(results).find("train_runtime") if results.exists() else None
    return min(whole, float(told.value)) if told else whole
