"""Finds what a model's chat template puts around our turns, with thinking off and one fixed date.

It also keeps control tokens out of the user's texts, and thoughts out of the model's replies.
"""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any, Protocol, TypeVar

from explore.core.errors import ModelError
from explore.prompts.render import (
    PLAIN_SYSTEM_PROMPT,
    QWEN_SYSTEM_PROMPT,
    RIGHT,
    GenerationRequest,
    Prompt,
    StepQuery,
    TurnFormat,
    escape_control_tokens,
)
from explore.prompts.replies import with_thought_closed
from explore.settings.fields import Spelling
from explore.settings.schema import ModelSettings, TemplateUse

Tokens = tuple[int, ...]
Messages = list[dict[str, str]]
Asked = TypeVar("Asked", Prompt, GenerationRequest, StepQuery)
_READ = ("context", "question", "options", "task", "turns")

# Matches tags such as <s>, [INST] and <start_of_turn>. No ordinary token is a word in brackets.
TAG = re.compile(r"<(?=[^<>\s]{0,60}?[^\W\d_])[^<>\s]{1,60}>|\[(?=[^\]\[\s]{0,60}?[^\W\d_])[^\]\[\s]{1,60}\]")

# Templates differ in which of these they read, and ignore the others.
THINKING_OFF = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
# The room that a served model gets for thoughts that cannot be switched off.
THOUGHT_TOKENS = 4096


_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y年%m月%d日"),
    *("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y"),
)
_WEEKDAYS = ("%A, {}", "%a, {}", "%A {}", "{}, %A", "{} %A", "{}")
# The server may be in another time zone, and a template may print yesterday's date as well.
_DAYS_AWAY = range(-2, 2)

PromptAndReply = tuple[str, str]

_SYSTEM, _USER, _REPLY = "EXPLORE0SYSTEM0TURN", "EXPLORE0USER0TURN", "EXPLORE0REPLY"
_SLOTS = re.compile(f"({_USER}|{_REPLY})")
# This is far enough to change the weekday, the day, the month and the year.
_ANOTHER_DAY = timedelta(400)


class TurnsRefusedError(ModelError):
    """The template will not render these turns, though it may render others."""


class Controls(Protocol):
    async def controls_in(self, text: str) -> list[str]:
        """Lists the tokenizer's control tokens that stand in the text, sorted by their spelling."""


class Template(Controls, Protocol):
    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        """Renders the messages as they would read on that `day`. `switches` are template variables."""

    async def encode(self, texts: Sequence[str]) -> list[Tokens]: ...


@dataclass(frozen=True)
class Style:
    """The choices that fit our prompts to one model. Each is also a setting, and a run keeps to them.

    `date` is None for a template that prints none. `spellings` is empty if no letter was ever scored.
    """

    chat_template: TemplateUse = "as-is"
    qwen_prompt: bool = True
    date: datetime.date | None = None
    answer_prefix: str = ""
    spellings: tuple[Spelling, ...] = ("a",)

    def system_prompt(self, given: str) -> str:
        """Returns the system prompt that the model is really sent."""
        return PLAIN_SYSTEM_PROMPT if given == QWEN_SYSTEM_PROMPT and not self.qwen_prompt else given

    def reply(self, letter: str) -> str:
        """Returns the whole reply that gives this letter, as the model likes best to write it."""
        return self.answer_prefix + spell_letter(letter, self.spellings[0] if self.spellings else "a")

    def changes_to(self, other: "Style") -> list[str]:
        """A date that was never recorded cannot have changed."""
        before, now = asdict(self), asdict(other)
        names = (name for name in before if before[name] not in (None, now[name]))
        return [
            f"{name} was {_show_value(before[name])} and is now {_show_value(now[name])}" for name in names
        ]


@dataclass
class Chat:
    """One model's template in one style. With no system role, the system prompt opens the user's turn."""

    template: Template
    style: Style
    system_prompt: str
    day: date
    has_system_role: bool = True
    _known: dict[int, list[str]] = field(default_factory=dict, init=False)

    async def frame(self) -> TurnFormat:
        before, after = await self._text_around(1)
        return TurnFormat(before, await self._reply_opening(after))

    async def marked_frame(self) -> TurnFormat:
        """Frames a conversation in which every earlier reply marks a step right."""
        before, opening, between, after = await self._text_around(3)
        after = await self._reply_opening(after)
        # Many templates leave the empty thought out of earlier turns, but training has it in each.
        return TurnFormat(before, after, (after if self._is_adapted else opening) + RIGHT + between)

    async def closing(self) -> str:
        """Returns the text that follows the model's last reply."""
        return (await self._text_around(2))[-1]

    async def rendered(self, turns: Sequence[PromptAndReply]) -> list[PromptAndReply]:
        """Renders the whole conversation, split where each reply starts and ends."""
        frame, closing = await self.frame(), await self.closing()
        before, between = frame.before, ""
        if len(turns) > 1:
            before, _, between, _ = await self._text_around(3)
        ending = closing if between.startswith(closing) else between
        starts = [before, *[between.removeprefix(ending)] * (len(turns) - 1)]
        ends = [*[ending] * (len(turns) - 1), closing]
        return [
            (start + asked + frame.after, reply + end)
            for (asked, reply), start, end in zip(turns, starts, ends, strict=True)
        ]

    async def prints_date(self) -> bool:
        return await self._text_around(1) != await replace(self, day=self.day - _ANOTHER_DAY)._text_around(1)

    async def takes_system_role(self) -> bool:
        """A template without one either refuses the turn or drops it. Used as it is, it may drop it."""
        try:
            parts = await replace(self, system_prompt=_SYSTEM)._text_around(1)
        except TurnsRefusedError:
            return False
        return _SYSTEM in "".join(parts) or not self._is_adapted

    @property
    def _is_adapted(self) -> bool:
        return self.style.chat_template == "adapted"

    async def _reply_opening(self, after: str) -> str:
        if not self._is_adapted:
            return after
        # A template with no switch may show in an earlier turn what leads straight to the answer.
        with suppress(TurnsRefusedError):
            earlier = (await self._text_around(3))[1]
            if earlier.startswith(after) and earlier.removeprefix(after).strip():
                after = earlier
        return with_thought_closed(after)

    async def _text_around(self, turns: int) -> list[str]:
        """Returns the text before, between and after that many turns, of which the user has the first."""
        if turns not in self._known:
            slots = [_USER, _REPLY, _USER][:turns]
            switches = THINKING_OFF if self._is_adapted else {}
            text = await self.template.render(self._messages(slots), slots[-1] == _USER, self.day, switches)
            parts = _SLOTS.split(text)
            if parts[1::2] != slots:
                raise TurnsRefusedError("The model's chat template does not pass our turns on as they are.")
            self._known[turns] = parts[::2]
        return self._known[turns]

    def _messages(self, slots: Sequence[str]) -> Messages:
        turns = [{"role": "user" if slot == _USER else "assistant", "content": slot} for slot in slots]
        if not self.system_prompt:
            return turns
        if self.has_system_role:
            return [{"role": "system", "content": self.system_prompt}, *turns]
        return [{"role": "user", "content": f"{self.system_prompt}\n\n{_USER}"}, *turns[1:]]


async def open_chat(template: Template, settings: ModelSettings, *names: str | None) -> Chat:
    """Makes the choices that need no weights."""
    style = choose_style(settings, *names)
    chat = Chat(template, style, style.system_prompt(settings.system_prompt), settings.date or today())
    chat.has_system_role = not chat.system_prompt or await chat.takes_system_role()
    if await chat.prints_date():
        chat.style = replace(style, date=chat.day)
    return chat


def choose_style(settings: ModelSettings, *names: str | None) -> Style:
    """`names` are whatever the model is known by."""
    is_qwen = any("qwen" in name.lower() for name in names if name)
    return Style(
        settings.chat_template or "adapted",
        is_qwen if settings.qwen_prompt is None else settings.qwen_prompt,
        answer_prefix=settings.answer_prefix or "",
        spellings=settings.spellings or (),
    )


def with_style(settings: ModelSettings, style: Style) -> ModelSettings:
    """Fills in the choices that the settings leave open."""
    chosen = asdict(style)
    if not chosen["spellings"]:
        del chosen["spellings"], chosen["answer_prefix"]
    return settings.model_copy(
        update={name: value for name, value in chosen.items() if getattr(settings, name) is None}
    )


def spell_letter(letter: str, spelling: Spelling) -> str:
    return spelling[:-1] + (letter.upper() if spelling.isupper() else letter)


async def escape_for_template(template: Template, text: str) -> str:
    return escape_control_tokens(text, await template.controls_in(text))


async def escape_queries(template: Controls, queries: Sequence[Asked]) -> Sequence[Asked]:
    """Rewrites every control token in the user's texts so that it stays text."""
    parts = {part for query in queries for part in _texts_of(query).values()}
    texts = (part if isinstance(part, str) else "\n".join(part) for part in parts)
    if not (controls := await template.controls_in("\n".join(texts))):
        return queries

    def escape(part: Any) -> Any:
        return escape_control_tokens(part, controls) if isinstance(part, str) else tuple(map(escape, part))

    return [
        replace(query, **{name: escape(part) for name, part in _texts_of(query).items()}) for query in queries
    ]


def _texts_of(query: Prompt | GenerationRequest | StepQuery) -> dict[str, Any]:
    """Picks the fields that the model reads. Each is a text, or several."""
    return {name: value for name, value in vars(query).items() if name in _READ}


def today() -> date:
    return date.today()


def pin_template_date(template: str, day: date) -> str:
    """transformers lets no caller supply the clock, so each reading of it becomes a constant."""
    return _CLOCK.sub(lambda call: json.dumps(day.strftime(call[2]), ensure_ascii=False), template)


def shift_dates(text: str, wanted: date) -> str:
    """The latest date near today becomes `wanted`, and any others move with it. Distant dates stay."""
    days, forms = [today() + timedelta(away) for away in _DAYS_AWAY], _date_forms()
    known = {_format_date(day, form): (day, form) for form in reversed(forms) for day in days}
    present = sorted((written for written in known if written in text), key=len, reverse=True)
    pattern = re.compile(rf"(?<!\d)(?:{'|'.join(map(re.escape, present))})(?!\d)")
    if not present or not (printed := pattern.findall(text)):
        return text
    shift = wanted - max(known[written][0] for written in printed)
    return pattern.sub(lambda match: _format_date(known[match[0]][0] + shift, known[match[0]][1]), text)


def _date_forms() -> list[str]:
    """On a day when two forms read the same, the earlier one is assumed."""
    padded = [weekday.format(form) for form in _FORMATS for weekday in _WEEKDAYS]
    return padded + [form.replace("%d", "%-d") for form in padded]


def _format_date(day: date, form: str) -> str:
    return day.strftime(form.replace("%-d", str(day.day)))


def _show_value(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime.date) else repr(value)


@dataclass(frozen=True)
class LocalTemplate:
    name: str
    tokenizer: Any

    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        if not self.tokenizer.chat_template:
            raise ModelError(f"{self.name} has no chat template. Use an instruction-tuned model.")
        try:
            text = self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=asks_reply,
                chat_template=pin_template_date(self.tokenizer.get_chat_template(), day),
                **switches,
            )
        except Exception as error:  # A template may raise anything.
            raise TurnsRefusedError(f"The chat template of {self.name} refuses our turns: {error}") from error
        return str(text)

    async def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return list(map(tuple, self.tokenizer(list(texts), add_special_tokens=False)["input_ids"]))

    async def controls_in(self, text: str) -> list[str]:
        return [token for token in self.controls if token in text]

    @cached_property
    def controls(self) -> list[str]:
        """Tokenizers also add plain words and runs of spaces, which are text."""
        added = self.tokenizer.added_tokens_decoder.values()
        names = (str(token) for token in added if token.special or TAG.fullmatch(str(token)))
        return sorted(name for name in names if len(name.strip()) > 1)
