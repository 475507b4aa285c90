"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
Seed = Annotated[int | None, Option(help="Seed of every random choice.", show_default="0")]
Limit = Annotated[int | None, Option(metavar="STORIES", help="Use only the first so many stories.")]
Afresh = Annotated[
    bool, Option("--afresh", help="Start this stage again. Its earlier files are moved aside, not deleted.")
]
ScoringName = Annotated[
    str | None, Option("--scoring", metavar="NAME", help="letter, or cloze for a small model in-process.")
]
Target = Annotated[
    str | None,
    Option(
        metavar="MODEL",
        help="A server's URL or URL#NAME (commas separate replicas), a hub name or a folder.",
        show_default="the laptop profile's model",
    ),
]
MovedTarget = Annotated[
    str | None, Option(metavar="MODEL", help="Where the searched model is now, if it has moved.")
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
Rounds = Annotated[int | None, Option(metavar="R", help="The most rounds to play.", show_default="3")]
Manage = Annotated[
    bool | None,
    Option(
        "--manage-servers/--own-servers",
        help="Whether play starts and stops vLLM, or you do.",
        show_default=False,
    ),
]
JudgeName = Annotated[
    str | None,
    Option("--judge", metavar="MODEL", help="A server's URL, a hub name, a folder, or none."),
]
Writer = Annotated[
    str | None, Option("--judge", metavar="MODEL", help="A server's URL, a hub name or a folder.")
]
RoundLimit = Annotated[int | None, Option(metavar="STORIES", help="Stories to search in each round.")]
WithWorlds = Annotated[bool, Option("--worlds", help="Also search for whole stories in each round.")]
Control = Annotated[bool, Option("--control", help="Also train round 1 on unsearched items.")]
PlainSft = Annotated[
    bool | None,
    Option(
        "--plain-sft/--no-plain-sft",
        help="Compare each round with plain SFT on as many tokens.",
        show_default=False,
    ),
]
Transfer = Annotated[
    str | None, Option(metavar="PATH", help="Stories with answers, such as ToMi's, to score in each round.")
]
Forgetting = Annotated[
    str | None, Option(metavar="FILE", help="Multiple-choice questions to score in each round.")
]
BaseModel = Annotated[
    str | None,
    Option(
        "--model", metavar="MODEL", help="The folder or hub name to start from.", show_default="the target's"
    ),
]
RecipeName = Annotated[
    str | None,
    Option("--recipe", metavar="NAME", help="full, lora, cpu or cpu-lora.", show_default="by the GPUs"),
]
Overlay = Annotated[
    str | None, Option(metavar="YAML", help="Your LLaMA-Factory YAML, to lay over the recipe.")
]
Script = Annotated[
    str | None, Option(metavar="FILE", help="Your training script, to run in place of LLaMA-Factory.")
]
Executable = Annotated[str | None, Option(metavar="FILE", help="Where llamafactory-cli is.")]
AnswerKey = Annotated[
    Path | None,
    Option(
        "--answers", metavar="FOLDER_OR_FILE", help="A workspace, trials with answers, or test_answers.json."
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
Prune = Annotated[bool, Option("--prune", help="Delete models that are neither the best nor the last.")]
Executor = Annotated[
    str | None,
    Option(metavar="NAME", help="local, or ray to spread stories over a Ray cluster.", show_default="local"),
]
Workers = Annotated[int | None, Option(metavar="N", help="Ray workers.", show_default="2 for each node")]
DryRun = Annotated[
    bool, Option("--dry-run", help="Print the prompts and tokens that are left, and send none.")
]
TokenLimit = Annotated[
    int | None, Option(metavar="N", help="Stop before this command has spent more tokens. A rerun goes on.")
]
Columns = Annotated[
    str | None,
    Option(metavar="ROLE=NAME,...", help="A table's columns, as in story=passage,options=X+Y,answer=gold."),
]
Tables = Annotated[
    Path | None,
    Option(metavar="DIR", help="A new folder, for tables as CSV and LaTeX, and charts as SVG and PDF."),
]
