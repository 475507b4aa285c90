import csv

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from explore.core.stats import Estimate
from explore.reports.blocks import Grid
from explore.reports.files import write_tables

pytestmark = pytest.mark.filterwarnings("error")


def written(name, out):
    grid = Grid("scores", ("type", "accuracy"), chance=0.25)
    grid.add(name, Estimate(0.5, (0.25, 0.75), 8, 4))
    write_tables([grid], out)
    return {file.suffix: file.read_bytes() for file in out.iterdir()}


def font_with(characters, path):
    builder, glyphs = FontBuilder(1000), [".notdef", *(f"uni{ord(letter):X}" for letter in characters)]
    builder.setupGlyphOrder(glyphs)
    builder.setupCharacterMap(dict(zip(map(ord, characters), glyphs[1:], strict=True)))
    builder.setupGlyf({glyph: TTGlyphPen(None).glyph() for glyph in glyphs})
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "TestHan", "styleName": "Regular", "psName": "TestHan"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_no_control_code_reaches_a_file(tmp_path):
    files = written("\x1b[31mred\r\x07", tmp_path / "out")
    [row] = csv.DictReader(files[".csv"].decode().splitlines())
    assert row["type"] == r"\x1b[31mred\r\x07"
    assert not any(b"\x1b" in files[suffix] for suffix in (".csv", ".tex", ".svg"))


def test_a_chinese_name_is_drawn_in_an_installed_font(tmp_path, monkeypatch):
    (damaged := tmp_path / "damaged.ttf").write_text("no font")
    fonts = [str(damaged), font_with("信念", tmp_path / "han.ttf")]
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    assert b"TestHan" in written("信念", tmp_path / "out")[".pdf"]


@pytest.mark.parametrize("name", ["信念", "a long name " * 12])
def test_a_name_stays_text_and_brings_no_warning_of_matplotlibs(tmp_path, monkeypatch, name):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    files = written(name, tmp_path / "out")
    assert all(name.strip().encode() in files[suffix] for suffix in (".csv", ".tex", ".svg"))
