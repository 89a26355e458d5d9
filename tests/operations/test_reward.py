"""The reward for training, on planted distributions, and the example that uses it."""

import math
import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.special import rel_entr, softmax

import mindread
from tests.support.local_models import byte_tokenizer, save_tiny
from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples/train.py"
OPTIONS = ["mint", "vanilla", "peach"]
CHOICE = {"answer": "choice", "options": OPTIONS}
P = np.array([0.6, 0.3, 0.1])
RAMBLING = "Well, it is hard to say."
REPLIES = [*(f"Answer: {option}" for option in OPTIONS), RAMBLING]
GROUP = 16


def planted(row):
    return dict(zip(OPTIONS, P, strict=True))


def make(actor=planted, group_size=2, **keys):
    return mindread.kl_reward(actor, group_size=group_size, **CHOICE | keys)


def rewards(reward, completions, **others):
    return reward(prompts=["Which?"] * len(completions), completions=completions, **others)


def log_ratio(p, q):
    return np.log((0.99 * p + 1e-4) / (0.99 * q + 1e-4))


def share(count, valid):
    """As the reward estimates it: exp(digamma(count) - digamma(valid))."""
    return math.exp(-sum(1 / number for number in range(count, valid)))


def by_kl(drawn):
    replies = [REPLIES[number] for number in drawn.flat]
    return np.reshape(rewards(make(group_size=GROUP), replies), drawn.shape)


def by_hits(drawn):
    return np.append(P, 0)[drawn]


def group_means(q, groups, random):
    return by_kl(random.choice(len(q), (groups, GROUP), p=q)).mean(axis=1)


def trained(reward, logits, random):
    """A softmax over REPLIES after GRPO's update, with advantages that are not scaled."""
    for rate in np.linspace(1, 0, 400):
        drawn = random.choice(len(logits), (8, GROUP), p=softmax(logits))
        earned = reward(drawn)
        advantages = earned - earned.mean(axis=1, keepdims=True)
        # Advantages sum to 0, which cancels the rest of the softmax's gradient.
        logits = logits + rate * np.bincount(drawn.flat, advantages.flat, len(logits)) / drawn.size
    return softmax(logits)


def test_a_groups_mean_is_minus_the_reverse_kl():
    answers = ["mint"] * 200 + ["vanilla"] * 300 + ["peach"] * 500
    actor = {"mint": 6, "vanilla": 3, "peach": 1}
    earned = rewards(make(lambda row: actor, group_size=1000), answers)
    assert earned[0] == pytest.approx(log_ratio(0.6, 0.2), abs=0.01)
    assert np.mean(earned) == pytest.approx(-mindread.compare(actor, answers).kl_reverse, abs=0.01)


@pytest.mark.parametrize(
    "q",
    [
        [1, 0, 0],
        [0.75, 0.2, 0.05],
        [0.45, 0.45, 0.1],
        [0.5, 0.25, 0.25],
        [1 / 3, 1 / 3, 1 / 3],
        [0.57, 0.285, 0.095, 0.05],
    ],
    ids=["the mode", "sharper", "shifted", "flatter", "uniform", "some rambling"],
)
def test_the_mean_reward_is_highest_where_q_is_p(q):
    random = np.random.default_rng(0)
    gaps = group_means(P, 1000, random) - group_means(q, 1000, random)
    assert gaps.mean() > 4 * stats.sem(gaps)


@pytest.mark.parametrize("q", [np.array([0.4, 0.4, 0.2]), np.array([0.2, 0.3, 0.5])])
@pytest.mark.slow
def test_intervals_over_groups_cover_the_planted_divergence(q):
    truth = -rel_entr(q, P).sum()
    runs = group_means(q, 200 * 50, np.random.default_rng(0)).reshape(200, 50)
    low, high = stats.t.interval(0.95, 49, runs.mean(axis=1), stats.sem(runs, axis=1))
    assert 0.9 <= np.mean((low <= truth) & (truth <= high)) <= 0.99


def test_training_reaches_p_where_a_reward_for_hits_reaches_the_mode():
    random, start = np.random.default_rng(0), np.log([0.1, 0.1, 0.3, 0.5])
    assert trained(by_kl, start, random) == pytest.approx([*P, 0], abs=0.02)
    assert trained(by_hits, start, random)[0] > 0.95


def test_an_unread_reply_gets_the_least_that_an_answer_can_and_stays_out_of_q():
    logged = {}
    reward = make(lambda row: {"mint": 1}, group_size=3)
    replies = ["mint", RAMBLING, "", *["peach"] * 3, *[RAMBLING] * 3]
    earned = rewards(reward, replies, log_metric=logged.__setitem__)
    assert earned == pytest.approx([0, *[-math.log(9901)] * 8])
    assert logged == {"kl_reward/unread": 5 / 9}


def test_groups_of_one_prompt_are_scored_apart_each_on_its_own_row():
    rows = []

    def actor(row):
        rows.append(row)
        return row["shares"]

    shares = [{"mint": 1, "peach": None}] * 2 + [{"Mint": 1, "peach": 3, None: 9}] * 2
    earned = rewards(
        make(actor), ["mint", "mint", "mint", "peach"], shares=shares, trainer_state=object()
    )
    assert earned == pytest.approx(
        [0, 0, log_ratio(0.25, share(1, 2)), log_ratio(0.75, share(1, 2))]
    )
    assert rows == [{"prompt": "Which?", "shares": its} for its in shares[::2]]


def test_p_is_asked_for_again_as_the_model_changes():
    now = {"mint": 1}
    reward = make(lambda row: now)
    assert rewards(reward, ["mint", "mint"]) == [0, 0]
    now["peach"] = 1
    assert rewards(reward, ["mint", "mint"]) == pytest.approx([log_ratio(0.5, 1)] * 2)


def test_chat_messages_are_read_as_strings_are():
    chats = [
        [{"role": "assistant", "content": "Answer: mint"}],
        [{"role": "tool", "content": "mint"}, {"role": "assistant", "content": "Answer: peach"}],
        [{"role": "assistant", "tool_calls": []}],
        [{"role": "tool", "content": "mint"}],
    ]
    reward = make(group_size=4)
    earned = reward(prompts=[[{"role": "user", "content": "Which?"}]] * 4, completions=chats)
    assert earned == rewards(reward, ["mint", "peach", "", ""])


DRAFT = "<|channel|>analysis<|message|>Maybe.\nAnswer: peach\n"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>mint<|return|>"


def harmony_tokenizer():
    tokenizer = byte_tokenizer()
    marks = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>", "[THINK]", "[/THINK]"]
    tokenizer.add_special_tokens({"eos_token": "<|return|>", "pad_token": "<|endoftext|>"})
    tokenizer.add_tokens(marks, special_tokens=True)
    return tokenizer


def as_trl_gives(tokenizer, replies):
    ids = [tokenizer.encode(reply, add_special_tokens=False) for reply in replies]
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    return {"completions": texts, "completion_ids": ids}


@pytest.mark.parametrize(
    "replies",
    [
        [DRAFT + FINAL, DRAFT],
        ["[THINK]Answer: peach\n[/THINK]mint<|return|>", "[THINK]So.\nAnswer: peach\n"],
    ],
    ids=["gpt-oss", "mistral"],
)
def test_a_draft_between_special_tokens_is_not_the_answer(replies):
    tokenizer = harmony_tokenizer()
    earned = rewards(make(tokenizer=tokenizer), **as_trl_gives(tokenizer, replies))
    assert earned == rewards(make(), ["mint", RAMBLING])


@pytest.mark.slow
def test_under_trl_the_trainers_tokenizer_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    tokenizer, rows = harmony_tokenizer(), [{"prompt": "Which?"}] * 2
    config = GRPOConfig(
        str(tmp_path), num_generations=2, use_cpu=True, bf16=False, report_to="none"
    )
    model = str(save_tiny(tmp_path / "model"))
    trainer = GRPOTrainer(
        model, make(), config, Dataset.from_list(rows), processing_class=tokenizer
    )
    batch = as_trl_gives(tokenizer, [DRAFT + FINAL, DRAFT])
    earned = trainer._calculate_rewards(rows, ["Which?"] * 2, *batch.values())
    assert earned.flatten().tolist() == pytest.approx(rewards(make(), ["mint", RAMBLING]))


def test_a_reply_that_trl_has_parsed_is_read_as_parsed():
    tokenizer = harmony_tokenizer()
    # The chat template opened the reasoning, so the second reply's tokens have no mark of it.
    batch = as_trl_gives(tokenizer, ["So.[/THINK]mint", "Answer: peach\n"])
    batch["completions"] = [[{"role": "assistant", "content": text}] for text in ("mint", "")]
    assert rewards(make(tokenizer=tokenizer), **batch) == rewards(make(), ["mint", RAMBLING])


def test_reasoning_that_the_prompt_opened_is_not_the_answer():
    earned = make()(["Which?<think>\n"] * 2, ["Answer: peach\n</think>mint", "Answer: peach\n"])
    assert earned == rewards(make(), ["mint", RAMBLING])


def test_gpt_oss_without_its_tokenizer_is_refused():
    with pytest.raises(mindread.InputError, match="Give `kl_reward` the `tokenizer`"):
        rewards(make(), **as_trl_gives(harmony_tokenizer(), [DRAFT + FINAL] * 2))


def test_a_cut_off_answer_counts_only_if_its_line_had_ended():
    reward = make(group_size=3, prefill="Answer:", end_tokens=[2])
    earned = rewards(reward, [" mint", " mint\nAs", " mint"], completion_ids=[[7, 2], [7, 8], [7]])
    assert earned == pytest.approx([log_ratio(0.6, 1), log_ratio(0.6, 1), log_ratio(0, 1)])


@pytest.mark.parametrize(
    ("keys", "label", "reply"),
    [
        ({"answer": "number"}, 7.0, "Answer: 7"),
        ({"answer": "cell"}, "3,5", "Answer: (3, 5)"),
        ({"answer": "text", "aliases": {"mint": ["peppermint"]}}, "Peppermint", "Answer: mint"),
    ],
)
def test_the_actors_labels_are_spelt_as_replies_are(keys, label, reply):
    reward = mindread.kl_reward(lambda row: {label: 1}, group_size=2, **keys)
    assert rewards(reward, [reply] * 2) == [0, 0]


def test_smoothing_widens_with_the_labels_as_the_score_does():
    actor = dict.fromkeys(range(199), 1)
    reward = mindread.kl_reward(lambda row: actor, group_size=2, answer="number", smoothing=0.1)
    floor = 0.1 / 200
    assert rewards(reward, ["500"] * 2) == pytest.approx([math.log(floor / (0.9 + floor))] * 2)


def test_it_has_a_name_and_can_be_sent_to_another_process():
    sent = pickle.loads(pickle.dumps(make()))
    assert sent.__name__ == "kl_reward"
    assert rewards(sent, REPLIES) == rewards(make(), REPLIES)


@pytest.mark.slow
def test_it_needs_no_training_library():
    code = (
        "import sys, mindread\n"
        "mindread.kl_reward(lambda row: {1: 1}, group_size=2, answer='number')('aa', ['1', '2'])\n"
        "print({'torch', 'transformers', 'trl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"actor": "shares"}, "give a function"),
        ({"group_size": 1}, "num_generations"),
        ({"group_size": 2.5}, "num_generations"),
        ({"prefill": None}, "prefill"),
        ({"end_tokens": 2}, "list of ids"),
        ({"end_tokens": [None]}, "list of ids"),
        ({"tokenizer": "openai/gpt-oss-20b"}, "tokenizer itself"),
        ({"smoothing": 0}, "above 0"),
        ({"options": ["mint"]}, "two or more options"),
        ({"optoins": OPTIONS}, "optoins"),
    ],
)
def test_bad_settings_are_refused_at_once(keys, message):
    with pytest.raises(mindread.InputError, match=message):
        make(**keys)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["mint"], "give a dict"),
        ({"mint": -0.5}, "0 or more"),
        ({"mint": math.nan}, "0 or more"),
        ({"mint": "half"}, "plain number"),
        ({"lemon": 1}, "'lemon', which cannot be read"),
        ({"mint": 0, None: 5}, "no answer for the prompt 'Which"),
    ],
)
def test_a_bad_distribution_is_refused(given, message):
    with pytest.raises(mindread.InputError, match=message):
        rewards(make(lambda row: given), ["mint", "peach"])


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"prompts": ["a"], "completions": ["mint"]}, "split over processes"),
        ({"prompts": ["a", "b"]}, "num_generations"),
        ({"prompts": ["a"]}, "prompts: give one for each"),
        ({"shares": [1]}, "shares: give one value for each"),
        ({"completions": ["mint", 3]}, "give a string, or messages"),
        ({"completion_ids": None}, "leave out `end_tokens`"),
    ],
)
def test_a_bad_batch_is_refused(batch, message):
    good = {"prompts": ["a", "a"], "completions": ["mint"] * 2, "completion_ids": [[2], [2]]}
    with pytest.raises(mindread.InputError, match=message):
        make(end_tokens=[2])(**good | batch)


def test_the_example_trains_for_two_steps_and_sweeps_the_checkpoint(small_model, tmp_path):
    options = ["--out", tmp_path, "--steps", "2", "--group-size", "3", "--samples", "1"]
    done = subprocess.run(
        [sys.executable, EXAMPLE, *options],
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Unusable in training: \d of 6 replies", done.stdout)
    assert "entropy_actor" in done.stdout

    results = mindread.load(tmp_path / "results")
    (effect,) = results.table("effects").filter(method="exact", measure="kl").to_dicts()
    assert (effect["first"], effect["second"]) == ("after", "before")
    assert effect["scope"] == "prompts like these"
    assert effect["low"] < effect["difference"] < effect["high"]
    assert f"{effect['high']:.3f}" in done.stdout
    # Exact scores differ only if the weights moved, and the sweep loaded them.
    exact = results.table("by_prompt").filter(method="exact")
    scores = exact.pivot("model", index=["scenario", "wording"], values="kl")
    assert (scores["after"] - scores["before"]).abs().max() > 1e-4
