"""Finds out what a chat template puts around our turns, with thinking off and one date.

What each backend offers of a model's chat template and tokenizer.

Keeps a thinking model from thinking, and takes out any thoughts that it writes all the same.

Puts a run's date in a chat template: in its source if that is at hand, or else in what it rendered.

The choices that fit our prompts to one model. A run records them, and then keeps to them.
"""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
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
    as_text,
)
from explore.settings.fields import Spelling
from explore.settings.schema import ModelSettings, TemplateUse

Tokens = tuple[int, ...]
Messages = list[dict[str, str]]
Asked = TypeVar("Asked", Prompt, GenerationRequest, StepQuery)
_READ = ("context", "question", "options", "task", "turns")

# Such as <s>, [INST] and <start_of_turn>. No ordinary token holds both a bracket at each end and a letter.
TAG = re.compile(r"<(?=[^<>\s]{0,60}?[^\W\d_])[^<>\s]{1,60}>|\[(?=[^\]\[\s]{0,60}?[^\W\d_])[^\]\[\s]{1,60}\]")


class TurnsRefusedError(ModelError):
    """The template will not render these turns, though it may render others."""


class Controls(Protocol):
    async def controls_in(self, text: str) -> list[str]:
        """Those of the tokenizer's control tokens that stand in the text, in order of their spelling."""


class Template(Controls, Protocol):
    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        """As it would read on that `day`. `switches` are variables of the template."""

    async def encode(self, texts: Sequence[str]) -> list[Tokens]: ...


async def defused(template: Template, text: str) -> str:
    return as_text(text, await template.controls_in(text))


async def all_defused(template: Controls, asked: Sequence[Asked]) -> Sequence[Asked]:
    """With every control token in the user's texts written so that it stays text."""
    parts = {part for each in asked for _, part in _parts(each)}
    texts = (part if isinstance(part, str) else "\n".join(part) for part in parts)
    if not (listed := await template.controls_in("\n".join(texts))):
        return asked
    return [replace(each, **{name: _as_text(part, listed) for name, part in _parts(each)}) for each in asked]


def _parts(asked: Prompt | GenerationRequest | StepQuery) -> list[tuple[str, Any]]:
    """The fields that the model reads. Each is a text, or several."""
    return [(name, value) for name, value in vars(asked).items() if name in _READ]


def _as_text(part: Any, listed: list[str]) -> Any:
    return as_text(part, listed) if isinstance(part, str) else tuple(as_text(each, listed) for each in part)


# Templates differ in which of these they read, and ignore the others.
THINKING_OFF = {"enable_thinking": False, "thinking": False, "thinking_budget": 0}
# The room that a served model gets for thoughts that cannot be switched off.
THOUGHT_TOKENS = 4096

_ENDS = {f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")}
_ENDS["[THINK]"] = "[/THINK]"
_START, _END = ("|".join(map(re.escape, tags)) for tags in (_ENDS, _ENDS.values()))
_LEFT_OPEN = re.compile(rf"({_START})(\s*)\Z")
_THOUGHT = re.compile(rf"(?:{_START}).*?(?:{_END})\s*", re.DOTALL)
_NEVER_BEGUN = re.compile(rf"\A.*(?:{_END})", re.DOTALL)
_UNFINISHED = re.compile(rf"(?:{_START}).*", re.DOTALL)
# Granite puts these around what follows its thoughts.
_RESPONSE = re.compile(r"</?response>")


def open_thought(prompt: str) -> str:
    """The tag of a thought that the prompt ends by opening, if it does."""
    return match[1] if (match := _LEFT_OPEN.search(prompt)) else ""


def with_thought_closed(prompt: str) -> str:
    """An empty thought, laid out as such models are trained to see one."""
    if not (match := _LEFT_OPEN.search(prompt)):
        return prompt
    return f"{prompt}\n{_ENDS[match[1]]}\n\n" if match[2] else prompt + _ENDS[match[1]]


def without_thoughts(text: str) -> str:
    """Text that has none comes back exactly as it is."""
    said = _THOUGHT.sub("", text)
    if re.search(_END, said):
        said = _NEVER_BEGUN.sub("", said)
    said = _UNFINISHED.sub("", said)
    return text if said == text else _RESPONSE.sub("", said).strip()


def ends_in_thought(text: str) -> bool:
    return _UNFINISHED.search(_THOUGHT.sub("", text)) is not None


_CLOCK = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%Y年%m月%d日"),
    *("%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y"),
)
_WEEKDAYS = ("%A, {}", "%a, {}", "%A {}", "{}, %A", "{} %A", "{}")
# The server may be in another time zone, and a template may print yesterday's date as well.
_DAYS_AWAY = range(-2, 2)


def today() -> date:
    return date.today()


def dated_source(template: str, day: date) -> str:
    """transformers lets no caller supply the clock, so each reading of it becomes a constant."""
    return _CLOCK.sub(lambda call: json.dumps(day.strftime(call[2]), ensure_ascii=False), template)


def redated(text: str, wanted: date) -> str:
    """The latest date near today becomes `wanted`, and any others move with it. Distant dates stay."""
    days, forms = [today() + timedelta(away) for away in _DAYS_AWAY], _forms()
    known = {_written(day, form): (day, form) for form in reversed(forms) for day in days}
    found = sorted((each for each in known if each in text), key=len, reverse=True)
    pattern = re.compile(rf"(?<!\d)(?:{'|'.join(map(re.escape, found))})(?!\d)")
    if not found or not (printed := pattern.findall(text)):
        return text
    shift = wanted - max(known[each][0] for each in printed)
    return pattern.sub(lambda match: _written(known[match[0]][0] + shift, known[match[0]][1]), text)


def _forms() -> list[str]:
    """On a day when two forms read the same, the earlier one is assumed."""
    padded = [weekday.format(form) for form in _FORMATS for weekday in _WEEKDAYS]
    return padded + [form.replace("%d", "%-d") for form in padded]


def _written(day: date, form: str) -> str:
    return day.strftime(form.replace("%-d", str(day.day)))


@dataclass(frozen=True)
class Style:
    """Each field is also a setting of the model. The defaults are what a record with no style means.

    `date` is None for a template that prints none. `spellings` is empty if no letter was ever scored.
    """

    chat_template: TemplateUse = "as-is"
    qwen_prompt: bool = True
    date: datetime.date | None = None
    answer_prefix: str = ""
    spellings: tuple[Spelling, ...] = ("a",)

    def system_prompt(self, given: str) -> str:
        """What the model is really sent."""
        return PLAIN_SYSTEM_PROMPT if given == QWEN_SYSTEM_PROMPT and not self.qwen_prompt else given

    def reply(self, letter: str) -> str:
        """The whole reply that gives this letter, as the model likes best to write it."""
        return self.answer_prefix + spelled(letter, self.spellings[0] if self.spellings else "a")

    def changes_to(self, other: "Style") -> list[str]:
        """A date that was never recorded cannot have changed."""
        before, now = asdict(self), asdict(other)
        names = (name for name in before if before[name] not in (None, now[name]))
        return [f"{name} was {_shown(before[name])} and is now {_shown(now[name])}" for name in names]


def spelled(letter: str, spelling: Spelling) -> str:
    return spelling[:-1] + (letter.upper() if spelling.isupper() else letter)


def in_style(settings: ModelSettings, style: Style | None) -> ModelSettings:
    """Fills in the choices that the settings leave open."""
    chosen = asdict(style or Style())
    if not chosen["spellings"]:
        del chosen["spellings"], chosen["answer_prefix"]
    return settings.model_copy(
        update={name: value for name, value in chosen.items() if getattr(settings, name) is None}
    )


def _shown(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime.date) else repr(value)


Turn = tuple[str, str]

_SYSTEM, _USER, _REPLY = "EXPLORE0SYSTEM0TURN", "EXPLORE0USER0TURN", "EXPLORE0REPLY"
_SLOTS = re.compile(f"({_USER}|{_REPLY})")
# Far enough to change the weekday, the day, the month and the year.
_ANOTHER_DAY = timedelta(400)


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
        before, after = await self._around(1)
        return TurnFormat(before, await self._reply_opening(after))

    async def marked_frame(self) -> TurnFormat:
        """For a conversation in which every earlier reply marks a step right."""
        before, opening, between, after = await self._around(3)
        after = await self._reply_opening(after)
        # Many templates leave the empty thought out of earlier turns, but training has it in each.
        return TurnFormat(before, after, (after if self._is_adapted else opening) + RIGHT + between)

    async def closing(self) -> str:
        """What follows the model's last reply."""
        return (await self._around(2))[-1]

    async def rendered(self, turns: Sequence[Turn]) -> list[Turn]:
        """The whole conversation's text, split where each reply starts and ends."""
        frame, closing = await self.frame(), await self.closing()
        before, between = frame.before, ""
        if len(turns) > 1:
            before, _, between, _ = await self._around(3)
        ending = closing if between.startswith(closing) else between
        starts = [before, *[between.removeprefix(ending)] * (len(turns) - 1)]
        ends = [*[ending] * (len(turns) - 1), closing]
        return [
            (start + asked + frame.after, reply + end)
            for (asked, reply), start, end in zip(turns, starts, ends, strict=True)
        ]

    async def prints_date(self) -> bool:
        return await self._around(1) != await replace(self, day=self.day - _ANOTHER_DAY)._around(1)

    async def takes_system_role(self) -> bool:
        """A template without one either refuses the turn or drops it. Used as it is, it may drop it."""
        try:
            parts = await replace(self, system_prompt=_SYSTEM)._around(1)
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
            earlier = (await self._around(3))[1]
            if earlier.startswith(after) and earlier.removeprefix(after).strip():
                after = earlier
        return with_thought_closed(after)

    async def _around(self, turns: int) -> list[str]:
        """The text before, between and after that many turns, which the user and the model take in turn."""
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


def opening_style(settings: ModelSettings, *names: str | None) -> Style:
    """`names` are whatever the model is known by."""
    is_qwen = any("qwen" in name.lower() for name in names if name)
    return Style(
        settings.chat_template or "adapted",
        is_qwen if settings.qwen_prompt is None else settings.qwen_prompt,
        answer_prefix=settings.answer_prefix or "",
        spellings=settings.spellings or (),
    )


async def open_chat(template: Template, settings: ModelSettings, *names: str | None) -> Chat:
    """Makes the choices that need no weights."""
    style = opening_style(settings, *names)
    chat = Chat(template, style, style.system_prompt(settings.system_prompt), settings.date or today())
    chat.has_system_role = not chat.system_prompt or await chat.takes_system_role()
    if await chat.prints_date():
        chat.style = replace(style, date=chat.day)
    return chat
