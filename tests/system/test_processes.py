"""Versions as other programs' environments report them."""

import pytest

from explore.system.processes import parse_release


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
