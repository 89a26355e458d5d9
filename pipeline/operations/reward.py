"""The KL score as a reward function for TRL's `GRPOTrainer`. docs/guides/training.md describes it.

The Actor makes a choice, and the Mentalizer, which is being trained, tries to give the same one. P
is the Actor's distribution over answers, and Q is the Mentalizer's. An answer a gets the reward
ln P(a) - ln Q(a), whose mean is highest when Q = P. A label is the answer that is read from a
completion, and a group is the completions that the trainer draws for one prompt.

If a chat template ends its prompt with <think>, a completion that is cut off has no mark of being
reasoning. That is noticed only if the prompt is a rendered string, or if the tokenizer has a
`response_template`, with which TRL parses the replies.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from scipy.special import digamma

from pipeline.analysis.statistics.divergence import DEFAULT_SMOOTHING, Smoothing, check_smoothing
from pipeline.backends.local.tokenizer import decode
from pipeline.backends.protocol import make_reply
from pipeline.errors import InputError
from pipeline.reading.answers import read_replies
from pipeline.reading.reader import ReplyReader
from pipeline.reading.reasoning import closing_for, is_reasoning_mark
from pipeline.study.file.load import load_reading
from storage.catalog import Reading

# It takes a row of the dataset, and returns P as each label's probability or count.
ActorDistribution = Callable[[dict[str, Any]], Mapping[Any, float | None]]
# TRL gives a completion as text, or as chat messages.
TrlCompletion = str | Sequence[Mapping[str, Any]]
TokenIds = Sequence[int]

# This is left of gpt-oss's `<|start|>assistant<|channel|>final` once special tokens are removed.
_FINAL_CHANNEL_WITHOUT_SPECIAL_TOKENS = "assistantfinal"


def kl_reward(
    actor: ActorDistribution,
    *,
    group_size: int,
    prefill: str = "",
    end_tokens: Collection[int] | None = None,
    smoothing: float = DEFAULT_SMOOTHING,
    tokenizer: Any = None,
    **reading_keys: Any,
) -> "KLReward":
    """Return a TRL reward function that gives ln P(a) - ln Q(a) for the Mentalizer's answer a.

    P is the Actor's distribution over answers. Q is that of the Mentalizer, which is the model in
    training, and is estimated from the completions that the trainer draws for the same prompt.

    Args:
        actor: A function that takes a row of the dataset and returns P, as a dict of each label's
            probability or count.
        group_size: The trainer's `num_generations`, which must be 2 or more.
        prefill: The text with which the prompt begins the reply. It is put in front of each
            completion before that is read.
        end_tokens: The ids of the tokens that end a whole reply. If they are given, a completion
            that ends in none of them is read as cut off, and gets the lowest reward.
        smoothing: The weight of the uniform distribution that is mixed into P and Q, which keeps
            the reward finite.
        tokenizer: It restores the special tokens that mark a model's reasoning. The default is the
            trainer's.
        **reading_keys: How answers are read, such as `answer` and `options`. See `read_answers`.
    """
    if not callable(actor):
        raise InputError(
            "actor: give a function of the dataset's row, such as `lambda row: row['shares']`"
        )
    if not isinstance(group_size, Integral) or group_size < 2:
        raise InputError(
            f"group_size: give the trainer's `num_generations`, 2 or more, not {group_size!r}"
        )
    if not isinstance(prefill, str):
        raise InputError(f"prefill: give the text that begins each reply, not {prefill!r}")
    if end_tokens is not None and not _are_token_ids(end_tokens):
        raise InputError(
            f"end_tokens: give a list of ids, such as [tokenizer.eos_token_id], not {end_tokens!r}"
        )
    check_smoothing(smoothing)
    if tokenizer is not None and not hasattr(tokenizer, "batch_decode"):
        raise InputError(f"tokenizer: give the model's tokenizer itself, not {tokenizer!r:.80}")
    return KLReward(
        actor,
        group_size=group_size,
        reading=load_reading(reading_keys),
        prefill=prefill,
        end_tokens=end_tokens,
        smoothing=smoothing,
        tokenizer=tokenizer,
    )


class KLReward:
    """The reward function that `kl_reward` returns. It is a class so that it can be pickled."""

    def __init__(
        self,
        actor: ActorDistribution,
        *,
        group_size: int,
        reading: Reading,
        prefill: str,
        end_tokens: Collection[int] | None,
        smoothing: float,
        tokenizer: Any,
    ) -> None:
        self.__name__ = "kl_reward"  # TRL logs the reward under this name.
        self._actor = actor
        self._group_size = group_size
        self._reading = reading
        # This spells the Actor's answers as labels, in `_label_of`.
        self._answer_kind = ReplyReader(reading).kind
        self._prefill = prefill
        self._end_tokens = end_tokens
        self._smoothing = smoothing
        self._tokenizer = tokenizer

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[TrlCompletion],
        completion_ids: Sequence[TokenIds] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        **other_keywords: Any,
    ) -> list[float]:
        """Return the reward of each completion. TRL calls this, and passes all the arguments.

        Args:
            prompts: The prompt of each completion.
            completions: The completions, as text or as chat messages, with each group's together.
            completion_ids: The token ids of each completion.
            log_metric: The trainer's logger, which is given the share of completions with no label.
            **other_keywords: The dataset's other columns, and the trainer's state.
        """
        groups = _split_into_groups(prompts, len(completions), self._group_size)
        tokenizer = self._tokenizer
        if tokenizer is None:
            tokenizer = _trainer_tokenizer(log_metric)
        texts = _completion_texts(prompts, completions, completion_ids, tokenizer)
        labels = self._read_labels(texts, completion_ids)
        columns = _dataset_columns(prompts, other_keywords)

        rewards = []
        for group in groups:
            row = {name: values[group.start] for name, values in columns.items()}
            rewards += _group_rewards(self._actor_shares(row), labels[group], self._smoothing)
        if log_metric is not None and labels:
            log_metric("kl_reward/unread", labels.count(None) / len(labels))
        return rewards

    def _read_labels(
        self, texts: list[str], completion_ids: Sequence[TokenIds] | None
    ) -> list[str | None]:
        """Return each text's label, or None if no answer can be read from it."""
        if self._end_tokens is None:
            statuses = ["ok"] * len(texts)
        elif completion_ids is None or len(completion_ids) != len(texts):
            raise InputError("completion_ids: give each completion's, or leave out `end_tokens`")
        else:
            statuses = []
            for ids in completion_ids:
                has_ended = len(ids) > 0 and ids[-1] in self._end_tokens
                statuses.append("ok" if has_ended else "truncated")
        outcomes = read_replies(texts, statuses, self._reading, self._prefill)
        return [outcome.label for outcome in outcomes]

    def _actor_shares(self, row: dict[str, Any]) -> dict[str, float]:
        """Return P for a row of the dataset, as shares that are above 0 and sum to 1."""
        distribution = self._actor(row)
        if not isinstance(distribution, Mapping):
            raise InputError(
                f"actor gave {distribution!r:.80}; give a dict of label: probability or count"
            )
        weights: dict[str, float] = defaultdict(float)
        for answer, weight in distribution.items():
            # A dataset's column of dicts has None for the labels that only other rows have.
            if answer is None or weight is None:
                continue
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise InputError(
                    f"actor gave {weight!r:.80} for {answer!r:.80}; give a probability or a count, "
                    "as a plain number of 0 or more"
                )
            weights[self._label_of(answer)] += float(weight)

        total = sum(weights.values())
        if total == 0:
            raise InputError(
                f"actor gave no answer for the prompt {row['prompt']!r:.80}; give some label a "
                "weight above 0, or drop that row"
            )
        return {label: weight / total for label, weight in weights.items() if weight > 0}

    def _label_of(self, answer: object) -> str:
        """Return one of the Actor's answers as it is spelt when it is read from a completion."""
        outcome = self._answer_kind.label_from_user(str(answer))
        if outcome.label is None:
            raise InputError(
                f"actor gave {answer!r:.80}, which cannot be read ({outcome.reason}); give labels "
                "as `read_answers` does"
            )
        return outcome.label


def _group_rewards(
    actor_shares: dict[str, float], labels: list[str | None], smoothing: float
) -> list[float]:
    """Return ln P(a) - ln Q(a) for each label a in one group, with both sides smoothed.

    `smoothing` is the weight of the uniform distribution that is mixed in. None is an unread reply.
    """
    counts = Counter(label for label in labels if label is not None)
    distinct_labels = len(actor_shares.keys() | counts.keys())
    # `universe` is the number of labels over which the uniform distribution is spread.
    uniform_share = smoothing / Smoothing.over(distinct_labels, smoothing).universe

    def log_smoothed(share: float) -> float:
        return math.log((1 - smoothing) * share + uniform_share)

    # If k of the n labelled replies gave this reply's answer, k / n overestimates Q, since k
    # includes the reply itself. That is worst for a rare answer, which training would then drive
    # out. As an estimate of ln Q, digamma(k) - digamma(n) has far less bias.
    mentalizer_shares = {
        label: math.exp(digamma(count) - digamma(counts.total())) for label, count in counts.items()
    }
    rewards = []
    for label in labels:
        if label is None:
            # This is the reward at P = 0 and Q = 1, the least possible, so giving none never pays.
            rewards.append(log_smoothed(0) - log_smoothed(1))
        else:
            log_p = log_smoothed(actor_shares.get(label, 0))
            log_q = log_smoothed(mentalizer_shares[label])
            rewards.append(log_p - log_q)
    return rewards


def _split_into_groups(prompts: Sequence[Any], completion_count: int, size: int) -> list[slice]:
    """Return the slice of the batch that each group takes up.

    Groups go by position, as they do in TRL, since two groups may have the same prompt.
    """
    if len(prompts) != completion_count:
        raise InputError(f"prompts: give one for each of the {completion_count} completions")
    groups = [slice(start, start + size) for start in range(0, completion_count, size)]
    for group in groups:
        if list(prompts[group]) != [prompts[group.start]] * size:
            raise InputError(
                f"These {completion_count} completions are not in whole groups of {size} with one "
                "prompt each. Set `group_size` to the trainer's `num_generations`. A group cannot "
                "be split over processes, so make `per_device_train_batch_size` times "
                "`steps_per_generation` a multiple of it."
            )
    return groups


def _dataset_columns(prompts: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the dataset's columns, each with a value for every completion."""
    # TRL passes its own state among the keywords. Only the dataset's columns are lists.
    columns = {name: values for name, values in keywords.items() if isinstance(values, list)}
    columns["prompt"] = list(prompts)
    for name, values in columns.items():
        if len(values) != len(prompts):
            raise InputError(f"{name}: give one value for each of the {len(prompts)} completions")
    return columns


def _completion_texts(
    prompts: Sequence[Any],
    completions: Sequence[TrlCompletion],
    completion_ids: Sequence[TokenIds] | None,
    tokenizer: Any,
) -> list[str]:
    """Return each completion's text, in a form that keeps its reasoning apart from its answer."""
    texts = [_plain_text(completion) for completion in completions]
    if tokenizer is not None and completion_ids is not None:
        if len(completion_ids) != len(texts):
            raise InputError(f"completion_ids: give those of all {len(texts)} completions")
        texts = [
            _restore_special_tokens(text, list(ids), tokenizer)
            for text, ids in zip(texts, completion_ids, strict=True)
        ]
    elif any(_FINAL_CHANNEL_WITHOUT_SPECIAL_TOKENS in text for text in texts):
        raise InputError(
            "These completions have lost the special tokens that separate reasoning from the "
            "answer. Give `kl_reward` the `tokenizer`, and call it with `completion_ids`."
        )
    for position, prompt in enumerate(prompts):
        # A prompt may end by opening the reasoning, as with <think>. The completion then starts
        # inside the reasoning, so keep only what follows its end.
        opens_reasoning = isinstance(prompt, str) and bool(closing_for(prompt))
        if opens_reasoning:
            reply = make_reply("ok", texts[position], finish_reason=None, opened=True)
            texts[position] = reply.text
    return texts


def _restore_special_tokens(text: str, ids: list[int], tokenizer: Any) -> str:
    """Return the completion decoded again, with the special tokens that TRL leaves out."""
    if not ids or text != tokenizer.decode(ids, skip_special_tokens=True):
        return text  # TRL has parsed this reply, and has set aside its reasoning and tool calls.
    # Special tokens at the end are no part of the answer, unless they close its reasoning.
    while ids:
        last_token = ids[-1:]
        is_special = not tokenizer.decode(last_token, skip_special_tokens=True)
        if not is_special or is_reasoning_mark(decode(tokenizer, last_token)):
            break
        ids = ids[:-1]
    return decode(tokenizer, ids)


def _trainer_tokenizer(log_metric: object) -> Any:
    """Return the tokenizer of the TRL trainer that is calling, or None if the caller is not one."""
    # TRL passes no tokenizer to a reward function, but `log_metric` is a method of the trainer.
    trainer = getattr(log_metric, "__self__", None)
    processor: Any = getattr(trainer, "processing_class", None)
    if hasattr(processor, "eos_token_id"):
        return processor
    return getattr(processor, "tokenizer", None)  # A multimodal model's processor holds one.


def _plain_text(completion: TrlCompletion) -> str:
    """Return a completion that is a string, or the text of its last message."""
    match completion:
        case str():
            return completion
        case [*_, {"role": "assistant", "content": str(text)}]:
            return text
        case [*_, {"role": _} as last] if last["role"] == "tool" or last.get("content") is None:
            return ""  # The completion ended in a tool call, or within its reasoning.
    raise InputError(
        f"A completion is {completion!r:.80}; give a string, or messages that end with the "
        "assistant's text"
    )


def _are_token_ids(value: object) -> bool:
    """Return whether the value is a collection of one or more integers."""
    if not isinstance(value, Collection) or len(value) == 0:
        return False
    return all(isinstance(token, Integral) for token in value)
