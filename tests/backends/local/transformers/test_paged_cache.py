"""How the paged cache hands out its blocks."""

import pytest

from pipeline.backends.local.transformers.paged_cache import CacheFullError, PagedCache

pytestmark = pytest.mark.slow


def two_replies(spare_blocks):
    """Return a cache, and two sequences in it that each have a prompt and one token of reply."""
    cache = PagedCache(max_tokens=4 * (4 + spare_blocks), tokens_per_block=4)
    prompts = [cache.start([token]).sequence for token in (1, 2)]
    return cache, [feed.sequence for feed in cache.extend_all(prompts, 3)]


def test_a_branch_that_fits_after_only_one_of_its_prompts_holds_no_blocks():
    cache, sequences = two_replies(spare_blocks=1)
    cache.extend_all(sequences, 0)  # this takes the next places, so another branch needs copies
    with pytest.raises(CacheFullError):
        cache.extend_all(sequences, 1)
    assert cache.free_blocks == 1
    sequences.clear()
    assert cache.free_blocks == cache.block_count


def test_a_failed_extension_takes_no_place_in_a_block():
    cache, sequences = two_replies(spare_blocks=0)
    cache.extend(sequences[1], 0)
    with pytest.raises(CacheFullError):
        cache.extend_all(sequences, 1)
    assert cache.extend(sequences[0], 1).sequence.length == 3  # a copy would not fit
