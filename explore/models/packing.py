"""Packs token sequences into trees, so that a shared start is computed once. Scoring and training use it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from explore.models.chat import Tokens


@dataclass
class Pack:
    """A tree of tokens laid out flat. `paths` gives, for each sequence's index, the places of its tokens."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)

    def visibility(self) -> NDArray[np.bool_]:
        """Row i marks the places that token i attends to: itself and its ancestors."""
        visible = np.zeros((len(self.tokens), len(self.tokens)), dtype=np.bool_)
        for path in self.paths.values():
            visible[np.ix_(path, path)] = np.tri(len(path), dtype=np.bool_)
        return visible


def pack_all(sequences: Sequence[Tokens], size: int) -> Iterator[Pack]:
    """Yields packs of at most `size` tokens, unless one sequence alone is longer."""
    pack = Pack()
    previous: Tokens = ()
    path: list[int] = []
    # In sorted order, no earlier sequence shares more with this one than the last one does.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        tokens = sequences[index]
        shared = shared_length(previous, tokens)
        if pack.tokens and shared < len(tokens) and len(pack.tokens) + len(tokens) - shared > size:
            yield pack
            pack, shared = Pack(), 0
        path = path[:shared] + list(range(len(pack.tokens), len(pack.tokens) + len(tokens) - shared))
        pack.tokens += tokens[shared:]
        pack.depths += range(shared, len(tokens))
        pack.paths[index] = path
        previous = tokens
    if pack.tokens:
        yield pack


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(first), len(second)))
