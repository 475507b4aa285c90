"""Help that lists the names in a table. The tables are slow to import, so only such help loads them."""

import re
from typing import Any

from typer.core import TyperCommand

_PLACE = re.compile(r"\{(\w+)\}")


class CommandWithNames(TyperCommand):
    """In an option's help, fills in `{strategies}`, `{workflows}` and `{formats}`."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        options: list[Any] = self.params
        for option in options:
            option.help = option.help and _PLACE.sub(lambda place: _names()[place[1]], option.help)
        super().format_help(ctx, formatter)


def _names() -> dict[str, str]:
    from explore.export.formats import FORMATS
    from explore.infer.workflows import WORKFLOWS
    from explore.search.strategies import STRATEGIES

    formats = " ".join(f"{name}: {each.description}." for name, each in FORMATS.items())
    return {"strategies": ", ".join(STRATEGIES), "workflows": ", ".join(WORKFLOWS), "formats": formats}
