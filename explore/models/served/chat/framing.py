"""Turns our prompts into messages. The server keeps its template, so its token counts must tell of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from explore.models.served.chat.client import ChatClient
from explore.models.templates import TAG, Messages
from explore.prompts.render import RIGHT

_TURN = "Say hello."
# One token for any tokenizer, at the start of a reply.
_PREFILL = "A"


def user(text: str) -> Messages:
    return [{"role": "user", "content": text}]


@dataclass(frozen=True)
class Framing:
    """`bare` counts the tokens of a short turn by itself. It is 0 if the server's counts are of no use."""

    client: ChatClient
    system_prompt: str
    bare: int
    has_system_role: bool
    takes_prefix: bool
    _is_control: dict[str, bool] = field(default_factory=dict, init=False)

    def messages(self, turns: Sequence[str], prefix: str = "") -> Messages:
        """Each turn but the last has been marked right. `prefix` starts the reply."""
        first, *later = turns
        if self.system_prompt and self.has_system_role:
            found = [{"role": "system", "content": self.system_prompt}, *user(first)]
        else:
            found = user("\n\n".join(filter(None, (self.system_prompt, first))))
        for turn in later:
            found += [{"role": "assistant", "content": RIGHT}, *user(turn)]
        return found + ([{"role": "assistant", "content": prefix}] if prefix else [])

    async def controls_in(self, text: str) -> list[str]:
        """A control token adds just one to the count. With no counts, any tag could be one."""
        tags = sorted(set(TAG.findall(text)))
        for tag in tags:
            if self.bare and tag not in self._is_control:
                once, twice = [await self.client.count(user(_TURN + tag * times)) for times in (1, 2)]
                self._is_control[tag] = twice - once <= 1
        return [tag for tag in tags if self._is_control.get(tag, True)]


async def open_framing(client: ChatClient, system_prompt: str) -> Framing:
    bare, again = [await client.count(user(_TURN)) for _ in range(2)]
    # Some servers leave the tokens that they had cached out of the count.
    bare = bare if bare == again and await client.count(user(f"{_TURN} {_TURN}")) > bare else 0
    prefilled = await client.count([*user(_TURN), {"role": "assistant", "content": _PREFILL}]) if bare else 0
    has_system_role = not system_prompt or await _passes_system_role(client, bool(bare))
    return Framing(client, system_prompt, bare, has_system_role, bool(bare) and prefilled == bare + 1)


async def _passes_system_role(client: ChatClient, has_counts: bool) -> bool:
    """A template without one either refuses the turn or drops it."""
    short, long = [
        await client.attempt([{"role": "system", "content": text}, *user(_TURN)])
        for text in (_TURN, f"{_TURN} {_TURN}")
    ]
    return short is not None and long is not None and (long.read > short.read or not has_counts)
