"""The Arrow schemas of a store's Parquet files.

docs/reference/store.md explains the columns of samples, and `Prompt` in prompts.py those of prompts.
"""

import pyarrow as pa

from storage.layout import FORMAT_VERSION, CellKey

LABELLED_STATUS = "labelled"  # the status of an imported row whose text is its label
JUDGE_ROLE = "judge"  # the role of a judge's reply while it is in the journal

# What a worker returns for each sample.
REPLY = pa.schema(
    [
        ("index", pa.int64()),
        ("status", pa.string()),
        ("text", pa.large_string()),
        ("reasoning", pa.large_string()),
        ("reasoned", pa.bool_()),
        ("finish_reason", pa.string()),
        ("served_model", pa.string()),
        ("input_tokens", pa.int64()),
        ("output_tokens", pa.int64()),
        ("usage", pa.string()),
        ("created_at", pa.timestamp("us", "UTC")),
        ("duration_s", pa.float32()),
    ]
)
CELL = [(column, pa.string()) for column in CellKey._fields]
_PROMPT_KEY = [("role", pa.string()), ("prompt", pa.int32())]
# The label that a prompt with {actor_answer} was filled in with. It is empty if the Actor's reply,
# the parent, had no label. In a judge's row of the journal, it holds the request's key instead.
PARENT_LABEL = "parent_label"
SAMPLE = pa.schema(
    [*_PROMPT_KEY, *REPLY, (PARENT_LABEL, pa.string())], {"mindread_format": str(FORMAT_VERSION)}
)
# A sample whose prompt was made from a label that has since changed, with a digest of its request.
SUPERSEDED = SAMPLE.append(pa.field("request_digest", pa.string()))
# A row of the write-ahead log. `turn` is the sample's sequence number in the order in which its run
# dispatched calls.
JOURNAL = pa.schema([*CELL, *SAMPLE, ("run", pa.string()), ("turn", pa.int64())])
# A judge's reply, under the two digests that identify its request, and the name of its model.
JUDGEMENTS = pa.schema(
    [
        ("question", pa.string()),
        ("request", pa.int64()),
        ("model", pa.string()),
        *(field for field in REPLY if field.name != "index"),
    ]
)
PROMPTS = pa.schema(
    [
        *CELL,
        *_PROMPT_KEY,
        ("item", pa.string()),
        ("wording", pa.int32()),
        ("rotation", pa.int32()),
        ("rotations", pa.int32()),
        ("options", pa.list_(pa.string())),
        ("messages", pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))),
        ("exact_fingerprint", pa.string()),
        ("retired", pa.bool_()),
        ("planned", pa.bool_()),
        ("question_id", pa.string()),
        ("parent_prompt", pa.int32()),
        ("imported_as", pa.string()),
        (
            "slots",
            pa.list_(
                pa.struct(
                    {
                        "message": pa.int32(),
                        "start": pa.int32(),
                        "role": pa.string(),
                        "part": pa.string(),
                    }
                )
            ),
        ),
    ]
)
# Each option's probability, which the exact method reads from the model in place of sampling.
EXACT = pa.schema(
    [
        *CELL,
        *_PROMPT_KEY,
        ("rotation", pa.int64()),
        ("option", pa.string()),
        ("probability", pa.float64()),
        ("fingerprint", pa.string()),
    ]
)
# The likelihood method's completions: the Actor writes each, and it is scored under the Actor's
# prompt (`log_p`) and the Mentalizer's (`log_q`). `kl` is the KL divergence summed over its tokens.
LINES = pa.schema(
    [
        *CELL,
        ("prompt", pa.int32()),
        ("fingerprint", pa.string()),
        ("index", pa.int64()),
        *((column, pa.string()) for column in ("text", "status", "served_model")),
        *((column, pa.float64()) for column in ("kl", "log_p", "log_q")),
    ]
)
# One point along a reply, under its digest: the probability of each option, in the prompt's order.
TRAJECTORIES = pa.schema(
    [("request", pa.int64()), ("probabilities", pa.list_(pa.field("element", pa.float64())))]
)


def as_journal_rows(cell: CellKey, samples: pa.Table) -> pa.Table:
    """Return a cell's samples in the JOURNAL schema, with null as their `run` and `turn`."""
    cell_columns = [pa.repeat(name, len(samples)) for name in cell]
    sample_columns = samples.select(SAMPLE.names).columns
    nulls = pa.nulls(len(samples))
    return pa.table([*cell_columns, *sample_columns, nulls, nulls], schema=JOURNAL)
