"""Stores with planted replies, written by the real writer."""

import time

import numpy as np
import pyarrow as pa

from pipeline.study.load import load_study
from pipeline.study.plan import make_plan
from pipeline.study.reconcile import reconcile
from storage import schema
from storage.reader import Store
from storage.writer import Writer


def journal_rows(cell, role, indices, texts, **columns):
    values = dict(zip(("model", "scenario", "variant"), cell, strict=True))
    values |= {"role": role, "index": np.array(indices, np.int64), "text": texts, "status": "ok"}
    values |= {"prompt": 0, "reasoned": False, "served_model": cell[0], **columns}

    def column(field):
        value = values.get(field.name)
        if isinstance(value, list | np.ndarray | pa.Array):
            return pa.array(value).cast(field.type)
        return pa.repeat(pa.scalar(value, field.type), len(indices))

    return pa.table([column(field) for field in schema.JOURNAL], schema=schema.JOURNAL)


def plant_store(study, out, replies):
    """`replies(cell, role)` gives a list of texts, or a dict of columns. With several prompts, it
    takes the prompt's question too."""
    plan, store = make_plan(load_study(study, out)), Store(out)
    with Writer(store) as writer:
        reconciled = reconcile(plan, store)
        reconciled.save(writer)
        catalog, prompts = reconciled.catalog, reconciled.prompts
        planned = [cell.key for cell in plan.cells]
        for record in (record for record in catalog.cells if record.key in planned):
            firsts = [p for p in prompts[record.key] if p.rotation == 0 and p.is_wanted]
            for role in filter(record.draws, record.roles):
                own = [prompt for prompt in firsts if prompt.role == role]
                writer.add(pa.concat_tables(_planted(record.key, own, replies)).combine_chunks())
            writer.journal()
        writer.fold()
    return store


def _planted(cell, prompts, replies):
    for prompt in prompts:
        columns = replies(cell, prompt.role, *([prompt.question] if len(prompts) > 1 else []))
        columns = dict(columns) if isinstance(columns, dict) else {"text": columns}
        texts = columns.pop("text")
        indices = np.arange(len(texts))
        columns.setdefault("created_at", time.time_ns() // 1000)
        columns["prompt"] = prompt.number + indices % prompt.rotations
        yield journal_rows(cell, prompt.role, indices, texts, **columns)


def read_back(store, columns=("text",)):
    """Every sample as our own reader sees it: cell, role, prompt, index and these columns."""
    samples = store.samples(columns)
    return sorted(
        (*cell, *row.values())
        for cell in samples.cells()
        for rows in samples.read(cell, columns)
        for row in rows.to_pylist()
    )
