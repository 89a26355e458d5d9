"""Stores with planted replies, written by the real writer."""

import time

import numpy as np
import pyarrow as pa

from pipeline.study.file.load import load_study
from pipeline.study.plan.planner import make_plan
from pipeline.study.reconcile.phases import reconcile
from storage import schema
from storage.reader import Store
from storage.writer import Writer


def journal_rows(cell, role, indices, texts, **columns):
    """Return a journal table of replies. Each other column is one value, or one for each reply."""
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
    """Write a store for the study, as if it had been swept and given these replies. Return it.

    `replies(cell, role)` returns a list of texts, or a dict of columns. In a cell with several
    prompts it gets a third argument, which has the prompt's `item` and `wording`.
    """
    plan, store = make_plan(load_study(study, out)), Store(out)
    with Writer(store) as writer:
        reconciled = reconcile(plan, store)
        reconciled.save(writer)
        catalog, prompts = reconciled.catalog, reconciled.prompts
        planned = [cell.key for cell in plan.cells]
        for record in catalog.cells:
            if record.key not in planned:
                continue
            wanted = [prompt for prompt in prompts[record.key] if prompt.is_wanted]
            unrotated = [prompt for prompt in wanted if prompt.rotation == 0]
            for role in filter(record.samples_role, record.roles):
                role_prompts = [prompt for prompt in unrotated if prompt.role == role]
                tables = _planted_tables(record.key, role_prompts, replies)
                writer.add(pa.concat_tables(tables).combine_chunks())
            writer.journal()
        writer.compact()
    return store


def _planted_tables(cell, prompts, replies):
    """Yield a journal table for each of one role's prompts. Its rotations get the replies in turn."""
    for prompt in prompts:
        if len(prompts) > 1:
            planted = replies(cell, prompt.role, prompt.group_key)
        else:
            planted = replies(cell, prompt.role)
        columns = dict(planted) if isinstance(planted, dict) else {"text": planted}
        texts = columns.pop("text")
        indices = np.arange(len(texts))
        columns.setdefault("created_at", time.time_ns() // 1000)
        columns["prompt"] = prompt.number + indices % prompt.rotations
        yield journal_rows(cell, prompt.role, indices, texts, **columns)


def read_back(store, columns=("text",)):
    """Return every stored sample as a tuple of its cell, role, prompt, index and these columns."""
    samples = store.samples(columns)
    return sorted(
        (*cell, *row.values())
        for cell in samples.cells()
        for rows in samples.read(cell, columns)
        for row in rows.to_pylist()
    )
