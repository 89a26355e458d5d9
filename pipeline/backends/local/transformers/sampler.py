"""Draw tokens from logits, and score drawn tokens under two distributions.

Logits are [rows, vocabulary], with one row for each distinct sequence. Many samples may share a row,
so the functions also take a tensor that names the row of each sample.
"""

from typing import Any

import torch
from torch import Tensor

from pipeline.backends.local.engine import NOT_FINITE_MESSAGE

# Rows are handled a few at a time, since each temporary tensor is as wide as the vocabulary.
_ROWS_PER_DRAW = 16
_ROWS_PER_SCORE = 8
_TOKENS_PER_BLOCK = 128
# Top-p ranks only so many tokens if they hold enough probability, since sorting all is slow.
_TOKENS_TO_RANK_FIRST = 512


def draw_tokens(
    logits: Tensor, row_of_sample: Tensor, sampling: dict[str, Any], generator: torch.Generator
) -> Tensor:
    """Return a token for each sample, [samples], drawn independently from its row's distribution.

    `sampling` has `temperature`, `top_k` and `top_p`. A sample first draws a block of the
    vocabulary, and then a token in that block: a running total over all tokens is far slower.
    """
    if sampling["temperature"] == 0:
        return logits.argmax(-1).cpu()[row_of_sample]
    if logits.device.type == "mps":  # an Apple GPU has no float64
        logits = logits.cpu()
    sample_count = len(row_of_sample)
    uniforms = torch.rand((2, sample_count), dtype=torch.float64, generator=generator)
    block_uniforms, token_uniforms = uniforms.to(logits.device)
    row_of_sample = row_of_sample.to(logits.device)

    tokens = torch.empty(sample_count, dtype=torch.long)
    for start in range(0, len(logits), _ROWS_PER_DRAW):
        stop = start + _ROWS_PER_DRAW
        samples = ((row_of_sample >= start) & (row_of_sample < stop)).nonzero()[:, 0]
        rows = row_of_sample[samples] - start
        weights = _split_into_blocks(_token_weights(logits[start:stop], sampling))
        blocks = _draw_columns(weights.sum(-1)[rows], block_uniforms[samples])
        offsets = _draw_columns(weights[rows, blocks], token_uniforms[samples])
        tokens[samples.cpu()] = (blocks * _TOKENS_PER_BLOCK + offsets).cpu()
    return tokens


def score_tokens(logits_p: Tensor, logits_q: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """Score each of `tokens` [n] under the distributions P and Q of its row in `rows` [n].

    Return [n, 3] in float64: KL(P || Q) over the whole vocabulary, log P(token) and log Q(token).
    """
    kl_chunks = []
    log_normaliser_chunks = []
    for chunk_p, chunk_q in zip(
        logits_p.split(_ROWS_PER_SCORE), logits_q.split(_ROWS_PER_SCORE), strict=True
    ):
        log_p, log_normaliser_p = _log_softmax(chunk_p)
        log_q, log_normaliser_q = _log_softmax(chunk_q)
        log_normaliser_chunks.append(torch.stack([log_normaliser_p, log_normaliser_q], dim=1))
        # This is log P - log Q, computed in place, so `log_q` and `log_p` are overwritten. A token
        # that the model rules out has a log of minus infinity in both, and its NaN counts as zero.
        log_ratio = log_q.neg_().add_(log_p).nan_to_num_(nan=0.0)
        kl_chunks.append(torch.linalg.vecdot(log_p.exp_(), log_ratio))

    rows = rows.to(logits_p.device)
    tokens = tokens.to(logits_p.device)
    kl = torch.cat(kl_chunks).clamp(min=0)[rows, None]  # only rounding can make it negative
    token_logits = torch.stack([logits_p[rows, tokens], logits_q[rows, tokens]], dim=1).float()
    token_log_probabilities = token_logits - torch.cat(log_normaliser_chunks)[rows]
    scores = torch.cat([kl, token_log_probabilities], dim=1)
    _check_finite(scores)
    return scores.cpu().double()


def _log_softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities, and the constant [rows] that was taken off each row's logits."""
    logits = logits.float()
    log_probabilities = logits.log_softmax(-1)
    # The constant is the same for every token, so it is read off the likeliest.
    return log_probabilities, logits.amax(-1) - log_probabilities.amax(-1)


def _token_weights(logits: Tensor, sampling: dict[str, Any]) -> Tensor:
    """Apply the temperature, top-k and top-p, and return weights that need not sum to one."""
    logits = logits.float()
    if sampling["temperature"] != 1:
        logits = logits / sampling["temperature"]
    if 0 < sampling["top_k"] < logits.shape[1]:
        lowest_kept = logits.topk(sampling["top_k"]).values[:, -1:]
        logits = logits.masked_fill(logits < lowest_kept, -torch.inf)
    weights = logits.softmax(-1)
    if sampling["top_p"] < 1:
        ranked, order = weights.topk(min(_TOKENS_TO_RANK_FIRST, weights.shape[1]))
        running_totals = ranked.cumsum(-1)
        if (running_totals[:, -1] < sampling["top_p"]).any():
            ranked, order = weights.sort(descending=True)
            running_totals = ranked.cumsum(-1)
        is_dropped = running_totals - ranked >= sampling["top_p"]
        weights = torch.zeros_like(weights).scatter_(1, order, ranked.masked_fill(is_dropped, 0))
    return weights


def _split_into_blocks(weights: Tensor) -> Tensor:
    """Reshape [rows, vocabulary] to [rows, blocks, tokens], padding the last block with zeros."""
    padding = -weights.shape[1] % _TOKENS_PER_BLOCK
    if padding:
        weights = torch.nn.functional.pad(weights, (0, padding))
    return weights.view(len(weights), -1, _TOKENS_PER_BLOCK)


def _draw_columns(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Draw a column from each row of `weights` [n, columns], with one of `uniforms` [n] for each.

    The running totals are in float64, so that the rarest tokens keep their share.
    """
    running_totals = weights.cumsum(-1, dtype=torch.float64)
    totals = running_totals[:, -1:]
    _check_finite(totals)
    # Rounding could take a target up to its total, which lies past the last column.
    just_under_totals = torch.nextafter(totals, totals * 0)
    targets = torch.minimum(uniforms[:, None] * totals, just_under_totals)
    return torch.searchsorted(running_totals, targets, right=True)[:, 0]


def _check_finite(values: Tensor) -> None:
    if not torch.isfinite(values).all():
        raise FloatingPointError(NOT_FINITE_MESSAGE)
