"""The choices that fit our prompts to one model. A run records them, and then keeps to them."""

import datetime
from dataclasses import asdict, dataclass

from explore.prompts.render import PLAIN_SYSTEM_PROMPT, QWEN_SYSTEM_PROMPT
from explore.settings.fields import Spelling
from explore.settings.schema import ModelSettings, TemplateUse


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
