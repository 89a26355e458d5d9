"""Drawing tokens from logits."""

import torch
from scipy import stats

from pipeline.backends.local.transformers.sampler import draw_tokens
from tests.support.tiny_networks import SAMPLING


def test_a_token_is_drawn_across_blocks_by_its_share():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 300, generator=generator)
    logits[:, 128:256] = -torch.inf
    rows = torch.arange(2).repeat(30_000)
    drawn = draw_tokens(logits, rows, SAMPLING, generator)
    for row, shares in enumerate(logits.double().softmax(-1)):
        counts = torch.bincount(drawn[rows == row], minlength=300)
        assert counts[128:256].sum() == 0
        assert stats.chisquare(counts[shares > 0], 30_000 * shares[shares > 0]).pvalue > 0.001
