"""Reads the samples of an inspect_ai log as rows to import, through that package's own reader.

inspect_ai is an optional extra, so it is imported only when a log is read. Here a sample is
inspect_ai's: one input in one epoch, which may have several replies. Each reply gets a status from
its stop reason, and only a reply whose status is `ok` is later read for an answer.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.backends.token_cap import reached_token_cap
from pipeline.study.file.rows import FileRow
from pipeline.text import counted

if TYPE_CHECKING:
    from inspect_ai.log import EvalLog, EvalSample
    from inspect_ai.model import ChatMessageAssistant, ModelOutput

SUFFIXES = (".eval", ".json")
_STATUS_BY_STOP_REASON = {
    "stop": "ok",
    "max_tokens": "truncated",
    "model_length": "truncated",
    "content_filter": "blocked",
}
# These say neither that a reply is whole nor that it was cut short.
_UNCLEAR_STOP_REASONS = ("unknown", "tool_calls")


def read_log_rows(path: Path, normal_ends: Collection[str], notes: list[str]) -> Iterator[FileRow]:
    """Yield a row for each reply, and then append to `notes`. Raise ValueError for a bad log.

    The task's and each sample's metadata are columns too. `normal_ends` is the option
    --normal-ends: those of the unclear stop reasons that the user says end a whole reply.
    """
    for reason in normal_ends:
        if reason not in _UNCLEAR_STOP_REASONS:
            allowed = " or ".join(_UNCLEAR_STOP_REASONS)
            raise ValueError(f"--normal-ends: `{reason:.80}` must be {allowed}")
    log = _read_header(path)
    log_columns = {"model": log.eval.model, "scenario": log.eval.task, **(log.eval.metadata or {})}
    token_cap = log.plan.config.max_tokens or log.eval.model_generate_config.max_tokens
    classifier = _StatusClassifier(normal_ends, token_cap)

    try:
        for sample in _read_samples(path):
            place = f"{path}, sample {sample.id}, epoch {sample.epoch}"
            sample_columns = {"id": sample.id, "epoch": sample.epoch, "input": _prompt_of(sample)}
            for reply_columns in _replies_of(sample, classifier):
                yield FileRow.of(
                    place, log_columns | sample.metadata | sample_columns | reply_columns
                )
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is damaged ({error!r:.200}). Copy it again") from None

    if classifier.unclear_counts and not classifier.has_seen_whole_reply:
        reasons = ",".join(classifier.unclear_counts)
        raise ValueError(
            f"{path} does not say that any reply is whole: the stop reason is `{reasons}`. If "
            f"that is how this model's whole replies end, give --normal-ends {reasons}"
        )
    notes.extend(classifier.notes())


def _read_header(path: Path) -> "EvalLog":
    """Return the log without its samples. Raise ValueError unless its evaluation finished."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise ValueError(
            f"{path} is taken for an inspect_ai log, and reading one needs mindread's `inspect` "
            'extra: pip install ".[inspect]". A file of rows is .csv, .jsonl or .parquet'
        ) from None
    try:
        log = read_eval_log(path, header_only=True)
    except Exception as error:  # It raises whatever its parsers do.
        raise ValueError(
            f"{path} is not an inspect_ai log ({type(error).__name__}). Give a row for each reply, "
            "in .csv, .jsonl or .parquet"
        ) from None
    if log.status != "success" or log.invalidated:
        raise ValueError(
            f"{path} is of an evaluation that did not finish, so it may lack the slow replies. "
            "Finish it with `inspect eval-retry`"
        )
    return log


def _read_samples(path: Path) -> Iterable["EvalSample"]:
    """Return the samples: one at a time from a .eval log, and all at once from a .json log."""
    from inspect_ai.log import read_eval_log, read_eval_log_samples

    if path.suffix.lower() == ".json":
        # A JSON log has no index, so asking for one sample at a time would parse it each time.
        return read_eval_log(path, resolve_attachments=True).samples or []
    return read_eval_log_samples(path, resolve_attachments=True, exclude_fields={"events", "store"})


class _StatusClassifier:
    """Gives each reply its status, and counts those that cannot be taken as the model's answer."""

    def __init__(self, normal_ends: Collection[str], token_cap: int | None) -> None:
        self._status_by_stop_reason = _STATUS_BY_STOP_REASON | dict.fromkeys(normal_ends, "ok")
        self._token_cap = token_cap
        self._failure_counts: Counter[str] = Counter()  # By cause.
        self.unclear_counts: Counter[str] = Counter()  # By stop reason.
        self.has_seen_whole_reply = False

    def classify(self, sample: "EvalSample", stop_reason: str) -> str:
        """Return `ok`, `truncated`, `blocked` or `failed` for one of the sample's replies.

        It also counts each failure by its cause, for `notes`, and sets `has_seen_whole_reply`.
        `read_log_rows` refuses a log that has unclear stop reasons and no whole reply.
        """
        if sample.limit:
            # The output is then the last one before the limit, which may not be the final answer.
            self._failure_counts[f"the sample hit its {sample.limit.type} limit"] += 1
            return "failed"
        fallback = sample.output.fallback
        if fallback:
            self._failure_counts[f"the fallback model {fallback.fallback_model} answered"] += 1
            return "failed"
        status = self._status_by_stop_reason.get(stop_reason)
        if status is None:
            self.unclear_counts[stop_reason] += 1
            return "failed"
        if status == "ok":
            if self._reached_cap(sample.output):
                return "truncated"
            self.has_seen_whole_reply = True
        return status

    def notes(self) -> list[str]:
        """Return a sentence for each cause of replies that were counted as failed."""
        counts_by_cause = dict(self._failure_counts)
        for reason, count in self.unclear_counts.items():
            cause = f"the stop reason is `{reason}`, which --normal-ends would accept"
            counts_by_cause[cause] = count
        return [
            f"No label is given to {counted(count, 'attempt')}, because {cause}."
            for cause, count in counts_by_cause.items()
        ]

    def _reached_cap(self, output: "ModelOutput") -> bool:
        """Return whether the token counts show a reply cut off, whatever its stop reason says."""
        if not self._token_cap or output.usage is None:
            return False
        return reached_token_cap(
            self._token_cap,
            replies=len(output.choices),
            output_tokens=output.usage.output_tokens,
            reasoning_tokens=output.usage.reasoning_tokens,
        )


def _prompt_of(sample: "EvalSample") -> str:
    """Return the first user message as it was sent, which is after any solver's template."""
    for message in sample.messages:
        if message.role == "user":
            return str(message.text)
    return ""


def _replies_of(sample: "EvalSample", classifier: _StatusClassifier) -> Iterator[dict[str, str]]:
    """Yield the `text`, `reasoning` and `status` of each of the sample's replies."""
    if sample.error or sample.output.error or not sample.output.choices:
        # A failed sample still gets a row. Failure may depend on the answer, so leaving it out
        # would hide a bias in the answers that remain.
        yield {"text": "", "reasoning": "", "status": "failed"}
        return
    for choice in sample.output.choices:
        yield {
            "text": choice.message.text,
            "reasoning": _reasoning_of(choice.message),
            "status": classifier.classify(sample, choice.stop_reason),
        }


def _reasoning_of(message: "ChatMessageAssistant") -> str:
    """Return the message's reasoning, with a summary in place of any part that is redacted."""
    if isinstance(message.content, str):
        return ""
    texts = []
    for part in message.content:
        if part.type != "reasoning":
            continue
        if part.redacted:
            texts.append(part.summary or "")
        else:
            texts.append(part.reasoning)
    return "\n".join(texts)
