"""The samples of an inspect_ai log as rows, through that package's own reader."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pipeline.study.row_files import Row
from pipeline.text import counted

SUFFIXES = (".eval", ".json")
_STATUSES = {
    "stop": "ok",
    "max_tokens": "truncated",
    "model_length": "truncated",
    "content_filter": "blocked",
}
# These say neither that a reply is whole nor that it was cut short.
_UNCLEAR_ENDS = ("unknown", "tool_calls")


def log_rows(path: Path, normal_ends: Collection[str], notes: list[str]) -> Iterator[Row]:
    """Yield a row for each reply, and then add to `notes`. Raise ValueError for a bad log.

    The task's and each sample's metadata are columns too. `normal_ends` are the unclear stop
    reasons that the user takes for the end of a whole reply.
    """
    for reason in normal_ends:
        if reason not in _UNCLEAR_ENDS:
            raise ValueError(f"--normal-ends: `{reason:.80}` must be {' or '.join(_UNCLEAR_ENDS)}")
    try:
        from inspect_ai.log import read_eval_log, read_eval_log_samples
    except ImportError:
        raise ValueError(
            f"{path} is taken for an inspect_ai log, and reading one needs mindread's `inspect` "
            'extra: pip install ".[inspect]". A file of rows is .csv, .jsonl or .parquet'
        ) from None
    try:
        log = read_eval_log(path, header_only=True)
    except Exception as error:  # it raises whatever its parsers do
        raise ValueError(
            f"{path} is not an inspect_ai log ({type(error).__name__}). Give a row for each reply, "
            "in .csv, .jsonl or .parquet"
        ) from None
    if log.status != "success" or log.invalidated:
        raise ValueError(
            f"{path} is of an evaluation that did not finish, so it may lack the slow replies. "
            "Finish it with `inspect eval-retry`"
        )
    whole = {"model": log.eval.model, "scenario": log.eval.task, **(log.eval.metadata or {})}
    token_cap = log.plan.config.max_tokens or log.eval.model_generate_config.max_tokens
    endings = _Endings(normal_ends, token_cap)
    try:
        # A JSON log has no index, so asking for one sample at a time would parse it each time.
        samples = (
            read_eval_log(path, resolve_attachments=True).samples or []
            if path.suffix.lower() == ".json"
            else read_eval_log_samples(
                path, resolve_attachments=True, exclude_fields={"events", "store"}
            )
        )
        for sample in samples:
            place = f"{path}, sample {sample.id}, epoch {sample.epoch}"
            asked = {"id": sample.id, "epoch": sample.epoch, "input": _prompt(sample)}
            for reply in _replies(sample, endings):
                yield Row.of(place, whole | sample.metadata | asked | reply)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is damaged ({error!r:.200}). Copy it again") from None
    if endings.unclear and not endings.has_whole_reply:
        reasons = ",".join(endings.unclear)
        raise ValueError(
            f"{path} does not say that any reply is whole: the stop reason is `{reasons}`. If "
            f"that is how this model's whole replies end, give --normal-ends {reasons}"
        )
    notes += endings.notes()


class _Endings:
    """Gives each reply its status, and counts those that cannot be taken as the model's answer."""

    def __init__(self, normal_ends: Collection[str], token_cap: int | None) -> None:
        self._statuses = _STATUSES | dict.fromkeys(normal_ends, "ok")
        self._token_cap = token_cap
        self._failures: Counter[str] = Counter()
        self.unclear: Counter[str] = Counter()
        self.has_whole_reply = False

    def status_of(self, sample: Any, stop_reason: str) -> str:
        output = sample.output
        if sample.limit:
            # The output is then the last one before the limit, which may not be the final answer.
            self._failures[f"the sample hit its {sample.limit.type} limit"] += 1
            return "failed"
        if output.fallback:
            self._failures[f"the fallback model {output.fallback.fallback_model} answered"] += 1
            return "failed"
        status = self._statuses.get(stop_reason)
        if status is None:
            self.unclear[stop_reason] += 1
            return "failed"
        # Some servers report a normal stop at the cap. Usage is the sum over all the choices.
        tokens = output.usage.output_tokens if output.usage else None
        if status == "ok" and self._token_cap and tokens == self._token_cap * len(output.choices):
            return "truncated"
        self.has_whole_reply |= status == "ok"
        return status

    def notes(self) -> list[str]:
        causes = self._failures | Counter(
            {
                f"the stop reason is `{reason}`, which --normal-ends would accept": count
                for reason, count in self.unclear.items()
            }
        )
        return [
            f"No label is given to {counted(count, 'attempt')}, because {cause}."
            for cause, count in causes.items()
        ]


def _prompt(sample: Any) -> str:
    """As it was sent, after any solver's template."""
    asked = [message.text for message in sample.messages if message.role == "user"]
    return str(asked[0]) if asked else ""


def _replies(sample: Any, endings: _Endings) -> Iterator[dict[str, str]]:
    if sample.error or sample.output.error or not sample.output.choices:
        # It is kept, as a failure may have depended on the answer.
        yield {"text": "", "reasoning": "", "status": "failed"}
        return
    for choice in sample.output.choices:
        parts = [] if isinstance(choice.message.content, str) else choice.message.content
        thoughts = [
            (part.summary or "") if part.redacted else part.reasoning
            for part in parts
            if part.type == "reasoning"
        ]
        status = endings.status_of(sample, choice.stop_reason)
        yield {"text": choice.message.text, "reasoning": "\n".join(thoughts), "status": status}
