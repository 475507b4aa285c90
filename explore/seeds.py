"""Random streams that depend only on the seed and on what they are for."""

import random


def stream(seed: int, *purpose: str) -> random.Random:
    """The same arguments give the same stream in any process, whatever else has been drawn."""
    return random.Random("\x1f".join((str(seed), *purpose)))
