"""The score as a reward, in the form that TRL's trainers take. docs/training.md describes it."""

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
from pipeline.reading.reader import Reader
from pipeline.reading.reasoning import closing_for, is_reasoning_mark
from pipeline.study.load import load_reading
from storage.schema import Reading

Actor = Callable[[dict[str, Any]], Mapping[Any, float | None]]
Completion = str | Sequence[Mapping[str, Any]]

_FINAL_CHANNEL_WITHOUT_MARKS = "assistantfinal"  # gpt-oss's `<|start|>assistant<|channel|>final`


def kl_reward(
    actor: Actor,
    *,
    group_size: int,
    prefill: str = "",
    end_tokens: Collection[int] | None = None,
    smoothing: float = DEFAULT_SMOOTHING,
    tokenizer: Any = None,
    **reading_keys: Any,
) -> "KLReward":
    """A TRL reward function that gives ln P(a) - ln Q(a) for the Mentalizer's answer a.

    `actor` takes a row of the dataset and gives P, as each label's probability or count. Q is
    estimated from the answer's group, and `group_size` is the trainer's `num_generations`. Answers
    are read as by `read_answers`, with `prefill` in front. If `end_tokens` is given, a completion
    that ends in none of them is read as cut off. `tokenizer` restores the special tokens that mark
    a model's reasoning. By default it is the trainer's.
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
    if end_tokens is not None and not _are_tokens(end_tokens):
        raise InputError(
            f"end_tokens: give a list of ids, such as [tokenizer.eos_token_id], not {end_tokens!r}"
        )
    check_smoothing(smoothing)
    if tokenizer is not None and not hasattr(tokenizer, "batch_decode"):
        raise InputError(f"tokenizer: give the model's tokenizer itself, not {tokenizer!r:.80}")
    return KLReward(
        actor,
        group_size,
        load_reading(reading_keys),
        prefill=prefill,
        end_tokens=end_tokens,
        smoothing=smoothing,
        tokenizer=tokenizer,
    )


class KLReward:
    def __init__(
        self,
        actor: Actor,
        group_size: int,
        reading: Reading,
        *,
        prefill: str,
        end_tokens: Collection[int] | None,
        smoothing: float,
        tokenizer: Any,
    ) -> None:
        self.__name__ = "kl_reward"  # TRL logs it under this
        self._actor = actor
        self._group_size = group_size
        self._reading = reading
        self._kind = Reader(reading).kind
        self._prefill = prefill
        self._end_tokens = end_tokens
        self._smoothing = smoothing
        self._tokenizer = tokenizer

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Completion],
        completion_ids: Sequence[Sequence[int]] | None = None,
        log_metric: Callable[[str, float], None] | None = None,
        **others: Any,
    ) -> list[float]:
        groups = self._groups(prompts, len(completions))
        tokenizer = self._tokenizer
        if tokenizer is None:
            tokenizer = _trainers_tokenizer(log_metric)
        texts = self._texts(prompts, completions, completion_ids, tokenizer)
        labels = self._labels(texts, completion_ids)
        # TRL passes its own state among the dataset's columns, which alone are lists.
        columns = {name: values for name, values in others.items() if isinstance(values, list)}
        columns["prompt"] = list(prompts)
        for name, values in columns.items():
            if len(values) != len(completions):
                raise InputError(
                    f"{name}: give one value for each of the {len(labels)} completions"
                )
        rewards = []
        for group in groups:
            row = {name: values[group.start] for name, values in columns.items()}
            rewards += _log_ratios(self._actor_shares(row), labels[group], self._smoothing)
        if log_metric is not None and labels:
            log_metric("kl_reward/unread", labels.count(None) / len(labels))
        return rewards

    def _groups(self, prompts: Sequence[Any], count: int) -> list[slice]:
        """By position, as TRL takes them, since two groups may have the same prompt."""
        size = self._group_size
        if len(prompts) != count:
            raise InputError(f"prompts: give one for each of the {count} completions")
        groups = [slice(start, start + size) for start in range(0, count, size)]
        if any(list(prompts[group]) != [prompts[group.start]] * size for group in groups):
            raise InputError(
                f"These {count} completions are not in whole groups of {size} with one prompt each. "
                "Set `group_size` to the trainer's `num_generations`. A group cannot be split over "
                "processes, so make `per_device_train_batch_size` times `steps_per_generation` a "
                "multiple of it."
            )
        return groups

    def _texts(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Completion],
        tokens: Sequence[Sequence[int]] | None,
        tokenizer: Any,
    ) -> list[str]:
        """Return each completion's text, with the special tokens that TRL leaves out."""
        texts = [_text_of(completion) for completion in completions]
        if tokenizer is not None and tokens is not None:
            if len(tokens) != len(texts):
                raise InputError(f"completion_ids: give those of all {len(texts)} completions")
            texts = [
                self._with_special_tokens(text, list(ids), tokenizer)
                for text, ids in zip(texts, tokens, strict=True)
            ]
        elif any(_FINAL_CHANNEL_WITHOUT_MARKS in text for text in texts):
            raise InputError(
                "These completions have lost the special tokens that separate reasoning from the "
                "answer. Give `kl_reward` the `tokenizer`, and call it with `completion_ids`."
            )
        for number, prompt in enumerate(prompts):
            if isinstance(prompt, str) and closing_for(prompt):  # it opens a block of reasoning
                texts[number] = make_reply("ok", texts[number], None, opened=True).text
        return texts

    def _with_special_tokens(self, text: str, ids: list[int], tokenizer: Any) -> str:
        if not ids or text != tokenizer.decode(ids, skip_special_tokens=True):
            return text  # TRL has parsed this reply, and has set aside its reasoning and tool calls
        # Special tokens at the end are no part of the answer, unless they close its reasoning.
        while ids and not tokenizer.decode(ids[-1:], skip_special_tokens=True):
            if is_reasoning_mark(decode(tokenizer, ids[-1:])):
                break
            ids = ids[:-1]
        return decode(tokenizer, ids)

    def _labels(self, texts: list[str], tokens: Sequence[Sequence[int]] | None) -> list[str | None]:
        if self._end_tokens is None:
            statuses = ["ok"] * len(texts)
        elif tokens is None or len(tokens) != len(texts):
            raise InputError("completion_ids: give each completion's, or leave out `end_tokens`")
        else:
            ended = [len(ids) > 0 and ids[-1] in self._end_tokens for ids in tokens]
            statuses = ["ok" if has_ended else "truncated" for has_ended in ended]
        return [read.label for read in read_replies(texts, statuses, self._reading, self._prefill)]

    def _actor_shares(self, row: dict[str, Any]) -> dict[str, float]:
        given = self._actor(row)
        if not isinstance(given, Mapping):
            raise InputError(
                f"actor gave {given!r:.80}; give a dict of label: probability or count"
            )
        weights: dict[str, float] = defaultdict(float)
        for answer, weight in given.items():
            # A dataset's column of dicts has None for the labels that only other rows have.
            if answer is None or weight is None:
                continue
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise InputError(
                    f"actor gave {weight!r:.80} for {answer!r:.80}; give a probability or a count, "
                    "as a plain number of 0 or more"
                )
            label, reason, _ = self._kind.given(str(answer))
            if label is None:
                raise InputError(
                    f"actor gave {answer!r:.80}, which cannot be read ({reason}); give labels as "
                    "`read_answers` does"
                )
            weights[label] += float(weight)
        if (total := sum(weights.values())) == 0:
            raise InputError(
                f"actor gave no answer for the prompt {row['prompt']!r:.80}; give some label a "
                "weight above 0, or drop that row"
            )
        return {label: weight / total for label, weight in weights.items() if weight > 0}


def _log_ratios(actor: dict[str, float], labels: list[str | None], weight: float) -> list[float]:
    counts = Counter(label for label in labels if label is not None)
    floor = weight / Smoothing.over(len(actor.keys() | counts.keys()), weight).universe

    def log_ratio(p: float, q: float) -> float:
        return math.log((1 - weight) * p + floor) - math.log((1 - weight) * q + floor)

    # A reply counts itself, so its plain share is too high, and most so for a rare answer, which
    # training would then drive out. The log of this estimate has far less bias.
    q = {label: math.exp(digamma(n) - digamma(counts.total())) for label, n in counts.items()}
    # The least that any answer can get, so giving none never pays.
    unread = log_ratio(0, 1)
    return [
        unread if label is None else log_ratio(actor.get(label, 0), q[label]) for label in labels
    ]


def _trainers_tokenizer(log_metric: object) -> Any:
    """Return the tokenizer of the TRL trainer that is calling, or None if the caller is not one."""
    # TRL passes no tokenizer to a reward function, but `log_metric` is a method of the trainer.
    trainer = getattr(log_metric, "__self__", None)
    processor: Any = getattr(trainer, "processing_class", None)
    if hasattr(processor, "eos_token_id"):
        return processor
    return getattr(processor, "tokenizer", None)  # a multimodal model's processor holds one


def _text_of(completion: Completion) -> str:
    match completion:
        case str():
            return completion
        case [*_, {"role": "assistant", "content": str(text)}]:
            return text
        case [*_, {"role": _} as last] if last["role"] == "tool" or last.get("content") is None:
            return ""  # it ended in a tool call or in its reasoning
    raise InputError(
        f"A completion is {completion!r:.80}; give a string, or messages that end with the "
        "assistant's text"
    )


def _are_tokens(given: object) -> bool:
    if not isinstance(given, Collection) or len(given) == 0:
        return False
    return all(isinstance(token, Integral) for token in given)
