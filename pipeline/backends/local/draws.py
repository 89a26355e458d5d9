"""From logits to tokens, and to what each token adds to a line's scores."""

from typing import Any

import torch
from torch import Tensor

_ROWS_PER_DRAW = 16
_BLOCK = 128
_ROWS_PER_SCORE = 8


def divergences(logits: Tensor, others: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """For each of `rows`: the KL between its two distributions, and its token's log in each."""
    kls, norms = [], []
    for own, other in zip(
        logits.split(_ROWS_PER_SCORE), others.split(_ROWS_PER_SCORE), strict=True
    ):
        log_p, log_q = own.float().log_softmax(-1), other.float().log_softmax(-1)
        norms.append(
            torch.stack(
                [
                    (x.float().amax(-1) - logs.amax(-1))
                    for x, logs in ((own, log_p), (other, log_q))
                ],
                1,
            )
        )
        # A token that a model rules out has a log of minus infinity in both.
        gaps = log_q.neg_().add_(log_p).nan_to_num_(nan=0.0)
        kls.append(torch.linalg.vecdot(log_p.exp_(), gaps))
    rows, tokens = rows.to(logits.device), tokens.to(logits.device)
    chosen = torch.stack([logits[rows, tokens], others[rows, tokens]], 1).float()
    scores = torch.cat(
        [torch.cat(kls).clamp(min=0)[rows, None], chosen - torch.cat(norms)[rows]], 1
    )
    _check_finite(scores)
    return scores.cpu().double()


def draw_tokens(
    logits: Tensor, rows: Tensor, sampling: dict[str, Any], generator: torch.Generator
) -> Tensor:
    """One token for each entry of `rows`, from that row's distribution."""
    if sampling["temperature"] == 0:
        return logits.argmax(-1).cpu()[rows]
    if logits.device.type == "mps":  # it has no float64
        logits = logits.cpu()
    uniform = torch.rand((2, len(rows)), dtype=torch.float64, generator=generator).to(logits.device)
    drawn, rows = torch.empty(len(rows), dtype=torch.long), rows.to(logits.device)
    for first in range(0, len(logits), _ROWS_PER_DRAW):
        members = ((rows >= first) & (rows < first + _ROWS_PER_DRAW)).nonzero()[:, 0]
        weights = _weights(logits[first : first + _ROWS_PER_DRAW], sampling)
        # A block of tokens, then one of the block: a running total over them all is far slower.
        if spare := -weights.shape[1] % _BLOCK:
            weights = torch.nn.functional.pad(weights, (0, spare))
        blocks, own = weights.view(len(weights), -1, _BLOCK), rows[members] - first
        block = _pick(blocks.sum(-1)[own], uniform[0, members])
        drawn[members.cpu()] = (
            block * _BLOCK + _pick(blocks[own, block], uniform[1, members])
        ).cpu()
    return drawn


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """A column of each row. In float64, so that the rarest tokens keep their share."""
    totals = weights.cumsum(-1, dtype=torch.float64)
    _check_finite(whole := totals[:, -1:])
    targets = torch.minimum(uniform[:, None] * whole, torch.nextafter(whole, whole * 0))
    return torch.searchsorted(totals, targets, right=True)[:, 0]


def _check_finite(values: Tensor) -> None:
    if not torch.isfinite(values).all():
        raise FloatingPointError("the model's output is not finite; set `dtype: float32`")


def _weights(logits: Tensor, sampling: dict[str, Any]) -> Tensor:
    scaled: Tensor = logits.float()
    if sampling["temperature"] != 1:
        scaled = scaled / sampling["temperature"]
    if 0 < sampling["top_k"] < scaled.shape[1]:
        lowest = scaled.topk(sampling["top_k"]).values[:, -1:]
        scaled = scaled.masked_fill(scaled < lowest, -torch.inf)
    weights = scaled.softmax(-1)
    if sampling["top_p"] < 1:
        ranked, order = weights.sort(descending=True)
        beyond = ranked.cumsum(-1) - ranked >= sampling["top_p"]
        weights = weights.scatter(1, order, ranked.masked_fill(beyond, 0))
    return weights
