"""Writes a page as one HTML file that needs no network."""

import base64
import gzip
import hashlib
from pathlib import Path

import jinja2
import msgspec

from explore.core.errors import ExploreError
from explore.core.stats import Estimate
from explore.core.version import __version__
from explore.reports.blocks import Grid, Picture
from explore.system.files import check_writable
from explore.system.outputs import output_file

_TEMPLATES = Path(__file__).with_name("templates")


def check_page(out: Path) -> None:
    check_writable(out)
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ExploreError(f"{out} exists and is no .html file. Write the page somewhere else.")


def write_offline_page(out: Path, template: str, script: str, **values: object) -> None:
    """`template` and `script` name files in `templates`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "grid": lambda it: isinstance(it, Grid),
        "picture": lambda it: isinstance(it, Picture),
        "estimate": lambda it: isinstance(it, Estimate),
    }
    code = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("common.js", script))
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = environment.get_template(template).generate(
        version=__version__, script=code, script_hash=digest, **values
    )
    with output_file(out) as file:
        file.writelines(part.encode(errors="replace") for part in page)


def packed(value: object) -> str:
    """Compressed JSON in base64, which no text can break out of."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=4, mtime=0)).decode()
