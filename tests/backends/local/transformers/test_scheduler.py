"""Both schedulers' samples, against the exact distribution of a tiny network's replies."""

import itertools

import pytest
import torch
from scipy import stats

from pipeline.backends.local.engine import TokenCounts
from pipeline.backends.local.transformers import continuous_scheduler
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from tests.support.tiny_networks import (
    CRAMPED,
    LENGTH,
    PROMPT,
    PROMPTS,
    ROOMY,
    SAMPLING,
    finish,
    goodness_of_fit,
    long_rope,
    make_draw,
    make_scheduler,
    paged_network,
    plain_score,
    replies_of,
    reply_probabilities,
    run_scheduler,
    tiny_network,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 3},
        {"top_p": 0.8},
        {"temperature": 1.5, "top_k": 4, "top_p": 0.9},
    ],
)
@pytest.mark.parametrize(("budget", "share"), [(ROOMY, True), (CRAMPED, True), (CRAMPED, False)])
def test_samples_are_independent_draws_and_any_leading_run_is_fair(changes, budget, share):
    sampling = SAMPLING | changes
    exact = reply_probabilities(tiny_network(), sampling)
    replies = replies_of(run_scheduler(tiny_network(), sampling, budget, share=share))
    for leading in (500, 3000, 20_000):
        assert goodness_of_fit(replies[:leading], exact) > 0.001
    starts = [tuple(tokens[:1]) for tokens, _ in replies]
    neighbours = stats.contingency.crosstab(
        [str(s) for s in starts[::2]], [str(s) for s in starts[1::2]]
    )
    assert stats.chi2_contingency(neighbours.count).pvalue > 0.001


def record_widths(network):
    """Return a list that gains the number of tokens in each later pass of the network."""
    widths = []
    network.register_forward_pre_hook(
        lambda _, __, options: widths.append(options["input_ids"].numel()), with_kwargs=True
    )
    return widths


@pytest.mark.parametrize("share", [True, False])
def test_each_distinct_prefix_is_decoded_once_even_in_a_narrow_batch(share):
    network = tiny_network()
    scheduler = make_scheduler(network, KVCacheBudget(max_rows=7, max_tokens=10_000), share)
    widths = record_widths(network)
    scheduler.submit(make_draw(0, 2048))
    replies = replies_of(finish(scheduler))
    prefixes = {
        tuple(tokens[:n]) for tokens, _ in replies for n in range(1, min(len(tokens) + 1, LENGTH))
    }
    assert sum(widths) == len(PROMPT) + len(prefixes)
    assert max(widths) <= 7


@pytest.mark.parametrize("budget", [ROOMY, CRAMPED])
def test_each_of_many_prompts_gets_its_own_independent_draws(budget):
    replies = replies_of(run_scheduler(tiny_network(), SAMPLING, budget, 4000, prompts=PROMPTS))
    by_prompt = [replies[start : start + 4000] for start in range(0, len(replies), 4000)]
    for prompt, prompt_replies in zip(PROMPTS, by_prompt, strict=True):
        exact = reply_probabilities(tiny_network(), SAMPLING, prompt=prompt)
        assert goodness_of_fit(prompt_replies, exact) > 0.001
    starts = ([str(tokens[:1]) for tokens, _ in by_prompt[n]] for n in (0, -1))
    assert stats.chi2_contingency(stats.contingency.crosstab(*starts).count).pvalue > 0.001


def test_the_goodness_of_fit_test_fails_a_biased_sampler(monkeypatch):
    exact = reply_probabilities(tiny_network(), SAMPLING)
    too_cold = replies_of(run_scheduler(tiny_network(), SAMPLING | {"temperature": 0.9}))
    assert goodness_of_fit(too_cold, exact) < 1e-6
    fair = replies_of(run_scheduler(tiny_network(), SAMPLING))
    shortest_first = sorted(fair, key=lambda reply: len(reply[0]))
    assert goodness_of_fit(shortest_first[:3000], exact) < 1e-6
    honest = continuous_scheduler.draw_tokens

    def one_draw_a_row(logits, rows, *rest):
        return honest(logits, torch.arange(len(logits)), *rest)[rows]

    monkeypatch.setattr(continuous_scheduler, "draw_tokens", one_draw_a_row)
    assert goodness_of_fit(replies_of(run_scheduler(tiny_network(), SAMPLING)), exact) < 1e-6


def test_draws_with_different_settings_and_caps_share_a_batch():
    network = tiny_network()
    scheduler = make_scheduler(network)
    widths = record_widths(network)
    changes = [{}, {"temperature": 0.5, "max_tokens": 2}, {"top_k": 2}, {"top_p": 0.7}]
    for task, change in enumerate(changes):
        scheduler.submit(make_draw(task, 4000, PROMPTS[task], SAMPLING | change))
    ended = finish(scheduler)
    assert len(widths) == LENGTH
    for task, change in enumerate(changes):
        exact = reply_probabilities(tiny_network(), SAMPLING | change, prompt=PROMPTS[task])
        replies = replies_of(sample for sample in ended if sample.task == task)
        assert goodness_of_fit(replies, exact) > 0.001


@torch.inference_mode()
def test_new_rows_join_in_order_as_others_end_and_the_rest_can_be_withdrawn():
    scheduler = make_scheduler(tiny_network(), KVCacheBudget(max_rows=4, max_tokens=1000))
    for task in range(40):
        sampling = SAMPLING | {"max_tokens": 30 if task == 0 else 2}
        scheduler.submit(make_draw(task, 1, sampling=sampling)._replace(stop_tokens=frozenset()))
    ended = [sample.task for _ in range(11) for sample in scheduler.step()]
    assert ended == list(range(1, 16))  # three at a time, beside the long reply
    assert [draw.task for draw in scheduler.withdraw_queued()] == list(range(19, 40))
    assert [sample.task for sample in finish(scheduler)] == [16, 17, 18, 0]


@pytest.mark.parametrize("max_tokens", [10_000, 150])
def test_long_replies_keep_the_right_context_when_rows_are_evicted(max_tokens, monkeypatch):
    # With too low a guess of their length, more rows begin than can finish.
    monkeypatch.setattr(continuous_scheduler, "_FIRST_EXPECTED_LENGTH", 1)
    scheduler = make_scheduler(tiny_network(), KVCacheBudget(16, max_tokens))
    for task in range(3):
        draw = make_draw(task, 4, PROMPTS[task], SAMPLING | {"max_tokens": 40}, PROMPTS[task + 1])
        scheduler.submit(draw._replace(stop_tokens=frozenset()))
    ended = finish(scheduler)
    assert len(ended) == 12
    plain = tiny_network()
    for task, _, (tokens, _, scores) in ended:
        expected = [plain_score(plain, prompt, tokens) for prompt in PROMPTS[task : task + 2]]
        assert [scores.log_p, scores.log_q] == pytest.approx(expected, abs=1e-3)
    cache = scheduler._paged.cache
    assert cache.free_blocks == cache.block_count


@pytest.mark.parametrize("share", [True, False])
@torch.inference_mode()
def test_running_out_of_memory_after_the_short_replies_have_ended_biases_nothing(share):
    network = tiny_network()
    scheduler = make_scheduler(network, ROOMY, share)
    smaller = [paged_network(network), 16] if share else [KVCacheBudget(16, 10_000)]
    passes = itertools.count()

    def short_of_memory(*_):
        if next(passes) == 2:
            raise torch.OutOfMemoryError

    network.register_forward_hook(short_of_memory)
    scheduler.submit(make_draw(0, 20_000))
    ended = scheduler.step() + scheduler.step()
    assert ended
    with pytest.raises(torch.OutOfMemoryError):
        scheduler.step()
    scheduler.restart(*smaller)
    ended += finish(scheduler)
    assert sorted(sample.sample_index for sample in ended) == list(range(20_000))
    assert goodness_of_fit(replies_of(ended), reply_probabilities(tiny_network(), SAMPLING)) > 0.001


def test_samples_are_right_across_the_start_of_long_rope():
    changes = long_rope(len(PROMPT) + 1)
    replies = replies_of(
        run_scheduler(tiny_network("phi3", **changes), SAMPLING, CRAMPED, share=False)
    )
    exact = reply_probabilities(tiny_network("phi3", **changes), SAMPLING)
    assert goodness_of_fit(replies, exact) > 0.001


def test_short_replies_to_one_prompt_do_not_overfill_the_cache_with_long_replies_to_another():
    counts = TokenCounts()
    paged = paged_network(tiny_network(), KVCacheBudget(64, 300), counts)
    scheduler = continuous_scheduler.ContinuousScheduler(paged, 64, torch.Generator(), counts)
    scheduler.submit(make_draw(0, 5000, sampling=SAMPLING | {"max_tokens": 1}))
    finish(scheduler)
    long_replies = make_draw(1, 1, sampling=SAMPLING | {"max_tokens": 60})
    for _ in range(16):
        scheduler.submit(long_replies._replace(stop_tokens=frozenset()))
    assert len(finish(scheduler)) == 16
    assert counts.read <= 17 * len(PROMPT)  # so no reply was recomputed
