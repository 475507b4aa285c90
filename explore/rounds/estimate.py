"""What a game will take in prompts, tokens, hours and disk. All of it is arithmetic on stated assumptions."""

from collections.abc import Iterator
from dataclasses import dataclass

from explore.models.loading import is_url, urls_of
from explore.rounds.inputs import Inputs
from explore.settings import PlainWorkflow, Settings

_CHARACTERS_PER_TOKEN = 4.5
_MEAN_OPTIONS = 9
_REPLY_TOKENS = 150
# A written token takes about as long as this many that are read.
_WRITING_COST = 10
_JUDGE_CALLS = 4
_CLOZE_ROW_TOKENS = 40
_KEY_ACTION_TOKENS, _WORLD_QUESTION_TOKENS = 25, 15
_FULL_CHECKPOINT_BYTES, _GPU_MODEL_BYTES, _CPU_MODEL_BYTES = 14, 2, 4


@dataclass(frozen=True)
class Speeds:
    """Tokens a second: read by one target replica, read by the judge, and trained on by one device."""

    target: float
    judge: float
    training: float
    basis: str


GPU_SPEEDS = Speeds(15_000, 5_000, 2_500, "guesses for Qwen2-7B and 72B on 80 GB GPUs, never measured")
CPU_SPEEDS = Speeds(200, 30, 50, "SmolLM2-135M and 1.7B on two 2 GHz cores")


@dataclass(frozen=True)
class Work:
    """`tokens` are those computed, with each story read once."""

    name: str
    prompts: int
    tokens: int
    hours: float


def workflow_cost(workflow: PlainWorkflow, settings: Settings) -> float:
    """In passes of `direct`."""
    if workflow == "reason":
        return settings.infer.sampled * _WRITING_COST
    if workflow == "rotate" and settings.target.scoring == "letter":
        return min(_MEAN_OPTIONS, settings.infer.orders or _MEAN_OPTIONS)
    return 1


def disk_bytes(settings: Settings, parameters: int, is_full: bool, on_gpus: bool) -> int:
    """The models that are kept, and two checkpoints, as the old one goes only once the new one is whole."""
    play = settings.play
    models = (min(3, play.rounds) if play.prune else play.rounds) + play.control
    size = _GPU_MODEL_BYTES if on_gpus else _CPU_MODEL_BYTES
    return parameters * (models * size + 2 * _FULL_CHECKPOINT_BYTES * is_full)


@dataclass(frozen=True)
class Estimator:
    settings: Settings
    inputs: Inputs
    gpus: int
    epochs: float

    @property
    def speeds(self) -> Speeds:
        return GPU_SPEEDS if self.gpus else CPU_SPEEDS

    def all_work(self) -> list[Work]:
        settings, play, inputs = self.settings, self.settings.play, self.inputs
        work = [self._validation("round0")]
        for number in range(1, play.rounds + 1):
            work += self._round(f"round{number}", settings.search.budget, settings.worlds.budget, number)
            if number == 1 and play.control:
                work += self._round("control", 3 * settings.search.kept, 4 * settings.worlds.questions, 1)
        for workflow in play.workflows:
            questions = inputs.test_questions + inputs.valid_questions * (workflow != "direct")
            cost = workflow_cost(workflow, settings)
            tokens = inputs.test_stories * self._story + questions * cost * self._question
            prompts = questions * (settings.infer.sampled if workflow == "reason" else cost)
            work.append(self._on_target(f"final {workflow}", prompts, tokens))
        return work

    def assumptions(self) -> list[str]:
        speeds = self.speeds
        built = f"A built story has {self._world} tokens, and its question {_WORLD_QUESTION_TOKENS}."
        return [
            f"Tokens a second: {speeds.target:,.0f} for each target replica, {speeds.judge:,.0f} for the "
            f"judge and {speeds.training:,.0f} for each training device. These are {speeds.basis}.",
            f"A token is {_CHARACTERS_PER_TOKEN} characters, so a story has {self._story:.0f} and a question "
            f"with its options {self._question:.0f}. A search prompt has twice the options.",
            f"The judge takes {_JUDGE_CALLS} calls an item and accepts all. A reply has {_REPLY_TOKENS} "
            f"tokens, each as slow as {_WRITING_COST} that are read.",
            *([built] if self.settings.play.worlds or self.inputs.given_worlds else []),
            "Every round is played. Starting servers and saving checkpoints are not counted.",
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
    def _stories(self) -> int:
        return min(self.inputs.train_stories, self.settings.limit or self.inputs.train_stories)

    def _round(self, name: str, budget: int, world_budget: int, rounds_of_items: int) -> Iterator[Work]:
        settings = self.settings
        stories, items, worlds = self._stories, self._stories * settings.search.kept, settings.worlds
        each_prompt = self._question * (1 if self._is_cloze else 2)
        tokens = stories * (self._story + budget * each_prompt)
        yield self._on_target(f"{name} search", stories * budget, tokens)
        if settings.play.worlds:
            prompts = worlds.stories * world_budget
            tokens = prompts * (self._world / (2 * worlds.questions) + _WORLD_QUESTION_TOKENS)
            yield self._on_target(f"{name} worlds", prompts, tokens)
        if settings.has_judge:
            calls = _JUDGE_CALLS * (items + 3 * settings.judge.planted)
            tokens = calls * (2 * self._question + _WRITING_COST * _REPLY_TOKENS)
            yield Work(f"{name} judge", calls, round(tokens), tokens / self.speeds.judge / 3600)
        yield self._training(name, rounds_of_items)
        yield self._validation(name, items)

    def _training(self, name: str, rounds: int) -> Work:
        settings, mix = self.settings, self.settings.train.mix
        rationales = mix.rationale * (not self._is_cloze)
        shares = mix.published + rationales * settings.has_judge
        items = self._stories * settings.search.kept
        rows = items * (mix.hard + shares + (rounds - 1) * (mix.earlier + shares))
        built = settings.play.worlds * settings.worlds.stories * (rounds if mix.earlier else 1)
        built += self.inputs.given_worlds
        built_rows = built * settings.worlds.questions * mix.worlds * (1 + rationales)
        if self._is_cloze:
            tokens = self._stories * rounds * self._story + rows * _CLOZE_ROW_TOKENS
            tokens += built * self._world + built_rows * _WORLD_QUESTION_TOKENS
        else:
            tokens = rows * (self._story + self._question)
            tokens += built_rows * (self._world + _WORLD_QUESTION_TOKENS)
        hours = self.epochs * tokens / (self.speeds.training * max(1, self.gpus)) / 3600
        return Work(f"{name} train", round(rows + built_rows), round(self.epochs * tokens), hours)

    def _validation(self, name: str, hard_items: int = 0) -> Work:
        prompts = self.inputs.valid_questions + hard_items + len(self.inputs.forgetting)
        return self._on_target(
            f"{name} validate", prompts, self.inputs.valid_stories * self._story + prompts * self._question
        )

    def _on_target(self, name: str, prompts: float, tokens: float) -> Work:
        model = self.settings.target.model
        replicas = len(urls_of(model)) if is_url(model or "") else 1
        return Work(name, round(prompts), round(tokens), tokens / (self.speeds.target * replicas) / 3600)
