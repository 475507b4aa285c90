"""Where a text's scenarios begin."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

ENDED = re.compile(r"""[.!?\u2026\u3002\uff01\uff1f]["'\u201d\u2019)\]*_]*$""")
_NUMBERED = r"(?:scenario|scene|chapter|act)(?: ?\d+| (?-i:[IVX]+)\b)"
# A whole line. Its group is what follows a heading's number.
BREAK = re.compile(
    rf"(?:[-=*_] ?){{3,}}|[#* ]*{_NUMBERED}(?:[,.]? {_NUMBERED})?\**(?: ?[:.-]\** ?(.*))?", re.IGNORECASE
)


def cut_evenly(pieces: Sequence[T], count: int) -> list[Sequence[T]]:
    edges = pairwise(len(pieces) * at // count for at in range(count + 1))
    return [pieces[start:end] for start, end in edges]
