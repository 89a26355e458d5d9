"""The transformers engine's samples and scores against plain forward passes."""

import itertools
import math
import re
from collections import Counter
from datetime import datetime

import numpy as np
import pytest
import torch
import transformers
from scipy import stats

import mindread
from pipeline.analysis.likelihood import score_lines
from pipeline.backends.failure import Failure
from pipeline.backends.local import chat, prefix_tree, shared
from pipeline.backends.local.branches import Branches
from pipeline.backends.local.draws import draw_tokens
from pipeline.backends.local.endings import ending_logs
from pipeline.backends.local.engine import Generated, Job
from pipeline.backends.local.prefix_tree import PrefixTree, Root
from pipeline.backends.local.room import Room, room_for
from pipeline.backends.local.shared import SHARING_ARCHITECTURES, SharedBranches, share_prompts
from pipeline.backends.local.transformers import TransformersEngine
from pipeline.backends.model_entry import LocalModel
from pipeline.backends.protocol import Query
from storage.schema import opening
from tests.support.local_models import option_probabilities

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
def exact_replies(model, sampling, reply=(), prompt=PROMPT):
    """Every reply's probability, by plain forward passes and transformers' own filters."""
    logits = model(torch.tensor([[*prompt, *reply]])).logits[:, -1] / sampling["temperature"]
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
                r: p * q for r, q in exact_replies(model, sampling, (*reply, token), prompt).items()
            }
    return replies


def root_of(model, prompts=(PROMPT,), share=True):
    if share and share_prompts(model):
        return Root(*SharedBranches.from_prompts(model, prompts))
    return Root(*Branches.from_prompt(model, *prompts))


@torch.inference_mode()
def grown(model, sampling, room=ROOMY, count=20_000, share=True, prompts=(PROMPT,), others=()):
    roots = [root_of(model, own, share) for own in (prompts, others) if own]
    sizes = [count] * len(prompts), [sampling["max_tokens"]] * len(prompts)
    tree = PrefixTree(roots, *sizes, sampling, [STOP], room, torch.Generator().manual_seed(0))
    for _ in tree.grow():
        pass
    tree.replies = [
        (tokens[:-1] if stopped else tokens, stopped) for tokens, stopped, _ in tree.leaves
    ]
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


# They begin alike, one begins another, two are the same, and one is a single token.
PROMPTS = [PROMPT, [1, 2, 3], [4], [1, 2, 4, 4, 1, 3, 3], PROMPT]


@pytest.mark.parametrize("room", [ROOMY, CRAMPED])
def test_each_of_many_prompts_gets_its_own_independent_draws(room):
    replies = grown(tiny(), WHOLE, room, 4000, prompts=PROMPTS).replies
    by_prompt = [replies[start : start + 4000] for start in range(0, len(replies), 4000)]
    for prompt, own in zip(PROMPTS, by_prompt, strict=True):
        assert fit(own, exact_replies(tiny(), WHOLE, prompt=prompt)) > 0.001
    starts = ([str(tokens[:1]) for tokens, _ in by_prompt[n]] for n in (0, -1))
    assert stats.chi2_contingency(stats.contingency.crosstab(*starts).count).pvalue > 0.001


@pytest.mark.parametrize("room", [ROOMY, Room(2, 30)])
@pytest.mark.parametrize("architecture", SHARING_ARCHITECTURES)
@torch.inference_mode()
def test_endings_of_many_prompts_equal_plain_forward_passes(architecture, room, monkeypatch):
    monkeypatch.setattr(shared, "_TOKENS_IN_A_PASS", 4)
    plain = tiny(architecture, sliding_window=None)
    endings = [(3,), (1, 2), (1, 2, 4, 4, 1, 1, 2), (1, 3, 3), (2, frozenset({1, 4}))]

    def probability(prompt, ending):
        if isinstance(ending[-1], frozenset):
            return sum(probability(prompt, (*ending[:-1], token)) for token in ending[-1])
        ids = torch.tensor([*prompt, *ending])
        logs = plain(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        return logs[-len(ending) :].sum().exp().item()

    asked = [endings[number % 2 :] for number in range(len(PROMPTS))]
    found = ending_logs(root_of(tiny(architecture, sliding_window=None), PROMPTS), asked, room)
    for prompt, its_endings, logs in zip(PROMPTS, asked, found, strict=True):
        expected = [probability(prompt, ending) for ending in its_endings]
        assert list(map(math.exp, logs)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("other", "share"), [([1, 2, 3], True), ([4, 4, 1, 2, 1, 1], False)])
def test_likelihood_is_unbiased_and_its_interval_covers(other, share):
    p, q = (exact_replies(tiny(), WHOLE, prompt=prompt) for prompt in (PROMPT, other))
    truths = {
        "kl": sum(p[line] * math.log(p[line] / q[line]) for line in p),
        "hit_rate": sum(p[line] * q[line] for line in p),
        "self_agreement": sum(share**2 for share in p.values()),
    }
    tree = grown(tiny(), WHOLE, CRAMPED, 40 * 1000, share, others=[other])
    scores = np.array([leaf.scores for leaf in tree.leaves])
    log_ratios = np.column_stack([scores[:, 1] - scores[:, 2], scores[:, 1:]])  # as on vLLM
    for kind in (scores, log_ratios):
        rows = [score_lines(*trial.T)[0] for trial in kind.reshape(1000, 40, 3)]
        for name, truth in truths.items():
            values, lows, highs = np.array([row.estimate(name) for row in rows]).T
            assert abs(values.mean() - truth) < 3.5 * values.std() / 1000**0.5, name
            assert np.mean((lows <= truth) & (truth <= highs)) >= 0.92, name


@pytest.mark.parametrize(
    ("p", "q", "count"), [(0.03, 1e-6, 50), (0.01, 1e-8, 100), (0.1, 0.001, 20)]
)
def test_a_rare_line_of_a_peaked_actor_is_allowed_for(p, q, count):
    log_p, log_q, rng = np.log([1 - p, p]), np.log([1 - q, q]), np.random.default_rng(0)
    truth, covered = np.exp(log_p) @ (log_p - log_q), 0
    for drawn in (rng.random((300, count)) < p).astype(int):
        row, _ = score_lines((log_p - log_q)[drawn], log_p[drawn], log_q[drawn])
        covered += row.kl_low <= truth <= row.kl_high
    assert covered >= 0.92 * 300


def test_a_number_may_follow_its_sign_with_no_space(engine):
    context = chat.render(
        engine, Query(opening(None, "Bid 1 to 9 dollars."), "I bid $", {}, {}), TODAY
    )
    assert sum(option_probabilities(engine, context, list("123456789"), "I bid $", "number")) > 0.1


def test_likelihood_is_zero_when_both_roles_have_one_prompt():
    tree = grown(tiny(), WHOLE, count=50, others=[PROMPT])
    row, _ = score_lines(*np.array([leaf.scores for leaf in tree.leaves]).T)
    assert (row.estimate("kl"), row.hit_rate) == ((0, 0, 0), row.self_agreement)


def test_a_token_is_drawn_across_blocks_by_its_share():
    logits = torch.randn(2, 300, generator=(generator := torch.Generator().manual_seed(0)))
    logits[:, 128:256] = -torch.inf
    rows = torch.arange(2).repeat(30_000)
    drawn = draw_tokens(logits, rows, WHOLE, generator)
    for row, shares in enumerate(logits.double().softmax(-1)):
        counts = torch.bincount(drawn[rows == row], minlength=300)
        assert counts[128:256].sum() == 0
        assert stats.chisquare(counts[shares > 0], 30_000 * shares[shares > 0]).pvalue > 0.001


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
    advance, sizes = SharedBranches.advance, []

    def watched(self, tokens):
        sizes.append(len(tokens) * (self._length + 1))
        return advance(self, tokens)

    monkeypatch.setattr(SharedBranches, "advance", watched)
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
    root, _ = root_of(model)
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


def immediate_texts(engine, context, count, max_tokens):
    engine.submit(Job(0, range(count), context.tokens, WHOLE | {"max_tokens": max_tokens}))
    texts = []
    while engine.busy():
        texts += (engine.tokenizer.decode(generated.tokens) for generated in engine.step())
    return texts


@pytest.mark.parametrize(
    ("kind", "question", "answers", "begins"),
    [
        (
            "cell",
            "Pick a row from 1 to 3 and a column from 1 to 12. Give both, separated by a comma.",
            [f"{row},{column}" for row in range(1, 4) for column in range(1, 13)],
            r" \(?(\d+), ?(\d+)(?![\d,])",
        ),
        ("number", "Pick a number.", list(map(str, range(21))), r" (\d+)(?!\d|[.,]\d)"),
    ],
)
def test_exact_cells_and_numbers_match_immediate_samples(engine, kind, question, answers, begins):
    prefix = "The cell's coordinates are" if kind == "cell" else "Answer:"
    context = chat.render(engine, Query(opening(None, question), prefix, {}, {}), TODAY)
    exact = np.array(option_probabilities(engine, context, answers, prefix, kind))
    texts = immediate_texts(engine, context, 1500, 7 if kind == "cell" else 5)
    counts = Counter(
        ",".join(found.groups()) for text in texts if (found := re.match(begins, text))
    )
    seen, expected = np.array([counts[answer] for answer in answers]), 1500 * exact
    # The answer reader takes them for the same answers, where it takes them for any.
    matches = [found for text in texts if (found := re.match(begins, text))]
    read = mindread.read_answers([f"Answer:{found.string}\n" for found in matches], answer=kind)[
        "label"
    ]
    same = [label == ",".join(m.groups()) for label, m in zip(read, matches, strict=True) if label]
    assert len(same) > 0.6 * len(matches)
    assert np.mean(same) > 0.9
    common = expected >= 5
    assert common.sum() >= 5
    # The rest, with all that is no listed answer, so that the option mass is tested too.
    cases = ([*own[common], 1500 - own[common].sum()] for own in (seen, expected))
    assert stats.chisquare(*cases).pvalue > 1e-4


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
    advance, calls = SharedBranches.advance, itertools.count()

    def short_of_memory(self, tokens):
        if next(calls) == 0:
            raise torch.OutOfMemoryError
        return advance(self, tokens)

    monkeypatch.setattr(SharedBranches, "advance", short_of_memory)
    engine.submit(Job(0, range(5, 13), PROMPT, WHOLE))
    finished = []
    while engine.busy():
        finished += engine.step()
    assert [generated.position for generated in finished] == list(range(5, 13))
