"""Help that lists the names in a table. The tables are slow to import, so only such help loads them."""

from typing import Any

from typer.core import TyperCommand


class CommandWithNames(TyperCommand):
    """In an option's help, fills in `{strategies}`, `{workflows}` and `{formats}`."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        options: list[Any] = self.params
        for option in (each for each in options if "{" in (each.help or "")):
            option.help = option.help.format(**_names())
        super().format_help(ctx, formatter)


def _names() -> dict[str, str]:
    from explore.export.formats import FORMATS
    from explore.infer.workflows import WORKFLOWS
    from explore.search.strategies import STRATEGIES

    formats = " ".join(f"{name}: {each.description}." for name, each in FORMATS.items())
    return {"strategies": ", ".join(STRATEGIES), "workflows": ", ".join(WORKFLOWS), "formats": formats}
