"""Run the transformers engine and its parts on random networks that are small enough to enumerate.

With five tokens and replies of at most four, the exact probability of every reply can be computed.
"""

from collections import Counter

import numpy as np
import torch
import transformers
from scipy import stats

from pipeline.backends.local.engine import NEUTRAL_SAMPLING, SampleJob, TokenCounts
from pipeline.backends.local.transformers.continuous_scheduler import ContinuousScheduler
from pipeline.backends.local.transformers.draws import Draw
from pipeline.backends.local.transformers.engine import TransformersEngine
from pipeline.backends.local.transformers.kv_budget import KVCacheBudget
from pipeline.backends.local.transformers.native_scheduler import NativeScheduler
from pipeline.backends.local.transformers.paged_cache import PagedCache
from pipeline.backends.local.transformers.paged_network import PagedNetwork, enable_paged_attention
from pipeline.backends.local.weights import weights_source
from pipeline.backends.model_entry import LocalModel

STOP = 0
LENGTH = 4  # of the longest reply
SAMPLING = NEUTRAL_SAMPLING | {"max_tokens": LENGTH}
PROMPT = [1, 2, 3, 4, 2]
# These begin alike, one begins another, two are the same, and one is a single token.
PROMPTS = [PROMPT, [1, 2, 3], [4], [1, 2, 4, 4, 1, 3, 3], PROMPT]
ROOMY = KVCacheBudget(max_rows=512, max_tokens=10**4)
CRAMPED = KVCacheBudget(max_rows=7, max_tokens=45)
TOKENS_PER_BLOCK = 3  # so that even these short sequences take several blocks

WINDOWED = {"sliding_window": 3}
GEMMA_4 = WINDOWED | {
    "layer_types": ["sliding_attention", "full_attention"],
    "global_head_dim": 16,
    "vocab_size_per_layer_input": 5,
    "hidden_size_per_layer_input": 8,
}


def long_rope(after):
    """Return the config of a rotary embedding that switches its factors past `after` tokens."""
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    return {
        "max_position_embeddings": 64,
        "original_max_position_embeddings": after,
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 10_000.0, **factors},
    }


def tiny_network(architecture="llama", **config_changes):
    """Return a network with random weights, which are the same on every call."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        architecture,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        head_dim=8,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        vocab_size=5,
        pad_token_id=None,
        bos_token_id=None,
        eos_token_id=STOP,
        **config_changes,
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@torch.inference_mode()
def reply_probabilities(network, sampling, prefix=(), prompt=PROMPT):
    """Return every reply's probability, by plain forward passes and transformers' own filters.

    Given a prefix, these are the replies that begin with it, and the probabilities are conditional.
    """
    logits = network(torch.tensor([[*prompt, *prefix]])).logits[:, -1] / sampling["temperature"]
    if sampling["top_k"]:
        logits = transformers.TopKLogitsWarper(sampling["top_k"])(None, logits)
    if sampling["top_p"] < 1:
        logits = transformers.TopPLogitsWarper(sampling["top_p"])(None, logits)
    probabilities = {}
    for token, p in enumerate(logits.softmax(-1)[0].tolist()):
        longer = (*prefix, token)
        if token == STOP:
            probabilities[prefix] = p
        elif len(longer) == sampling["max_tokens"]:
            probabilities[longer] = p
        else:
            for reply, q in reply_probabilities(network, sampling, longer, prompt).items():
                probabilities[reply] = p * q
    return probabilities


@torch.inference_mode()
def plain_score(network, prompt, continuation):
    """Return a continuation's log-probability by plain forward passes. It may end with a set."""
    *tokens, last = continuation
    logs = network(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    last_tokens = list(last) if isinstance(last, frozenset) else [last]
    return (logs[range(len(tokens)), tokens].sum() + logs[-1, last_tokens].logsumexp(0)).item()


def paged_network(network, budget=ROOMY, counts=None):
    """Return the network on a paged cache, which its architecture must allow."""
    enable_paged_attention(network)
    cache = PagedCache(budget.max_tokens, TOKENS_PER_BLOCK)
    return PagedNetwork(network, cache, counts or TokenCounts())


def make_scheduler(network, budget=ROOMY, share=True):
    """Return a scheduler with a fixed seed: on a paged cache if `share`, or else on the model's."""
    generator = torch.Generator().manual_seed(0)
    if share:
        paged = paged_network(network, budget)
        return ContinuousScheduler(paged, budget.max_rows, generator, TokenCounts())
    return NativeScheduler(network, budget, generator, TokenCounts())


def make_draw(task, count, prompt=PROMPT, sampling=SAMPLING, other_prompt=None):
    """Return a draw. With `other_prompt`, its samples are scored after both prompts."""
    prompts = [prompt] if other_prompt in (None, prompt) else [prompt, other_prompt]
    is_scored = other_prompt is not None
    stop_tokens = frozenset([STOP])
    return Draw(
        task, range(count), prompts, sampling, sampling["max_tokens"], stop_tokens, is_scored
    )


@torch.inference_mode()
def finish(scheduler):
    """Run a scheduler until it is idle, and return its samples in the order in which they end."""
    ended = []
    while scheduler.busy():
        ended += scheduler.step()
    return ended


def run_scheduler(
    network, sampling, budget=ROOMY, count=20_000, share=True, prompts=(PROMPT,), other_prompt=None
):
    """Draw `count` samples of each prompt with a fixed seed, and return them."""
    scheduler = make_scheduler(network, budget, share)
    for task, prompt in enumerate(prompts):
        scheduler.submit(make_draw(task, count, prompt, sampling, other_prompt))
    return finish(scheduler)


def replies_of(ended):
    """Return, by task and index, each sample's tokens without the stop token, and if it stopped."""
    return [
        (tokens[:-1] if is_stopped else tokens, is_stopped)
        for _, _, (tokens, is_stopped, _) in sorted(ended)
    ]


def scores_of(ended):
    """Return an array with a row of (kl, log_p, log_q) for each sample, by task and index."""
    return np.array([sample.sequence.scores for sample in sorted(ended)])


def goodness_of_fit(replies, probabilities):
    """Return the p-value of a chi-square test of the replies, with the rare ones pooled."""
    counts = Counter(tuple(tokens) for tokens, _ in replies)
    total = len(replies)
    assert all(probabilities[reply] > 0 for reply in counts)
    common = [reply for reply, p in probabilities.items() if p * total >= 5]
    observed = [counts[reply] for reply in common]
    expected = [probabilities[reply] * total for reply in common]
    if total - sum(expected) > 1:
        observed.append(total - sum(observed))
        expected.append(total - sum(expected))
    return stats.chisquare(observed, expected, sum_check=False).pvalue


def load_engine(path, **entry_fields):
    """Load a model on the CPU, as a study beside its folder would name it."""
    model = LocalModel(backend="transformers", model=path.name, gpus=0, **entry_fields)
    return TransformersEngine(model, weights_source(model, path.parent), gpus=0, threads=2)


def draw_samples(engine, prompt, count, max_tokens):
    """Submit one job for the prompt's tokens, and return its samples."""
    engine.submit(SampleJob(0, range(count), prompt, SAMPLING | {"max_tokens": max_tokens}))
    samples = []
    while engine.busy():
        samples += engine.step()
    return samples
