"""Versions as other programs' environments report them."""

import sys

import pytest

from explore.system.processes import parse_release, versions_beside


@pytest.mark.parametrize(
    ("version", "numbers"),
    [
        ("2.10.0+cu128", (2, 10, 0)),
        ("0.9.5.dev0", (0, 9, 5)),
        ("0.18.9rc1", (0, 18, 9)),
        ("0.6.3.post1", (0, 6, 3)),
        ("0.8", (0, 8)),
        ("dev", ()),
        ("", ()),
    ],
)
def test_a_version_gives_its_first_three_numbers(version, numbers):
    assert parse_release(version) == numbers


def test_of_two_copies_the_one_that_python_imports_counts(tmp_path, monkeypatch):
    for folder, version in (("first", "0.9.3"), ("second", "0.9.5")):
        (info := tmp_path / folder / f"twice-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: twice\nVersion: {version}\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/first:{tmp_path}/second")
    (tmp_path / "program").write_text(f"#!{sys.executable}\n")
    assert versions_beside(tmp_path / "program")["twice"] == "0.9.3"
