"""Where a text's scenarios begin."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

# A whole line. Its group is what follows a heading's number.
BREAK = re.compile(
    r"(?:[-=*_] ?){3,}|[#* ]*(?:scenario|scene|chapter) ?\d+\**(?: ?[:.-]\** ?(.*))?", re.IGNORECASE
)


def cut_evenly(pieces: Sequence[T], count: int) -> list[Sequence[T]]:
    edges = pairwise(len(pieces) * at // count for at in range(count + 1))
    return [pieces[start:end] for start, end in edges]
