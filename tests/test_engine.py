"""The transformers engine's samples and scores against plain forward passes."""

import itertools
from collections import Counter
from datetime import datetime

import pytest
import torch
import transformers
from scipy import stats

from pipeline.backends.failure import Failure
from pipeline.backends.local import chat, prefix_tree
from pipeline.backends.local.branches import SHARING_ARCHITECTURES, Branches, share_prompts
from pipeline.backends.local.engine import Generated, Job
from pipeline.backends.local.exact import option_probabilities
from pipeline.backends.local.prefix_tree import PrefixTree, Room
from pipeline.backends.local.transformers import TransformersEngine, room_for
from pipeline.backends.protocol import Query
from pipeline.study.model import LocalModel
from storage.schema import opening

PROMPT, STOP, LENGTH = [1, 2, 3, 4, 2], 0, 4
WHOLE = {"max_tokens": LENGTH, "temperature": 1.0, "top_k": 0, "top_p": 1.0}
ROOMY, CRAMPED = Room(512, 10**6), Room(7, 30)
TODAY = datetime(2026, 1, 2)


def tiny(architecture="llama", **changes):
    torch.manual_seed(1)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    tokens = {"vocab_size": 5, "pad_token_id": None, "bos_token_id": None, "eos_token_id": STOP}
    config = transformers.AutoConfig.for_model(architecture, **sizes, **tokens, **changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@torch.inference_mode()
def exact_replies(model, sampling, reply=()):
    """Every reply's probability, by plain forward passes and transformers' own filters."""
    logits = model(torch.tensor([[*PROMPT, *reply]])).logits[:, -1] / sampling["temperature"]
    if sampling["top_k"]:
        logits = transformers.TopKLogitsWarper(sampling["top_k"])(None, logits)
    if sampling["top_p"] < 1:
        logits = transformers.TopPLogitsWarper(sampling["top_p"])(None, logits)
    replies = {}
    for token, p in enumerate(logits.softmax(-1)[0].tolist()):
        if token == STOP or len(reply) + 1 == LENGTH:
            replies[reply if token == STOP else (*reply, token)] = p
        else:
            replies |= {
                r: p * q for r, q in exact_replies(model, sampling, (*reply, token)).items()
            }
    return replies


@torch.inference_mode()
def grown(model, sampling, room=ROOMY, count=20_000, share=True):
    root = Branches.from_prompt(model, PROMPT, share and share_prompts(model))
    tree = PrefixTree(*root, count, sampling, [STOP], room, torch.Generator().manual_seed(0))
    for _ in tree.grow():
        pass
    return tree


def fit(replies, exact):
    """The p-value of a chi-square test, with rare replies pooled."""
    counts, n = Counter(tuple(tokens) for tokens, _ in replies), len(replies)
    assert all(exact[reply] > 0 for reply in counts)
    common = [reply for reply, p in exact.items() if p * n >= 5]
    seen, expected = [counts[r] for r in common], [exact[r] * n for r in common]
    if n - sum(expected) > 1:
        seen, expected = [*seen, n - sum(seen)], [*expected, n - sum(expected)]
    return stats.chisquare(seen, expected, sum_check=False).pvalue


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
@pytest.mark.parametrize(("room", "share"), [(ROOMY, True), (CRAMPED, True), (CRAMPED, False)])
def test_samples_are_independent_draws_and_any_leading_run_is_fair(changes, room, share):
    exact = exact_replies(tiny(), sampling := WHOLE | changes)
    tree = grown(tiny(), sampling, room, share=share)
    for leading in (500, 3000, 20_000):
        assert fit(tree.replies[:leading], exact) > 0.001
    starts = [tuple(tokens[:1]) for tokens, _ in tree.replies]
    neighbours = stats.contingency.crosstab(
        [str(s) for s in starts[::2]], [str(s) for s in starts[1::2]]
    )
    assert stats.chi2_contingency(neighbours.count).pvalue > 0.001
    # Each distinct beginning was decoded once.
    beginnings = {
        tuple(tokens[:n])
        for tokens, _ in tree.replies
        for n in range(1, min(len(tokens) + 1, LENGTH))
    }
    assert tree.rows_decoded == len(beginnings)


def test_that_test_fails_a_biased_sampler(monkeypatch):
    exact = exact_replies(tiny(), WHOLE)
    assert fit(grown(tiny(), WHOLE | {"temperature": 0.9}).replies, exact) < 1e-6
    shortest_first = sorted(grown(tiny(), WHOLE).replies, key=lambda reply: len(reply[0]))
    assert fit(shortest_first[:3000], exact) < 1e-6
    honest = prefix_tree.draw_tokens

    def one_draw_a_row(logits, rows, *rest):
        return honest(logits, torch.arange(len(logits)), *rest)[rows]

    monkeypatch.setattr(prefix_tree, "draw_tokens", one_draw_a_row)
    assert fit(grown(tiny(), WHOLE).replies, exact) < 1e-6


def test_memory_stays_within_its_room(monkeypatch):
    advance, sizes = Branches.advance, []

    def watched(self, tokens):
        sizes.append(len(tokens) * (self.position + 1 - len(PROMPT)))
        return advance(self, tokens)

    monkeypatch.setattr(Branches, "advance", watched)
    tree = grown(tiny(), WHOLE | {"max_tokens": 20}, Room(16, 60), count=150)
    assert tree.finished == 150
    assert max(sizes) <= 60


WINDOWED = {"sliding_window": 3}
GEMMA_4 = WINDOWED | {
    "layer_types": ["sliding_attention", "full_attention"],
    "global_head_dim": 16,
    "vocab_size_per_layer_input": 5,
    "hidden_size_per_layer_input": 8,
}


def long_rope(after):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    return {
        "max_position_embeddings": 64,
        "original_max_position_embeddings": after,
        "rope_parameters": {"rope_type": "longrope", "rope_theta": 10_000.0, **factors},
    }


@pytest.mark.parametrize(
    ("architecture", "changes", "shares"),
    [(name, {"sliding_window": None}, True) for name in SHARING_ARCHITECTURES]
    + [
        ("mistral", WINDOWED, False),
        ("gemma2", WINDOWED, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("gemma4_text", GEMMA_4, False),
        ("mamba", {}, False),
        ("rwkv", {}, False),
        # It starts within the prompt, at the first token after it, at the second, and later.
        *[("phi3", long_rope(len(PROMPT) + n), False) for n in (-1, 0, 1, 2)],
    ],
)
@torch.inference_mode()
def test_branches_give_the_logits_of_a_plain_forward_pass(architecture, changes, shares):
    plain, model = tiny(architecture, **changes), tiny(architecture, **changes)
    assert share_prompts(model) == shares
    root, _ = Branches.from_prompt(model, PROMPT, shares)
    for _ in range(2):  # the root is left as it was
        branches = root.select(torch.tensor([0, 0]))
        branches.advance(torch.tensor([1, 4]))
        branches.keep(torch.tensor([1, 0, 1]))
        logits = branches.advance(torch.tensor([2, 3, 4]))
        whole = torch.tensor([[*PROMPT, *ending] for ending in ([4, 2], [1, 3], [4, 4])])
        torch.testing.assert_close(logits, plain(whole).logits[:, -1], atol=1e-4, rtol=1e-4)


def test_samples_are_right_across_the_start_of_long_rope():
    changes = long_rope(len(PROMPT) + 1)
    tree = grown(tiny("phi3", **changes), WHOLE, CRAMPED)
    assert fit(tree.replies, exact_replies(tiny("phi3", **changes), WHOLE)) > 0.001


@pytest.mark.parametrize(
    ("architecture", "changes", "row_bytes"),
    [  # of 2 tokens, in float32
        ("llama", {}, 2 * 4 * 2 * 2 * (8 + 8)),  # keys and values, 2 heads, each layer's width
        ("gemma4_text", GEMMA_4, 2 * 4 * 2 * 2 * (8 + 16)),
        ("mamba", {}, 4 * 2 * 32 * (4 + 16)),  # 2 layers, 32 channels, two states
        ("rwkv", {}, 4 * 2 * 32 * 5),
    ],
)
def test_room_is_what_the_cache_really_takes(architecture, changes, row_bytes):
    room = room_for(tiny(architecture, **changes), cache_bytes=100 * row_bytes)
    assert room.rows_at(2) == pytest.approx(100, abs=1)


@pytest.fixture(scope="module")
def engine(small_model):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(small_model, local_files_only=True, allow_patterns=["config.json"])
    return TransformersEngine(LocalModel(backend="transformers", model=small_model), folder, 0, 2)


@torch.inference_mode()
def test_exact_scores_equal_a_plain_forward_pass(engine):
    options = ["mint", "mint chip", "pistachio"]
    context = chat.render(
        engine, Query(opening(None, f"Pick one: {', '.join(options)}."), "Answer:", {}, {}), TODAY
    )
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        engine.tokenizer.name_or_path, dtype="float32"
    )

    def probability(option):
        total = 0
        for spelling in (option, option.capitalize()):
            ids = torch.tensor(engine.tokenizer.encode(f"{context.text} {spelling}"))
            logs = plain(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
            total += logs[len(context.tokens) - 1 :].sum().exp().item()
        return total

    mint, chip, pistachio = map(probability, options)
    found = option_probabilities(engine, context, options, "Answer:")
    assert found == pytest.approx([mint - chip, chip, pistachio], rel=1e-3)


def test_thinking_goes_through_the_chat_template(engine, monkeypatch):
    template = (
        "{{ strftime_now('%Y') }} {{ messages[-1].content }}{{ '<think>' if enable_thinking }}"
    )
    monkeypatch.setattr(engine.tokenizer, "chat_template", template)
    on, off = (
        Query(opening(None, "Hi"), "", {}, {"chat_template_kwargs": {"enable_thinking": s}})
        for s in (True, False)
    )
    unfinished = Generated(0, 0, engine.tokenizer.encode("Answer: mint"), "length")
    assert chat.read(engine, chat.render(engine, on, TODAY), unfinished)[1:3] == (
        "",
        "Answer: mint",
    )
    assert chat.render(engine, off, TODAY).text == "2026 Hi"
    assert chat.render(engine, on, TODAY, answer_now=True).text == "2026 Hi<think>\n</think>\n\n"
    with pytest.raises(Failure, match="context holds"):
        chat.render(engine, off._replace(messages=opening(None, "word " * 9000)), TODAY)


def test_out_of_memory_shrinks_the_batch(engine, monkeypatch):
    advance, calls = Branches.advance, itertools.count()

    def short_of_memory(self, tokens):
        if next(calls) == 0:
            raise torch.OutOfMemoryError
        return advance(self, tokens)

    monkeypatch.setattr(Branches, "advance", short_of_memory)
    engine.submit(Job(0, range(5, 13), PROMPT, WHOLE))
    finished = []
    while engine.busy():
        finished += engine.step()
    assert [generated.position for generated in finished] == list(range(5, 13))
