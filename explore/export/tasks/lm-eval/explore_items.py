"""What explore_items.yaml needs: the items beside it, their marks, and the figures made from the marks."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import datasets
import numpy as np


def load(**_: object) -> Any:
    return datasets.load_dataset("json", data_files={"test": str(Path(__file__).with_name("items.jsonl"))})


def marks(doc: dict[str, Any], results: list[tuple[float, bool]]) -> dict[str, Any]:
    """`replies` has every letter in one spelling, then every letter in the next."""
    logprobs = np.reshape([logprob for logprob, _ in results], (-1, len(doc["options"])))
    mark = float(np.logaddexp.reduce(logprobs, axis=0).argmax() == doc["label"])
    return {"acc": mark, "stderr_by_story": (doc["story"], mark)}


def accuracy(marked: list[float]) -> float:
    """Beside its own mean, the harness would print a standard error by item, which is too small."""
    return float(np.mean(marked))


def stderr_by_story(marked: list[tuple[str, float]]) -> float:
    mean, excess = accuracy([mark for _, mark in marked]), defaultdict[str, float](float)
    for story, mark in marked:
        excess[story] += mark - mean
    if (stories := len(excess)) < 2:
        return np.nan
    return float(np.sqrt(stories / (stories - 1) * np.square(list(excess.values())).sum()) / len(marked))
