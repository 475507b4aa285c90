"""What a game will take in prompts, tokens, hours and disk. All of it is arithmetic on stated assumptions."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from explore.infer.workflows import WORKFLOWS, WRITING_COST
from explore.models.backends import urls_of
from explore.questions.question_file import FAIR_SHARE
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import CONTROL, Name, folder_name, is_plain, number_of, plain_name
from explore.settings.schema import Settings
from explore.train import recipe
from explore.train.mix import RANKED_SHARE
from explore.train.row_format import settings_obstacle, wants_shared_rows
from explore.train.terms import Terms

_CHARACTERS_PER_TOKEN = 4.5
_REPLY_TOKENS = 150
_CLAIMS_AN_ITEM, _CLAIMS_A_PUBLISHED_QUESTION, _CLAIM_TOKENS = 25, 13, 60
_REASONING_CALLS, _RATIONALE_CALLS, _PLANTED_SORTS = 2, 1.5, 15
# A token that is trained on takes about as long as this many that are read.
_TRAINING_COST = 3
_CLOZE_ROW_TOKENS, _LETTER_TOKENS = 40, 3
_KEY_ACTION_TOKENS, _WORLD_QUESTION_TOKENS = 25, 15
_FULL_CHECKPOINT_BYTES, _GPU_MODEL_BYTES, _CPU_MODEL_BYTES = 14, 2, 4


# Tokens a second: read by one target replica, read by the judge, and trained on by one device.
_GPU_GUESSES = (15_000, 5_000, 2_500, "guesses for Qwen2-7B and 72B on 80 GB GPUs, never measured")
_CPU_GUESSES = (200, 30, 50, "those of SmolLM2-135M and 1.7B on two 2 GHz cores")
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


def guessed_speeds(settings: Settings, gpus: int) -> Speeds:
    target, judge, training, basis = _GPU_GUESSES if gpus else _CPU_GUESSES
    reading = target * (len(urls_of(settings.target.model)) or 1)
    return Speeds({DIRECT: reading, JUDGE: judge, TRAIN: training * max(1, gpus)}, basis)


@dataclass(frozen=True)
class Work:
    """`tokens` are those computed, with each story read once."""

    name: str
    kind: str
    prompts: int
    tokens: int


def disk_bytes(settings: Settings, parameters: int, is_full: bool, on_gpus: bool) -> int:
    """The models that are kept, and two checkpoints, as the old one goes only once the new one is whole."""
    play = settings.play
    models = (min(3, play.rounds) if play.prune else play.rounds) * (1 + play.plain_sft) + play.control
    size = _GPU_MODEL_BYTES if on_gpus else _CPU_MODEL_BYTES
    return parameters * (models * size + 2 * _FULL_CHECKPOINT_BYTES * is_full)


@dataclass(frozen=True)
class Estimator:
    settings: Settings
    inputs: PlayInputs
    epochs: float
    has_shared_rows: bool

    def all_work(self) -> list[Work]:
        work = [self.validation("round0")]
        for number in range(1, self.settings.play.rounds + 1):
            work += self.with_plain(number, self.stories)
            if number == 1 and self.settings.play.control:
                work += self.round(CONTROL, self.stories)
        return work + self.final()

    def final(self) -> list[Work]:
        settings, inputs, work = self.settings, self.inputs, []
        for workflow in settings.play.workflows:
            questions = inputs.test_questions + inputs.valid_questions * (workflow != DIRECT)
            cost = WORKFLOWS[workflow].cost(settings)
            tokens = inputs.test_stories * self._story + questions * cost * self._question
            prompts = questions * WORKFLOWS[workflow].prompts(settings)
            if WORKFLOWS[workflow].writes_traces and settings.tunes_verifier:
                tokens += self._verifier_tokens
            work.append(Work(f"final {workflow}", workflow, prompts, round(tokens)))
        return work

    @property
    def _verifier_tokens(self) -> float:
        """Its samples and its training, as so many tokens that are read."""
        verifier = self.settings.verifier
        questions = min(self.stories, verifier.stories) * verifier.questions
        trained = (1 + verifier.samples + verifier.planted) * (self._story + _REPLY_TOKENS) * self.epochs
        return questions * (verifier.samples * _REPLY_TOKENS * WRITING_COST + trained * _TRAINING_COST)

    def assumptions(self, speeds: Speeds) -> list[str]:
        rates = ", ".join(f"{kind} {rate:,.0f}" for kind, rate in speeds.rates.items())
        built = f"A built story has {self._world} tokens, and its question {_WORLD_QUESTION_TOKENS}."
        besides = (
            f"Each takes {speeds.round_seconds:,.0f} seconds to start servers and to load and save models."
            if speeds.is_measured
            else "Starting servers and saving checkpoints are not counted."
        )
        return [
            f"Round 1 trains on {self.published:,} of the {self.inputs.published_questions:,} "
            f"published-style questions, in {'shared' if self.has_shared_rows else 'stock'} rows.",
            f"Tokens a second, on the whole machine: {rates}. These are {speeds.basis}.",
            f"A token is {_CHARACTERS_PER_TOKEN} characters, so a story has {self._story:.0f} and a question "
            f"with its options {self._question:.0f}. A search prompt has twice the options.",
            f"The judge reads {_CLAIMS_AN_ITEM} claims of {_CLAIM_TOKENS} tokens an item, and accepts all. "
            f"A written reply has {_REPLY_TOKENS} tokens, each as slow as {WRITING_COST} that are read.",
            *([built] if self.settings.play.worlds or self.inputs.given_worlds else []),
            f"Every round is played. {besides}",
        ]

    @property
    def _story(self) -> float:
        return self.inputs.story_length / _CHARACTERS_PER_TOKEN

    @property
    def _question(self) -> float:
        """Under cloze, options are also read after the neutral question."""
        return self.inputs.question_length / _CHARACTERS_PER_TOKEN * (1.5 if self._is_cloze else 1)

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
        yield self.validation(name, is_searched * stories * self.settings.search.kept)

    def _finding(self, number: Name, stories: int) -> Iterator[Work]:
        settings, worlds = self.settings, self.settings.worlds
        name = folder_name(number)
        budget = 3 * settings.search.kept if number == CONTROL else settings.search.budget
        each_prompt = self._question * (1 if self._is_cloze else 2)
        tokens = stories * (self._story + budget * each_prompt)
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
        planted, doubtful = _PLANTED_SORTS * judge.planted, judge.doubtful if judge.planted else 1
        claims = _CLAIMS_AN_ITEM * (kept + 2 * planted) + _CLAIMS_A_PUBLISHED_QUESTION * published
        claims *= doubtful < 1
        explained = self.settings.explained_share * (kept + stories * judge.published_rationales)
        replies = _REASONING_CALLS * doubtful * (kept + planted + published) + _RATIONALE_CALLS * explained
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
        others = round(FAIR_SHARE * inputs.valid_questions) + hard_items + len(inputs.forgetting)
        tokens = self.valid_tokens + inputs.valid_stories * self._story + others * self._question
        tokens += inputs.transfer_length / _CHARACTERS_PER_TOKEN
        prompts = inputs.valid_questions + others + inputs.transfer_questions
        return Work(f"{name} validate", DIRECT, prompts, round(tokens))


def estimator_for(settings: Settings, inputs: PlayInputs, gpus: int) -> Estimator:
    arguments = recipe.chosen_arguments(settings.train, gpus)[1]
    is_shared = wants_shared_rows(settings.train) and not settings_obstacle(settings.train, arguments)
    return Estimator(settings, inputs, float(arguments.get("num_train_epochs", 3)), is_shared)
