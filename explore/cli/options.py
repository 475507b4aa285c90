"""The arguments and flags that several commands share, and how a flag comes to set a setting."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from explore.settings.schema import Settings, defaults
from explore.stories.columns import parse_column_names

CommandFunction = Callable[..., None]


@dataclass(frozen=True)
class Flag:
    """A flag that sets a setting, which also gives it its type. A `usage` that names no value is a switch.

    `default` is for the help, where the setting's own default would not tell enough.
    """

    usage: str
    setting: str
    help: str
    default: str | None = None
    parse: Callable[[str], object] | None = None

    def annotate(self) -> object:
        """Declares the flag as Typer reads it from a parameter."""
        spelling, _, metavar = self.usage.partition(" ")
        setting_type: Any = Settings
        for name in self.setting.split("."):
            setting_type = setting_type.model_fields[name].annotation
        value_type: Any = int if _is_whole(setting_type) else str if metavar else bool
        if get_origin(setting_type) is tuple and not self.parse:
            value_type = list[str]
        shown = self.default or _show_default(defaults()[self.setting]) or False
        option = Option(spelling, metavar=metavar or None, help=self.help, show_default=shown)
        return Annotated[value_type | None, option]


def _show_default(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return str(value) if type(value) in (int, str) else ""


def _is_whole(setting_type: object) -> bool:
    return setting_type is int or any(map(_is_whole, get_args(setting_type)))


def takes(*flags: Flag) -> Callable[[CommandFunction], CommandFunction]:
    """Adds flags to a command. Its first parameter gets those that are given, as `Flags`."""
    # These name the added parameters. The last underscore keeps them apart from the command's own.
    by_name = {flag.setting.replace(".", "__") + "_": flag for flag in flags}

    def decorate(command: CommandFunction) -> CommandFunction:
        def run(**values: Any) -> None:
            given = {}
            for name, flag in by_name.items():
                if (value := values.pop(name)) not in (None, []):
                    given[flag.setting] = flag.parse(value) if flag.parse else value
            command(given, **values)

        _, *own = signature(command).parameters.values()
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flag.annotate())
            for name, flag in by_name.items()
        ]
        run.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
        return run

    return decorate


SEED = Flag("--seed N", "seed", "Seed of every random choice.")
LIMIT = Flag("--limit STORIES", "limit", "Use only the first so many stories.")
SCORING = Flag(
    "--scoring NAME",
    "target.scoring",
    "letter, or cloze for a small model in-process.",
    "the config's, or a fine-tune's own",
)
TARGET = Flag(
    "--target MODEL",
    "target.model",
    "A server's URL or URL#NAME (commas separate replicas), a hub name or a folder.",
    "the laptop profile's model",
)
MOVED_TARGET = Flag("--target MODEL", "target.model", "Where the searched model is now, if it has moved.")
JUDGE = Flag("--judge MODEL", "judge.model", "A server's URL, a hub name, a folder, or none.")
TOKEN_LIMIT = Flag(
    "--token-limit N", "token_limit", "Stop before this command has spent more tokens. A rerun goes on."
)
COLUMNS = Flag(
    "--columns ROLE=NAME,...",
    "columns",
    "A table's columns, as in story=passage,options=X+Y,answer=gold.",
    parse=parse_column_names,
)
RAY = (
    Flag("--executor NAME", "executor", "local, or ray to spread stories over a Ray cluster."),
    Flag("--workers N", "ray.workers", "Ray workers.", "2 for each node"),
)
TRAINER = (
    Flag("--model MODEL", "train.model", "The folder or hub name to start from.", "the target's"),
    Flag("--recipe NAME", "train.recipe", "full, lora, cpu or cpu-lora.", "by the GPUs"),
    Flag("--overlay YAML", "train.overlay", "Your LLaMA-Factory YAML, to lay over the recipe."),
    Flag("--script FILE", "train.script", "Your training script, to run in place of LLaMA-Factory."),
    Flag("--executable FILE", "train.executable", "Where llamafactory-cli is."),
)


RunPath = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
Config = Annotated[
    str | None, Option(metavar="NAME_OR_FILE", help="A bundled profile or a YAML file. Flags override it.")
]
Afresh = Annotated[
    bool, Option("--afresh", help="Start this stage again. Its earlier files are moved aside, not deleted.")
]
RunDir = Annotated[
    Path | None,
    Option("--run", metavar="DIR", help="The run directory.", show_default="a folder under runs/"),
]
AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print the prompts and tokens that are left, and send none.")
]
Tables = Annotated[
    Path | None,
    Option(metavar="DIR", help="A new folder, for tables as CSV and LaTeX, and charts as SVG and PDF."),
]
