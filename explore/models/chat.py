"""Finds out what a chat template puts around our turns, with thinking off and one date."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from explore.models import dates
from explore.models.style import Style
from explore.models.templates import Messages, Template, TurnsRefusedError
from explore.models.thoughts import THINKING_OFF, with_thought_closed
from explore.prompts.render import RIGHT, TurnFormat
from explore.settings.schema import ModelSettings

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
    chat = Chat(template, style, style.system_prompt(settings.system_prompt), settings.date or dates.today())
    chat.has_system_role = not chat.system_prompt or await chat.takes_system_role()
    if await chat.prints_date():
        chat.style = replace(style, date=chat.day)
    return chat
