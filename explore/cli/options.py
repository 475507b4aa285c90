"""Arguments and flags that several commands share.

An option that is declared with `setting` stands for a setting. Its command need not read it by name, since
`given_flags` has the values of all such options.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, CallbackParam, Context, Option

from explore.stories.columns import parse_column_names


def setting(
    name: str,
    metavar: str | None,
    description: str,
    default: str | None = None,
    *,
    flag: str | None = None,
    parse: Callable[[Any], object] | None = None,
) -> Any:
    """Declares an option that sets the setting `name`, such as `search.budget`. `default` is only shown."""

    def record(ctx: Context, option: CallbackParam, value: Any) -> Any:
        if value is not option.default and value != []:
            given_flags(ctx)[name] = parse(value) if parse else value
        return value

    flags = [flag] if flag else []
    return Option(*flags, metavar=metavar, help=description, show_default=default or False, callback=record)


def given_flags(ctx: Context) -> dict[str, Any]:
    """The settings that the command line gives, by their full names."""
    flags: dict[str, Any] = ctx.ensure_object(dict)
    return flags


Stories = Annotated[
    Path | None,
    Argument(
        metavar="[STORIES]",
        help="A workspace (its train/ is used), a folder of trials, one trial, or DynToM.json.",
        show_default="the bundled stories",
    ),
]
StoriesOrTable = Annotated[
    Path | None,
    Argument(
        metavar="[STORIES]",
        help="A workspace (its train/ is used), trials, DynToM.json, or a table of questions.",
        show_default="the bundled stories",
    ),
]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
Config = Annotated[
    str | None, Option(metavar="NAME_OR_FILE", help="A bundled profile or a YAML file. Flags override it.")
]
Seed = Annotated[int | None, setting("seed", None, "Seed of every random choice.", "0")]
Limit = Annotated[int | None, setting("limit", "STORIES", "Use only the first so many stories.")]
Afresh = Annotated[
    bool, Option("--afresh", help="Start this stage again. Its earlier files are moved aside, not deleted.")
]
ScoringName = Annotated[
    str | None,
    setting("target.scoring", "NAME", "letter, or cloze for a small model in-process.", flag="--scoring"),
]
Target = Annotated[
    str | None,
    setting(
        "target.model",
        "MODEL",
        "A server's URL or URL#NAME (commas separate replicas), a hub name or a folder.",
        "the laptop profile's model",
    ),
]
MovedTarget = Annotated[
    str | None, setting("target.model", "MODEL", "Where the searched model is now, if it has moved.")
]
Workspace = Annotated[
    Path | None,
    Argument(
        metavar="[WORKSPACE]",
        help="A folder with train/, valid/ and test/, or the task's folder with data/ and task/.",
        show_default="the bundled stories",
    ),
]
RunDir = Annotated[
    Path | None,
    Option("--run", metavar="DIR", help="The run directory.", show_default="a folder under runs/"),
]
Rounds = Annotated[int | None, setting("play.rounds", "R", "The most rounds to play.", "3")]
Manage = Annotated[
    bool | None,
    setting(
        "serve.manage",
        None,
        "Whether play starts and stops vLLM, or you do.",
        flag="--manage-servers/--own-servers",
    ),
]
JudgeName = Annotated[
    str | None,
    setting("judge.model", "MODEL", "A server's URL, a hub name, a folder, or none.", flag="--judge"),
]
Writer = Annotated[
    str | None, setting("judge.model", "MODEL", "A server's URL, a hub name or a folder.", flag="--judge")
]
RoundLimit = Annotated[int | None, setting("limit", "STORIES", "Stories to search in each round.")]
WithWorlds = Annotated[
    bool, setting("play.worlds", None, "Also search for whole stories in each round.", flag="--worlds")
]
Control = Annotated[
    bool, setting("play.control", None, "Also train round 1 on unsearched items.", flag="--control")
]
PlainSft = Annotated[
    bool | None,
    setting(
        "play.plain_sft",
        None,
        "Compare each round with plain SFT on as many tokens.",
        flag="--plain-sft/--no-plain-sft",
    ),
]
Transfer = Annotated[
    str | None,
    setting("play.transfer", "PATH", "Stories with answers, such as ToMi's, to score in each round."),
]
Forgetting = Annotated[
    str | None, setting("play.forgetting", "FILE", "Multiple-choice questions to score in each round.")
]
BaseModel = Annotated[
    str | None,
    setting("train.model", "MODEL", "The folder or hub name to start from.", "the target's", flag="--model"),
]
RecipeName = Annotated[
    str | None,
    setting("train.recipe", "NAME", "full, lora, cpu or cpu-lora.", "by the GPUs", flag="--recipe"),
]
Overlay = Annotated[
    str | None, setting("train.overlay", "YAML", "Your LLaMA-Factory YAML, to lay over the recipe.")
]
Script = Annotated[
    str | None, setting("train.script", "FILE", "Your training script, to run in place of LLaMA-Factory.")
]
Executable = Annotated[str | None, setting("train.executable", "FILE", "Where llamafactory-cli is.")]
AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Prune = Annotated[
    bool, setting("play.prune", None, "Delete models that are neither the best nor the last.", flag="--prune")
]
Executor = Annotated[
    str | None, setting("executor", "NAME", "local, or ray to spread stories over a Ray cluster.", "local")
]
Workers = Annotated[int | None, setting("ray.workers", "N", "Ray workers.", "2 for each node")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print the prompts and tokens that are left, and send none.")
]
TokenLimit = Annotated[
    int | None,
    setting("token_limit", "N", "Stop before this command has spent more tokens. A rerun goes on."),
]
Columns = Annotated[
    str | None,
    setting(
        "columns",
        "ROLE=NAME,...",
        "A table's columns, as in story=passage,options=X+Y,answer=gold.",
        parse=parse_column_names,
    ),
]
Tables = Annotated[
    Path | None,
    Option(metavar="DIR", help="A new folder, for tables as CSV and LaTeX, and charts as SVG and PDF."),
]
