"""The answer reader, on a table of replies."""

import polars as pl

from pipeline.reading.answers import read_replies
from pipeline.reading.outcome import Outcome


def label_replies(replies, scenario, prefill="", own=None):
    """To rows of `text` and `status`, add `label`, `reason` and `rule`."""
    texts, statuses = replies["text"].to_list(), replies["status"].to_list()
    outcomes = read_replies(texts, statuses, scenario, prefill, own)
    columns = dict.fromkeys(Outcome._fields, pl.String)
    return replies.hstack(pl.DataFrame(outcomes, columns, orient="row"))
