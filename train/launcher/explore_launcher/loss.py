"""The tree mask and the loss of a batch of shared rows, which `train/shared_rows.py` describes."""

import json
from collections.abc import Sequence
from typing import Any

import torch

# Rows of many lengths fragment memory.
_PAD_TO = 64
# A score is a sum over many tokens. Undivided, the quickest way to lower the loss is to ignore the question.
_TEMPERATURE = 4


def collate(lines: Sequence[str]) -> dict[str, Any]:
    """Each padding token is a tree of its own."""
    rows = [json.loads(line) for line in lines]
    length = -(-max(len(row["tokens"]) for row in rows) // _PAD_TO) * _PAD_TO

    def padded(name: str) -> torch.Tensor:
        return torch.tensor([row[name] + [0] * (length - len(row[name])) for row in rows])

    depths = padded("depths")
    return {
        "input_ids": padded("tokens"),
        "position_ids": depths,
        "ends": torch.tensor([_subtree_ends(row) for row in depths.tolist()]),
        "rows": [{name: row[name] for name in ("replies", "rankings")} for row in rows],
    }


def row_loss(model: Any, batch: dict[str, Any], dtype: torch.dtype) -> torch.Tensor:
    """Returns the mean over the rows."""
    rows, device = batch["rows"], batch["input_ids"].device
    places = sorted({place for row in rows for reply in row["replies"] for place in reply["after"]})
    logits = model(
        input_ids=batch["input_ids"],
        position_ids=batch["position_ids"],
        attention_mask=_tree_mask(batch["ends"], dtype),
        logits_to_keep=torch.tensor(places, device=device),
        use_cache=False,
    ).logits
    columns = {place: column for column, place in enumerate(places)}
    losses = [
        _loss(row, _likelihoods(row["replies"], own, columns)) for row, own in zip(rows, logits, strict=True)
    ]
    return torch.stack(losses).mean()


def _subtree_ends(depths: Sequence[int]) -> list[int]:
    """A token's descendants come straight after it, up to the next token that is no deeper."""
    ends, path = [len(depths)] * len(depths), list[int]()
    for place, depth in enumerate(depths):
        while len(path) > depth:
            ends[path.pop()] = place
        path.append(place)
    return ends


def _tree_mask(ends: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """It is added to the scores. Eager attention would add a boolean mask too, without an error."""
    places = torch.arange(ends.shape[1], device=ends.device)
    visible = (places[:, None] >= places) & (places[:, None] < ends[:, None, :])
    mask = torch.zeros(visible.shape, dtype=dtype, device=ends.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


def _likelihoods(
    replies: list[dict[str, Any]], logits: torch.Tensor, columns: dict[int, int]
) -> torch.Tensor:
    """Returns each reply's log-probability."""
    numbers, after, wanted = torch.tensor(
        [
            (number, columns[place], token)
            for number, reply in enumerate(replies)
            for place, token in zip(reply["after"], reply["wanted"], strict=True)
        ],
        device=logits.device,
    ).T
    logprobs = logits.float().log_softmax(-1)[after, wanted]
    return logprobs.new_zeros(len(replies)).index_add(0, numbers, logprobs)


def _loss(row: dict[str, Any], likelihoods: torch.Tensor) -> torch.Tensor:
    weights = likelihoods.new_tensor([reply["weight"] for reply in row["replies"]])
    loss = -(weights * likelihoods).sum()
    for ranking in row["rankings"]:
        scores = likelihoods[ranking["asked"]] - likelihoods[ranking["neutral"]]
        loss = loss - ranking["weight"] * (scores / _TEMPERATURE).log_softmax(0)[0]
    return loss
