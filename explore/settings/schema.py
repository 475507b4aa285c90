"""Typed, frozen settings. The defaults live here."""

import datetime
import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, NewType, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from explore.prompts.render import QWEN_SYSTEM_PROMPT, VERIFIER_SYSTEM_PROMPT, Scoring, prompt_style
from explore.questions.question import LETTERS, Kind
from explore.settings.fields import (
    AnswerPrefix,
    ClockTime,
    Duration,
    Number,
    Spellings,
    UsedOrShare,
    Whole,
    Word,
)
from explore.stories.columns import ColumnRole
from explore.stories.story import State

# Names in the tables of later layers. `explore.config` checks them.
TypeName = NewType("TypeName", str)
StrategyName = NewType("StrategyName", str)
WorkflowName = NewType("WorkflowName", str)
Rule = Literal[
    "majority", "avg", "last", "min", "prod", "weighted-avg", "weighted-last", "weighted-min", "weighted-prod"
]
Recipe = Literal["full", "lora", "cpu", "cpu-lora"]
Source = Literal["published", "composed", "edge", "hard", "rationale", "earlier", "worlds"]
TemplateUse = Literal["adapted", "as-is"]
Api = Literal["completions", "chat"]

# Of a model's settings, those that are chosen for it when they are not set.
STYLE = ("chat_template", "qwen_prompt", "date", "answer_prefix", "spellings")
ROUTE = ("route", "top_logprobs", "thinks")
DEFAULT_KEY_VARIABLE, DEFAULT_CONCURRENCY = "VLLM_API_KEY", 64
NO_JUDGE = "none"
PROMPTS_PER_KEPT_ITEM = 10
# Written out, so that a new type changes no stored run.
_DEFAULT_TYPES = ("type_a_what", "type_c_how", "type_d_why", "type_d_whether", "type_d_how")
# The other sources are items, which weigh by their number unless the user gives them a share.
_DEFAULT_SHARES: dict[Source, float] = {"published": 0.65, "rationale": 0.1, "worlds": 0.2}
# Stock rows weigh all tokens alike, and these few rationales have as many as all of a story's letters.
_EXPLAINED_SHARE, _EXPLAINED_PUBLISHED = 0.2, 2
_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}


class SettingsSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def replace(self, **values: object) -> Self:
        """A copy with other values, which are not validated."""
        return self.model_copy(update=values)


class ModelSettings(SettingsSection):
    model: str | None = Field(default=None, min_length=1)
    weights: str | None = Field(default=None, min_length=1)
    scoring: Scoring = "letter"
    system_prompt: str = QWEN_SYSTEM_PROMPT
    qwen_prompt: bool | None = None
    chat_template: TemplateUse | None = None
    date: datetime.date | None = None
    answer_prefix: AnswerPrefix | None = None
    spellings: Spellings | None = None
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    served_name: str | None = None
    route: Api | None = None
    top_logprobs: Whole | None = Field(default=None, ge=0)
    thinks: bool | None = None
    context_length: Whole = Field(default=2048, ge=1)
    api_key_env: str = DEFAULT_KEY_VARIABLE
    concurrency: Whole = Field(default=DEFAULT_CONCURRENCY, ge=1)
    timeout: Number = Field(default=600, gt=0)
    retries: Whole = Field(default=6, ge=0)
    gpus: Whole = Field(default=1, ge=1)
    serve_arguments: tuple[Word, ...] = ()


class SearchSettings(SettingsSection):
    budget: Whole = Field(default=100, ge=PROMPTS_PER_KEPT_ITEM)
    keep: Whole | None = Field(default=None, ge=1)
    strategy: StrategyName = StrategyName("astar")
    types: dict[TypeName, Number] = dict.fromkeys(map(TypeName, _DEFAULT_TYPES), 1.0)
    states: dict[State, Number] | None = None
    options: Whole | None = Field(default=None, ge=3, le=len(LETTERS))
    shortcut_proof: bool = True
    composed: bool = True
    edge: Number = Field(default=0.5, le=1)
    kind_limits: dict[Kind, Annotated[Number, Field(le=1)]] | None = None

    @property
    def limits(self) -> dict[Kind, float]:
        if self.kind_limits is not None:
            return self.kind_limits
        return {} if self.shortcut_proof else {"other_story": 0.5}

    @property
    def kept(self) -> int:
        return self.keep or min(10, self.budget // PROMPTS_PER_KEPT_ITEM)

    @model_validator(mode="after")
    def _is_feasible(self) -> Self:
        if self.budget < (least := PROMPTS_PER_KEPT_ITEM * self.kept):
            raise ValueError(
                f"keeping {self.kept} items needs a budget of at least {least}, not {self.budget}; "
                "raise --budget or lower --keep"
            )
        if not any(self.types.values()) or (self.states is not None and not any(self.states.values())):
            raise ValueError("'types' and 'states' each need a share above zero")
        return self


class WorldSettings(SettingsSection):
    stories: Whole = Field(default=10, ge=1)
    budget: Whole = Field(default=300, ge=1)
    strategy: Literal["astar", "filter", "random"] = "astar"
    settings: str | None = Field(default=None, min_length=1)
    people: Whole = Field(default=3, ge=2)
    rooms: Whole = Field(default=1, ge=1)
    objects: Whole = Field(default=1, ge=1)
    actions: Whole = Field(default=3, ge=1, le=30)
    kinds: tuple[str, ...] = Field(default=("put", "carry", "change", "topic", "report", "lie"), min_length=1)
    require: tuple[str, ...] = ()
    twists: Whole = Field(default=1, ge=0)
    steps: Whole = Field(default=20, ge=1)
    order: Whole = Field(default=2, ge=1, le=12)
    questions: Whole = Field(default=6, ge=2)


class JudgeSettings(ModelSettings):
    planted: Whole = Field(default=30, ge=0)
    doubtful: Number = Field(default=0.05, le=1)
    published: bool = False
    attempts: Whole = Field(default=3, ge=1)
    repairs: Whole = Field(default=2, ge=0)
    max_tokens: Whole = Field(default=512, ge=16)
    rationales: UsedOrShare = "used"
    published_rationales: Whole | None = Field(default=None, ge=0)
    write_distractors: Whole = Field(default=0, ge=0, le=10)
    other_characters: bool = True


class Mix(SettingsSection):
    """Each source's share of the loss. `tom` is the share of `worlds` that need theory of mind.

    `learned` says whether the searched model had learned the task. Unset, it had if explore tuned it.
    """

    tom: Number = Field(default=0.5, le=1)
    shares: dict[Source, Number] | None = None
    learned: bool | None = None

    @property
    def loss_shares(self) -> dict[str, float]:
        """The shares, which are later scaled to add up to 1 over the sources that the data has."""
        return {str(source): share for source, share in (_DEFAULT_SHARES | (self.shares or {})).items()}

    @property
    def keeps_rationales(self) -> bool:
        """Whether stock rows hold each of the judge's rationales once. A share would keep one in twenty."""
        return "rationale" not in (self.shares or {})

    def takes(self, source: Source) -> bool:
        return self.loss_shares.get(source) != 0

    def takes_searched(self, target_is_tuned: bool) -> bool:
        """What fools a model that has not learned the task only goes against its likes, and teaches badly."""
        return target_is_tuned if self.learned is None else self.learned

    @model_validator(mode="before")
    @classmethod
    def _has_no_counts(cls, values: Any) -> Any:
        if isinstance(values, dict) and (counts := [name for name in get_args(Source) if name in values]):
            raise ValueError(
                f"'{counts[0]}' is no longer a count of rows. Give its share of the loss in "
                "train.mix.shares, where 0 leaves it out. To have fewer rationales written, set "
                "judge.rationales to a fraction"
            )
        return values


class TrainSettings(SettingsSection):
    model: str | None = Field(default=None, min_length=1)
    recipe: Recipe | None = None
    template: str | None = None
    cutoff: Whole = Field(default=4096, ge=16)
    mix: Mix = Mix()
    rows: Literal["shared", "stock"] | None = None
    worlds: tuple[str, ...] = ()
    paraphrase: bool = True
    state: Literal["belief", "emotion", "intent"] | None = None
    overlay: str | None = None
    arguments: dict[str, JsonValue] = {}
    script: str | None = None
    task: str | None = Field(default=None, min_length=1)
    script_folder: str | None = None
    trust_script: bool = False
    executable: str = "llamafactory-cli"


class InferSettings(SettingsSection):
    workflow: WorkflowName = WorkflowName("direct")
    by_type: dict[TypeName, WorkflowName] = {}
    orders: Whole | None = Field(default=None, ge=2)
    samples: Whole | None = Field(default=None, ge=1)
    temperature: Number = 0.7
    max_tokens: Whole = Field(default=512, ge=1)
    step_tokens: Whole = Field(default=96, ge=1)
    example: bool | None = None
    rule: Rule = "weighted-prod"

    @property
    def sampled(self) -> int:
        return self.samples or (16 if self.workflow == "best-of-n" else 5)


class VerifierSettings(ModelSettings):
    system_prompt: str = VERIFIER_SYSTEM_PROMPT
    # A verifier gives marks, so there is nothing to find out about its letters.
    answer_prefix: AnswerPrefix | None = ""
    spellings: Spellings | None = ("a",)
    stories: Whole = Field(default=1000, ge=3)
    questions: Whole = Field(default=6, ge=1)
    samples: Whole = Field(default=4, ge=0)
    planted: Whole = Field(default=1, ge=0)
    unseen: Number = Field(default=0.1, gt=0, lt=0.5)


class AnnotateSettings(SettingsSection):
    character: Word | None = None
    layout: Word | None = None
    scenarios: Whole = Field(default=5, ge=2, le=40)
    test_every: Annotated[Whole, Field(ge=2)] | None = 5


class ReplySettings(SettingsSection):
    max_tokens: Whole = Field(default=100, ge=1)
    # As near as it can be to that of a reply from states, or a comparison would measure the instruction.
    baseline_instruction: str = Field(
        default="Write the supporter's next reply, in at most 30 words. First say back to the seeker what "
        "they are going through, with its particulars. Then help them. Give only its text.",
        min_length=1,
    )
    embedder: str = Field(default="sentence-transformers/all-MiniLM-L6-v2", min_length=1)


class ServeSettings(SettingsSection):
    manage: bool = False
    command: tuple[Word, ...] = Field(default=("vllm", "serve"), min_length=1)
    environment: dict[str, Word] = {}
    host: str = "127.0.0.1"
    max_model_len: Whole = Field(default=8192, ge=1)
    start_seconds: Number = 3600


class PlaySettings(SettingsSection):
    rounds: Whole = Field(default=3, ge=0)
    patience: Whole = Field(default=1, ge=1)
    time_limit: Duration | None = None
    deadline: ClockTime | None = None
    out: str | None = Field(default=None, min_length=1)
    rehearsal_stories: Whole | None = Field(default=None, ge=1)
    train_from: Literal["last", "base"] = "last"
    valid_stories: Whole | None = Field(default=None, ge=1)
    workflows: tuple[WorkflowName, ...] = Field(default=(WorkflowName("direct"),), min_length=1)
    sft_first: bool = True
    fill: bool = False
    control: bool = False
    plain_sft: bool = False
    transfer: str | None = Field(default=None, min_length=1)
    worlds: bool = False
    written: Number = Field(default=0.5, lt=1)
    forgetting: str | None = None
    forgetting_questions: Whole = Field(default=2000, ge=1)
    prune: bool = False
    override_gate: bool = False

    @property
    def hours(self) -> float | None:
        """From now, to the time limit or the deadline, whichever comes first."""
        limit, deadline = self.time_limit, self.deadline
        seconds = [float(limit[:-1]) * _SECONDS_IN[limit[-1]]] if limit else []
        seconds += [deadline.timestamp() - time.time()] if deadline else []
        return min(seconds) / 3600 if seconds else None


class RaySettings(SettingsSection):
    address: str | None = Field(default=None, min_length=1)
    workers: Whole | None = Field(default=None, ge=1)
    gpus: Number = 0


class Settings(SettingsSection):
    seed: Whole = 0
    limit: Whole | None = Field(default=None, ge=1)
    token_limit: Whole | None = Field(default=None, ge=1)
    held_out: tuple[str, ...] = ()
    columns: dict[ColumnRole, str] = {}
    executor: Literal["local", "ray"] = "local"
    ray: RaySettings = RaySettings()
    target: ModelSettings = ModelSettings()
    search: SearchSettings = SearchSettings()
    worlds: WorldSettings = WorldSettings()
    judge: JudgeSettings = JudgeSettings()
    train: TrainSettings = TrainSettings()
    infer: InferSettings = InferSettings()
    verifier: VerifierSettings = VerifierSettings()
    annotate: AnnotateSettings = AnnotateSettings()
    reply: ReplySettings = ReplySettings()
    serve: ServeSettings = ServeSettings()
    play: PlaySettings = PlaySettings()

    def replace_in(self, section: str, **values: object) -> Self:
        return self.replace(**{section: getattr(self, section).replace(**values)})

    def explained_share(self, target_is_tuned: bool) -> float:
        """The share of the kept items that get a rationale. By default, none that would not train does."""
        if self.judge.rationales != "used":
            return float(self.judge.rationales)
        return _EXPLAINED_SHARE * (self._trains_rationales and self.train.mix.takes_searched(target_is_tuned))

    @property
    def explained_published(self) -> float:
        """How many of a story's published-style questions get a rationale, on average."""
        count, share = self.judge.published_rationales, self.judge.rationales
        if share != "used":
            return (count or 0) * (share or 1)
        return (_EXPLAINED_PUBLISHED if count is None else count) * self._trains_rationales

    @property
    def _trains_rationales(self) -> bool:
        return self.target.scoring != "cloze" and self.train.mix.takes("rationale")

    @property
    def uses_verifier(self) -> bool:
        """Under best-of-n. Majority vote needs none, but one that is named still scores the candidates."""
        return self.infer.rule != "majority" or self.verifier.model is not None

    @property
    def tunes_verifier(self) -> bool:
        """Whether a game tunes a verifier of its own."""
        return "best-of-n" in self.play.workflows and self.uses_verifier and self.verifier.model is None

    @property
    def has_judge(self) -> bool:
        return self.judge.model not in (None, NO_JUDGE)


def prompting(target: ModelSettings) -> dict[str, str]:
    """What a target's stored scores depend on, besides its weights."""
    return {
        "target.scoring": target.scoring,
        "target.system_prompt": target.system_prompt,
        "the prompt's wording": prompt_style(target.scoring),
    }


def non_default(values: Mapping[str, Any]) -> dict[str, Any]:
    """Of JSON values keyed like `search.budget`, those that are settings and not at their defaults."""
    return {name: value for name, value in values.items() if value != defaults().get(name, value)}


@cache
def defaults() -> dict[str, Any]:
    return dict(dotted(Settings()))


def dotted(section: SettingsSection, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting's full name and JSON value."""
    values = section.model_dump(mode="json")
    for name, value in section:
        if isinstance(value, SettingsSection):
            yield from dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", values[name]
