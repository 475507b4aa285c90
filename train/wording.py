"""Words an example as a prompt and a reply, with the renderer that search and inference use."""

import random
from collections import defaultdict

from explore.core.seeds import stream
from explore.models.chat import Chat, Turn, without_thoughts
from explore.prompts.render import (
    Prompt,
    as_text,
    reasoned_reply,
    reasoning_task,
    render_question,
    render_turn,
)
from explore.questions.question import LETTERS
from explore.settings.schema import Settings
from explore.train.mix import Example


class Wording:
    """Draws the answer's place without replacement, so that each letter is right equally often."""

    def __init__(self, settings: Settings, chat: Chat) -> None:
        self.is_cloze = settings.target.scoring == "cloze"
        self._chat, self._rng = chat, stream(settings.seed, "letters")
        self._places: dict[tuple[bool, int], list[int]] = defaultdict(list)

    def turn(self, context: str, example: Example, rng: random.Random) -> Turn:
        if self.is_cloze:
            return cloze_prompt(context, example.question), self.reply(example)
        options = rng.sample(example.distractors, len(example.distractors))
        place = self._deal(example.source == "rationale", len(options) + 1)
        options.insert(place, example.answer)
        prompt = Prompt(context, example.question, tuple(options))
        if _rationale(example):
            return render_turn(context, reasoning_task(prompt)), self.reply(example, place)
        return render_question(prompt, "letter"), self.reply(example, place)

    def reply(self, example: Example, place: int = 0) -> str:
        if self.is_cloze:
            return as_text(example.answer)
        if rationale := _rationale(example):
            return reasoned_reply(rationale, place)
        return self._chat.style.reply(LETTERS[place])

    async def loss_tokens(self, example: Example) -> int:
        text = self.reply(example) + await self._chat.closing()
        return len((await self._chat.template.encode([text]))[0])

    def _deal(self, reasoned: bool, option_count: int) -> int:
        unused = self._places[reasoned, option_count]
        if not unused:
            unused += self._rng.sample(range(option_count), option_count)
        return unused.pop()


def cloze_prompt(context: str, question: str) -> str:
    return render_question(Prompt(context, question, ()), "cloze")


def _rationale(example: Example) -> str:
    """One that an earlier version stored may hold thoughts."""
    return without_thoughts(example.rationale or "") if example.source == "rationale" else ""
