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
