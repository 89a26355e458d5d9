"""Drawing tokens from logits."""

import pytest
import torch
import transformers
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


@pytest.mark.parametrize("spread", [0.1, 4])
def test_top_p_keeps_the_same_tokens_whether_they_are_many_or_few(spread):
    generator = torch.Generator().manual_seed(0)
    logits = spread * torch.randn(1, 1000, generator=generator)
    rows = torch.zeros(50_000, dtype=torch.long)
    drawn = draw_tokens(logits, rows, SAMPLING | {"top_p": 0.8}, generator)
    kept = transformers.TopPLogitsWarper(0.8)(None, logits)[0].isfinite().nonzero()[:, 0]
    assert drawn.unique().tolist() == kept.tolist()
