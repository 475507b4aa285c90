"""What explore_items.yaml needs: the items beside it, and the sum over each letter's spellings."""

from pathlib import Path
from typing import Any

import datasets
import numpy as np


def load(**_: object) -> Any:
    return datasets.load_dataset("json", data_files={"test": str(Path(__file__).with_name("items.jsonl"))})


def marks(doc: dict[str, Any], results: list[tuple[float, bool]]) -> dict[str, float]:
    """`replies` has every letter in one spelling, then every letter in the next."""
    logprobs = np.reshape([logprob for logprob, _ in results], (-1, len(doc["options"])))
    return {"acc": float(np.logaddexp.reduce(logprobs, axis=0).argmax() == doc["label"])}
