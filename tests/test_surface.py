"""What users script against. A line of `surface.txt` that changes or goes needs a step in `CHANGELOG.md`."""

import inspect
import json
from pathlib import Path

from typer.main import get_command

import explore
from explore.cli.main import build_app
from explore.config.loading import choices
from explore.export.formats import FORMATS as Format
from explore.settings.schema import Settings, SettingsSection, defaults


def command_lines(command, name):
    for child, each in getattr(command, "commands", {}).items():
        yield from command_lines(each, f"{name} {child}")
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield " ".join(
        (name, *(each.name.upper() if each.required else f"[{each.name.upper()}]" for each in arguments))
    )
    for option in (each for each in command.params if each not in arguments):
        for flag in (*option.opts, *option.secondary_opts):
            value, need = "" if option.is_flag else " VALUE", " (required)" if option.required else ""
            yield f"{name} {flag}{value}{need}"


def setting_lines(section, prefix=""):
    for name, field in section.model_fields.items():
        if isinstance(field.default, SettingsSection):
            yield from setting_lines(type(field.default), f"{prefix}{name}.")
        else:
            yield f"setting {prefix}{name} = {json.dumps(defaults()[prefix + name])}"
            yield from (f"setting {prefix}{name} takes {each}" for each in choices(field.annotation))


def python_lines():
    for name in explore.__all__:
        yield f"python {name}"
        if inspect.isfunction(value := getattr(explore, name)):
            for each in inspect.signature(value).parameters.values():
                yield f"python {name}({each.name}): {each.kind.description}"
    members = (*explore.Results.__annotations__, *vars(explore.Results))
    yield from (f"python Results.{name}" for name in members if not name.startswith("_"))


def surface():
    formats = (f"explore export --format {each}" for each in Format)
    return sorted(
        (
            *command_lines(get_command(build_app()), "explore"),
            *formats,
            *setting_lines(Settings),
            *python_lines(),
        )
    )


def test_commands_flags_settings_and_python_names_are_as_pinned():
    assert surface() == Path(__file__).with_name("surface.txt").read_text().splitlines()
