"""The samples of an inspect_ai log as rows, through that package's own reader."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.study.row_files import Row

SUFFIXES = (".eval", ".json")
_STATUSES = {
    "stop": "ok",
    "max_tokens": "truncated",
    "model_length": "truncated",
    "content_filter": "blocked",
}


def log_rows(path: Path) -> Iterator[Row]:
    """Raises ValueError. The task's and each sample's metadata are columns too."""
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
            for reply in _replies(sample):
                yield Row.of(place, whole | sample.metadata | asked | reply)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is damaged ({error!r:.200}). Copy it again") from None


def _prompt(sample: Any) -> str:
    """As it was sent, after any solver's template."""
    asked = [message.text for message in sample.messages if message.role == "user"]
    return str(asked[0]) if asked else ""


def _replies(sample: Any) -> Iterator[dict[str, str]]:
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
        # Providers that give no reason, and inspect's own mock, leave it `unknown`.
        status = _STATUSES.get(choice.stop_reason, "ok")
        yield {"text": choice.message.text, "reasoning": "\n".join(thoughts), "status": status}
